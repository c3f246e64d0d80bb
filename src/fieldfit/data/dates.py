"""Dates as files write them: text, CF units, decimal years and other numbers."""

import re

import numpy as np
import pandas as pd

from fieldfit.data import calendars, cells, clock
from fieldfit.data.calendars import DAY
from fieldfit.data.options import Options
from fieldfit.errors import DataError

_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_ZONE = r"\s*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_PARTS = rf"(?i)^(?P<date>.*?)[T\s,]*(?P<clock>{_CLOCK})?\s*(?P<half>[ap]m)?$"
_ORDERS = "Y-m-d Y-m m-Y d-m-Y m-d-Y d-m-y m-d-y d-b-Y b-d-Y Y-b-d b-Y Y-b d-b-y b-y".split()  # noqa: SIM905
_HOUR = DAY // 24


def from_column(column: pd.Series, options: Options) -> np.ndarray | None:
    """A column as dates or durations, if it holds them."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp().to_numpy()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return _without_zone(
            column.dt.tz_localize(None), column.dt.tz_convert(None), options
        ).to_numpy()
    if column.dtype.kind in "mM" or (
        column.dtype == object and calendars.is_dated(column.to_numpy())
    ):
        return column.to_numpy()
    return _from_text(column, options) if column.dtype.kind == "O" else None


def _from_text(column: pd.Series, options: Options) -> np.ndarray | None:
    """Dates or times of day in a column of text; None if it holds neither."""
    text = column.astype("string").str.strip()
    text = text.mask(text.str.fullmatch("(?i)" + f"(?:{cells.BLANK.pattern})", na=True))
    first = text.dropna().head(20)
    if first.str.fullmatch(rf"(?i)(\d+ days?,? )?{_CLOCK}\s*([ap]m)?").sum() * 2 > len(first):
        parts = text.str.extract(r"(?i)^(?P<clock>.*?)\s*(?P<half>[ap]m)?$")
        stamps = _times_of_day(parts)
        midnights = (stamps.ffill().diff() < -pd.Timedelta(hours=12)).cumsum()
        stamps += pd.to_timedelta(midnights, "D")
    elif first.str.match(rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}{_ZONE}$").any():
        local = text.str.replace(f"{_ZONE}$", "", regex=True)
        universal = text.str.replace(r"\s*(UTC|GMT)$", "Z", regex=True)
        stamps = _without_zone(_iso(local), _iso(universal), options)
    elif first.str.fullmatch(r"\d{4}-\d\d(-\d\d([T ][\d:.]+)?)?").all() and len(first):
        stamps = _iso(text)
    elif first.str.contains(r"\d").any():
        parts = text.str.replace(rf"(:\d\d){_ZONE}$", r"\1", regex=True).str.extract(_PARTS)
        stamps = _dates(parts["date"], _times_of_day(parts.fillna({"clock": "0:00"})), options)
    else:
        return None
    unread = stamps.isna() & text.notna()
    if 2 * unread.sum() > text.notna().sum():
        return None
    if unread.any():
        row = unread.idxmax()
        raise DataError(
            f"{text[row]!r} in column {column.name}, row {row}, is not a time like the others. Correct it."
        )
    return stamps.to_numpy()


def _iso(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)


def _without_zone(local: pd.Series, universal: pd.Series, options: Options) -> pd.Series:
    """UTC, which has no clock changes; but daily and monthly stamps keep their local date."""
    if local.equals(universal) or (local.dt.time.nunique() == 1 and len(local) > 1):
        return local
    options.notes.append("Times are in UTC.")
    return universal


def _times_of_day(parts: pd.DataFrame) -> pd.Series:
    text = parts["clock"].str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    text = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    text = text.str.replace(r"^(\d+:\d\d\.\d+)$", r"0:\1", regex=True)
    times, noon = pd.to_timedelta(text, errors="coerce"), pd.Timedelta(hours=12)
    half = parts["half"].str.lower().fillna("")
    return times.mask(
        half != "", times % noon + pd.to_timedelta(12 * (half == "pm").astype(int), "h")
    )


def _dates(text: pd.Series, times: pd.Series, options: Options) -> pd.Series:
    """Dates in the order of day, month and year that fits them all and gives an even series."""
    codes, distinct = pd.factorize(text)
    dashed = pd.Series(distinct, dtype="string").str.lower()
    dashed = dashed.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", "", regex=True)
    dashed = dashed.str.replace(
        r"(\d{4})\W?q([1-4])", lambda m: f"{m[1]}-{3 * int(m[2]) - 2}", regex=True
    )
    dashed = dashed.str.replace(r"(?<=\d{4})m(?=\d)", "-", regex=True)
    dashed = dashed.str.replace(r"([a-z]{3})[a-z]*", r"-\1-", regex=True)
    dashed = dashed.str.replace(r"\W+", "-", regex=True).str.strip("-")
    barred = {None: "none", True: "m-d", False: "d-m"}[options.dayfirst]
    readings = {
        order: pd.to_datetime(dashed, format=re.sub(r"(\w)", r"%\1", order), errors="coerce")
        for order in _ORDERS
        if not order.startswith(barred)
    }
    most = max(days.count() for days in readings.values())
    best = [
        (order, days.reindex(codes).set_axis(text.index) + times)
        for order, days in readings.items()
        if days.count() == most
    ]
    order, days = best[0]
    if most and not days.equals(best[-1][1]):
        best.sort(key=lambda reading: -_fullness(reading[1]))
        order, days = best[0]
        if _fullness(days) < 1.5 * _fullness(best[1][1]):
            raise DataError(
                f"Dates such as {distinct[len(distinct) // 2]!r} may be day first or month first. "
                "Pass dayfirst=True or False (--dayfirst or --no-dayfirst)."
            )
    if most and order[:3] in ("d-m", "m-d"):
        options.notes.append(f"Dates were read {'day' if order[0] == 'd' else 'month'} first.")
    if order.endswith("y"):  # two-digit years are in the past, unless they run on from it
        late = days > pd.Timestamp.now() + pd.DateOffset(years=10)
        days = days.mask(late, days - pd.DateOffset(years=100))
    return days


def _fullness(days: pd.Series) -> float:
    """The share of the steps between the first date and the last that have a date."""
    micros = np.unique(calendars.to_micros(days.dropna().to_numpy()))
    months = clock.monthly(micros, None)
    gaps = np.diff(micros if months is None else months)
    return float(np.median(gaps) / gaps.mean()) if gaps.any() else 0.0


def undo_clock_changes(stamps: np.ndarray, options: Options) -> np.ndarray:
    """Local times in the order written, without the hour that summer time adds or repeats."""
    gaps = np.diff(calendars.to_micros(stamps))
    step = int(np.median(gaps)) if len(gaps) > 2 and not np.isnat(stamps).any() else 0
    if not 0 < step <= DAY:
        return stamps
    jumps = np.flatnonzero(np.abs(np.abs(gaps - step) - _HOUR) <= min(step, _HOUR) // 4)
    after = pd.DatetimeIndex(stamps[jumps + 1])
    night = (after.hour <= 3 + step // _HOUR) & (after.day_of_week >= 5 if step < DAY else True)
    jumps = jumps[night & after.month.isin([3, 4, 9, 10, 11])]
    forward = gaps[jumps] > step
    if not jumps.size or (forward.all() and step <= _HOUR) or (forward[1:] == forward[:-1]).any():
        return stamps  # an hour that is only skipped is safe to treat as a gap
    shifts = np.zeros(len(stamps), "timedelta64[h]")
    shifts[jumps + 1] = np.where(forward, -1, 1)
    options.notes.append(
        f"The clock changed at {pd.Timestamp(stamps[jumps[0] + 1])}: later times continue the first clock."
    )
    return stamps + shifts.cumsum()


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
        origin = np.array(
            [
                cftime.num2date(
                    0, f"days since {since}", calendar, has_year_zero=int(match[2]) == 0 or None
                )
            ]
        )
        size = {
            **clock.MICROS,
            "microseconds": 1,
            "nanoseconds": 1e-3,
            "weeks": 7 * DAY,
            "months": 1,
            "years": 12,
        }[unit]
    except (ValueError, KeyError):
        raise DataError(
            f"Can't read times in {units!r}, calendar {calendar!r}. Correct these attributes."
        ) from None
    calendar, start = origin[0].calendar, calendars.to_micros(origin)
    counts = values.astype(float) * size
    if unit in ("months", "years"):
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
        micros = start + _rounded(counts, np.spacing(np.abs(values).max()) * size)
    modern = micros.min() > calendars.month_start(np.array(12 * 1583), None)
    if modern and calendar in ("standard", "proleptic_gregorian"):
        dates = calendars.from_micros(micros, None)
        return dates.astype("datetime64[ns]") if np.abs(micros).max() < 2**63 // 1000 else dates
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
    first, label = values[0], label.lower()
    if not 1000 <= first < 2.3e13 or re.search(r"\b(m?s|sec\w*|min\w*|h|hours?)$", label):
        return None
    low, high = values.min(), values.max()
    step = float(np.median(np.diff(np.unique(values)))) if high > low else 0.0
    if high < 2400 and ("year" in label or "yr" in label or abs(12 * step - 1) < 0.05):
        return _from_years(values.astype(float), step)
    layout = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}.get(
        len(str(int(first)))
    )
    fraction = values % 1
    named = bool(re.search("date|datum|month|yyyy|%y", label))
    if layout and ("%y" in label or not fraction.any()):
        dates = pd.to_datetime(values.astype(np.int64).astype(str), format=layout, errors="coerce")
        # A counter that happens to look like dates never jumps at the end of a month.
        jumps = np.diff(np.unique(values)).max(initial=0) > 20 * step
        if not dates.hasnans and 1500 < dates.year.min() < 2300 and (named or jumps):
            return dates.to_numpy() + _rounded(fraction * DAY, 1e3).view("timedelta64[us]")
    minutes = step * 1440
    sexagesimal = (
        step > 0
        and abs(minutes / max(round(minutes), 1) - 1) < 1e-3
        and abs(float(f"{step:.2g}") / step - 1) > 1e-3
    )
    for epoch, least, most, maker in (
        (25569, 1e4, 8e4, "spreadsheet"),
        (719529, 6.6e5, 7.7e5, "MATLAB"),
    ):
        if least < low and high < most and (named or sexagesimal):
            options.notes.append(f"Times such as {first:.10g} were read as {maker} dates.")
            return calendars.from_micros(
                _rounded((values - epoch) * float(DAY), min(step * DAY / 100, 1e7)), None
            )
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
