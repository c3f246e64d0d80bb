"""States back to labelled fields: at once if they are small, and lazily if they are large."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.encoding import Encoding
from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.space.basis import Basis

MOST_STATE_BYTES = 4 * 2**30
MOST_FIELD_BYTES = 2**40
LAZY_BYTES = 2**28
_CHUNK_VALUES = 2**22


def check_size(encoding: Encoding, starts: int, steps: int, members: int) -> None:
    """Refuse a result that is too large, before any of it is computed."""
    count = 8 * starts * steps * max(members, 1)
    for what, size, limit in (
        ("states", count * encoding.basis.size, MOST_STATE_BYTES),
        ("fields", count * encoding.layout.cells, MOST_FIELD_BYTES),
    ):
        if size > limit:
            raise DataError(
                f"{starts:,} start(s) × {steps:,} steps × {max(members, 1):,} member(s) need "
                f"{size / 2**30:,.0f} GiB of {what}; the limit is {limit // 2**30:,} GiB. "
                "Ask for fewer, or make the runs in parts."
            )


@dataclass(frozen=True, eq=False)
class Decoder:
    """Makes one variable's values. With a `seed`, they get the variance that no mode holds."""

    basis: Basis
    columns: slice
    seed: int | None

    def __call__(self, states: Array, shapes: Array | None, place: Sequence[int] = ()) -> Array:
        values = self.basis.decode(states, self.columns)
        remainder = self.basis.remainder[self.columns]
        if self.seed is not None and remainder.any():
            stream = np.random.SFC64([self.seed, self.columns.start, *place])
            noise = np.random.Generator(stream).standard_normal(values.shape, np.float32)
            noise *= remainder
            values += noise
        if shapes is not None:
            values += shapes @ self.basis.climatology[:, self.columns]
        return values


def fields(
    encoding: Encoding,
    states: Array,
    phase: Array | None,
    dims: Sequence[str],
    coords: Mapping[str, Any],
    seed: int | None = None,
) -> xr.Dataset:
    """The fields of `states` (*dims, states).

    With a `phase`, which broadcasts to `dims`, the mean and season are put back.
    """
    shapes = None if phase is None else encoding.season.shapes(phase)
    lazy = encoding.reduced and 8 * states[..., 0].size * encoding.layout.cells > LAZY_BYTES
    values = {}
    for name, columns in encoding.layout.columns.items():
        decoder = Decoder(encoding.basis, columns, seed)
        values[name] = _lazily(decoder, states, shapes) if lazy else decoder(states, shapes)
    return encoding.layout.dataset(values, dims, coords)


def _lazily(decoder: Decoder, states: Array, shapes: Array | None) -> Any:
    import dask
    import dask.array

    cells = decoder.columns.stop - decoder.columns.start
    room = max(1, _CHUNK_VALUES // cells)
    chunks: list[int] = []
    for size in reversed(states.shape[:-1]):
        chunks.insert(0, min(size, room))
        room = max(1, room // size)

    def chunked(values: Array) -> Any:
        whole = np.broadcast_to(values, (*states.shape[:-1], values.shape[-1]))
        return dask.array.from_array(whole, (*chunks, -1), name=False)

    parts = chunked(states)
    return dask.array.map_blocks(
        _decode_chunk,
        parts,
        None if shapes is None else chunked(shapes),
        dask.delayed(decoder, traverse=False),
        chunks=(*parts.chunks[:-1], (cells,)),
        meta=np.empty((0,) * states.ndim),
    )


def _decode_chunk(
    states: Array, shapes: Array | None, decoder: Decoder, block_id: Sequence[int] = ()
) -> Array:
    return decoder(states, shapes, block_id)


def time_coordinate(clock: Clock, dims: str | tuple[str, ...], ticks: Array) -> xr.Variable:
    """The stamps of `ticks`, like the data's."""
    attrs = {"units": clock.unit} if clock.kind == "number" and clock.unit else {}
    return xr.Variable(dims, clock.times(ticks), attrs)


def lead_coordinate(clock: Clock, steps: Array) -> xr.Variable:
    """The time ahead of `steps`, as climpred takes it."""
    lead = steps * clock.step
    return xr.Variable(
        "lead", lead if (lead % 1).any() else lead.astype(np.int64), {"units": clock.unit or "1"}
    )


def join_runs(results: Sequence[xr.Dataset], dim: str) -> xr.Dataset:
    """The results from several runs of history: side by side if their times agree."""
    if len(results) == 1:
        return results[0]
    aligned = all(result[dim].equals(results[0][dim]) for result in results)
    labelled = [
        result.assign_coords(run=number if aligned else (dim, [number] * result.sizes[dim]))
        for number, result in enumerate(results)
    ]
    return xr.concat(labelled, "run" if aligned else dim, coords="minimal", compat="override")
