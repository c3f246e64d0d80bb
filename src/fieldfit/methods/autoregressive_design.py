"""The terms of one autoregressive structure, their moments, and the ways to fit them."""

import itertools
import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fieldfit.methods.autoregressive_ridge import Shrinkage, most_probable
from fieldfit.methods.delay_map import DelayMap, harmonic_values, map_symbols, map_variables
from fieldfit.methods.interface import Symbol, check_terms
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import FoldMoments, Moments
from fieldfit.numerics.refine import Series, refine
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import Term, Terms, monomials

# Products take in as many of the latest delays as give at most this many terms. Cubes of many
# delays nearly cancel within the data, and go wrong when inputs drive the states beyond them.
_MOST_PRODUCTS, _MOST_DRIVEN_CUBES = 300, 120
_VALUES_AT_ONCE = 10_000_000
# Beyond this many operations, a ridge for each equation costs more than it can be worth.
_MOST_RIDGE_WORK = 2e10
# In a longer record, terms that only mimic the noise's colour would pay for themselves.
_MOST_INDEPENDENT = 10_000
_SEASONS = 12
_WINDOWS = (20, 100)
_WINDOW_SAMPLES = 8000
# Neighbouring errors of a free run are alike: this many count as one.
_ERRORS_ALIKE = 10


class Structure(NamedTuple):
    """The settings that decide which terms there are."""

    size: int
    memory: int
    harmonics: int
    degree: int


class Design:
    """The regression of each state on its terms.

    Folds take their moments from the design `within`, if there is one, which has all the terms.
    """

    def __init__(self, samples: Samples, shape: Structure, within: "Design | None" = None) -> None:
        self.samples, self.shape, self.within = samples.leading(shape.size), shape, within
        self.lags = shape.memory, shape.memory if samples.input_count else 0, shape.harmonics
        self.symbols = map_symbols(shape.size, samples.input_count, *self.lags)
        self._ridges: dict[int | None, Shrinkage] = {}

    @cached_property
    def terms(self) -> Terms:
        """The constant, every variable, their products, and the season's with the latest."""
        symbols, degree = self.symbols, self.shape.degree
        season = [v for v, symbol in enumerate(symbols) if symbol.kind in ("cos", "sin")]
        lags = np.array([symbol.lag for symbol in symbols[: len(symbols) - len(season)]])
        counts = np.cumsum(np.bincount(lags)).tolist()
        most = _MOST_DRIVEN_CUBES if degree > 2 and self.samples.input_count else _MOST_PRODUCTS
        affordable = [math.comb(count + degree, degree) <= most for count in counts]
        reach = max(1, sum(affordable) - 1)
        check_terms(max(math.comb(counts[reach] + degree, degree), len(lags)))
        products = monomials(np.flatnonzero(lags <= reach).tolist(), degree, 2)
        seasonal = tuple(itertools.product(np.flatnonzero(lags <= 1).tolist(), season))
        check_terms(len(symbols) + len(products) + len(seasonal))
        return monomials(len(symbols), 1) + products + seasonal

    @cached_property
    def names(self) -> list[tuple[Symbol, ...]]:
        """The terms, in a form that other designs share."""
        return [tuple(self.symbols[v] for v in term) for term in self.terms]

    def vectors(self, rows: Array) -> Array:
        """The variables of the steps that end at `rows`."""
        return map_variables(self.samples, rows, *self.lags)

    @cached_property
    def _some_rows(self) -> Array:
        """All rows, or for a very long record as many as comparing candidates needs."""
        rows, most = self.samples.rows(self.shape.memory), _VALUES_AT_ONCE // len(self.symbols)
        if len(rows) <= most:
            return rows
        return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))

    @cached_property
    def _folds(self) -> FoldMoments:
        rows, samples = self._some_rows, self.samples
        return FoldMoments(
            self.terms, self.vectors(rows), samples.states[rows], samples.block[rows]
        )

    @cached_property
    def _whole(self) -> Moments:
        return self.samples.moments(partial(_all_moments, self.terms, self.lags), self.shape.memory)

    def _moments(self, held_out: int | None) -> Moments:
        """For comparisons: without one block, or with None of all blocks."""
        if self.within is None:
            return self._folds.without(held_out)
        column = {name: position for position, name in enumerate(self.within.names)}
        columns = [column[name] for name in self.names]
        return self.within._moments(held_out).take(columns, range(self.shape.size))

    def evidence_for(self, shape: Structure, degree: int | None = None) -> float:
        """The log probability of the states one step ahead, given the terms of a part of this
        design, or only those up to a degree. Too large a design gives no evidence."""
        if self.shape.size * len(self.terms) ** 3 > _MOST_RIDGE_WORK / 10:
            return 0.0
        part = Design(self.samples, shape, self)
        if degree is not None:
            part.terms = tuple(term for term in part.terms if len(term) <= degree)
        return part._shrinkage(part._moments(None)).evidence

    def fit(self, held_out: int | None, ridge: float, sparse: bool, refined: bool) -> DelayMap:
        """The map, from all blocks but one."""
        self.samples.rows(self.shape.memory, least=5 if ridge or sparse else len(self.terms) + 1)
        moments = self._whole if held_out is None else self._moments(held_out)
        origin = np.zeros(len(self.symbols))
        stiffness: Array | float = 1e-2
        if sparse:
            image = self._sparse(moments)
        elif ridge and self.shape.size * moments.width**3 <= _MOST_RIDGE_WORK:
            if held_out not in self._ridges:
                self._ridges[held_out] = self._shrinkage(moments)
            prior, ridges, _ = self._ridges[held_out]
            rows = [
                solve(moments.take(range(moments.width), [i]), ridge * ridges[i], prior[[i]])
                for i in range(len(prior))
            ]
            image = Expansion(self.terms, np.concatenate(rows), origin)
            noise = np.diag(moments.residual_covariance(image.coefficients)).clip(1e-30)
            stiffness = _ERRORS_ALIKE * ridge * ridges / noise[:, None] / len(prior)
        else:
            shared = ridge * moments.power * moments.width / moments.count
            image = Expansion(self.terms, solve(moments, shared, self._prior(moments)), origin)
        if refined:
            series = self._series(held_out)
            image = refine(image, series, _WINDOWS, ridge=stiffness, fit_starts=False, work=2e9)
        return DelayMap(image, self._noise(image, held_out), *self.lags)

    def _prior(self, moments: Moments) -> Array:
        """Each state's own first-order autoregression."""
        size, width = self.shape.size, moments.width
        prior, own = np.zeros((size, width)), np.arange(size)
        power = moments.gram[1 + own, 1 + own].clip(1e-30)
        prior[own, 1 + own] = (moments.gram[1 + own, width + own] / power).clip(-1, 1)
        return prior

    def _shrinkage(self, moments: Moments) -> Shrinkage:
        prior, (kind, source, lag) = self._prior(moments), self._groups
        size, equation = len(prior), np.arange(len(prior))[:, None]
        # A state that changes little in a step needs large coefficients to matter.
        scales = moments.power.copy()
        of_state = source < size
        scales[of_state] = np.diag(moments.residual_covariance(prior))[source[of_state]]
        scales = 1 / (scales.clip(1e-14) * np.maximum(lag - 1, 1))
        # Two variables are coupled or not, at all delays and seasons, and in both directions.
        pair = np.maximum(source, equation) * size + np.minimum(source, equation)
        groupings = [(2 * kind + (source == equation), 1e-3), (pair, 2.0)]
        return most_probable(moments, prior, scales, groupings)

    @cached_property
    def _groups(self) -> Array:
        """Each term's kind, the variable that it carries (or a number for its degree), and lag."""
        size, count = self.shape.size, self.samples.input_count
        kinds: dict[tuple[object, ...], int] = {}
        rows = []
        for name in self.names:
            factors = [symbol for symbol in name if symbol.kind in ("state", "input")]
            harmonic = name[-1].number if len(factors) < len(name) else 0
            source, lag = size + count + len(factors), max((f.lag for f in factors), default=0)
            if len(factors) == 1:
                source = factors[0].number + size * (factors[0].kind == "input")
            kind = *(factor.kind for factor in factors), harmonic, lag > 1
            rows.append((kinds.setdefault(kind, len(kinds)), source, lag))
        return np.array(rows).T

    def _sparse(self, moments: Moments) -> Expansion:
        """The terms that pay for themselves, about the zero of the user's variables."""
        zero = self.samples.zero * (np.abs(self.samples.zero) < 10)
        offset = {"state": 0, "input": self.shape.size}
        origin = np.array([zero[offset[k] + n] if k in offset else 0 for k, n, _ in self.symbols])
        column = {term: position for position, term in enumerate(self.terms)}
        change = np.eye(len(moments.gram))
        for row, term in zip(change, self.terms, strict=False):
            # Multiply out the product of (variable - origin), whose leading part is the term.
            parts: list[tuple[Term, float]] = [((), 1.0)]
            for v in term:
                parts = [((*t, v), c) for t, c in parts] + [(t, -origin[v] * c) for t, c in parts]
            for part, factor in parts[1:]:
                row[column[part]] += factor
        change[moments.width :, 0] = -zero[: self.shape.size]
        about = Moments(
            change @ moments.gram @ change.T,
            moments.count,
            moments.width,
            lambda: moments.root @ change.T,
        )
        coefficients, count = (
            np.zeros((self.shape.size, about.width)),
            np.clip(about.count, 2, _MOST_INDEPENDENT),
        )
        for state, row in enumerate(coefficients):
            gram = about.take(range(about.width), [state]).gram
            # Powers of neighbouring delays are so alike that the search would lose its digits.
            gram[np.diag_indices(about.width)] *= 1 + 1e-10
            kept = np.flatnonzero(select_terms(gram, 2.5 * np.log(count), count))
            row[kept] = solve(about.take(kept, [state]))[0]
        coefficients[:, 0] += zero[: self.shape.size]
        used = coefficients.any(axis=0) | (np.arange(about.width) == 0)
        return Expansion(tuple(itertools.compress(self.terms, used)), coefficients[:, used], origin)

    def _series(self, held_out: int | None) -> Series:
        """Copies of the record, each cut into windows at other places.

        With few windows, a refined map learns the noise in just those starts.
        """
        samples, memory, length = self.samples, self.shape.memory, _WINDOWS[-1] + 1
        copies = int(np.clip(_WINDOW_SAMPLES // len(samples), 1, 8))
        copy, rows = np.divmod(np.arange(copies * len(samples)), len(samples))
        usable = ((samples.age >= memory) & (samples.block != held_out))[rows]
        usable &= (rows + copy * length // copies) % length > 0
        forcing = map_variables(samples, rows, 0, *self.lags[1:])
        return Series(samples.states[rows], forcing, usable, memory)

    def _noise(self, image: Expansion, held_out: int | None) -> Noise:
        """The residuals' covariance; with harmonics, each state's variance follows the season."""
        rows = self.samples.noise_rows(self._some_rows, held_out)
        rows = rows[:: 1 + len(rows) // 10_007]
        residual = self.samples.states[rows] - image(self.vectors(rows))
        covariance = residual.T @ residual / max(len(rows), 1)
        if not self.shape.harmonics:
            return Noise(covariance[None])
        excess = residual**2 / np.diag(covariance).clip(1e-300) - 1
        waves = 2 * excess.T @ harmonic_values(self.samples.phase[rows], 2) / len(rows)
        # Keep the share of the cycle that is not sampling error (James and Stein).
        chance = 4 * 2 * excess.var(axis=0) / len(rows)
        waves *= (1 - chance / np.sum(waves**2, axis=1).clip(1e-300)).clip(0)[:, None]
        cycle = harmonic_values(np.arange(_SEASONS) / _SEASONS, 2) @ waves.T
        scale = np.sqrt((1 + cycle).clip(0.1))
        return Noise(covariance * scale[:, :, None] * scale[:, None, :])


def _all_moments(terms: Terms, lags: tuple[int, int, int], samples: Samples) -> Moments:
    """Of every row. Their delays are copies, so only some rows' are held at once."""
    rows = samples.rows(lags[0])
    variables = len(map_symbols(samples.size, samples.input_count, *lags))
    chunks = np.array_split(rows, 1 + len(rows) * variables // _VALUES_AT_ONCE)

    def part(rows: Array) -> Moments:
        return Moments.of(terms, map_variables(samples, rows, *lags), samples.states[rows])

    if len(chunks) == 1:
        return part(rows)

    def factorise() -> Array:
        return np.concatenate([part(rows).root for rows in chunks])

    return Moments(
        np.sum([part(rows).gram for rows in chunks], 0), len(rows), len(terms), factorise
    )
