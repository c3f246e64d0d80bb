"""Which of a table's columns hold its time."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fieldfit.data import calendars, cells, dates
from fieldfit.data.arrays import is_ramp
from fieldfit.data.options import Options, option, some
from fieldfit.errors import DataError

_PARTS = {
    "year": "years?|yr|yyyy|yy|jahr",
    "month": "month|mon?|mm|monat",
    "day": "day|dy|dd?|tag",
    "hour": "hour|hr|hh",
    "minute": "minute|min|mn",
    "second": "second|sec|ss",
}
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_TIME_WORD = re.compile(
    r"(?i)(.*[\W_])?(time(stamp)?|date|elapsed|(year|month|day|hour|minute|second|sec)s?)([\W_].*)?|t_\w+"
)


def find_time(
    frame: pd.DataFrame, attrs: dict[str, dict], options: Options, guess: bool
) -> tuple[np.ndarray | None, list[str]]:
    """The stamps, and the columns that they came from."""
    if options.time == "none":
        return None, []
    keys = list(frame.columns)
    if options.time is not None:
        wanted = str(options.time)
        labels = {attrs[key].get("long_name"): key for key in keys}
        numbered = (
            wanted not in frame
            and re.fullmatch(r"-?\d+", wanted)
            and -len(keys) <= int(wanted) < len(keys)
        )
        keys = [keys[int(wanted)] if numbered else labels.get(wanted, wanted)]
        require(frame, keys)
    keys.sort(key=lambda key: not cells.is_time_name(key))
    found: dict[str, tuple[str, np.ndarray]] = {}
    for key in keys:
        if "m" not in found or not found.keys() - {"m"}:
            stamps = dates.from_column(frame[key], options)
            if stamps is not None:
                found.setdefault(stamps.dtype.kind, (key, stamps))
    if (
        "M" in found
        and "m" in found
        and not (calendars.to_micros(found["M"][1]) % calendars.DAY)[~np.isnat(found["M"][1])].any()
    ):
        return found["M"][1] + found["m"][1] % np.timedelta64(1, "D"), [
            found["M"][0],
            found["m"][0],
        ]
    if options.time is None and not found and (assembled := _from_parts(frame)):
        return assembled
    numeric = [key for key in keys if frame[key].dtype.kind in "iuf"]
    named = [key for key in numeric if cells.is_time_name(key) or options.time is not None]
    named.sort(key=lambda key: (-frame[key].nunique() * (len(named) > 1), key.lower() != "time"))
    for key, stamps in sorted(found.values(), key=lambda item: item[1].dtype.kind == "m"):
        # A logger may stamp rows to the day or second, beside a finer count of its own.
        hours = [key for key in numeric if re.fullmatch(_PARTS["hour"], key.lower())]
        if (hours or named) and pd.Index(stamps).has_duplicates:
            if hours and stamps.dtype.kind == "M":
                return stamps + pd.to_timedelta(frame[hours[0]], "h").to_numpy(), [key, hours[0]]
            if named and frame[named[0]].is_unique:
                break
        return stamps, [key, *(other for other in named if frame[other].is_monotonic_increasing)]
    worded = [
        key
        for key in numeric
        if _TIME_WORD.fullmatch(key)
        and frame[key].dropna().is_monotonic_increasing
        and frame[key].nunique() > 1
    ]
    for key in (named + worded)[:1]:
        return frame[key].to_numpy(
            None if frame[key].dtype == np.int64 else float,
            na_value=np.nan if frame[key].hasnans else 0,
        ), [key]
    if keys and (cells.is_time_name(keys[0]) or options.time is not None):
        raise DataError(
            f"Column {keys[0]} holds {frame[keys[0]].dropna().iloc[0]!r}, which is no time. Write dates "
            f"like 1997-06-30, or name another column: {option('time', 'NAME')}."
        )
    first = next(iter(numeric), None)
    if (
        first
        and len(numeric) > 1
        and (guess or first == "Unnamed: 0")
        and is_ramp(frame[first].to_numpy(float), bool(attrs[first].get("unnamed")))
    ):
        if frame[first].iloc[0] in (0, 1) and counts_rows(frame[first], ""):
            attrs[first]["counter"] = 1
        options.notes.append(
            f"The first column rises steadily and was taken for time; {option('time', 'none')} keeps it as a variable."
        )
        return frame[first].to_numpy(), [first]
    return None, []


def _from_parts(frame: pd.DataFrame) -> tuple[np.ndarray, list[str]] | None:
    """Dates from columns for the year, the month and perhaps more."""
    parts: dict[str, str] = {}
    for part, pattern in _PARTS.items():
        key = next(
            (
                key
                for key in frame
                if re.fullmatch(pattern, key.lower()) and key not in parts.values()
            ),
            None,
        )
        if key is None or (
            part != "month" and (frame[key].dtype.kind not in "iuf" or (frame[key] % 1).any())
        ):
            break
        parts[part] = key
    day_of_year = next(
        (key for key in frame if re.fullmatch(r"doy|day([ _]?of[ _]?year)?", key.lower())), None
    )
    if len(parts) == 1 and day_of_year:
        years = pd.to_datetime(
            pd.DataFrame({"year": frame[parts["year"]], "month": 1, "day": 1}), errors="coerce"
        )
        return (years + pd.to_timedelta(frame[day_of_year] - 1, "D")).to_numpy(), [
            parts["year"],
            day_of_year,
        ]
    if len(parts) < 2:
        return None
    table = pd.DataFrame({"day": 1, **{part: frame[key] for part, key in parts.items()}})
    if table["month"].dtype.kind == "O":
        table["month"] = (
            table["month"]
            .str.strip()
            .str[:3]
            .str.lower()
            .map({name: n + 1 for n, name in enumerate(MONTHS)})
        )
    stamps = pd.to_datetime(table, errors="coerce")
    if (wrong := stamps.isna() & frame[list(parts.values())].notna().all(axis=1)).any():
        raise DataError(
            f"The columns {some(parts.values())} give no date in row {wrong.idxmax()}. Correct it, or pass {option('time', 'NAME')}."
        )
    return stamps.to_numpy(), list(parts.values())


def require(frame: pd.DataFrame, names: list[Any]) -> None:
    """Refuse a name that is no column."""
    for name in names:
        if name is not None and name not in frame:
            raise DataError(f"There is no column {name!r}. Choose from {some(frame.columns)}.")


def counts_rows(column: pd.Series, key: str) -> bool:
    """Whether a column goes up by one a row, or is part of a date."""
    if column.dtype.kind not in "iuf":
        return False
    return key.lower() in ("year", "month", "day", "doy", "hour") or bool(
        (column.diff().iloc[1:] == 1).all()
    )
