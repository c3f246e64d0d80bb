"""Bare arrays to runs: NumPy and MATLAB files, where only shapes and names say what is time."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.cells import TIME_NAME
from fieldfit.data.clock import even_step
from fieldfit.data.options import STEP, Options, option, some
from fieldfit.errors import DataError

MAX_COLUMNS = 64  # more columns than this, with no names, are one field
STEP_NAME = re.compile(r"dt|ts|delta_?t|time_?step|sampl(e|ing)_?(time|period)", re.IGNORECASE)
_RATE_NAME = re.compile(r"fs|sampl(e|ing)_?(rate|freq\w*)", re.IGNORECASE)
_SPACE_NAME = re.compile(r"[xyzr]+\d?|lat\w*|lon\w*|depth|pos\w*|theta", re.IGNORECASE)


def is_ramp(values: np.ndarray, uneven: bool = False) -> bool:
    """Whether a series rises as time does: evenly, or if `uneven`, as a logger's clock may."""
    if values.ndim != 1 or values.dtype.kind not in "iuf" or len(values) < 5:
        return False
    gaps = np.diff(values.astype(float))
    if not (gaps > 0).all():
        return False
    near = np.abs(gaps / np.median(gaps) - 1) < 0.25
    if (
        uneven
        and len(gaps) > 9
        and near.mean() > 0.8
        and np.diff(np.sign(np.diff(gaps))).astype(bool).mean() > 0.25
    ):
        return True  # jitter, where a smooth trend's slope would change slowly
    return bool(near.mean() > 0.8) and even_step(values.astype(float)) is not None


def from_array(values: np.ndarray, name: str = "x") -> dict[str, Any]:
    """The variables in an array that has time first."""
    if values.ndim == 2 and values.shape[1] <= MAX_COLUMNS:
        return {f"{name}{j}": ("time", column) for j, column in enumerate(values.T)}
    return {name: (("time", *(f"dim_{axis}" for axis in range(1, values.ndim))), values)}


def read_numpy(path: Path, options: Options) -> list[xr.Dataset]:
    """The run in a .npy or .npz file."""
    stored = np.load(path)
    if isinstance(stored, np.ndarray):
        arrays = (
            {key: stored[key] for key in stored.dtype.names}
            if stored.dtype.names
            else {"x": stored}
        )
        return [_from_named(arrays, options, time_first=True)]
    with stored:
        return [_from_named(dict(stored), options, time_first=True)]


def read_matlab(path: Path, options: Options) -> list[xr.Dataset]:
    """The runs in a MATLAB file. Each row of a cell array, or element of a struct array, is one."""
    with path.open("rb") as file:
        is_hdf5 = file.read(10) == b"MATLAB 7.3"
    if is_hdf5:
        import h5py

        with h5py.File(path) as store:
            arrays = _flat(_from_hdf5(store, store))
    else:
        from scipy.io import loadmat

        arrays = _flat(loadmat(path, struct_as_record=False))
    shared, columns = {}, dict[str, list]()
    for name, value in arrays.items():
        if value.dtype != object:
            shared[name] = value
        elif (value.size and not options.variables) or any(
            key.startswith(name) or name == options.time or TIME_NAME.fullmatch(name)
            for key in options.variables
        ):
            columns.update(_cell_columns(name, value))
    count = max(map(len, columns.values()), default=1)
    runs = [
        {key: cells[i] for key, cells in columns.items() if len(cells) == count}
        for i in range(count)
    ]
    return [_from_named({**shared, **run}, options, time_first=False) for run in runs]


def _from_hdf5(node: Any, store: Any) -> Any:
    if hasattr(node, "keys"):
        return {key: _from_hdf5(node[key], store) for key in node if not key.startswith("#")}
    if node.attrs.get("MATLAB_class") == b"char" or {"MATLAB_empty", "MATLAB_object_decode"} & set(
        node.attrs
    ):
        return np.array("")
    values = np.asarray(node).T
    if values.dtype == object:
        for index, reference in np.ndenumerate(values):
            values[index] = _from_hdf5(store[reference], store)
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _flat(struct: Any) -> dict[str, np.ndarray]:
    """The arrays in a struct, and in the structs within it."""
    arrays: dict[str, np.ndarray] = {}
    for name, value in (struct if isinstance(struct, dict) else vars(struct)).items():
        if name.startswith("_") or not isinstance(value, dict | np.ndarray):
            continue
        if isinstance(value, np.ndarray) and value.size == 1 and value.dtype == object:
            value = value.item()
        if isinstance(value, np.ndarray):
            arrays[name] = value
        elif isinstance(value, dict) or hasattr(value, "_fieldnames"):
            inner = _flat(value)
            arrays.update({f"{name}_{key}" if key in arrays else key: inner[key] for key in inner})
    return arrays


def _cell_columns(name: str, cells: np.ndarray) -> dict[str, list]:
    """For each variable in a cell array, its values in each run."""
    if not all(isinstance(cell, np.ndarray) for cell in cells.flat):
        structs = [_flat({name: np.array([cell], object)}) for cell in cells.flat]
        return {key: [struct[key] for struct in structs if key in struct] for key in structs[0]}
    cells = cells.reshape(len(cells), -1)
    ramps = [is_ramp(cell.squeeze(), uneven=True) for cell in cells[0]]
    if len(cells) == 1 and (not ramps[0] or all(ramps)):
        cells = cells.T
    if cells.shape[1] == 1:
        return {name: list(cells[:, 0])}
    names = ["time"] * ramps[0]
    count = cells.shape[1] - len(names)
    names += [name] if count == 1 else [f"{name}_{j + 1}" for j in range(count)]
    return {key: list(column) for key, column in zip(names, cells.T, strict=True)}


def _from_named(stored: dict[str, np.ndarray], options: Options, time_first: bool) -> xr.Dataset:
    arrays = {
        key: value.squeeze()
        for key, value in stored.items()
        if value.dtype.kind in "biufcMm" and value.size
    }
    steps = [float(v) for key, v in arrays.items() if not v.ndim and STEP_NAME.fullmatch(key)]
    steps += [
        1 / float(v) for key, v in arrays.items() if not v.ndim and v and _RATE_NAME.fullmatch(key)
    ]
    arrays = {key: value for key, value in arrays.items() if value.ndim}
    axis = int(options.time) if re.fullmatch(r"-?\d+", str(options.time)) else None
    clock = _time_vector(arrays, None if axis is not None else options.time)
    stamps = arrays.pop(clock) if clock else None
    chosen = {key: v for key, v in arrays.items() if key in options.variables} or arrays
    if not chosen:
        raise DataError("There is no array of numbers. Save the series as numeric arrays.")
    main = max(
        chosen,
        key=lambda key: (stamps is not None and len(stamps) in chosen[key].shape, chosen[key].size),
    )
    shape = arrays[main].shape
    if axis is None or not -len(shape) <= axis < len(shape):
        axis = _time_axis(main, arrays, stamps, time_first and axis is None)
    length = shape[axis]
    if stamps is not None and len(stamps) != length:
        raise DataError(
            f"{clock} has {len(stamps)} times where {main} has {length}. Check {option('time', axis)}."
        )
    rulers = {
        key: v
        for key, v in arrays.items()
        if v.ndim == 1
        and (np.diff(np.sign(np.diff(v.real))) == 0).all()
        and (len(v) != length or (_SPACE_NAME.fullmatch(key) and shape.count(length) > 1))
    }
    variables: dict[str, Any] = {}
    for key, values in arrays.items():
        if length not in values.shape or key in rulers:
            continue
        values = np.moveaxis(
            values, axis if values.shape == shape else values.shape.index(length), 0
        )
        dims: list[str] = []
        for size in values.shape[1:]:
            free = (
                name for name, ruler in rulers.items() if len(ruler) == size and name not in dims
            )
            dims.append(
                next(
                    free,
                    f"dim_{len(dims) + 1}"
                    if values.size == arrays[main].size
                    else f"{key}_{len(dims) + 1}",
                )
            )
        if (
            stamps is None
            and key == main
            and values.ndim == 2
            and options.time != "none"
            and is_ramp(values[:, 0])
            and not is_ramp(values[:, 1])
        ):
            options.notes.append(f"The first column of {key} rises evenly and was taken for time.")
            stamps, values = values[:, 0], values[:, 1:]
        columns = values.ndim == 2 and values.shape[1] <= MAX_COLUMNS and dims[0] not in rulers
        for name, variable in (
            from_array(values, key) if columns else {key: (("time", *dims), values)}
        ).items():
            variables[name] = (*variable, {"long_name": key} if columns else {})
    used = {dim for variable in variables.values() for dim in np.atleast_1d(variable[0])}
    options.left_out(
        [key for key, v in arrays.items() if length not in v.shape and key not in used],
        "no time axis",
    )
    coords: dict[str, Any] = {key: ruler for key, ruler in rulers.items() if key in used}
    if stamps is None:
        return xr.Dataset(variables, coords, {STEP: next(iter(steps), None)})
    return xr.Dataset(variables, {**coords, "time": ("time", stamps, {"label": clock or ""})})


def _time_vector(arrays: dict[str, np.ndarray], wanted: str | None) -> str | None:
    vectors = [key for key, value in arrays.items() if value.ndim == 1]
    if wanted is not None:
        if wanted not in (*vectors, "none"):
            raise DataError(
                f"There is no vector {wanted!r}. Choose from {some(vectors) or 'the axes 0 and -1'}."
            )
        return None if wanted == "none" else wanted
    named = [key for key in vectors if TIME_NAME.fullmatch(key) or arrays[key].dtype.kind in "Mm"]
    ramps = [
        key
        for key in vectors
        if key[0] in "tT" and not _SPACE_NAME.fullmatch(key) and is_ramp(arrays[key], True)
    ]
    return (
        next(iter(sorted(named, key=lambda key: key not in ramps) + ramps), None)
        if len(arrays) > 1
        else None
    )


def _time_axis(
    name: str, arrays: dict[str, np.ndarray], stamps: np.ndarray | None, time_first: bool
) -> int:
    shape = arrays[name].shape
    axes = list(range(len(shape)))
    if stamps is not None:
        axes = [axis for axis in axes if shape[axis] == len(stamps)] or axes[:1]
    elif len(shape) > 1:
        sizes = {len(v) for key, v in arrays.items() if _SPACE_NAME.fullmatch(key) and is_ramp(v)}
        axes = [axis for axis in axes if shape[axis] not in sizes] or axes
        if len(axes) == len(shape) == 2 and min(shape) <= min(
            max(shape) / 10, 20 if time_first else MAX_COLUMNS
        ):
            axes = [int(np.argmax(shape))]  # a few long series
    if len(axes) > 1 and not time_first:
        raise DataError(
            f"{name} has the shape {shape}, and nothing says which axis is time. "
            f"Pass {option('time', 0)} for the first or {option('time', -1)} for the last."
        )
    return axes[0]
