"""A figure with its words, in the report's style."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import xarray as xr
from matplotlib.figure import Figure

from fieldfit.reporting.labels import GREY, INK
from fieldfit.reporting.maps import proportions

WIDTH = 9.6  # inches
# A caption and its figure; None for a picture that doesn't apply to the model.
Drawn = tuple[str, Figure] | None
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#e9ebee",
    "xtick.color": "#555d68",
    "ytick.color": "#555d68",
    "svg.fonttype": "none",
    "svg.hashsalt": "fieldfit",
}


@dataclass(frozen=True)
class Picture:
    """A figure, its heading and its caption."""

    title: str
    caption: str
    figure: Figure

    @property
    def source(self) -> str:
        """The figure as a data URL."""
        buffer = io.BytesIO()
        self.figure.savefig(
            buffer, format="svg", dpi=110, metadata=dict.fromkeys(["Date", "Creator"])
        )
        return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def panels(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, list[Any]]:
    """A figure as wide as the page with rows `height` inches high, and its axes row by row."""
    figure = Figure((WIDTH, rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)


def map_panels(
    like: xr.DataArray, columns: int, rows: int = 1, **sharing: Any
) -> tuple[Figure, list[Any]]:
    """Panels in the proportions of a field."""
    shape = proportions(like) or 0.6
    return panels(rows, columns, min((WIDTH / columns - 1.3) * shape, 2.4) + 0.9, **sharing)


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the user's own."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, and has letters that Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield
