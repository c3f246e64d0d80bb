"""A box in any coordinates, and the coordinates that are latitude and longitude."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.errors import DataError

_LATITUDE = re.compile(r"(nav_|geo|grid_?|[tuvx])?lat(itude)?s?(_\w+)?", re.IGNORECASE)
_LONGITUDE = re.compile(r"(nav_|geo|grid_?|[tuvx])?lon(g|gitude)?s?(_\w+)?", re.IGNORECASE)


def latitude_name(obj: xr.Dataset | xr.DataArray) -> str | None:
    """The coordinate that holds latitude, known by its attributes or its name."""
    return _find(obj, _LATITUDE, "latitude", "north")


def longitude_name(obj: xr.Dataset | xr.DataArray) -> str | None:
    """The coordinate that holds longitude, known by its attributes or its name."""
    return _find(obj, _LONGITUDE, "longitude", "east")


def _find(obj: Any, pattern: re.Pattern[str], standard: str, direction: str) -> str | None:
    units = re.compile(f"degrees?[_ ]?({direction}|{direction[0]})", re.IGNORECASE)
    found = [
        str(name)
        for name, coord in obj.coords.variables.items()
        if coord.dtype.kind in "iuf"
        and not str(name).endswith(("bnds", "bounds", "vertices"))
        and (
            pattern.fullmatch(str(name))
            or coord.attrs.get("standard_name") == standard
            or units.fullmatch(str(coord.attrs.get("units", "")))
        )
    ]
    # Ocean models give velocity points (ULAT) beside tracer points (TLAT): prefer the latter.
    return min(found, key=lambda name: name[0] in "uvUV", default=None)


@dataclass(frozen=True, init=False, repr=False)
class Region:
    """The cells whose coordinates lie within bounds, ends included.

    Parameters
    ----------
    variable
        The variable meant, where the data have several.
    **bounds
        A pair of numbers for each coordinate. `lat` and `lon` find latitude and longitude under
        any usual name. Longitudes run east from the first to the second, in either convention.

    Examples
    --------
    >>> Region(lat=(-5, 5), lon=(190, 240))
    Region(lat=(-5, 5), lon=(190, 240))
    """

    bounds: tuple[tuple[str, tuple[float, float]], ...]
    variable: str | None

    def __init__(self, *, variable: str | None = None, **bounds: Any) -> None:
        pairs = []
        for name, pair in bounds.items():
            try:
                first, last = np.asarray(pair, float).tolist()
            except (TypeError, ValueError):
                raise DataError(f"The region's {name} is {pair!r}. Give two numbers.") from None
            pairs.append((name, (first, last)))
        object.__setattr__(self, "bounds", tuple(pairs))
        object.__setattr__(self, "variable", variable)

    def __repr__(self) -> str:
        parts = [f"{name}=({first:g}, {last:g})" for name, (first, last) in self.bounds]
        named = [f"variable={self.variable!r}"] if self.variable else []
        return f"Region({', '.join(parts + named)})"

    def __str__(self) -> str:
        box = ", ".join(f"{name} {first:g} to {last:g}" for name, (first, last) in self.bounds)
        return f"the mean{f' {self.variable}' if self.variable else ''} over {box or 'all cells'}"

    def mask(self, obj: xr.Dataset | xr.DataArray) -> xr.DataArray:
        """True inside the region, on the dimensions of the coordinates that it names."""
        inside = xr.DataArray(True)
        for name, (first, last) in self.bounds:
            coord = obj[_resolve(name, obj)].compute()
            values = coord.astype(float)
            slack = 2e-7 * max(abs(first), abs(last))  # coordinates are often single precision
            if coord.name == longitude_name(obj):
                width = 360 if last - first >= 360 else (last - first) % 360
                within = (values - first + slack) % 360 <= width + 2 * slack
            else:
                within = (values >= min(first, last) - slack) & (values <= max(first, last) + slack)
            inside = inside & within
            if not inside.any():
                raise DataError(
                    f"{self!r} holds no cell: {coord.name} runs from {float(values.min()):g} to "
                    f"{float(values.max()):g}. Widen the region."
                )
        return inside.drop_attrs(deep=False).rename(None)


def _resolve(name: str, obj: xr.Dataset | xr.DataArray) -> str:
    known = [str(key) for key in (*obj.coords, *obj.dims) if key != "time"]
    matches = [
        name if name in obj.coords else None,
        latitude_name(obj) if _LATITUDE.fullmatch(name) else None,
        longitude_name(obj) if _LONGITUDE.fullmatch(name) else None,
        *(key for key in known if key.lower() == name.lower()),
    ]
    for match in matches:
        if match is not None and obj[match].dtype.kind in "iuf":
            return match
    listed = ", ".join(dict.fromkeys(known)) or "none"
    raise DataError(
        f"The data have no numeric coordinate {name!r} for the region. They have: {listed}."
    )
