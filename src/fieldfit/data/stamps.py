"""Find a Dataset's time axis, and decode its stamps."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import calendars, cells, clock, dates
from fieldfit.data.options import STEP, Options, option, some
from fieldfit.data.timeaxis import step_size
from fieldfit.data.timecolumn import time_in
from fieldfit.errors import DataError


def with_time(data: xr.Dataset, options: Options) -> xr.Dataset:
    """The Dataset with a dimension `time`, whose stamps are dates, durations or numbers."""
    stamped = "time" in data.dims and "time" in data.coords
    settled = STEP in data.attrs or (stamped and "label" in data.variables["time"].attrs)
    if not settled and not (stamped and options.time in (None, "time")):
        data = _renamed(data, _time_name(data) if options.time is None else options.time)
    if not data.sizes["time"]:
        raise DataError("The data have no samples. Give at least one.")
    if "time" not in data.coords:
        data = data.copy()
        return _counted(data, np.arange(data.sizes["time"]), data.attrs.pop(STEP, None), options)
    attrs, like = data.variables["time"].attrs, options.expects("number")
    if attrs.get("counter") and like and options.dt is None:
        return data.assign_coords(time=data["time"].values * like.step)
    if (attrs.get("counter") or attrs.get("implied")) and options.dt is not None:
        return _counted(data, data["time"].values, None, options)
    return _decoded(data, options)


def _time_name(data: xr.Dataset) -> Any:
    """The variable or dimension that is most surely time, if any is."""

    def signs(name: Any) -> list[bool]:
        variable, attrs = data.variables[name], data.variables[name].attrs
        return [
            variable.dtype.kind in "Mm" or " since " in str(attrs.get("units")),
            isinstance(data.indexes.get(name), xr.CFTimeIndex),
            attrs.get("axis") == "T" or attrs.get("standard_name") == "time",
            str(name).lower() == "time" or (name in data.coords and cells.is_time_name(str(name))),
        ]

    dims = [dim for dim in data.dims if cells.is_time_name(str(dim))]
    found = [
        name
        for name, variable in data.variables.items()
        if (variable.dims == (dims[0],) if dims else variable.ndim <= 1) and any(signs(name))
    ]
    if found:
        return max(found, key=lambda name: (data[name].size > 1, signs(name), name in data.dims))
    dims += data.encoding.get("unlimited_dims", ())
    dims += [dim for dim in data.dims if dim == "dim_0" or len(data.dims) == 1]
    return dims[0] if dims else None


def _renamed(data: xr.Dataset, name: Any) -> xr.Dataset:
    variable = data.variables.get(name)
    if not data.dims and variable is None:
        raise DataError("The data hold no series. Give variables that vary in time.")
    if (variable is None and name not in data.dims) or (variable is not None and variable.ndim > 1):
        cause = "No axis is known to be time" if name is None else f"There is no time axis {name!r}"
        raise DataError(f"{cause}. Choose from {some(data.dims)} with {option('time', 'NAME')}.")
    along = (name,) if variable is None else variable.dims
    data = data.drop_vars([name, "time", *along], errors="ignore")
    if along != ("time",):
        if "time" in data.dims:
            data = data.rename_dims(time="time_")
        data = data.rename_dims({along[0]: "time"}) if along else data.expand_dims("time")
    if variable is None:
        return data
    values = variable.to_index() if along else np.atleast_1d(variable.values)
    return data.assign_coords(time=("time", values, {"label": str(name), **variable.attrs}))


def _counted(data: xr.Dataset, counts: np.ndarray, stated: Any, options: Options) -> xr.Dataset:
    """Times for samples that are only numbered, from `dt` or the step that their file states."""
    step = stated if options.dt is None else options.dt
    if step is None:
        return data.assign_coords(time=("time", counts, {"implied": 1}))
    if options.dt is None:
        options.notes.append(f"The time step, {step:.10g}, is the one that the file states.")
    if cells.is_number(str(step)):
        size = step_size(step, "number")
        stamps = counts * (step if isinstance(step, int) else size)
    else:
        stamps = np.rint(counts * step_size(step, "duration")).astype("timedelta64[us]")
    return data.assign_coords(time=("time", stamps, {"counted": 1}))


def _decoded(data: xr.Dataset, options: Options) -> xr.Dataset:
    index, time = data.indexes["time"], data.variables["time"]
    attrs = {key: value for key, value in time.attrs.items() if key not in ("label", "bounds")}
    label, units = str(time.attrs.get("label", "time")), str(attrs.get("units", ""))
    stamps = given = index.to_numpy()
    if stamps.dtype.kind == "O" and not isinstance(index, xr.CFTimeIndex):
        stamps = time_in(pd.Series(index, name=label), options)
    if (
        stamps.dtype == "timedelta64[ns]"
        and np.ptp(stamps) < len(stamps) * np.timedelta64(100, "us")
        and len(stamps) > 1
    ):
        stamps, attrs = stamps / np.timedelta64(1, "s"), {"units": "s"}  # too fine for a Clock
    # NetCDF fills the records that were never written.
    known = (stamps < 1e30) & (stamps > -1e30) if stamps.dtype.kind == "f" else ~pd.isna(stamps)
    if not known.any():
        raise DataError(f"All of {label} is missing. Say what is time: {option('time', 'NAME')}.")
    if not known.all():
        options.notes.append(f"Left out {np.sum(~known)} of the samples, which have no time.")
        data, stamps = data.isel(time=known), stamps[known]

    def as_dates(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "iuf" or attrs.get("counted"):
            return values
        if str(attrs.get("dtype")).startswith("timedelta"):  # as xarray writes durations
            return pd.to_timedelta(values, units).to_numpy()
        found = dates.from_units(values, units, str(time.attrs.get("calendar", "standard")))
        found = dates.from_numbers(values, f"{label} {units}", options) if found is None else found
        return values if found is None else found

    # Some models stamp January's mean with 1 February, the end of its bounds.
    bounds = data.variables.get(time.attrs.get("bounds", time.encoding.get("bounds")))
    if bounds is not None and bounds.shape == (len(stamps), 2) and bounds.chunks is None:
        starts, ends = bounds.values.T
        if (
            np.array_equal(ends, stamps)
            and (starts < ends).all()
            and _begin_months(as_dates(np.r_[starts, ends]))
        ):
            options.notes.append(
                "Means stamped at the end of their months were moved to the start."
            )
            stamps = starts
    decoded = as_dates(stamps)
    word = re.split(r"[\W_]+", label.lower())[-1]  # as in "Year" or "time_ms"
    if decoded is not stamps:
        attrs = {}
    elif stamps.dtype.kind in "iuf" and not units and word in clock.UNITS.keys() - set("ayd"):
        attrs["units"] = clock.UNITS[word]
    if decoded is given and attrs.keys() == time.attrs.keys():
        return data
    return data.assign_coords(time=("time", decoded, attrs))


def _begin_months(stamps: np.ndarray) -> bool:
    if not calendars.is_dated(stamps):
        return False
    micros, calendar = calendars.to_micros(stamps), calendars.calendar_of(stamps)
    starts = calendars.month_start(calendars.month_of(micros, calendar), calendar)
    return np.array_equal(micros, starts)
