"""The training data as a method sees them: short vectors, a step apart, in blocks of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.threads import parallel_map

FOLDS = 5
_PROBE = 4000
_FEWEST_FAIR = 200

MomentsOf = Callable[["Samples"], Moments | None]
"""Gives the moments of any samples, or None if it can use none. It is sent to a cluster's workers,
so it should be a module's function or a `partial` of one, and hold no data."""


@dataclass(frozen=True, eq=False)
class Samples:
    """States and inputs, centred and scaled to a size of about 1. Time is counted in steps.

    Stretches without a gap lie one after another, and `age` tells them apart: sample `k - lag`
    came `lag` steps before sample `k` only where `age[k] >= lag`.

    Attributes
    ----------
    states
        Shape (samples, size): the user's variables, each with standard deviation 1, or mode
        amplitudes on one common scale, the strongest first.
    inputs
        Shape (samples, inputs). Input k holds from time k to time k + 1.
    tick
        Shape (samples,): the steps since the sample's run began.
    run
        Shape (samples,): the run that the sample belongs to. A gap doesn't begin a new run.
    phase
        Shape (samples,): the place in the seasonal cycle, in [0, 1); zero if there is none.
    period
        The steps in a seasonal cycle, or None.
    zero
        Shape (size + inputs,): where the user's own variables are zero. Equations are printed
        about this point, so it is the origin about which they should be sparse.
    reduced
        Whether the states are mode amplitudes, of which a model may keep only the first.
    unobserved
        Shape (times, 2 + inputs): the run, tick and inputs of the times that lack only outputs.
    """

    states: Array
    inputs: Array
    tick: Array
    run: Array
    phase: Array
    period: float | None
    zero: Array
    reduced: bool
    unobserved: Array = field(default_factory=lambda: np.empty((0, 2)))

    # Whether they were cut from a longer record, so that a stretch may begin in mid-run.
    cut: ClassVar[bool] = False

    @staticmethod
    def joined(parts: Sequence["Samples"]) -> "Samples":
        """Samples of one encoding, one after another."""
        lists = [[getattr(part, name) for part in parts] for name in BY_SAMPLE]
        every: dict[str, Any] = dict(
            zip(BY_SAMPLE, parallel_map(np.concatenate, lists), strict=True)
        )
        if unobserved := [part.unobserved for part in parts if part.unobserved.size]:
            every["unobserved"] = np.concatenate(unobserved)
        return Samples(**parts[0].fields | every)

    @property
    def fields(self) -> dict[str, Any]:
        """The attributes above, by name."""
        return {each.name: getattr(self, each.name) for each in fields(Samples)}

    def __len__(self) -> int:
        return len(self.states)

    @property
    def size(self) -> int:
        """The number of states."""
        return self.states.shape[1]

    @property
    def input_count(self) -> int:
        """The number of inputs."""
        return self.inputs.shape[1]

    @cached_property
    def stretches(self) -> list[slice]:
        """The parts without a gap."""
        if len(self) and (self.run[-1], self.tick[-1] + 1) == (
            self.run[0],
            self.tick[0] + len(self),
        ):
            return [slice(0, len(self))]
        breaks = np.flatnonzero((np.diff(self.tick) != 1) | (self.run[1:] != self.run[:-1])) + 1
        edges = [0, *breaks.tolist(), len(self)]
        return list(map(slice, edges, edges[1:]))

    @cached_property
    def age(self) -> Array:
        """Shape (samples,): the steps since the sample's stretch began."""
        return np.concatenate([np.arange(part.stop - part.start) for part in self.stretches])

    @cached_property
    def block(self) -> Array:
        """Shape (samples,): the block of time, from 0 to `FOLDS - 1`, that is held out together."""
        edges = np.linspace(0, len(self), FOLDS + 1)[1:-1]
        joints = np.flatnonzero(np.diff(self.run)) + 1
        if joints.size:
            # Holding out whole runs tests what a new run will ask of the model.
            nearest = joints[np.abs(joints - edges[:, None]).argmin(axis=1)]
            edges = np.where(np.abs(nearest - edges) < 0.4 * len(self) / FOLDS, nearest, edges)
        return np.searchsorted(edges, np.arange(len(self)), side="right")

    @cached_property
    def warmup(self) -> int:
        """The least history that held-out runs start with: the most that a model may need."""
        lengths = np.sort([part.stop - part.start for part in self.stretches])
        typical = lengths[np.searchsorted(np.cumsum(lengths), len(self) / 2)]
        return int(np.clip(typical // 8, 1, 100))

    def rows(self, lag: int, least: int = 1) -> Array:
        """The samples with `lag` samples before them, of which there must be `least`."""
        unbroken = len(self.stretches) == 1
        rows = np.arange(lag, len(self)) if unbroken else np.flatnonzero(self.age >= lag)
        if len(rows) < least:
            raise DataError(
                f"Too few samples: the model has {least} coefficients an equation, but only "
                f"{len(rows)} of the {len(self)} samples follow {lag} others without a gap. "
                "Give more data, or ask for fewer modes or a simpler model."
            )
        return rows

    def count_after(self, lag: int) -> int:
        """The number of samples with `lag` samples before them."""
        return sum(max(part.stop - part.start - lag, 0) for part in self.stretches)

    def probe(self, lag: int, least: int = 1) -> Array:
        """Some thousands of `rows`, evenly spread."""
        rows = self.rows(lag, least)
        return rows[:: len(rows) // _PROBE + 1]

    def noise_rows(self, rows: Array, held_out: int | None) -> Array:
        """Those of `rows` whose errors give the noise of a fit without one block."""
        return rows if held_out is None else rows[self.block[rows] != held_out]

    def moments(self, of: MomentsOf, reach: int) -> Moments:
        """The moments `of` the whole record, whose rows each look `reach` samples back."""
        found = of(self)
        assert found is not None
        return found

    def leading(self, size: int) -> Self:
        """The same samples with only the first `size` states."""
        if size == self.size:
            return self
        zero = np.delete(self.zero, np.s_[size : self.size])
        return replace(self, states=self.states[:, :size], zero=zero)

    def take(self, rows: slice | Array) -> "Samples":
        """Some of the samples, as a record of their own."""
        return Samples(**self.fields | {name: getattr(self, name)[rows] for name in BY_SAMPLE})

    def last(self, count: int) -> "Samples":
        """A copy of the last `count` samples."""
        tail = {name: getattr(self, name)[-count:].copy() for name in (*BY_SAMPLE, "unobserved")}
        return Samples(**self.fields | tail)

    def mode_counts(self, modes: int | bool | None, most: int | None = None) -> list[int]:
        """The numbers of states to try for a method's `modes` setting, at most `most`."""
        if not self.reduced:
            return [self.size]
        if modes:
            return [int(modes)]
        limit = max(1, min(self.size, most or self.size))
        return [count for count in _MODE_COUNTS if count < limit] + [limit]

    def modes_setting(self, size: int) -> int | bool:
        """The `modes` setting that records a model of `size` states."""
        return size if self.reduced else False


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(Samples):
    """Stretches of a record that is too long to hold. Candidates are compared on these, and the
    moments of a final fit come from the `whole`, a `Piece` at a time. The samples marked as
    `fair` stand for all of it, where the others would favour its most active parts."""

    whole: Callable[[MomentsOf, int], Moments]
    fair: Array

    cut = True

    def noise_rows(self, rows: Array, held_out: int | None) -> Array:
        if held_out is None and np.count_nonzero(self.fair[rows]) >= _FEWEST_FAIR:
            return rows[self.fair[rows]]
        return super().noise_rows(rows, held_out)

    def moments(self, of: MomentsOf, reach: int) -> Moments:
        return self.whole(partial(_of_leading, of, self.size), reach)


class Piece(Samples):
    """A short span of such a record, which lies within one block of time."""

    cut = True

    @cached_property
    def block(self) -> Array:
        return np.zeros(len(self), np.intp)


def _of_leading(of: MomentsOf, size: int, samples: Samples) -> Moments | None:
    return of(samples.leading(size))


BY_SAMPLE = ("states", "inputs", "tick", "run", "phase")
_MODE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30)
