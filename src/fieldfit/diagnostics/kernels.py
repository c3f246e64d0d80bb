"""A Volterra model's kernels, as fields."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import held_inputs, refusal, timed
from fieldfit.errors import check_count
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.model import Model

_USUAL_VALUES, _MOST_VALUES = 2**23, 2**28
_USUAL_STEPS = 200
_HEIGHTS = np.array([-1.0, 1.0, 2.0])


def kernels(
    model: Model, steps: int | None = None, about: Mapping[str, float] | None = None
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

    Returns
    -------
    `h0` (space), `h1` (space, tau), and the symmetric `h2` (space, tau1, tau2). Several
    inputs add the dimensions `input`, or `input1` and `input2`; several variables add `variable`.
    """
    dynamics, encoding = model.dynamics, model.encoding
    if not isinstance(dynamics, VolterraSeries):
        raise refusal(model, "has no kernels", "Fit ff.Volterra(), or see control.step_response")
    bank, cells, names = dynamics.bank, encoding.layout.cells, encoding.input_layout.labels()
    if steps is None:
        room = int(np.sqrt(_USUAL_VALUES / cells) / bank.inputs)
        steps = max(2, min(bank.settling(1e-3) + 1, _USUAL_STEPS, room))
    check_count("steps", steps, most=max(2, int(np.sqrt(_MOST_VALUES / cells) / bank.inputs)))
    level = held_inputs(model, {**dict.fromkeys(names, 0.0), **(about or {})})
    state, series = bank.steady(level), dynamics.series
    vector = state[bank.variables]

    # The channels are cubics at most, so three pulses give their derivatives exactly.
    pulses = np.zeros((len(_HEIGHTS), bank.inputs, steps, bank.inputs))
    pulses[:, :, 0] = _HEIGHTS[:, None, None] * np.eye(bank.inputs)
    pulses = level + pulses.reshape(-1, steps, bank.inputs)
    answers = bank.run(np.tile(state, (len(pulses), 1)), pulses) - vector
    powers = _HEIGHTS[:, None] ** np.arange(1, len(_HEIGHTS) + 1)
    first, second, _ = np.linalg.solve(powers, answers.reshape(len(_HEIGHTS), -1)).reshape(
        3, -1, len(vector)
    )

    slopes = series.jacobian(vector)
    curvature = series.derivative.jacobian(vector).reshape(*slopes.shape, -1) / 2
    h2 = (first @ curvature @ first.T).transpose(1, 2, 0)
    h2[np.diag_indices(len(h2))] += second @ slopes.T
    unit = np.repeat(encoding.input_basis.weights, steps)[:, None] / encoding.clock.step

    found = {}
    for degree, states in enumerate(
        [series(vector), first @ slopes.T * unit, h2 * unit * unit[:, None]]
    ):
        dims: list[str] = []
        coords: dict[str, object] = {}
        for suffix in [[], [""], ["1", "2"]][degree]:
            dims += [f"input{suffix}", f"tau{suffix}"]
            lags = timed(model, dims[-1], np.arange(steps) * encoding.clock.step)
            coords |= {dims[-2]: names, dims[-1]: lags}
        values = encoding.basis.decode(states.reshape(*(bank.inputs, steps) * degree, -1))
        if not degree and not encoding.season.removed:
            values = values + encoding.basis.climatology[0]
        fields = encoding.layout.label(values, dims, coords)
        array = fields.to_dataarray().transpose(..., *dims)
        single = [dim for dim in ("variable", *dims[::2]) if array.sizes[dim] == 1]
        found[f"h{degree}"] = array.squeeze(single, drop=True)
    return xr.Dataset(found)
