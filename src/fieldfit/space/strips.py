"""A long matrix in strips of whole rows, and sums over those: on threads, or as Dask graphs.

Nothing here is as long as the matrix, so its length costs time but no memory.
"""

import bisect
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
from fieldfit.numerics.threads import in_task, parallel_map, serial_blas, thread_count
from fieldfit.space.scan import Columns, Kernel, Sums, as_slice, worker_count

_STRIP_ROWS, _FEWEST_VALUES, _MOST_VALUES = 1024, 2**21, 2**23
_GRAPH_BYTES_A_WORKER = 2**29
_ADDED_AT_ONCE = _JOBS_A_THREAD = 4


Job = Callable[[slice], tuple[Any, ...]]
"""Gives the function to call for some rows, and then its arguments, which may be Dask tasks."""


@dataclass(frozen=True, eq=False)
class Strips:
    """A matrix that is cut at the rows `edges`.

    Attributes
    ----------
    rows
        Gives any range of the rows: their values, or if they are lazy a task that gives those.
    graph_rows
        If they are lazy, the rows that one graph may span. It bounds what a scheduler holds.
    """

    edges: list[int]
    rows: Callable[[slice], Any]
    graph_rows: int | None = None

    @classmethod
    def of(cls, matrix: Array | Chunked) -> "Strips":
        """The strips of a matrix (rows, cells)."""
        cells = max(matrix.shape[1], 1)
        height = int(np.clip(_STRIP_ROWS, _FEWEST_VALUES // cells, _MOST_VALUES // cells)) or 1
        if isinstance(matrix, np.ndarray):
            return cls([0, *(part.stop for part in cuts(len(matrix), height))], matrix.__getitem__)
        import dask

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
        return cls(edges, partial(_rows, edges, tasks), max(roomy, 2 * max(matrix.heights)))

    @property
    def parts(self) -> list[slice]:
        """Each strip's rows."""
        return list(map(slice, self.edges, self.edges[1:]))

    def map(self, function: Callable[[Array, slice], Any]) -> "Strips":
        """Apply a picklable `function` to each strip and the rows where it lies."""
        if self.graph_rows is None:
            return replace(self, rows=lambda rows: function(self.rows(rows), rows))
        import dask

        once = shared(function, self.graph_rows)
        tasks = [dask.delayed(_as_task)(once, self.rows(rows), rows) for rows in self.parts]
        return replace(self, rows=partial(_rows, self.edges, tasks))

    def total(self, task: str, add: Callable[[Any, Any], Any]) -> Any:
        """The sum of the strips."""
        return total(task, self.parts, lambda rows: (_same, self.rows(rows)), add, self.graph_rows)

    def computed(self, task: str) -> "Strips":
        """The same strips, held in this process's memory."""
        values = self.map(_listed).total(task, operator.add)
        return Strips(self.edges, partial(_rows, self.edges, values))


def sweep(task: str, matrix: Array | Chunked, kernel: Kernel) -> Sums:
    """As `scan` with whole rows, for a `kernel` that gives nothing by row."""
    return Strips.of(matrix).map(partial(_on_rows, kernel)).total(task, _added)


def shared(value: Any, graph_rows: int | None) -> Any:
    """An argument of many jobs, which a graph then holds only once."""
    if graph_rows is None:
        return value
    import dask

    return dask.delayed(value, traverse=False)


def total(
    task: str,
    parts: Sequence[slice],
    job: Job,
    add: Callable[[Any, Any], Any],
    graph_rows: int | None,
) -> Any:
    """The sum, in order, of the `job` for each part; in graphs if there are `graph_rows`."""
    rows = sum(part.stop - part.start for part in parts)
    size = (
        _JOBS_A_THREAD * thread_count() if graph_rows is None else graph_rows * len(parts) // rows
    )
    sums: list[Any] = []
    for some in cuts(len(parts), size):
        progress.advance(task, some.start, len(parts))
        with serial_blas():
            if graph_rows is None:
                sums += parallel_map(partial(_as_task, partial(_done, job)), parts[some])
            else:
                sums.append(_graph(list(map(job, parts[some])), add).compute())
        sums = [reduce(add, sums)]
    return sums[0]


def _graph(jobs: Sequence[tuple[Any, ...]], add: Callable[[Any, Any], Any]) -> Any:
    """The sums are taken where their parts are computed, so that little comes back."""
    import dask

    level = [dask.delayed(partial(_as_task, function))(*given) for function, *given in jobs]
    while len(level) > 1:
        level = [dask.delayed(reduce)(add, level[k]) for k in cuts(len(level), _ADDED_AT_ONCE)]
    return level[0]


def _as_task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as one of many tasks, with no threads or reports of progress of its own."""

    def quietly() -> Any:
        progress.listener.set(None)
        in_task.set(True)
        return function(*arguments)

    return contextvars.copy_context().run(quietly)


def _done(job: Job, rows: slice) -> Any:
    return operator.call(*job(rows))


def _same(value: Any) -> Any:
    return value


def _listed(strip: Array, rows: slice) -> list[Array]:
    return [strip]


def _rows(edges: list[int], strips: Sequence[Any], rows: slice) -> Any:
    first, last = bisect.bisect_right(edges, rows.start) - 1, bisect.bisect_left(edges, rows.stop)
    if [rows.start, rows.stop] == edges[first : last + 1]:
        return strips[first]
    parts = [slice(max(rows.start - edge, 0), rows.stop - edge) for edge in edges[first:last]]
    if isinstance(strips[0], np.ndarray):
        return _stacked(strips[first:last], parts)
    import dask

    return dask.delayed(_stacked)(strips[first:last], parts)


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
    rows = [strip[part] for strip, part in zip(strips, parts, strict=True)]
    return rows[0] if len(rows) == 1 else np.concatenate(rows)
