"""The seasonal cycle: where each sample lies in it, and the shapes that describe it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from fieldfit.data.clock import Clock
from fieldfit.data.record import Record
from fieldfit.data.timeline import Timeline
from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import season_of

_LEAST_YEARS = 3
_HARMONICS = 3
_MOST_MEANS = 24
# Leap years move a date's phase by up to this much.
_EDGE = 0.003


@dataclass(frozen=True)
class Season:
    """A cycle of `period` steps, which follows the calendar if it is `annual`.

    A cycle that is not `removed` still gives each sample a phase, for seasonal coefficients.
    `unseen` holds the first and last phase of each part of it that the record never covers.
    """

    period: float | None = None
    annual: bool = False
    removed: bool = False
    unseen: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, record: Record, season: bool | float | None) -> "Season":
        """The cycle of a record, with `fit`'s `season` argument."""
        if season is not None and not isinstance(season, bool | np.bool_):
            if not isinstance(season, Real) or not 2 <= float(season) <= len(record) / 2:
                raise DataError(
                    f"season={season!r}: give True, False, or a period in steps from 2 to half the "
                    f"record's {len(record)}."
                )
            return cls(float(season), annual=False, removed=True)
        period = record.clocks[0].steps_per_year
        if period is None or period < 2:
            if season:
                raise DataError(
                    "season=True needs dated samples less than a year apart. "
                    "Give the cycle's period in steps instead, such as season=12."
                )
            return cls()
        if season is None:
            # Each run counts on its own: many short runs in one month show no cycle.
            times = record.times
            spans = (times.ticks + times.lengths)[np.diff(times.runs, append=-1) != 0]
            years = spans[spans >= 0.99 * period].sum() / period
            season = years >= 0.99 * _LEAST_YEARS
        return cls(period, annual=True, removed=bool(season))

    def seen_at(self, phase: Array) -> "Season":
        """The cycle with the parts marked that no sample's `phase` lies in."""
        if not (self.removed and self.period):
            return self
        seen = np.unique(phase)
        following = np.append(seen[1:], seen[0] + 1)
        wide = following - seen > max(1.5 / self.period, 1 / 24)
        return replace(
            self, unseen=tuple(zip(seen[wide].tolist(), following[wide].tolist(), strict=True))
        )

    def is_unseen(self, phase: Array) -> Array:
        """Whether each phase lies in a part of the cycle that the record never covers."""
        found = np.zeros(phase.shape, bool)
        for first, last in self.unseen:
            found |= (phase - first - _EDGE) % 1 < last - first - 2 * _EDGE
        return found

    def phase(self, clock: Clock, ticks: Array) -> Array:
        """The place of each tick in the cycle, in [0, 1)."""
        if self.period is None:
            return np.zeros(ticks.shape)
        if self.annual:
            return clock.year_phase(ticks)
        return (np.rint(clock.origin / clock.size) + ticks) % self.period / self.period

    def phases(self, times: Timeline, clocks: Sequence[Clock]) -> Array:
        """The phase of each row of a record."""
        if self.period is None or not len(times):
            return np.broadcast_to(0.0, len(times))
        runs, first = np.unique(times.runs, return_index=True)
        ticks = np.split(times.tick, times.edges[first[1:]])
        return np.concatenate(list(map(self.phase, (clocks[run] for run in runs), ticks)))

    @property
    def _means(self) -> int:
        """The number of steps in a cycle short enough to have a mean for each, or else 0."""
        period = self.period or 0
        return int(period) if period % 1 == 0 and period <= _MOST_MEANS else 0

    def shapes(self, phase: Array) -> Array:
        """Shape (..., shapes): 1, and then the functions of phase that make up the cycle."""
        shapes = self._curves(phase)
        # Harmonics fitted to one part of the year run wild in the rest: bridge it in a line.
        for first, last in self.unseen:
            share = ((phase - first) % 1 / (last - first))[..., None]
            before, after = self._curves(np.array([first, last % 1]))
            shapes = np.where(share < 1, before + share * (after - before), shapes)
        return shapes

    def _curves(self, phase: Array) -> Array:
        ones = np.ones((*phase.shape, 1))
        if not self.removed:
            return ones
        if self._means:
            # Quarterly stamps may lie in any month of their quarter: round down, by half a month.
            shifted = phase - (0.5 / self._means - 1 / 24) * self.annual
            step = season_of(shifted, self._means)[..., None]
            return np.concatenate([ones, step == np.arange(self._means)], axis=-1)
        angle = 2 * np.pi * phase[..., None] * np.arange(1, _HARMONICS + 1)
        return np.concatenate([ones, np.cos(angle), np.sin(angle)], axis=-1)

    def __str__(self) -> str:
        if not self.removed:
            return "the mean"
        cycle = "the seasonal cycle" if self.annual else f"a cycle of {self.period:g} steps"
        how = f"{self._means} means" if self._means else f"{_HARMONICS} harmonics"
        return f"the mean and {cycle} ({how})"


@dataclass(frozen=True, eq=False)
class Shapes:
    """A season's shapes (rows, shapes) along a long record, made for each range of rows in turn."""

    season: Season
    times: Timeline
    clocks: tuple[Clock, ...]

    def __getitem__(self, rows: slice) -> Array:
        return self.season.shapes(self.season.phases(self.times[rows], self.clocks))
