"""Step-to-step maps with delays, seasonal coefficients, inputs and polynomial terms."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fieldfit.errors import DataError
from fieldfit.methods.autoregressive_search import Search
from fieldfit.methods.interface import Contest, check_counts, check_terms
from fieldfit.methods.samples import Samples


@dataclass(frozen=True)
class Autoregressive:
    """The next state as a polynomial of past states, inputs and the season, plus noise.

    It covers cyclostationary and multilevel inverse models, and NARX. Settings that are left
    out are chosen by held-out runs; with the first four given, nothing is searched.

    Parameters
    ----------
    modes
        The number of EOFs; False models the variables as they are.
    memory
        How many past steps of the states and inputs enter. The present input does too.
    harmonics
        How many harmonics of the seasonal cycle modulate the coefficients and the noise.
    degree
        The highest degree of the products of states and inputs; 1 is linear.
    ridge
        How hard to shrink toward each state's own first-order autoregression, as a multiple of
        what the data's evidence gives each group of coefficients. 0 is plain least squares.
    sparse
        Whether to keep only the terms that pay for themselves, instead of shrinking all.
    refine
        Whether to go on to lower the error of free runs.
    """

    modes: int | bool | None = None
    memory: int | None = None
    harmonics: int | None = None
    degree: int | None = None
    ridge: float | None = None
    sparse: bool | None = None
    refine: bool | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1, memory=1, harmonics=0, degree=1)
        ridge: Any = self.ridge
        if ridge is not None and not (isinstance(ridge, Real) and 0 <= float(ridge) < math.inf):
            raise DataError(f"Autoregressive(ridge={ridge!r}): give a number of at least 0.")
        for name in ("sparse", "refine"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise DataError(f"Autoregressive({name}={value!r}): give True or False.")

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Search the linear structures one setting at a time, and then the nonlinear ones."""
        samples.rows(self.memory or 1, least=5)
        check_terms(self.memory or 1)
        search = Search(self, samples, contest)
        if None not in (self.memory, self.harmonics, self.degree) and len(search.sizes) == 1:
            contest.enter(search.candidate(search.first))
            return
        linear = search.linear() if self.degree in (None, 1) else search.first
        for degree in [self.degree] if self.degree else search.degrees:
            if degree > 1:
                search.nonlinear(linear, degree)
