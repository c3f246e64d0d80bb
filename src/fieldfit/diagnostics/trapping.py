"""A certificate that a quadratic model's runs stay bounded."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import held_inputs, names_and_scales
from fieldfit.methods.flow import Flow
from fieldfit.model import Model
from fieldfit.numerics.trapping import find_trap

# The search takes a time that grows as the fifth power of the number of states.
_MOST_STATES = 40
_WIDEST = 100.0


@dataclass(frozen=True, eq=False)
class TrappingRegion:
    """An ellipsoid that runs without noise close in on and never leave.

    Distance is `sqrt(sum(weights * (state - centre)²))`. It falls wherever it lies between
    `radius` and `reach`.

    Attributes
    ----------
    centre, weights
        One for each state, in the units of `model.coefficients`.
    radius
        The ellipsoid's.
    reach
        How far the proof holds. It is finite unless the quadratic terms conserve exactly.
    """

    centre: xr.DataArray
    weights: xr.DataArray
    radius: float
    reach: float

    def __str__(self) -> str:
        half_widths = self.radius / np.sqrt(self.weights.values)
        spans = [
            f"{name} = {middle:.4g} ± {half:.4g}"
            for name, middle, half in zip(
                self.centre["state"].values, self.centre.values, half_widths, strict=True
            )
        ]
        sentence = (
            f"Runs without noise close in on an ellipsoid and never leave it: {', '.join(spans)}."
        )
        if self.reach == np.inf:
            return sentence
        ratio = self.reach / max(self.radius, 1e-12)
        far = "a million" if ratio > 1e6 else f"{0.95 * ratio:.2g}"
        return f"{sentence} The proof covers starts up to {far} times as far from its centre."


def trapping_region(
    model: Model, inputs: Mapping[str, float] | None = None
) -> TrappingRegion | None:
    """Prove that a quadratic differential equation's runs stay bounded.

    Parameters
    ----------
    model
        A `Polynomial` model of degree 2 or less, with at most 40 states.
    inputs
        The values at which any inputs are held; by default, their training means.

    Returns
    -------
    The region; None for other models, or if none was found within 100 times the data's range,
    which proves nothing.
    """
    flow = model.dynamics
    if not isinstance(flow, Flow) or flow.tendency.degree > 2 or flow.size > _MOST_STATES:
        return None
    size = flow.size
    origin = np.r_[np.zeros(size), held_inputs(model, inputs)]
    slopes = flow.tendency.derivative
    curvature = slopes.jacobian(origin).reshape(size, origin.size, origin.size)[:, :size, :size]
    trap = find_trap(flow.tendency(origin), flow.tendency.jacobian(origin)[:, :size], curvature / 2)
    if trap is None:
        return None
    # A bound far beyond the data is true, but says nothing of use.
    if (trap.radius / np.sqrt(trap.weights)).max() > _WIDEST * np.abs(model.samples.states).max():
        return None
    names, scales = names_and_scales(model)
    centre = (trap.centre - model.encoding.zero[:size]) * scales
    labelled = (xr.DataArray(v, {"state": names}) for v in (centre, trap.weights / scales**2))
    return TrappingRegion(next(labelled), next(labelled), trap.radius, trap.reach)
