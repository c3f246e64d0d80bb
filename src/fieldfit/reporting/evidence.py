"""How well a model forecasts data that it has not seen: the verdict, and pictures of its skill."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import time_in_words
from fieldfit.errors import DataError, DivergenceError
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.reporting import maps, plots
from fieldfit.reporting.choices import shown_variables
from fieldfit.reporting.examples import MOST_FIELDS, examples
from fieldfit.reporting.picture import Picture, map_panels, panels
from fieldfit.reporting.text import rounded
from fieldfit.reporting.trial import Trial
from fieldfit.results import lead_coordinate
from fieldfit.validation.skill import Skill, Spell, longest_spell

# Without intervals, a smaller gain than this over a reference forecast is not called skill.
_LEAST_GAIN = 0.02
# With fewer forecasts than this, each month's scores are mostly noise.
_FEWEST_FOR_MONTHS = 60
_REFERENCES = ["persistence", "climatology"]
_SELECTED = "The same held-out runs chose the model, so this is a little optimistic."
_REFITTED = (
    "The equations were fitted again without the last third of the samples. The mean, modes, "
    "settings and spread come from the whole record, so this is a little optimistic."
)
# The first and the last of some leads in a row, if there are any.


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
            note = f"The model that made them was fitted to {_seen(trial.model)}."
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


def _seen(model: Model) -> str:
    return f"the first {model.training.count:,} samples (up to {model.training.last})"


def _verdict(model: Model, target: str, spells: list[Spell], lead: Array) -> str:
    """The sentence, given the spell in which the model beats each of the references."""

    def claim(name: str, spell: Spell) -> str:
        if spell is None:
            return f"doesn't clearly beat {name}"
        first, last = spell
        since = "up to" if first == lead[0] else f"from {float(f'{first:.3g}'):g} to"
        reach = f"{'at' if first == last else since} {time_in_words(model, last)} ahead"
        return f"beats {name} {reach}" + " (the longest tested)" * int(last == lead[-1])

    said = list(map(claim, _REFERENCES, spells))
    if spells[0] == spells[1]:
        said = [claim((" and " if spells[0] else " or ").join(_REFERENCES), spells[0])]
    names = list(model.encoding.layout.columns)
    subject = names[0] if target == "all variables" and len(names) == 1 else target
    given = " and given the inputs" * bool(model.samples.input_count)
    return f"On held-out data{given}, the forecast of {subject} {', and '.join(said)}."


def _estimated(model: Model, errors: Array, target: str, basis: str) -> Evidence:
    horizon = errors.shape[1]
    lead = lead_coordinate(model.encoding.clock, np.arange(1, horizon + 1))
    coords = {"forecaster": ["model", *_REFERENCES], "lead": lead}
    errors = errors / (np.sqrt(np.mean(errors[2] ** 2)) or 1.0)
    figure, (ax,) = panels(1, 1, 2.9)
    plots.curves(xr.DataArray(errors, coords, list(coords), "relative RMSE"), ax)
    _error_scale(ax, errors)
    caption = (
        f"The error of {target}, as a share of climatology's over all leads. Persistence forecasts "
        "no change, and climatology no anomaly."
    )
    spells = [longest_spell(errors[0] < (1 - _LEAST_GAIN) * e, lead.values) for e in errors[1:]]
    verdict = _verdict(model, target, spells, lead.values)
    basis += f" Any gain above {_LEAST_GAIN:.0%} counts here; only a validation tests it for noise."
    return Evidence(verdict, basis, target, horizon, (Picture("Skill by lead", caption, figure),))


def _validated(model: Model, skill: Skill) -> Evidence:
    seen = " or ".join(map(_seen, skill.models))
    basis = f"From {skill.starts} forecasts of what followed a fit to {seen}."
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
    lead = skill.scores["lead"].values
    verdict = _verdict(model, skill.target, list(map(skill.beats, _REFERENCES)), lead)
    by_lead = Picture("Skill by lead", caption, figure)
    pictures = by_lead, *_by_month(model, skill), *_error_maps(model, skill)
    horizon = round(lead[-1] / model.encoding.clock.step)
    return Evidence(verdict, basis, skill.target, horizon, pictures)


def _by_month(model: Model, skill: Skill) -> Iterator[Picture]:
    months = 0 if skill.by_month is None else skill.by_month.sizes["month"]
    if model.encoding.season.annual and months > 1 and skill.starts >= _FEWEST_FOR_MONTHS:
        figure, axes = panels(1, 2, 2.9)
        for ax, score in zip(axes, ("correlation", "rmse"), strict=True):
            plots.skill_by_month(skill, ax, score)
        count = round(skill.starts / months)
        caption = f"Scores of {skill.target}. A row has only about {count} forecasts, so is noisy."
        yield Picture("Skill by start month", caption, figure)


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
        lead = time_in_words(model, rmse["lead"].item())
        caption = f"Over all the held-out forecasts at a lead of {lead}.{where}"
        yield Picture(f"Where the errors in {variable.name} lie", caption, figure)
