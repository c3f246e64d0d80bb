"""The ways to fit a polynomial flow: by least squares, within bounds, or by evolution."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.differences import Differences, is_kicked
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import check_terms
from fieldfit.methods.samples import FOLDS, Samples
from fieldfit.methods.weak_form import Bumps, bump, sensor_noise, time_scales
from fieldfit.numerics import energy
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.genetic import Genetic, evolve_quadratic
from fieldfit.numerics.moments import FoldMoments, Moments
from fieldfit.numerics.refine import Series, refine
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import Terms, monomials, term_values

# A ridge draws toward decay at this many times the states' own pace, so that directions which the
# data never explore come out stable. Past this strength it acts on the nonlinear terms alone.
_DECAY = 2.0
_MOST_LINEAR_RIDGE = 1e-2
_MOST_CONSERVING_STATES = 30
_BUDGET_STEPS = 30_000
_CASCADE = 3
# Sensor noise, as a share of the states' size, beyond which runs start from a filtered state.
_WORTH_FILTERING = 0.03
# Refinement: how far from the record runs start, and the error beyond which they count less.
_JITTER, _OUTLIER = 0.07, 0.1
_MOST_REFINED = 200
# The price of changing a coefficient by the states' pace, given one independent sample.
_RESTRAINT = 100.0
_WORK = 1e10


@dataclass(frozen=True, eq=False)
class EvolvedFlow(Flow):
    """A flow from the genetic algorithm. `costs` (generations + 1,) are each generation's lowest:
    the mean squared error of the scaled states' tendencies per step."""

    costs: Array | None = None


class FlowFits:
    """Fits of one set of samples, which share their moments. Each gives a tendency."""

    def __init__(self, samples: Samples) -> None:
        self.samples, self.size = samples, samples.size
        self.variables = samples.size + samples.input_count
        self._folds, self._whole = cache(self._fold_moments), cache(self._whole_moments)

    def terms(self, degree: int) -> Terms:
        """All terms up to `degree`."""
        check_terms(math.comb(self.variables + degree, degree))
        return monomials(self.variables, degree)

    def moments(
        self, degree: int, derivative: str, held_out: int | None, centred: bool = True
    ) -> Moments:
        """Of the terms, about the states' mean or else the user's zero, and of the tendencies.

        They are of all the samples' blocks but one, or with None of the whole record.
        """
        if held_out is None and self.samples.cut:
            return self._whole(degree, derivative, centred)
        return self._without(held_out, degree, derivative, centred)

    def _without(self, held_out: int | None, *key: Any) -> Moments:
        moments = self._folds(*key).without(held_out)
        if moments.count < 2:
            raise DataError(
                f"Too few samples: {len(self.samples)} leave none to fit. Give more data."
            )
        return moments

    def _scheme(self, derivative: str) -> Bumps | Differences:
        return Bumps.suiting(self.samples) if derivative == "weak" else self._differences

    @cached_property
    def _differences(self) -> Differences:
        return Differences.suiting(self.samples)

    def _fold_moments(self, degree: int, derivative: str, centred: bool) -> FoldMoments:
        samples, terms = self.samples, self.terms(degree)
        samples.rows(1, least=len(terms) + 1)
        return self._scheme(derivative).folds(terms, samples.zero * (not centred), samples)

    def _whole_moments(self, degree: int, derivative: str, centred: bool) -> Moments:
        scheme, origin = self._scheme(derivative), self.samples.zero * (not centred)
        return self.samples.moments(
            partial(scheme.moments, self.terms(degree), origin), scheme.reach
        )

    @cached_property
    def scales(self) -> Array:
        """Shape (variables,): factors that make the states' sum of squares an energy.

        A field's modes are on one scale already. Other variables get the weights under which the
        record's energy budget comes nearest to having no cubic part, whatever their units.
        """
        samples, weights = self.samples, np.ones(self.size)
        if not samples.reduced and math.comb(self.variables + 2, 2) < min(len(samples) / 4, 600):
            typical = np.median(self.time_scales)
            budget = _energy_budget(samples, int(np.clip(3 * typical, 1, samples.warmup)))
            # Where the budget doesn't decide, faster variables hold less energy, as in a cascade.
            slowness = self.time_scales.clip(typical / 3, 2 * typical)
            imbalance = budget.residual_covariance(solve(budget, 1e-6))
            weights = energy.balancing_weights(imbalance, (slowness / slowness.min()) ** _CASCADE)
        weights /= np.mean(weights * samples.states.var(axis=0))
        return np.r_[np.sqrt(weights), np.ones(samples.input_count)]

    @cached_property
    def sensor(self) -> Array:
        """Shape (size,): an upper estimate of the variance of the sensors' noise."""
        return sensor_noise(self.samples)

    @property
    def noise_level(self) -> float:
        """The size of the sensors' noise, as a share of the states'."""
        return float(np.sqrt(np.mean(self.sensor * self.scales[: self.size] ** 2)))

    @cached_property
    def time_scales(self) -> Array:
        """Shape (size,): the steps in which each state moves by its standard deviation."""
        return time_scales(self.samples, self.sensor)

    @cached_property
    def pace(self) -> float:
        """How far the states move in a step, as a share of their size."""
        shares = self.scales[: self.size] ** 2 * self.samples.states.var(axis=0) / self.size
        return float(np.sqrt(shares @ self.time_scales**-2.0))

    def closed_form(self, degree: int, held_out: int | None) -> Flow:
        """Haupt's equations 8 and 9, in one pass over the samples."""
        terms = self.terms(degree)
        rows = self._differences.rows(self.samples, least=len(terms) + 1)
        if held_out is None:
            moments = self._whole_moments(degree, "finite-difference", True)
        else:
            moments = self.moments(degree, "finite-difference", held_out)
        rows = self.samples.noise_rows(rows, held_out)
        return Flow.fitted(self._expansion(terms, solve(moments)), self.samples, rows + 1)

    def dense(self, degree: int, moments: Moments, ridge: float, conserve: bool) -> Expansion:
        """Least squares on all terms, with a ridge in the scale of the energy."""
        terms, size = self.terms(degree), self.size
        if conserve and degree > 1 and size > _MOST_CONSERVING_STATES:
            raise DataError(
                f"conserve=True takes at most {_MOST_CONSERVING_STATES} states, not {size}. "
                "Ask for fewer modes."
            )
        factors, penalty, prior = self._factors(terms), *self._penalty(terms, ridge)
        both = np.r_[factors, self.scales[:size]]
        gram = moments.gram * np.outer(both, both)
        scaled = Moments(gram, moments.count, len(terms), lambda: moments.root * both)
        found = solve(scaled, penalty, prior)
        if conserve:
            found = energy.solve_conserving(terms, scaled, penalty, found)
        return self._expansion(terms, found * factors / self.scales[:size, None])

    def selected(self, degree: int, moments: Moments, ridge: float, derivative: str) -> Expansion:
        """Least squares on the terms that pay their way, from moments about the user's zero."""
        terms = self.terms(degree)
        coefficients = np.zeros((self.size, len(terms)))
        # Residuals change no faster than the states, so that many rows count as one.
        count = min(moments.count, max(len(self.samples) * self.pace, 30))
        if derivative != "weak" and is_kicked(self.samples):
            count = moments.count  # Each step's kick is new.
        for number, row in enumerate(coefficients):
            gram = moments.take(range(len(terms)), [number]).gram
            kept = np.flatnonzero(select_terms(gram, 2.5 * np.log(count), count))
            own = moments.take(kept, [number])
            row[kept] = solve(own, ridge * own.power)[0]
        return Expansion(terms, coefficients, self.samples.zero)

    def evolved(
        self, degree: int, moments: Moments, ridge: float, settings: Genetic
    ) -> tuple[Expansion, Array]:
        """C from the genetic algorithm, B from C by equation 8, and the history of the cost."""
        terms, linear = self.terms(degree), 1 + self.variables
        others = replace(moments, width=linear)
        regression = solve(others)
        # Equation 9: T4 and T3 are what the linear terms leave of the moments.
        left, count = others.residual_covariance(regression), len(terms) - linear
        t4, t3 = left[:count, :count] + ridge * np.eye(count), left[count:, :count]
        nonlinear, costs = evolve_quadratic(t4, t3, np.diag(left)[count:], settings)
        coefficients = np.hstack([regression[count:] - nonlinear @ regression[:count], nonlinear])
        return self._expansion(terms, coefficients), costs

    def without_growth(self, tendency: Expansion) -> Expansion:
        """A linear flow whose modes hold their size where they would grow, or would fade slowly
        though the record's don't."""
        states, steps = self.samples.states, len(self.samples)
        coefficients, square = tendency.coefficients.copy(), np.s_[:, 1 : 1 + self.size]
        values, vectors = np.linalg.eig(coefficients[square])
        inverse = np.linalg.pinv(vectors)
        early, _, late = (np.std(part @ inverse.T, axis=0) for part in np.array_split(states, 3))
        steady = (values.real > -1 / steps) & (values.imag != 0) & (late > 0.9 * early)
        # With no input to integrate, a still mode that holds its size would only drift.
        most = np.where((values.imag == 0) & (self.variables == self.size), -1, -0.01) / steps
        change = np.where(steady | (values.real > most), most - values.real, 0)
        damping = ((vectors * change) @ inverse).real
        coefficients[square] += damping
        # It acts about where the record ends up, which needn't be the record's mean.
        coefficients[:, 0] -= damping @ states[-steps // 3 :].mean(axis=0)
        return replace(tendency, coefficients=coefficients)

    def refined(
        self, tendency: Expansion, conserve: bool, held_out: int | None, exact: bool = False
    ) -> Expansion:
        """The flow refined on its free runs, in windows that grow to a third of the record.

        Unless its form is `exact`, it also learns to return to the record from nearby.
        """
        samples, terms, scales = self.samples, tendency.terms, self.scales
        factors = scales[: self.size, None] / self._factors(terms)
        scaled = Expansion(terms, tendency.coefficients * factors, tendency.origin * scales)
        series = Series(
            samples.states * scales[: self.size],
            np.roll(samples.inputs, 1, axis=0),
            (samples.age > 0) & (samples.block != held_out),
        )
        lengths = [max(2, min(int(samples.age.max()), len(samples) // 3))]
        while lengths[0] > 6 and (lengths[0] > 8 / self.pace or len(lengths) < 3):
            lengths.insert(0, lengths[0] // 3)
        free = self._strongest(scaled)
        scaled = refine(
            scaled,
            series,
            lengths[:5],
            free=energy.conserving_basis(terms, free) if conserve else free,
            ridge=_RESTRAINT / (len(samples) * self.pace) / self.pace**2,
            fit_starts=exact,
            jitter=0.0 if exact else _JITTER,
            outlier=_OUTLIER + 2 * self.noise_level,
            work=_WORK * (3 if held_out is None else 1),
        )
        return replace(tendency, coefficients=scaled.coefficients / factors)

    def flow(self, tendency: Expansion, derivative: str, held_out: int | None) -> Flow:
        """The tendency with the noise that its errors call for."""
        rows = self.samples.noise_rows(self.samples.rows(1), held_out)
        flow = Flow.fitted(tendency, self.samples, rows)
        # A step's error holds the sensors' variance twice. If that is most of it, it must not
        # be mistaken for kicks, which would drive runs off the attractor.
        covariance = flow.noise.covariance[0]
        shares = 2 * self.sensor / np.diag(covariance).clip(1e-300)
        if derivative != "weak" or np.median(shares) < 0.75:
            return flow
        if self.noise_level > _WORTH_FILTERING:
            return Flow.fitted(tendency, self.samples, rows, self.sensor.clip(1e-12))
        left = np.sqrt((1 - shares).clip(0.01))
        return replace(flow, noise=Noise((covariance * np.outer(left, left))[None]))

    def misfit(self, degree: int, derivative: str, ridge: float) -> float:
        """The mean squared error of held-out tendencies: a hint that costs no run."""
        whole, errors = self._without(None, degree, derivative, True), []
        for block in range(FOLDS):
            rest = self.moments(degree, derivative, block)
            own = replace(whole, gram=whole.gram - rest.gram)
            found = self.dense(degree, rest, ridge, False).coefficients
            errors.append(np.diag(own.residual_covariance(found)) @ self.scales[: self.size] ** 2)
        # A block unlike all others, such as a transient, can't be predicted by any fit.
        return float(np.median(errors))

    def _expansion(self, terms: Terms, coefficients: Array) -> Expansion:
        return Expansion(terms, coefficients, np.zeros(self.variables))

    def _factors(self, terms: Terms) -> Array:
        scales = self.scales.tolist()
        return np.array([math.prod(scales[v] for v in term) for term in terms])

    def _penalty(self, terms: Terms, ridge: float) -> tuple[Array, Array]:
        degrees = np.array([len(term) for term in terms])
        penalty = np.where(degrees > 1, ridge, degrees * min(ridge, _MOST_LINEAR_RIDGE))
        return penalty, -min(_DECAY * self.pace, 1.0) * np.eye(self.size, len(terms), 1)

    def _strongest(self, tendency: Expansion) -> Array:
        """A mask of the linear coefficients, and of the nonlinear that move the most energy."""
        sizes = (
            self.scales * np.r_[self.samples.states.std(axis=0), np.ones(self.samples.input_count)]
        )
        strength = np.outer(sizes[: self.size], [sizes[list(t)].prod() for t in tendency.terms])
        used, nonlinear = tendency.coefficients != 0, np.array([len(t) > 1 for t in tendency.terms])
        ranked = np.sort(strength[used & nonlinear])[-_MOST_REFINED:]
        return used & (~nonlinear | (strength > 0.999 * ranked.min(initial=np.inf)))


def _energy_budget(samples: Samples, width: int) -> Moments:
    """The moments of the quadratic terms and each `d(s²)/dt`, averaged over `width` steps."""
    ends = samples.rows(width)
    ends = ends[:: max(1, width // 6, len(ends) * width // _BUDGET_STEPS)]
    rows = (ends[:, None] - np.arange(width)).ravel()
    before, after = samples.states[rows - 1], samples.states[rows]
    terms = monomials(samples.size + samples.input_count, 2)
    values = term_values(terms, np.hstack([(before + after) / 2, samples.inputs[rows - 1]]))
    values = np.hstack([values, after**2 - before**2]).reshape(len(ends), width, -1)
    return Moments.from_root(bump(width) @ values, len(ends), len(terms))
