"""Levenberg-Marquardt on the error of free runs, for flows and delay maps alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from fieldfit.numerics import sensitivities
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion

MOST_COEFFICIENTS = 4000
# Errors beyond this size, in each state, count less and less: a run that has lost the record
# says little about the coefficients.
_OUTLIER = 0.5
_LEAST_GAIN = 0.01
_MOST_ITERATIONS = 20
_MOST_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Series:
    """A record that free runs should follow.

    Attributes
    ----------
    states
        Shape (samples, size), scaled to a size of about 1.
    forcing
        Shape (samples, variables): the model's other variables in the step that *ends* at each
        sample. For a flow, row k is the input k - 1.
    usable
        Shape (samples,): whether the step that ends at each sample may be used. It must have
        its past before it, without a gap.
    memory
        The number of past states that a map takes, or 0 for a flow.
    """

    states: Array
    forcing: Array
    usable: Array
    memory: int = 0


def refine(
    model: Expansion,
    series: Series,
    lengths: Sequence[int],
    *,
    free: Any = None,
    ridge: Array | float = 1.0,
    fit_starts: bool = True,
    work: float = 1e10,
) -> Expansion:
    """Lower `log(error of free runs) + sum(ridge * (coefficients - the given ones)²)`.

    The record is cut into windows, each with a run of its own (multiple shooting).

    Parameters
    ----------
    model
        A flow's tendency or a map's image. It is returned as it is if it can't be improved, or
        has more than `MOST_COEFFICIENTS`.
    series
        The record.
    lengths
        The windows' steps in each stage, rising. Stages stop once runs lose the record.
    free
        What may change: a mask shaped like the coefficients, or a sparse matrix whose orthonormal
        columns span the changes of the flattened coefficients. By default, all that are not zero.
    ridge
        One penalty, or one for each term or each coefficient.
    fit_starts
        Whether each window's start is fitted too, as it should be if the states are noisy.
    work
        A bound on the arithmetic, of which 1e10 operations take about a second.
    """
    shape = model.coefficients.shape
    free = model.coefficients != 0 if free is None else free
    if isinstance(free, np.ndarray):
        free = scipy.sparse.eye_array(free.size, format="csc")[:, np.flatnonzero(free)]
    if not free.shape[1] or free.shape[0] > MOST_COEFFICIENTS or not series.usable.any():
        return model
    penalty, prior = np.broadcast_to(ridge, shape).ravel(), model.coefficients.ravel()
    for stage, length in enumerate(lengths):
        share = work / (len(lengths) - stage)
        problem = _Problem(series, length, free, penalty, prior, fit_starts, share)
        point = problem.visit(model, problem.observed)
        if stage and point.error > 2 * _OUTLIER**2:
            break
        with np.errstate(over="ignore", invalid="ignore"):
            model, spent = problem.descend(point, share)
        work -= spent
    return model


class _Point(NamedTuple):
    model: Expansion
    starts: Array
    runs: Array
    weights: Array
    error: float
    cost: float


class _Problem:
    """One stage: windows of one length."""

    def __init__(
        self,
        series: Series,
        length: int,
        free: Any,
        penalty: Array,
        prior: Array,
        fit_starts: bool,
        work: float,
    ) -> None:
        self.flow, self.fit_starts = not series.memory, fit_starts
        self.free, self.penalty, self.prior = free, penalty, prior
        size, memory = series.states.shape[1], max(series.memory, 1)
        a_step = prior.size * (prior.size + 4 * size * size * memory + 40 * size) + 5000
        most = min(work / 4 / a_step, _MOST_VALUES / prior.size)
        index, self.valid = _windows(series.usable, length, int(max(most, 2 * prior.size / size)))
        self.iteration = index.size * a_step + prior.size**3 / 3 + 1e7
        self.truth, self.forcing = series.states[index], series.forcing[index]
        self.observed = series.states[index[:, :1] - 1 - np.arange(memory)].reshape(len(index), -1)
        self.count = self.valid.sum() * size

    def visit(self, model: Expansion, starts: Array) -> _Point:
        runs = sensitivities.run_windows(model, self.flow, starts, self.forcing)
        scale = _OUTLIER**2 * runs.shape[2]
        excess = np.sum((runs - self.truth) ** 2, axis=2) / scale
        losses = np.log1p(np.nan_to_num(excess, nan=sensitivities.LOST**2))
        error = (
            scale * losses[self.valid].sum() + np.sum((starts - self.observed) ** 2)
        ) / self.count
        cost = np.log(error + 1e-14) + self.penalty @ (model.coefficients.ravel() - self.prior) ** 2
        weights = np.nan_to_num(self.valid / (1 + excess))
        return _Point(model, starts, runs, weights, float(error), float(cost))

    def descend(self, point: _Point, work: float) -> tuple[Expansion, float]:
        """The model after as many iterations as help and `work` allows, and the work spent."""
        damping, stalled, done = 1e-6, 0, 0
        while done < np.clip(work // self.iteration, 1, _MOST_ITERATIONS) and stalled < 2:
            normal, slope, shift, response = self.normal_equations(point)
            done += 1
            for _ in range(8):
                matrix = normal + damping * np.trace(normal) / len(normal) * np.eye(len(normal))
                _, change, failed = scipy.linalg.lapack.dposv(matrix, slope, overwrite_a=True)
                if not failed and np.isfinite(change).all():
                    change = self.free @ change
                    coefficients = point.model.coefficients
                    coefficients = coefficients + change.reshape(coefficients.shape)
                    starts = point.starts + shift / (1 + 100 * damping) - response @ change
                    trial = self.visit(replace(point.model, coefficients=coefficients), starts)
                    if trial.cost < point.cost:
                        break
                damping *= 10
            else:
                break
            stalled = stalled + 1 if point.cost - trial.cost < _LEAST_GAIN else 0
            point, damping = trial, damping / 10
        return point.model, done * self.iteration

    def normal_equations(self, point: _Point) -> tuple[Array, Array, Array, Array]:
        """Gauss-Newton's matrix and right side, with the starts eliminated.

        The starts then move by `shift - response @ change`.
        """
        linear = sensitivities.linearise(
            point.model, self.flow, point.starts, self.forcing, point.runs
        )
        windows, steps, size = point.runs.shape
        weights = point.weights[..., None, None]
        residual = weights * np.nan_to_num(self.truth - point.runs)[..., None]
        terms = np.ascontiguousarray(linear.terms).reshape(windows, steps, 1, -1)
        delayed = point.starts.shape[1]
        by_start = np.zeros((windows, delayed, steps * size))
        if self.fit_starts:
            by_start = sensitivities.start_sensitivities(linear.transition)
            by_start = by_start.reshape(windows, -1, delayed).swapaxes(1, 2)
        columns, coupling = [], []
        for equation in range(size):
            kicks = linear.gain[..., equation, None] * terms
            weighted = sensitivities.propagate(linear.transition, kicks)
            weighted *= weights
            coupling.append(by_start @ weighted.reshape(windows, steps * size, -1))
            columns.append(sensitivities.pull_back(linear, weighted))

        cross = np.concatenate(coupling, axis=2)
        own = by_start * np.repeat(point.weights, size, axis=1)[:, None] @ by_start.swapaxes(1, 2)
        own = np.nan_to_num(own, posinf=0, neginf=0) + np.eye(delayed)
        inverse = np.linalg.pinv(own, hermitian=True)
        pull = by_start @ residual.reshape(windows, -1, 1)
        shift = (inverse @ (pull + (self.observed - point.starts)[..., None]))[..., 0]
        response = inverse @ cross
        cross = cross.reshape(shift.size, -1)
        normal = np.hstack(columns) - cross.T @ response.reshape(cross.shape)
        slope = sensitivities.pull_back(linear, residual)[:, 0] - shift.ravel() @ cross

        penalty = self.penalty * (point.error + 1e-14) * self.count
        normal[np.diag_indices_from(normal)] += penalty
        slope -= penalty * (point.model.coefficients.ravel() - self.prior)
        return self.free.T @ (self.free.T @ normal).T, self.free.T @ slope, shift, response


def _windows(usable: Array, length: int, most: int) -> tuple[Array, Array]:
    """The samples (windows, steps) of windows that hold about `most` at most, and which count."""
    edges = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2)
    length = max(1, min(length, most))
    cuts = [np.linspace(a, b, -(-(b - a) // length) + 1).astype(np.intp) for a, b in edges]
    first, stop = (np.concatenate([cut[part] for cut in cuts]) for part in np.s_[:-1, 1:])
    steps = int((stop - first).max())
    some = np.unique(np.linspace(len(first) - 1, 0, max(1, most // steps)).round().astype(np.intp))
    index = first[some, None] + np.arange(steps)
    return np.minimum(index, stop[some, None] - 1), index < stop[some, None]
