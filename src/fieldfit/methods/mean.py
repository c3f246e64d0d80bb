"""The model of a record with no memory: its mean and season, with noise."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.interface import Candidate, Complexity, Contest, Dynamics, check_counts
from fieldfit.methods.samples import Samples
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments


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
            kept, of = samples.leading(size), partial(_moments, held_out)
            moments = kept.moments(of, 0) if held_out is None else of(kept)
            image = Expansion(((),), np.zeros((size, 1)), np.zeros(size + samples.input_count))
            return DelayMap(image, Noise(moments.gram[None] / moments.count))

        contest.enter(Candidate(Mean(samples.modes_setting(size)), Complexity.MEAN, fit))


def _moments(held_out: int | None, samples: Samples) -> Moments:
    states = samples.states[samples.block != held_out]
    return Moments.from_root(states, len(states), 0)
