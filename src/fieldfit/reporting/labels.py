"""Names, units and coordinates in a form that Matplotlib draws as they are."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from fieldfit.data.calendars import calendar_of
from fieldfit.numerics.arrays import Array

# Okabe and Ito's colours, which stay apart under the usual kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
INK, GREY = "#1c2430", "#8a929c"


def plain(text: object, most: int = 60) -> str:
    """Text of at most `most` characters that Matplotlib won't read as mathematics."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    return (shown if len(shown) <= most else f"{shown[: most - 1]}…").replace("$", r"\$")


def label(array: xr.DataArray) -> str:
    """An array's name, with its units."""
    units = str(array.attrs.get("units", "")).replace("degrees_", "° ")
    name = plain("" if array.name is None else array.name)
    return name if units in ("", "1") else f"{name} ({plain(units, 24)})"


def positions(coordinate: xr.DataArray) -> tuple[Array, str]:
    """Where a coordinate's values go on an axis, and the axis's label."""
    if calendar_of(coordinate.values):
        return coordinate.dt.decimal_year.values, "year"
    if coordinate.dtype.kind == "m":
        return coordinate.values / np.timedelta64(1, "s"), f"{plain(coordinate.name)} (s)"
    if coordinate.dtype.kind in "OSUT":
        return np.arange(coordinate.size), plain(coordinate.name)
    return coordinate.values, label(coordinate)


def along(axis: Axis, coordinate: xr.DataArray) -> Array:
    """Label an axis with a coordinate, and give its positions."""
    values, name = positions(coordinate)
    axis.set_label_text(name)
    if values.dtype.kind == "M":
        inches = axis.axes.bbox.width / axis.axes.figure.dpi
        locator = dates.AutoDateLocator(minticks=2, maxticks=8 if inches > 4 else 5)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif coordinate.dtype.kind != values.dtype.kind == "i":
        some = values[:: -(-len(values) // 8)]
        axis.set_ticks(some, [plain(name, 10) for name in coordinate.values[some]])
    else:
        whole = values.dtype.kind in "iu"
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))
    return values


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[object], **options: Any) -> None:
    """A legend that keeps names with a leading underscore, which Matplotlib would drop."""
    texts = ax.legend(handles, ["name"] * len(handles), frameon=False, **options).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set_text(plain(name, 40))


def peak(values: xr.DataArray) -> dict[Any, int]:
    """The index, by dimension, of the greatest value."""
    index = np.unravel_index(np.nan_to_num(values.values).argmax(), values.shape)
    return dict(zip(values.dims, map(int, index), strict=True))


def place(field: xr.DataArray, index: dict[Any, int]) -> str:
    """Where an `index` into some of a field's dimensions points, in words."""
    values = {
        name: coordinate.isel(index, missing_dims="ignore").item()
        for name, coordinate in field.coords.items()
        if coordinate.dims and set(coordinate.dims) <= set(index) and name != "cell_area"
    }
    named = list((values or index).items())[:3]
    return ", ".join(f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in named)
