"""A Volterra model that follows a changing process: least squares with forgetting, by batches."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fieldfit.diagnostics.common import refusal
from fieldfit.errors import DataError
from fieldfit.excerpts import Census
from fieldfit.fitting import KEPT_SAMPLES
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_history import FEWEST, UNUSUAL, WINDOW, tolerance_of
from fieldfit.methods.volterra_series import VolterraSeries, segments
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import term_values
from fieldfit.summary import Training

# What is known of each coefficient never fades below this share of what was first known. Without
# it, a long spell of constant inputs would leave the coefficients to the noise.
_FLOOR = 1e-9
_NOTE = "Updated since it was fitted. The choice and the skill are those of the first fit."


def update(model: Model, data: Any, forgetting: float = 1.0) -> Model:
    """A new Volterra model, whose coefficients also fit `data`. Its filters and modes stay.

    Parameters
    ----------
    model
        A Volterra model.
    data
        New outputs and inputs, in any form that `fit` takes. Samples that directly follow the
        model's last continue its run, and may be as few as one. Others begin a new run, of which
        the first samples serve only to settle the filters.
    forgetting
        With each new sample, the weight of all earlier ones is multiplied by this. The model then
        remembers about `1 / (1 - forgetting)` samples.
    """
    dynamics, encoding = model.dynamics, model.encoding
    if not isinstance(dynamics, VolterraSeries):
        raise refusal(
            model, "can't be updated", "Fit it again to all the data, or fit ff.Volterra()"
        )
    if not isinstance(forgetting, Real) or not 0 < forgetting <= 1:
        raise DataError(f"forgetting={forgetting!r}: give a number above 0 and at most 1.")
    record = encoding.record(data)
    old, new = model.samples, encoding.samples(record)
    following = encoding.clock.times(old.tick[-1] + 1)
    try:
        continues = bool(record.clocks[0].ticks(following) == 0)
    except DataError:
        continues = False
    tick = new.tick + continues * (new.run == 0) * (old.tick[-1] + 1)
    new = replace(new, tick=tick, run=new.run + len(encoding.clocks) - continues)
    clocks = encoding.clocks + record.clocks[continues:]
    # The new data's unobserved times are not on the joined time axis.
    joined = Samples.joined([old, replace(new, unobserved=new.unobserved[:0])])

    rows, level = _rows(dynamics, joined, len(old), forgetting)
    was, added = model.training, Training.of(Census.of(new), clocks, ())
    limits = np.sort(np.concatenate([was.input_limits, added.input_limits]), axis=0)[[0, -1]]
    training = replace(
        was,
        count=was.count + added.count,
        runs=was.runs + added.runs - continues,
        gaps=was.gaps + added.gaps,
        last=added.last,
        input_limits=limits,
        trailing_inputs=None,
        notes=tuple(dict.fromkeys([*was.notes, _NOTE])),
    )
    return replace(
        model,
        dynamics=_refitted(dynamics, rows, level, forgetting, was.count),
        encoding=replace(encoding, clocks=clocks),
        samples=joined.last(KEPT_SAMPLES),
        training=training,
    )


def _rows(
    dynamics: VolterraSeries, samples: Samples, first: int, forgetting: float
) -> tuple[Array, Array]:
    """The terms beside the model's errors, at the usable samples from `first` on.

    Where a run has an offset, both are less their means. The second array holds the last run's
    means, from which the constant term follows.
    """
    bank, series = dynamics.bank, dynamics.series
    settling = bank.settling(1e-3) * (dynamics.initial == "unknown")
    found, level = [], np.zeros(0)
    for rows, steps, inputs in segments(samples):
        # Slow filters may never settle in a run. As in a fit, their transient is then cleared.
        slow = 2 * settling > steps[-1] >= WINDOW
        used = steps >= (min(steps[-1] // 10, WINDOW) if slow else settling)
        used &= np.arange(rows.start, rows.stop) >= first - (KEPT_SAMPLES if slow else WINDOW)
        fresh = np.flatnonzero(used) + rows.start >= first
        if not fresh.any():
            continue
        terms = term_values(series.terms, dynamics.trace(inputs)[steps[used]])
        errors = samples.states[rows][used, : dynamics.size] - terms @ series.coefficients.T
        both = np.hstack([terms, errors])
        if slow:
            transients = bank.transients(steps[used])
            both -= transients @ np.linalg.lstsq(transients, both, 1e-4)[0]
        weights = both[:, 0] * forgetting ** np.arange(len(both))[::-1]
        means = weights @ both / (weights @ both[:, 0])
        # Another day's ambient must not be averaged with the old one, or bend the kernels.
        moved = (
            samples.run[rows.start] != samples.run[first - 1]
            and len(errors) >= FEWEST
            and np.linalg.norm(means[len(series.terms) :]) > UNUSUAL * dynamics.usual
        )
        level = means * (moved or dynamics.offset is not None)
        found.append(both[fresh] - both[fresh, :1] * level)
        level[len(series.terms) :] *= dynamics.offset is None
    if not found:
        raise DataError(
            f"A new run needs over {min(settling, WINDOW)} samples without a long gap, for the "
            "filters to settle. Give more, or samples whose times continue the model's last."
        )
    return np.concatenate(found), level


def _refitted(
    dynamics: VolterraSeries, rows: Array, level: Array, forgetting: float, count: int
) -> VolterraSeries:
    series, information = dynamics.series, dynamics.information
    assert information is not None
    weights, width = forgetting ** np.arange(len(rows))[::-1], len(series.terms)
    gram = (rows * weights[:, None]).T @ rows
    # The old samples leave no error to explain, so the solution is the coefficients' change.
    faded = forgetting ** len(rows)
    gram[:width, :width] += faded * information + np.diag(
        (1 - faded) * _FLOOR * np.diag(information)
    )

    def root() -> Array:
        squares, axes = np.linalg.eigh(gram)
        return (axes * np.sqrt(squares.clip(0))).T

    moments = Moments(gram, weights.sum(), width, root)
    change = solve(moments, 1e-12 * moments.power)
    errors = rows[:, width:] - rows[:, :width] @ change.T
    change[:, 0] += level[width:] - change @ level[:width]
    left = errors * np.sqrt(1 - dynamics.redness**2)
    before = faded * min(count, 1 / (1 - forgetting + 1e-300))
    kicks = before * dynamics.noise.covariance + (left * weights[:, None]).T @ left
    return replace(
        dynamics,
        series=replace(series, coefficients=series.coefficients + change),
        noise=Noise(kicks / (before + weights.sum())),
        tolerance=max(dynamics.tolerance or 0.0, tolerance_of(errors[-WINDOW:])),
        information=gram[:width, :width].copy(),
    )
