"""A DataFrame to runs: what each column is called, and whether it is a variable."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import calendars, cells, datetext, long, timecolumn
from fieldfit.data.options import MAX_COLUMNS, STEP, Options, some
from fieldfit.errors import DataError

Attrs = dict[str, dict[str, Any]]
_COUNTER = re.compile(r"(?i)unnamed: 0|index|idx|sample|(time ?)?step|record|row|no\.?|nr|#")
_DATE_PART = re.compile(r"(?i)year|month|day|doy|hour")


def from_frame(frame: pd.DataFrame, options: Options, name: str | None = None) -> list[xr.Dataset]:
    """The runs in a table. `name` is that of its file, if it was text or a sheet."""
    if frame.empty:
        raise DataError("The table is empty. Give at least one row.")
    mark, footer = frame.attrs.get("decimal"), frame.attrs.get("footer", [])
    frame, attrs, unnamed = _named(frame if name else _with_index(frame), name is not None)
    for key, dtype in frame.dtypes.items():
        if dtype.kind == "O" and (found := cells.numbers(frame[key], mark, options)):
            frame[key], unit = found
            attrs[key].update({"units": unit} if unit else {})
    if options.time is None and _is_year_by_month(frame, bool(name) and len(unnamed) == 13):
        return [_from_year_by_month(frame, name or "x", footer, options)]
    frame, step = _without_empty(frame, unnamed, options)
    run = _run_column(frame, attrs, options)
    time, used = _time(frame, attrs, unnamed, options, guess=name is not None)
    wanted = {*used, run, *options.variables, *options.position}
    spare = [key for key in frame if key not in wanted and options.time != "none"]
    counters = [key for key in spare if _counts(frame[key], unnamed[:1])]
    counters += [key for key in spare if used and timecolumn.repeats_time(frame[key])]
    options.left_out(dict.fromkeys(counters), "no more than a count of rows or a part of the time")
    frame = frame.drop(columns=[*used, *counters])
    free = (f"x{j}" for j in range(2 * frame.shape[1]) if f"x{j}" not in frame)
    frame = frame.rename(columns={key: next(free) for key in unnamed if key in frame})
    if time is None and _ends_in_total(frame):
        options.notes.append("Left out the last row, which is the sum of the others.")
        frame = frame.iloc[:-1]
    groups = frame.groupby(run, sort=False).indices.values() if run else [slice(None)]
    frame, runs = frame.drop(columns=run or []), []
    for rows in groups:
        if time is None:
            runs.append(_wide(frame.iloc[rows], attrs, options).assign_attrs({STEP: step}))
        else:
            runs += _timed(frame.iloc[rows], time[rows], attrs, options)
    return runs


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A caller's DataFrame with text for names, and its index as columns if that says anything."""
    index = frame.index
    if isinstance(frame.columns, pd.RangeIndex):
        labels = [""] * frame.shape[1]
    else:
        labels = ["_".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in frame]
    frame = frame.set_axis(labels, axis=1)
    timed = any(map(cells.is_time_name, labels))
    plain = index.dtype.kind in "iu" and (timed or index.equals(pd.RangeIndex(len(index))))
    if plain and index.name is None:
        return frame
    default = "index" if timed or index.dtype.kind in "iuO" else "time"
    names = [str(name or default) for name in index.names]
    if len(names) == 1 and not timed and not cells.is_time_name(names[0]):
        names = [default]
    return frame.reset_index(names=names, allow_duplicates=True)


def _named(frame: pd.DataFrame, from_file: bool) -> tuple[pd.DataFrame, Attrs, list[str]]:
    """The table with unique names, each column's attributes, and the columns that had no name."""
    labels = list(frame.columns)
    units = [unit.strip("()[] -") for unit in frame.attrs.get("units", [])] + [""] * len(labels)
    # A slash sets off the unit if the time's does, or every column's; "dx/dt" alone is a name.
    slashed = [label for label in labels if "/" in label]
    slash = len(slashed) == len(labels) or any(map(cells.is_time_name, slashed))
    split = [
        cells.split_unit(label, slash) if from_file or cells.is_time_name(label) else (label, "")
        for label in labels
    ]
    clashes = pd.Index([stem for stem, _ in split]).duplicated(keep=False)
    attrs: Attrs = {}
    for j, (stem, unit) in enumerate(split):
        key = labels[j] if clashes[j] else stem
        found = {"units": unit or units[j], "long_name": labels[j] if labels[j] != key else ""}
        key = key if key and key not in attrs else f"{key or 'column'}.{j + 1}"
        attrs[key] = {name: value for name, value in found.items() if value}
    frame = frame.set_axis(list(attrs), axis=1)
    frame.attrs = {}
    return frame, attrs, [key for key, label in zip(attrs, labels, strict=True) if not label]


def _column(frame: pd.DataFrame, attrs: Attrs, wanted: Any) -> str:
    """The column that an option gives by its name, its heading or its number."""
    for key in frame:
        if str(wanted) in (key, attrs[key].get("long_name")):
            return key
    if re.fullmatch(r"-?\d+", str(wanted)) and -frame.shape[1] <= int(wanted) < frame.shape[1]:
        return frame.columns[int(wanted)]
    raise DataError(f"There is no column {wanted!r}. Choose from {some(frame.columns)}.")


def _run_column(frame: pd.DataFrame, attrs: Attrs, options: Options) -> str | None:
    if options.runs is not None:
        return None if options.runs == "none" else _column(frame, attrs, options.runs)
    named = (key for key in frame if cells.RUN_NAME.fullmatch(key) and key.lower() != "number")
    return next((key for key in named if 0 < frame[key].nunique() <= len(frame) / 2), None)


def _time(
    frame: pd.DataFrame, attrs: Attrs, unnamed: list[str], options: Options, guess: bool
) -> tuple[xr.Variable | None, list[str]]:
    """The table's stamps, and the columns that they came from."""
    if options.time == "none":
        return None, []
    if options.time is not None:
        key = _column(frame, attrs, options.time)
        found: timecolumn.Found | None = timecolumn.time_in(frame[key], options), [key]
    else:
        found = timecolumn.find_time(frame, options)
    first = next(iter(frame), "")
    if found is None and _COUNTER.fullmatch(first) and frame[first].dtype.kind in "iu":
        counts = cells.values(frame[first])
        gaps = np.diff(counts.astype(int))
        if first.lower() in ("index", "unnamed: 0") or (gaps > 0).all():
            by_one = not gaps.size or 1 in np.abs(gaps)
            return xr.Variable("time", counts, {"counter": 1} if by_one else {}), [first]
    if found is None and guess:
        found = timecolumn.unnamed_date_parts(frame) if first in unnamed else None
        found = found or timecolumn.rising_first_column(frame, unnamed, options)
    if found is None:
        return None, []
    stamps, used = found
    own = {"label": attrs[used[0]].get("long_name", used[0])}
    if stamps.dtype.kind in "iuf" and "units" in attrs[used[0]]:
        own["units"] = attrs[used[0]]["units"]
    if options.dt is not None and stamps[0] in (0, 1) and _counts(frame[used[0]], unnamed):
        own["counter"] = 1
    return xr.Variable("time", stamps, own), used


def _counts(column: pd.Series, unnamed: list[str]) -> bool:
    """Whether a column only numbers the rows, or is a part of a date."""
    key = str(column.name)
    if column.dtype.kind not in "iuf":
        return False
    if _COUNTER.fullmatch(key) or key in unnamed:
        values = cells.values(column)
        return len(values) > 2 and values[0] % 1 == 0 and bool((np.diff(values) == 1).all())
    return bool(_DATE_PART.fullmatch(key))


def _without_empty(
    frame: pd.DataFrame, unnamed: list[str], options: Options
) -> tuple[pd.DataFrame, float | None]:
    """The columns that hold a series, and the step if a column such as Ts states one."""
    counts = dict(zip(frame, frame.notna().to_numpy().sum(axis=0), strict=True))
    empty = [key for key in counts if counts[key] <= (1 if len(frame) > 9 else 0)]
    options.left_out([key for key in empty if key not in unnamed], "one value or none")
    stated = [key for key in empty if cells.STEP_NAME.fullmatch(key) and counts[key]]
    return frame.drop(columns=empty), frame[stated[0]].max() if stated else None


def _ends_in_total(frame: pd.DataFrame) -> bool:
    if len(frame) < 6:
        return False
    columns = [cells.values(frame[key]) for key in frame if frame[key].dtype.kind in "iuf"]
    summed = all(np.isclose(np.nansum(c[:-1]), c[-1], rtol=1e-9, atol=0) for c in columns)
    return summed and any(c[-1] and np.count_nonzero(c) > 5 for c in columns)


def _is_year_by_month(frame: pd.DataFrame, bare: bool) -> bool:
    if frame.shape[1] < 13 or any(dtype.kind not in "iuf" for dtype in frame.dtypes.iloc[:13]):
        return False
    years, heads = frame.iloc[:, 0], [key[:3].lower() for key in frame.columns[1:13]]
    headed = heads in (timecolumn.MONTHS, [str(month) for month in range(1, 13)])
    return (bare or headed) and years.isin(range(1000, 2400)).all() and years.is_unique


def _from_year_by_month(
    frame: pd.DataFrame, name: str, footer: list[list[str]], options: Options
) -> xr.Dataset:
    values = frame.iloc[:, 1:13].to_numpy(float).ravel()
    if footer and len(footer[0]) == 1 and cells.is_number(footer[0][0]):  # NOAA's code for missing
        values = np.where(values == float(footer[0][0]), np.nan, values)
    months = 12 * frame.iloc[:, :1].to_numpy(int) + np.arange(12)
    options.notes.append("Read as a table of years by months.")
    options.left_out(frame.columns[13:], "not a month")
    time = calendars.from_micros(calendars.month_start(months.ravel(), None), None)
    return xr.Dataset({name: ("time", values)}, {"time": time})


def _timed(
    frame: pd.DataFrame, time: xr.Variable, attrs: Attrs, options: Options
) -> list[xr.Dataset]:
    """One Dataset for a wide or a long table, or several if its time starts again."""
    if time.dtype.kind == "M":
        time = time.copy(data=datetext.undo_clock_changes(time.values, options))
    stamps = time.values
    if not options.position and np.all(stamps[1:] > stamps[:-1]):
        return [_wide(frame, attrs, options).assign_coords(time=time)]
    keys = [_column(frame, attrs, key) for key in options.position]
    if keys := keys or long.position_columns(frame, stamps):
        return [long.from_long(frame, time, keys, attrs, options)]
    data = _wide(frame, attrs, options).assign_coords(time=time)
    back = np.flatnonzero(stamps[1:] < stamps[:-1]) + 1
    cuts = [0, *back, len(stamps)]
    if not back.size or np.diff(cuts).min() < 5 or frame.duplicated().mean() > 0.4:
        return [data]
    if (stamps[back] > stamps[2]).any() or (stamps[back - 1] <= stamps[2]).any():
        return [data]
    options.notes.append(f"Time starts again in row {frame.index[back[0]]}, so a new run does.")
    return [data.isel(time=slice(*ends)) for ends in pairwise(cuts)]


def _wide(frame: pd.DataFrame, attrs: Attrs, options: Options) -> xr.Dataset:
    numeric = [key for key, dtype in frame.dtypes.items() if dtype.kind in "biufc"]
    options.left_out(sorted({*frame} - {*numeric}), "not numbers")
    if len(numeric) > MAX_COLUMNS and not any(key in attrs for key in numeric):
        return xr.Dataset({"x": (("time", "dim_1"), frame[numeric].to_numpy(float))})
    return xr.Dataset({k: ("time", cells.values(frame[k]), attrs.get(k)) for k in numeric})
