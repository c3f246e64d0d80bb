"""Polynomial differential equations (Haupt's equations 6 to 9)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fieldfit.methods.differences import finite_differences
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import (
    Candidate,
    Complexity,
    Contest,
    Dynamics,
    check_counts,
    check_terms,
)
from fieldfit.methods.samples import Samples
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import monomials


@dataclass(frozen=True)
class Polynomial:
    """`ds/dt = c + B s + C(s, s) + noise`, with any inputs among the variables."""

    modes: int | bool | None = None
    degree: int = 2
    solver: str = "least-squares"
    sparse: bool | None = None
    ridge: float | None = None
    derivative: str | None = None
    refine: bool | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1, degree=1)

    def offer(self, samples: Samples, contest: Contest) -> None:
        """The closed form, for each number of modes."""
        for size in samples.mode_counts(self.modes, most=10):
            contest.enter(self._closed_form(samples.leading(size)))

    def _closed_form(self, samples: Samples) -> Candidate:
        variables = samples.size + samples.input_count

        def fit(held_out: int | None) -> Dynamics:
            check_terms(math.comb(variables + self.degree, self.degree))
            terms = monomials(variables, self.degree)
            rows, vectors, rates = finite_differences(samples, least=len(terms) + 1)
            if held_out is not None:
                kept = samples.block[rows] != held_out
                rows, vectors, rates = rows[kept], vectors[kept], rates[kept]
            coefficients = solve(Moments.of(terms, vectors, rates))
            return Flow.fitted(
                Expansion(terms, coefficients, np.zeros(variables)), samples, rows + 1
            )

        settings = replace(self, modes=samples.modes_setting(samples.size))
        return Candidate(settings, Complexity.NONLINEAR, fit)
