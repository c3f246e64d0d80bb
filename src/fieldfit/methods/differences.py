"""Tendencies by finite differences."""

import math
from typing import NamedTuple

import numpy as np

from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel
from fieldfit.numerics.moments import FoldMoments, Moments
from fieldfit.numerics.terms import Terms, monomials, term_values

_FEWEST = 10
_MOST_PROBED_TERMS = 100


class Differences(NamedTuple):
    """Differences over `reach` steps, which are forward ones if the record is `rough`."""

    reach: int
    rough: bool

    @classmethod
    def suiting(cls, samples: Samples) -> "Differences":
        """The most accurate that the record allows.

        Smooth records get fourth-order central differences. Those would hide the damping of a
        record driven by white noise, which gets forward differences. An input that changes puts a
        corner into the states at every sample, so records with inputs are differenced between
        samples, as are those whose stretches are mostly too short for a wider stencil.
        """
        rough = is_kicked(samples)
        broken = 4 * samples.count_after(4) < samples.count_after(1)
        return cls(1 if rough or broken or samples.input_count else 4, rough)

    def rows(self, samples: Samples, least: int = 1) -> Array:
        """The samples that the tendencies lie at, or after; there must be `least` of them."""
        return samples.rows(self.reach, least) - (self.reach + 1) // 2

    def tendencies(self, samples: Samples) -> tuple[Array, Array]:
        """Vectors of [states, inputs], and the states' rates per step at those."""
        states, reach = samples.states, self.reach
        ends = None if len(samples.stretches) == 1 else samples.rows(reach)

        def back(values: Array, steps: int) -> Array:
            return (
                values[reach - steps : len(values) - steps]
                if ends is None
                else values[ends - steps]
            )

        if reach == 4:
            rates = np.empty((samples.size, len(states) - 4)).T
            _central(np.ascontiguousarray(states.T), rates.T)
            return back(states, 2), rates if ends is None else rates[ends - 4]
        rates = back(states, 0) - back(states, 1)
        at = back(states, 1) if self.rough else back(states, 1) + rates / 2
        return np.hstack([at, back(samples.inputs, 1)]), rates

    def moments(self, terms: Terms, origin: Array, samples: Samples) -> Moments:
        """Of `terms` about `origin` and of the rates."""
        vectors, rates = self.tendencies(samples)
        return Moments.of(terms, vectors - origin if origin.any() else vectors, rates)

    def folds(self, terms: Terms, origin: Array, samples: Samples) -> FoldMoments:
        """The same, by blocks of time."""
        block = samples.block[self.rows(samples)]
        vectors, rates = self.tendencies(samples)
        return FoldMoments(terms, vectors - origin, rates, block)


@kernel
def _central(series: Array, rates: Array) -> None:
    for row in range(len(rates)):
        values, out = series[row], rates[row]
        for k in range(out.size):
            near, far = values[k + 3] - values[k + 1], values[k + 4] - values[k]
            out[k] = (8 * near - far) / 12


def is_kicked(samples: Samples) -> bool:
    """Whether the record is rough, or would be but for inputs that change at every step.

    Such inputs hide the kicks from `is_rough`. They show in what a quadratic map leaves of the
    steps, which is then white; what it leaves of sensors' noise or of missing terms is not.
    """
    if not samples.input_count or len(_steady_rows(samples)) >= _FEWEST:
        return is_rough(samples)
    variables, rows = samples.size + samples.input_count, samples.probe(2, least=0)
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


def _steady_rows(samples: Samples) -> Array:
    """The ends of pairs of steps under the same inputs."""
    rows = samples.probe(2, least=0)
    if not samples.input_count:
        return rows
    return rows[(samples.inputs[rows - 1] == samples.inputs[rows - 2]).all(axis=1)]
