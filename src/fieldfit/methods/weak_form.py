"""Tendencies in the weak form: both sides of the equations are averaged under smooth bumps."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy

from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.moments import FoldMoments, Moments
from fieldfit.numerics.terms import Terms, blocks, term_values

# The right halves of the central differences of orders 2, 4, 6 and 8.
_STENCILS = (
    [1 / 2],
    [2 / 3, -1 / 12],
    [3 / 4, -3 / 20, 1 / 60],
    [4 / 5, -1 / 5, 4 / 105, -1 / 280],
)
_WIDEST = 200


def sensor_noise(samples: Samples) -> Array:
    """Shape (size,): the variance of white noise as rough as each state; an upper estimate."""
    order = min(6, int(samples.age.max()) // 2)
    rows = samples.probe(order)
    weights = [(-1) ** lag * math.comb(order, lag) for lag in range(order + 1)]
    rough = sum(weight * samples.states[rows - lag] for lag, weight in enumerate(weights))
    # Sharp peaks of the signal are outliers here, so the largest tenth is left out. The rest of
    # a Gaussian has 0.623 of its variance.
    squares = np.sort(np.square(rough), axis=0)[: math.ceil(0.9 * len(rows))]
    return squares.mean(axis=0) / 0.623 / math.comb(2 * order, order)


def time_scales(samples: Samples, sensor: Array) -> Array:
    """Shape (size,): the steps in which each state, noise apart, moves a standard deviation."""
    scales, spread = np.zeros(samples.size), samples.states.var(axis=0)
    for lag in (2**k for k in range(max(1, int(samples.age.max()).bit_length() - 1))):
        rows, waiting = samples.probe(lag), scales == 0
        moved = np.mean((samples.states[rows] - samples.states[rows - lag]) ** 2, axis=0)
        share = ((moved - 2 * sensor) / spread.clip(1e-300)).clip(1e-2)
        scales = np.where(waiting & (share > 0.2), lag / np.sqrt(share), scales)
        if scales.all():
            break
    return np.where(scales == 0, lag, scales)


def bump(width: int) -> Array:
    """Smooth weights (width,) that add up to 1."""
    weights = (1 - np.linspace(-1, 1, width + 2)[1:-1] ** 2) ** 3
    return weights / weights.sum()


def windows(ends: Array, weights: Array, length: int) -> "scipy.sparse.csc_array":
    """The matrix (ends, length) that sums `weights` times the samples up to each of `ends`."""
    columns = ends[:, None] + np.arange(1 - len(weights), 1)
    parts = np.tile(weights, len(ends)), columns.ravel(), np.arange(len(ends) + 1) * len(weights)
    return scipy.sparse.csr_array(parts, shape=(len(ends), length)).tocsc()


class Bumps(NamedTuple):
    """Averages over `width` steps, with the right `half` of a central difference."""

    width: int
    half: Array

    @classmethod
    def suiting(cls, samples: Samples) -> "Bumps":
        """As wide as the noise calls for and the fastest state allows."""
        samples.rows(2, least=3)
        sensor = sensor_noise(samples)
        scales = time_scales(samples, sensor)
        noise = np.sqrt(sensor / samples.states.var(axis=0).clip(1e-300))
        # The noise of a bump's rate falls as its width to the power 3/2.
        wanted = min(1.5 * scales.min(), np.max(1000 * noise * scales) ** (2 / 3), _WIDEST)
        half = np.array(_STENCILS[min(samples.warmup, 4) - 1])
        return cls(int(np.clip(wanted, 1, samples.warmup)), half)

    @property
    def reach(self) -> int:
        """The steps that a rate spans."""
        return self.width + 2 * len(self.half) - 1

    def moments(self, terms: Terms, origin: Array, samples: Samples) -> Moments:
        """Of `terms` about `origin` and of the states' rates, under bumps that span no gap."""
        return self.folds(terms, origin, samples).without(None)

    def folds(self, terms: Terms, origin: Array, samples: Samples) -> FoldMoments:
        """The same, by blocks of time."""
        width, half = self
        slopes = np.convolve(bump(width), np.r_[-half[::-1], 0, half])
        ends = samples.rows(self.reach)[:: max(1, width // 6)]

        rates = windows(ends, slopes, len(samples)) @ samples.states
        average = windows(ends - len(half), bump(width), len(samples))
        values = np.zeros((len(ends), len(terms)))
        # The input jumps at a sample, so the values on either side count half each.
        sides = [samples.inputs, np.roll(samples.inputs, 1, 0)][: 1 + bool(samples.input_count)]
        for inputs, rows in itertools.product(sides, blocks(len(samples), len(terms) // 16)):
            vectors = np.hstack([samples.states[rows], inputs[rows]]) - origin
            values += average[:, rows] @ term_values(terms, vectors) / len(sides)
        columns = tuple((number,) for number in range(len(terms)))
        return FoldMoments(columns, values, rates, samples.block[ends - len(slopes) // 2])
