"""Tendencies by finite differences."""

import math
from typing import NamedTuple

import numpy as np

from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.terms import monomials, term_values

_PROBE = 4000
_FEWEST = 10
_MOST_PROBED_TERMS = 100
_STENCIL = np.array([1, -8, 0, 8, -1]) / 12


class Tendencies(NamedTuple):
    """The states' `rates` per step, at `vectors` of [states, inputs], near the samples `rows`."""

    rows: Array
    vectors: Array
    rates: Array


def finite_differences(samples: Samples, least: int = 1) -> Tendencies:
    """The most accurate differences that the record allows; there must be `least` of them.

    Smooth records get fourth-order central differences. Those would hide the damping of a record
    driven by white noise, which gets forward differences. An input that changes puts a corner
    into the states at every sample, so records with inputs are differenced between samples, as
    are those whose stretches are mostly too short for a wider stencil.
    """
    states, rough = samples.states, is_kicked(samples)
    broken = 4 * np.count_nonzero(samples.age >= 4) < np.count_nonzero(samples.age)
    span = 1 if rough or broken or samples.input_count else 4
    ends = samples.rows(span, least)

    def back(values: Array, steps: int) -> Array:
        if len(samples.stretches) == 1:
            return values[span - steps : len(values) - steps]
        return values[ends - steps]

    if span == 4:
        rates = np.array([np.correlate(series, _STENCIL) for series in states.T]).T
        rates = rates if len(samples.stretches) == 1 else rates[ends - 4]
        return Tendencies(ends - 2, back(states, 2), rates)
    rates = back(states, 0) - back(states, 1)
    at = back(states, 1) if rough else back(states, 1) + rates / 2
    return Tendencies(ends - 1, np.hstack([at, back(samples.inputs, 1)]), rates)


def is_kicked(samples: Samples) -> bool:
    """Whether the record is rough, or would be but for inputs that change at every step.

    Such inputs hide the kicks from `is_rough`. They show in what a quadratic map leaves of the
    steps, which is then white; what it leaves of sensors' noise or of missing terms is not.
    """
    if not samples.input_count or len(_steady_rows(samples)) >= _FEWEST:
        return is_rough(samples)
    variables, rows = samples.size + samples.input_count, _probe(samples)
    if math.comb(variables + 2, 2) > min(len(rows) / 10, _MOST_PROBED_TERMS):
        return False
    rows = np.r_[rows - 1, rows]
    before = samples.states[rows - 1]
    values = term_values(monomials(variables, 2), np.hstack([before, samples.inputs[rows - 1]]))
    steps = samples.states[rows] - before
    first, second = np.split(steps - values @ np.linalg.lstsq(values, steps)[0], 2)
    power = np.mean(first**2, axis=0)
    white = np.abs(np.mean(first * second, axis=0)) < 0.2 * power
    return bool(np.mean(white & (power > 0.02 * steps.var(axis=0))) > 0.5)


def is_rough(samples: Samples) -> bool:
    """Whether most of the states are rough."""
    return bool(rough_states(samples).mean() > 0.5)


def rough_states(samples: Samples) -> Array:
    """Shape (size,): whether one step's change says little of the next, as under white forcing."""
    rows = _steady_rows(samples)
    if len(rows) < _FEWEST:
        return np.zeros(samples.size, bool)
    older, old, new = (np.ascontiguousarray(samples.states[rows - k].T) for k in (2, 1, 0))
    first, second = old - older, new - old
    forgets = np.vecdot(first, second) < 0.5 * np.vecdot(first, first)
    # A fast oscillation turns as sharply, but its turn follows from where it is.
    turn = second - first
    swings = np.vecdot(turn, old) ** 2 > 0.85 * np.vecdot(turn, turn) * np.vecdot(old, old)
    return forgets & ~swings


def _probe(samples: Samples) -> Array:
    rows = samples.rows(2, least=0)
    return rows[:: len(rows) // _PROBE + 1]


def _steady_rows(samples: Samples) -> Array:
    """The ends of pairs of steps under the same inputs."""
    rows = _probe(samples)
    return rows[(samples.inputs[rows - 1] == samples.inputs[rows - 2]).all(axis=1)]
