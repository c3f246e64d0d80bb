"""How well a model forecasts data that it has not seen: the verdict, and pictures of its skill."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.errors import DataError, DivergenceError
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.reporting import maps, plots
from fieldfit.reporting.choices import shown_variables
from fieldfit.reporting.examples import MOST_FIELDS, examples
from fieldfit.reporting.labels import span
from fieldfit.reporting.picture import Picture, map_panels, panels
from fieldfit.reporting.text import rounded
from fieldfit.reporting.trial import Trial
from fieldfit.results import lead_coordinate
from fieldfit.validation.skill import Skill

# Without intervals, a smaller gain than this over a reference forecast is not called skill.
_LEAST_GAIN = 0.02
_REFERENCES = ["persistence", "climatology"]
_SELECTED = "The same held-out runs chose the model, so this is a little optimistic."
_REFITTED = (
    "The equations were fitted again without the last third of the samples. The mean, modes, "
    "settings and spread come from the whole record, so this is a little optimistic."
)


@dataclass(frozen=True)
class Evidence:
    """A `verdict` in a sentence, the `basis` on which it stands, and its pictures."""

    verdict: str
    basis: str
    target: str = ""
    horizon: int = 0
    pictures: tuple[Picture, ...] = ()


def evidence(model: Model, data: Any, skill: Skill | None) -> Evidence:
    """The best evidence to hand: a validation, the choice of settings, or a new fit."""
    found, trial, note, choice = None, None, _REFITTED, model.choice
    if skill is not None:
        found = _validated(model, skill)
        if data is not None:
            trial = Trial.after(skill.models[-1], data)
            note = f"The model that made them was fitted up to {trial.model.training.last}."
    elif choice is not None:
        errors = np.stack([choice.error, choice.persistence, choice.climatology])
        found = _estimated(model, errors, choice.target, _SELECTED)
    record = None if trial or data is None else model.encoding.record(data)
    try:
        trial = trial or Trial.refitted(model, record)
        if found is None:
            whole = "the whole field" if model.encoding.reduced else "all variables"
            found = _estimated(model, trial.errors(), whole, note)
        drawn = examples(trial.forecasts(found.horizon), found.target, note)
    except (DataError, DivergenceError) as error:
        reason = f"No trial on the later part of the record could be made. {error}"
        if found is None:
            return Evidence("Its skill was not measured.", reason)
        return replace(found, basis=f"{found.basis} {reason}")
    return replace(found, pictures=(found.pictures[0], *drawn, *found.pictures[1:]))


def _verdict(model: Model, target: str, ahead: Array, lead: Array) -> str:
    """`ahead` (references, leads) says where the model is clearly the better."""
    unit, names = model.encoding.clock.unit, list(model.encoding.layout.columns)
    unit = unit or ("steps" if model.encoding.clock.step == 1 else "time units")
    reaches = []
    for row in ahead:
        first = int(row.argmax())
        last = first + int(np.append(row[first:], False).argmin()) - 1
        since = "at" if first == last else f"from {span(lead[first], '')} to" if first else "up to"
        end = " (the longest tested)" * (last == len(lead) - 1)
        reaches.append(f"{since} {span(lead[last], unit)} ahead{end}" if row.any() else "")
    claims = zip(_REFERENCES, reaches, strict=True)
    if reaches[0] == reaches[1]:
        claims = zip([(" and " if reaches[0] else " or ").join(_REFERENCES)], reaches, strict=False)
    said = (
        f"beats {name} {reach}" if reach else f"doesn't clearly beat {name}"
        for name, reach in claims
    )
    subject = names[0] if target == "all variables" and len(names) == 1 else target
    given = " and given the inputs" * bool(model.samples.input_count)
    return f"On held-out data{given}, the forecast of {subject} {', and '.join(said)}."


def _estimated(model: Model, errors: Array, target: str, basis: str) -> Evidence:
    horizon = errors.shape[1]
    lead = lead_coordinate(model.encoding.clock, np.arange(1, horizon + 1))
    coords = {"forecaster": ["model", *_REFERENCES], "lead": lead}
    figure, (ax,) = panels(1, 1, 2.9)
    plots.curves(xr.DataArray(errors, coords, list(coords), "RMSE over climatology's"), ax)
    _error_scale(ax, errors)
    caption = f"The error of {target}. Persistence forecasts no change, and climatology no anomaly."
    verdict = _verdict(model, target, errors[0] < (1 - _LEAST_GAIN) * errors[1:], lead.values)
    basis += f" Any gain above {_LEAST_GAIN:.0%} counts here; only a validation tests it for noise."
    return Evidence(verdict, basis, target, horizon, (Picture("Skill by lead", caption, figure),))


def _validated(model: Model, skill: Skill) -> Evidence:
    trained = ", ".join(each.training.last for each in skill.models)
    basis = f"From {skill.starts} forecasts of samples that had no part in a fit up to {trained}."
    if skill.models[-1].method != model.method:
        basis += f" On that shorter record the model was {rounded(skill.models[-1].method)}."
    figure, axes = panels(1, 3, 3.1)
    for ax, score in zip(axes, ("rmse", "correlation", "coverage"), strict=True):
        plots.skill(skill, ax, score, key=False)
    names = skill.scores["rmse"].isel(series=0).dropna("forecaster", how="all")["forecaster"].values
    figure.legend(axes[0].lines, names, loc="outside upper right", ncols=4, frameon=False)
    _error_scale(axes[0], skill.scores["rmse"].isel(series=0).values)
    axes[2].axhline(0.9, color="black", linewidth=0.6)
    axes[2].set_ylim(0, 1.02)
    caption = (
        f"Scores of {skill.target}, with the model's 90% interval shaded. Persistence forecasts no "
        "change, climatology no anomaly, and linear is a plain linear inverse model. An ensemble "
        "of the right width holds 90% of the data."
    )
    gain = skill.intervals["gain"].sel(forecaster=_REFERENCES, bound="low").isel(series=0)
    lead = gain["lead"].values
    verdict = _verdict(model, skill.target, gain.values > 0, lead)
    pictures = Picture("Skill by lead", caption, figure), *_error_maps(model, skill)
    return Evidence(
        verdict, basis, skill.target, round(lead[-1] / model.encoding.clock.step), pictures
    )


def _error_scale(ax: Any, errors: Array) -> None:
    """Logarithmic, if the model's error would otherwise lie flat on the axis."""
    if 0 < np.median(errors[0]) < np.median(errors[2]) / 20:
        ax.set_yscale("log")
    else:
        ax.set_ylim(0, 1.08 * np.nanmax(errors) or 1)


def _error_maps(model: Model, skill: Skill) -> Iterator[Picture]:
    for variable in shown_variables(model, skill.target)[:MOST_FIELDS]:
        if variable.cells == 1:
            continue
        rmse = skill.maps["rmse"][variable.name]
        rmse = rmse.isel(lead=(rmse.sizes["lead"] - 1) // 3)
        rmse, where = maps.plane(rmse, stacked=1)
        own = rmse[0].rename("RMSE")
        gain = (1 - own / rmse.sel(forecaster="climatology")).rename("gain").drop_attrs(deep=False)
        figure, axes = map_panels(own, 2)
        plots.field(own, axes[0], signed=False)
        plots.field(gain, axes[1])
        axes[0].set_title("The model's error")
        axes[1].set_title("The share of climatology's error that it removes")
        lead = span(rmse["lead"].item(), model.encoding.clock.unit)
        caption = f"Over all the held-out forecasts at a lead of {lead}.{where}"
        yield Picture(f"Where the errors in {variable.name} lie", caption, figure)
