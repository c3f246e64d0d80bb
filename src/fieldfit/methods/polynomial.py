"""Polynomial differential equations (Haupt's equations 6 to 9): the settings and their search."""

import functools
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

from fieldfit.errors import DataError
from fieldfit.methods.differences import is_rough
from fieldfit.methods.flow import Flow
from fieldfit.methods.flow_fits import EvolvedFlow, FlowFits
from fieldfit.methods.interface import Candidate, Complexity, Contest, check_counts
from fieldfit.methods.samples import Samples
from fieldfit.methods.sparse_flow import SparseFit
from fieldfit.methods.stability import check_attractor, check_long_run, is_growing
from fieldfit.numerics.genetic import Genetic

WEAK, DIFFERENCES = "weak", "finite-difference"

_RIDGES = (1e-8, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
# The ridge at which a conserving fit is damped enough for refinement to start from, as a rule.
_SAFE_RIDGE = 1e-2
_MOST_MODES = 25
_MOST_EVOLVED_MODES = 5
_MOST_SEARCHED_TERMS = 700
# Nonlinear terms show promise if they leave at most this share of the linear fit's misfit.
_PROMISE = 0.8


@dataclass(frozen=True)
class Polynomial:
    """`ds/dt = c + B s + C(s, s) + noise`, with any inputs among the variables.

    Settings that are left out are chosen by held-out free runs. With `sparse`, `ridge`,
    `derivative` and `refine` given there is no search, and `ridge=0, sparse=False,
    derivative="finite-difference", refine=False` is Haupt's closed form.

    Parameters
    ----------
    modes
        The number of EOFs; False models the variables as they are.
    degree
        The highest degree of the terms. If no such model holds up, a search returns one of a
        lower degree, and the model's summary says so.
    solver
        "least-squares", or "genetic" or a `Genetic` for Haupt's algorithm, with no other search.
    sparse
        Whether to keep only the terms that the data call for.
    ridge
        The penalty on the coefficients of the scaled states.
    derivative
        "weak" averages both sides of the equations over windows, which suits noisy sensors.
        "finite-difference" suits clean records, and those driven by noise.
    refine
        Whether to go on to lower the error of free runs.
    conserve
        Whether the quadratic terms conserve an energy. With `degree=1`, whether no mode may grow.
    """

    modes: int | bool | None = None
    degree: int = 2
    solver: Literal["least-squares", "genetic"] | Genetic = "least-squares"
    sparse: bool | None = None
    ridge: float | None = None
    derivative: str | None = None
    refine: bool | None = None
    conserve: bool | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1, degree=1)
        ridge: Any = 0 if self.ridge is None else self.ridge
        is_number = isinstance(ridge, Real) and not isinstance(ridge, bool)
        self._require("ridge", is_number and 0 <= ridge < math.inf, "a number of at least 0")
        self._require("degree", self.degree is not None, "a whole number of at least 1")
        known = isinstance(self.solver, Genetic) or self.solver in ("least-squares", "genetic")
        self._require("solver", known, '"least-squares", "genetic" or a Genetic(...)')
        known = self.derivative in (None, WEAK, DIFFERENCES)
        self._require("derivative", known, f'"{WEAK}" or "{DIFFERENCES}"')
        for name in ("sparse", "refine", "conserve"):
            self._require(name, getattr(self, name) in (None, True, False), "True or False")
        evolves = self.solver != "least-squares"
        if bool(self.sparse) + bool(self.conserve) + evolves > 1:
            raise DataError(
                "sparse=True, conserve=True and the genetic solver exclude each other. Keep one."
            )
        self._require("degree", self.degree > 1 or not evolves, "at least 2, for genes to evolve")

    def _require(self, name: str, valid: bool, wanted: str) -> None:
        if not valid:
            raise DataError(f"Polynomial({name}={getattr(self, name)!r}): give {wanted}.")

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Enter the one candidate that the settings describe, or search."""
        given, most = self, _MOST_MODES
        if self.solver != "least-squares":
            given = _filled(self, sparse=False, ridge=0.0, derivative=DIFFERENCES, refine=False)
            most = _MOST_EVOLVED_MODES
        sizes = samples.mode_counts(self.modes, most)
        room = min(len(samples) / 4, _MOST_SEARCHED_TERMS)
        extra = samples.input_count + self.degree
        sizes = sizes[:1] + [n for n in sizes[1:] if math.comb(n + extra, self.degree) <= room]
        if None in (given.sparse, given.ridge, given.derivative, given.refine):
            _search(given, samples, sizes, contest)
            return
        for size in sizes:
            contest.enter(_Family(given, samples.leading(size)).candidate())


def _filled(settings: Polynomial, **values: Any) -> Polynomial:
    """The settings, with `values` for those that are left out."""
    return replace(settings, **{k: v for k, v in values.items() if getattr(settings, k) is None})


class _Family:
    """The candidates with one number of states. No choice overrides a setting that was given."""

    def __init__(self, given: Polynomial, samples: Samples) -> None:
        self.given = replace(given, modes=samples.modes_setting(samples.size))
        self.samples, self.fits = samples, FlowFits(samples)
        self.scores: dict[Polynomial, float] = {}

    @functools.cached_property
    def sparse_fit(self) -> SparseFit:
        return SparseFit(self.samples, self.given.degree)

    def settings(self, degree: int | None = None, **choices: Any) -> Polynomial:
        given = replace(self.given, degree=degree or self.given.degree)
        if given.sparse:
            choices["conserve"] = False
        plain = {"sparse": False, "ridge": 0.0, "derivative": WEAK, "refine": False}
        return _filled(given, **(plain | {"conserve": False} | choices))

    def candidate(self, settings: Polynomial | None = None, vetted: bool = False) -> Candidate:
        """If `vetted`, its fit to all samples must stay on an attractor like the data's."""
        settings = settings or self.settings()
        if settings.solver != "least-squares":
            solver = settings.solver if isinstance(settings.solver, Genetic) else Genetic()
            genes = self.fits.size * (
                len(self.fits.terms(settings.degree)) - self.fits.variables - 1
            )
            settings = replace(settings, solver=solver.resolved(genes))

        def fit(held_out: int | None) -> Flow:
            flow = self.fit(settings, held_out)
            if vetted and held_out is None:
                fragile = settings.degree > 1 and not settings.sparse
                check_attractor(flow, self.samples, stress=fragile)
            return flow

        remark, kind = "", Complexity.SPARSE if settings.sparse else Complexity.NONLINEAR
        if settings.degree < self.given.degree:
            name = "linear" if settings.degree == 1 else "quadratic"
            remark = (
                f"No model of degree {self.given.degree} both held up in long runs and clearly "
                f"beat this {name} one."
            )
        if settings.degree > 2 and not settings.sparse:
            kind = Complexity.HIGH_ORDER
        return Candidate(settings, kind if settings.degree > 1 else Complexity.LINEAR, fit, remark)

    def fit(self, settings: Polynomial, held_out: int | None) -> Flow:
        fits, degree, derivative = self.fits, settings.degree, str(settings.derivative)
        ridge, conserve, costs = settings.ridge or 0.0, bool(settings.conserve), None
        if settings.sparse and derivative == WEAK and not ridge and degree == self.given.degree:
            flow = self.sparse_fit.fit(held_out)
            if not settings.refine:
                return flow
            tendency = flow.tendency
        elif settings.sparse:
            tendency = fits.selected(
                degree, fits.moments(degree, derivative, held_out, False), ridge
            )
        elif isinstance(settings.solver, Genetic):
            moments = fits.moments(degree, derivative, held_out)
            tendency, costs = fits.evolved(degree, moments, ridge, settings.solver)
        elif derivative == DIFFERENCES and not (ridge or conserve or settings.refine):
            return fits.closed_form(degree, held_out)
        else:
            tendency = fits.dense(
                degree, fits.moments(degree, derivative, held_out), ridge, conserve
            )
        if settings.refine:
            tendency = fits.refined(tendency, conserve, held_out)
        if conserve and degree == 1:
            tendency = fits.without_growth(tendency)
        flow = fits.flow(tendency, held_out)
        return flow if costs is None else EvolvedFlow(flow.tendency, flow.noise, costs=costs)

    def score(self, contest: Contest, vetted: bool = True, **choices: Any) -> float:
        settings = self.settings(**choices)
        if settings not in self.scores:
            self.scores[settings] = contest.score(self.candidate(settings, vetted))
        return self.scores[settings]

    def best(self, **wanted: Any) -> Polynomial | None:
        """The settings of lowest score among those that have the `wanted` values."""
        fitting = (s for s in self.scores if all(getattr(s, k) == v for k, v in wanted.items()))
        return min(fitting, key=self.scores.__getitem__, default=None)

    def is_solved(self) -> bool:
        """Whether sparse equations explain the data down to the noise, and hold up."""
        try:
            if not self.sparse_fit.explains_data:
                return False
            check_long_run(self.sparse_fit.fit(None), self.samples)
        except DataError:
            return False
        return True

    def shows_promise(self, derivative: str) -> bool:
        """Whether nonlinear terms predict held-out tendencies clearly better than linear ones."""
        try:
            misfits = [self.fits.misfit(self.given.degree, derivative, r) for r in _RIDGES[::2]]
            return min(misfits) < _PROMISE * self.fits.misfit(1, derivative, 0.0)
        except DataError:
            return False


def _search(given: Polynomial, samples: Samples, sizes: list[int], contest: Contest) -> None:
    """Cheap candidates first, and costly ones only where those show promise."""
    has_rivals, rough = contest.best < math.inf, is_rough(samples)
    # Noise in the sensors and noise in the forcing both make a record rough. Runs tell which.
    derivatives = [given.derivative] if given.derivative else [WEAK, DIFFERENCES][: 1 + rough]
    families = [_Family(given, samples.leading(size)) for size in sizes]
    family = families[0] if len(sizes) == 1 else _best_size(families, derivatives, contest)
    promising = given.degree > 1 and any(map(family.shows_promise, derivatives))
    if has_rivals and rough and not promising:
        return

    if given.sparse is not False and not given.conserve and (given.sparse or not samples.reduced):
        if family.is_solved():
            family.score(contest, vetted=False, sparse=True)
            if family.best() == _exact(family) and min(family.scores.values()) < math.inf:
                return
        family.score(contest, vetted=not given.sparse, sparse=True)

    for derivative in derivatives:
        family.score(contest, False, degree=1, derivative=derivative, conserve=True)
        if is_growing(samples):
            family.score(contest, False, degree=1, derivative=derivative)
    linear = family.best(degree=1)
    assert linear is not None
    if not rough or samples.input_count:
        family.score(
            contest,
            degree=1,
            derivative=linear.derivative,
            ridge=_SAFE_RIDGE,
            conserve=True,
            refine=True,
        )

    if given.degree == 1 or given.sparse:
        return
    for degree in sorted({2, given.degree}):
        for derivative in derivatives:
            for conserve in (True, False) if degree == 2 else (False,):
                for ridge in _RIDGES if promising else _RIDGES[-3:]:
                    choices = {"ridge": ridge, "derivative": derivative, "conserve": conserve}
                    family.score(contest, degree=degree, **choices)
    if (promising or not rough) and given.refine is None:
        _refine_leaders(family, contest)


def _exact(family: _Family) -> Polynomial:
    return replace(family.settings(sparse=True), ridge=0.0, derivative=WEAK)


def _best_size(families: list[_Family], derivatives: list[str], contest: Contest) -> _Family:
    """The family whose first candidates do best. More modes are tried while they help."""
    lowest: list[float] = []
    for family in families:
        derivative = derivatives[-1]
        family.score(contest, False, degree=1, derivative=derivative, conserve=True)
        promising = family.given.degree > 1 and family.shows_promise(derivative)
        for ridge in (1e-5, _SAFE_RIDGE) if promising else ():
            family.score(contest, ridge=ridge, derivative=derivative, conserve=True)
        lowest.append(min(family.scores.values()))
        if len(lowest) > 5 and min(lowest[-2:]) > 0.97 * min(lowest[:-2]):
            break
    return next(f for f, low in zip(families, lowest, strict=False) if low <= 1.03 * min(lowest))


def _refine_leaders(family: _Family, contest: Contest) -> None:
    """Refine the best free fit, the best conserving one, and one that is safely damped."""
    degree = family.given.degree
    for leader in (family.best(degree=2, conserve=True),):
        if leader is not None:
            family.score(contest, **vars(leader) | {"refine": True})
    family.score(contest, degree=2, ridge=_SAFE_RIDGE, conserve=True, refine=True)
