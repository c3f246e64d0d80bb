"""MATLAB files to runs: structs are opened, and cell arrays hold a run in each row."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.arrays import from_named
from fieldfit.data.clock import is_ramp
from fieldfit.data.options import Options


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
    shared = {name: values for name, values in arrays.items() if values.dtype != object}
    columns: dict[str, list] = {}
    for name, values in arrays.items():
        if values.dtype == object and values.size:
            columns.update(_cell_columns(name, values))
    # Cells of text or of settings are no runs.
    columns = {key: c for key, c in columns.items() if c[0].dtype.kind in "iufc" and c[0].size > 1}
    count = max(map(len, columns.values()), default=1)
    runs = [{key: c[i] for key, c in columns.items() if len(c) == count} for i in range(count)]
    return [from_named({**shared, **run}, options, time_first=False) for run in runs]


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
