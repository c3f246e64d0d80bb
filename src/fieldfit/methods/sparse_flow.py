"""Sparse polynomial equations from noisy samples, by maximum likelihood with a price on terms."""

import contextlib
import copy
import math
from dataclasses import replace

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import check_terms
from fieldfit.methods.likelihood import ALL_AT_ONCE, MOST_COLUMNS, Estimate, invert
from fieldfit.methods.samples import FOLDS, Samples
from fieldfit.methods.stability import check_long_run
from fieldfit.methods.weak_form import Bumps, sensor_noise, time_scales
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import Terms, monomials

# A residual with this share of a tendency's mean square is rounding.
_ROUNDING = 1e-6
# Sensors with this variance are as good as perfect.
_SILENT = 1e-10
# Samples with a larger share of noise in their variance can't show that nothing else is there.
_NOISIEST = 0.25
# The regression matrix is kept to about this size, which bounds the work.
_MOST_ENTRIES = 8e6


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
        with np.errstate(all="ignore"):
            found, self.explains_data = _search(thinned, ends, self.terms, used)
        self.kept, self._inflation = found.kept, found.inflation
        audible = found.sensor > 0.1 * found.process + 100 * _SILENT
        self.sensor = np.where(audible, found.sensor, _SILENT) if audible.any() else None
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
        covariance = invert(moments.gram[:-1, :-1])
        errors[self.kept] = np.diag(covariance)
        errors = np.sqrt(errors.clip(0) * self._inflation[:, None]) / self._stride
        rows = self.samples.noise_rows(self.samples.rows(1), held_out)
        tendency = Expansion(self.terms, coefficients, self.samples.zero)
        flow = Flow.fitted(tendency, self.samples, rows, self.sensor, not self.explains_data)
        flow = replace(flow, errors=errors)
        if held_out is None and self.explains_data and self.sensor is not None and errors.any():
            return self._steadied(flow, covariance / self._stride**2)
        return flow

    def _steadied(self, flow: Flow, covariance: Array) -> Flow:
        """The flow, or if it escapes in a long run, one within its errors that doesn't.

        An attractor may lie so near the edge of its basin that the errors decide whether it exists.
        """

        def moved(shift: Array) -> Flow:
            coefficients = flow.tendency.coefficients.copy()
            coefficients[self.kept] += shift
            return replace(flow, tendency=replace(flow.tendency, coefficients=coefficients))

        if _holds(flow, self.samples):
            return flow
        draws = np.random.default_rng(0).multivariate_normal(
            np.zeros(len(covariance)), covariance, 4, check_valid="ignore"
        )
        for shift in (sign * draw for draw in draws for sign in (1, -1)):
            # It must hold halfway too, so that it isn't on the very edge.
            if all(_holds(moved(share * shift), self.samples) for share in (0.5, 1)):
                return moved(shift)
        return flow


def _holds(flow: Flow, samples: Samples) -> bool:
    try:
        check_long_run(flow, samples)
    except DataError:
        return False
    return True


def _search(samples: Samples, ends: Array, terms: Terms, used: Array) -> tuple[Estimate, bool]:
    """The best estimate, and whether it explains the data."""
    rough, spread = sensor_noise(samples), samples.states.var(axis=0)
    # If the noise swallows the signal, trust the sensors: then the path can't wander off.
    for sensor in (rough, _SILENT * rough):
        with contextlib.suppress(np.linalg.LinAlgError):
            found, exact = _settle(Estimate(samples, ends, terms, used, sensor))
            if (found.sensor < 1.2 * spread).all():
                return found, exact and bool(np.median(found.sensor / spread) < _NOISIEST)
    raise DataError("The search for sparse equations diverged. Try sparse=False, or sample faster.")


def _settle(estimate: Estimate) -> tuple[Estimate, bool]:
    """The estimate once it has settled, and whether it needs no process noise."""
    # Terms are judged only once the path is good: until then weak ones can't be told from noise.
    estimate.settle(8, select=False)
    estimate.settle(16)
    rounding = _ROUNDING * estimate.power
    if (estimate.process < rounding).all() and (estimate.sensor < rounding).all():
        return estimate, True
    if (estimate.process < estimate.sensor + rounding).all():
        exact = copy.copy(estimate)
        with contextlib.suppress(np.linalg.LinAlgError):
            exact.settle(5, forcing=False)
            # A likelihood-ratio test of one variance an equation.
            if exact.cost < estimate.cost + 8 + len(exact.kept):
                return exact, True
    estimate.settle(5, forcing=True)
    return estimate, bool((estimate.process < rounding).all())


def _first_terms(samples: Samples, terms: Terms) -> Array:
    """All terms if they are few, and otherwise a generous choice for each equation alone."""
    if samples.size * len(terms) <= ALL_AT_ONCE:
        return np.ones((samples.size, len(terms)), bool)
    moments = Bumps.suiting(samples).moments(terms, samples.zero, samples)
    price, most = 0.03 * moments.count + 8, max(1, MOST_COLUMNS // samples.size)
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
