"""Which of a table's columns hold its time."""

import re

import numpy as np
import pandas as pd

from fieldfit.data import cells, datetext
from fieldfit.data.clock import even_step, is_ramp
from fieldfit.data.options import Options, option, some
from fieldfit.errors import DataError

Found = tuple[np.ndarray, list[str]]  # the stamps, and the columns that they came from
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# Three-month means, such as DJF, belong to their middle month.
_MONTH_NUMBERS = {
    name: n + 1 for n, month in enumerate(MONTHS) for name in (month, "djfmamjjasondj"[n : n + 3])
}
_PARTS = {
    "year": "years?|yr|yyyy|yy|jahr",
    "month": "month|mon?|mm|monat|seas(on)?",
    "day": "day|dy|dd?|tag",
    "hour": "hour|hr|hh",
    "minute": "minute|min|mn|mm",
    "second": "second|sec|ss",
}
_TIME_WORD = re.compile(
    r"(?i)(.*[\W_])?(time(stamp)?|date|elapsed|(year|month|day|hour|minute|second|sec|milli)s?)"
    r"([\W_].*)?|t_([mu]?s|sec\w*|min|h|hours?|days?)"
)


def find_time(frame: pd.DataFrame, options: Options) -> Found | None:
    """The table's time, known by its type or its name."""
    keys = sorted(frame.columns, key=lambda key: not cells.is_time_name(key))
    numeric = [key for key in keys if frame[key].dtype.kind in "iuf"]
    named = [key for key in numeric if cells.is_time_name(key) and _orderly(frame[key], key)]
    if found := _from_dates(frame, keys, named, options):
        return found
    if len(named) > 1:  # a year beside a finer time
        named.sort(key=lambda key: (-frame[key].nunique(), key.lower() != "time"))
    for key in named + [
        key for key in numeric if _TIME_WORD.fullmatch(key) and "step" not in key.lower()
    ]:
        column = frame[key]
        if key in named or _ticks(column):
            return cells.values(column), [key]
    if keys and cells.is_time_name(keys[0]) and keys[0] not in numeric:
        return time_in(frame[keys[0]], options), [keys[0]]
    return None


def repeats_time(column: pd.Series) -> bool:
    """Whether a column beside the time is one more clock, such as the seconds elapsed."""
    key = str(column.name)
    named = cells.is_time_name(key) or _TIME_WORD.fullmatch(key) or key.lower().startswith("iter")
    if not named or column.dtype.kind not in "iuf" or not column.is_monotonic_increasing:
        return False
    # A few rising values may as well be a temperature t or a residence time.
    return len(column) > 9 and (cells.is_time_name(key) or 2 * column.nunique() > len(column))


def _ticks(column: pd.Series) -> bool:
    """Whether a column rises as a clock does, which may start again or be listed backwards."""
    values = column.dropna().to_numpy(float)
    gaps = np.diff(values)
    return bool(gaps.any() and np.mean(gaps < 0) < 0.1) or is_ramp(values[::-1])


def time_in(column: pd.Series, options: Options) -> np.ndarray:
    """The stamps in a column that must hold time."""
    numeric = column.dtype.kind in "iuf"
    stamps = cells.values(column) if numeric else datetext.from_column(column, options)
    if stamps is None:
        raise DataError(
            f"{column.name} holds {column.dropna().iloc[0]!r}, which is no time. Write dates "
            f"like 1997-06-30, or say what is time: {option('time', 'NAME')}."
        )
    return stamps


def unnamed_date_parts(frame: pd.DataFrame) -> Found | None:
    """Dates from the first columns of a table with no header: year, month, perhaps day and hour."""
    spans = {"year": (1700, 2400), "month": (1, 13), "day": (1, 32), "hour": (0, 24)}
    parts: dict[str, str] = {}
    for key, (part, span) in zip(frame.columns[:-1], spans.items(), strict=False):
        if not frame[key].isin(range(*span)).all():
            break
        parts[key] = part
        if len(parts) > 1 and not frame.duplicated(list(parts)).any():
            found = _from_parts(frame[list(parts)].rename(columns=parts))
            return found and (found[0], list(parts))
    return None


def rising_first_column(frame: pd.DataFrame, unnamed: list[str], options: Options) -> Found | None:
    """Time that only its place and its steady rise give away."""
    numeric = [key for key in frame if frame[key].dtype.kind in "iuf"]
    if len(numeric) < 2 or re.fullmatch(r"(?i)u\d*|input.*", numeric[0]):
        return None
    if numeric[0] in options.variables:
        return None
    if len(frame) < 3 and numeric[0] in unnamed:
        raise DataError(
            "The table has no header, and too few rows to tell whether its first column is time. "
            f"Pass {option('time', 0)} or {option('time', 'none')}."
        )
    if not is_ramp(cells.values(frame[numeric[0]]), uneven=numeric[0] in unnamed):
        return None
    options.notes.append(
        f"The first column rises steadily and was taken for time; {option('time', 'none')} "
        "keeps it as a variable."
    )
    return cells.values(frame[numeric[0]]), numeric[:1]


def _orderly(column: pd.Series, key: str) -> bool:
    """False for a column such as t that goes up and down, as a temperature would."""
    if len(key) > 2 or column.is_monotonic_increasing or column.nunique() < 3:
        return True
    values = column.dropna().to_numpy(float)
    gaps = np.diff(values)
    one_way = min(np.mean(gaps < 0), np.mean(gaps > 0)) < 0.1
    return bool(one_way) or even_step(np.unique(values)) is not None


def _from_dates(
    frame: pd.DataFrame, keys: list[str], named: list[str], options: Options
) -> Found | None:
    """Dates or durations, with the times of day from another column."""
    columns = {key: datetext.from_column(frame[key], options) for key in keys}
    found = [(stamps, [key]) for key, stamps in columns.items() if stamps is not None]
    durations = [pair for pair in found if pair[0].dtype.kind == "m"]
    dated = next((pair for pair in found if pair[0].dtype.kind != "m"), None)
    best = dated or _from_parts(frame) or _from_day_numbers(frame) or next(iter(durations), None)
    if best is None:
        return None
    stamps, used = best
    index = pd.Index(stamps)
    if isinstance(index, pd.DatetimeIndex) and index.normalize().equals(index):
        for times, (key,) in durations:
            day = np.timedelta64(1, "D")
            ends_day = frame[key].astype(str).str.startswith("24:").to_numpy(bool)
            return stamps + times % day + ends_day * day, [*used, key]
        for key in keys if index.has_duplicates else ():
            # A "time" that never repeats may count seconds.
            is_time = key.lower() == "time" and not frame[key].is_unique
            is_hour = is_time or re.fullmatch(_PARTS["hour"] + "|hhmm(ss)?", key.lower())
            if is_hour and key not in used and (hours := _hours(frame[key])) is not None:
                return stamps + hours, [*used, key]
    if index.has_duplicates and any(frame[key].is_unique for key in named if key not in used):
        return None  # a logger's own count is finer than its stamps
    return best


def _hours(column: pd.Series) -> np.ndarray | None:
    """Times of day from numbers such as 13.5, 1330 or 133000, if they are such."""
    if column.dtype.kind not in "iuf" or column.min() < 0 or column.max() > 240000:
        return None
    hours = column
    if column.max() > 24:
        digits = column * (100 if column.max() <= 2400 else 1)
        minutes, seconds = digits // 100 % 100, digits % 100
        if max(minutes.max(), seconds.max()) >= 60:
            return None
        hours = digits // 10000 + minutes / 60 + seconds / 3600
    return pd.to_timedelta(hours, "h").dt.round("s").to_numpy()


def _from_day_numbers(frame: pd.DataFrame) -> Found | None:
    """Dates from a column "date" of numbers such as 19970630."""
    for key in frame.select_dtypes("integer"):
        if key.lower() in ("date", "datum", "yyyymmdd") and frame[key].between(1e7, 3e7).all():
            days = pd.to_datetime(frame[key].astype(str), format="%Y%m%d", errors="coerce")
            return None if days.hasnans else (days.to_numpy(), [key])
    return None


def _from_parts(frame: pd.DataFrame) -> Found | None:
    """Dates from columns for the year, the month and perhaps more; or the year and its day."""
    parts: dict[str, str] = {}

    def column(pattern: str) -> str | None:
        keys = (key for key in frame if re.fullmatch(pattern, key.lower()))
        return next((key for key in keys if key not in parts.values()), None)

    for part, pattern in _PARTS.items():
        key = column(pattern)
        if key is None or (frame[key].dtype.kind == "f" and (frame[key] % 1).any()):
            break
        if part == "hour" and _hours(frame[key]) is None:
            break
        parts[part] = key
    day_of_year = column(r"doy|day([ _]?of[ _]?year)?") if len(parts) == 1 else None
    if len(parts) < 2 and day_of_year is None:
        return None
    table = pd.DataFrame({"month": 1, "day": 1, **{part: frame[k] for part, k in parts.items()}})
    hours = _hours(table.pop("hour")) if "hour" in table else np.timedelta64(0, "h")
    if table["month"].dtype.kind == "O":
        names = table["month"].str.strip().str[:3].str.lower()
        table["month"] = names.map(_MONTH_NUMBERS)
    stamps, used = pd.to_datetime(table, errors="coerce"), list(parts.values())
    if stamps.isna().all() and frame[used[-1]].dtype.kind == "O":
        return None  # labels such as "winter"
    if (wrong := stamps.isna() & frame[used].notna().all(axis=1)).any():
        raise DataError(
            f"The columns {some(used)} give no date in row {wrong.idxmax()}. "
            f"Correct it, or say what is time: {option('time', 'NAME')}."
        )
    if day_of_year is not None:
        stamps, used = stamps + pd.to_timedelta(frame[day_of_year] - 1, "D"), [*used, day_of_year]
    return stamps.to_numpy() + hours, used
