"""What a history says of a Volterra series' starting state and offset, and whether it fits."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion

if TYPE_CHECKING:
    from fieldfit.methods.volterra_series import VolterraSeries

# The latest samples of a history that give its starting state and offset, and that judge it.
WINDOW, _RECENT = 200, 32
# A starting state may lie this many standard deviations beyond those of the training data.
_REACH = 4.0
TELLING_STATES, _TELLING_ROWS = 12, 64
# At each iteration, the share of the remaining squared error that is put down to noise. At first
# it is nearly all due to the starting state, and calling it noise would leave it there.
_NOISE_SHARES = (1e-2, 1e-2, 1e-1, 1, 1, 1, 1, 1, 1, 1)
# A run may lie this many of the data's standard deviations off, and still be in the same regime.
_FARTHEST_OFFSET = 8.0
# An offset that training never needed takes this many samples.
FEWEST = 20
# Errors this many times the usual ones have a cause.
UNUSUAL = 4.0


class Match(NamedTuple):
    """The filters' outputs along a history, its offset, and the errors that remain."""

    vectors: Array
    offset: Array
    errors: Array

    @classmethod
    def of(cls, series: Expansion, vectors: Array, outputs: Array, shifted: bool) -> "Match":
        errors = outputs - series(vectors)
        offset = errors.mean(axis=0) * shifted
        return cls(vectors, offset, errors - offset)

    @property
    def misfit(self) -> float:
        return float(np.median(np.linalg.norm(self.errors[-_RECENT:], axis=1)))


def tolerance_of(errors: Array) -> float:
    """A misfit well beyond any in `errors` (rows, states), single spikes apart."""
    sizes = np.linalg.norm(errors, axis=1)
    worst = np.median(np.resize(sizes, (-(-len(sizes) // _RECENT), _RECENT)), axis=1).max()
    return float(max(3 * worst, 6 * np.sqrt(np.mean(sizes**2))))


def matched(
    model: "VolterraSeries", inputs: Array, vectors: Array, steps: Array, outputs: Array
) -> Match:
    """How `model` best explains the end of a history, or a `DataError` if it can't.

    `inputs` and the filters' `vectors` have a row for every step; `outputs` are those at `steps`.
    """
    # During the dead time, outputs answer inputs from before the history.
    first = int(np.searchsorted(steps[:-1], model.bank.line - 1))
    # To tell a slow transient from an offset takes as long a history as the transient lasts.
    span = min(len(steps) - first, max(WINDOW, model.bank.settling(0.1)))
    kept = np.arange(len(steps) - 1, len(steps) - 1 - span, -span // WINDOW)[::-1]
    steps, outputs = steps[kept], outputs[kept]

    def match(likely: float) -> Match:
        some = slice(0 if likely else -_RECENT, None)
        if steps[some][0] >= model.bank.settling():
            return Match.of(model.series, vectors[steps[some]], outputs[some], likely > 0)
        seen = _with_transient(model, inputs, outputs, steps, likely)
        return Match.of(model.series, seen, outputs, likely > 0)

    enough, likely = len(steps) >= FEWEST, model.offset or 0.0
    found = match(likely if enough or likely > model.usual else 0.0)
    if enough and found.misfit > UNUSUAL * model.usual:
        # Another day's ambient, say, which a single training run could not show. The offset must
        # leave little of the history's variation unexplained, unless there is hardly any.
        shifted, variation = match(np.inf), float(np.linalg.norm(outputs.std(axis=0)))
        if shifted.misfit < min(found.misfit, variation) / 2 or variation < found.misfit / UNUSUAL:
            found = min(found, shifted, key=lambda each: each.misfit)
    if model.tolerance is not None:
        _check(model, model.tolerance, found, outputs)
    return found


def _check(model: "VolterraSeries", tolerance: float, found: Match, outputs: Array) -> None:
    # An offset may only be making up for a slow filter's state, so the outputs must be far too.
    offset = min(map(np.linalg.norm, (found.offset, outputs.mean(axis=0))))
    if offset > _FARTHEST_OFFSET * model.spread + 10 * (model.offset or 0.0):
        cause = (
            f"it is offset by {offset / model.spread:.3g} of the training data's standard "
            "deviations"
        )
    elif not found.misfit <= tolerance:
        cause = (
            f"its end lies {found.misfit / model.spread:.3g} standard deviations from any "
            f"response to its inputs (the limit is {tolerance / model.spread:.2g})"
        )
    else:
        return
    raise DataError(
        f"The model can't reproduce the history: {cause}. A Volterra series holds in one "
        "regime only. Start where it was trained, or fit it to runs like this one too."
    )


def _with_transient(
    model: "VolterraSeries", inputs: Array, outputs: Array, steps: Array, likely: float
) -> Array:
    """The variables at `steps` of `inputs`, from the start that `outputs` make likeliest.

    The outputs may have an offset of about the size `likely`.
    """
    series, states = model.leading, slice(TELLING_STATES)
    usual = model.variances[states] + 1e-6 * model.variances.max() + 1e-24
    forced, outputs = model.trace(inputs)[steps], outputs[:, states]
    errors = Match.of(series, forced, outputs, likely > 0).errors
    if model.initial != "unknown" and np.mean(errors**2, axis=0).sum() <= 25 * usual.sum():
        return forced
    effect, count = _effect(model, (steps - model.bank.line + 1).clip(0)), len(model.scatter)

    rows = slice(None, None, -1 - len(steps) // _TELLING_ROWS)
    # Red errors hold fewer independent samples than they have rows.
    redness = model.redness[states] ** (-rows.step * (steps[-1] - steps[0] + 1) / len(steps))
    crowding = np.clip((1 + redness) / (1 - redness), 1, len(steps[rows]))

    # The share of the mean error that is left to the starting state rather than to the offset.
    kept = (1 + likely**2 * len(steps[rows]) / (usual * crowding)) ** -0.5

    def errors_of(guess: Array) -> Array:
        errors = outputs[rows] - series(forced[rows] + effect[rows] @ guess)
        return errors - (1 - kept) * errors.mean(axis=0)

    def cost(guess: Array, errors: Array, weights: Array) -> float:
        return float(np.sum((errors * weights) ** 2) + guess @ guess)

    guess = np.zeros(count)
    errors = errors_of(guess)
    for share in _NOISE_SHARES:
        slopes = series.jacobian(forced[rows] + effect[rows] @ guess) @ effect[rows]
        slopes -= (1 - kept[:, None]) * slopes.mean(axis=0)
        # A history that is noisier than the training data is trusted less. Weak states, which are
        # the least linear, must not lead the search while strong ones are far off.
        squares = np.mean(errors**2, axis=0)
        weights = (np.maximum(usual, share * squares.clip(squares.max() / 10)) * crowding) ** -0.5
        matrix = np.vstack([(slopes * weights[:, None]).reshape(-1, count), np.eye(count)])
        change = np.linalg.lstsq(matrix, np.append(errors * weights, -guess))[0]
        # A full step may land where high powers explode.
        for length in (1, 0.3, 0.1):
            tried = guess + length * change
            tried /= max(1, np.linalg.norm(tried) / (np.sqrt(count) + _REACH))
            if cost(tried, left := errors_of(tried), weights) < cost(guess, errors, weights):
                guess, errors = tried, left
                break
        if np.linalg.norm(matrix @ change) < 0.1:
            break
    return forced + effect @ guess


def _effect(model: "VolterraSeries", steps: Array) -> Array:
    """Shape (steps, variables, filters): what is left of each column of `scatter`."""
    a, count = model.bank.matrices[0], len(model.scatter)
    powers, square = np.tile(np.eye(len(a)), (len(steps), 1, 1)), a
    for bit in range(int(steps[-1]).bit_length()):
        powers[steps >> bit & 1 == 1] @= square
        square = square @ square
    moved = (powers @ model.scatter.reshape(len(a), -1)).reshape(len(steps), count, count)
    return np.pad(moved, ((0, 0), (model.bank.direct, 0), (0, 0)))
