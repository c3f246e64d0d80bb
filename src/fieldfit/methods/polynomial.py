"""Polynomial differential equations (Haupt's equations 6 to 9): the settings and their search."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

from fieldfit.errors import DataError
from fieldfit.methods.differences import is_rough, rough_states
from fieldfit.methods.flow import Flow
from fieldfit.methods.flow_fits import EvolvedFlow, FlowFits
from fieldfit.methods.interface import Candidate, Complexity, Contest, check_counts, check_terms
from fieldfit.methods.samples import Samples
from fieldfit.methods.sparse_flow import SparseFit
from fieldfit.methods.stability import check_attractor, check_long_run, is_growing
from fieldfit.numerics.genetic import Genetic

WEAK, DIFFERENCES = "weak", "finite-difference"

_RIDGES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-8)
# The ridge at which a conserving fit is damped enough for refinement to start from, as a rule.
_SAFE_RIDGE = 1e-2
_MOST_MODES = 25
_MOST_EVOLVED_MODES = 5
_MOST_SEARCHED_TERMS = 700
# Nonlinear terms show promise if they leave at most this share of the linear fit's misfit.
_PROMISE = 0.8
# Refinement isn't tried when another method's error is this many times lower.
_HOPE = 3.0
_CLOSE = 1.2
_ROUNDING = 1e-9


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
        check_terms(math.comb(sizes[0] + extra, self.degree))
        families = [_Family(given, samples.leading(size), contest) for size in sizes]
        if None in (given.sparse, given.ridge, given.derivative, given.refine):
            _search(families, is_rough(samples.leading(sizes[len(sizes) // 3])))
            return
        for family in families:
            contest.enter(family.candidate(family.settings()))


def _filled(settings: Polynomial, **values: Any) -> Polynomial:
    """The settings, with `values` for those that are left out."""
    return replace(settings, **{k: v for k, v in values.items() if getattr(settings, k) is None})


class _Family:
    """The candidates with one number of states. No choice overrides a setting that was given."""

    def __init__(self, given: Polynomial, samples: Samples, contest: Contest) -> None:
        self.given = replace(given, modes=samples.modes_setting(samples.size))
        self.samples, self.contest, self.fits = samples, contest, FlowFits(samples)
        self.scores: dict[Polynomial, float] = {}
        self.sparse_fit = functools.cache(functools.partial(SparseFit, samples))
        self.vetted_fit = functools.cache(self._vetted_fit)
        # Set once the data are known to be nonlinear, if no other method is in the contest.
        self.favours_nonlinear = False

    def settings(self, degree: int | None = None, **choices: Any) -> Polynomial:
        settings = replace(self.given, degree=degree or self.given.degree)
        if settings.solver != "least-squares":
            solver = settings.solver if isinstance(settings.solver, Genetic) else Genetic()
            nonlinear = len(self.fits.terms(settings.degree)) - self.fits.variables - 1
            settings = replace(settings, solver=solver.resolved(self.fits.size * nonlinear))
        plain = {"sparse": False, "ridge": 0.0, "derivative": WEAK, "refine": False}
        return _filled(settings, **(plain | {"conserve": False} | choices))

    def candidate(self, settings: Polynomial, vetted: bool = False) -> Candidate:
        """If `vetted`, its fit to all samples must stay on an attractor like the data's."""

        def fit(held_out: int | None) -> Flow:
            if held_out is None and self.is_outranked(settings):
                kind = "nonlinear" if settings.degree == 1 else "conserving"
                raise DataError(f"a {kind} model did about as well, and held up")
            if held_out is None and vetted:
                return self.vetted_fit(settings)
            return self.fit(settings, held_out)

        remark = ""
        if settings.degree < self.given.degree:
            remark = (
                f"No model of degree {self.given.degree} both held up in long runs and clearly "
                f"beat this {'linear' if settings.degree == 1 else 'quadratic'} one."
            )
        kind = Complexity.NONLINEAR if settings.degree == 2 else Complexity.HIGH_ORDER
        # What sparse equations leave of a smooth record is their own error, and earns no favour.
        if settings.sparse and (not vetted or rough_states(self.samples).any()):
            kind = Complexity.SPARSE
        return Candidate(settings, kind if settings.degree > 1 else Complexity.LINEAR, fit, remark)

    def fit(self, settings: Polynomial, held_out: int | None) -> Flow:
        fits, degree, derivative = self.fits, settings.degree, str(settings.derivative)
        ridge, conserve = settings.ridge or 0.0, bool(settings.conserve)
        costs = None
        moments = functools.partial(fits.moments, degree, derivative, held_out)
        if _is_likelihood_fit(settings):
            flow = self.sparse_fit(degree).fit(held_out)
            if not settings.refine:
                return flow
            tendency = flow.tendency
            if self.sparse_fit(degree).explains_data:
                # The sensors' noise is known, and must not be measured again as kicks.
                tendency = fits.refined(tendency, False, held_out, exact=True)
                return replace(flow, tendency=tendency, errors=None)
        elif settings.sparse:
            tendency = fits.selected(degree, moments(centred=False), ridge, derivative)
        elif isinstance(settings.solver, Genetic):
            tendency, costs = fits.evolved(degree, moments(), ridge, settings.solver)
        elif derivative == DIFFERENCES and not (ridge or conserve or settings.refine):
            return fits.closed_form(degree, held_out)
        else:
            tendency = fits.dense(degree, moments(), ridge, conserve)
        if settings.refine:
            tendency = fits.refined(tendency, conserve, held_out)
        if conserve and degree == 1:
            tendency = fits.without_growth(tendency)
        flow = fits.flow(tendency, derivative, held_out)
        return flow if costs is None else EvolvedFlow(**vars(flow), costs=costs)

    def _vetted_fit(self, settings: Polynomial) -> Flow:
        flow = self.fit(settings, None)
        check_attractor(flow, self.samples)
        return flow

    def is_outranked(self, settings: Polynomial) -> bool:
        """Whether a better kind of model comes close and holds up.

        A linear model can follow a cycle but has no attractor, and a dense nonlinear one that
        doesn't conserve can escape from its own.
        """
        linear = settings.degree == 1
        yields = self.favours_nonlinear if linear else not (settings.sparse or settings.conserve)
        if not yields:
            return False
        for other in sorted(self.scores, key=self.scores.__getitem__):
            better = other.degree > 1 and (linear or other.conserve)
            if better and self.scores[other] < _CLOSE * self.scores[settings]:
                with contextlib.suppress(DataError):
                    self.vetted_fit(other)
                    return True
        return False

    def score(self, vetted: bool = True, **choices: Any) -> float:
        """Enter the candidate with these choices, once."""
        settings = self.settings(**choices)
        if settings not in self.scores:
            self.scores[settings] = self.contest.score(self.candidate(settings, vetted))
        return self.scores[settings]

    def score_linear(self, derivatives: list[str], **choices: Any) -> float:
        """Enter linear candidates. That of the first derivative is the last resort: not vetted."""
        return min(
            self.score(derivative != derivatives[0], degree=1, derivative=derivative, **choices)
            for derivative in derivatives
        )

    def is_solved(self) -> bool:
        """Whether sparse equations explain the data down to the noise, and hold up."""
        if not _is_likelihood_fit(self.settings(sparse=True)):
            return False
        try:
            found = self.sparse_fit(self.given.degree)
            if found.explains_data:
                check_long_run(found.fit(None), self.samples)
        except DataError:
            return False
        return found.explains_data

    def is_linear(self, derivative: str) -> bool:
        """Whether linear terms predict held-out tendencies down to rounding."""
        try:
            return self.fits.misfit(1, derivative, 0.0) < _ROUNDING * self.fits.pace**2
        except DataError:
            return False

    def shows_promise(self, derivative: str) -> bool:
        """Whether nonlinear terms predict held-out tendencies clearly better than linear ones."""
        try:
            bar = _PROMISE * self.fits.misfit(1, derivative, 0.0)
            degree = self.given.degree
            if any(self.fits.misfit(degree, derivative, r) < bar for r in _RIDGES[1::2]):
                return True
            # One clean transient yields only to the least ridge, if no sparse fit may find it.
            dense = self.given.sparse is False
            return dense and self.fits.misfit(degree, derivative, _RIDGES[-1]) < 0.1 * bar
        except DataError:
            return False


def _is_likelihood_fit(settings: Polynomial) -> bool:
    return bool(settings.sparse) and settings.derivative == WEAK and not settings.ridge


def _search(families: list[_Family], rough: bool) -> None:
    """Cheap candidates first, and costly ones only where those show promise."""
    family = families[0]
    given, samples, rival = family.given, family.samples, family.contest.best
    if given.sparse:
        if len(families) == 1 and family.is_solved():
            family.score(vetted=False)
            return
        # With a ridge there is no Itô correction, and the weak form hides a noisy system's damping.
        kinds = [WEAK, DIFFERENCES] if rough and given.ridge else [WEAK]
        for family, degree, kind in itertools.product(families, sorted({1, given.degree}), kinds):
            family.score(vetted=False, degree=degree, derivative=kind)
        return

    # Noise in the sensors and noise in the forcing both make a record rough. Runs tell which.
    derivatives = [given.derivative] if given.derivative else [DIFFERENCES, WEAK][not rough :]
    if not given.derivative and samples.age.max() < 2:
        derivatives = [DIFFERENCES]  # Pairs of samples have no room for a bump.
    # Other methods do as well on a linear record, unless it is a cycle to follow for a long time.
    if rival < math.inf and (rough or 20 * family.contest.horizon < len(samples)):
        probes = itertools.product(families[2::3] or families[-1:], derivatives)
        if not any(family.shows_promise(derivative) for family, derivative in probes):
            return
    if len(families) > 1:
        family = _best_size(families, derivatives)
    elif given.sparse is None and not given.conserve and family.is_solved():
        family.score(vetted=False, sparse=True)
        return

    promising = any(map(family.shows_promise, derivatives))
    family.favours_nonlinear = promising and rival == math.inf
    refining = given.refine is not False and (promising or not rough)
    if is_growing(samples) or family.is_linear(derivatives[0]):
        for derivative in derivatives:
            family.score_linear([derivative])
            if given.conserve and given.degree > 1:
                # A linear model that conserves can't grow, but a quadratic one can.
                family.score(vetted=False, degree=2, derivative=derivative)
    if rough or not refining:
        family.score_linear(derivatives, conserve=True)
    if len(families) == 1 and given.sparse is None and not given.conserve:
        family.score(sparse=True)
    ridges = (_SAFE_RIDGE, 1e-5) if given.refine else _RIDGES if promising else _RIDGES[:3]
    for degree, derivative in itertools.product({2, given.degree}, derivatives):
        for conserve, ridge in itertools.product((degree == 2, False), ridges):
            if degree <= given.degree:
                family.score(degree=degree, ridge=ridge, derivative=derivative, conserve=conserve)
    if refining and min(family.scores.values(), default=0) <= _HOPE * rival:
        _refine(family)


def _best_size(families: list[_Family], derivatives: list[str]) -> _Family:
    """The smallest family whose first candidates do about best. It grows while that helps."""
    lowest: list[float] = []
    for family in families:
        family.score_linear(derivatives, conserve=True)
        promising = list(filter(family.shows_promise, derivatives))
        for derivative, ridge in itertools.product(promising, _RIDGES[2::2]):
            family.score(ridge=ridge, derivative=derivative, conserve=True)
        lowest.append(min(family.scores.values()))
        # A chaotic field can show no skill at all until it has most of its modes.
        hopeful = min(lowest) > 0.1 and (promising or len(lowest) < 9)
        if len(lowest) > 4 and not hopeful and min(lowest[-2:]) > 0.97 * min(lowest[:-2]):
            break
    return next(f for f, low in zip(families, lowest, strict=False) if low <= 1.03 * min(lowest))


def _refine(family: _Family) -> None:
    """Refine a linear fit, a conserving one that is safely damped, and the best so far."""
    scores, degree = family.scores, family.given.degree
    derivative = min(scores, key=scores.__getitem__, default=family.settings()).derivative
    safe: dict[str, Any] = {
        "ridge": _SAFE_RIDGE,
        "derivative": derivative,
        "conserve": True,
        "refine": True,
    }
    if family.score(False, degree=1, **safe) > 0.9:
        family.score_linear([str(derivative)], conserve=True)
    if degree == 1:
        return
    # Refinement seldom saves a fit that can blow up, so such a fit needs a clear lead.
    leader = min(
        (settings for settings in scores if settings.degree > 1),
        key=lambda settings: scores[settings] * (1 if settings.conserve else 2),
    )
    family.score(degree=2, **safe)
    family.score(**vars(leader) | {"refine": True})
