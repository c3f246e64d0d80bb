"""Dates and times of day in a table's column, and the changes of a local clock."""

import re

import numpy as np
import pandas as pd

from fieldfit.data import calendars, cells, clock
from fieldfit.data.calendars import DAY
from fieldfit.data.options import Options
from fieldfit.errors import DataError

_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_ZONE = r"\s*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_ANY_ZONE = rf"(?:{_ZONE}|\s[A-Z]{{2,3}}T)?"
_TIME = rf"{_CLOCK}\s*(?:[AaPp][Mm])?"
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
    text = text.mask(text.str.fullmatch(f"(?:{cells.BLANK})", case=False, na=True))
    first = text.dropna().head(20)
    if 2 * first.map(cells.is_value).to_numpy(bool).sum() <= len(first):
        return None
    if first.str.fullmatch(rf"(\d+ days?,? )?{_TIME}").mean() > 0.5:
        stamps = _times_of_day(text)
        midnights = (stamps.ffill().diff() < -pd.Timedelta(hours=12)).cumsum()
        stamps += pd.to_timedelta(midnights, "D")
    elif first.str.fullmatch(rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}{_ZONE}").any():
        local = text.str.replace(f"{_ZONE}$", "", regex=True)
        universal = text.str.replace(r"\s*(UTC|GMT)$", "Z", regex=True)
        stamps = _without_zone(_iso(local), _iso(universal), options)
    elif (
        first.str.fullmatch(r"\d{4}-\d\d(-\d\d([T ]\d\d(:[\d:.]+)?)?)?").all()
        and not text.str.contains("[T ]24:").any()
    ):
        stamps = _iso(text)
    else:
        days = text.str.replace(rf"[T\s,]+{_TIME}{_ANY_ZONE}$", "", regex=True)
        times = text.str.replace(rf"^.*?(?:[T\s,]({_TIME}){_ANY_ZONE})?$", r"\1", regex=True)
        stamps = _dates(days, _times_of_day(times.replace("", "0:00")), options)
    unread = stamps.isna() & text.notna()
    if 2 * unread.sum() > text.notna().sum():
        return None
    if unread.any():
        raise DataError(
            f"{text[unread].iloc[0]!r} in column {column.name}, row {unread.idxmax()}, is not a "
            "time like the others. Correct it."
        )
    return stamps.to_numpy()


def _iso(text: pd.Series) -> pd.Series:
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)


def _without_zone(local: pd.Series, universal: pd.Series, options: Options) -> pd.Series:
    """UTC, which has no clock changes; but daily and monthly stamps keep their local date."""
    daily = options.resample_to.daily if options.resample_to else len(local) > 1
    if local.equals(universal) or (daily and local.dt.time.nunique() == 1):
        return local
    options.notes.append("Times are in UTC.")
    return universal


def _times_of_day(text: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(text)
    written = pd.Series(distinct, dtype="string").str.lower()
    plain = written.str.rstrip("apm ").str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    plain = plain.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    plain = plain.str.replace(r"^(\d+:\d\d\.\d+)$", r"0:\1", regex=True)
    times, noon = pd.to_timedelta(plain, errors="coerce"), pd.Timedelta(hours=12)
    times = times.mask(written.str.endswith("am"), times % noon)
    times = times.mask(written.str.endswith("pm"), times % noon + noon)
    return times.reindex(codes).set_axis(text.index)


def _dates(text: pd.Series, times: pd.Series, options: Options) -> pd.Series:
    """Dates in the order of day, month and year that fits them all and gives an even series."""
    codes, distinct = pd.factorize(text)
    dashed = pd.Series([_dashed(date) for date in distinct])
    barred = {None: "none", True: "m-d", False: "d-m"}[options.dayfirst]
    dashes = options.dayfirst is None and re.fullmatch(r"\d\d-\d\d-\d\d", distinct[0])
    parsed = {
        order: pd.to_datetime(dashed, format=re.sub(r"(\w)", r"%\1", order), errors="coerce")
        for order in _ORDERS + ["y-m-d"] * bool(dashes)
        if not order.startswith(barred)
    }
    most = max(days.count() for days in parsed.values())
    readings = {
        order: days.reindex(codes).set_axis(text.index) + times
        for order, days in parsed.items()
        if days.count() == most
    }
    order, *others = sorted(readings, key=lambda order: -_fullness(readings[order]))
    stamps = readings[order]
    rivals = [readings[other] for other in others if not readings[other].equals(stamps)]
    if rivals and _fullness(stamps) <= 1.5 * _fullness(rivals[0]):
        raise DataError(
            f"Dates such as {distinct[len(distinct) // 2]!r} may be day first or month first. "
            "Pass dayfirst=True or False (--dayfirst or --no-dayfirst), or write them like "
            "1997-06-30."
        )
    if rivals:
        first = {"d": "day", "m": "month"}.get(order[0], "year")
        options.notes.append(f"Dates were read {first} first, which gives the more even series.")
    if "y" in order:  # a year of two digits is in the past or the near future
        late = stamps > pd.Timestamp.now() + pd.DateOffset(years=10)
        stamps = stamps.mask(late, stamps - pd.DateOffset(years=100))
    return stamps


def _dashed(date: str) -> str:
    """A date's parts between dashes, with no weekday, and three letters for a month's name."""
    date = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", "", date.lower())
    date = re.sub(r"(\d{4})\W?q([1-4])", lambda m: f"{m[1]}-{3 * int(m[2]) - 2}", date)
    return "-".join(
        part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[a-z]{3,}", date)
    )


def _fullness(days: pd.Series) -> float:
    """The share of the steps between the first date and the last that have a date."""
    micros = np.unique(calendars.to_micros(days.dropna().to_numpy()))
    months = clock.monthly(micros, None)
    gaps = np.diff(micros if months is None else months)
    return float(np.quantile(gaps, 0.25, method="lower") / gaps.mean()) if gaps.any() else 0.0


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
        f"The clock changed at {pd.Timestamp(stamps[jumps[0] + 1])}: "
        "later times continue the first clock."
    )
    return stamps + shifts.cumsum()
