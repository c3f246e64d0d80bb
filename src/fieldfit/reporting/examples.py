"""Held-out forecasts, drawn against what came."""

import numpy as np
import xarray as xr

from fieldfit.data.layout import Variable
from fieldfit.diagnostics.common import time_in_words
from fieldfit.numerics.arrays import Array
from fieldfit.reporting import maps, plots
from fieldfit.reporting.choices import grid, shown_variables, telling_cell
from fieldfit.reporting.labels import plain
from fieldfit.reporting.picture import Picture, map_panels, panels
from fieldfit.reporting.trial import Forecasts

MOST_SERIES, MOST_FIELDS, _MEMBERS = 3, 2, 99


def examples(forecasts: Forecasts, target: str, note: str) -> list[Picture]:
    """Series with their spread, then fields. `note` says what the model had seen."""
    model = forecasts.trial.model
    if forecasts.trial.record is None and model.encoding.reduced:
        note += " The data are shown as far as the saved modes hold them."
    variables, central = shown_variables(model, target), forecasts.states(0)[:, :, 0]
    fields = [_fields(forecasts, central, v) for v in variables[:MOST_FIELDS] if v.cells > 1]
    return [_series(forecasts, variables[:MOST_SERIES], note), *fields]


def _series(forecasts: Forecasts, variables: list[Variable], note: str) -> Picture:
    model, rows, states = forecasts.trial.model, forecasts.rows, forecasts.states(_MEMBERS)
    figure, axes = panels(len(variables), 1, 2.9 if len(variables) == 1 else 1.8, sharex=True)
    every = np.arange(forecasts.starts[0], rows[-1, -1] + 1)
    for ax, variable in zip(axes, variables, strict=True):
        cell = telling_cell(model, variable)
        column = slice(cell.column, cell.column + 1)
        name = variable.name + " anomaly" * model.encoding.season.removed
        values = forecasts.predicted(states, rows[..., None], column, seed=0)[..., 0]
        coords = {"valid_time": forecasts.times(rows, ("init", "lead"))}
        predicted = xr.DataArray(values, coords, ("init", "lead", "member"), name, variable.attrs)
        came = forecasts.observed(every, column)[:, 0]
        observed = xr.DataArray(came, {"time": forecasts.times(every)}, "time")
        plots.forecast(predicted, ax, observed, key=ax is axes[0])
        ax.set_title(plain(cell.place and f"At {cell.place}"))
        ax.label_outer()
    if model.samples.input_count:
        caption = f"One free run of {forecasts.steps:,} steps, given only the inputs."
    else:
        caption = f"Forecasts of {forecasts.steps:,} steps; a dot marks the first step of each."
    return Picture("Forecasts of held-out data", f"{caption} {note}", figure)


def _fields(forecasts: Forecasts, states: Array, variable: Variable) -> Picture:
    model, rows = forecasts.trial.model, forecasts.rows
    layout, removed = model.encoding.layout, model.encoding.season.removed
    like = grid(model, variable).rename(variable.name + " anomaly" * removed)
    if like.ndim == 1 and maps.horizontal(like) is None:
        rows, states = rows.ravel(), states.reshape(rows.size, -1)
        like = like.expand_dims(time=rows.size).assign_coords(time=forecasts.times(rows))
        caption, ahead = "As above, at every point and without noise.", ""
    else:
        lead = (rows.shape[1] - 1) // 3
        start = int(np.linalg.norm(forecasts.trial.samples.states[rows[:, lead]], axis=1).argmax())
        rows, states = rows[start, lead, None], states[start, lead, None]
        steps = rows[0] - forecasts.starts[start]
        ahead = f", {time_in_words(model, steps * model.encoding.clock.step)} ahead"
        caption = f"Step {steps}, without noise, of the forecast above"
        caption += " that then met the largest anomaly." if len(forecasts.starts) > 1 else "."
    columns = layout.columns[variable.name]
    pair = np.stack([forecasts.observed(rows, columns), forecasts.predicted(states, rows, columns)])
    both = like.expand_dims(_pair=2).copy(data=pair.reshape(2, *like.shape))
    both, where = maps.plane(both, stacked=1)
    low, high = maps.scale(both, signed=False)
    signed = removed or min(-low, high) > 0.3 * max(-low, high)

    figure, axes = map_panels(both[0], 3, sharex=True, sharey=True)
    limits = maps.scale(both, signed)
    plots.field(both[0], axes[0], signed=signed, limits=limits, colorbar=False)
    plots.field(both[1], axes[1], signed=signed, limits=limits)
    plots.field(both[0].copy(data=both.values[1] - both.values[0]).rename("error"), axes[2])
    titles = "Data", plain(f"Forecast{ahead}"), "Forecast minus data"
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
        ax.label_outer()
    return Picture(f"A held-out forecast of {variable.name}", caption + where, figure)
