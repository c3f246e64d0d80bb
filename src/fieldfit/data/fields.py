"""The part of a Dataset to model: its variables without their helpers, a period and a region."""

import re
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data import calendars, cells, clock
from fieldfit.data.options import Options, is_settled, option, some
from fieldfit.data.region import Region
from fieldfit.data.stamps import with_time
from fieldfit.errors import DataError

_AREA = re.compile(r"(?i)(cell_?|t)?(area|vol|volume)s?|(area|vol)cell[ao]")
_HELPER = re.compile(
    r".*_(bnds|bounds|vertices)|time_bound|date|datesec|average_DT|[nm][ds]cur|nsteph?"
)


def select(data: xr.Dataset, options: Options) -> xr.Dataset:
    """The wanted part of a Dataset, with decoded stamps in `time`. No values are read."""
    data = _modelled(with_time(data, options), options)
    if options.period is not None:
        data = data.isel(time=_slice(_within(data["time"].values, options.period)))
    if options.region is not None:
        inside = _region(options).mask(data)
        others = {dim: [other for other in inside.dims if other != dim] for dim in inside.dims}
        data = data.isel({dim: _slice(inside.any(others[dim]).values) for dim in inside.dims})
    run = options.runs or next((d for d in data.dims if cells.RUN_NAME.fullmatch(str(d))), "run")
    settled = options.runs is None and any(is_settled(data.variables[k], "runs") for k in data)
    if run != "run" and run in data.dims and not settled:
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


def _modelled(data: xr.Dataset, options: Options) -> xr.Dataset:
    """Only the variables to model, with what is fixed in time as coordinates."""
    helpers, areas = _helpers_and_areas(data)
    variables = data.variables
    timed = [name for name in data.data_vars if "time" in variables[name].dims]
    series = [name for name in timed if variables[name].dtype.kind in "biufc"]
    if options.variables:
        names = {key: {key, variables[key].attrs.get("long_name")} for key in series}
        kept = [key for key in series if names[key] & set(options.variables)]
        options.offered.update({str(key): names[key] for key in series})
    elif not (kept := [name for name in series if name not in helpers]):
        raise DataError(
            f"No numeric variable varies in time; there are: {some(data.data_vars) or 'none'}. "
            f"Check the data, or say what is time: {option('time', 'NAME')}."
        )
    space = {dim for name in kept for dim in variables[name].dims} - {"time"}
    fixed = [
        name
        for name, variable in variables.items()
        if set(variable.dims) <= space and (variable.ndim or name in data.coords)
    ]
    unused = [name for name in timed if name not in kept and not _HELPER.fullmatch(str(name))]
    options.left_out(unused, "not measurements")
    if len(kept) < len(data.data_vars) or len(kept) + len(fixed) + 1 < len(variables):
        data = data.drop_vars(set(variables) - {*kept, *fixed, "time"}).set_coords(fixed)
    areas = [name for name in areas if name in fixed and variables[name].ndim]
    return data.rename({areas[0]: "cell_area"}) if areas and "cell_area" not in fixed else data


def _helpers_and_areas(data: xr.Dataset) -> tuple[set[str], list[str]]:
    """The names of bounds, flags and dates; and of cell areas or volumes, the surest first."""
    helpers, stated, named = set(), [], []
    for key, variable in data.variables.items():
        name, attrs = str(key), variable.encoding | variable.attrs
        helpers.update(f"{attrs.get('bounds', '')} {attrs.get('ancillary_variables', '')}".split())
        if (
            _HELPER.fullmatch(name)
            or " since " in str(attrs.get("units"))
            or "flag_meanings" in attrs
        ):
            helpers.add(name)
        stated += str(attrs.get("cell_measures", "")).split()[1::2]
        if attrs.get("standard_name") == "cell_area" or _AREA.fullmatch(name):
            named.append(name)
    return helpers, stated + named


def _within(stamps: np.ndarray, period: Any) -> np.ndarray:
    kind, numbers = clock.as_numbers(stamps)
    keep = np.ones(len(stamps), bool)
    for last, bound in enumerate(period):
        if bound is None or bound == "":
            continue
        if kind == "date":
            limit: float = calendars.span(bound, calendars.calendar_of(stamps))[last] - last
        elif cells.is_number(str(bound)):
            limit = float(bound) * (1e6 if kind == "duration" else 1)
            limit += (1e-12 if last else -1e-12) * abs(limit)
        else:
            raise DataError(f"The period has {bound!r}, but the times are no dates. Give numbers.")
        keep &= numbers <= limit if last else numbers >= limit
    return keep
