"""Long tables, with a row for each time and position."""

import re
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data.options import MAX_COLUMNS, Options, option, some
from fieldfit.errors import DataError

_PLACE = re.compile(
    r"[xyzr]|lat\w*|lon\w*|pos\w*|depth|height|level|sensor|station|site|probe|node|variable",
    re.IGNORECASE,
)


def position_columns(frame: pd.DataFrame, stamps: np.ndarray) -> list[str]:
    """The fewest columns that tell apart rows of the same time, and recur at most times."""
    ticks, times = pd.factorize(stamps)
    if not 0 < len(times) <= 0.75 * len(frame):
        return []
    most = 3 * len(frame) / len(times)
    keys = [key for key in frame if 1 < frame[key].nunique() <= most and not frame[key].hasnans]
    keys = [key for key in keys if key != "time"]
    keys.sort(key=lambda key: (not _PLACE.fullmatch(key), frame[key].dtype.kind != "O"))
    named = [key for key in keys if _PLACE.fullmatch(key)]
    for pool in (named, keys[:6]) if len(times) > 3 else (named,):
        for chosen in (list(c) for size in (1, 2, 3) for c in combinations(pool, size)):
            place = frame.groupby(chosen).ngroup().to_numpy()
            repeats = pd.Index(ticks * (place.max() + 1) + place).duplicated()
            if place.max() < most and repeats.mean() < 0.05 and len(chosen) < frame.shape[1]:
                return chosen
    return []


def from_long(
    frame: pd.DataFrame,
    time: xr.Variable,
    keys: list[str],
    attrs: dict[str, dict],
    options: Options,
) -> xr.Dataset:
    """Fields on the positions' grid, on a list of points, or a variable for each label."""
    stamps = time.values
    known = ~pd.isna(stamps) & frame[keys].notna().all(axis=1).to_numpy()
    frame, (ticks, times) = frame[known], pd.factorize(stamps[known], sort=True)
    names = [key for key in frame if key not in keys and frame[key].dtype.kind in "biuf"]
    options.left_out(frame.columns.difference([*keys, *names]), "not numbers")
    groups = frame.groupby(keys)
    place, points = groups.ngroup().to_numpy(), groups.size().index.to_frame(index=False)
    clash = pd.Index(ticks * len(points) + place).duplicated() & ~frame.duplicated().to_numpy()
    if clash.any():
        raise DataError(
            f"Row {frame.index[clash][0]} repeats the time and {some(keys)} of an earlier row. "
            f"Delete one, or name the column that tells them apart: {option('runs', 'NAME')}."
        )
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {
        key: ("point", points[key].to_numpy(), attrs.get(key)) for key in keys
    }
    for key in names:
        values = np.full((len(times), len(points)), np.nan)
        values[ticks, place] = frame[key].to_numpy(float, na_value=np.nan)
        by_point, by_time = np.fmax.reduce(values, 0), np.fmax.reduce(values, 1)
        if (
            len(names) > 1
            and len(times) > 1
            and np.array_equal(by_point, np.fmin.reduce(values, 0))
        ):
            coords[key] = ("point", by_point, attrs.get(key))
        elif len(names) > 1 and np.array_equal(by_time, np.fmin.reduce(values, 1)):
            variables[key] = (
                "time",
                by_time,
                attrs.get(key),
            )  # an input, written beside each point
        else:
            variables[key] = (("time", "point"), values, attrs.get(key))
    data = xr.Dataset(variables, {"time": ("time", times, time.attrs), **coords})
    options.notes.append(f"Read as a long table, with a row for each time and {some(keys)}.")
    if len(keys) > 1:
        gridded = 3 * len(points) >= points.nunique().prod()
        return data.set_index(point=keys).unstack("point") if gridded else data
    data = data.swap_dims(point=keys[0])
    fields = [key for key in variables if data[key].ndim == 2]
    if len(fields) == 1 and points[keys[0]].dtype.kind == "O" and len(points) <= MAX_COLUMNS:
        # Labels may name different quantities, and one of them may be an input.
        field = data[fields[0]].variable
        labelled = {str(label): field[:, j] for j, label in enumerate(points[keys[0]])}
        return data.drop_dims(keys[0]).assign(labelled)
    return data
