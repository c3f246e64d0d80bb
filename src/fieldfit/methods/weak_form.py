"""Tendencies in the weak form: both sides of the equations are averaged under smooth bumps."""


import numpy as np
import scipy

from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.moments import FoldMoments
from fieldfit.numerics.terms import Terms, term_values


def weak_rows(samples: Samples, terms: Terms, origin: Array) -> tuple[Array, Array, Array]:
    """Each window's middle sample, and its averages of `terms` and of the states' rates."""
    width = int(np.clip(samples.warmup, 2, 24))
    ends = samples.rows(width)[:: max(1, width // 6)]
    x = (np.arange(width) + 0.5) / width * 2 - 1
    bump = (1 - x**2) ** 4
    bump /= bump.sum()
    columns = (ends[:, None] - width + np.arange(width)).ravel()
    average = scipy.sparse.csr_array(
        (np.tile(bump, len(ends)), columns, np.arange(len(ends) + 1) * width),
        shape=(len(ends), len(samples) - 1),
    )
    values = sum(
        average @ term_values(terms, np.hstack([states, samples.inputs[:-1]]) - origin)
        for states in (samples.states[:-1], samples.states[1:])
    )
    return ends - width // 2, values / 2, average @ np.diff(samples.states, axis=0)


def weak_moments(samples: Samples, terms: Terms, origin: Array) -> FoldMoments:
    """The moments of the windows' averages of `terms` about `origin` and of the states' rates."""
    middles, values, rates = weak_rows(samples, terms, origin)
    columns = tuple((number,) for number in range(len(terms)))
    return FoldMoments(columns, values, rates, samples.block[middles])
