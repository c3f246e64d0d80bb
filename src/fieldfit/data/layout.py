"""Variables on their grids, as the columns of one matrix. New data is matched by label."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.chunked import Chunked
from fieldfit.data.region import latitude_name, longitude_name
from fieldfit.data.units import same_unit
from fieldfit.errors import DataError

_PLACE = re.compile(r"(?i)[xyzr]([xyzrc]|_\w+)?|.*coord.*")
_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "axis", "positive")


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable's name, its space dimensions with their sizes, and its description."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: dict[str, str]

    @property
    def cells(self) -> int:
        """The number of values that it has at one time."""
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A coordinate in space."""

    name: str
    dims: tuple[str, ...]
    values: np.ndarray
    attrs: dict[str, str]


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables in order, each flattened into a range of columns."""

    variables: tuple[Variable, ...]
    coordinates: tuple[Coordinate, ...]

    @classmethod
    def of(cls, data: xr.Dataset, names: Sequence[str]) -> "Layout":
        """The layout of the named variables, whose first dimension is time."""
        variables = []
        for name in names:
            array = data.variables[name]
            dims = tuple(map(str, array.dims[1:]))
            variables.append(Variable(name, dims, array.shape[1:], _description(array)))
        space = {dim for variable in variables for dim in variable.dims}
        coordinates = tuple(
            Coordinate(str(name), tuple(map(str, array.dims)), _plain(array), _description(array))
            for name, array in data.coords.variables.items()
            if names and set(array.dims) <= space and _plain(array).dtype.kind in "biufU"
        )
        return cls(tuple(variables), coordinates)

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Each variable's columns."""
        edges = np.cumsum([0, *(variable.cells for variable in self.variables)]).tolist()
        return {v.name: slice(*edges[i : i + 2]) for i, v in enumerate(self.variables)}

    @cached_property
    def cells(self) -> int:
        """The number of columns."""
        return sum(variable.cells for variable in self.variables)

    def labels(self) -> list[str]:
        """A name for each column, such as `x` or `u[3]`."""
        return [
            variable.name + (str(list(index)) if index else "")
            for variable in self.variables
            for index in np.ndindex(variable.shape)
        ]

    def matrix(self, *runs: xr.Dataset) -> np.ndarray | Chunked:
        """The values (time, cells) of the runs, one after another; lazy if any are chunked."""
        arrays = [[self.aligned(run, v).data for v in self.variables] for run in runs]
        if any(hasattr(values, "dask") for run in arrays for values in run):
            return Chunked.stacked(arrays)
        lengths = [run.sizes["time"] for run in runs]
        if len(runs) == len(self.variables) == 1:
            return arrays[0][0].reshape(lengths[0], self.cells)
        dtype = np.result_type(np.float32, *{values.dtype for run in arrays for values in run})
        matrix = empty_matrix(sum(lengths), self.cells, dtype)
        for rows, run in zip(np.split(matrix, np.cumsum(lengths)[:-1]), arrays, strict=True):
            for columns, values in zip(self.columns.values(), run, strict=True):
                rows[:, columns] = values.reshape(len(rows), -1)
        return matrix

    def aligned(self, data: xr.Dataset, variable: Variable) -> xr.Variable:
        """A variable of `data`, with its dimensions and cells in this layout's order."""
        names = answering(data, variable.name) or [variable.attrs.get("long_name", "")]
        if len(names) > 1 or names[0] not in data.variables:
            raise DataError(
                f"The data have no variable {variable.name!r}, only "
                f"{', '.join(map(str, data.data_vars))}. Give the variables that were fitted."
            )
        array = data.variables[names[0]]
        units = array.attrs.get("units"), variable.attrs.get("units")
        if all(units) and not same_unit(*units):
            raise DataError(
                f"{variable.name!r} is in {units[0]} where {units[1]} is expected. Convert it."
            )
        dims = tuple(dim for dim in array.dims if dim != "time")
        if dict(zip(variable.dims, variable.shape, strict=True)) != {
            dim: array.sizes[dim] for dim in dims
        }:
            raise DataError(
                f"{variable.name!r} has the grid {_grid(dims, [array.sizes[d] for d in dims])} "
                f"where {_grid(variable.dims, variable.shape)} is expected. "
                "Select the same region, or regrid it."
            )
        if dims:
            array = array.isel(self._order(data, variable))
        order = (*(["time"] if "time" in array.dims else []), *variable.dims)
        return array if array.dims == order else array.transpose(*order)

    def _order(self, data: xr.Dataset, variable: Variable) -> dict[str, Any]:
        """Indexers that bring the cells of `data` into this layout's order."""
        own = [c for c in self.coordinates if c.dims and set(c.dims) <= set(variable.dims)]
        geographic = (latitude_name(data), longitude_name(data))
        order: dict[str, Any] = {}
        # A dimension's own coordinate settles its order; others must then agree, or settle it.
        for coordinate in sorted(own, key=lambda c: (c.dims != (c.name,), len(c.dims))):
            is_index = coordinate.dims == (coordinate.name,)
            if coordinate.name not in data.coords:
                if is_index:
                    raise DataError(
                        f"{variable.name!r} has no values for its coordinate {coordinate.name!r}, "
                        "so its cells can't be matched. Add them."
                    )
                continue
            is_place = coordinate.name in geographic or _PLACE.fullmatch(coordinate.name)
            if len(coordinate.dims) > 1 and not is_place:
                continue
            wraps = coordinate.name == geographic[1]
            given = data.variables[coordinate.name].transpose(
                *coordinate.dims, missing_dims="ignore"
            )
            for trial in _orders(data, coordinate, own, geographic[1]):
                found = _plain(given.isel(trial | order, missing_dims="ignore"))
                if _agree(found, coordinate.values, wraps):
                    order = trial | order
                    break
            else:
                raise DataError(
                    f"{variable.name!r} is on another grid: its {coordinate.name} runs from "
                    f"{_extent(given.values)}, not from {_extent(coordinate.values)} as fitted. "
                    "Regrid it."
                )
        return order

    def dataset(
        self, values: Mapping[str, Any], dims: Sequence[str], coords: Mapping[str, Any]
    ) -> xr.Dataset:
        """Label each variable's `values` (*dims, cells), adding `coords` to those in space."""
        arrays = {}
        for variable in self.variables:
            flat = values[variable.name]
            shaped = flat.reshape((*flat.shape[:-1], *variable.shape))
            arrays[variable.name] = ((*dims, *variable.dims), shaped, dict(variable.attrs))
        space = {c.name: (c.dims, c.values.copy(), dict(c.attrs)) for c in self.coordinates}
        clash = {*dims, *coords} & {*arrays, *space}
        if clash:
            raise DataError(f"The result needs the name {clash.pop()!r}. Rename it in the data.")
        return xr.Dataset(arrays, {**coords, **space})

    def label(
        self, values: np.ndarray, dims: Sequence[str] = (), coords: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """Label a matrix (*dims, cells) that holds all the variables."""
        parts = {name: values[..., columns] for name, columns in self.columns.items()}
        return self.dataset(parts, dims, coords or {})


def empty_matrix(rows: int, cells: int, dtype: Any) -> np.ndarray:
    """Laid out by columns if it is narrow, since NumPy is slow along short rows."""
    return np.empty((rows, cells), dtype, "F" if cells < 256 else "C")


def answering(data: xr.Dataset, name: str) -> list[str]:
    """The variable of this name; or else those whose full heading it is, such as "voltage/V"."""
    if name in data.data_vars:
        return [name]
    return [str(key) for key in data if data.variables[key].attrs.get("long_name") == name]


def _description(array: xr.Variable) -> dict[str, str]:
    return {key: str(array.attrs[key]) for key in _KEPT_ATTRIBUTES if key in array.attrs}


def _plain(array: xr.Variable) -> np.ndarray:
    values = np.array(array.values)
    return values.astype(str) if values.dtype.kind in "OSTMm" else values


def _orders(
    data: xr.Dataset, coordinate: Coordinate, own: list[Coordinate], longitude: str | None
) -> Iterator[dict[str, Any]]:
    """Indexers that may bring a coordinate of `data` into the fitted order, the plainest first."""
    dims = coordinate.dims
    for count in range(len(dims) + 1):
        for flipped in combinations(dims, count):
            yield dict.fromkeys(flipped, slice(None, None, -1))
    if len(dims) == 1 and data.variables[coordinate.name].dims == dims:
        # Points may share an x, and differ only in their other coordinates.
        keys = [c for c in own if c.dims == dims and c.name in data.coords and c is not coordinate]
        keys = [c for c in keys if data.variables[c.name].dims == dims] + [coordinate]
        ours = {c.name: c.values for c in keys}
        theirs = {c.name: _plain(data.variables[c.name]) for c in keys}
        fitted, given = (
            np.lexsort([(v + 1e-3) % 360 if name == longitude else v for name, v in side.items()])
            for side in (ours, theirs)
        )
        yield {dims[0]: given[np.argsort(fitted)]}


def _agree(found: np.ndarray, wanted: np.ndarray, wraps: bool) -> bool:
    if found.shape != wanted.shape or "U" in (found.dtype.kind, wanted.dtype.kind):
        return np.array_equal(found, wanted)
    difference = found.astype(float) - wanted
    if wraps:
        difference = (difference + 180) % 360 - 180
    # Allow for coordinates that were rounded to single precision.
    return not (np.abs(difference) > 1e-6 * np.nanmax(np.abs(wanted.astype(float)))).any()


def _extent(values: np.ndarray) -> str:
    return f"{values.flat[0]} to {values.flat[-1]}"


def _grid(dims: Sequence[Any], shape: Sequence[int]) -> str:
    return "(" + ", ".join(f"{dim}: {size}" for dim, size in zip(dims, shape, strict=True)) + ")"
