"""What the choice of settings should get right: the whole field, a variable or a region's mean."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fieldfit.data.layout import Layout
from fieldfit.data.record import Record
from fieldfit.data.region import Region
from fieldfit.encoding import Encoding
from fieldfit.errors import DataError
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.space.climatology import Anomalies
from fieldfit.space.eofs import project


@dataclass(frozen=True, eq=False)
class Target:
    """The error of some states is `|states @ readout - truth|² + floor`.

    Attributes
    ----------
    readout
        Shape (states, components).
    truth
        Shape (samples, components).
    floor
        The variance that lies outside the components.
    """

    readout: Array
    truth: Array
    floor: float = 0.0

    @classmethod
    def all_states(cls, samples: Samples, floor: float = 0.0) -> "Target":
        """Every state, on its own scale."""
        return cls(np.eye(samples.size), samples.states, floor)


def target_of(
    target: str | Region | None, encoding: Encoding, record: Record, samples: Samples
) -> Target:
    """The `target` argument of `fit`, in terms of the samples' states."""
    basis = encoding.basis
    if target is None:
        return Target.all_states(samples, basis.lost_variance)
    if isinstance(target, Region):
        shares = region_shares(target, encoding)
        cells = np.flatnonzero(shares)
        readout = basis.maps[:, cells] @ shares[cells, None]
        # The truth comes from the field itself, with what the modes leave out.
        shapes = encoding.season.shapes(samples.phase)
        anomalies = Anomalies(shapes, basis.climatology[:, cells], shares[cells])
        inside = record.outputs[:, cells]
        if len(samples) < len(record):
            inside = inside[record.times.find(samples.run, samples.tick)]
        return Target(readout, project(inside, anomalies, np.ones((1, len(cells)))))

    columns = variable_columns(target, encoding.layout)
    weights = basis.weights[columns]
    if not weights.any():
        raise DataError(f"The target {target!r} doesn't vary. Name another variable.")
    weighted = np.nan_to_num(basis.maps[:, columns]) * weights
    readout = np.transpose(np.linalg.qr(weighted.T, mode="r"))
    floor = float(np.sum((basis.remainder[columns] * weights) ** 2))
    return Target(readout, samples.states @ readout, floor)


def variable_columns(name: object, layout: Layout) -> slice:
    """The columns of a modelled variable."""
    for variable in layout.variables:
        # A table's column may be named by its whole heading.
        if name in (variable.name, variable.attrs.get("long_name", variable.name)):
            return layout.columns.get(str(name)) or layout.columns[variable.name]
    raise DataError(
        f"The target {name!r} is neither a Region nor one of the modelled variables: "
        f"{', '.join(layout.columns)}."
    )


def region_variable(region: Region, layout: Layout) -> str:
    """The variable whose mean a region stands for."""
    fields = [variable.name for variable in layout.variables if variable.dims]
    if region.variable is None and len(fields) != 1:
        raise DataError(
            f"{region!r} needs one field to average, but the data have {len(fields)}. "
            f"Name a variable, out of {', '.join(layout.columns)}: as `variable` in the region, "
            "or as the target itself."
        )
    return region.variable or fields[0]


def region_shares(region: Region, encoding: Encoding) -> Array:
    """Shape (cells,): the weights of the mean over a region, which add up to 1."""
    layout, weights = encoding.layout, encoding.basis.weights
    name = region_variable(region, layout)
    columns = variable_columns(name, layout)
    areas = layout.label(weights**2)[name]
    inside = xr.where(region.mask(areas), areas, 0.0).transpose(*areas.dims).values.ravel()
    if not inside.any():
        raise DataError(f"{name!r} is masked or constant all over {region!r}. Widen the region.")
    shares = np.zeros(layout.cells)
    shares[columns] = inside / inside.sum()
    return shares
