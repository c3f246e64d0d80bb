"""A DataFrame to runs: which column is time, a run, a position or a variable."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import calendars, cells, dates
from fieldfit.data.arrays import MAX_COLUMNS, STEP_NAME
from fieldfit.data.fields import RUN_NAME
from fieldfit.data.long import from_long, position_columns
from fieldfit.data.options import STEP, Options
from fieldfit.data.timecolumn import MONTHS, counts_rows, find_time, require
from fieldfit.errors import DataError

_COUNTER = re.compile(
    r"(?i)unnamed: 0|index|idx|sample|step|row|no\.?|nr|#|year|month|day|doy|hour"
)


def from_frame(frame: pd.DataFrame, options: Options, name: str | None = None) -> list[xr.Dataset]:
    """The runs in a table. `name` is that of its file, if it was text or a sheet."""
    if frame.empty:
        raise DataError("The table is empty. Give at least one row.")
    mark, footer = frame.attrs.get("decimal"), frame.attrs.get("footer", [])
    frame, attrs = _named(frame, from_file=name is not None)
    for key in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        if not isinstance(frame[key].dtype, pd.PeriodDtype) and (
            found := cells.numbers(frame[key], mark, options)
        ):
            frame[key] = found[0]
            attrs[key].update({"units": found[1]} if found[1] else {})
    if _is_year_by_month(frame, attrs, name) and options.time is None:
        return [_from_year_by_month(frame, name or "x", footer, options)]
    frame, step = _without_empty(frame, attrs, options)
    run = options.runs or next(
        (
            key
            for key in frame
            if RUN_NAME.fullmatch(key) and frame[key].nunique() <= len(frame) / 2
        ),
        None,
    )
    run = None if run == "none" else run
    require(frame, [run, *options.position])
    stamps, used = find_time(frame, attrs, options, guess=name is not None)
    time_attrs: dict[str, Any] = (
        {"label": attrs[used[0]].get("long_name", used[0]), **attrs[used[0]]} if used else {}
    )
    counters = [
        key
        for key in frame
        if (_COUNTER.fullmatch(key) or attrs[key].get("unnamed"))
        and options.time != "none"
        and key not in (*used, run, *options.variables, *options.position)
        and counts_rows(frame[key], key)
    ]
    options.left_out(counters, "they only count rows or repeat the time")
    frame = frame.drop(columns=[*used, *counters])
    frame = _numbered(frame, attrs)
    if stamps is None:
        time_attrs = {STEP: step}
        frame = _without_total(frame, options)
    groups = (
        [np.arange(len(frame))]
        if run is None
        else list(frame.groupby(run, sort=False).indices.values())
    )
    frame = frame.drop(columns=run or [])
    return [
        piece
        for rows in groups
        for piece in _pieces(
            frame if run is None else frame.iloc[rows],
            None if stamps is None else stamps[rows],
            attrs,
            time_attrs,
            options,
        )
    ]


def _named(frame: pd.DataFrame, from_file: bool) -> tuple[pd.DataFrame, dict[str, dict]]:
    """The table with its index as columns and unique names, and each column's attributes."""
    units = [unit.strip("()[] ") for unit in frame.attrs.get("units", [])]
    index, unnamed = frame.index, isinstance(frame.columns, pd.RangeIndex)
    labels = [
        "" if unnamed else "_".join(map(str, key)) if isinstance(key, tuple) else str(key)
        for key in frame
    ]
    if not from_file and (
        any(index.names)
        or index.dtype.kind not in "iu"
        or (
            not any(map(cells.is_time_name, labels)) and not index.equals(pd.RangeIndex(len(index)))
        )
    ):
        timed = any(map(cells.is_time_name, labels))
        levels = [
            str(key or ("index" if timed or level else "time"))
            for level, key in enumerate(index.names)
        ]
        labels, frame = [*levels, *labels], frame.reset_index(names=[object() for _ in levels])
    # A slash sets off the unit if the time's does, or every column's; "dx/dt" alone is a name.
    slash = all("/" in label for label in labels) or any(
        "/" in label and cells.is_time_name(label) for label in labels
    )
    split = [
        cells.split_unit(label, slash) if from_file or cells.is_time_name(label) else (label, "")
        for label in labels
    ]
    stems = pd.Index([stem for stem, _ in split])
    attrs: dict[str, dict] = {}
    for j, (label, (key, unit), clash) in enumerate(
        zip(labels, split, stems.duplicated(keep=False), strict=True)
    ):
        key = label if clash else key
        unique = key if key and key not in attrs else f"{key or 'column'}.{j + 1}"
        unit = unit or "".join(units[j : j + 1]).strip("-")
        found = {"units": unit, "long_name": label if label != key else "", "unnamed": not label}
        attrs[unique] = {name: value for name, value in found.items() if value}
    frame = frame.set_axis(list(attrs), axis=1)
    frame.attrs = {}
    return frame, attrs


def _numbered(frame: pd.DataFrame, attrs: dict[str, dict]) -> pd.DataFrame:
    """Columns without a name become x0, x1 and so on, like an array's."""
    free = (f"x{j}" for j in range(2 * frame.shape[1]) if f"x{j}" not in frame)
    names = {key: next(free) for key in frame if attrs[key].get("unnamed")}
    attrs.update({new: attrs[old] for old, new in names.items()})
    return frame.rename(columns=names)


def _without_empty(
    frame: pd.DataFrame, attrs: dict[str, dict], options: Options
) -> tuple[pd.DataFrame, float | None]:
    """The columns that hold a series, and the step if a column such as Ts states one."""
    counts = frame.count()
    empty = counts.index[counts <= (len(frame) > 9)]
    steps = [
        frame[key].dropna().iloc[0]
        for key in frame
        if STEP_NAME.fullmatch(key) and counts[key] == 1 < len(frame)
    ]
    options.left_out([key for key in empty if not attrs[key].get("unnamed")], "one value or none")
    return frame.drop(columns=empty), next(iter(steps), None)


def _without_total(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    values = frame.select_dtypes("number")
    last = values.iloc[-1].to_numpy(float, na_value=np.nan)
    if (
        len(frame) > 5
        and last.any()
        and np.allclose(values.iloc[:-1].sum(), last, rtol=1e-9, atol=0)
        and (values.iloc[:-1] != 0).sum().max() > 4
    ):
        options.notes.append("Left out the last row, which is the sum of the others.")
        return frame.iloc[:-1]
    return frame


def _is_year_by_month(frame: pd.DataFrame, attrs: dict[str, dict], name: str | None) -> bool:
    if frame.shape[1] < 13 or any(dtype.kind not in "iuf" for dtype in frame.dtypes.iloc[:13]):
        return False
    heads = [key[:3].lower() for key in frame.columns[1:13]]
    bare = (
        frame.shape[1] == 13
        and name is not None
        and all(attrs[key].get("unnamed") for key in frame)
    )
    years = frame.iloc[:, 0]
    headed = heads in (MONTHS, [str(month) for month in range(1, 13)])
    return (bare or headed) and bool(
        years.between(1000, 2400).all() and (years % 1 == 0).all() and years.is_unique
    )


def _from_year_by_month(
    frame: pd.DataFrame, name: str, footer: list[list[str]], options: Options
) -> xr.Dataset:
    values = frame.iloc[:, 1:13].to_numpy(float).ravel()
    if footer and len(footer[0]) == 1 and cells.is_number(footer[0][0]):  # NOAA's code for missing
        values = np.where(values == float(footer[0][0]), np.nan, values)
    months = 12 * frame.iloc[:, :1].to_numpy(int) + np.arange(12)
    options.notes.append("Read as a table of years by months.")
    options.left_out(frame.columns[13:], "not months")
    time = calendars.from_micros(calendars.month_start(months.ravel(), None), None)
    return xr.Dataset({name: ("time", values)}, {"time": time})


def _pieces(
    frame: pd.DataFrame,
    stamps: np.ndarray | None,
    attrs: dict[str, dict],
    time_attrs: dict,
    options: Options,
) -> list[xr.Dataset]:
    """One Dataset for a wide or a long table, or several if time starts again."""
    cuts = [0, len(frame)]
    if stamps is not None and stamps.dtype.kind == "M":
        stamps = dates.undo_clock_changes(stamps, options)
    if stamps is not None and (options.position or not (np.all(stamps[1:] > stamps[:-1]))):
        if keys := options.position or position_columns(frame, stamps):
            return [from_long(frame, stamps, keys, attrs, time_attrs, options)]
        fresh = ~(frame.duplicated().to_numpy() & pd.Index(stamps).duplicated())
        if not fresh.all():
            options.notes.append(f"Left out {np.sum(~fresh)} rows that repeat earlier ones.")
            frame, stamps, cuts = frame[fresh], stamps[fresh], [0, fresh.sum()]
        back = np.flatnonzero(stamps[1:] < stamps[:-1]) + 1
        again = [0, *back, len(stamps)]
        if (
            back.size
            and np.diff(again).min() > 4
            and (stamps[back] <= stamps[2]).all()
            and (stamps[back - 1] > stamps[2]).all()
        ):
            options.notes.append(
                f"Time starts again in row {frame.index[back[0]]}: read as {len(back) + 1} runs."
            )
            cuts = again
    numeric = [key for key, dtype in frame.dtypes.items() if dtype.kind in "biufc"]
    options.left_out(frame.columns.difference(numeric), "not numbers")
    if len(numeric) > MAX_COLUMNS and all(attrs[key].get("unnamed") for key in numeric):
        variables: dict[str, Any] = {"x": (("time", "dim_1"), frame[numeric].to_numpy(float))}
    else:
        variables = {
            key: (
                "time",
                _floats(frame[key]),
                {k: v for k, v in attrs[key].items() if k != "unnamed"},
            )
            for key in numeric
        }
    if stamps is None:
        return [xr.Dataset(variables, attrs=time_attrs)]
    data = xr.Dataset(variables, {"time": ("time", stamps, time_attrs)})
    return [data.isel(time=slice(*ends)) for ends in pairwise(cuts)]


def _floats(column: pd.Series) -> np.ndarray:
    return (
        column.to_numpy()
        if isinstance(column.dtype, np.dtype)
        else column.to_numpy(float, na_value=np.nan)
    )
