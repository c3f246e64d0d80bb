"""The error indices of Zhang et al."""

from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.data.read import as_runs
from fieldfit.errors import DataError


def error_indices(truth: Any, result: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """IAE, ITAE and the mean absolute error, over the times that both have.

    Integrals are trapezoidal in the coordinates as they stand. Along a dimension without numbers,
    such as scattered sensors, they are sums. Missing values count for nothing. A record on
    another step than the result's is interpolated linearly.

    Parameters
    ----------
    truth
        The record, in any form that `fit` takes. The t of ITAE is the time since its first sample.
    result
        What `simulate` gave.

    Returns
    -------
    `error`, which is truth − result; `iae` (time) = ∫ |e| dz; `itae` (space) = ∫ t |e| dt; and
    `mae` = ∬ |e| dz dt / ∬ dz dt. Several variables add the dimension `variable`.
    """
    if not isinstance(truth, xr.Dataset | xr.DataArray):
        truth, *others = as_runs(truth)
        if others:
            raise DataError("The record holds several runs. Give one at a time.")
    if isinstance(result, xr.Dataset):
        names = [truth.name] if isinstance(truth, xr.DataArray) else list(result.data_vars)
        result = _variables(result, names)
    else:
        names = [result.name]
    truth = _variables(truth, names) if isinstance(truth, xr.Dataset) else truth
    if "time" not in truth.coords or "time" not in result.coords:
        raise DataError("Both need the coordinate `time`. Give a record and what `simulate` gave.")
    # Counting steps matches times that differ by rounding.
    clock = Clock.of(truth["time"])
    try:
        wanted = clock.ticks(result["time"].values)
    except DataError:
        # A model runs on its own step, which another logger's record need not have.
        first, last = truth["time"].values[[0, -1]]
        result = result.sel(time=slice(first, last))
        spans = np.array((result["time"].values - first) / (last - first), float)
        ticks = spans * clock.ticks(last)
        truth = truth.interp(time=result["time"]) if len(ticks) else truth
    else:
        ticks, ours, theirs = np.intersect1d(
            clock.ticks(truth["time"].values), wanted, return_indices=True
        )
        truth, result = truth.isel(time=ours), result.isel(time=theirs)
    if len(ticks) < 2:
        raise DataError(f"The two share {len(ticks)} time(s). Give the record that was simulated.")
    try:
        truth, result = xr.align(truth, result.drop_vars("time"), join="exact")
    except ValueError:
        raise DataError("The two are on different grids. Give the same cells of both.") from None
    error = truth - result

    space = [dim for dim in truth.dims if dim not in ("time", "variable")]
    area = xr.DataArray(1.0)
    for dim in space:
        numeric = dim in truth.coords and truth[dim].dtype.kind in "iuf" and truth.sizes[dim] > 1
        widths = _widths(truth[dim].values) if numeric else np.ones(truth.sizes[dim])
        area = area * xr.DataArray(widths, dims=[dim])
    time = xr.DataArray(ticks * clock.step, dims="time")
    duration, size = time.copy(data=_widths(time.values)), abs(error)
    return xr.Dataset(
        {
            "error": error,
            "iae": (size * area).sum(space, min_count=1),
            "itae": (size * time * duration).sum("time", min_count=1),
            "mae": size.weighted(area * duration).mean(["time", *space]),
        }
    )


def _variables(data: xr.Dataset, names: list) -> xr.DataArray:
    for name in set(names) - set(data.data_vars):
        raise DataError(f"Only one of the two has the variable {name!r}. Give the same of both.")
    if len({data[name].dims for name in names}) > 1:
        raise DataError(f"The variables {names} are on different grids. Give one at a time.")
    return data[names[0]] if len(names) == 1 else data[names].to_dataarray()


def _widths(positions: np.ndarray) -> np.ndarray:
    """The trapezoidal rule's weights, for positions in any order."""
    order, widths = np.argsort(positions), np.empty(len(positions))
    gaps = np.diff(positions[order]) / 2
    widths[order] = np.append(gaps, 0) + np.append(0, gaps)
    return widths
