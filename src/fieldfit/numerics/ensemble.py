"""Many runs at once: noise, threads, and what happens when one diverges."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fieldfit.errors import DivergenceError
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel
from fieldfit.numerics.threads import parallel_map

# States are scaled to a standard deviation of about 1, so no real growth gets this far.
DIVERGED = 1e8

TILE_MEMBERS = 128
_TASK_VALUES = 2**17
# A run with this many kicks is compiled in any case.
_MANY_KICKS = 100_000

Advance = Callable[[slice, Array], tuple[int, int]]
"""Runs some of the starts. Its array (starts, steps, size, members) holds the kick that each step
adds, and is overwritten with the states. It returns the start and step that diverged, or -1, -1."""


@dataclass(frozen=True, eq=False)
class Noise:
    """Gaussian kicks, added once a step.

    Attributes
    ----------
    covariance
        Shape (seasons, size, size), for equal parts of the seasonal cycle; often just one.
    """

    covariance: Array

    @cached_property
    def _roots(self) -> Array:
        # Symmetric roots change smoothly with the covariance, even where it is singular.
        variances, axes = np.linalg.eigh(self.covariance)
        return (axes * np.sqrt(variances.clip(0))[:, None, :]) @ axes.transpose(0, 2, 1)

    def draw(self, rng: np.random.Generator, phase: Array, members: int) -> Array:
        """Kicks (starts, steps, size, members) for the steps that end at `phase`."""
        seasons, size, _ = self._roots.shape
        white = _white(rng, (*phase.shape, size, members))
        if seasons > 1:
            return self._roots[season_of(phase, seasons)] @ white
        if members == 1:
            return (white[..., 0] @ self._roots[0])[..., None]
        return self._roots[0] @ white


@kernel
def _fill_white(rng: np.random.Generator, out: Array) -> None:
    for i in range(out.size):
        out[i] = rng.standard_normal()


def _white(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """`rng.standard_normal(shape)`. Numba gives the same numbers three times as fast."""
    white = np.empty(shape)
    if white.size < _MANY_KICKS:
        return rng.standard_normal(out=white)
    _fill_white(rng, white.ravel())
    return white


def season_of(phase: Array, seasons: int) -> Array:
    """The nearest of `seasons` evenly spaced phases, of which the first is 0."""
    return np.rint(phase * seasons).astype(np.intp) % seasons


def run_ensemble(
    advance: Advance, noise: Noise, phase: Array, members: int, rng: np.random.Generator | None
) -> Array:
    """States (starts, steps, members, size); with `members=0`, one member and no noise.

    Each task has its own stream of random numbers, so the thread count changes nothing.
    """
    (starts, steps), size = phase.shape, noise.covariance.shape[-1]
    width = max(members, 1)
    group = max(1, _TASK_VALUES // (steps * size * min(width, TILE_MEMBERS)))
    tasks = [
        (slice(start, start + group), slice(member, min(member + TILE_MEMBERS, width)))
        for start in range(0, starts, group)
        for member in range(0, width, TILE_MEMBERS)
    ]
    seeds = np.random.default_rng(rng).integers(2**63, size=len(tasks)) if members else None
    # Each state's values lie together, as results hold them.
    result = np.empty((size, starts, steps, width))

    def run(number: int) -> None:
        some, tile = tasks[number]
        if seeds is None:
            states = np.zeros((*phase[some].shape, size, 1))
        else:
            stream = np.random.Generator(np.random.SFC64(seeds[number]))
            states = noise.draw(stream, phase[some], tile.stop - tile.start)
        start, step = advance(some, states)
        if step >= 0:
            message = f"the run diverged at step {step + 1}"
            raise DivergenceError(message, step + 1, some.start + start)
        result[:, some, :, tile] = states.transpose(2, 0, 1, 3)

    parallel_map(run, range(len(tasks)))
    return result.transpose(1, 2, 3, 0)
