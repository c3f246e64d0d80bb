"""A fitted Volterra series: a polynomial of filtered inputs, with an offset and red noise."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fieldfit.errors import DivergenceError
from fieldfit.methods.interface import Equation, Step, Symbol
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_history import TELLING_STATES, WINDOW, matched
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel
from fieldfit.numerics.ensemble import DIVERGED, Noise, run_ensemble
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.filters import FilterBank, backcast
from fieldfit.numerics.iterate import iterator
from fieldfit.numerics.terms import monomials, multiply

# The filters run on through gaps that lack up to this many inputs, which are interpolated.
_LONGEST_BRIDGE = 10
_BACKCAST_ROWS, _BACKCAST_STEPS = 500, 10_000
# A guess at the filters' state may be this many times their usual size.
_UNLIKELY = 4.0
# In long runs of few states, forming the terms costs more than summing them.
_LONG_RUN, _FEW_STATES, _BATCH = 20_000, 2, 64


class Segment(NamedTuple):
    """Samples `rows`, through which the filters run on. They are the `steps` of `inputs`."""

    rows: slice
    steps: Array
    inputs: Array


def segments(samples: Samples) -> list[Segment]:
    """The samples cut at new runs and long gaps."""
    span = samples.tick.max() + 1
    unobserved = samples.unobserved[samples.unobserved[:, 1] < span]
    # One rising number for each time of each run.
    times, known = samples.run * span + samples.tick, unobserved[:, 0] * span + unobserved[:, 1]
    before = np.searchsorted(known, times) if len(known) else np.zeros_like(times)
    jumps = np.diff(samples.tick - before)
    cuts = np.flatnonzero((jumps < 1) | (jumps > _LONGEST_BRIDGE + 1) | (np.diff(samples.run) != 0))
    edges = [0, *(cuts + 1).tolist(), len(samples)]
    found = []
    for rows in map(slice, edges, edges[1:]):
        steps, inputs = samples.tick[rows] - samples.tick[rows.start], samples.inputs[rows]
        if steps[-1] >= len(steps):
            between = slice(before[rows.start], before[rows.stop - 1])
            given = np.append(steps, known[between] - times[rows.start])
            inputs = np.concatenate([inputs, unobserved[between, 2:].reshape(-1, inputs.shape[1])])
            every, order = np.arange(steps[-1] + 1), np.argsort(given)
            inputs = np.column_stack([np.interp(every, given[order], u[order]) for u in inputs.T])
        found.append(Segment(rows, steps, inputs))
    return found


def inputs_before(initial: str, rest: Array, inputs: Array, steps: int) -> Array:
    """The first guess at the inputs in the `steps` before `inputs` (samples, inputs)."""
    if initial == "unknown":
        steps = min(steps, _BACKCAST_STEPS)
        return np.column_stack([backcast(column, steps) for column in inputs[:_BACKCAST_ROWS].T])
    return (rest if initial == "rest" else inputs[0])[None]


@kernel
def _evaluate(left: Array, right: Array, weights: Array, vectors: Array, out: Array) -> None:
    """Run a `Program` on `vectors` (rows, variables), so few at a time that they stay in cache."""
    (rows, variables), (outputs, height) = vectors.shape, weights.shape
    work, sums = np.ones((height, _BATCH)), np.empty(_BATCH)
    for first in range(0, rows, _BATCH):
        some, results = vectors[first : first + _BATCH], out[first : first + _BATCH]
        for variable in range(variables):
            for row in range(len(some)):
                work[variable + 1, row] = some[row, variable]
        multiply(left, right, work, variables + 1)
        for output in range(outputs):
            sums[:] = 0.0
            for term in range(height):
                weight = weights[output, term]
                for row in range(_BATCH):
                    sums[row] += weight * work[term, row]
            for row in range(len(some)):
                results[row, output] = sums[row]


def series_values(series: Expansion, vectors: Array) -> Array:
    """`series(vectors)` for `vectors` (..., steps, variables), but quicker for long runs."""
    if vectors.shape[-2] < _LONG_RUN or len(series.coefficients) > _FEW_STATES:
        return series(vectors)
    rows = np.ascontiguousarray(vectors).reshape(-1, vectors.shape[-1])
    values = np.empty((len(rows), len(series.coefficients)))
    _evaluate(*series.program, rows, values)
    return values.reshape(*vectors.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class VolterraSeries:
    """`s[k] = series(filtered inputs[k]) + offset + e[k]`, with `e[k] = redness e[k-1] + noise`.

    It remembers the state of the filters, then the offset, then e.

    Attributes
    ----------
    bank, series, noise, redness
        The parts of that equation; `redness` has a value for each state.
    rest
        Shape (inputs,): the scaled inputs where the user's are zero.
    initial
        What a run is first taken to start from: "rest", "steady" or "unknown".
    scatter
        Shape (filters, filters): a root of the mean square of the filters' outputs in training.
    offset
        The size of the offsets in training, or None if they had none.
    spread
        The size of the training states.
    tolerance
        The largest misfit to a history that it accepts, or None for any.
    information
        Shape (terms, terms): the regression's normal matrix, for updates.
    """

    bank: FilterBank
    series: Expansion
    noise: Noise
    redness: Array
    rest: Array
    initial: str
    scatter: Array
    offset: float | None
    spread: float
    tolerance: float | None = None
    information: Array | None = None

    window = 1
    stride = 1

    @property
    def size(self) -> int:
        return len(self.series.coefficients)

    @cached_property
    def variances(self) -> Array:
        """Shape (size,): the variances of e."""
        return np.diag(self.noise.covariance[0]) / (1 - self.redness**2)

    @property
    def usual(self) -> float:
        """The size of e."""
        return float(np.sqrt(self.variances.sum()))

    @cached_property
    def leading(self) -> Expansion:
        """The series of the states that a starting state is estimated from."""
        return replace(self.series, coefficients=self.series.coefficients[:TELLING_STATES])

    def trace(self, inputs: Array) -> Array:
        """The variables (steps, variables) along a run's `inputs`, from a guess at its start."""
        bank = self.bank
        past = inputs_before(self.initial, self.rest, inputs, bank.settling(1e-2) + 1)
        found = bank.after(past, inputs)
        size = np.linalg.norm(found[0, bank.direct :])
        if self.initial == "unknown" and size > _UNLIKELY * np.linalg.norm(self.scatter):
            # A few samples seem to have stood for ever, which drives slow filters far off.
            return bank.after(np.vstack([0 * past[0], past[-bank.line :]]), inputs)
        return found

    def start(self, samples: Samples, at: Array) -> Array:
        bank, states = self.bank, np.empty((len(at), len(self._transition)))
        for rows, steps, inputs in segments(samples):
            wanted = np.flatnonzero((at >= rows.start) & (at < rows.stop))
            if not wanted.size:
                continue
            ends, outputs = at[wanted] - rows.start + 1, samples.states[rows, : self.size]
            level = self.rest if self.initial == "rest" else inputs[0]
            padded = np.concatenate([np.tile(level, (bank.line - 1, 1)), inputs])
            # Inputs long before the samples that are matched leave no trace.
            first = steps[max(ends.min() - max(WINDOW, bank.settling(0.1)), 0)]
            felt = slice(max(first - 3 * bank.settling() - 1, 0), steps[ends.max() - 1] + 1)
            vectors = np.zeros((felt.stop, len(bank.variables)))
            vectors[felt] = bank.after(level[None], inputs[felt])
            for number, end in zip(wanted, ends, strict=True):
                step = steps[end - 1]
                match = matched(self, inputs[: step + 1], vectors, steps[:end], outputs[:end])
                line = bank.lift(padded[step : step + bank.line]).ravel()
                filters = match.vectors[-1, bank.direct :]
                states[number] = np.concatenate([filters, line, match.offset, match.errors[-1]])
        return states

    def run(
        self,
        state: Array,
        inputs: Array,
        phase: Array,
        members: int = 0,
        rng: np.random.Generator | None = None,
    ) -> Array:
        memory, size = len(self.bank.transition), self.size
        values = series_values(self.series, self.bank.run(state[:, :memory], inputs))
        if not np.abs(values).max() < DIVERGED:
            start, step, _ = np.argwhere(~(np.abs(values) < DIVERGED))[0].tolist()
            raise DivergenceError(f"the run diverged at step {step + 1}", step + 1, start)
        values += state[:, None, memory:-size]
        if not members:
            steps = min(values.shape[1], int(-40 / np.log(self.redness.max() + 1e-9)) + 1)
            fading = self.redness ** np.arange(1, steps + 1)[:, None]
            values[:, :steps] += state[:, None, -size:] * fading
            return values[:, :, None]
        fade = Expansion(monomials(size, 1, 1), np.diag(self.redness), np.zeros(size))
        advance = iterator(fade, state[:, -size:], inputs[..., :0])
        errors = run_ensemble(advance, self.noise, phase, members, rng)
        errors += values[:, :, None]
        return errors

    @cached_property
    def _transition(self) -> Array:
        """The matrix that takes [state, channels] to the next state."""
        kept = np.append(np.ones(self.size), self.redness)
        filters, memory = self.bank.transition, len(self.bank.transition)
        matrix = np.zeros((memory + len(kept), memory + len(kept) + self.bank.channels))
        matrix[:memory, :memory], matrix[:memory, memory + len(kept) :] = np.hsplit(
            filters, [memory]
        )
        matrix[memory:, memory : memory + len(kept)] = np.diag(kept)
        return matrix

    def step(self, state: Array, inputs: Array, phase: float) -> Step:
        matrix, memory = self._transition, len(self.bank.transition)
        state = matrix @ np.concatenate([state, self.bank.lift(inputs)])
        matrix = np.hstack(
            [matrix[:, : len(state)], matrix[:, len(state) :] @ self.bank.slopes(inputs)]
        )
        vector = state[self.bank.variables]
        output = self.series(vector) + state[memory:].reshape(-1, self.size).sum(axis=0)
        jacobian = self.series.jacobian(vector) @ matrix[self.bank.variables]
        jacobian += matrix[memory:].reshape(-1, *jacobian.shape).sum(axis=0)
        return Step(state, output, matrix, jacobian)

    def equation(self) -> Equation:
        bank = self.bank
        symbols = [Symbol("input", j, delay) for j, delay in enumerate(bank.delays[: bank.direct])]
        kinds: tuple[Any, ...] = ("filter", "square", "cube")
        for lag, kind in itertools.product(
            range(bank.outputs // bank.channels), kinds[: bank.powers]
        ):
            symbols += [Symbol(kind, number, lag) for number in range(bank.inputs)]
        # Inputs are printed about the user's zero, but their powers about the mean.
        origin = bank.steady(self.rest)[bank.variables]
        origin[[symbol.kind in kinds[1:] for symbol in symbols]] = 0.0
        return Equation("value", self.series.about(origin), tuple(symbols))
