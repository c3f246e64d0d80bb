"""Orthonormal filters: Laguerre, Kautz and Heuberger's generalisation, from one construction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import light_kernel

# A transient counts as gone when this share of it is left.
_GONE = 1e-6
_BACKCAST_ORDER = 12


def orthonormal_filters(poles: Sequence[complex]) -> tuple[Array, Array]:
    """A and B of `x[k+1] = A x[k] + B u[k]`, whose states have orthonormal impulse responses.

    A real pole gives one state. A complex one stands for its conjugate too, and gives two. Each is
    an all-pass section whose matrix [[A, B], [C, D]] is orthogonal, and so is their cascade's.
    """
    size = state_count(poles)
    system, first = np.eye(size + 1), 0
    for pole in poles:
        if pole.imag:
            b, c = 2 * pole.real / (1 + abs(pole) ** 2), -(abs(pole) ** 2)
            p, q = np.sqrt(1 - b * b), np.sqrt(1 - c * c)
            section = [[b, p, 0], [c * p, -b * c, q], [p * q, -b * q, -c]]
        else:
            gain = np.sqrt(1 - pole.real**2)
            section = [[pole.real, gain], [gain, -pole.real]]
        rows = [*range(first, first + len(section) - 1), size]
        system[rows] = np.array(section) @ system[rows]
        first += len(section) - 1
    return system[:size, :size].copy(), system[:size, size].copy()


def state_count(poles: Sequence[complex]) -> int:
    """One for each real pole, and two for each complex one."""
    return sum(2 if pole.imag else 1 for pole in poles)


def repeated(poles: Sequence[complex], size: int) -> tuple[complex, ...]:
    """The poles in turn, over and over, until they give at least `size` filters."""
    cycle = tuple(poles) * size
    return next(
        cycle[:count] for count in range(len(cycle) + 1) if state_count(cycle[:count]) >= size
    )


@light_kernel(lambda a, b, drive, out: out.size * (b.size + 4))
def _filter(a: Array, b: Array, drive: Array, out: Array) -> None:
    """`out` (starts, 1 + steps, filters, inputs) begins with the states before the first step."""
    (starts, steps, inputs), size = drive.shape, b.size
    for start in range(starts):
        for channel in range(inputs):
            states, signal = out[start, :, :, channel], drive[start, :, channel]
            for step in range(np.uint64(steps)):
                # Two rows at a time share their loads and hide each other's latency.
                for row in range(0, size, 2):
                    i, k = np.uint64(row), np.uint64(min(row + 1, size - 1))
                    first, second = b[i] * signal[step], b[k] * signal[step]
                    # A section depends only on itself and on those before it.
                    for j in range(np.uint64(min(row + 3, size))):
                        first += a[i, j] * states[step, j]
                        second += a[k, j] * states[step, j]
                    # Denormal numbers, which a dying response would reach, are very slow.
                    states[step + np.uint64(1), i] = 0.0 if abs(first) < 1e-100 else first
                    states[step + np.uint64(1), k] = 0.0 if abs(second) < 1e-100 else second


def backcast(series: Array, steps: int) -> Array:
    """The likeliest `steps` values before `series` (samples,), by Burg's stable autoregression."""
    forward, backward, polynomial = series[1:], series[:-1], np.ones(1)
    for _ in range(min(_BACKCAST_ORDER, len(series) // 3)):
        energy = forward @ forward + backward @ backward
        if energy <= 1e-12 * (series @ series):
            break
        reflection = -2 * (forward @ backward) / energy
        polynomial = np.append(polynomial, 0.0)
        polynomial += reflection * polynomial[::-1]
        forward, backward = (
            (forward + reflection * backward)[1:],
            (backward + reflection * forward)[:-1],
        )
    order = len(polynomial) - 1
    if not order:
        return np.full(steps, series[0])
    companion, out = np.eye(order, k=1), np.empty((1, steps + 1, order, 1))
    companion[-1], out[0, 0, :, 0] = -polynomial[:0:-1], series[:order][::-1]
    _filter(companion, np.zeros(order), np.zeros((1, steps, 1)), out)
    return out[0, :0:-1, -1, 0]


@dataclass(frozen=True, eq=False)
class FilterBank:
    """The same orthonormal filters on each channel, after its input's delay.

    The channels are the inputs, then their squares, and so on up to `powers`. The state after a
    sample is the filters' outputs (filters, channels), and then the latest values (longest delay
    + 1, channels), oldest first. The variables are the delayed inputs themselves if there is
    `feedthrough`, and then the filters' outputs.
    """

    poles: tuple[complex, ...]
    delays: tuple[int, ...]
    feedthrough: bool = False
    powers: int = 1

    @cached_property
    def matrices(self) -> tuple[Array, Array]:
        """A and B of one input's filters."""
        return orthonormal_filters(self.poles)

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return len(self.delays)

    @property
    def channels(self) -> int:
        """The number of signals that are filtered."""
        return self.inputs * self.powers

    def lift(self, inputs: Array) -> Array:
        """The channels (..., channels) of `inputs` (..., inputs)."""
        return np.concatenate([*accumulate([inputs] * self.powers, np.multiply)], axis=-1)

    def slopes(self, inputs: Array) -> Array:
        """The derivatives (channels, inputs) of `lift` at `inputs` (inputs,)."""
        return np.concatenate([np.diag((k + 1) * inputs**k) for k in range(self.powers)])

    @cached_property
    def outputs(self) -> int:
        """The number of filters on all channels together."""
        return state_count(self.poles) * self.channels

    @property
    def direct(self) -> int:
        """How many variables come before the filters' outputs."""
        return self.inputs * self.feedthrough

    @property
    def line(self) -> int:
        """How many samples of the inputs the state holds."""
        return max(self.delays) + 1

    @cached_property
    def impulse(self) -> Array:
        """Shape (steps, filters): `A^k B`, until it has died away."""
        a, b = self.matrices
        responses, power = b[None], a
        while np.abs(power).max() > _GONE and len(responses) < 2**20:
            responses, power = np.concatenate([responses, responses @ power.T]), power @ power
        return responses

    def transients(self, steps: Array) -> Array:
        """Shape (steps, filters): a basis of what a starting state leaves at rising `steps`."""
        found, early = np.zeros((len(steps), len(self.impulse.T))), steps[steps < len(self.impulse)]
        found[: len(early)] = self.impulse[early]
        return found

    @cached_property
    def _left(self) -> Array:
        return np.cumsum(np.sum(self.impulse[::-1] ** 2, axis=1))

    def settling(self, share: float = _GONE) -> int:
        """The steps after which only `share` of any starting state is left."""
        return int(np.searchsorted(-self._left[::-1], -(share**2))) + self.line - 1

    def steady(self, level: Array) -> Array:
        """The state after inputs have stood at `level` (inputs,) for ever."""
        a, b = self.matrices
        gains = np.linalg.solve(np.eye(len(b)) - a, b)
        return np.outer(np.append(gains, np.ones(self.line)), self.lift(level)).ravel()

    def run(self, state: Array, inputs: Array) -> Array:
        """The variables (starts, steps, variables) for `inputs` (starts, steps, inputs)."""
        (starts, steps, _), count = inputs.shape, self.channels
        past = state[:, self.outputs :].reshape(starts, self.line, count)
        joined = np.concatenate([past, self.lift(inputs)], axis=1)
        late = np.empty((starts, steps + 1, count))
        for channel, delay in enumerate(self.delays * self.powers):
            late[..., channel] = joined[:, self.line - 1 - delay :, channel][:, : steps + 1]
        out = np.empty((starts, steps + 1, self.outputs // count, count))
        out[:, 0] = state[:, : self.outputs].reshape(starts, -1, count)
        _filter(*self.matrices, late[:, :-1].copy(), out)
        filtered = out.reshape(starts, steps + 1, -1)[:, 1:]
        if not self.feedthrough:
            return filtered
        return np.concatenate([late[:, 1:, : self.direct], filtered], axis=2)

    def after(self, past: Array, inputs: Array) -> Array:
        """The variables (steps, variables) for `inputs` (steps, inputs).

        They follow the inputs `past` (at least one step), which follow a steady state.
        """
        joined = np.concatenate([past[1:], inputs])
        return self.run(self.steady(past[0])[None], joined[None])[0, len(past) - 1 :]

    @cached_property
    def transition(self) -> Array:
        """The matrix that takes [state, channels] to the next state."""
        (a, b), count = self.matrices, self.channels
        memory = self.outputs + self.line * count
        matrix = np.eye(memory, memory + count, count)
        matrix[: self.outputs] = 0.0
        matrix[: self.outputs, : self.outputs] = np.kron(a, np.eye(count))
        matrix[: self.outputs, self._taps] = np.kron(b[:, None], np.eye(count))
        return matrix

    @cached_property
    def variables(self) -> Array:
        """Where in the state each variable is."""
        return np.append(self._taps[: self.direct], np.arange(self.outputs))

    @property
    def _taps(self) -> Array:
        rows = self.line - 1 - np.array(self.delays * self.powers)
        return self.outputs + rows * self.channels + np.arange(self.channels)
