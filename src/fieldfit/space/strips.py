"""A long matrix as Dask tasks that each hold some whole rows, and sums over such tasks.

Nothing here is as long as the matrix, so its length costs time but no memory.
"""

import contextvars
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from fieldfit import progress
from fieldfit.data.chunked import Chunked
from fieldfit.data.layout import empty_matrix
from fieldfit.numerics.arrays import Array, cuts
from fieldfit.numerics.threads import in_task, serial_blas, thread_count
from fieldfit.space.scan import Columns, Kernel, Sums, as_slice, worker_count

_STRIP_ROWS, _FEWEST_VALUES, _MOST_VALUES = 1024, 2**21, 2**23
_GRAPH_BYTES_A_WORKER = 2**29
_ADDED_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Strips:
    """Task `k` gives the rows from `edges[k]` to `edges[k + 1]`.

    Attributes
    ----------
    graph_rows
        The rows that one graph may span, which bounds what a scheduler can hold at once.
    local
        Whether the matrix is in this process's memory, and so isn't worth sending to a cluster.
    """

    edges: list[int]
    tasks: list[Any]
    graph_rows: int
    local: bool

    @classmethod
    def of(cls, matrix: Array | Chunked) -> "Strips":
        """The strips of a matrix (rows, cells)."""
        import dask

        rows, cells = len(matrix), max(matrix.shape[1], 1)
        height = int(np.clip(_STRIP_ROWS, _FEWEST_VALUES // cells, _MOST_VALUES // cells)) or 1
        row_bytes = cells * matrix.dtype.itemsize
        if isinstance(matrix, np.ndarray):
            parts = cuts(rows, height)
            tasks = [dask.delayed(matrix[part], traverse=False) for part in parts]
            edges = [0, *(part.stop for part in parts)]
            return cls(edges, tasks, thread_count() * _GRAPH_BYTES_A_WORKER // row_bytes, True)

        columns = list(matrix.in_slabs(height // 2).columns())
        places = [(as_slice(column.cells), as_slice(column.columns)) for column in columns]
        join = dask.delayed(partial(_joined, places, cells, matrix.dtype), traverse=False)
        edges, tasks = [0], []
        for number, (start, stop) in enumerate(itertools.pairwise(columns[0].edges)):
            slab = dask.delayed(list)([column.chunks[number] for column in columns])
            for part in cuts(stop - start, height):
                edges.append(start + part.stop)
                tasks.append(dask.delayed(operator.call)(join, slab, part))
        roomy = worker_count() * _GRAPH_BYTES_A_WORKER // matrix.row_bytes
        return cls(edges, tasks, max(roomy, 2 * max(matrix.heights)), False)

    def map(self, function: Callable[[Array, slice], Any]) -> "Strips":
        """Apply a picklable `function` to each strip and the rows where it lies."""
        import dask

        shared = dask.delayed(function, traverse=False)
        rows = map(slice, self.edges, self.edges[1:])
        tasks = [
            dask.delayed(as_task)(shared, *pair) for pair in zip(self.tasks, rows, strict=True)
        ]
        return replace(self, tasks=tasks)

    def computed(self, task: str) -> "Strips":
        """The same strips, held in this process's memory."""
        import dask

        values = replace(self, tasks=[dask.delayed(list)([each]) for each in self.tasks]).total(
            task
        )
        tasks = [dask.delayed(strip, traverse=False) for strip in values]
        return Strips(self.edges, tasks, self.edges[-1], True)

    def rows(self, rows: slice) -> Any:
        """A task that gives any range of the rows."""
        import dask

        first = int(np.searchsorted(self.edges, rows.start, "right")) - 1
        last = int(np.searchsorted(self.edges, rows.stop))
        offsets = self.edges[first:last]
        parts = [slice(max(rows.start - offset, 0), rows.stop - offset) for offset in offsets]
        return dask.delayed(_stacked)(self.tasks[first:last], parts)

    def total(self, task: str, add: Callable[[Any, Any], Any] = operator.add) -> Any:
        """The sum of the tasks' results, in order. It is taken where they are computed."""
        import dask

        where = {"scheduler": "threads", "num_workers": thread_count()} if self.local else {}
        size = self.graph_rows * len(self.tasks) // self.edges[-1]
        totals: list[Any] = []
        for some in cuts(len(self.tasks), size):
            progress.advance(task, some.start, len(self.tasks))
            level = self.tasks[some]
            while len(level) > 1:
                groups = cuts(len(level), _ADDED_AT_ONCE)
                level = [dask.delayed(reduce)(add, level[group]) for group in groups]
            with serial_blas():
                totals = [reduce(add, [*totals, level[0].compute(**where)])]
        return totals[0]


def as_task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as one of many tasks, with no threads or reports of progress of its own."""

    def quietly() -> Any:
        progress.listener.set(None)
        in_task.set(True)
        return function(*arguments)

    return contextvars.copy_context().run(quietly)


def sweep(task: str, matrix: Array | Chunked, kernel: Kernel) -> Sums:
    """As `scan` with whole rows, for a `kernel` that gives nothing by row."""
    return Strips.of(matrix).map(partial(_on_rows, kernel)).total(task, _added)


def _on_rows(kernel: Kernel, strip: Array, rows: slice) -> Sums:
    return kernel(strip, rows, slice(0, strip.shape[1]))


def _added(first: Sums, second: Sums) -> Sums:
    return Sums(*(a if b is None else a + b for a, b in zip(first, second, strict=True)))


def _joined(
    places: Sequence[tuple[Columns, Columns]],
    width: int,
    dtype: Any,
    slab: Sequence[Array],
    rows: slice,
) -> Array:
    flat = [chunk[rows].reshape(rows.stop - rows.start, -1) for chunk in slab]
    if len(flat) == 1:
        return flat[0][:, places[0][0]]
    strip = empty_matrix(len(flat[0]), width, dtype)
    for values, (cells, columns) in zip(flat, places, strict=True):
        strip[:, columns] = values[:, cells]
    return strip


def _stacked(strips: Sequence[Array], parts: Sequence[slice]) -> Array:
    return np.concatenate([strip[part] for strip, part in zip(strips, parts, strict=True)])
