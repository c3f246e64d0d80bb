"""When the rows of a record are, held by stretches so that its length costs no memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Timeline:
    """Stretches of rows, each within one run and without a gap, in order of time.

    Attributes
    ----------
    edges
        The rows at which the stretches begin, and the last one's end.
    runs, ticks
        Each stretch's run, and the steps from that run's beginning to its own.
    """

    edges: np.ndarray
    runs: np.ndarray
    ticks: np.ndarray

    @classmethod
    def of(cls, run: np.ndarray | int, tick: np.ndarray) -> "Timeline":
        """From each row's run and tick."""
        return cls._merged(np.arange(len(tick) + 1), np.broadcast_to(run, tick.shape), tick)

    @classmethod
    def unbroken(cls, run: int, rows: int) -> "Timeline":
        """A whole run without a gap."""
        return cls(np.array([0, rows]), np.array([run]), np.array([0]))

    @classmethod
    def joined(cls, parts: Sequence["Timeline"]) -> "Timeline":
        """The parts' rows, one after another."""
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        runs, ticks = [part.runs for part in parts], [part.ticks for part in parts]
        return cls._merged(lengths.cumsum(), np.concatenate(runs), np.concatenate(ticks))

    @classmethod
    def _merged(cls, edges: np.ndarray, runs: np.ndarray, ticks: np.ndarray) -> "Timeline":
        lead = ticks - edges[:-1]
        begins = np.ones(len(ticks), bool)
        begins[1:] = (lead[1:] != lead[:-1]) | (runs[1:] != runs[:-1])
        first = np.flatnonzero(begins)
        return cls(np.append(edges[first], edges[-1]), runs[first], ticks[first])

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, rows: slice | np.ndarray) -> "Timeline":
        """Of a range of the rows, or of rising rows."""
        if not isinstance(rows, slice):
            return Timeline.of(*self.at(rows))
        start, stop, _ = rows.indices(len(self))
        stop = max(start, stop)
        first = np.searchsorted(self.edges, start, "right") - 1
        last = np.searchsorted(self.edges, stop) if stop > start else first
        edges = self.edges[first : last + 1].clip(start, stop)
        ticks = self.ticks[first:last] + edges[:-1] - self.edges[first:last]
        return Timeline(edges - start, self.runs[first:last], ticks)

    @property
    def lengths(self) -> np.ndarray:
        """The rows in each stretch."""
        return np.diff(self.edges)

    @cached_property
    def run(self) -> np.ndarray:
        """Shape (rows,): each row's run."""
        if len(self.runs) == 1:
            return np.broadcast_to(self.runs, len(self))
        return np.repeat(self.runs, self.lengths)

    @cached_property
    def tick(self) -> np.ndarray:
        """Shape (rows,): each row's steps since its run began."""
        if len(self.ticks) == 1:
            return np.arange(self.ticks[0], self.ticks[0] + len(self))
        return np.arange(len(self)) + np.repeat(self.ticks - self.edges[:-1], self.lengths)

    def at(self, rows: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """The runs and ticks of some rows."""
        stretch = np.searchsorted(self.edges, rows, "right") - 1
        return self.runs[stretch], self.ticks[stretch] + rows - self.edges[stretch]

    def find(self, run: np.ndarray | int, tick: np.ndarray | int) -> np.ndarray:
        """The row at each of these times, or else the number of rows before it."""
        ends = self.ticks + self.lengths
        # One rising number for each time of each run.
        span = ends.max() + 1
        times = run * span + np.clip(tick, 0, span - 1)
        stretch = np.searchsorted(self.runs * span + ends, times).clip(max=len(ends) - 1)
        within = times - (self.runs[stretch] * span + self.ticks[stretch])
        return np.asarray(self.edges[stretch] + within.clip(0, self.lengths[stretch]))
