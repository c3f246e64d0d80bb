"""Step-to-step maps with delays, seasonal coefficients, inputs and polynomial terms."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.autoregressive_design import Design, Structure
from fieldfit.methods.interface import Candidate, Complexity, Contest, check_counts
from fieldfit.methods.samples import Samples

_MEMORIES = (1, 2, 3, 4, 6, 9, 12, 18, 24)
_MODES = (1, 2, 3, 4, 6, 8, 12, 16, 20, 30)
# The search keeps states times terms cubed, which is what a fit costs, below this.
_MOST_WORK = 3e8
_MOST_REFINED = 600
_LEAST_GAIN = 0.002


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

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Search the linear structures one setting at a time, and then the nonlinear ones."""
        most = math.ceil((samples.period or 1) / 2) - 1
        if (self.harmonics or 0) > most:
            raise DataError(
                f"harmonics={self.harmonics}, but these data can resolve {most}. Ask for fewer, or "
                "give dated samples or a cycle's period in steps, such as season=12."
            )
        search = _Search(self, samples, contest, most)
        if None not in (self.memory, self.harmonics, self.degree) and len(search.sizes) == 1:
            contest.enter(search.candidate(search.first))
            return
        best = search.first
        if self.degree in (None, 1):
            best = search.linear()
        if self.degree != 1:
            search.nonlinear(best)


class _Search:
    """Candidates are `Autoregressive`s with every setting given; each is scored once."""

    def __init__(
        self, given: Autoregressive, samples: Samples, contest: Contest, harmonics: int
    ) -> None:
        self.given, self.samples, self.contest = given, samples, contest
        self.scores: dict[Autoregressive, float] = {}
        self.designs: dict[Structure, Design] = {}
        self.sizes = samples.mode_counts(given.modes, most=len(samples) // 8)
        self.sizes = [size for size in self.sizes[:-1] if size in _MODES] + self.sizes[-1:]
        self.memories = [memory for memory in _MEMORIES if memory <= samples.warmup]
        cycles = len(samples) / (samples.period or math.inf)
        self.harmonics = range(1 + min(2, harmonics) * (cycles >= 3))
        self.first = Autoregressive(
            samples.modes_setting(self.sizes[0]),
            given.memory or min(3, samples.warmup),
            min(1, self.harmonics[-1]) if given.harmonics is None else given.harmonics,
            given.degree or 1,
            1.0 if given.ridge is None else given.ridge,
            bool(given.sparse),
            bool(given.refine),
        )

    def design(self, settings: Any) -> Design:
        """Linear designs share the moments of one with more modes and harmonics."""
        size = settings.modes or self.samples.size
        shape = Structure(size, settings.memory, settings.harmonics, settings.degree)
        if shape not in self.designs:
            widest = shape._replace(size=max(size, min(self.sizes[-1], 200 // shape.memory)))
            within = None
            if shape.degree == 1 and widest != shape:
                within = self.design(replace(settings, modes=widest.size))
            self.designs[shape] = Design(self.samples, shape, within)
        return self.designs[shape]

    def candidate(self, settings: Any) -> Candidate:
        design = self.design(settings)
        complexity = Complexity.LINEAR_WITH_MEMORY
        if settings.degree > 1:
            complexity = Complexity.NONLINEAR if settings.degree == 2 else Complexity.HIGH_ORDER
        how = settings.ridge, settings.sparse, settings.refine
        return Candidate(settings, complexity, lambda held_out: design.fit(held_out, *how))

    def score(self, settings: Autoregressive) -> float:
        if settings not in self.scores:
            self.scores[settings] = self.contest.score(self.candidate(settings))
        return self.scores[settings]

    def affordable(self, settings: Autoregressive) -> bool:
        design = self.design(settings)
        try:
            size, width = design.shape.size, len(design.terms)
        except DataError:
            return False
        if settings.refine and not settings.sparse and size * width > _MOST_REFINED:
            return False
        return size * width**3 <= _MOST_WORK and width <= len(self.samples)

    def scan(self, best: Autoregressive, name: str, values: Iterable[Any]) -> Autoregressive:
        """Vary one setting, unless it was given, until three values in a row gain nothing."""
        if getattr(self.given, name) is not None:
            return best
        lowest, idle = np.inf, 0
        for value in values:
            settings = replace(best, **{name: value})
            if idle == 3 or not self.affordable(settings):
                break
            score = self.score(settings)
            idle = 0 if score < (1 - _LEAST_GAIN) * lowest else idle + 1
            lowest = min(lowest, score)
            if score < self.score(best):
                best = settings
        return best

    def linear(self) -> Autoregressive:
        modes = [self.samples.modes_setting(size) for size in self.sizes]
        best = self.scan(self.first, "modes", modes)
        best = self.scan(best, "memory", self.memories)
        best = self.scan(best, "harmonics", self.harmonics)
        best = self.scan(best, "modes", modes)
        best = self.scan(best, "ridge", (4.0, 0.25, 0.0))
        self.score(best)
        if self.samples.input_count or self.score(best) < 0.5:
            refined = self.scan(best, "refine", [True])
            if refined.refine:
                best = self.scan(refined, "memory", self.memories)
        return best

    def nonlinear(self, linear: Autoregressive) -> None:
        start = replace(linear, ridge=self.first.ridge, refine=self.first.refine)
        for degree in [self.given.degree] if self.given.degree else (2, 3):
            for sparse in (False, True) if self.given.sparse is None else [self.given.sparse]:
                best = replace(start, degree=degree, sparse=sparse, memory=self.given.memory or 1)
                if not self.affordable(best) and not self.given.degree:
                    continue
                best = self.scan(best, "memory", self.memories[:6])
                if self.samples.input_count or self.score(best) < 0.5:
                    refined = self.scan(best, "refine", [True])
                    if refined.refine:
                        best = self.scan(refined, "memory", self.memories[:5])
                self.score(best)
