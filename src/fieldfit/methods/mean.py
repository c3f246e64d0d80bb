"""The model of a record with no memory: its mean and season, with noise."""

from dataclasses import dataclass

import numpy as np

from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.interface import Candidate, Complexity, Contest, Dynamics, check_counts
from fieldfit.methods.samples import Samples
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion


@dataclass(frozen=True)
class Mean:
    """Climatology: each sample is the mean and the seasonal cycle, plus white noise.

    Parameters
    ----------
    modes
        The number of EOFs that carry the noise; False models the variables as they are.
    """

    modes: int | bool | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1)

    def offer(self, samples: Samples, contest: Contest) -> None:
        """There is nothing to choose."""
        size = samples.mode_counts(self.modes)[-1]

        def fit(held_out: int | None) -> Dynamics:
            states = samples.states[samples.block != held_out, :size]
            image = Expansion(((),), np.zeros((size, 1)), np.zeros(size + samples.input_count))
            return DelayMap(image, Noise((states.T @ states / len(states))[None]))

        contest.enter(Candidate(Mean(samples.modes_setting(size)), Complexity.MEAN, fit))
