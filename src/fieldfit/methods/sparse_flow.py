"""Sparse polynomial equations from noisy samples."""

import numpy as np

from fieldfit.methods.flow import Flow
from fieldfit.methods.samples import Samples
from fieldfit.methods.weak_form import weak_moments
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import monomials


class SparseFit:
    """The terms that the samples call for, and fits with those terms."""

    def __init__(self, samples: Samples, degree: int) -> None:
        self.samples, self.terms = samples, monomials(len(samples.zero), degree)
        self.moments = weak_moments(samples, self.terms, samples.zero)
        whole, every = self.moments.without(None), range(len(self.terms))
        count = whole.count / 2
        self.kept = np.array(
            [
                select_terms(whole.take(every, [i]).gram, 2.5 * np.log(count), count)
                for i in range(samples.size)
            ]
        )
        self.explains_data = False

    def fit(self, held_out: int | None) -> Flow:
        """The flow fitted without one block of the samples."""
        moments, coefficients = self.moments.without(held_out), np.zeros(self.kept.shape)
        for i, kept in enumerate(self.kept):
            coefficients[i, kept] = solve(moments.take(np.flatnonzero(kept), [i]))[0]
        tendency = Expansion(self.terms, coefficients, self.samples.zero)
        return Flow.fitted(tendency, self.samples, self.samples.rows(1))
