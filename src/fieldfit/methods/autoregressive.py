"""Step-to-step maps with delays, seasonal coefficients, inputs and polynomial terms."""

from dataclasses import dataclass

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.delay_map import DelayMap, delayed, harmonic_values
from fieldfit.methods.interface import Candidate, Complexity, Contest, Dynamics, check_counts
from fieldfit.methods.samples import Samples
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import FoldMoments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import monomials


@dataclass(frozen=True)
class Autoregressive:
    """The next state as a polynomial of past states, inputs and the season."""

    modes: int | bool | None = None
    memory: int | None = None
    harmonics: int | None = None
    degree: int | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1, memory=1, harmonics=0, degree=1)

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Try each number of modes and each memory."""
        if self.harmonics and not samples.period:
            raise DataError("harmonics needs a seasonal cycle: give dated samples, or `season`.")
        for size in samples.mode_counts(self.modes, most=12):
            for memory in [self.memory] if self.memory else (1, 2, 3):
                contest.enter(self._candidate(samples.leading(size), memory))

    def _candidate(self, samples: Samples, memory: int) -> Candidate:
        harmonics, degree = self.harmonics or 0, self.degree or 1
        lags = memory if samples.input_count else 0
        rows = samples.rows(memory)
        parts = delayed(samples.states, rows - 1, memory), delayed(samples.inputs, rows, lags + 1)
        vectors = np.hstack([*parts, harmonic_values(samples.phase[rows], harmonics)])
        count = vectors.shape[1] - 2 * harmonics
        terms = monomials(count, degree)
        terms += tuple((i, count + h) for h in range(2 * harmonics) for i in range(samples.size))
        moments = FoldMoments(terms, vectors, samples.states[rows], samples.block[rows])

        def fit(held_out: int | None) -> Dynamics:
            part = moments.without(held_out)
            solution = solve(part, 1e-6)
            noise = Noise(part.residual_covariance(solution)[None])
            image = Expansion(terms, solution, np.zeros(vectors.shape[1]))
            return DelayMap(image, noise, memory, lags, harmonics)

        settings = Autoregressive(samples.modes_setting(samples.size), memory, harmonics, degree)
        return Candidate(settings, Complexity.LINEAR_WITH_MEMORY, fit)
