"""Dynamics in continuous time: the tendency is a polynomial of the state and the inputs."""

from dataclasses import dataclass, replace

import numpy as np

from fieldfit.errors import DivergenceError
from fieldfit.methods.interface import Equation, Step, Symbol
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise, run_ensemble
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.integrate import integrator

TOLERANCE = 1e-8
# Noise swamps the integrator's error long before this.
NOISY_TOLERANCE = 1e-5
_NOISE_SAMPLES = 2000
_NUDGE = 1e-4


def state_and_input_symbols(size: int, inputs: int) -> tuple[Symbol, ...]:
    """The symbols of the vector [s, u]."""
    states = [Symbol("state", i) for i in range(size)]
    return (*states, *(Symbol("input", i) for i in range(inputs)))


@dataclass(frozen=True, eq=False)
class Flow:
    """`ds/dt = tendency([s, u])`, with a kick of noise after each step. It remembers [s, u].

    `errors` are the standard errors of the tendency's coefficients, where they are known.
    """

    tendency: Expansion
    noise: Noise
    errors: Array | None = None

    window = 1
    stride = 1

    @classmethod
    def fitted(cls, tendency: Expansion, samples: Samples, rows: Array) -> "Flow":
        """The flow whose noise is the error that it makes in the steps that end at `rows`."""
        size = len(tendency.coefficients)
        flow = cls(tendency, Noise(np.zeros((1, size, size))))
        rows = rows[:: -(-len(rows) // _NOISE_SAMPLES)]
        state, actual = flow.start(samples, rows - 1), samples.states[rows, :size]
        try:
            drive = samples.inputs[rows, None], samples.phase[rows, None]
            error = actual - flow.run(state, *drive, tolerance=1e-6)[:, 0, 0]
        except DivergenceError:
            # A fit can be worth reading even if it can't run, and then a run will say so.
            error = actual - state[:, :size] - tendency(state)
        return replace(flow, noise=Noise((error.T @ error / len(rows))[None]))

    @property
    def size(self) -> int:
        return len(self.tendency.coefficients)

    def start(self, samples: Samples, at: Array) -> Array:
        return np.hstack([samples.states[at, : self.size], samples.inputs[at]])

    def run(
        self,
        state: Array,
        inputs: Array,
        phase: Array,
        members: int = 0,
        rng: np.random.Generator | None = None,
        tolerance: float | None = None,
    ) -> Array:
        tolerance = tolerance or (NOISY_TOLERANCE if members else TOLERANCE)
        held = np.concatenate([state[:, None, self.size :], inputs[:, :-1]], axis=1)
        advance = integrator(self.tendency, state[:, : self.size], held, members > 0, tolerance)
        return run_ensemble(advance, self.noise, phase, members, rng)

    def step(self, state: Array, inputs: Array, phase: float) -> Step:
        size, count = self.size, inputs.size
        # Central differences of runs far more accurate than the nudge keep about eight digits.
        nudges = _NUDGE * np.eye(size + count)
        starts = np.concatenate([state[None], state + nudges, state - nudges])
        drive = np.zeros((len(starts), 1, count)), np.zeros((len(starts), 1))
        ends = self.run(starts, *drive, tolerance=1e-12)[:, 0, 0]
        up, down = np.split(ends[1:], 2)
        jacobian = np.hstack([(up - down).T / (2 * _NUDGE), np.zeros((size, count))])
        holding = np.eye(count, size + 2 * count, size + count)
        return Step(np.r_[ends[0], inputs], ends[0], np.vstack([jacobian, holding]), jacobian)

    def equation(self) -> Equation:
        symbols = state_and_input_symbols(self.size, self.tendency.origin.size - self.size)
        return Equation("tendency", self.tendency, symbols, self.errors)
