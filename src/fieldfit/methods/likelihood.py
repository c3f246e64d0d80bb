"""Maximum likelihood for sparse equations, the path that they take, and both kinds of noise."""

import copy
from dataclasses import replace

import numpy as np

from fieldfit.methods.samples import Samples
from fieldfit.methods.weak_form import time_scales
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.smoother import Smoother
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import Terms

# Up to so many coefficients are all fitted at once; of more, a working set of bounded size.
ALL_AT_ONCE = 130
MOST_COLUMNS = 400
_NEWCOMERS = 3
# The least residual assumed, as a share of a tendency's mean square, so that on clean data no
# term is kept to mend the quadrature.
_FLOOR = 1e-10
# A term with a larger share is never put down to a smooth residual.
_SLIGHT = 1e-6


class Estimate:
    """The likeliest equations so far. Rounds rebind its attributes, so a shallow copy is safe.

    Parameters
    ----------
    samples, ends
        The data, and the ends of the steps to fit.
    terms, used
        All terms, and a mask (size, terms) of those to begin with.
    sensor
        Shape (size,): a first guess at the variance of the sensors' noise.

    Attributes
    ----------
    tendency, kept
        The equations, and a mask of their terms.
    sensor, process, power
        Shape (size,): the variances of the sensors' noise, of a step's kick and of a step's change.
    whitened
        Shape (steps * size, kept + 1): the regression that gave the coefficients.
    inflation
        Shape (size,): how many of its residuals are worth one independent one.
    cost
        Minus twice the log-likelihood, plus the price of the terms.
    """

    def __init__(
        self, samples: Samples, ends: Array, terms: Terms, used: Array, sensor: Array
    ) -> None:
        self.used = self.kept = used
        self.tendency = Expansion(terms, np.zeros(used.shape), samples.zero)
        self.sensor, scales = sensor, time_scales(samples, sensor)
        self.power = samples.states.var(axis=0) / scales**2
        self.process, self.cost = self.power, np.inf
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
        """Improve until that changes next to nothing, or for so many rounds.

        `forcing` says whether there is process noise, once that is to be taken as known. A search
        that diverges raises `LinAlgError`.
        """
        for _ in range(rounds):
            if self._improve(select, forcing):
                break

    def _improve(self, select: bool, forcing: bool | None = None) -> bool:
        """One round of generalised least squares; whether it changed next to nothing."""
        self.smoother = smoother = copy.copy(self.smoother)
        used = self.used
        if forcing is False:
            self.process = _FLOOR * self.power
        smoother.linearise(self.tendency)
        cost = smoother.factorise(self.sensor, self.process)
        matrix = smoother.regression(used)
        gram = matrix.T @ matrix
        if not np.isfinite(gram).all():
            raise np.linalg.LinAlgError
        terms, changes, inverse = matrix[:, :-1], matrix[:, -1], invert(gram[:-1, :-1])
        whole = solve(Moments(gram, len(matrix), len(inverse), lambda: matrix))[0]
        left = (changes - terms @ whole).reshape(-1, len(used))
        self.inflation = _correlation_time(left)
        target = changes
        if forcing:
            shift = terms @ (inverse @ self._ito_term()[used])
            # A shift as large as the residual would feed on the variance that it adds.
            target = changes - shift / np.sqrt(max(1, 2 * np.mean(shift**2)))
            gram[-1, :-1] = gram[:-1, -1] = target @ terms
            gram[-1, -1] = target @ target

        before, price = self.kept, self._price()
        self.kept = used.copy()
        if select:
            # A smooth residual, such as a simulator's truncation error, has a part that looks
            # like terms, and that part can be the larger one.
            total = np.sum(changes.reshape(left.shape) ** 2, axis=0)
            bias = np.minimum(1000 * np.sum(left**2, axis=0), _SLIGHT * total)
            bar = price * self.inflation[:, None] + (bias * (1 - 1 / self.inflation))[:, None]
            self.kept[used] = select_terms(gram, bar[used], start=before[used])
        chosen = self.kept[used]
        self.whitened = np.column_stack([terms[:, chosen], target])
        both = np.hstack([self.whitened, self.probes])
        weights = solve(Moments.from_root(both, len(both), int(chosen.sum())))
        residuals = np.column_stack([changes, self.probes]) - self.whitened[:, :-1] @ weights.T
        coefficients = np.zeros(used.shape)
        coefficients[self.kept] = weights[0]
        self.tendency = replace(self.tendency, coefficients=coefficients)

        sensor, process = self._move_path(residuals)
        self._rescale(_excess(sensor), _excess(process))
        if select and used.size > ALL_AT_ONCE:
            self.used = self._working_set(process[:, :, 0])

        cost += residuals[:, 0] @ residuals[:, 0] + (price * self.kept).sum()
        gain, self.cost = self.cost - cost, cost
        return abs(gain) < 0.3 + 1e-4 * len(matrix) and np.array_equal(before, self.kept)

    def _rescale(self, sensor: Array, process: Array) -> None:
        """Move each variance by the excess (size,) of the noise found over the noise expected."""
        # Under sensor noise the plain update only halves a variance that should be zero.
        haste = process.clip(0.4, 1) ** (self.sensor / (self.sensor + self.process))
        self.process = np.maximum(self.process * process * haste, _FLOOR * self.power)
        # A variance far below the other has no effect, and so would be slow to grow back.
        least = np.where(process < 0.5, np.minimum(self.sensor, self.process), 0)
        self.sensor = np.maximum(self.sensor * sensor, np.maximum(least, self.process / 30))

    def _price(self) -> Array:
        """Shape (size, terms): the extended Bayesian information criterion's, or more.

        The less noise, the less likely it is that a true coefficient is barely visible in it.
        """
        clarity = 1 / (self.sensor + self.process / self.power)
        odds = len(self.smoother.ends) * self.used.size * np.maximum(self.used.size, clarity)
        # Of terms that are about as good, the one of lowest degree wins.
        return np.log(odds)[:, None] + [len(term) - 1 for term in self.tendency.terms]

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
        room = int(np.clip((MOST_COLUMNS - used.sum()) // len(used), 0, _NEWCOMERS))
        power, likeness = np.sum(values**2, axis=0), (pull.T @ values) ** 2
        for row, score in zip(used, likeness, strict=True):
            known = np.sum((np.linalg.qr(values[:, row])[0].T @ values) ** 2, axis=0)
            score = np.where(row, 0, score / np.maximum(power - known, 1e-12 * power + 1e-300))
            row[np.argsort(-score)[:room]] = True
        return used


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


def invert(gram: Array) -> Array:
    """The inverse of a Gram matrix, large but finite where its columns are dependent."""
    size = np.sqrt(np.diag(gram)).clip(1e-150)
    scale = np.outer(size, size)
    return np.linalg.inv(gram / scale + 1e-13 * np.eye(len(gram))) / scale
