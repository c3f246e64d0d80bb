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
# Mean squared errors at which runs have lost the record, and at which one has left its range.
_ADRIFT, _HOPELESS = 0.16, 7.5
_LEAST_GAIN = 0.02
_MOST_ITERATIONS = 10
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
    jitter: float = 0.0,
    outlier: float = 0.5,
    work: float = 1e10,
) -> Expansion:
    """Lower `log(error of free runs) + sum(ridge * (coefficients - the given ones)²)`.

    The record is cut into windows, each with a run of its own (multiple shooting).

    Parameters
    ----------
    model
        A flow's tendency or a map's image. It is returned as it is if it can't be improved, or
        has more than `MOST_COEFFICIENTS` to change.
    series
        The record.
    lengths
        The windows' steps in each stage, rising. A stage whose runs lose the record, as chaotic
        ones must in the end, is undone and is the last.
    free
        What may change: a mask shaped like the coefficients, or a sparse matrix whose orthonormal
        columns span the changes of the flattened coefficients. By default, all that are not zero.
    ridge
        One penalty, or one for each term or each coefficient.
    fit_starts
        Whether each window's start is fitted too, as it should be if the states are noisy.
    jitter
        If given, each window is run twice, from this far to either side of the record. A model
        must then draw its runs back to the record, and not merely pass through it.
    outlier
        Errors beyond this size count less and less (Cauchy's loss).
    work
        A bound on the arithmetic, of which 1e10 operations take about a second.
    """
    shape = model.coefficients.shape
    free = model.coefficients != 0 if free is None else free
    if isinstance(free, np.ndarray):
        free = scipy.sparse.eye_array(free.size, format="csc")[:, np.flatnonzero(free)]
    moving = (abs(free).sum(axis=1) > 0).reshape(shape)
    if not 0 < moving.sum() <= MOST_COEFFICIENTS or not series.usable.any():
        return model
    penalty = np.broadcast_to(ridge, shape)[moving]
    basis, prior = free.tocsr()[moving.ravel()], model.coefficients[moving]
    aim = _Aim(moving, basis, penalty, prior, fit_starts, jitter, outlier)
    reached = np.inf
    for stage, length in enumerate(lengths):
        share = work / (len(lengths) - stage)
        problem = _Problem(series, length, aim, share)
        with np.errstate(over="ignore", invalid="ignore"):
            point, spent = problem.descend(problem.visit(model, problem.observed), share)
        if point.error > max(outlier**2 * np.log1p(_ADRIFT / outlier**2), 2 * reached):
            break
        model, reached, work = point.model, point.error, work - spent
    return model


class _Aim(NamedTuple):
    """A mask of the coefficients that move; their basis, ridge and first values; the options."""

    moving: Array
    basis: Any
    penalty: Array
    prior: Array
    fit_starts: bool
    jitter: float
    outlier: float


class _Point(NamedTuple):
    model: Expansion
    starts: Array
    runs: Array
    weights: Array
    error: float
    cost: float


class _Problem:
    """One stage: windows of one length."""

    def __init__(self, series: Series, length: int, aim: _Aim, work: float) -> None:
        self.flow, self.aim, jitter = not series.memory, aim, aim.jitter
        size, memory, count = series.states.shape[1], max(series.memory, 1), aim.prior.size
        a_step = count * (aim.moving.size + 4 * size * size * memory + 40 * size) + 5000
        most = min(work / 6 / a_step, _MOST_VALUES / aim.moving.size) / (2 if jitter else 1)
        index, valid = _windows(series.usable, length, int(max(most, 4 * count / size)))
        observed = series.states[index[:, :1] - 1 - np.arange(memory)].reshape(len(index), -1)
        if jitter:
            nudges = jitter * _across(series.states[index[:, 0]] - observed[:, :size])
            nudges = np.tile(nudges, memory)
            observed = np.vstack([observed + nudges, observed - nudges])
            index, valid = np.tile(index, (2, 1)), np.tile(valid, (2, 1))
        self.truth, self.forcing = series.states[index], series.forcing[index]
        self.observed, self.valid, self.count = observed, valid, valid.sum() * size
        self.iteration = index.size * a_step + count**3 / 3 + 1e7

    def visit(self, model: Expansion, starts: Array) -> _Point:
        runs = sensitivities.run_windows(model, self.flow, starts, self.forcing)
        scale, limit = self.aim.outlier**2 * runs.shape[2], _HOPELESS / self.aim.outlier**2
        excess = np.sum((runs - self.truth) ** 2, axis=2) / scale
        # The sensitivities of a run on its way to infinity would drown all others.
        kept = np.logical_and.accumulate(excess < limit, axis=1)
        excess = np.where(kept, excess, limit)
        total = scale * np.log1p(excess[self.valid]).sum() + np.sum((starts - self.observed) ** 2)
        error, moved = total / self.count + 1e-14, model.coefficients[self.aim.moving]
        cost = np.log(error) + self.aim.penalty @ (moved - self.aim.prior) ** 2
        return _Point(model, starts, runs, self.valid * kept / (1 + excess), error, cost)

    def descend(self, point: _Point, work: float) -> tuple[_Point, float]:
        """Where as many iterations lead as help and `work` allows, and the work spent."""
        damping, stalled, done = 1e-6, 0, 0
        while done < np.clip(work // self.iteration, 2, _MOST_ITERATIONS) and stalled < 2:
            normal, slope, shift, response = self.normal_equations(point)
            done += 1
            for _ in range(8):
                matrix = normal + damping * np.trace(normal) / len(normal) * np.eye(len(normal))
                _, change, failed = scipy.linalg.lapack.dposv(matrix, slope, overwrite_a=True)
                if not failed and np.isfinite(change).all():
                    change, coefficients = self.aim.basis @ change, point.model.coefficients.copy()
                    coefficients[self.aim.moving] += change
                    starts = point.starts + shift / (1 + 100 * damping) - response @ change
                    trial = self.visit(replace(point.model, coefficients=coefficients), starts)
                    if trial.cost < point.cost:
                        break
                damping *= 10
            else:
                break
            stalled = stalled + 1 if point.cost - trial.cost < _LEAST_GAIN else 0
            point, damping = trial, damping / 10
        return point, done * self.iteration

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
        moving, basis, penalty, prior = self.aim[:4]
        delayed = point.starts.shape[1]
        by_start = np.zeros((windows, delayed, steps * size))
        if self.aim.fit_starts:
            by_start = sensitivities.start_sensitivities(linear.transition)
            by_start = by_start.reshape(windows, -1, delayed).swapaxes(1, 2)
        columns, coupling = [], []
        for equation in np.flatnonzero(moving.any(axis=1)):
            kicks = linear.gain[..., equation, None] * terms.compress(moving[equation], axis=3)
            weighted = sensitivities.propagate(linear.transition, kicks)
            weighted *= weights
            coupling.append(by_start @ weighted.reshape(windows, steps * size, -1))
            columns.append(sensitivities.pull_back(linear, weighted)[moving.ravel()])

        cross = np.concatenate(coupling, axis=2)
        own = by_start * np.repeat(point.weights, size, axis=1)[:, None] @ by_start.swapaxes(1, 2)
        own = np.nan_to_num(own, posinf=0, neginf=0) + np.eye(delayed)
        inverse = np.linalg.pinv(own, hermitian=True)
        pull = by_start @ residual.reshape(windows, -1, 1)
        shift = (inverse @ (pull + (self.observed - point.starts)[..., None]))[..., 0]
        response = inverse @ cross
        cross = cross.reshape(shift.size, -1)
        normal = np.hstack(columns) - cross.T @ response.reshape(cross.shape)
        slope = sensitivities.pull_back(linear, residual)[moving.ravel(), 0] - shift.ravel() @ cross

        penalty = penalty * point.error * self.count
        normal[np.diag_indices_from(normal)] += penalty
        slope -= penalty * (point.model.coefficients[moving] - prior)
        return basis.T @ (basis.T @ normal).T, basis.T @ slope, shift, response


def _across(motion: Array) -> Array:
    """Random vectors at right angles to `motion` (windows, size), since a lag is never made up.

    They are small where the record is at rest, which may be at a point that is rightly unstable.
    """
    # These signs make the result the same when a variable's sign is changed.
    vectors = np.random.default_rng(0).standard_normal(motion.shape) * np.copysign(1, motion)
    speed = np.linalg.norm(motion, axis=1, keepdims=True).clip(1e-300)
    vectors -= motion / speed * np.sum(vectors * motion / speed, axis=1, keepdims=True)
    return vectors * speed / np.maximum(speed, np.quantile(speed, 0.75))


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
