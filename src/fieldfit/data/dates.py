"""Dates written as numbers: CF's units, decimal years, 19970630 and counts of days."""

import re

import numpy as np
import pandas as pd

from fieldfit.data import calendars, clock
from fieldfit.data.calendars import DAY
from fieldfit.data.options import Options
from fieldfit.errors import DataError

_COMPACT = {6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SIZES = {**clock.MICROS, "microseconds": 1, "nanoseconds": 1e-3, "weeks": 7 * DAY}
_MONTHS = {"months": 1, "years": 12}
# For each count of days: its number for 1 January 1970, and the range in which it is believed.
_SERIALS = {"spreadsheet": (25569, 1e4, 8e4), "MATLAB": (719529, 6.6e5, 7.7e5)}


def from_units(values: np.ndarray, units: str, calendar: str) -> np.ndarray | None:
    """Dates from CF's "days since 1950-01-01", months and years too; None for other units."""
    match = re.fullmatch(r"\s*(\w+)\s+since\s+(\d+)(.*)", units)
    if match is None:
        return None
    import cftime

    unit, calendar = match[1].lower(), calendar.lower()
    unit = clock.UNITS.get(unit, unit).removeprefix("common_")
    since = match[2] + match[3] + "-01" * max(0, 2 - match[3].count("-"))
    try:
        zero = True if int(match[2]) == 0 else None
        origin = np.array([cftime.num2date(0, f"days since {since}", calendar, has_year_zero=zero)])
        size = (_SIZES | _MONTHS)[unit]
    except (ValueError, KeyError):
        raise DataError(
            f"Can't read times in {units!r}, calendar {calendar!r}. Correct these attributes."
        ) from None
    calendar, start = origin[0].calendar, calendars.to_micros(origin)
    if unit in _MONTHS:
        counts = values.astype(float) * size
        first = calendars.month_of(start, calendar)
        whole = np.floor(counts + 0.01)
        begin, end = (calendars.month_start(first + whole + n, calendar) for n in (0, 1))
        within = (
            start
            - calendars.month_start(first, calendar)
            + (counts - whole).round(2) * (end - begin)
        )
        micros = begin + np.minimum(within.astype(np.int64), end - begin - DAY)
    else:
        micros, error = np.empty(values.shape, np.int64), np.spacing(np.abs(values).max()) * size
        for block in clock.blocks(len(values)):
            micros[block] = start + _rounded(values[block].astype(float) * size, error)
    extremes = micros.min(), micros.max()
    modern = extremes[0] > calendars.month_start(np.array(12 * 1583), None)
    if modern and calendar in ("standard", "proleptic_gregorian"):
        dates = calendars.from_micros(micros, None)
        return dates.astype("datetime64[ns]") if np.abs(extremes).max() < 2**63 // 1000 else dates
    return calendars.from_micros(micros, calendar)


def _rounded(micros: np.ndarray, error: float) -> np.ndarray:
    """Whole microseconds, in the largest unit that lies within the numbers' rounding error."""
    for size in (*clock.MICROS.values(), 1):
        whole = np.rint(micros / size)
        if np.abs(whole * size - micros).max() <= max(error, 1) and (error < size / 4 or size == 1):
            break
    return whole.astype(np.int64) * size


def from_numbers(values: np.ndarray, label: str, options: Options) -> np.ndarray | None:
    """Dates from 199706, 19970630, decimal years or spreadsheet day numbers; else None.

    `label` is the name of the time variable, with its unit.
    """
    first, label, like = values[0], label.lower(), options.expects("date")
    other_unit = re.search(r"\b(m?s|sec\w*|min\w*|h|hours?)$", label)
    if not 1000 <= first < 2.3e13 or other_unit or options.expects("number"):
        return None
    low, high = values.min(), values.max()
    gaps = np.diff(np.unique(values))
    step = float(np.median(gaps)) if gaps.size else 0.0
    if high < 2400:
        month = np.round(values % 1 * 100, 2)
        if np.isin(month, range(1, 13)).all() and 0 < step < 0.011 and gaps.max() > 0.8:  # 1997.06
            return calendars.from_micros(
                calendars.month_start(12 * (values // 1) + month - 1, None), None
            )
        # A simulation's step may be near 1/12 too, but then it drifts through the month.
        in_month = (12 * (values - first) + 0.5) % 1
        twelfths = abs(12 * step - 1) < 0.15 and np.ptp(in_month) < 0.15 and len(values) > 11
        if like or twelfths or "year" in label or "yr" in label:
            usual = 1 / (like.steps_per_year or 1) if like else 0
            return _from_years(values.astype(float), step or usual)
    named = bool(like or re.search("date|datum|month|yyyy|%y", label))
    layout, fraction = _COMPACT.get(len(str(int(first)))), values % 1
    # A counter that happens to look like dates never jumps at the end of a month.
    if (
        layout
        and ("%y" in label or not fraction.any())
        and (named or gaps.max(initial=0) > 20 * step)
    ):
        dates = pd.to_datetime(values.astype(np.int64).astype(str), format=layout, errors="coerce")
        if not dates.hasnans and 1500 < dates.year.min() < 2300:
            return dates.to_numpy() + _rounded(fraction * DAY, 1e3).view("timedelta64[us]")
    # A step such as 0.0416667 is a round time in days, and no round number in any other unit.
    odd = any(abs(1440 * step / minutes - 1) < 1e-3 for minutes in (1, 5, 10, 15, 20, 30, 60))
    for maker, (epoch, least, most) in _SERIALS.items():
        if least < low and high < most and (named or odd):
            options.notes.append(f"Times such as {first:.10g} were read as {maker} dates.")
            micros = _rounded((values - epoch) * float(DAY), min(step * DAY / 100, 1e7))
            return calendars.from_micros(micros, None)
    return None


def _from_years(years: np.ndarray, step: float) -> np.ndarray | None:
    if min(abs(12 * step - months) for months in (1, 2, 3, 4, 6)) < 0.15:
        months = np.floor(12 * years + 0.25)
        day = 1 if np.median(12 * years - months) < 0.25 else 15
        return calendars.from_micros(clock.stamp_months(months.astype(int), day, 0, None), None)
    if 0.9 < 365 * step < 20:
        start, end = (calendars.month_start(12 * np.floor(years) + n, None) for n in (0, 12))
        days = np.floor(years % 1 * (end - start) / DAY + 0.25).astype(np.int64)
        return calendars.from_micros(start + days * DAY, None)
    return None
