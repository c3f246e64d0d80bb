"""Bare arrays to a run, where only their shapes and names say what is time."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.cells import STEP_NAME, TIME_NAME
from fieldfit.data.clock import is_ramp
from fieldfit.data.options import MAX_COLUMNS, STEP, Options, option, some
from fieldfit.errors import DataError

Arrays = dict[str, np.ndarray]
_RATE_NAME = re.compile(r"(?i)fs|sampl(e|ing)_?(rate|freq\w*)")
_SPACE_NAME = re.compile(r"(?i)[xyzr]+\d?|lat\w*|lon\w*|depth|pos\w*|theta")


def from_array(values: np.ndarray, name: str = "x") -> dict[str, Any]:
    """The variables in an array that has time first."""
    if values.ndim == 2 and values.shape[1] <= MAX_COLUMNS:
        return {f"{name}{j}": ("time", column) for j, column in enumerate(values.T)}
    return {name: (("time", *(f"dim_{axis}" for axis in range(1, values.ndim))), values)}


def read_numpy(path: Path, options: Options) -> xr.Dataset:
    """The run in a .npy or .npz file."""
    with path.open("rb") as file:
        stored = np.load(file)
        if not isinstance(stored, np.ndarray):
            arrays = dict(stored)
        else:
            arrays = {key: stored[key] for key in stored.dtype.names or ()} or {"x": stored}
    return from_named(arrays, options, time_first=True)


def from_named(stored: Arrays, options: Options, time_first: bool) -> xr.Dataset:
    """A run from a file's arrays: its time, coordinates, variables and perhaps its step."""
    stored = {key: v.squeeze() for key, v in stored.items() if v.dtype.kind in "biufcMm" and v.size}
    arrays = {key: values for key, values in stored.items() if values.ndim}
    label = _time_vector(arrays, options)
    stamps = arrays.pop(label) if label else None
    if not arrays:
        raise DataError("There is no array of numbers. Save the series as numeric arrays.")
    chosen = [key for key in arrays if key in options.variables] or list(arrays)
    timed = [key for key in chosen if stamps is not None and len(stamps) in arrays[key].shape]
    main = max(timed or chosen, key=lambda key: arrays[key].size)
    shape = arrays[main].shape
    axis = _time_axis(main, arrays, stamps, options, time_first)
    length = shape[axis]
    if stamps is not None and len(stamps) != length:
        raise DataError(
            f"{label} has {len(stamps)} times where {main} has {length}. "
            f"Say what is time: {option('time', 'NAME')}."
        )
    coords: dict[str, Any] = {
        key: values
        for key, values in arrays.items()
        if values.ndim == 1
        and len(values) in np.delete(shape, axis)
        and _is_coordinate(key, values, length)
    }
    series = {
        key: np.moveaxis(values, axis if values.shape == shape else values.shape.index(length), 0)
        for key, values in arrays.items()
        if length in values.shape and key not in coords
    }
    options.left_out([key for key in arrays if key not in {*series, *coords}], "no time axis")
    table = series[main]
    plain = stamps is None and options.time is None and table.ndim == 2 and not coords
    if plain and is_ramp(table[:, 0]) and not is_ramp(table[:, 1]):
        options.notes.append(f"The first column of {main} rises evenly and was taken for time.")
        stamps, series[main] = table[:, 0], table[:, 1:]
    variables = {}
    for key, values in series.items():
        variables.update(_variables(key, values, coords, own=values.size != series[main].size))
    if stamps is None:
        return xr.Dataset(variables, coords, {STEP: _stated_step(stored)})
    return xr.Dataset(variables, {**coords, "time": ("time", stamps, {"label": label or ""})})


def _is_coordinate(key: str, values: np.ndarray, length: int) -> bool:
    one_way = abs(np.sign(np.diff(values.real.astype(float))).sum()) == len(values) - 1
    return one_way and (len(values) != length or bool(_SPACE_NAME.fullmatch(key)))


def _variables(key: str, values: np.ndarray, coords: Arrays, own: bool) -> dict[str, Any]:
    """A field on the coordinates that fit it; or with none, perhaps a few series."""
    dims = ["time"]
    for size in values.shape[1:]:
        fitting = (name for name in coords if len(coords[name]) == size and name not in dims)
        dims.append(next(fitting, f"{key if own else 'dim'}_{len(dims)}"))
    if values.ndim != 2 or values.shape[1] > MAX_COLUMNS or dims[1] in coords:
        return {key: (dims, values)}
    return {name: (*column, {"long_name": key}) for name, column in from_array(values, key).items()}


def _stated_step(stored: Arrays) -> float | None:
    for key, value in stored.items():
        if not value.ndim and (STEP_NAME.fullmatch(key) or _RATE_NAME.fullmatch(key)) and value:
            return float(value) if STEP_NAME.fullmatch(key) else 1 / float(value)
    return None


def _time_vector(arrays: Arrays, options: Options) -> str | None:
    vectors = [key for key, values in arrays.items() if values.ndim == 1]
    if options.time in vectors:
        return options.time
    if options.time not in (None, "none") and options.axis is None:
        choices = some([*vectors, "the axes 0 and -1"])
        raise DataError(f"There is no vector {options.time!r}. Choose from {choices}.")
    named = [key for key in vectors if TIME_NAME.fullmatch(key) or arrays[key].dtype.kind in "Mm"]
    # A t that goes up and down is a temperature.
    named = [k for k in named if len(k) > 2 or np.mean(arrays[k][1:] < arrays[k][:-1]) < 0.1]
    rising = [
        key for key in vectors if re.match("[tT](?!heta)", key) and is_ramp(arrays[key], True)
    ]
    found = sorted(named, key=lambda key: key not in rising) + rising
    return found[0] if found and len(arrays) > 1 and options.time != "none" else None


def _time_axis(
    name: str, arrays: Arrays, stamps: np.ndarray | None, options: Options, time_first: bool
) -> int:
    shape = arrays[name].shape
    axes = list(range(len(shape)))
    if options.axis is not None and -len(shape) <= options.axis < len(shape):
        return options.axis
    if stamps is not None:
        axes = [axis for axis in axes if shape[axis] == len(stamps)] or [0]
    elif len(shape) > 1:
        sizes = {len(v) for key, v in arrays.items() if _SPACE_NAME.fullmatch(key) and is_ramp(v)}
        axes = [axis for axis in axes if shape[axis] not in sizes] or axes
        few = min(max(shape) / 10, 20 if time_first else MAX_COLUMNS)
        if len(axes) == len(shape) == 2 and min(shape) <= few:
            axes = [int(np.argmax(shape))]
    if len(axes) > 1 and not time_first:
        raise DataError(
            f"{name} has the shape {shape}, and nothing says which axis is time. "
            f"Pass {option('time', 0)} for the first or {option('time', -1)} for the last."
        )
    if axes[0] and stamps is None:
        options.notes.append(f"Axis {axes[0]} of {name}, of length {shape[axes[0]]}, is time.")
    return axes[0]
