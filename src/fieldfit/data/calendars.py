"""Dates in any CF calendar as whole microseconds since 1970, and months as counts since year 0.

A calendar of None is NumPy's. Microseconds span 290,000 years, where nanoseconds span 580.
"""

import re
from typing import Any

import numpy as np

from fieldfit.errors import DataError

DAY = 86_400_000_000
_SINCE = "microseconds since 1970-01-01"
_YEAR_DAYS = {"noleap": 365.0, "all_leap": 366.0, "360_day": 360.0, "julian": 365.25}
_ISO = re.compile(r"(\d{1,6})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::([\d.]+))?)?)?)?)?")


def year_days(calendar: str | None) -> float:
    """The mean length of a year."""
    return _YEAR_DAYS.get(calendar or "", 365.2425)


def is_dated(stamps: np.ndarray) -> bool:
    """Whether the stamps are datetime64 or cftime dates."""
    return stamps.dtype.kind == "M" or calendar_of(stamps) is not None


def calendar_of(stamps: np.ndarray) -> str | None:
    """The calendar of cftime dates, and None for anything else."""
    if stamps.dtype != object or not stamps.size:
        return None
    return getattr(stamps.flat[0], "calendar", None)


def to_micros(dates: np.ndarray) -> np.ndarray:
    """Microseconds since 1970 in the dates' own calendar."""
    calendar = calendar_of(dates)
    if calendar is None:
        return dates.astype("datetime64[us]", copy=False).view(np.int64)
    import cftime

    return np.asarray(cftime.date2num(dates, _SINCE, calendar), np.int64)


def from_micros(micros: np.ndarray, calendar: str | None) -> np.ndarray:
    """The inverse of `to_micros`."""
    micros = np.asarray(micros, np.int64)
    if calendar is None:
        return micros.view("datetime64[us]")
    import cftime

    return np.asarray(cftime.num2date(micros, _SINCE, calendar), object)


def month_start(months: np.ndarray, calendar: str | None) -> np.ndarray:
    """The microsecond at which each month, counted as 12 * year + month - 1, begins."""
    months = np.asarray(months, np.int64)
    reformed = calendar == "standard" and months.min(initial=12 * 1970) >= 12 * 1583
    if calendar in (None, "proleptic_gregorian") or reformed:
        return to_micros(np.asarray(months - 12 * 1970).view("datetime64[M]"))
    import cftime

    if year_days(calendar) % 1 == 0:  # every year is like 1970
        firsts = [cftime.datetime(1970, month, 1, calendar=calendar) for month in range(1, 13)]
        years = (months // 12 - 1970) * int(year_days(calendar)) * DAY
        return np.asarray(years + to_micros(np.array(firsts, object))[months % 12])
    distinct, where = np.unique(months, return_inverse=True)
    starts = [cftime.datetime(m // 12, m % 12 + 1, 1, calendar=calendar) for m in distinct]
    return to_micros(np.array(starts, object))[where].reshape(months.shape)


def month_of(micros: np.ndarray, calendar: str | None) -> np.ndarray:
    """The month, counted as 12 * year + month - 1, in which each microsecond lies."""
    if calendar is None:
        return from_micros(micros, None).astype("datetime64[M]").view(np.int64) + 12 * 1970
    # The mean month is never as much as a month out.
    guess = np.floor(micros / (year_days(calendar) * DAY / 12)).astype(np.int64) + 12 * 1970
    guess = np.maximum(guess, 12 * (calendar in ("standard", "julian")))  # these have no year 0
    late = micros >= month_start(guess + 1, calendar)
    return guess + late - (micros < month_start(guess, calendar))


def span(date: Any, calendar: str | None) -> tuple[int, int]:
    """The first microsecond of a date such as "1997-06", and the first after it."""
    text = date.isoformat() if hasattr(date, "isoformat") else str(date).strip()
    match = _ISO.fullmatch(text.removesuffix("Z").removesuffix("+00:00"))
    given = [float(part) for part in match.groups() if part] if match else []
    year, month, day, hour, minute, second = given + [0, 1, 1, 0, 0, 0][len(given) :]
    if given and 1 <= month <= 12 and hour < 24 and minute < 60 and second < 61:
        index = int(12 * year + month - 1)
        first, after, next_year = month_start(np.array([0, 1, 12]) + index, calendar)
        start = (
            int(first) + (int(day) - 1) * DAY + round((hour * 3600 + minute * 60 + second) * 1e6)
        )
        if first <= start < after:
            lengths = [next_year - first, after - first, DAY, DAY // 24, DAY // 1440, 1]
            return start, start + int(lengths[len(given) - 1])
    raise DataError(f"{text!r} is not a date in the data's calendar. Write it like 1997-06-30.")
