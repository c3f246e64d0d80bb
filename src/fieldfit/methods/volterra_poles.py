"""Poles and delays by variable projection: those whose least-squares fit leaves the least."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy

from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_design import Experiment, Structure
from fieldfit.methods.volterra_fit import Regression
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.filters import repeated, state_count

Poles = tuple[complex, ...]

_ROWS = 2500
_COMPONENTS = 6
# In steps. A pole this fast is a plain delay.
_SHORTEST = 0.15
# Enough to keep the normal equations sound, and to stop poles from cancelling one another.
_RIDGE = 1e-9
# The multiplications that one refinement may spend.
_EFFORT = 1.5e10
_DAMPINGS = np.array([0.6, 0.3, 0.1, 0.03, 0.01])
_DELAYS = (0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85)


class PoleSearch:
    """Fits to some of the rows of the strongest components of the states."""

    def __init__(self, samples: Samples) -> None:
        if samples.size > _COMPONENTS:
            axes = np.linalg.eigh(samples.states.T @ samples.states)[1][:, -_COMPONENTS:]
            samples = replace(samples.leading(_COMPONENTS), states=samples.states @ axes)
        self._experiment = Experiment(samples)
        self._mask = functools.cache(self._rows)
        # A record says nothing of time constants near its own length.
        self._longest = max(self._experiment.length / 4, 2.0)
        self._times = np.geomspace(0.5, self._longest / 1.5, 7)

    def _rows(self, count: int) -> Array:
        mask = self._experiment.thinned(count)
        return np.ones(len(self._experiment.samples), bool) if mask is None else mask

    def _regression(self, structure: Structure, poles: Poles) -> Regression:
        bank = replace(structure.bank, poles=repeated(poles, max(structure.sizes)))
        mask = self._mask(max(_ROWS, 8 * structure.term_count))
        return Regression(self._experiment, structure._replace(bank=bank), mask)

    def _residuals(self, structure: Structure, poles: Poles) -> Array:
        return self._regression(structure, poles).residuals(_RIDGE).ravel()

    def _resonances(self, structure: Structure, poles: Poles) -> Array:
        """For each damping, the pole in whose band the inputs explain most of what `poles` leave.

        Fits on a grid of poles would miss a resonance that is narrower than the grid's spacing.
        """
        samples, segments = self._experiment.samples, self._experiment.segments
        left = samples.states.copy()
        if poles:
            fitted = self._regression(structure._replace(sizes=(state_count(poles),)), poles)
            left[:], left[fitted.rows] = 0.0, fitted.residuals(_RIDGE)
        # The segments are laid end to end, and steps without a residual count as zero.
        firsts = np.cumsum([0, *(len(segment.inputs) for segment in segments)])
        steps = np.concatenate([s.steps + k for s, k in zip(segments, firsts, strict=False)])
        length = scipy.fft.next_fast_len(int(firsts[-1]), real=True)
        signals = np.zeros((samples.size + samples.input_count, length))
        signals[: samples.size, steps] = left.T
        for row, delay in enumerate(structure.bank.delays):
            inputs = np.concatenate([segment.inputs[:, row] for segment in segments])
            signals[samples.size + row] = np.roll(np.pad(inputs, (0, length - len(inputs))), delay)
        errors, drives = np.split(scipy.fft.rfft(signals), [samples.size])
        angles = 3 / np.exp(np.arange(0, np.log(max(self._longest, 10)), _DAMPINGS.min() / 2))
        edges = np.exp(np.multiply.outer([-1, 1], _DAMPINGS))[..., None] * angles / (2 * np.pi)
        low, high = (edges * length).astype(int).clip(max=length // 2)
        explained = np.zeros(low.shape)
        for drive in drives:
            sums = np.cumsum(np.vstack([drive, errors]) * drive.conj(), axis=1)
            bands = np.abs(sums[:, high] - sums[:, low])
            explained += np.sum(bands[1:] ** 2, axis=0) / (bands[0] + 1e-9 * length**2)
        return np.exp(angles[explained.argmax(axis=1)] * (1j - _DAMPINGS))

    def cost(self, structure: Structure, poles: Poles) -> float:
        """The mean square that a fit with `poles` leaves."""
        return float(np.mean(self._residuals(structure, poles) ** 2))

    def extended(self, structure: Structure, poles: Poles, kinds: Sequence[bool]) -> Poles:
        """`poles` and the best one more, which may be complex (True) or real (False)."""
        trials: list[complex] = []
        if False in kinds:
            trials += np.exp(-1 / self._times).tolist()
        if True in kinds:
            trials += self._resonances(structure, poles).tolist()

        def cost(pole: complex) -> float:
            # A real pole is tried twice over, so that it has as many filters as a complex one.
            size = max(*structure.sizes, state_count(poles) + 2)
            trial = (*poles, pole) if pole.imag else (*poles, pole, pole)
            return self.cost(structure._replace(sizes=(size,)), trial) * (1.1 if pole.imag else 1)

        return (*poles, min(trials, key=cost))

    def grown(self, structure: Structure, most: int) -> Iterator[Poles]:
        """Ever more poles for a first-order series, of up to `most` filters."""
        poles: Poles = ()
        while (count := state_count(poles)) < most:
            kinds = (False, True) if count + 2 <= most else (False,)
            poles = self.extended(structure._replace(sizes=(1,)), poles, kinds)
            poles = self.refined(structure._replace(sizes=(state_count(poles),)), poles)
            yield poles

    def refined(self, structure: Structure, poles: Poles) -> Poles:
        """The nearby poles that fit best, as far as the effort allowed can find them."""
        pairs = np.flatnonzero(np.imag(poles))

        def decoded(values: Array) -> Poles:
            found = np.exp(-np.exp(-values[: len(poles)])) + 0j
            found[pairs] *= np.exp(1j * np.exp(values[len(poles) :]))
            return tuple(pole if pole.imag else pole.real for pole in found.tolist())

        limits = [(_SHORTEST, self._longest)] * len(poles)
        lower, upper = np.log(limits + [(0.1 / self._longest, 3.1)] * len(pairs)).T
        times = -1 / np.log(np.abs(poles).clip(1e-9))
        # Equal poles would have equal derivatives, and never part.
        times *= 1 + 0.02 * np.arange(len(poles))
        first = np.log(np.append(times, np.abs(np.angle(poles))[pairs]))
        terms = structure.term_count
        each = (len(first) + 1) * max(_ROWS, 8 * terms) * (terms + 100) ** 2
        if each > _EFFORT / 3:
            return poles
        result = scipy.optimize.least_squares(
            lambda values: self._residuals(structure, decoded(values)),
            first.clip(lower + 1e-2, upper - 1e-2),
            bounds=(lower, upper),
            diff_step=1e-4,
            ftol=3e-3,
            xtol=1e-4,
            gtol=1e-14,
            max_nfev=int(min(_EFFORT / each, 12)),
        )
        return decoded(result.x)

    def delays(self, structure: Structure, poles: Poles | None) -> tuple[int, ...]:
        """For each input, the shortest delay that fits about as well as any.

        Without `poles`, it is judged by a few Laguerre filters.
        """

        def cost(delays: tuple[int, ...], poles: Poles) -> float:
            return self.cost(structure._replace(bank=replace(structure.bank, delays=delays)), poles)

        found, bases = structure.bank.delays, [poles or ()]
        if poles is None:
            structure = structure._replace(sizes=(4,))
            pole = min(np.exp(-1 / self._times[:-1]).tolist(), key=lambda p: cost(found, (p,)))
            bases = [(pole,), (pole**3,)]
        for number in range(len(found)):

            @functools.cache
            def at(delay: int, found: tuple[int, ...] = found, number: int = number) -> float:
                delays = (*found[:number], delay, *found[number + 1 :])
                return min(cost(delays, basis) for basis in bases)

            best = min((d for d in _DELAYS if d <= self._longest / 2), key=at)
            best = min(range(best - best // 4, best + best // 4 + 1), key=at)
            if at(best) < 0.7 * at(found[number]):
                least = at(best)
                while best and at(best - 1) < 1.1 * least:
                    best -= 1
                found = (*found[:number], best, *found[number + 1 :])
        return found
