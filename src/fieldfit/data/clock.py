"""An even time axis: stamps to whole steps and back."""

from dataclasses import dataclass, replace
from datetime import UTC
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import calendars
from fieldfit.data.calendars import DAY
from fieldfit.errors import DataError

MICROS = {
    "days": DAY,
    "hours": DAY // 24,
    "minutes": 60_000_000,
    "seconds": 1_000_000,
    "milliseconds": 1000,
}
_BLOCK = 2**14
TOLERANCE = 0.02  # of a step: how far a stamp may lie from its tick
_SPELLINGS = {
    "years": "year yr yrs y a",
    "months": "month mon",
    "days": "day d",
    "hours": "hour hr hrs h",
    "minutes": "minute min mins",
    "seconds": "second sec secs s",
    "milliseconds": "millisecond msec ms",
}
UNITS = {short: unit for unit, names in _SPELLINGS.items() for short in [unit, *names.split()]}


@dataclass(frozen=True)
class Clock:
    """An even time axis whose ticks count steps from an origin.

    Attributes
    ----------
    kind
        "number", "duration" or "date".
    step, unit
        One step. Numeric time has the unit that the data state, or "".
    origin
        Tick 0: the number itself, microseconds (since 1970 for dates), or for steps of months
        and years 12 * year + month - 1.
    dtype, calendar
        The type of the stamps, and their calendar if they are cftime dates.
    day, time_of_day
        Where in its month a monthly stamp lies. Day 0 is the exact middle, 31 the last day.
    rounding
        How fractional stamps come out to the last bit, so that results align with the data: as a
        "sum" of the origin and steps, as a "product" of the step, or as a typed "decimal".
    """

    kind: str
    step: float
    unit: str
    origin: float
    dtype: str
    calendar: str | None = None
    day: int = 1
    time_of_day: int = 0
    rounding: str = "sum"

    @classmethod
    def of(cls, time: xr.DataArray, like: "Clock | None" = None) -> "Clock":
        """The clock of sorted, unique stamps on an even step, which may have gaps.

        Parameters
        ----------
        time
            The stamps, shape (n,). The first is the origin.
        like
            A clock whose step, kind of time and unit the stamps must have.
        """
        stamps = np.atleast_1d(time.values)
        kind, numbers = as_numbers(stamps)
        unit = str(time.attrs.get("units", "")) if kind == "number" else ""
        own = cls(
            kind, 1.0, unit, numbers[0].item(), stamps.dtype.name, calendars.calendar_of(stamps)
        )
        if like is not None:
            return own._matched(like, stamps, numbers)
        if len(stamps) < 2:
            raise DataError(f"One sample, at {stamps[0]}, has no time step. Give a longer record.")
        months = monthly(numbers, own.calendar) if kind == "date" else None
        if months is not None:
            step = int(np.gcd.reduce(np.diff(months)))
            day, time_of_day = place_in_month(numbers, months, own.calendar)
            step, unit = (step, "months") if step % 12 else (step // 12, "years")
            own = replace(own, step=float(step), unit=unit, origin=int(months[0]))
            return replace(own, day=day, time_of_day=time_of_day)
        size = even_step(numbers)
        if size is None:
            raise DataError(
                f"The times from {stamps[0]} to {stamps[-1]} are not on an even step. "
                "Read them with fieldfit.read, which puts them on one."
            )
        if kind != "number":
            unit = next((name for name, n in MICROS.items() if size % n == 0), "seconds")
            size /= MICROS[unit]
        return replace(own, step=size, unit=unit)._rounding_like(stamps)

    def _rounding_like(self, stamps: np.ndarray) -> "Clock":
        if stamps.dtype != np.float64:
            return self
        ticks = np.rint(self._steps(stamps[-200:]))
        clocks = (
            replace(self, rounding=way) for way in (self.rounding, "sum", "product", "decimal")
        )
        return next((c for c in clocks if np.array_equal(c.times(ticks), stamps[-200:])), self)

    def _matched(self, like: "Clock", stamps: np.ndarray, numbers: np.ndarray) -> "Clock":
        if self.kind != like.kind:
            raise DataError(
                f"The times are {self.kind}s, such as {stamps[0]}, where {like.kind}s are "
                "expected. Give times of the same kind as the training data's."
            )
        units = [UNITS.get(unit.lower(), unit) for unit in (self.unit, like.unit)]
        if all(units) and units[0] != units[1]:
            raise DataError(f"Time is in {self.unit} where {like.unit} are expected. Convert it.")
        if like.in_months:
            months = calendars.month_of(numbers, self.calendar)
            place = place_in_month(numbers, months, self.calendar, (like.day, like.time_of_day))
            clock = replace(self, step=like.step, unit=like.unit, origin=int(months[0]))
            clock = replace(clock, day=place[0], time_of_day=place[1])
        else:
            clock = replace(self, step=like.step, unit=like.unit, rounding=like.rounding)
        off, closest = 0.0, np.inf
        for block in blocks(len(stamps) - 1, overlap=1):
            steps = clock._steps(stamps[block])
            ticks = np.rint(steps)
            off, closest = max(off, np.abs(steps - ticks).max()), min(closest, np.diff(ticks).min())
        if len(stamps) > 1 and (off > TOLERANCE or closest != 1):
            raise DataError(
                f"The data have a step of {Clock.of(xr.DataArray(stamps))} where {like} is "
                "expected. Resample them, or fit a model at their step."
            )
        return clock._rounding_like(stamps)

    def __str__(self) -> str:
        unit = self.unit[:-1] if self.step == 1 and self.unit in _SPELLINGS else self.unit
        return f"{self.step:.10g} {unit}".strip()

    @property
    def dated(self) -> bool:
        """Whether the stamps are dates."""
        return self.kind == "date"

    @property
    def in_months(self) -> bool:
        """Whether a step is a number of calendar months."""
        return self.dated and self.unit not in MICROS

    @property
    def daily(self) -> bool:
        """Whether the stamps are dates that lie a day or more apart."""
        return self.in_months or (self.dated and self.size >= DAY)

    @property
    def size(self) -> float:
        """One step, measured like `origin`."""
        if self.kind == "number":
            return self.step
        return self.step * {**MICROS, "months": 1, "years": 12}[self.unit]

    @property
    def steps_per_year(self) -> float | None:
        """Steps in a mean year, or None if the stamps are not dates."""
        if not self.dated:
            return None
        return (12 if self.in_months else calendars.year_days(self.calendar) * DAY) / self.size

    def ticks(self, times: Any) -> np.ndarray:
        """Steps since the origin, in the shape of `times`.

        Months match by year and month. Text such as "1997-06" means the first tick within it.
        """
        stamps = np.asarray(times)
        steps = self._steps(stamps.ravel())
        ticks = np.rint(steps)
        off = ~(np.abs(steps - ticks) <= TOLERANCE)
        if off.any():
            raise DataError(
                f"The time {stamps.ravel()[off][0]} is not a whole number of steps of {self} from "
                f"{self.times(0)}. Give one of the data's times."
            )
        return ticks.astype(np.int64).reshape(stamps.shape)

    def _steps(self, stamps: np.ndarray) -> np.ndarray:
        calendar = calendars.calendar_of(stamps)
        if self.dated and not calendars.is_dated(stamps):
            return np.array([self._step_within(date) for date in stamps], float)
        if self.kind == "duration" and stamps.dtype.kind in "OU":
            stamps = pd.to_timedelta(stamps, errors="coerce").to_numpy()
        elif self.kind == "number" and stamps.dtype.kind in "OU":
            stamps = pd.to_numeric(stamps, errors="coerce")
        kind, numbers = as_numbers(stamps)
        if kind != self.kind and stamps.size:
            raise DataError(
                f"The time {stamps[0]} is a {kind}. Give a {self.kind}, as in the data."
            )
        if self.in_months:
            numbers = calendars.month_of(numbers, calendar)
        elif calendar != self.calendar:
            numbers = np.array([calendars.span(date, self.calendar)[0] for date in stamps])
        return (numbers - self.origin) / self.size

    def _step_within(self, date: Any) -> float:
        if getattr(date, "tzinfo", None):  # stamps are in UTC, but daily ones keep their date
            date = (date if self.daily else date.astimezone(UTC)).replace(tzinfo=None)
        bounds = np.array(calendars.span(date, self.calendar)) - [0, 1]
        if self.in_months:
            bounds = calendars.month_of(bounds, self.calendar)
        first, last = (bounds - self.origin) / self.size
        return np.ceil(first) if np.ceil(first) <= last else first

    def times(self, ticks: Any) -> np.ndarray:
        """Stamps like the data's, in the shape of `ticks`."""
        ticks = np.asarray(ticks)
        if self.kind == "number":
            if "int" in self.dtype and self.step % 1 == 0:
                return np.asarray(int(self.origin) + ticks * int(self.step), np.int64)
            first = np.rint(self.origin / self.step)
            if self.rounding == "product" and first * self.step == self.origin:
                return np.asarray((first + ticks) * self.step)
            times = np.asarray(self.origin + ticks * self.step)
            if self.rounding == "decimal":
                typed = (np.format_float_positional(n) for n in (self.origin, self.step))
                return times.round(max(len(text.partition(".")[2]) for text in typed))
            return times
        micros = self._micros(ticks)
        if self.calendar is not None:
            return calendars.from_micros(micros, self.calendar)
        stamps = micros.view("datetime64[us]" if self.dated else "timedelta64[us]")
        fits = not self.dtype.endswith("[ns]") or np.abs(micros).max(initial=0) < 2**63 // 1000
        converted = stamps.astype(self.dtype) if fits else stamps
        return converted if np.array_equal(converted, stamps) else stamps

    def _micros(self, ticks: np.ndarray) -> np.ndarray:
        counts = np.asarray(int(self.origin) + np.rint(ticks * self.size).astype(np.int64))
        if not self.in_months:
            return counts
        return stamp_months(counts, self.day, self.time_of_day, self.calendar)

    def _month_counts(self, ticks: Any) -> np.ndarray:
        if not self.dated:
            raise DataError("The times are not dates, so they have no season. Give dated times.")
        if self.in_months:
            return int(self.origin) + np.asarray(ticks, np.int64) * int(self.size)
        return calendars.month_of(self._micros(np.asarray(ticks)), self.calendar)

    def months(self, ticks: Any) -> np.ndarray:
        """The month of each tick, 1 to 12."""
        return self._month_counts(ticks) % 12 + 1

    def year_phase(self, ticks: Any) -> np.ndarray:
        """The share of its year that has passed at each tick; (month - 1) / 12 for monthly data."""
        months = self._month_counts(ticks)
        if self.in_months:
            return months % 12 / 12
        january = months - months % 12
        start, end = (calendars.month_start(january + n, self.calendar) for n in (0, 12))
        return (self._micros(np.asarray(ticks)) - start) / (end - start)


def blocks(length: int, overlap: int = 0) -> list[slice]:
    """Cut stamps into parts that are worked on in cache, so that a long axis needs no copies."""
    return [slice(start, start + _BLOCK + overlap) for start in range(0, length, _BLOCK)]


def as_numbers(stamps: np.ndarray) -> tuple[str, np.ndarray]:
    """The kind of time, and the stamps as numbers: microseconds, unless they are numbers."""
    if calendars.is_dated(stamps):
        return "date", calendars.to_micros(stamps)
    if stamps.dtype.kind == "m":
        return "duration", stamps.astype("timedelta64[us]").view(np.int64)
    if stamps.dtype.kind not in "iuf":
        raise DataError(f"The time {stamps.flat[0]!r} is no date or number. Convert the times.")
    return "number", stamps.astype(float if stamps.dtype.kind == "f" else np.int64, copy=False)


def even_step(numbers: np.ndarray, tolerance: float = TOLERANCE) -> float | None:
    """The roundest step on which the sorted numbers lie, gaps allowed, or None."""
    ticks = len(numbers) - 1.0
    step = float(numbers[-1] - numbers[0]) / ticks
    error = _ramp_error(numbers, step)
    if not error < 0.05 * step:
        gaps = np.diff(numbers)
        if (least := gaps.min()) <= 0:
            return None
        counts = np.append(0, np.rint(gaps / gaps[gaps < 1.5 * least].mean()).cumsum())
        ticks, elapsed = counts[-1], numbers - numbers[0]
        step = float(elapsed[-1] / ticks)
        error = float(np.abs(elapsed - counts * step).max())
    elif not error and numbers.dtype.kind == "i":
        return step
    if error > tolerance * step:
        return None
    slack = min(
        2 * error + 4 * np.spacing(float(np.abs(numbers[[0, -1]]).max())), tolerance * step - error
    )
    rounded = (float(f"{step:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - step) * ticks <= slack)


def _ramp_error(numbers: np.ndarray, step: float) -> float:
    """How far the numbers lie from a ramp without gaps, which is what most records have."""
    ramp, extremes = step * np.arange(min(len(numbers), _BLOCK)), []
    for block in blocks(len(numbers)):
        offsets = numbers[block] - numbers[0] - ramp[: len(numbers) - block.start]
        extremes += [offsets.max() - block.start * step, block.start * step - offsets.min()]
    return float(np.max(extremes))


def is_ramp(values: np.ndarray, uneven: bool = False) -> bool:
    """Whether a series rises as time does: evenly, or if `uneven`, as a logger's clock may."""
    if values.ndim != 1 or values.dtype.kind not in "iuf" or len(values) < 3:
        return False
    gaps = np.diff(values.astype(float))
    if not (gaps > 0).all() or np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.25) < 0.8:
        return False
    # Jitter changes the gaps at random, where a smooth trend would change them slowly.
    jitters = len(gaps) > 9 and np.mean(np.diff(np.sign(np.diff(gaps))) != 0) > 0.25
    tolerance = TOLERANCE if len(values) > 4 else 1e-6
    return bool(uneven and jitters) or even_step(values.astype(float), tolerance) is not None


def monthly(micros: np.ndarray, calendar: str | None) -> np.ndarray | None:
    """The months of sorted dates that stand for months, seasons or years; else None."""
    if len(micros) < 2 or micros[-1] - micros[0] < 14 * DAY * (len(micros) - 1):
        return None
    if np.median(gaps := np.diff(micros)) < 28 * DAY:
        return None
    months = calendars.month_of(micros, calendar)
    day = (micros - calendars.month_start(months, calendar)) // DAY + 1
    left = (calendars.month_start(months + 1, calendar) - 1 - micros) // DAY
    if np.ptp(day) == 0 or not left.any():
        return months
    if len(gaps) > 2 and gaps.min() > 0 and gaps.min() % DAY == 0 and not (gaps % gaps.min()).any():
        return None  # every 30 days, say
    usual = (day <= 4) | (np.abs(day - 15) <= 2) | (left <= 3)
    one_a_month = (
        len(gaps) > 5 and np.diff(months).min() == 1 and np.mean(np.diff(months) == 1) > 0.9
    )
    return months if usual.all() or np.ptp(day) <= 3 or one_a_month else None


def months_of(stamps: np.ndarray) -> np.ndarray | None:
    """`monthly` for sorted stamps of any kind."""
    if not calendars.is_dated(stamps):
        return None
    return monthly(calendars.to_micros(stamps), calendars.calendar_of(stamps))


def place_in_month(
    micros: np.ndarray, months: np.ndarray, calendar: str | None, *preferred: tuple[int, int]
) -> tuple[int, int]:
    """The `day` and `time_of_day` that give back most of these monthly stamps."""
    day, time_of_day = np.divmod(micros - calendars.month_start(months, calendar), DAY)
    usual = int(np.sort(time_of_day)[len(day) // 2])
    places = [*preferred, (31, usual), (int(np.bincount(day).argmax()) + 1, usual), (0, 0)]
    return max(
        places,
        key=lambda place: (stamp_months(months, place[0], place[1], calendar) == micros).sum(),
    )


def stamp_months(
    months: np.ndarray, day: int, time_of_day: int, calendar: str | None
) -> np.ndarray:
    """The microseconds of monthly stamps; see `Clock`."""
    start, end = (calendars.month_start(months + n, calendar) for n in (0, 1))
    if day == 0:
        return np.asarray((start + end) // 2)
    return np.asarray(np.minimum(start + (day - 1) * DAY, end - DAY) + time_of_day)
