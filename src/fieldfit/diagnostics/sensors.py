"""From a table's columns to a field, and from the sensors to the points between them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fieldfit.data.read import as_runs
from fieldfit.errors import DataError
from fieldfit.space.splines import interpolate

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


def place_sensors(
    data: Any,
    positions: Mapping[str, float | Sequence[float]],
    name: str = "field",
    coords: str | Sequence[str] | None = None,
) -> Any:
    """Join columns into one field, by giving each its position.

    Parameters
    ----------
    data
        A record in any form that `fit` takes, a list of them, or a model's result.
    positions
        For each column, a number or a pair of numbers. Other columns stay as they are.
    name
        The field's name.
    coords
        The names of its coordinates: by default "z", or "x" and "y".

    Returns
    -------
    A Dataset, or a list of them. On a line the field has that coordinate as a dimension. In a
    plane it has the dimension `sensor`, along which both coordinates lie.
    """
    if isinstance(data, list | tuple):
        return [place_sensors(run, positions, name, coords) for run in data]
    if not isinstance(data, xr.Dataset):
        runs = as_runs(data)
        return place_sensors(runs if len(runs) > 1 else runs[0], positions, name, coords)
    columns = list(positions)
    for column in set(columns) - set(data.data_vars):
        raise DataError(
            f"There is no column {column!r}, only {', '.join(map(str, data.data_vars))}. "
            "Give positions to those."
        )
    places = [np.ravel(place).astype(float) for place in positions.values()]
    if {len(place) for place in places} not in ({1}, {2}) or not np.isfinite(places).all():
        raise DataError(f"The positions are {positions}. Give all one finite number, or all two.")
    table = np.array(places)
    names = [coords] if isinstance(coords, str) else list(coords or ["z", "xy"][table.shape[1] - 1])
    if len(names) != table.shape[1] or len(np.unique(table, axis=0)) < len(table):
        raise DataError(f"The positions are {positions}. Give each column its own {names}.")
    units = {data[column].attrs["units"] for column in columns if "units" in data[column].attrs}
    if len(units) > 1:
        raise DataError(f"The columns are in {' and '.join(sorted(units))}. Convert them to one.")
    others = data.drop_vars(columns)
    for taken in {name, *names} & set(others.variables):
        raise DataError(f"The data already have {taken!r}. Choose another `name` or `coords`.")

    field = data[columns].to_dataarray("sensor").transpose(..., "sensor")
    field.attrs = {"units": units.pop()} if units else {}
    field = field.assign_coords({n: ("sensor", v) for n, v in zip(names, table.T, strict=True)})
    if len(names) == 1:
        field = field.swap_dims(sensor=names[0]).drop_vars("sensor").sortby(names[0])
    return others.assign({name: field})


def between_sensors(result: Labelled, /, **points: ArrayLike) -> Labelled:
    """Any labelled field at other positions, by a spline through its sensors.

    Parameters
    ----------
    result
        A record, a run, kernels or a response. Variables without the coordinates stay as they are.
    **points
        One or two coordinates, each with a value or a list of them, within the sensors' range.
        Two lists give a grid.
    """
    if not 1 <= len(points) <= 2 or not set(points) <= set(result.coords):
        raise DataError(
            f"Give one or two of the coordinates {', '.join(map(str, result.coords))}, such as "
            f"z=[1, 2]; not {', '.join(points) or 'none'}. `place_sensors` gives columns theirs."
        )
    sensors = xr.broadcast(*(result[name] for name in points))
    dims = sensors[0].dims
    if isinstance(result, xr.Dataset):
        fields = {n: v for n, v in result.data_vars.items() if set(dims) <= set(v.dims)}
        return result.drop_dims(dims).assign(
            {n: between_sensors(v, **points) for n, v in fields.items()}
        )

    wanted: dict[str, np.ndarray] = {
        name: np.ravel(values).astype(float) for name, values in points.items()
    }
    grid = np.stack(np.meshgrid(*wanted.values(), indexing="ij"), axis=-1)
    positions = np.column_stack([coordinate.values.ravel() for coordinate in sensors])
    array = result.transpose(..., *dims)
    values = array.values.reshape(-1, len(positions))
    working = np.isfinite(values).any(axis=0)

    def spline(part: np.ndarray) -> np.ndarray:
        return interpolate(positions[working], part[:, working], grid.reshape(-1, len(points)))

    found = spline(values.real) + (1j * spline(values.imag) if np.iscomplexobj(values) else 0)
    others: xr.DataArray = array.isel(dict.fromkeys(dims, 0), drop=True)
    coords = {name: (name, at, result[name].attrs) for name, at in wanted.items()}
    return xr.DataArray(
        found.reshape(*others.shape, *grid.shape[:-1]),
        {**others.coords, **coords},
        (*others.dims, *wanted),
        result.name,
        result.attrs,
    ).squeeze([name for name, at in points.items() if np.ndim(at) == 0])
