"""Sparse polynomial equations from noisy samples, by maximum likelihood with a price on terms."""

import contextlib
import copy
import math
from dataclasses import replace

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import check_terms
from fieldfit.methods.samples import FOLDS, Samples
from fieldfit.methods.weak_form import sensor_noise, time_scales, weak_moments
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.smoother import Smoother
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import Terms, monomials

# Shares of a tendency's mean square: the least residual assumed, so that no term is kept to mend
# the quadrature; and the most that still counts as rounding.
_FLOOR = 1e-10
_ROUNDING = 1e-8
# Bounds on the work: up to so many coefficients are all fitted at once; of more, a working set.
_ALL_AT_ONCE = 130
_MOST_COLUMNS = 400
_MOST_ENTRIES = 8e6
_NEWCOMERS = 3


class SparseFit:
    """The terms that the samples call for, and fits with those terms.

    Attributes
    ----------
    terms, kept
        All terms up to the degree, about `samples.zero`, and a mask (size, terms) of those found.
    sensor
        Shape (size,): the variance of the sensors' noise, or None if there is too little to matter.
    explains_data
        Whether the sensors' noise, or rounding, is all that the equations leave unexplained.
    """

    def __init__(self, samples: Samples, degree: int) -> None:
        check_terms(math.comb(len(samples.zero) + degree, degree))
        self.samples, self.terms = samples, monomials(len(samples.zero), degree)
        samples.rows(1, least=len(self.terms) + 2)
        used = _first_terms(samples, self.terms)
        thinned, ends, self._stride = _affordable(samples, int(used.sum()))
        try:
            with np.errstate(all="ignore"):
                found, self.explains_data = _search(_Estimate(thinned, ends, self.terms, used))
        except np.linalg.LinAlgError:
            raise DataError(
                "The search for sparse equations diverged. Try sparse=False, or sample faster."
            ) from None
        self.kept, self._inflation = found.kept, found.inflation
        audible = found.sensor > np.maximum(0.1 * found.process, _ROUNDING)
        self.sensor = found.sensor if audible.any() else None
        block = np.repeat(thinned.block[ends], samples.size)
        self._parts = [
            Moments.from_root(rows, len(rows), int(self.kept.sum()))
            for rows in (found.whitened[block == number] for number in range(FOLDS))
        ]

    def fit(self, held_out: int | None) -> Flow:
        """The flow with the terms found, its coefficients fitted without one block of samples."""
        moments = Moments.merged([part for k, part in enumerate(self._parts) if k != held_out])
        coefficients, errors = np.zeros((2, *self.kept.shape))
        coefficients[self.kept] = solve(moments)[0] / self._stride
        errors[self.kept] = np.diag(_inverse(moments.gram[:-1, :-1]))
        errors = np.sqrt(errors.clip(0) * self._inflation[:, None]) / self._stride
        rows = self.samples.rows(1)
        rows = rows[self.samples.block[rows] != held_out]
        tendency = Expansion(self.terms, coefficients, self.samples.zero)
        return replace(Flow.fitted(tendency, self.samples, rows, self.sensor), errors=errors)


class _Estimate:
    """The coefficients, the path and both noises. `improve` rebinds them, so copies are safe."""

    def __init__(self, samples: Samples, ends: Array, terms: Terms, used: Array) -> None:
        self.used = self.kept = used
        self.tendency = Expansion(terms, np.zeros(used.shape), samples.zero)
        self.sensor = sensor_noise(samples)
        scales = time_scales(samples, self.sensor)
        self.power = samples.states.var(axis=0) / scales**2
        self.process, self.cost = self.power, np.inf
        # The extended Bayesian information criterion. Of equally good terms, the lowest wins.
        self.price = np.log(len(ends) * used.size**2) + 0.1 * np.array(list(map(len, terms)))
        # What the fit makes of pure noise is the yardstick for the variances. The signs make the
        # result the same when a variable's sign is changed.
        signs = np.tile(np.copysign(1, samples.states[0]), len(ends))[:, None]
        count = min(32, 1 + 3000 // len(ends))
        self.probes = signs * np.random.default_rng(0).standard_normal((len(signs), count))

        nodes = 3 if scales.min() > 10 else 5 if scales.min() > 2 else 7
        needed = np.union1d(ends - 1, ends)
        self.smoother = Smoother(
            samples.states[needed], samples.inputs[needed], np.searchsorted(needed, ends), nodes
        )
        self.smoother.linearise(self.tendency)
        self.smoother.factorise(self.sensor, 4 * self.power)
        self._move_path(self.smoother.regression(np.zeros_like(used)))

    def settle(self, rounds: int, select: bool = True, forcing: bool | None = None) -> None:
        """Improve until that changes next to nothing, or for so many rounds."""
        for _ in range(rounds):
            if self.improve(select, forcing):
                break

    def improve(self, select: bool, forcing: bool | None = None) -> bool:
        """One round of generalised least squares; whether it changed next to nothing.

        `forcing` says whether there is process noise, once that is to be assumed one way or other.
        """
        self.smoother = smoother = copy.copy(self.smoother)
        floor, used = _FLOOR * self.power, self.used
        if forcing is False:
            self.process = floor
        smoother.linearise(self.tendency)
        cost = smoother.factorise(self.sensor, self.process)
        matrix = smoother.regression(used)
        gram = matrix.T @ matrix
        if not np.isfinite(gram).all():
            raise np.linalg.LinAlgError
        terms, changes, inverse = matrix[:, :-1], matrix[:, -1], _inverse(gram[:-1, :-1])
        whole = solve(Moments(gram, len(matrix), len(inverse), lambda: matrix))[0]
        self.inflation = _correlation_time((changes - terms @ whole).reshape(-1, len(used)))
        target = changes
        if forcing:
            shift = terms @ (inverse @ self._ito_term()[used])
            # A shift as large as the residual would feed on the variance that it adds.
            target = changes - shift / np.sqrt(max(1, 2 * np.mean(shift**2)))
            gram[-1, :-1] = gram[:-1, -1] = target @ terms
            gram[-1, -1] = target @ target

        before, price = self.kept, self.price * self.inflation[:, None]
        self.kept = used.copy()
        if select:
            self.kept[used] = select_terms(gram, price[used], start=before[used])
        chosen = self.kept[used]
        self.whitened = np.column_stack([terms[:, chosen], target])
        both = np.hstack([self.whitened, self.probes])
        weights = solve(Moments.from_root(both, len(both), int(chosen.sum())))
        residuals = np.column_stack([changes, self.probes]) - self.whitened[:, :-1] @ weights.T
        coefficients = np.zeros(used.shape)
        coefficients[self.kept] = weights[0]
        self.tendency = replace(self.tendency, coefficients=coefficients)

        sensor, process = self._move_path(residuals)
        excess = _excess(process)
        # Under sensor noise the plain update only halves a variance that should be zero.
        haste = excess.clip(0.4, 1) ** (self.sensor / (self.sensor + self.process))
        self.process = np.maximum(self.process * excess * haste, floor)
        self.sensor = np.maximum(self.sensor * _excess(sensor), floor / 100)
        if select and used.size > _ALL_AT_ONCE:
            self.used = self._working_set(process[:, :, 0])

        cost += residuals[:, 0] @ residuals[:, 0] + (self.price * self.kept).sum()
        gain, self.cost = self.cost - cost, cost
        return abs(gain) < 0.3 + 1e-4 * len(matrix) and np.array_equal(before, self.kept)

    def _move_path(self, residuals: Array) -> tuple[Array, Array]:
        sensor, process = self.smoother.blame(residuals)
        self.smoother.path = self.smoother.observed - self.sensor * sensor[:, :, 0]
        return sensor, process

    def _ito_term(self) -> Array:
        """Shape (size, terms): what white forcing adds to the normal equations by itself.

        A step's kick is in the states that the step's terms are made of, which hides damping.
        """
        size, width = self.used.shape
        middles = self.smoother.middles
        some = middles[:: len(middles) // 2000 + 1] - self.tendency.origin
        slopes = np.zeros((some.shape[1], width))
        for column, term in enumerate(self.tendency.terms):
            for place, variable in enumerate(term):
                others = list(term[:place] + term[place + 1 :])
                slopes[variable, column] += some[:, others].prod(axis=1).mean()
        white = self.process / (self.process + self.sensor * self.power) / self.inflation**2
        return len(middles) / 2 * white[:, None] * slopes[:size]

    def _working_set(self, pull: Array) -> Array:
        """The kept terms, and those that look most like each equation's residual `pull`."""
        values, used = self.smoother.integrals, self.kept.copy()
        room = int(np.clip((_MOST_COLUMNS - used.sum()) // len(used), 0, _NEWCOMERS))
        power, likeness = np.sum(values**2, axis=0), (pull.T @ values) ** 2
        for row, score in zip(used, likeness, strict=True):
            known = np.sum((np.linalg.qr(values[:, row])[0].T @ values) ** 2, axis=0)
            score = np.where(row, 0, score / np.maximum(power - known, 1e-12 * power + 1e-300))
            row[np.argsort(-score)[:room]] = True
        return used


def _search(estimate: _Estimate) -> tuple[_Estimate, bool]:
    """The estimate once it has settled, and whether it needs no process noise."""
    # Terms are judged only once the path is good: until then weak ones can't be told from noise.
    estimate.settle(8, select=False)
    estimate.settle(16)
    rounding = _ROUNDING * estimate.power
    if (estimate.process < rounding).all():
        return estimate, True
    if (estimate.process < estimate.sensor + rounding).all():
        exact = copy.copy(estimate)
        with contextlib.suppress(np.linalg.LinAlgError):
            exact.settle(5, forcing=False)
            # A likelihood-ratio test of one variance an equation.
            if exact.cost < estimate.cost + 8 + len(exact.kept):
                return exact, True
    estimate.settle(5, forcing=True)
    return estimate, False


def _first_terms(samples: Samples, terms: Terms) -> Array:
    """All terms if they are few, and otherwise a generous choice for each equation alone."""
    if samples.size * len(terms) <= _ALL_AT_ONCE:
        return np.ones((samples.size, len(terms)), bool)
    moments = weak_moments(samples, terms, samples.zero).without(None)
    price, most = 0.03 * moments.count + 8, max(1, _MOST_COLUMNS // samples.size)
    grams = (moments.take(range(len(terms)), [number]).gram for number in range(samples.size))
    return np.array([select_terms(gram, price, moments.count, most=most) for gram in grams])


def _affordable(samples: Samples, columns: int) -> tuple[Samples, Array, int]:
    """Every so many samples, the ends of the steps to fit among those, and that stride."""
    most = max(500, int(_MOST_ENTRIES / samples.size / (columns + 8 * samples.size)))
    stride = 1
    if len(samples) > most and not samples.input_count:
        quickest = time_scales(samples, sensor_noise(samples)).min()
        stride = int(np.clip(quickest / 6, 1, min(len(samples) / most + 1, samples.warmup)))
        rows = samples.tick % stride == 0
        samples = replace(
            samples,
            **{name: getattr(samples, name)[rows] for name in ("states", "inputs", "run", "phase")},
            tick=samples.tick[rows] // stride,
        )
    ends = samples.rows(1)
    # Two unbroken pieces from each block.
    place = np.arange(len(ends)) * 2 * FOLDS % len(ends)
    return samples, ends[place < most], stride


def _excess(noise: Array) -> Array:
    """Shape (size,): the power of the first of `noise` (rows, size, n) over that of the others."""
    power = np.einsum("kin,kin->in", noise, noise)
    return power[:, 0] / power[:, 1:].mean(axis=1)


def _correlation_time(residuals: Array) -> Array:
    """Shape (size,): how many of `residuals` (steps, size) are worth one independent one."""
    steps = len(residuals)
    spectrum = np.abs(np.fft.rfft(residuals, 1 << steps.bit_length(), axis=0)) ** 2
    covariance = np.fft.irfft(spectrum, axis=0)[: steps // 20 + 2]
    correlation = covariance[1:] / covariance[0].clip(1e-300)
    significant = np.minimum.accumulate(correlation) > 3 / np.sqrt(steps)
    return 1 + 2 * np.sum(correlation * significant, axis=0)


def _inverse(gram: Array) -> Array:
    size = np.sqrt(np.diag(gram)).clip(1e-150)
    scale = np.outer(size, size)
    return np.linalg.inv(gram / scale + 1e-13 * np.eye(len(gram))) / scale
