"""Tendencies by finite differences."""

from typing import NamedTuple

import numpy as np

from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array

_PROBE = 4000


class Tendencies(NamedTuple):
    """The states' `rates` per step, at `vectors` of [states, inputs], near the samples `rows`."""

    rows: Array
    vectors: Array
    rates: Array


def finite_differences(samples: Samples, least: int = 1) -> Tendencies:
    """The most accurate differences that the record allows; there must be `least` of them.

    Smooth records get fourth-order central differences. Those would hide the damping of a record
    driven by white noise, which gets forward differences. An input that changes puts a corner
    into the states at every sample, so records with inputs are differenced between samples.
    """
    states, rough = samples.states, is_rough(samples)
    span = 1 if rough or samples.input_count else 4
    ends = samples.rows(span, least)

    def back(values: Array, steps: int) -> Array:
        if len(samples.stretches) == 1:
            return values[span - steps : len(values) - steps]
        return values[ends - steps]

    if span == 4:
        rates = back(states, 1) - back(states, 3)
        rates *= 8
        rates -= back(states, 0)
        rates += back(states, 4)
        rates /= 12
        return Tendencies(ends - 2, back(states, 2), rates)
    rates = back(states, 0) - back(states, 1)
    at = back(states, 1) if rough else back(states, 1) + rates / 2
    return Tendencies(ends - 1, np.hstack([at, back(samples.inputs, 1)]), rates)


def is_rough(samples: Samples) -> bool:
    """Whether most of the states are rough."""
    return bool(rough_states(samples).mean() > 0.5)


def rough_states(samples: Samples) -> Array:
    """Shape (size,): whether one step's change says little of the next, as under white forcing."""
    rows = samples.rows(2, least=0)
    rows = rows[:: len(rows) // _PROBE + 1]
    if samples.input_count:
        steady = (samples.inputs[rows - 1] == samples.inputs[rows - 2]).all(axis=1)
        rows = rows[steady]
    if len(rows) < 10:
        return np.zeros(samples.size, bool)
    older, old, new = (np.ascontiguousarray(samples.states[rows - k].T) for k in (2, 1, 0))
    first, second = old - older, new - old
    forgets = np.vecdot(first, second) < 0.5 * np.vecdot(first, first)
    # A fast oscillation turns as sharply, but its turn follows from where it is.
    turn = second - first
    swings = np.vecdot(turn, old) ** 2 > 0.85 * np.vecdot(turn, turn) * np.vecdot(old, old)
    return forgets & ~swings
