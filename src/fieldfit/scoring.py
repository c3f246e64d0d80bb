"""Held-out runs in blocks of time, and their errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.interface import Dynamics
from fieldfit.methods.samples import FOLDS, Samples
from fieldfit.numerics.arrays import Array, evenly
from fieldfit.targets import Target

# Each fold's errors are averaged in this many parts of time, which count as independent.
_PARTS = 4
_MOST_STARTS = 120
_STEPS_A_FOLD = 3000
_LONGEST_HORIZON = 2000
# No part counts as worse than this many times the mean's error: one wild run isn't everything.
_WORST = 2.0
# In a geometric mean, errors below this share of the mean's count about alike.
_SMALL = 0.03


@dataclass(frozen=True, eq=False)
class Fold:
    """Runs from the samples `starts` into a held-out block.

    `index` (starts, horizon) holds the samples that they should meet, wherever `valid`.
    """

    number: int
    starts: Array
    index: Array
    valid: Array

    def thinned(self, count: int) -> "Fold":
        """At most `count` of the runs, evenly spread."""
        some = evenly(len(self.starts), count)
        return Fold(self.number, self.starts[some], self.index[some], self.valid[some])


@dataclass(frozen=True, eq=False)
class Score:
    """Root-mean-square errors on held-out data, as shares of the mean's overall error.

    Attributes
    ----------
    value
        The weighted mean over the parts of time.
    by_part, by_lead
        For each part of time, and for each step ahead.
    weights
        The parts' shares, which add up to 1.
    diverged
        The number of folds in which a run diverged.
    """

    value: float
    by_part: Array
    by_lead: Array
    weights: Array
    diverged: int = 0


class HeldOut:
    """The runs on which every candidate is scored."""

    def __init__(self, samples: Samples, target: Target, horizon: int | None) -> None:
        self.samples, self.target = samples, target
        natural, sustained = (horizon, False) if horizon else _natural_horizon(samples, target)
        self.horizon = min(natural, len(samples))
        folds = (self.fold(number, self.horizon) for number in range(FOLDS))
        self.folds = [fold for fold in folds if len(fold.starts)]
        if len(self.folds) < 2 or len(samples) < 2 * FOLDS:
            raise DataError(
                f"Too few samples: {len(samples)}, in {len(samples.stretches)} stretch(es) without "
                "a gap, leave none to hold out for choosing settings. Give more data, or a method "
                "with all its settings, such as Linear(modes=1, lag=1)."
            )
        # Each part holds an equal share of a fold's valid steps, in order of time.
        parts = []
        for position, fold in enumerate(self.folds):
            times = fold.index[fold.valid]
            edges = np.quantile(times, np.arange(1, _PARTS) / _PARTS)
            parts.append(position * _PARTS + np.searchsorted(edges, times))
        numbers, self._part = np.unique(np.concatenate(parts), return_inverse=True)
        # A sustained oscillation often begins with a transient that no model can foresee.
        self._settles = sustained and not samples.run.any()
        weights = 1.0 + numbers // _PARTS * self._settles
        self._weights = weights / weights.sum()
        self._lead = np.concatenate([np.nonzero(fold.valid)[1] for fold in self.folds])

    def fold(self, number: int, horizon: int) -> Fold:
        """Runs of up to `horizon` steps within a block."""
        samples = self.samples
        inside = np.flatnonzero(samples.block == number)
        first = inside[samples.age[inside] >= samples.warmup]
        stops = np.array([part.stop for part in samples.stretches])
        ends = stops[np.searchsorted(stops, first, side="right")].clip(
            max=inside.max(initial=0) + 1
        )
        if not len(first):
            return Fold(number, first, first[:, None], first[:, None] > 0)
        steps = min(horizon, int((ends - first).max()))
        # Prefer runs of full length; a shorter stretch still gives one, from its beginning.
        usable = np.flatnonzero((ends - first >= steps) | (np.diff(first, prepend=-2) > 1))
        count = np.clip(max(_STEPS_A_FOLD, len(first)) // steps, 2, _MOST_STARTS)
        some = usable[evenly(len(usable), count)]
        index = first[some, None] + np.arange(steps)
        last = ends[some, None] - 1
        return Fold(number, first[some] - 1, np.minimum(index, last), index <= last)

    def run(self, dynamics: Dynamics, fold: Fold, members: int = 0) -> Array:
        """The target's components (starts, steps, members, components) in a fold's runs."""
        samples = self.samples
        if dynamics.window > samples.warmup or dynamics.stride > 1:
            raise DataError(
                f"It needs {dynamics.window} samples to start, or skips samples, and so can't be "
                f"tested on this record, whose runs start from {samples.warmup}."
            )
        drive = samples.inputs[fold.index], samples.phase[fold.index]
        rng = np.random.default_rng(fold.number) if members else None
        states = dynamics.run(dynamics.start(samples, fold.starts), *drive, members, rng)
        flat = states.reshape(-1, dynamics.size) @ self.target.readout[: dynamics.size]
        return flat.reshape(*states.shape[:-1], -1)

    def squared_errors(self, fold: Fold, predicted: Array | float) -> Array:
        """Shape (valid steps,), of the components `predicted` (starts, steps, components)."""
        error = predicted - self.target.truth[fold.index]
        return np.einsum("slc,slc->sl", error, error)[fold.valid] + self.target.floor

    def score(self, fitted: Sequence[Dynamics]) -> Score:
        """The score of dynamics that were each fitted without their fold."""
        errors, diverged = [], 0
        for dynamics, fold in zip(fitted, self.folds, strict=True):
            try:
                errors.append(self.squared_errors(fold, self.run(dynamics, fold)[:, :, 0]))
            except DivergenceError:
                errors.append(np.full(fold.valid.sum(), np.inf))
                diverged += 1
        return self._scored(np.concatenate(errors), diverged)

    @cached_property
    def climatology(self) -> Score:
        """The score of forecasting no anomaly."""
        return self._scored(self._climatology_errors)

    @cached_property
    def persistence(self) -> Score:
        """The score of forecasting no change."""
        truth = self.target.truth
        errors = [self.squared_errors(fold, truth[fold.starts, None]) for fold in self.folds]
        return self._scored(np.concatenate(errors))

    @cached_property
    def _climatology_errors(self) -> Array:
        return np.concatenate([self.squared_errors(fold, 0.0) for fold in self.folds])

    @cached_property
    def _ceiling(self) -> Array:
        usual = _means(self._part, self._climatology_errors)
        return _WORST**2 * np.maximum(usual, usual.mean())

    def _scored(self, errors: Array, diverged: int = 0) -> Score:
        usual = np.sqrt(_means(self._part, self._climatology_errors))
        unit = usual @ self._weights
        by_part = np.sqrt(np.minimum(_means(self._part, errors), self._ceiling)) / unit
        bounded = np.minimum(errors, 100 * self._ceiling[self._part])
        by_lead = np.sqrt(_means(self._lead, bounded) / self._climatology_errors.mean())
        value = self._average(by_part) / self._average(usual / unit)
        return Score(value, by_part, by_lead, self._weights, diverged)

    def _average(self, by_part: Array) -> float:
        """Geometric after a transient, whose large errors would otherwise decide alone."""
        if self._settles:
            return float(_SMALL * np.expm1(np.log1p(by_part / _SMALL) @ self._weights))
        return float(by_part @ self._weights)


def _means(group: Array, values: Array) -> Array:
    return np.bincount(group, values) / np.bincount(group)


def _natural_horizon(samples: Samples, target: Target) -> tuple[int, bool]:
    """Twice the time that memory lasts, and whether it outlasts half a block.

    If it does, or there are inputs, the horizon is a free run through a block.
    """
    longest = max(samples.stretches, key=lambda part: part.stop - part.start)
    limit = int(np.clip(min(len(samples) // FOLDS, longest.stop - longest.start), 1, None))
    if samples.input_count:
        return min(limit, _LONGEST_HORIZON), False
    whole, limit = min(limit, _LONGEST_HORIZON), min(max(1, limit // 2), _LONGEST_HORIZON)
    series = target.truth[longest][-50_000:, :10]
    spectrum = np.abs(np.fft.rfft(series, 2 * len(series), axis=0)) ** 2
    covariance = np.abs(np.fft.irfft(spectrum, axis=0)[: limit + 1]).sum(axis=1)
    # An oscillation's correlation passes through zero and returns: follow its envelope.
    remembered = np.flatnonzero(covariance >= covariance[0] / np.e)
    if limit >= 20 and remembered[-1] > 0.8 * limit:
        return whole, True
    return int(min(2 * (remembered[-1] + 1), limit)), False
