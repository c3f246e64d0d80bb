"""A tree of frozen dataclasses as one NetCDF file: its arrays as variables, the rest as JSON."""

import dataclasses
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fieldfit.data.write import PathLike, atomic
from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array

FORMAT = 1


def save_tree(tree: Any, path: PathLike) -> None:
    """Write `tree` to `path`, which is replaced only once the new file is whole."""
    import netCDF4

    arrays: dict[str, Array] = {}
    text = json.dumps(_flatten(tree, "model", arrays))
    with atomic(path) as draft, netCDF4.Dataset(draft, "w") as file:
        file.setncatts(
            {"fieldfit_format": FORMAT, "checksum": _checksum(text, arrays), "tree": text}
        )
        for name, array in arrays.items():
            dims = [f"axis{axis}_{size}" for axis, size in enumerate(array.shape)]
            for dim, size in zip(dims, array.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            file.createVariable(name, array.dtype.name, dims, fill_value=False)[...] = array


def load_tree(path: PathLike, classes: Iterable[type]) -> Any:
    """Read a tree made of `classes` and no others, so that a file can run no code."""
    import netCDF4

    if not Path(path).is_file():
        raise DataError(f"There is no model file {path}. Check the name.")
    damaged = DataError(f"{path} is damaged, or not a model file. Restore it, or fit it again.")
    try:
        with netCDF4.Dataset(path) as file:
            if "fieldfit_format" not in file.ncattrs():
                raise DataError(f"{path} is not a fieldfit model. Give a file that `fit` saved.")
            if file.fieldfit_format > FORMAT:
                raise DataError(
                    f"{path} has format {file.fieldfit_format}, from a newer release; this one "
                    f"reads up to format {FORMAT}. Upgrade fieldfit."
                )
            file.set_auto_mask(False)
            arrays = {name: np.asarray(variable[...]) for name, variable in file.variables.items()}
            text = file.tree
            if file.checksum != _checksum(text, arrays):
                raise damaged
        return _rebuild(json.loads(text), arrays, {cls.__name__: cls for cls in classes})
    except DataError:
        raise
    except (OSError, RuntimeError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged from error


def _checksum(text: str, arrays: dict[str, Array]) -> str:
    value = zlib.crc32(text.encode())
    for name in sorted(arrays):
        little_endian = arrays[name].dtype.newbyteorder("<")
        value = zlib.crc32(np.ascontiguousarray(arrays[name], little_endian).data, value)
    return f"{value:08x}"


def _flatten(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    if dataclasses.is_dataclass(node):
        fields = {
            field.name: _flatten(getattr(node, field.name), f"{name}.{field.name}", arrays)
            for field in dataclasses.fields(node)
        }
        return {"class": type(node).__name__, "fields": fields}
    if isinstance(node, np.ndarray):
        if node.dtype.kind == "c":
            return {"complex": _flatten(np.stack([node.real, node.imag]), name, arrays)}
        if node.dtype.kind in "Ub" or node.size < 2:
            return {"values": node.ravel().tolist(), "dtype": node.dtype.str, "shape": node.shape}
        arrays[name] = node.astype(node.dtype.newbyteorder("="), copy=False)
        return {"variable": name}
    if isinstance(node, tuple | list):
        return [_flatten(item, f"{name}.{index}", arrays) for index, item in enumerate(node)]
    if isinstance(node, dict):
        return {"text": node}
    if isinstance(node, complex):
        return {"complex": [node.real, node.imag]}
    return node.item() if isinstance(node, np.generic) else node


def _rebuild(node: Any, arrays: dict[str, Array], classes: dict[str, type]) -> Any:
    match node:
        case {"class": name, "fields": fields}:
            return classes[name](**{k: _rebuild(v, arrays, classes) for k, v in fields.items()})
        case {"complex": parts}:
            real, imaginary = _rebuild(parts, arrays, classes)
            return real + 1j * imaginary
        case {"values": values, "dtype": dtype, "shape": shape}:
            return np.array(values, dtype).reshape(shape)
        case {"variable": name}:
            return arrays[name]
        case {"text": text}:
            return text
        case list():
            return tuple(_rebuild(item, arrays, classes) for item in node)
    return node
