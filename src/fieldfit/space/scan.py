"""One pass over a matrix (time, cells), a tile at a time: on threads, or as a Dask graph."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fieldfit import progress
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.threads import parallel_map, serial_blas, thread_count

_TILE_VALUES = 2**22
_TASK_BYTES = 2**26
_BATCH_BYTES = 2**27

Whole = Literal["rows", "columns", None]


class Sums(NamedTuple):
    """What a kernel gives for a tile, and a pass for the matrix. Tiles' shares are added.

    `by_row` has the shape (rows, any), and `by_column` the shape (any, columns).
    """

    by_row: Array | None = None
    by_column: Array | None = None
    total: Array | None = None


Kernel = Callable[[Array, slice, slice], Sums]
"""Takes a tile, which it must not change, and the rows and columns where it lies."""


def is_lazy(matrix: Any) -> bool:
    """Whether `matrix` is a Dask array."""
    return hasattr(matrix, "dask")


def holds_whole(matrix: Any, whole: Literal["rows", "columns"]) -> bool:
    """Whether tiles can span whole rows, or whole columns, without moving much data."""
    if not is_lazy(matrix) or matrix.nbytes <= 4 * _BATCH_BYTES:
        return True
    across = 1 if whole == "rows" else 0
    band = matrix.shape[across] * max(matrix.chunks[1 - across]) * matrix.dtype.itemsize
    return matrix.numblocks[across] == 1 or band <= _BATCH_BYTES


def scan(task: str, matrix: Any, kernel: Kernel, whole: Whole = None) -> Sums:
    """Apply `kernel` to every tile of `matrix`, and add up the results.

    Parameters
    ----------
    task
        What the pass is for, to show while it runs.
    matrix
        A NumPy or Dask array.
    kernel
        It must be picklable, to run on a cluster.
    whole
        Whether each tile must hold whole rows, or whole columns.
    """
    rows, columns = matrix.shape
    totals: list[Any] = [None, None, None]
    done = 0
    for some_rows, some_columns, sums in (_lazy_sums if is_lazy(matrix) else _sums)(
        matrix, kernel, whole
    ):
        for number, (part, place) in enumerate(
            zip(sums, (some_rows, (..., some_columns), ...), strict=True)
        ):
            if part is None:
                continue
            if totals[number] is None:
                shape = [(rows, *part.shape[1:]), (*part.shape[:-1], columns), part.shape][number]
                totals[number] = np.zeros(shape)
            totals[number][place] += part
        done += (some_rows.stop - some_rows.start) * (some_columns.stop - some_columns.start)
        progress.advance(task, done, rows * columns)
    return Sums(*totals)


def _cuts(length: int, size: int) -> list[slice]:
    """Nearly equal slices of at most `size`."""
    edges = np.linspace(0, length, -(-length // max(size, 1)) + 1).astype(int).tolist()
    return list(map(slice, edges, edges[1:])) or [slice(0, 0)]


def _sums(matrix: Array, kernel: Kernel, whole: Whole) -> Iterator[tuple[slice, slice, Sums]]:
    rows, columns = matrix.shape
    if whole == "rows":
        height, width = _TILE_VALUES // max(columns, 1), columns
    else:
        height = rows if whole == "columns" else max(2048, _TILE_VALUES // max(columns, 1))
        width = _TILE_VALUES // max(min(rows, height), 1)
    tiles = list(itertools.product(_cuts(rows, height), _cuts(columns, width)))
    for some in _cuts(len(tiles), 4 * thread_count()):
        results = parallel_map(lambda tile: kernel(matrix[tile], *tile), tiles[some])
        yield from ((*tile, sums) for tile, sums in zip(tiles[some], results, strict=True))


def _lazy_sums(matrix: Any, kernel: Kernel, whole: Whole) -> Iterator[tuple[slice, slice, Sums]]:
    import dask

    if whole and matrix.numblocks[whole == "rows"] > 1:
        cut, joined = (0, 1) if whole == "rows" else (1, 0)
        length = max(1, _BATCH_BYTES // (matrix.shape[joined] * matrix.dtype.itemsize))
        matrix = matrix.rechunk({joined: -1, cut: min(length, max(matrix.chunks[cut]))})
    row_edges, column_edges = (np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks)
    chunks = matrix.to_delayed()
    shared = dask.delayed(kernel, traverse=False)
    # A task takes several short chunks, so that its sums by column are small beside its data.
    group = _TASK_BYTES // (int(np.prod(matrix.chunksize)) * matrix.dtype.itemsize)
    tasks = []
    for some in _cuts(matrix.numblocks[0], group):
        rows = slice(row_edges[some.start], row_edges[some.stop])
        for j, columns in enumerate(map(slice, column_edges, column_edges[1:])):
            sums = dask.delayed(_apply)(shared, list(chunks[some, j]), rows, columns)
            tasks.append((rows, columns, sums))

    # Batches bound the memory that finished sums take; the first shows how large they are.
    workers = _lazy_workers()
    count = workers
    while tasks:
        batch, tasks = tasks[:count], tasks[count:]
        with serial_blas():
            results = dask.compute(*(sums for _, _, sums in batch))
        size = sum(part.nbytes for part in results[0] if part is not None)
        count = workers * int(np.clip(_BATCH_BYTES // (workers * size + 1), 1, 16))
        yield from ((*task[:2], sums) for task, sums in zip(batch, results, strict=True))
        del results


def _apply(kernel: Kernel, chunks: Sequence[Array], rows: slice, columns: slice) -> Sums:
    block = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    return kernel(block, rows, columns)


def _lazy_workers() -> int:
    """The threads of the open cluster, or else this machine's."""
    if "distributed" in sys.modules:
        try:
            return max(1, sum(sys.modules["distributed"].default_client().nthreads().values()))
        except ValueError:
            pass
    return thread_count()
