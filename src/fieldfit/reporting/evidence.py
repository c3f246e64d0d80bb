"""How well a model forecasts data that it has not seen: the words and the pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.layout import Variable
from fieldfit.errors import DataError, DivergenceError
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.reporting import maps, plots
from fieldfit.reporting.labels import place, plain
from fieldfit.reporting.picture import Picture, map_panels, panels
from fieldfit.reporting.trial import Forecasts, Trial
from fieldfit.results import lead_coordinate
from fieldfit.summary import useful_leads
from fieldfit.validation.skill import Skill

_MOST_SERIES, _MOST_FIELDS = 3, 2
_REFERENCES = ("persistence", "climatology")
_SELECTED = (
    "These held-out runs also chose the model, so they are a little optimistic; "
    "validate gives an independent figure."
)
_REFITTED = (
    "The equations were fitted again without the last third of the samples. The mean, modes, "
    "settings and spread come from the whole record, so this is a little optimistic."
)


@dataclass(frozen=True)
class Evidence:
    """A `verdict` in a sentence, the `basis` on which it stands, and its pictures."""

    verdict: str
    basis: str
    pictures: list[Picture]


def evidence(model: Model, data: Any, skill: Skill | None) -> Evidence:
    """The best evidence to hand: a validation, the choice of settings, or a new fit."""
    trial, choice = None, model.choice
    if skill is not None and data is not None:
        trial = Trial.after(skill.models[-1], data)
    note = (
        _REFITTED if trial is None else f"The model was fitted up to {trial.model.training.last}."
    )
    found = None
    if skill is not None:
        found, horizon = (
            _validated(model, skill),
            skill.scores["lead"].values[-1] / model.encoding.clock.step,
        )
    elif choice is not None:
        errors = np.stack([choice.error, choice.persistence, choice.climatology])
        found, horizon = _estimated(model, errors, choice.target, _SELECTED), choice.horizon
    try:
        trial = trial or Trial.refitted(model, data)
        if found is None:
            errors = trial.errors()
            found, horizon = _estimated(model, errors, "all variables", note), errors.shape[1]
        forecasts = trial.forecasts(round(horizon))
        ensemble, central = forecasts.states(), forecasts.states(0)[:, :, 0]
    except (DataError, DivergenceError) as error:
        reason = f"A trial on the last third of the record failed. {error}"
        if found is None:
            return Evidence("Its skill was not measured.", reason, [])
        return Evidence(found.verdict, f"{found.basis} {reason}", found.pictures)

    if trial.record is None and model.encoding.reduced:
        note += " The data are shown as far as the saved modes hold them."
    varying = shown_variables(model, skill.target if skill else choice and choice.target)
    drawn = [_series(forecasts, ensemble, varying[:_MOST_SERIES], note)]
    drawn += [_fields(forecasts, central, v) for v in varying[:_MOST_FIELDS] if v.cells > 1]
    return Evidence(found.verdict, found.basis, [found.pictures[0], *drawn, *found.pictures[1:]])


def shown_variables(model: Model, target: str | None = None) -> list[Variable]:
    """The variables that vary: the target first, then fields, then the rest."""
    layout, weights = model.encoding.layout, model.encoding.basis.weights
    varying = [v for v in layout.variables if weights[layout.columns[v.name]].any()]
    return sorted(varying, key=lambda v: (v.name != target, v.cells == 1))


def _verdict(target: str, reaches: list[float], lead: Any) -> str:
    last, unit = lead.values[-1], lead.attrs["units"]
    unit = "time units" if unit == "1" else unit

    def ahead(reach: float) -> str:
        span = f"{reach:g} {unit.removesuffix('s') if reach == 1 and len(unit) > 3 else unit}"
        return f"up to {span} ahead" + " (the longest tested)" * bool(reach == last)

    if reaches[0] == reaches[1]:
        both = f"beats persistence and climatology {ahead(reaches[0])}"
        claim = both if reaches[0] else "doesn't clearly beat persistence or climatology"
    else:
        claim = ", and ".join(
            f"beats {name} {ahead(reach)}" if reach else f"doesn't clearly beat {name}"
            for name, reach in zip(_REFERENCES, reaches, strict=True)
        )
    return f"On held-out data, the forecast of {target} {claim}."


def _estimated(model: Model, errors: Array, target: str, basis: str) -> Evidence:
    lead = lead_coordinate(model.encoding.clock, np.arange(1, errors.shape[1] + 1))
    counts = [useful_leads(errors[0], reference) for reference in errors[1:]]
    reaches = [lead.values[count - 1] if count else 0 for count in counts]
    coords = {"forecaster": ["model", *_REFERENCES], "lead": lead}
    figure, (ax,) = panels(1, 1, 2.9)
    plots.curves(xr.DataArray(errors, coords, list(coords), "RMSE over climatology's"), ax)
    _error_scale(ax, errors[0], errors[2])
    picture = Picture("Skill by lead", f"The error of {target}. {basis}", figure)
    return Evidence(_verdict(target, reaches, lead), basis, [picture])


def _validated(model: Model, skill: Skill) -> Evidence:
    last = skill.models[-1]
    trained = ", ".join(each.training.last for each in skill.models)
    basis = f"From {skill.starts} forecasts of samples that had no part in the fit, which ended at {trained}."
    if last.method != model.method:
        basis += f" On that shorter record the model was {last.method}."
    figure, axes = panels(1, 3, 3.0)
    for ax, score in zip(axes, ("rmse", "correlation", "coverage"), strict=True):
        plots.skill(skill, ax, score, key=score == "rmse")
    errors = skill.scores["rmse"].isel(series=0).values
    _error_scale(axes[0], errors[0], errors[2])
    axes[2].axhline(0.9, color="black", linewidth=0.6)
    axes[2].set_ylim(0, 1.02)
    caption = (
        f"Scores of {skill.target}, with the model's 90% interval shaded. Persistence forecasts no "
        "change, climatology no anomaly, and linear is a plain linear inverse model. An ensemble "
        "of the right width holds 90% of the data."
    )
    verdict = _verdict(
        skill.target, [skill.beats(name) for name in _REFERENCES], skill.scores["lead"]
    )
    return Evidence(
        verdict, basis, [Picture("Skill by lead", caption, figure), *_error_maps(model, skill)]
    )


def _error_scale(ax: Any, own: Array, climatology: Array) -> None:
    if 0 < np.median(own) < np.median(climatology) / 20:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)


def _error_maps(model: Model, skill: Skill) -> Iterator[Picture]:
    for variable in shown_variables(model, skill.target)[:_MOST_FIELDS]:
        if variable.cells == 1:
            continue
        rmse = skill.maps["rmse"][variable.name]
        rmse = rmse.isel(lead=(rmse.sizes["lead"] - 1) // 3)
        rmse = rmse.isel(maps.plane(rmse[0]))
        own = rmse[0].rename("RMSE")
        gain = (1 - own / rmse.sel(forecaster="climatology")).rename("gain").drop_attrs(deep=False)
        figure, axes = map_panels(own, 2)
        plots.field(own, axes[0], signed=False)
        plots.field(gain, axes[1])
        axes[0].set_title("The model's error")
        axes[1].set_title("Share of climatology's error that it removes")
        unit = rmse["lead"].attrs["units"]
        caption = f"Over all the held-out forecasts, at lead {place(rmse, ['lead'])[5:]}{f' {unit}' * (unit != '1')}."
        yield Picture(f"Where the errors in {variable.name} lie", caption, figure)


def _series(forecasts: Forecasts, states: Array, variables: list[Variable], note: str) -> Picture:
    encoding, rows = forecasts.trial.model.encoding, forecasts.rows
    figure, axes = panels(len(variables), 1, 2.9 if len(variables) == 1 else 1.9, sharex=True)
    every = np.arange(forecasts.starts[0], rows[-1, -1] + 1)
    for ax, variable in zip(axes, variables, strict=True):
        cell, where = strongest_cell(forecasts.trial.model, variable)
        column, name = slice(cell, cell + 1), variable.name + " anomaly" * encoding.season.removed
        values = forecasts.predicted(states, rows[..., None], column, seed=0)[..., 0]
        coords = {"valid_time": forecasts.times(rows, ("init", "lead"))}
        predicted = xr.DataArray(values, coords, ("init", "lead", "member"), name, variable.attrs)
        observed = xr.DataArray(
            forecasts.observed(every, column)[:, 0], {"time": forecasts.times(every)}, "time"
        )
        plots.forecast(predicted, ax, observed, key=ax is axes[0])
        ax.set_title(plain(where and f"At {where}"))
        ax.label_outer()
    what = (
        "One free run, given only the inputs"
        if forecasts.trial.samples.input_count
        else "Forecasts, one after another"
    )
    caption = f"{what}, of {forecasts.steps} steps from each dot. {note}"
    return Picture("Forecasts of held-out data", caption, figure)


def strongest_cell(model: Model, variable: Variable) -> tuple[int, str]:
    """The column at which the modelled part of a variable varies most, and its place."""
    basis, columns = model.encoding.basis, model.encoding.layout.columns[variable.name]
    size = model.dynamics.size
    strength = basis.variances[:size] @ np.nan_to_num(basis.maps[:size]) ** 2
    cell = int(strength[columns].argmax())
    index = dict(zip(variable.dims, np.unravel_index(cell, variable.shape), strict=True))
    whole = model.encoding.layout.label(strength)[variable.name]
    names = [name for name, c in whole.coords.items() if c.ndim and name != "cell_area"]
    return columns.start + cell, place(whole.isel(index), names[:3]) or ", ".join(
        f"{k} {v}" for k, v in index.items()
    )


def _fields(forecasts: Forecasts, states: Array, variable: Variable) -> Picture:
    encoding, rows = forecasts.trial.model.encoding, forecasts.rows
    layout, removed = encoding.layout, encoding.season.removed
    like = layout.label(encoding.basis.weights)[variable.name].rename(
        variable.name + " anomaly" * removed
    )
    if like.ndim == 1 and maps.horizontal(like) is None:
        rows, states = rows.ravel(), states.reshape(rows.size, -1)
        like = like.expand_dims(time=rows.size).assign_coords(time=forecasts.times(rows))
        caption = "The same forecasts without noise, at every point."
    else:
        lead = (rows.shape[1] - 1) // 3
        start = int(np.linalg.norm(forecasts.trial.samples.states[rows[:, lead]], axis=1).argmax())
        rows, states = rows[start, lead, None], states[start, lead, None]
        steps = int(rows[0] - forecasts.starts[start])
        caption = f"Of the forecasts above at step {steps}, the one that met the largest anomaly; without noise."
    columns = layout.columns[variable.name]
    pair = forecasts.observed(rows, columns), forecasts.predicted(states, rows, columns)
    observed, predicted = (like.copy(data=values.reshape(like.shape)) for values in pair)
    error = predicted.copy(data=predicted.values - observed.values).rename("error")
    level = maps.plane(observed)
    caption += f" At {place(observed.isel(level), level)}." * bool(level)
    low, high = maps.scale(observed, signed=False)
    signed = removed or min(-low, high) > 0.3 * max(-low, high)
    figure, axes = map_panels(observed, 3, sharex=True, sharey=True)
    limits = maps.scale(observed.isel(level), signed)
    for ax, title, values in zip(axes, ("Data", "Forecast"), (observed, predicted), strict=False):
        plots.field(
            values.isel(level), ax, signed=signed, limits=limits, colorbar=title == "Forecast"
        )
        ax.set_title(title)
    plots.field(error.isel(level), axes[2])
    axes[2].set_title("Forecast minus data")
    for ax in axes:
        ax.label_outer()
    return Picture(f"A held-out forecast of {variable.name}", caption, figure)
