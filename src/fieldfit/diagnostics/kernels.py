"""A Volterra model's kernels, as fields."""

import itertools
from collections.abc import Mapping

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import check_count, held_inputs, refusal, timed
from fieldfit.errors import DataError
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion

_USUAL_VALUES, _MOST_VALUES = 2**23, 2**28
_USUAL_STEPS = 200


def kernels(
    model: Model, steps: int | None = None, about: Mapping[str, float] | None = None, order: int = 2
) -> xr.Dataset:
    """The kernels of `T = h0 + ∫ h1(τ) v(t - τ) dτ + ∬ h2(τ1, τ2) v(t - τ1) v(t - τ2) dτ1 dτ2 + …`

    Here v is the inputs less `about`, and an integral is a sum over the lags times the step.

    Parameters
    ----------
    model
        A Volterra model.
    steps
        The number of lags, from 0. By default, until the filters have died away, or 200.
    about
        Inputs by name. Those not named are 0, as in the paper. For inputs that stay far from 0,
        their working point gives kernels that are easier to read.
    order
        The highest kernel to give. Those beyond the model's order are 0.

    Returns
    -------
    `h0` (space), `h1` (space, tau), the symmetric `h2` (space, tau1, tau2), and so on. Several
    inputs add the dimensions `input`, or `input1` and `input2`; several variables add `variable`.
    """
    dynamics, encoding = model.dynamics, model.encoding
    if not isinstance(dynamics, VolterraSeries):
        raise refusal(model, "has no kernels", "Fit ff.Volterra(), or see control.step_response")
    bank, cells, names = dynamics.bank, encoding.layout.cells, encoding.input_layout.labels()
    check_count("order", order, 5)
    if steps is None:
        room = int((_USUAL_VALUES / cells) ** (1 / order) / bank.inputs)
        steps = max(2, min(bank.settling(1e-3) + 1, _USUAL_STEPS, room))
    check_count("steps", steps)
    if (count := cells * (int(steps) * bank.inputs) ** order) > _MOST_VALUES:
        raise DataError(
            f"With steps={steps}, h{order} has {count:,} values; the limit is {_MOST_VALUES:,}. "
            "Ask for fewer steps or a lower order."
        )
    level = held_inputs(model, {**dict.fromkeys(names, 0.0), **(about or {})})
    series = dynamics.series.about(bank.steady(level)[bank.variables])
    pulses = np.zeros((bank.inputs, steps, bank.inputs))
    pulses[:, 0] = np.diag(encoding.input_basis.weights) / encoding.clock.step
    shapes = bank.run(np.zeros((bank.inputs, len(bank.transition))), pulses)

    found = {}
    for degree in range(order + 1):
        states, dims, coords = _tensor(series, degree), [], {}
        for number in range(degree):
            states = np.tensordot(states, shapes, (1, 2))
            suffix = str(number + 1) * (degree > 1)
            dims += [f"input{suffix}", f"tau{suffix}"]
            lags = timed(model, dims[-1], np.arange(steps) * encoding.clock.step)
            coords |= {dims[-2]: names, dims[-1]: lags}
        values = encoding.basis.decode(np.moveaxis(states, 0, -1))
        if not degree and not encoding.season.removed:
            values = values + encoding.basis.climatology[0]
        fields = encoding.layout.label(values, dims, coords)
        array = fields.to_dataarray().transpose(..., *dims)
        single = [dim for dim in ("variable", *dims[::2]) if array.sizes[dim] == 1]
        found[f"h{degree}"] = array.squeeze(single, drop=True)
    return xr.Dataset(found)


def _tensor(series: Expansion, degree: int) -> Array:
    """The terms of one degree as a symmetric tensor (outputs, variables, ..., variables)."""
    tensor = np.zeros((len(series.coefficients), *[series.origin.size] * degree))
    for term, column in zip(series.terms, series.coefficients.T, strict=True):
        if len(term) == degree:
            orders = set(itertools.permutations(term))
            for index in orders:
                tensor[:, *index] = column / len(orders)
    return tensor
