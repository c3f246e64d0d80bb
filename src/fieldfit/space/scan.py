"""One pass over a matrix (time, cells), a tile at a time: on threads, or as a Dask graph."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fieldfit import progress
from fieldfit.data.chunked import Chunked, cluster_threads
from fieldfit.numerics.arrays import Array, cuts
from fieldfit.numerics.threads import parallel_map, serial_blas, thread_count

_TILE_VALUES, _LAZY_TILE_VALUES = 2**20, 2**22
_CACHED_VALUES = 2**16
_TASK_BYTES = 100 * 2**20
_BATCH_BYTES = 2**26

Whole = Literal["rows", "columns", None]
Columns = slice | Array


class Sums(NamedTuple):
    """What a kernel gives for a tile, and a pass for the matrix. Tiles' shares are added.

    `by_row` has the shape (rows, any), and `by_column` the shape (any, columns).
    """

    by_row: Any = None
    by_column: Any = None
    total: Any = None


Kernel = Callable[[Array, slice, Columns], Sums]
"""Takes a tile, which it must not change, and the rows and columns where it lies."""

_Share = tuple[slice, Columns, Sums]


def scan(task: str, matrix: Array | Chunked, kernel: Kernel, whole: Whole = None) -> Sums:
    """Apply `kernel` to every tile of `matrix`, and add up the results.

    Parameters
    ----------
    task
        What the pass is for, to show while it runs.
    matrix
        Shape (rows, columns).
    kernel
        It must be picklable, to run on a cluster.
    whole
        Whether each tile must hold whole rows, or whole columns.
    """
    if isinstance(matrix, Chunked):
        return _added(matrix.shape, _lazy_shares(task, matrix, kernel, whole))
    return _added(matrix.shape, _shares(task, matrix, kernel, whole))


def patches(tile: Array) -> Iterator[tuple[slice, slice]]:
    """Parts of a tile that are small enough to be worked on in cache."""
    rows, columns = tile.shape
    width = min(columns, max(1024, _CACHED_VALUES // max(rows, 1)))
    return itertools.product(cuts(rows, _CACHED_VALUES // max(width, 1)), cuts(columns, width))


def _tiles(rows: int, columns: int, whole: Whole) -> list[tuple[slice, slice]]:
    height = {"rows": 1, "columns": rows, None: 2048}[whole]
    height = max(height, _TILE_VALUES // max(columns, 1))
    width = columns if whole == "rows" else _TILE_VALUES // max(min(rows, height), 1)
    return list(itertools.product(cuts(rows, height), cuts(columns, width)))


def _added(shape: tuple[int, ...], shares: Iterator[_Share]) -> Sums:
    totals: list[Any] = [None, None, None]
    for rows, columns, sums in shares:
        for kind, (part, place) in enumerate(zip(sums, (rows, (..., columns), ...), strict=True)):
            if part is not None and totals[kind] is None:
                shapes = (shape[0], *part.shape[1:]), (*part.shape[:-1], shape[1]), part.shape
                totals[kind] = np.zeros(shapes[kind], part.dtype)
            if part is not None:
                totals[kind][place] += part
    return Sums(*totals)


def _shares(task: str, matrix: Array, kernel: Kernel, whole: Whole) -> Iterator[_Share]:
    tiles = _tiles(len(matrix), matrix.shape[1], whole)
    for some in cuts(len(tiles), 8 * thread_count()):
        progress.advance(task, some.start, len(tiles))
        results = parallel_map(lambda tile: kernel(matrix[tile], *tile), tiles[some])
        yield from ((*tile, sums) for tile, sums in zip(tiles[some], results, strict=True))


def _lazy_shares(task: str, matrix: Chunked, kernel: Kernel, whole: Whole) -> Iterator[_Share]:
    import dask

    if whole == "rows":
        matrix = matrix.rechunked(max(1, _LAZY_TILE_VALUES // matrix.shape[1]), None)
    elif whole == "columns":
        matrix = matrix.rechunked(None, max(1, _LAZY_TILE_VALUES // len(matrix)))
    shared, workers = dask.delayed(kernel, traverse=False), worker_count()
    tasks = []
    for chunks, edges, cells, columns in matrix.columns():
        # A task takes several short chunks, so that its sums by column are small beside its data.
        height = int(np.diff(edges).max())
        fitting = _TASK_BYTES // ((cells[-1] + 1) * height * matrix.dtype.itemsize or 1)
        # Where that can't be, two tasks share the chunks, and the sums are held only once.
        halves = 2 if fitting * height < 64 and not whole else 1
        group = min(halves * fitting, -(-256 // height), len(chunks) // workers)
        for some in cuts(len(chunks), group):
            rows = slice(edges[some.start], edges[some.stop])
            for half in cuts(len(cells), -(-len(cells) // halves)):
                place = rows, as_slice(cells[half]), as_slice(columns[half])
                tasks.append(dask.delayed(_apply)(shared, chunks[some], *place, whole))

    # Batches bound the memory that finished sums take; the first shows how large they are.
    done, count = 0, workers
    while batch := tasks[done : done + count]:
        progress.advance(task, done, len(tasks))
        with serial_blas():
            shares = [share for result in dask.compute(*batch) for share in result]
        size = sum(part.nbytes for *_, sums in shares for part in sums if part is not None)
        done, count = (
            done + count,
            workers * int(np.clip(count * _BATCH_BYTES // (workers * size), 1, 16)),
        )
        while shares:
            yield shares.pop(0)


def as_slice(positions: Array) -> Columns:
    """Rising positions as a slice if they can be one, which takes them without a copy."""
    first, last = int(positions[0]), int(positions[-1])
    return slice(first, last + 1) if last - first + 1 == len(positions) else positions


def _within(positions: Columns, some: slice) -> Columns:
    if isinstance(positions, slice):
        return slice(positions.start + some.start, positions.start + some.stop)
    return positions[some]


def _apply(
    kernel: Kernel,
    chunks: Sequence[Array],
    rows: slice,
    cells: Columns,
    columns: Columns,
    whole: Whole,
) -> list[_Share]:
    """The sums of chunks that follow one another in time, a tile at a time."""
    flat = [chunk.reshape(len(chunk), -1) for chunk in chunks]
    width, shares = flat[0][:0, cells].shape[1], []
    for some in cuts(
        width, width if whole else _LAZY_TILE_VALUES // max(rows.stop - rows.start, 1)
    ):
        parts = [chunk[:, _within(cells, some)] for chunk in flat]
        tile, place = parts[0] if len(parts) == 1 else np.concatenate(parts), _within(columns, some)
        shares.append((rows, place, kernel(tile, rows, place)))
    return shares


def worker_count() -> int:
    """The threads of the open cluster, or else this machine's."""
    return cluster_threads() or thread_count()
