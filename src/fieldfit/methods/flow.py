"""Dynamics in continuous time: the tendency is a polynomial of the state and the inputs."""

from dataclasses import dataclass

import numpy as np

from fieldfit.methods.interface import Equation, Step, Symbol
from fieldfit.methods.samples import Samples
from fieldfit.methods.weak_form import bump, windows
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise, run_ensemble
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.integrate import integrator, one_step
from fieldfit.numerics.kalman import LONGEST, filter_states, typical_doubt

TOLERANCE = 1e-8
# Noise swamps the integrator's error long before this.
NOISY_TOLERANCE = 1e-5
_NOISE_SAMPLES = 2000
_WIDEST_SUM = 24
# Kicks with this share of the sensors' variance are too small to measure, so they are assumed.
_UNSEEN = 1e-3
_NUDGE = 1e-4


def state_and_input_symbols(size: int, inputs: int) -> tuple[Symbol, ...]:
    """The symbols of the vector [s, u]."""
    states = [Symbol("state", i) for i in range(size)]
    return (*states, *(Symbol("input", i) for i in range(inputs)))


@dataclass(frozen=True, eq=False)
class _NoiseAndDoubt(Noise):
    """Noise whose first kick also holds the error of the start."""

    doubt: Noise

    def draw(self, rng: np.random.Generator, phase: Array, members: int) -> Array:
        kicks = super().draw(rng, phase, members)
        kicks[:, :1] += self.doubt.draw(rng, phase[:, :1], members)
        return kicks


@dataclass(frozen=True, eq=False)
class Flow:
    """`ds/dt = tendency([s, u])`, with a kick of noise after each step. It remembers [s, u].

    Attributes
    ----------
    tendency, noise
        Both per step.
    errors
        The standard errors of the tendency's coefficients, where they are known.
    sensor
        Shape (size,): the variance of the sensors' noise, if there is any. Runs then start from a
        filtered state, and members are seen through that noise but not driven by it.
    doubt
        Shape (size, size): the typical covariance of that filtered state's error.
    """

    tendency: Expansion
    noise: Noise
    errors: Array | None = None
    sensor: Array | None = None
    doubt: Array | None = None

    window = 1
    stride = 1

    @classmethod
    def fitted(
        cls,
        tendency: Expansion,
        samples: Samples,
        rows: Array,
        sensor: Array | None = None,
        forced: bool = True,
    ) -> "Flow":
        """The flow whose noise is the error that it makes in the steps that end at `rows`.

        The part of that error which the `sensor` variances (size,) account for is left out: all of
        it, if the flow is known not to be `forced`.
        """
        size = len(tendency.coefficients)
        if sensor is None:
            rows = rows[:: -(-len(rows) // _NOISE_SAMPLES)]
            error = _misses(
                tendency, _vectors(samples, rows - 1, size), samples.states[rows, :size]
            )
            return cls(tendency, Noise((error.T @ error / len(rows))[None]))
        rows = rows[-_NOISE_SAMPLES:]
        process = _process_noise(tendency, samples, rows, sensor) if forced else np.diag(0 * sensor)
        along = _vectors(samples, rows[-3 * LONGEST :], size)
        doubt = typical_doubt(tendency, process, sensor, along)
        return cls(tendency, Noise(process[None]), None, sensor, doubt)

    @property
    def size(self) -> int:
        return len(self.tendency.coefficients)

    def start(self, samples: Samples, at: Array) -> Array:
        if self.sensor is None or self.doubt is None:
            return _vectors(samples, at, self.size)
        # A filter that averages over few samples soon forgets where it began.
        memory = int(min(LONGEST, 5 * np.max(self.sensor / np.diag(self.doubt).clip(1e-300))))
        lengths = np.minimum(samples.age[at] + 1, memory)
        back = np.minimum(np.arange(lengths.max(initial=1))[::-1, None], lengths - 1)
        history = _vectors(samples, at - back, self.size)
        state = filter_states(
            self.tendency, self.noise.covariance[0], self.sensor, history, lengths
        )
        return np.hstack([state, samples.inputs[at]])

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
        if not members or self.sensor is None or self.doubt is None:
            return run_ensemble(advance, self.noise, phase, members, rng)
        rng = np.random.default_rng(rng)
        noise = _NoiseAndDoubt(self.noise.covariance, Noise(self.doubt[None]))
        states = run_ensemble(advance, noise, phase, members, rng)
        for number, variance in enumerate(self.sensor):
            states[..., number] += rng.normal(0, np.sqrt(variance), states.shape[:-1])
        return states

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


def _vectors(samples: Samples, rows: Array, size: int) -> Array:
    return np.concatenate([samples.states[rows, :size], samples.inputs[rows]], axis=-1)


def _misses(tendency: Expansion, vectors: Array, actual: Array) -> Array:
    """How far `actual` (rows, size) lies from where one step from `vectors` leads."""
    reached = one_step(tendency, vectors, 1e-6)
    if reached is not None:
        return actual - reached
    # A fit can be worth reading even if it can't run, and then a run will say so.
    return actual - vectors[:, : actual.shape[1]] - tendency(vectors)


def _process_noise(tendency: Expansion, samples: Samples, rows: Array, sensor: Array) -> Array:
    """The covariance of the kicks, as far as it stands clear of the sensors' noise.

    Over neighbouring steps the sensors' errors nearly cancel and kicks add up. What is left of the
    former is measured by adding as much noise again.
    """
    size, count = len(sensor), len(rows)
    vectors, actual = _vectors(samples, rows - 1, size), samples.states[rows, :size]
    misses = _misses(tendency, vectors, actual)
    needed = np.union1d(rows - 1, rows)
    extra = np.sqrt(sensor) * np.random.default_rng(0).standard_normal((len(needed), size))
    last = np.searchsorted(needed, rows)
    vectors[:, :size] += extra[last - 1]
    added = _misses(tendency, vectors, actual + extra[last]) - misses

    most = np.mean(misses**2, axis=0)
    weights = bump(int(np.clip(count // 30, 1, _WIDEST_SUM)))
    total = windows(np.arange(len(weights) - 1, count), weights / np.linalg.norm(weights), count)
    misses, added = total @ misses, total @ added
    scale = np.sqrt(np.mean(added**2, axis=0))
    excess, axes = np.linalg.eigh(
        (misses.T @ misses - added.T @ added) / len(misses) / np.outer(scale, scale)
    )
    excess[excess < 3 * np.sqrt(size * len(weights) / count)] = 0
    process = (axes * excess) @ axes.T
    # Smooth errors add up faster than kicks do, but no kick is larger than a step's whole error.
    scale = np.minimum(scale, np.sqrt(most / np.diag(process).clip(1e-200)))
    return process * np.outer(scale, scale) + np.diag(_UNSEEN * sensor)
