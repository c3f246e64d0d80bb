"""Dask arrays (time, space...) seen as one matrix (time, cells), with their chunks left whole.

Reshaping them would merge and split chunks, which for some stores holds gigabytes at once.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

_SLAB_BYTES = 2**29


def is_chunked(data: xr.Dataset) -> bool:
    """Whether any variable is. `Dataset.chunks` fails if they are chunked differently."""
    return any(map(is_lazy, data.variables.values()))


def is_lazy(variable: xr.Variable) -> bool:
    """Whether it holds a Dask array; many times quicker than asking for its `chunks`."""
    return hasattr(variable._data, "dask")


def cluster_threads() -> int | None:
    """The threads of the open cluster's workers, but at least 1; None if no cluster is open."""
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return max(1, sum(sys.modules["distributed"].default_client().nthreads().values()))
    return None


class Column(NamedTuple):
    """The chunks that cover some cells through all of time.

    Attributes
    ----------
    chunks
        Delayed arrays (time, space...), in order of time.
    edges
        The rows at which the chunks begin, and the last one's end.
    cells
        Positions in a flattened chunk.
    columns
        The matrix's columns that those are.
    """

    chunks: Sequence[Any]
    edges: list[int]
    cells: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True, eq=False)
class Chunked:
    """The flattened `parts` side by side; only their columns `chosen`, if those are given.

    It takes `[rows]` and `[:, rising columns]`, and `numpy.asarray` computes it.
    """

    parts: tuple[Any, ...]
    chosen: np.ndarray | None = None
    folder: Any = None  # the temporary folder of the parts, which is deleted once nothing holds it

    @classmethod
    def stacked(cls, runs: Sequence[Sequence[Any]]) -> "Chunked":
        """From each run's arrays, one for each variable."""
        import dask.array

        return cls(tuple(dask.array.concatenate(part) for part in zip(*runs, strict=True)))

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def shape(self) -> tuple[int, int]:
        cells = sum(int(np.prod(part.shape[1:])) for part in self.parts)
        return len(self), cells if self.chosen is None else len(self.chosen)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(part.dtype for part in self.parts))

    @property
    def row_bytes(self) -> int:
        """The memory that a row takes as it is read, with the cells that aren't chosen."""
        return sum(part.nbytes for part in self.parts) // max(len(self), 1) or 1

    @property
    def slab_rows(self) -> int:
        """The most rows whose chunks may be held together."""
        return max(1, _SLAB_BYTES // self.row_bytes)

    @property
    def is_tall(self) -> bool:
        """Whether several chunks lie side by side, and span more rows than that."""
        beside = sum(part.npartitions // part.numblocks[0] for part in self.parts)
        return beside > 1 and max(self.heights) > self.slab_rows

    @property
    def heights(self) -> tuple[int, ...]:
        """The rows in each chunk of the largest part."""
        return max(self.parts, key=lambda part: part.nbytes).chunks[0]

    def __getitem__(self, key: Any) -> "Chunked":
        if isinstance(key, tuple):
            return replace(self, chosen=key[1] if self.chosen is None else self.chosen[key[1]])
        return replace(self, parts=tuple(_rows(part, key) for part in self.parts))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        import dask

        if not len(self):
            return np.empty(self.shape, dtype or self.dtype)
        flat = [part.reshape(len(part), -1) for part in dask.compute(*self.parts)]
        values = flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
        return np.asarray(values if self.chosen is None else values[:, self.chosen], dtype)

    def rechunked(self, rows: int | None, cells: int | None) -> "Chunked":
        """One part, whose chunks have this many rows and cells; None for all."""
        import dask.array

        flat = dask.array.concatenate([part.reshape(len(part), -1) for part in self.parts], axis=1)
        flat = flat if self.chosen is None else flat[:, self.chosen]
        return Chunked((flat.rechunk((rows or -1, cells or -1)),))

    def in_slabs(self, fewest: int) -> "Chunked":
        """With all parts cut at the same rows: the largest part's, joined or cut to size."""
        heights: list[int] = []
        most = self.slab_rows
        for height in self.heights:
            if heights and heights[-1] < fewest and heights[-1] + height <= most:
                heights[-1] += height
            elif count := -(-height // most):
                heights += np.diff(height * np.arange(count + 1) // count).tolist()
        return replace(self, parts=tuple(part.rechunk({0: tuple(heights)}) for part in self.parts))

    def columns(self) -> Iterator[Column]:
        """Every column of chunks that holds a cell of the matrix."""
        first = 0
        for part in map(_without_empty_chunks, self.parts):
            edges, *sides = (np.cumsum([0, *sizes]).tolist() for sizes in part.chunks)
            numbers = first + np.arange(int(np.prod(part.shape[1:]))).reshape(part.shape[1:])
            first += numbers.size
            chunks = part.to_delayed()
            for place in np.ndindex(part.numblocks[1:]):
                box = tuple(
                    slice(side[k], side[k + 1]) for side, k in zip(sides, place, strict=True)
                )
                columns = np.ravel(numbers[box])
                cells = np.arange(columns.size)
                if self.chosen is not None:
                    _, cells, columns = np.intersect1d(columns, self.chosen, True, True)
                if columns.size:
                    yield Column(list(chunks[:, *place]), edges, cells, columns)


def _rows(part: Any, rows: slice | np.ndarray) -> Any:
    """A few long ranges are cut out as such: Dask would put each row's number in the graph."""
    if isinstance(rows, slice) or 100 * (1 + np.count_nonzero(np.diff(rows) != 1)) > len(rows):
        return part[rows]
    ranges = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return np.concatenate([part[some[0] : some[-1] + 1] for some in ranges])


def _without_empty_chunks(part: Any) -> Any:
    """Slicing and joining can leave chunks of no length."""
    return part.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in part.chunks))
