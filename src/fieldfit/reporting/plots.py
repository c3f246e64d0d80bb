"""The report's figures. Each function draws labelled data on a Matplotlib axis."""

import calendar
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fieldfit.errors import DataError
from fieldfit.reporting.choices import units_of
from fieldfit.reporting.labels import COLOURS, GREY, INK, along, label, legend, plain, positions
from fieldfit.reporting.maps import field
from fieldfit.validation.skill import Skill

__all__ = [
    "attractor",
    "bars",
    "curves",
    "field",
    "forecast",
    "skill",
    "skill_by_month",
    "spectrum",
]

_STYLES: dict[str, dict[str, Any]] = {
    "data": {"color": INK},
    "model": {"color": COLOURS[0], "linewidth": 2, "zorder": 3},
    "model with noise": {"color": COLOURS[1]},
    "persistence": {"color": COLOURS[1], "linestyle": "--"},
    "climatology": {"color": GREY, "linestyle": ":"},
    "linear": {"color": COLOURS[2], "linestyle": "-."},
}
_SCORES = {"rmse": "RMSE", "crps": "CRPS", "coverage": "share inside the 90% interval"}


def curves(
    values: xr.DataArray, ax: Axes, *, x: xr.DataArray | None = None, key: bool = True
) -> None:
    """A line of `values` (x), or several (line, x) with a legend if `key`.

    They are drawn against `x`, by default their last coordinate.
    """
    across = along(ax.xaxis, values[values.dims[-1]] if x is None else x)
    names = values[values.dims[0]].values.tolist() if values.ndim == 2 else [""]
    lines = []
    for number, (name, row) in enumerate(zip(names, np.atleast_2d(values.values), strict=True)):
        style = _STYLES.get(name, {"color": COLOURS[number % len(COLOURS)]})
        lines += ax.plot(across, row, marker="o" if len(row) < 10 else "", markersize=4, **style)
    ax.set_ylabel(label(values))
    if key and values.ndim == 2:
        legend(ax, lines, names)


def bars(values: xr.DataArray, ax: Axes) -> None:
    """A bar for each of `values` (name,), from the top down: red above zero and blue below."""
    rows = np.arange(values.size)
    ax.barh(rows, values.values, color=np.where(values.values < 0, COLOURS[0], COLOURS[1]))
    ax.set_yticks(rows, [plain(name, 32) for name in values[values.dims[0]].values])
    ax.set(xlabel=label(values), ylim=(values.size - 0.4, -0.6))
    ax.grid(False, axis="y")


def skill(result: Skill, ax: Axes, score: str = "rmse", *, key: bool = True) -> None:
    """One of a validation's scores by lead, with the model's 90% interval shaded."""
    values = result.scores[score].isel(series=0).dropna("forecaster", how="all")
    curves(_named(values, result), ax, key=key)
    low, high = result.intervals[score].isel(series=0, forecaster=0).transpose("bound", ...)
    ax.fill_between(
        values["lead"].values, low.values, high.values, color=COLOURS[0], alpha=0.18, linewidth=0
    )


def skill_by_month(result: Skill, ax: Axes, score: str = "correlation") -> None:
    """One of the model's scores, by lead and by the month in which the forecasts start."""
    if result.by_month is None:
        raise DataError("The validated data have no dates, so no months. Use `plots.skill`.")
    values = result.by_month[score].isel(series=0, forecaster=0).reindex(month=range(1, 13))
    lead, values = along(ax.xaxis, values["lead"]), _named(values, result)
    style: Any = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1} if score == "correlation" else {}
    drawn = ax.pcolormesh(lead, values["month"], values.T, rasterized=True, **style)
    ax.set_yticks(values["month"], calendar.month_abbr[1:])
    ax.set(ylabel="start", ylim=(12.5, 0.5))
    ax.grid(False)
    ax.figure.colorbar(drawn, ax=ax, label=label(values), pad=0.02).outline.set_visible(False)


def _named(values: xr.DataArray, result: Skill) -> xr.DataArray:
    """A score under its usual name, in the target's units if it has any."""
    model, score = result.models[-1], str(values.name)
    names = list(model.encoding.layout.columns)
    units = units_of(model, names[0] if len(names) == 1 else result.target)
    attrs = {"units": units} if score in ("rmse", "crps") else {}
    return values.rename(_SCORES.get(score, score)).drop_attrs(deep=False).assign_attrs(attrs)


def forecast(
    predicted: xr.DataArray, ax: Axes, observed: xr.DataArray | None = None, *, key: bool = True
) -> None:
    """Forecasts of one series, with the range that holds 90% of any members.

    Parameters
    ----------
    predicted
        From `Model.forecast` (init, lead) or `Model.simulate` (time), with or without `member`.
    ax
        The axis to draw on.
    observed
        The data (time,).
    key
        Whether to draw a legend.
    """
    drawn: dict[str, Any] = {}
    if observed is not None:
        x = positions(observed["time"])[0]
        drawn["data"] = ax.plot(x, observed.values, color=INK, linewidth=0.9, zorder=3)[0]
    for run in predicted.transpose("init", ...) if "init" in predicted.dims else [predicted]:
        x = along(ax.xaxis, run["valid_time" if "lead" in run.dims else "time"].rename("time"))
        if "member" in run.dims:
            low, high = np.quantile(run.values, [0.05, 0.95], axis=run.get_axis_num("member"))
            drawn["90% of members"] = ax.fill_between(
                x, low, high, color=COLOURS[0], alpha=0.2, linewidth=0
            )
            run = run.mean("member")
        drawn["forecast"] = ax.plot(
            x, run.values, "-o", color=COLOURS[0], linewidth=2, markevery=[0]
        )[0]
    ax.set_ylabel(label(predicted))
    ax.margins(x=0.01)
    if key:
        above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        legend(ax, list(drawn.values()), drawn, ncols=3, **above)


def spectrum(power: xr.DataArray, ax: Axes, *, key: bool = True) -> None:
    """Spectra (source, frequency) on logarithmic axes, as far down as the first reaches."""
    power = power.isel(frequency=slice(1, None))
    curves(power.rename("power"), ax, key=key)
    ax.set(xscale="log", yscale="log")
    ax.minorticks_off()
    ax.set_ylim(max(power.values[0].min() / 30, power.values.max() * 1e-10), power.values.max() * 3)


def attractor(across: xr.DataArray, up: xr.DataArray, ax: Axes, color: str = COLOURS[0]) -> None:
    """The path of two series (time,) against each other."""
    ax.plot(across.values, up.values, color=color, linewidth=0.5, alpha=0.85)
    ax.set(xlabel=label(across), ylabel=label(up))
    ax.grid(False)
