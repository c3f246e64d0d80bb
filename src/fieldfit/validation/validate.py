"""Fit to the earlier part of a record, and score forecasts of the rest."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.read import as_runs
from fieldfit.data.region import Region
from fieldfit.errors import DataError, DivergenceError, check_count
from fieldfit.fitting import fit, refit
from fieldfit.methods.interface import Method
from fieldfit.methods.linear import Linear
from fieldfit.methods.mean import Mean
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.results import lead_coordinate
from fieldfit.scoring import HeldOut
from fieldfit.targets import Target, region_shares, variable_columns
from fieldfit.validation.hindcast import Hindcast, Series
from fieldfit.validation.scores import POWERS, resampling, scores
from fieldfit.validation.skill import FORECASTERS, Skill
from fieldfit.validation.splits import held_out_parts, rows_before

_MOST_LEADS = 24
_MAP_VALUES = 2**20
_LINEAR_MODES = 10


def validate(
    data: Any,
    method: Method | None = None,
    *,
    split: Any = 2 / 3,
    folds: int = 1,
    members: int = 39,
    rng: int | np.random.Generator | None = 0,
    target: str | Region | None = None,
    horizon: int | None = None,
    dt: float | None = None,
    **options: Any,
) -> Skill:
    """Out-of-sample skill, beside persistence, climatology and a plain linear model.

    The mean, season, EOFs, settings and noise all come from the training part alone.

    Parameters
    ----------
    data, method, target, horizon, dt, **options
        As for `fit`. Leads run up to the horizon.
    split
        The share of the record to train on, or the first time to hold out.
    folds
        Into how many parts the rest is cut. Each is forecast by a new fit to all that is earlier.
    members
        The size of the ensembles that CRPS and coverage score.
    rng
        A seed or a generator for the ensembles and the bootstrap.
    """
    check_count("members", members, 0)
    check_count("folds", folds, 1)
    runs, generator = as_runs(data, dt=dt), np.random.default_rng(rng)
    parts = held_out_parts(runs, split, folds)
    models = [
        fit(rows_before(runs, part.start), method, target=target, horizon=horizon, **options)
        for part in parts
    ]
    leads = _leads(models[0], horizon, parts, runs)
    series = _series(models[0], target)
    hindcasts, sums = [], []
    for model, part in zip(models, parts, strict=True):
        hindcast = Hindcast(model, model.encoding.record(runs), part, leads, members)
        modes = min(_LINEAR_MODES, model.samples.size) if model.encoding.reduced else False
        references = [_refitted(model, simple) for simple in (Mean(), Linear(modes, lag=1))]
        hindcasts.append(hindcast)
        sums.append(hindcast.score(model, references, series, generator))

    by_start = np.concatenate([fold.by_start for fold in sums], axis=1)
    series, by_start = _with_all_variables(models[0], series, by_start, target)
    by_cell = functools.reduce(np.add, (fold.by_cell for fold in sums))
    coords = {
        "forecaster": list(FORECASTERS),
        "lead": lead_coordinate(models[0].encoding.clock, leads),
    }
    label = _Labeller(coords, series, _name(target, models[0]))
    rows = np.concatenate([hindcast.rows for hindcast in hindcasts])
    by_month = None
    if models[0].encoding.clock.dated:
        months = np.concatenate([hindcast.months for hindcast in hindcasts])
        each = np.unique(months)
        by_month = label(_pooled(by_start, months == each[:, None]), month=each)
    layout = models[0].encoding.layout
    return Skill(
        label(_pooled(by_start, np.ones(len(rows)))),
        label(_intervals(by_start, rows, int(leads[-1]), generator), bound=["low", "high"]),
        by_month,
        {name: layout.label(v, list(coords), coords) for name, v in scores(by_cell).items()},
        tuple(models),
        len(rows),
    )


def _name(target: str | Region | None, model: Model) -> str:
    """The name of the target's series."""
    layout = model.encoding.layout
    if isinstance(target, str):
        wanted = variable_columns(target, layout)
        return next(name for name, columns in layout.columns.items() if columns == wanted)
    return str(target or "all variables")


def _refitted(model: Model, method: Method) -> Model | None:
    """Another method's model of the same states, if it can be fitted."""
    try:
        return replace(model, method=method, dynamics=refit(method, model.samples), choice=None)
    except (DataError, DivergenceError):
        return None


def _leads(
    model: Model, horizon: int | None, parts: Sequence[slice], runs: Sequence[xr.Dataset]
) -> Array:
    """Every step up to the horizon, or an even choice of them."""
    if horizon is None:
        room = min(max(run.sizes["time"] for run in runs), *(p.stop - p.start for p in parts))
        natural = (
            model.choice or HeldOut(model.samples, Target.all_states(model.samples), None)
        ).horizon
        horizon = max(1, min(natural, room // 3))
    stride = model.dynamics.stride
    count = int(np.clip(_MAP_VALUES // model.encoding.layout.cells, 4, _MOST_LEADS))
    return stride * np.unique(np.linspace(1, max(1, horizon // stride), count).round().astype(int))


def _series(model: Model, target: str | Region | None) -> Series:
    """Each variable, its cells weighted by area, and any region."""
    layout, basis = model.encoding.layout, model.encoding.basis
    weights, pools = basis.weights**2, {}
    for name, columns in layout.columns.items():
        if weights[columns].any():
            pools[name] = np.zeros(layout.cells)
            pools[name][columns] = weights[columns] / weights[columns].sum()
    if isinstance(target, Region):
        pooling = np.column_stack(list(pools.values()))
        return Series((*pools, str(target)), pooling, region_shares(target, model.encoding))
    return Series(tuple(pools), np.column_stack(list(pools.values())), None)


def _with_all_variables(
    model: Model, series: Series, by_start: Array, target: object
) -> tuple[Series, Array]:
    """With no target, add a first series: every variable, in units of its standard deviation."""
    if target is not None or len(series.names) == 1:
        return series, by_start
    basis = model.encoding.basis
    variances = np.nan_to_num(basis.variances @ basis.maps**2) + basis.remainder**2
    scaled = by_start / np.sqrt(variances @ series.pooling) ** POWERS[:, None, None, None, None]
    joined = np.concatenate([scaled.mean(axis=-1, keepdims=True), by_start], axis=-1)
    return replace(series, names=("all variables", *series.names)), joined


def _pooled(by_start: Array, weights: Array) -> dict[str, Array]:
    """Scores (..., forecasters, leads, series) of the starts, weighted by (..., starts)."""
    found = scores(np.moveaxis(np.tensordot(weights, by_start, (-1, 1)), weights.ndim - 1, 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        return found | {"gain": 1 - found["rmse"][..., :1, :, :] / found["rmse"]}


def _intervals(
    by_start: Array, rows: Array, horizon: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Forecasts whose leads overlap share their errors, so they are drawn in blocks."""
    spacing = np.median(np.diff(rows)) if len(rows) > 1 else 1
    block = max(np.ceil(horizon / spacing), len(rows) ** (1 / 3))
    weights = resampling(len(rows), int(np.clip(block, 1, max(1, len(rows) // 3))), rng)
    drawn = _pooled(by_start, weights)
    with np.errstate(invalid="ignore"):
        return {name: np.quantile(values, [0.05, 0.95], axis=0) for name, values in drawn.items()}


class _Labeller:
    """Labels scores, with the target as the first series."""

    def __init__(self, coords: dict[str, Any], series: Series, target: str) -> None:
        self._coords = {**coords, "series": list(series.names)}
        self._order = sorted(series.names, key=lambda name: name != target)

    def __call__(self, values: dict[str, Array], **leading: Any) -> xr.Dataset:
        coords = {**leading, **self._coords}
        arrays = {name: (list(coords), value) for name, value in values.items()}
        return xr.Dataset(arrays, coords).sel(series=self._order).transpose(*self._coords, ...)
