"""Whether fitted dynamics hold up in a long free run."""

from dataclasses import replace

import numpy as np

from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import Dynamics
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise

_LONGEST = 10_000
_MEMBERS = 8
_FARTHEST = 20.0
# A long run's size may be this many times more or less than the data's.
_AMPLITUDE = 1.7
# Escapes too rare for a short test to meet become common under noise this many times as strong.
_STRESS = 2.0


def is_growing(samples: Samples) -> bool:
    """Whether the data are still reaching new extremes as they end, so that a model may too."""
    last = max(samples.stretches, key=lambda part: part.stop - part.start)
    states = samples.states[last]
    distance = np.linalg.norm(states - states[: max(1, len(states) // 4)].mean(axis=0), axis=1)
    peaks = [part.max(initial=0) for part in np.array_split(distance, 6)]
    return bool(np.all(np.array(peaks[3:]) > 1.02 * np.maximum.accumulate(peaks)[2:-1]))


def check_long_run(dynamics: Dynamics, samples: Samples) -> None:
    """Raise `DataError` if runs from the end of the data, with or without noise, leave its range.

    The training inputs drive the runs, over and over.
    """
    for members in (0, _MEMBERS):
        _long_run(dynamics, samples, members)


def check_attractor(flow: Flow, samples: Samples) -> None:
    """Raise `DataError` unless long runs vary about as much as the end of the data does.

    Growth or decay that the data show is allowed. Runs from all over the record must also stay in
    range under stronger noise than the flow's own.
    """
    noisier = replace(flow, noise=Noise(_STRESS**2 * flow.noise.covariance))
    _long_run(noisier, samples, _MEMBERS // 2, starts=6)
    run = _long_run(flow, samples, 0)[0]
    if is_growing(samples) or samples.input_count:
        return
    last = samples.states[samples.stretches[-1]]
    length = len(last) // 4 + 1
    earlier, recent = _size(last[-3 * length : -length]), _size(last[-length:])
    reached = _size(run[-length:])
    if reached > _AMPLITUDE * max(recent, _size(samples.states)):
        raise DataError("a long run grew beyond the data's amplitude")
    if recent < 0.9 * earlier or reached > recent / _AMPLITUDE:
        return
    # Where noise keeps the data moving, it is right that a run without it comes to rest.
    if _size(_long_run(flow, samples, _MEMBERS)[0, -length:]) < recent / _AMPLITUDE:
        raise DataError("a long run lost the data's amplitude")


def _size(states: Array) -> float:
    """The root of the variance in time (the first axis), summed over the states (the last)."""
    return float(np.sqrt(states.var(axis=0).sum(axis=-1).mean())) if len(states) else 0.0


def _long_run(dynamics: Dynamics, samples: Samples, members: int, starts: int = 1) -> Array:
    """States (starts, steps, members, size) of runs that stay in range, from the end first."""
    growing = is_growing(samples)
    steps = max(1, len(samples) // 10) if growing else min(10 * len(samples), _LONGEST)
    steps, kind = (steps // 4 + 1, "noisy") if members else (steps, "long")
    rows = samples.rows(dynamics.window - 1)
    at = rows[np.linspace(len(rows) - 1, 0, starts).astype(np.intp)]
    ahead = np.arange(1, steps + 1)
    inputs = samples.inputs[(at[:, None] + ahead) % len(samples)]
    phase = (samples.phase[at, None] + ahead / (samples.period or np.inf)) % 1
    try:
        state = dynamics.start(samples, at)
        states = dynamics.run(state, inputs, phase, members, np.random.default_rng(0))
    except DivergenceError as error:
        raise DataError(f"a {kind} run diverged after {error.step} steps") from None
    if not growing and np.abs(states).max() > _FARTHEST * np.abs(samples.states).max():
        raise DataError(f"a {kind} run left the data's range")
    return states
