"""Dynamics in discrete time: the next state is a polynomial of past states, inputs and season."""

from dataclasses import dataclass

import numpy as np

from fieldfit.methods.interface import Equation, Step, Symbol
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise, run_ensemble
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.iterate import iterator


def delayed(values: Array, at: Array, count: int) -> Array:
    """Rows `at`, `at - 1`, ... of `values` side by side, `count` of them."""
    return values[at[:, None] - np.arange(count)].reshape(len(at), count * values.shape[1])


def harmonic_values(phase: Array, harmonics: int) -> Array:
    """Shape (..., 2 * harmonics): the cosine and sine of each harmonic in turn."""
    angle = 2 * np.pi * np.asarray(phase)[..., None] * np.arange(1, harmonics + 1)
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1).reshape(
        *angle.shape[:-1], 2 * harmonics
    )


def map_variables(
    samples: Samples, rows: Array, memory: int, input_memory: int, harmonics: int
) -> Array:
    """A map's variables (rows, variables) in the steps that end at `rows`."""
    states = delayed(samples.states, rows - 1, memory)
    inputs = delayed(samples.inputs, rows, input_memory + 1)
    return np.hstack([states, inputs, harmonic_values(samples.phase[rows], harmonics)])


def map_symbols(
    size: int, inputs: int, memory: int, input_memory: int, harmonics: int, stride: int = 1
) -> tuple[Symbol, ...]:
    """What each of a map's variables stands for."""
    lags = range(stride, stride * memory + 1, stride)
    symbols = [Symbol("state", i, lag) for lag in lags for i in range(size)]
    symbols += [Symbol("input", i, lag) for lag in range(input_memory + 1) for i in range(inputs)]
    for harmonic in range(1, harmonics + 1):
        symbols += [Symbol("cos", harmonic), Symbol("sin", harmonic)]
    return tuple(symbols)


@dataclass(frozen=True, eq=False)
class DelayMap:
    """`s[k] = image(s[k-1], ..., s[k-memory], u[k], ..., u[k-input_memory], season[k]) + noise`."""

    image: Expansion
    noise: Noise
    memory: int = 1
    input_memory: int = 0
    harmonics: int = 0
    stride: int = 1

    @property
    def size(self) -> int:
        return len(self.image.coefficients)

    @property
    def window(self) -> int:
        return max(self.memory, self.input_memory)

    @property
    def input_count(self) -> int:
        others = self.memory * self.size + 2 * self.harmonics
        return (self.image.origin.size - others) // (self.input_memory + 1)

    def start(self, samples: Samples, at: Array) -> Array:
        states = delayed(samples.states[:, : self.size], at, self.memory)
        return np.hstack([states, delayed(samples.inputs, at, self.input_memory)])

    def forcing(self, state: Array, inputs: Array, phase: Array) -> Array:
        """The map's variables other than past states, shape (starts, steps, variables)."""
        starts, steps, count = inputs.shape
        lags = self.input_memory
        past = state[:, self.memory * self.size :].reshape(starts, lags, count)[:, ::-1]
        joined = np.concatenate([past, inputs], axis=1)
        columns = [joined[:, lags - lag : lags - lag + steps] for lag in range(lags + 1)]
        return np.concatenate([*columns, harmonic_values(phase, self.harmonics)], axis=2)

    def run(
        self,
        state: Array,
        inputs: Array,
        phase: Array,
        members: int = 0,
        rng: np.random.Generator | None = None,
    ) -> Array:
        initial = state[:, : self.memory * self.size]
        advance = iterator(self.image, initial, self.forcing(state, inputs, phase))
        return run_ensemble(advance, self.noise, phase, members, rng)

    def step(self, state: Array, inputs: Array, phase: float) -> Step:
        split, count = self.memory * self.size, inputs.size
        known = np.concatenate([state, inputs])
        # Positions in [state, inputs] of the map's variables, and of what it goes on remembering.
        variables = np.r_[:split, state.size : known.size, split : state.size]
        kept = np.r_[variables[: split - self.size], variables[split : len(variables) - count]]

        vector = np.concatenate(
            [known[variables], harmonic_values(np.array(phase), self.harmonics)]
        )
        output, identity = self.image(vector), np.eye(known.size)
        jacobian = self.image.jacobian(vector)[:, : known.size] @ identity[variables]
        return Step(
            np.concatenate([output, known[kept]]),
            output,
            np.concatenate([jacobian, identity[kept]]),
            jacobian,
        )

    def equation(self) -> Equation:
        lags = self.memory, self.input_memory, self.harmonics, self.stride
        return Equation("value", self.image, map_symbols(self.size, self.input_count, *lags))
