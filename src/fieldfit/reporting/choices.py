"""Which of a model's variables and cells the pictures show."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from fieldfit.data.layout import Variable
from fieldfit.model import Model
from fieldfit.reporting.labels import place


class Cell(NamedTuple):
    """A cell's column in the layout, its index in its variable, and its place in words."""

    column: int
    index_by_dim: dict[str, int]
    place: str


def shown_variables(model: Model, target: str | None = None) -> list[Variable]:
    """The variables that vary: the target first, then fields, then the rest."""
    layout, weights = model.encoding.layout, model.encoding.basis.weights
    varying = [v for v in layout.variables if weights[layout.columns[v.name]].any()]
    return sorted(varying, key=lambda v: (v.name != target, v.cells == 1))


def units_of(model: Model, name: str) -> str:
    """The units of a variable or an input; none for anything else, such as a mode."""
    variables = *model.encoding.layout.variables, *model.encoding.input_layout.variables
    return next((v.attrs.get("units", "") for v in variables if v.name == name), "")


def grid(model: Model, variable: Variable) -> xr.DataArray:
    """A field with a variable's shape, coordinates and units."""
    return model.encoding.layout.label(model.encoding.basis.weights)[variable.name]


def telling_cell(model: Model, variable: Variable) -> Cell:
    """The cell at which the modelled part of a variable is both large and most of the whole."""
    basis, columns = model.encoding.basis, model.encoding.layout.columns[variable.name]
    weights = basis.weights[columns]
    parts = basis.variances[:, None] * (np.nan_to_num(basis.maps[:, columns]) * weights) ** 2
    held = parts[: model.dynamics.size].sum(axis=0)
    total = parts.sum(axis=0) + (basis.remainder[columns] * weights) ** 2
    cell = int(np.divide(held**2, total, out=0 * held, where=total > 0).argmax())
    index = dict(zip(variable.dims, map(int, np.unravel_index(cell, variable.shape)), strict=True))
    return Cell(columns.start + cell, index, place(grid(model, variable), index))
