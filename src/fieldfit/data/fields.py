"""One Dataset: find its time, keep the variables to model, and cut out a period and a region."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import calendars, cells, clock, dates
from fieldfit.data.options import STEP, Options, option, some
from fieldfit.data.region import Region
from fieldfit.data.timeaxis import step_size
from fieldfit.errors import DataError

RUN_NAME = re.compile(
    r"(run|member|ens|ensemble|ensemble_member|reali[sz]ation|trial|experiment|trajectory|batch)s?"
    r"([ _]?(id|no|number))?|number",
    re.IGNORECASE,
)
_AREA = re.compile(r"(cell_?|t)?(area|vol|volume)s?|(area|vol)cell[ao]", re.IGNORECASE)
_HELPER = re.compile(
    r".*_(bnds|bounds|vertices)|time_bound|date|datesec|average_DT|[nm][ds]cur|nsteph?"
)


def select(data: xr.Dataset, options: Options) -> xr.Dataset:
    """The wanted part of a Dataset, with decoded stamps in `time`. No values are read."""
    data = _with_time(data, options)
    data = _decoded(data, options)
    data = _modelled(data, options)
    if options.period is not None:
        data = data.isel(time=_slice(_within(data["time"].values, options.period)))
    if options.region is not None:
        inside = _region(options).mask(data)
        others = {dim: [other for other in inside.dims if other != dim] for dim in inside.dims}
        data = data.isel({dim: _slice(inside.any(others[dim]).values) for dim in inside.dims})
    run = options.runs or next((d for d in data.dims if RUN_NAME.fullmatch(str(d))), "none")
    if run not in ("run", "none") and run in data.dims:
        data = data.rename({run: "run"})
    single = [dim for dim, size in data.sizes.items() if size == 1 and dim != "time"]
    return data.squeeze(single) if single else data


def mask_region(data: xr.Dataset, options: Options) -> xr.Dataset:
    """Blank the corners that cutting a curvilinear grid to a region leaves."""
    if options.region is None or (inside := _region(options).mask(data)).all():
        return data
    fields = [name for name, field in data.items() if set(inside.dims) <= set(field.dims)]
    return data.assign({name: data[name].where(inside) for name in fields})


def _region(options: Options) -> Region:
    return options.region if isinstance(options.region, Region) else Region(**options.region)


def _slice(keep: np.ndarray) -> Any:
    """An index for the true entries; a slice if it can be, as that makes no copy."""
    index = np.flatnonzero(keep)
    return slice(index[0], index[-1] + 1) if index.size and np.ptp(index) < index.size else index


def _with_time(data: xr.Dataset, options: Options) -> xr.Dataset:
    """The Dataset with its time dimension, and any stamps along it, named `time`."""
    if data.sizes.get("time") == 0:
        raise DataError("The data have no samples. Give at least one.")
    if "time" in data.dims and "time" in data.coords and options.time in (None, "time"):
        return data
    if STEP in data.attrs or ("time" in data.coords and "label" in data["time"].attrs):
        return data  # a table or array, whose reader has settled it

    def merit(name: Any) -> tuple[bool, ...]:
        variable = data.variables[name]
        dated = variable.dtype.kind in "Mm" or " since " in str(variable.attrs.get("units", ""))
        marked = variable.attrs.get("axis") == "T" or variable.attrs.get("standard_name") == "time"
        named = cells.is_time_name(str(name)) and (
            name in data.coords or str(name).lower() == "time"
        )
        known = dated or marked or named or isinstance(data.indexes.get(name), xr.CFTimeIndex)
        return known, variable.size > 1, dated, named, name in data.dims

    stamps = [
        key for key, v in data.variables.items() if v.ndim <= 1 and not str(key).endswith("bnds")
    ]
    name: Any = options.time
    if name is None:
        dims = [dim for dim in data.dims if cells.is_time_name(str(dim))]
        along = [key for key in stamps if not dims or data[key].dims == (dims[0],)]
        guesses = [*dims, *data.encoding.get("unlimited_dims", ()), *({"dim_0"} & set(data.dims))]
        guesses += list(data.dims) * (len(data.dims) == 1)
        name = max(
            (key for key in along if merit(key)[0]), key=merit, default=next(iter(guesses), None)
        )
    if name not in (*stamps, *data.dims):
        problem = (
            "No dimension is known to be time"
            if name is None
            else f"There is no time axis {name!r}"
        )
        raise DataError(f"{problem}. Choose from {some(data.dims)} with {option('time', 'NAME')}.")
    if name != "time" and "time" in data.variables:
        data = data.drop_vars("time")
    if name not in data.variables:
        return data.rename_dims({name: "time"}) if name != "time" else data
    variable = data.variables[name]
    if variable.ndim and variable.dims[0] in data.variables:
        data = data.drop_vars(variable.dims[0])
    data = data.drop_vars(name, errors="ignore")
    if not variable.ndim:
        data = data.expand_dims("time")
    elif variable.dims[0] != "time":
        data = data.rename_dims({variable.dims[0]: "time"})
    values = variable.to_index() if variable.ndim else np.atleast_1d(variable.values)
    return data.assign_coords(time=("time", values, {"label": str(name), **variable.attrs}))


def _decoded(data: xr.Dataset, options: Options) -> xr.Dataset:
    """Stamps as dates where they stand for dates, and counted steps where there are none."""
    if "time" not in data.coords:
        return _counted(data, np.arange(data.sizes.get("time", 0)), options)
    index, attrs = data.indexes["time"], dict(data.variables["time"].attrs)
    label, units = str(attrs.pop("label", "time")), str(attrs.get("units", ""))
    if options.dt is not None and (attrs.get("counter") or attrs.get("implied")):
        return _counted(data, index.to_numpy(), options)
    stamps = index.to_numpy()
    if stamps.dtype.kind == "O" and not isinstance(index, xr.CFTimeIndex):
        stamps = dates.from_column(index.to_series(name=label).reset_index(drop=True), options)
        if stamps is None:
            raise DataError(
                f"The time {index[0]!r} is no date or number. Name another axis: {option('time', 'NAME')}."
            )
    known = np.isfinite(stamps) if stamps.dtype.kind != "O" else ~pd.isna(stamps)
    if stamps.dtype.kind == "f" and "since" in units:
        known &= np.abs(stamps) < 1e30  # NetCDF's fill for records never written
    if not known.all():
        if not known.any():
            raise DataError(
                f"Every time in {label} is missing. Name another axis: {option('time', 'NAME')}."
            )
        options.notes.append(f"Left out {np.sum(~known)} samples that have no time.")
        data, stamps = data.isel(time=_slice(known)), stamps[known]
    bounds = data.variables.get(attrs.get("bounds", data.variables["time"].encoding.get("bounds")))
    ends = None
    if bounds is not None and bounds.shape == (len(stamps), 2) and bounds.chunks is None:
        ends = bounds.values if np.array_equal(bounds.values[:, 1], stamps) else None
    if stamps.dtype.kind in "iuf":
        found = dates.from_units(stamps, units, str(attrs.get("calendar", "standard")))
        found = dates.from_numbers(stamps, f"{label} {units}", options) if found is None else found
        if found is not None:
            stamps, attrs = found, {}
        elif not units and (word := _unit_in(label)):
            attrs["units"] = word
    if ends is not None and calendars.is_dated(stamps):
        stamps = _months_ended(stamps, options)
    attrs = {key: attrs[key] for key in attrs if key not in ("bounds", "counter", "unnamed")}
    if (
        stamps.dtype == index.dtype
        and len(stamps) == len(index)
        and ends is None
        and attrs == data.variables["time"].attrs
    ):
        return data
    return data.assign_coords(time=("time", stamps, attrs))


def _unit_in(label: str) -> str | None:
    """The unit in a name such as "Year" or "time_ms"."""
    word = re.split(r"[\W_]+", label.lower())[-1]
    return clock.UNITS.get(word) if word not in ("a", "y", "d") else None


def _counted(data: xr.Dataset, counts: np.ndarray, options: Options) -> xr.Dataset:
    data = data.copy()
    stated = data.attrs.pop(STEP, None)
    step = options.dt if options.dt is not None else stated
    if step is None:
        return data.assign_coords(time=("time", counts, {"implied": 1}))
    if options.dt is None:
        options.notes.append(f"The time step, {step:.10g}, is the one that the file states.")
    try:
        float(step)
    except (TypeError, ValueError):
        return data.assign_coords(
            time=(counts * round(step_size(step, "duration"))).view("timedelta64[us]")
        )
    return data.assign_coords(
        time=counts
        * (step_size(step, "number") if not isinstance(step, int) or step <= 0 else step)
    )


def _months_ended(stamps: np.ndarray, options: Options) -> np.ndarray:
    """Some models stamp January's mean with 1 February, the end of its bounds: move it back."""
    micros, calendar = calendars.to_micros(stamps), calendars.calendar_of(stamps)
    months = calendars.month_of(micros, calendar)
    if (micros != calendars.month_start(months, calendar)).any() or len(months) < 2:
        return stamps
    options.notes.append("Means stamped at the end of their time bounds were moved to the start.")
    step = np.gcd.reduce(np.diff(months))
    return calendars.from_micros(calendars.month_start(months - step, calendar), calendar)


def _modelled(data: xr.Dataset, options: Options) -> xr.Dataset:
    """Only the variables to model, with what is fixed in time as coordinates."""
    helpers, areas = set(), []
    for name, variable in data.variables.items():
        attrs = {**variable.encoding, **variable.attrs}
        helpers.update(f"{attrs.get('bounds', '')} {attrs.get('ancillary_variables', '')}".split())
        areas += str(attrs.get("cell_measures", "")).split()[1::2]
        if attrs.get("standard_name") == "cell_area" or _AREA.fullmatch(str(name)):
            areas.append(name)
        if (
            _HELPER.fullmatch(str(name))
            or " since " in str(attrs.get("units"))
            or "flag_meanings" in attrs
        ):
            helpers.add(str(name))
    series = [
        name
        for name, variable in data.variables.items()
        if name not in data.coords and "time" in variable.dims and variable.dtype.kind in "biufc"
    ]
    if options.variables:
        names = {key: {str(key), data.variables[key].attrs.get("long_name")} for key in series}
        kept = [key for wanted in options.variables for key in series if wanted in names[key]]
        kept = list(dict.fromkeys(kept))
        options.offered.update(dict.fromkeys(str(key) for key in series))
        options.found.update(name for key in kept for name in names[key] if name)
    else:
        kept = [name for name in series if name not in helpers]
        if not kept:
            raise DataError(
                f"No numeric variable varies in time among {some(data.data_vars) or 'none'}. Check the data, or {option('time', 'NAME')}."
            )
    dims = {dim for name in kept for dim in data.variables[name].dims} - {"time"}
    fixed = [
        name
        for name, variable in data.variables.items()
        if set(variable.dims) <= dims
        and name not in helpers
        and (variable.ndim or name in data.coords)
    ]
    dropped = [name for name in data.variables if name not in {*kept, *fixed, "time"}]
    options.left_out(
        [
            name
            for name in dropped
            if name not in data.coords and data[name].ndim and not _HELPER.fullmatch(str(name))
        ],
        "not a series of measurements",
    )
    if dropped or any(name not in data.coords for name in fixed) or kept != series:
        data = data.drop_vars(dropped).set_coords(fixed)[kept or ["time"]]
    area = next((name for name in areas if name in fixed and data[name].ndim), "cell_area")
    return (
        data
        if area == "cell_area" or "cell_area" in data.variables
        else data.rename({area: "cell_area"})
    )


def _within(stamps: np.ndarray, period: Any) -> np.ndarray:
    kind, numbers = clock.as_numbers(stamps)
    keep = np.ones(len(stamps), bool)
    for side, bound in enumerate(period):
        if bound is None or bound == "":
            continue
        if kind == "date":
            limit: float = calendars.span(bound, calendars.calendar_of(stamps))[side] - side
        else:
            try:
                limit = float(bound) * (1e6 if kind == "duration" else 1)
            except (TypeError, ValueError):
                raise DataError(
                    f"The period has {bound!r}, but the times are not dates. Give numbers, such as {numbers[0]}."
                ) from None
            limit += (2 * side - 1) * 1e-12 * abs(limit)
        keep &= numbers <= limit if side else numbers >= limit
    return keep
