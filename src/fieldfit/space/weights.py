"""The area or volume of each cell."""

from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.layout import Layout, Variable
from fieldfit.data.region import latitude_name, longitude_name
from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array

# A pole has no area, but its patterns are still wanted.
_SMALLEST = 1e-10


def cell_areas(data: xr.Dataset, layout: Layout, weights: Any = None) -> Array:
    """Shape (cells,), with a mean of 1 within each variable.

    Parameters
    ----------
    data
        A run with this layout.
    layout
        The variables.
    weights
        A DataArray, an array in the shape of the grid, the name of a coordinate, or a mapping
        from variables' names to those. False weighs all cells alike. By default, the data's
        `cell_area`, or the cosine of latitude on a latitude-longitude grid.
    """
    if isinstance(weights, dict | xr.Dataset):
        for name in set(map(str, weights)) - set(layout.columns):
            raise DataError(f"There are weights for {name!r}, which is not a modelled variable.")
    parts = []
    for variable in layout.variables:
        given = weights.get(variable.name) if isinstance(weights, dict | xr.Dataset) else weights
        areas = np.ones(variable.shape)
        if variable.dims and given is not False:
            areas = areas * (
                _default(data, variable) if given is None else _given(data, variable, given)
            )
        areas = np.nan_to_num(areas.ravel())
        if areas.min() < 0 or not areas.any():
            raise DataError(
                f"The weights of {variable.name!r} run from {areas.min():g} to {areas.max():g}. "
                "Give areas or volumes: none negative, and not all zero."
            )
        parts.append(np.maximum(areas / areas.mean(), _SMALLEST))
    return np.concatenate(parts) if parts else np.empty(0)


def _spread(array: xr.Variable, variable: Variable) -> Array:
    return array.set_dims(dict(zip(variable.dims, variable.shape, strict=True))).values


def _default(data: xr.Dataset, variable: Variable) -> Array | float:
    field = data[variable.name]
    if "cell_area" in field.coords:
        return _spread(field["cell_area"].variable, variable)
    latitude, longitude = latitude_name(field), longitude_name(field)
    if latitude is None or "time" in field[latitude].dims:
        return 1.0
    # Stations share one dimension for both coordinates, and stand for no area.
    stations = longitude and field[latitude].dims == field[longitude].dims == variable.dims[-1:]
    if stations or np.abs(field[latitude].values).max() > 90.001:
        return 1.0
    return np.cos(np.deg2rad(_spread(field[latitude].variable, variable).astype(float))).clip(0)


def _given(data: xr.Dataset, variable: Variable, weights: Any) -> Array:
    if isinstance(weights, str):
        if weights not in data.variables:
            raise DataError(f"The data have no {weights!r} to use as weights. Name a coordinate.")
        weights = data[weights]
    if not isinstance(weights, xr.DataArray):
        if np.shape(weights) != variable.shape:
            raise DataError(
                f"The weights have the shape {np.shape(weights)}, but {variable.name!r} has the "
                f"grid {variable.shape}. Give one weight a cell, or a DataArray."
            )
        return np.asarray(weights, float)
    try:
        matched = weights.sel({dim: data[dim] for dim in weights.indexes})
        return _spread(matched.variable, variable)
    except (KeyError, ValueError):
        raise DataError(
            f"The weights, on {dict(weights.sizes)}, don't lie on the grid of {variable.name!r}. "
            "Give them on its coordinates, or as a mapping from each variable to its weights."
        ) from None
