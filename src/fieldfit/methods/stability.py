"""Whether fitted dynamics hold up in a long free run."""

import numpy as np

from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.interface import Dynamics
from fieldfit.methods.samples import Samples

_LONGEST = 10_000
_MEMBERS = 8
_FARTHEST = 20.0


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
    growing = is_growing(samples)
    steps = max(1, len(samples) // 10) if growing else min(10 * len(samples), _LONGEST)
    at = samples.rows(dynamics.window - 1)[-1:]
    state, ahead = dynamics.start(samples, at), np.arange(1, steps + 1)
    inputs = samples.inputs[ahead % len(samples)][None]
    phase = ((samples.phase[at] + ahead / (samples.period or np.inf)) % 1)[None]
    for members in (0, _MEMBERS):
        length = steps // 4 + 1 if members else steps
        drive = inputs[:, :length], phase[:, :length]
        kind = "noisy" if members else "long"
        try:
            reach = np.abs(dynamics.run(state, *drive, members, np.random.default_rng(0))).max()
        except DivergenceError as error:
            raise DataError(f"a {kind} run diverged after {error.step} steps") from None
        if not growing and reach > _FARTHEST * np.abs(samples.states).max():
            raise DataError(f"a {kind} run left the data's range")
