"""Whether fitted dynamics hold up in a long free run."""

from dataclasses import replace

import numpy as np

from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.differences import rough_states
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import Dynamics
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise

_LONGEST = 10_000
_MEMBERS = 8
_STARTS = 6
_STRONG_NOISE = 0.02
_FARTHEST = 20.0
# A long run's size may be this many times more or less than the data's.
_AMPLITUDE = 1.7
# Escapes too rare for a short test to meet become common under noise this many times as strong.
_STRESS = 2.0
# Kicks with this share of a step's mean square are rounding.
_ROUNDING = 1e-8
# The least variance in a direction for the data to speak of it.
_EXPLORED = 1e-3


def is_growing(samples: Samples) -> bool:
    """Whether the data are still reaching new extremes as they end, so that a model may too."""
    last = max(samples.stretches, key=lambda part: part.stop - part.start)
    states = samples.states[last]
    distance = np.linalg.norm(states - states[: max(1, len(states) // 4)].mean(axis=0), axis=1)
    peaks = [part.max(initial=0) for part in np.array_split(distance, 6)]
    return bool(np.all(np.array(peaks[3:]) > 1.02 * np.maximum.accumulate(peaks)[2:-1]))


def check_long_run(dynamics: Dynamics, samples: Samples) -> None:
    """Raise `DataError` if runs from several places, or noisy ones from the end, leave the range.

    The training inputs drive the runs, over and over. If the data grow, or follow linear equations
    exactly, short runs suffice.
    """
    steps, farthest = min(10 * len(samples), _LONGEST), _FARTHEST
    if is_growing(samples) or _is_exactly_linear(dynamics, samples):
        steps, farthest = len(samples) // 10 + 1, np.inf
    # Fits to a cycle say nothing of states off it, and may drift away from some starts only.
    _long_run(dynamics, samples, steps, 0, _STARTS, farthest)
    _long_run(dynamics, samples, steps // 4 + 1, _MEMBERS, farthest=farthest)


def check_attractor(flow: Flow, samples: Samples) -> None:
    """Raise `DataError` unless long runs stay bounded, and vary about as much as the data do.

    Runs from all over the record must also withstand stronger noise than the flow's own. Data
    that grow or fade as they end may go on doing so, within that range.
    """
    steps = int(np.clip(10 * len(samples), _LONGEST // 4, _LONGEST))
    quiet = _long_run(flow, samples, steps, 0)[0]
    noisier = replace(flow, noise=Noise(_STRESS**2 * flow.noise.covariance))
    _long_run(noisier, samples, steps // 4, _MEMBERS // 2, _STARTS)
    if is_growing(samples) or samples.input_count:
        return
    last = samples.states[samples.stretches[-1]]
    length = len(last) // 4 + 1
    earlier, recent = _size(last[-3 * length : -length]), _size(last[-length:])
    # A chaotic run can be quiet for one such length by chance, so several are taken.
    windows = np.array_split(quiet[-max(length, steps // 4) :], max(1, steps // 4 // length))
    reached = float(np.median([_size(window) for window in windows]))
    if rough_states(samples.leading(flow.size)).any():
        # Where noise keeps the data moving, it is right that a run without it comes to rest.
        noisy = _long_run(flow, samples, steps // 2, _MEMBERS)[0]
        reached = max(reached, _size(noisy[steps // 4 :]))
    if reached > _AMPLITUDE * max(recent, _size(samples.states)):
        raise DataError("a long run grew beyond the data's amplitude")
    if recent > 0.9 * earlier and reached < recent / _AMPLITUDE:
        raise DataError("a long run lost the data's amplitude")


def _is_exactly_linear(dynamics: Dynamics, samples: Samples) -> bool:
    """Whether a linear flow leaves nothing unexplained, in data that move in all its directions.

    Any growth is then the data's own, even if their extremes don't show it, as in a thrown ball's.
    """
    if not isinstance(dynamics, Flow):
        return False
    tendency, states = dynamics.tendency, samples.states[:, : dynamics.size]
    if tendency.coefficients[:, [len(term) > 1 for term in tendency.terms]].any():
        return False
    rows = samples.rows(1)[-_LONGEST:]
    steps = np.mean((states[rows] - states[rows - 1]) ** 2, axis=0)
    if (np.diag(dynamics.noise.covariance[0]) > _ROUNDING * steps).any():
        return False
    sensor = 0 * steps if dynamics.sensor is None else dynamics.sensor
    return bool(np.linalg.eigvalsh(np.cov(states.T) - 2 * np.diag(sensor))[0] > _EXPLORED)


def _size(states: Array) -> float:
    """The root of the variance in time (the first axis), summed over the states (the last)."""
    return float(np.sqrt(states.var(axis=0).sum(axis=-1).mean())) if len(states) else 0.0


def _long_run(
    dynamics: Dynamics,
    samples: Samples,
    steps: int,
    members: int,
    starts: int = 1,
    farthest: float = _FARTHEST,
) -> Array:
    """States (starts, steps, members, size) of runs that stay in range, from the end first."""
    kind = "noisy" if members else "long"
    rows = samples.rows(dynamics.window - 1)
    # The first sample can't be filtered. That is a good test of a model, unless the noise is so
    # strong that the true equations would escape from there too.
    sensor = dynamics.sensor if isinstance(dynamics, Flow) else None
    first = samples.warmup if sensor is not None and sensor.max() > _STRONG_NOISE**2 else 0
    at = rows[np.linspace(len(rows) - 1, min(first, len(rows) - 1), starts).astype(np.intp)]
    ahead = np.arange(1, steps + 1)
    inputs = samples.inputs[(at[:, None] + ahead) % len(samples)]
    phase = (samples.phase[at, None] + ahead / (samples.period or np.inf)) % 1
    try:
        state = dynamics.start(samples, at)
        states = dynamics.run(state, inputs, phase, members, np.random.default_rng(0))
    except DivergenceError as error:
        raise DataError(f"a {kind} run diverged after {error.step} steps") from None
    if np.abs(states).max() > farthest * np.abs(samples.states).max():
        raise DataError(f"a {kind} run left the data's range")
    return states
