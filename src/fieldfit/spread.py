"""Ensembles as wide as the model's held-out errors, with what the discarded modes hold."""

import itertools
from collections.abc import Sequence

import numpy as np

from fieldfit.errors import DivergenceError
from fieldfit.methods.interface import Dynamics
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise, run_ensemble
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.iterate import iterator
from fieldfit.numerics.terms import monomials
from fieldfit.scoring import HeldOut, Score

_MEMBERS = 24
_STEPS_A_FOLD = 1500
# Widening stops at this many times the states' variance in the data.
_WIDEST = 1.5
_FEWEST = 10


def calibrate(held_out: HeldOut, fitted: Sequence[Dynamics], score: Score) -> Array:
    """Shape (leads,): held-out error over spread, for dynamics each fitted without their fold."""
    size, target = fitted[0].size, held_out.target
    discarded = np.mean(held_out.samples.states[:, size:] ** 2, axis=0)
    outside = discarded @ np.sum(target.readout[size:] ** 2, axis=1) + target.floor
    leads = max(fold.valid.shape[1] for fold in held_out.folds)
    errors, spreads = np.zeros(leads), np.zeros(leads)
    # Long runs are few, so the early leads get many shorter ones too.
    lengths = [leads] + [leads // 6**k for k in range(1, 4) if leads // 6**k > 2]
    for (dynamics, block), length in itertools.product(
        zip(fitted, held_out.folds, strict=True), lengths
    ):
        whole = held_out.fold(block.number, length)
        fold = whole.thinned(max(2, _STEPS_A_FOLD // whole.valid.shape[1]))
        try:
            members = held_out.run(dynamics, fold, _MEMBERS)
        except DivergenceError:
            continue
        variance = members.var(axis=2, ddof=1).sum(axis=2)[fold.valid]
        # The mean of a few members errs by more than the true ensemble mean does.
        error = held_out.squared_errors(fold, members.mean(axis=2)) - variance / _MEMBERS
        lead = np.nonzero(fold.valid)[1]
        errors += np.bincount(lead, error, leads)
        spreads += np.bincount(lead, variance + outside, leads)

    # One lead has few independent errors: pool it with its neighbours.
    lead = np.arange(leads)
    low, high = lead - lead // 3, np.minimum(lead + lead // 2 + 1, leads)
    errors, spreads = (np.append(0, np.cumsum(part)) for part in (errors, spreads))
    errors, spreads = errors[high] - errors[low], spreads[high] - spreads[low]
    ratio = np.divide(errors, spreads, out=np.ones(leads), where=spreads > 0).clip(0.01)
    return np.sqrt(ratio * _unseen(held_out.samples, score))


def _unseen(samples: Samples, score: Score) -> float:
    """How much more variance new errors need than held-out ones show.

    The held-out blocks helped to set the mean and the season, and their errors' variance is
    itself an estimate, as in Student's t. How much it varies in time gives its degrees of freedom.
    """
    squares = score.by_part**2
    freedom = max(2 * len(squares) * squares.mean() ** 2 / (squares.var() + 1e-300), _FEWEST)
    cycles = len(samples) / (samples.period or 1)
    means = max(min(freedom, cycles) if (samples.period or 0) <= 24 else freedom, _FEWEST)
    return float((1 + 2 / (means - 1)) * (1 + 2 / (freedom - 2)))


def with_discarded_modes(
    states: Array, samples: Samples, variances: Array, rng: np.random.Generator
) -> Array:
    """Extend members (starts, steps, members, size) with red noise for the modes left out."""
    starts, steps, members, size = states.shape
    variances = variances[size:]
    if not variances.size:
        return states
    series, rows = samples.states[:, size:], samples.rows(1)
    memory = np.sum(series[rows] * series[rows - 1], axis=0) / np.sum(series**2, axis=0)
    image = Expansion(monomials(len(memory), 1, 1), np.diag(memory), np.zeros(len(memory)))
    noise = Noise(np.diag(variances * (1 - memory**2))[None])
    advance = iterator(image, np.zeros((starts, len(memory))), np.zeros((starts, steps, 0)))
    extra = run_ensemble(advance, noise, np.zeros((starts, steps)), members, rng)
    # The model knows nothing of these modes, so they have their full variance from the start.
    before = np.sqrt(variances) * rng.standard_normal((starts, 1, members, len(memory)))
    extra += before * memory ** np.arange(1, steps + 1)[:, None, None]
    return np.concatenate([states, extra], axis=-1)


def widen(states: Array, factors: Array, variances: Array) -> None:
    """Scale members (starts, steps, members, size) about their mean, by each lead's factor."""
    steps, members, size = states.shape[1:]
    if members < 2:
        return
    mean = states.mean(axis=2, keepdims=True)
    states -= mean
    spread = np.einsum("slmi,slmi->sl", states, states) / (members - 1)
    room = np.sqrt(_WIDEST * variances[:size].sum() / spread.clip(1e-300)).clip(1)
    factor = np.minimum(factors[np.minimum(np.arange(steps), len(factors) - 1)], room)
    states *= factor[:, :, None, None]
    states += mean
