"""Several files to runs, and several runs to one Dataset."""

from dataclasses import replace

import numpy as np
import xarray as xr

from fieldfit.data import calendars, clock
from fieldfit.data.chunked import is_lazy
from fieldfit.data.clock import Clock
from fieldfit.data.options import Options, some
from fieldfit.data.region import longitude_name
from fieldfit.data.timeaxis import in_order
from fieldfit.data.units import same_unit
from fieldfit.errors import DataError


def joined(pieces: list[xr.Dataset], options: Options, across_gaps: bool) -> list[xr.Dataset]:
    """Chain files that continue one another, then merge different variables of the same times."""
    if not pieces:
        return []
    kinds = {
        (clock.as_numbers(p["time"].values[:1])[0], calendars.calendar_of(p["time"].values))
        for p in pieces
    }
    if len(kinds) > 1:
        found = some(sorted(f"{calendar or ''} {kind}s".strip() for kind, calendar in kinds))
        raise DataError(f"The files' times are of different kinds: {found}. Convert them to one.")
    numbers = [clock.as_numbers(piece["time"].values)[1] for piece in pieces]
    chains: list[list[int]] = []
    for i in sorted(range(len(pieces)), key=lambda i: numbers[i][0]):
        for chain in chains:
            last = chain[-1]
            if set(pieces[last]) == set(pieces[i]) and _continues(
                pieces[last], numbers[last], numbers[i], across_gaps
            ):
                chain.append(i)
                break
        else:
            chains.append([i])
    runs: list[xr.Dataset] = []
    for chain in sorted(chains, key=min):
        new = _chained([pieces[i] for i in chain], options)
        for i, run in enumerate(runs):
            if not set(run) & set(new) and (merged := _merged(run, new, options)) is not None:
                runs[i] = merged
                break
        else:
            runs.append(new)
    return runs


def _continues(data: xr.Dataset, before: np.ndarray, after: np.ndarray, across_gaps: bool) -> bool:
    if data["time"].attrs.get("implied") or after[-1] <= before[-1]:
        return False
    if after[0] <= before[-1]:  # a restart repeats a few samples; another run repeats most
        shared = after[after <= before[-1]]
        aligned = np.isin(shared, before).all() or np.diff(after).min() > 27 * calendars.DAY
        return bool(aligned and len(shared) <= max(1, min(len(before), len(after)) // 2))
    if len(before) == 1 or (across_gaps and clock.even_step(np.append(before, after))):
        return True
    step = np.median(np.diff(before))
    dated = calendars.is_dated(data["time"].values)
    slow = dated and step >= calendars.DAY / 24
    return bool(slow or (across_gaps and dated) or after[0] - before[-1] < 1.5 * step)


def _on_grid_of(first: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """`other` with its cells in the order of `first`'s; another grid or unit is refused."""
    for name in set(first) & set(other):
        units = [data[name].attrs.get("units") for data in (first, other)]
        if all(units) and not same_unit(*units):
            raise DataError(
                f"{name} is in {units[0]} in one file and {units[1]} in another. Convert one."
            )
    for dim in (set(first.dims) & set(other.dims)) - {"time"}:
        ours, theirs = first[dim].values, other[dim].values
        if dim == longitude_name(first):
            ours, theirs = ((values + 1e-3) % 360 for values in (ours, theirs))
        same = np.allclose if ours.dtype.kind == theirs.dtype.kind == "f" else np.array_equal
        if len(ours) != len(theirs) or not same(np.sort(ours), np.sort(theirs)):
            raise DataError(f"The files have different grids along {dim}. Put them on one grid.")
        if not np.array_equal(first[dim].values, other[dim].values):
            order = np.argsort(theirs)[np.argsort(np.argsort(ours))]
            other = other.isel({dim: order}).assign_coords({dim: first[dim].variable})
    return other


def _concat(pieces: list[xr.Dataset], dim: str) -> xr.Dataset:
    pieces = [_on_grid_of(pieces[0], piece) for piece in pieces]
    return xr.concat(
        pieces, dim, data_vars="all", coords="minimal", compat="override", join="outer"
    )


def _chained(pieces: list[xr.Dataset], options: Options) -> xr.Dataset:
    if len(pieces) == 1:
        return pieces[0]
    return in_order(_concat(pieces, "time"), options)


def _merged(first: xr.Dataset, other: xr.Dataset, options: Options) -> xr.Dataset | None:
    """Both sets of variables in one Dataset, or None if they have no time in common."""
    if all(clock.months_of(data["time"].values) is not None for data in (first, other)):
        months = replace(Clock.of(first["time"]), step=1.0, unit="months")
        other = other.assign_coords(time=months.times(months.ticks(other["time"].values)))
    if not first.indexes["time"].isin(other.indexes["time"]).any():
        return None
    # Variables may lie on grids of their own, under the same names.
    clashes = [dim for dim in other.dims if dim in first.dims and dim not in ("time", "run")]
    try:
        other = _on_grid_of(first, other)
    except DataError:
        other = other.rename({dim: f"{dim}_{next(iter(other))}" for dim in clashes})
        options.notes.append(f"{some(other)} has a grid of its own, on {some(other.dims)}.")
    return xr.merge([first, other], compat="override", join="outer", combine_attrs="override")


def stacked(runs: list[xr.Dataset], options: Options) -> xr.Dataset:
    """The runs along a dimension `run`, padded with NaN."""
    if len(runs) == 1:
        return runs[0]
    runs = [part for run in runs for part in split(run)]
    if other := next((run for run in runs if set(run) != set(runs[0])), None):
        raise DataError(
            f"One run has {some(runs[0])} and another {some(other)}. "
            "Choose those in common with variables= (--variables)."
        )
    common = Clock.of(max(runs, key=lambda run: run.sizes["time"])["time"])
    common = Clock.of(min(runs, key=lambda run: run.indexes["time"][0])["time"], like=common)
    aligned = all(run.indexes["time"].equals(runs[0].indexes["time"]) for run in runs)
    for i, run in enumerate(runs):
        if not aligned:
            own = Clock.of(run["time"], like=common)
            shift = (own.origin - common.origin) / common.size
            if abs(shift - round(shift)) > clock.TOLERANCE:
                options.notes.append("Runs were shifted by less than a step to share their times.")
            times = common.times(own.ticks(run["time"].values) + round(shift))
            runs[i] = run.assign_coords(time=("time", times, run["time"].attrs))
    return _concat(runs, "run").transpose("time", ...)


def split(data: xr.Dataset) -> list[xr.Dataset]:
    """The runs along a dimension `run`, without the empty samples at their ends."""
    if "run" not in data.dims:
        return [_trimmed(data)]
    data = data.drop_vars([name for name in data.coords if "run" in data[name].dims])
    return [_trimmed(data.isel(run=i)) for i in range(data.sizes["run"])]


def _trimmed(data: xr.Dataset) -> xr.Dataset:
    variables = [data.variables[name] for name in data.data_vars]
    if any(map(is_lazy, variables)) or all(
        any(not np.isnan(v.values[end]).all() for v in variables) for end in (0, -1)
    ):
        return data
    empty = [np.isnan(v.values).all(axis=tuple(range(1, v.ndim))) for v in variables]
    filled = np.flatnonzero(~np.all(empty, axis=0))
    return data.isel(time=slice(filled[0], filled[-1] + 1)) if filled.size else data
