"""A field on any grid: a map, a space-time plot, scattered points or a profile."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fieldfit.data.region import latitude_name, longitude_name
from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.reporting.labels import COLOURS, GREY, along, label, peak, place, plain

_LAND = "#c9ccd1"
_TIMES = ("time", "tau")


def field(
    values: xr.DataArray,
    ax: Axes,
    *,
    signed: bool = True,
    limits: tuple[float, float] | None = None,
    colorbar: bool = True,
) -> None:
    """Draw a field. Missing cells are grey.

    Parameters
    ----------
    values
        One dimension gives a profile, or points if two coordinates place them. Two give a map or
        a space-time plot. Of more, the level at which the field is strongest is drawn.
    ax
        The axis to draw on.
    signed
        Centre a blue-to-red scale on zero. Otherwise the scale runs from dark to light.
    limits
        The ends of the colour scale; by default `scale(values, signed)`.
    colorbar
        Whether to draw the scale.
    """
    if not values.ndim:
        raise DataError(f"{values.name!r} is one number, not a field. Keep a dimension to draw.")
    values, where = plane(values)
    ax.set_title(plain(where.strip(" .")), loc="right", fontsize="small")
    pair = horizontal(values)
    if pair is None:
        if signed:
            ax.axhline(0, color=GREY, linewidth=0.6)
        places = values[values.dims[0]]
        # No line joins places that have only names.
        form = "o" if places.dtype.kind in "OSUT" else "-o" if values.size < 20 else "-"
        ax.plot(along(ax.xaxis, places), values.values, form, color=COLOURS[0])
        ax.set_ylabel(label(values))
        return

    low, high = limits or scale(values, signed)
    style = {"cmap": "RdBu_r" if signed else "viridis", "vmin": low, "vmax": high}
    if pair[0] == longitude_name(values):
        longitude = values[pair[0]].variable
        values = values.assign_coords({pair[0]: longitude.copy(data=_unbroken(longitude.values))})
    drawn = _cells(values, ax, pair, style | {"rasterized": True})
    if values[pair[1]].attrs.get("positive") == "down":
        ax.invert_yaxis()
    shape = proportions(values)
    if shape is not None:
        ax.set_box_aspect(shape)
    ax.set_facecolor(_LAND)
    ax.grid(False)
    if colorbar:
        bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label=label(values))
        bar.outline.set_visible(False)


def scale(values: xr.DataArray, signed: bool = True) -> tuple[float, float]:
    """The ends of a colour scale, which a few wild cells can't stretch."""
    seen = values.values[np.isfinite(values.values)]
    low, high = np.quantile(seen, [0.001, 0.999]) if seen.size else (0.0, 0.0)
    reach = max(-low, high) or 1.0
    return (-reach, reach) if signed else (low, high)


def plane(values: xr.DataArray, stacked: int = 0) -> tuple[xr.DataArray, str]:
    """Cut a volume where it is strongest, and say where in a sentence.

    The first `stacked` dimensions count several fields, which are all cut where the first is.
    """
    first = values[(0,) * stacked]
    names = filter(None, (latitude_name(first), longitude_name(first)))
    geographic = {dim for name in names for dim in first[name].dims}
    ranked = sorted(first.dims, key=lambda dim: (dim in geographic, first.sizes[dim] > 1))
    if len(ranked) <= 2:
        return values, ""
    level = peak((first**2).sum(ranked[-2:]))
    return values.isel(level), f" At {place(first, level)}."


def horizontal(values: xr.DataArray) -> tuple[str, str] | None:
    """The coordinates that go across and up, or None for a profile."""
    dims = [str(dim) for dim in values.dims]
    for time in _TIMES:
        if time in dims and len(dims) == 2:
            return time, dims[dims[0] == time]
    east, north = longitude_name(values), latitude_name(values)
    spans = [values[name].dims if name else () for name in (east, north)]
    if all(spans) and {*spans[0], *spans[1]} == set(dims):
        return str(east), str(north)
    placing = [
        str(name)
        for name, coordinate in values.coords.items()
        if name not in (*dims, "cell_area")
        and coordinate.ndim == len(dims)
        and coordinate.dtype.kind in "iuf"
    ]
    if len(placing) >= 2:
        return placing[0], placing[1]
    if len(dims) == 1:
        return None
    across, up = sorted(dims, key=lambda dim: (dim not in ("x", east), -values.sizes[dim]))
    return across, up


def proportions(values: xr.DataArray) -> float | None:
    """A map's height over its width, within reason; None if its axes aren't both lengths."""
    values = plane(values)[0]
    pair = horizontal(values)
    if pair is None or any(values[name].dtype.kind not in "iuf" or name in _TIMES for name in pair):
        return None
    x, y = (values[name].values.astype(float) for name in pair)
    x = _unbroken(x) if pair[0] == longitude_name(values) else x
    width, height = (np.nanmax(v) - np.nanmin(v) for v in (x, y))
    return float(np.clip(height / width, 0.3, 1.2)) if width else 1.0


def _cells(values: xr.DataArray, ax: Axes, pair: tuple[str, str], style: dict[str, Any]) -> Any:
    across, up = pair
    if values.ndim == 2 and values[across].ndim == values[up].ndim == 1:
        values = values.transpose(values[up].dims[0], values[across].dims[0])
        x, y = along(ax.xaxis, values[across]), along(ax.yaxis, values[up])
        rows, columns = np.argsort(y), np.argsort(x)
        return ax.pcolormesh(x[columns], y[rows], values.values[rows][:, columns], **style)
    ax.set(xlabel=label(values[across]), ylabel=label(values[up]))
    x, y = (values[name].broadcast_like(values).transpose(*values.dims).values for name in pair)
    if values.ndim == 2 and _is_smooth(x) and _is_smooth(y):
        return ax.pcolormesh(x, y, values.values, shading="gouraud", **style)
    # Scattered cells, or a mesh with a seam or holes, whose cells would be smeared across the map.
    size = np.clip(30_000 / values.size, 1, 90)
    return ax.scatter(x, y, size, values.values, linewidths=0, **style)


def _is_smooth(mesh: Array) -> bool:
    jumps = [np.abs(np.diff(mesh, axis=axis)).max(initial=0) for axis in (0, 1)]
    return bool(max(jumps) < 0.6 * np.ptp(mesh))


def _unbroken(longitude: Array) -> Array:
    """The longitudes in a convention that doesn't cut the region in two."""
    around = np.unique(longitude[np.isfinite(longitude)] % 360)
    west = around[np.diff(around, prepend=around[-1] - 360).argmax()]
    moved = (longitude % 360 - west) % 360 + west
    if np.nanmax(moved) - west > 0.95 * (np.nanmax(longitude) - np.nanmin(longitude)):
        return longitude
    return moved - 360 * (np.nanmax(moved) > 360)
