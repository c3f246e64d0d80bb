"""Which autoregressive models to put into the contest.

Held-out forecasts are few, and the best of many candidates is then often the luckiest. So the
evidence of the one-step errors, which are many, first says which kinds of terms are real.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.autoregressive_design import Design, Structure
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.interface import Candidate, Complexity, Contest
from fieldfit.methods.samples import Samples

_MEMORIES = (1, 2, 3, 4, 6, 9, 12, 18, 24)
_MODES = (1, 2, 3, 4, 6, 8, 12, 16, 20, 30)
_FIRST_MODES = 8
# A fit costs states times terms cubed, and a refinement the cube of their product.
_MOST_WORK, _MOST_REFINED = 3e8, 600
# A difference in log probability of this much is no chance.
_DECISIVE = 10.0
# Held-out errors below this share of the mean's can tell fine differences apart.
_PRECISE = 0.5
_LEAST_GAIN, _CLEAR_GAIN = 0.005, 0.02
# A candidate with this many times the best error so far is not worth improving.
_HOPELESS = 5.0
_STRONGER = 1.1

Settings = Any
"""An `Autoregressive`."""


class Search:
    """A search of the settings that `given` leaves out."""

    def __init__(self, given: Settings, samples: Samples, contest: Contest) -> None:
        self.given, self.samples, self.contest = given, samples, contest
        self._scores: dict[Settings, float] = {}
        self._designs: dict[Structure, Design] = {}
        *fewer, most = samples.mode_counts(given.modes, most=len(samples) // 8)
        self.sizes = [size for size in fewer if size in _MODES] + [most]
        self._size = max(size for size in self.sizes if size <= max(_FIRST_MODES, self.sizes[0]))
        self._resolved = math.ceil((samples.period or 1) / 2) - 1
        if (given.harmonics or 0) > self._resolved:
            raise DataError(
                f"harmonics={given.harmonics}, but these data can resolve {self._resolved}. Ask "
                "for fewer, or give dated samples or a cycle's period in steps, such as season=12."
            )

    @cached_property
    def first(self) -> Settings:
        """Where the search begins."""
        given = self.given
        return replace(
            given,
            modes=self.samples.modes_setting(self._size),
            memory=given.memory or 1,
            harmonics=self._harmonics if given.harmonics is None else given.harmonics,
            degree=given.degree or 1,
            ridge=1.0 if given.ridge is None else given.ridge,
            sparse=bool(given.sparse),
            refine=bool(given.refine),
        )

    @cached_property
    def _widest(self) -> Design:
        """The linear design whose moments the evidence, and the first candidates, all share."""
        samples, given = self.samples, self.given
        seasonal = len(samples) >= 3 * (samples.period or math.inf)
        harmonics = given.harmonics or min(2, self._resolved) * seasonal
        memories = [given.memory] if given.memory else _MEMORIES
        shapes = [Structure(self._size, memory, harmonics, 1) for memory in memories]
        usable = [s for s in shapes if s.memory <= samples.warmup and self._affordable(s)]
        return Design(samples, (usable or shapes[:1])[-1])

    @cached_property
    def _evidence(self) -> dict[int, float]:
        """For each memory."""
        widest = self._widest
        memories = {m for m in _MEMORIES if m < widest.shape.memory} | {widest.shape.memory}
        shape = widest.shape._replace(harmonics=0)
        return {m: widest.evidence_for(shape._replace(memory=m)) for m in sorted(memories)}

    @cached_property
    def _memories(self) -> list[int]:
        """Up to the longest that the evidence doesn't rule out."""
        least = max(self._evidence.values()) - _DECISIVE
        longest = max(memory for memory, value in self._evidence.items() if value >= least)
        return [memory for memory in self._evidence if memory <= longest]

    @cached_property
    def _harmonics(self) -> int:
        widest = self._widest
        shape = widest.shape._replace(memory=min(widest.shape.memory, 3))
        counts = np.arange(shape.harmonics + 1)
        evidence = [widest.evidence_for(shape._replace(harmonics=int(n))) for n in counts]
        return int(np.argmax(evidence - counts * _DECISIVE / 2))

    @property
    def beyond_linear(self) -> bool:
        """Whether a plain linear model lacks delays or seasons, or has too few samples."""
        delays = max(self._evidence.values()) > self._evidence[1] + _DECISIVE / 2
        return delays or self._harmonics > 0 or len(self.samples) < 20 * (self._size + 1)

    @cached_property
    def degrees(self) -> list[int]:
        """Those whose products the evidence shows to be real."""
        found = set()
        for memory in {1, min(3, self.samples.warmup)}:
            for degree in (2, 3):
                shapes = (Structure(size, memory, 0, degree) for size in self.sizes[::-1])
                shape = next(
                    (s for s in shapes if s.size <= self._size and self._affordable(s)), None
                )
                if shape is not None:
                    design = self._design(shape)
                    gain = design.evidence_for(shape) - design.evidence_for(shape, degree - 1)
                    found |= {degree} if gain > _DECISIVE else set()
        return sorted(found)

    def linear(self) -> Settings:
        """Vary the memory, the modes and then how the model is fitted."""
        best = self._scan(self.first, "memory", self._memories, patience=len(_MEMORIES))
        return self._polished(self._with_modes(best), self._memories)

    def nonlinear(self, linear: Settings, degree: int) -> None:
        """The same with products of states and inputs, both dense and sparse."""
        memories = [memory for memory in self._evidence if memory <= 12]
        for sparse in (False, True) if self.given.sparse is None else [self.given.sparse]:
            start = replace(self.first, degree=degree, sparse=sparse)
            fewer = [size for size in self.sizes if size <= self._shape(linear).size][::-1]
            starts = [replace(start, modes=self.samples.modes_setting(size)) for size in fewer]
            usable = [s for s in starts if self._affordable(self._shape(s))]
            for start in (usable or starts[-1:] * bool(self.given.degree))[:1]:
                best = self._scan(start, "memory", memories[:3])
                if not self._is_hopeless(best):
                    best = self._scan(best, "memory", memories[3:], patience=2)
                self._polished(self._with_modes(best) if self.given.degree else best, memories[:4])

    def _with_modes(self, best: Settings) -> Settings:
        """Try fewer modes, and then more, with as much of the memory as they can afford."""
        if self.given.modes is not None or not self.samples.reduced:
            return best
        size = best.modes
        best = self._scan(best, "modes", [count for count in self.sizes[::-1] if count < size])
        larger = []
        for count in (count for count in self.sizes if count > size):
            memories = [self.given.memory] if self.given.memory else self._memories[::-1]
            shorter = (replace(best, modes=count, memory=m) for m in memories if m <= best.memory)
            larger += [s for s in shorter if self._affordable(self._shape(s))][:1]
        if self._score(best) < _PRECISE:
            return self._best_of(best, larger, patience=2)
        # Noisy scores flatter the higher modes, whose patterns the held-out blocks helped to shape.
        for settings in larger:
            if self._score(settings) > (1 - _CLEAR_GAIN) * self._score(best):
                break
            best = settings
        return best

    def _polished(self, best: Settings, memories: list[int]) -> Settings:
        """Where free runs are precise enough to judge it, refine and vary the ridge."""
        if self._score(best) > _PRECISE and not self.samples.input_count:
            return best
        if self._is_hopeless(best):
            return best
        if self.given.refine is None:
            # Refinement does with few delays what least squares needs many for.
            ladder = [best.memory] if self.given.memory or best.sparse else memories[:5]
            refined = [replace(best, refine=True, memory=memory) for memory in ladder]
            refined = [s for s in refined if self._refinable(s)]
            if not self._is_unbiased(best, refined):
                best = self._best_of(best, refined, patience=2)
        if best.sparse or (best.refine and self._ignores_ridge(best)):
            return best
        exact = best.degree == 1 and not best.refine
        return self._scan(best, "ridge", (4.0, 0.25, 0.0)[: 2 + exact])

    def _is_unbiased(self, best: Settings, refined: list[Settings]) -> bool:
        """Whether refinement changes nothing in the shortest map that is as good as `best`."""
        good = (s for s in refined if self._ties(replace(s, refine=False), best))
        return any(self._ties(s, best) for s in itertools.islice(good, 1))

    def _ignores_ridge(self, best: Settings) -> bool:
        return self.given.ridge is None and self._ties(replace(best, ridge=4.0), best)

    def _ties(self, settings: Settings, best: Settings) -> bool:
        return math.isclose(self._score(settings), self._score(best), rel_tol=2 * _LEAST_GAIN)

    def _is_hopeless(self, settings: Settings) -> bool:
        return self._score(settings) > _HOPELESS * self.contest.best

    def _refinable(self, settings: Settings) -> bool:
        design = self._design(self._shape(settings))
        return design.shape.size * len(design.terms) <= _MOST_REFINED * (1 + settings.sparse)

    def _scan(
        self, best: Settings, name: str, values: Iterable[Any], patience: int = 3
    ) -> Settings:
        """Vary one setting, unless it was given."""
        if getattr(self.given, name) is not None:
            return best
        others = (replace(best, **{name: value}) for value in values)
        return self._best_of(
            best, (s for s in others if self._affordable(self._shape(s))), patience
        )

    def _best_of(self, best: Settings, others: Iterable[Settings], patience: int) -> Settings:
        """Go through `others` until `patience` of them in a row gain nothing on those before."""
        lowest, idle = np.inf, 0
        self._score(best)
        for settings in others:
            score = self._score(settings)
            gains = score < min((1 - _LEAST_GAIN) * lowest, _HOPELESS * self._score(best))
            idle = 0 if gains else idle + 1
            lowest, best = min(lowest, score), min(best, settings, key=self._score)
            if idle == patience:
                break
        return best

    def _score(self, settings: Settings) -> float:
        if settings not in self._scores:
            self._scores[settings] = self.contest.score(self.candidate(settings, vetted=True))
        return self._scores[settings]

    def candidate(self, settings: Settings, vetted: bool = False) -> Candidate:
        """The candidate of settings that are all filled in."""
        design = self._design(self._shape(settings))
        classes = (Complexity.LINEAR_WITH_MEMORY, Complexity.NONLINEAR, Complexity.HIGH_ORDER)

        def fit(held_out: int | None) -> DelayMap:
            dynamics = design.fit(held_out, settings.ridge, settings.sparse, settings.refine)
            if vetted and held_out is None and settings.degree > 1:
                _check_bounded(dynamics, self.samples)
            return dynamics

        sparse = settings.sparse and settings.degree > 1
        kind = Complexity.SPARSE if sparse else classes[min(settings.degree, 3) - 1]
        return Candidate(settings, kind, fit)

    def _shape(self, settings: Settings) -> Structure:
        size = settings.modes or self.samples.size
        return Structure(size, settings.memory, settings.harmonics, settings.degree)

    def _design(self, shape: Structure) -> Design:
        if shape not in self._designs:
            widest = self._widest
            # A design within a far longer one would lose too many of a short record's rows.
            shares = np.less_equal(shape, widest.shape).all()
            shares &= widest.shape.memory * len(self.samples.stretches) < len(self.samples) / 40
            self._designs[shape] = Design(self.samples, shape, widest if shares else None)
        return self._designs[shape]

    def _affordable(self, shape: Structure) -> bool:
        try:
            width = len(Design(self.samples, shape).terms)
        except DataError:
            return False
        return shape.size * width**3 <= _MOST_WORK and width <= len(self.samples)


def _check_bounded(dynamics: DelayMap, samples: Samples) -> None:
    """Raise `DataError` if a nonlinear map can escape, as polynomials do just outside their data.

    Noisy runs start all over the record. Their inputs are the record's, backwards and stronger.
    """
    rows = samples.rows(dynamics.window - 1)
    at = rows[np.linspace(len(rows) - 1, 0, 6).astype(np.intp)]
    ahead = np.arange(1, min(10 * len(samples), 10_000) + 1)
    inputs = _STRONGER * samples.inputs[(at[:, None] - ahead) % len(samples)]
    phase = (samples.phase[at, None] + ahead / (samples.period or np.inf)) % 1
    try:
        dynamics.run(dynamics.start(samples, at), inputs, phase, 1, np.random.default_rng(0))
    except DivergenceError as error:
        raise DataError(f"a stress run diverged after {error.step} steps") from None
