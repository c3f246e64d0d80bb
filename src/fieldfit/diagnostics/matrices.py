"""A linear model's matrices, in the user's variables or in mode amplitudes."""

import itertools

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import names_and_scales, refusal, timed, whole_steps
from fieldfit.diagnostics.linear_steps import LinearSteps
from fieldfit.errors import check_count
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array


def propagator(model: Model, lead: int | None = None, *, start: int = 1) -> xr.DataArray:
    """G, which takes an anomaly to its forecast.

    Parameters
    ----------
    model
        A linear model.
    lead
        In steps; by default the fitted lag.
    start
        For a seasonal model, the month of the initial state; or its step in the cycle, from 1.

    Returns
    -------
    Dimensions (state, source). The sources are the states, and then any delayed states.
    """
    linear = LinearSteps(model, start)
    lead = getattr(model.method, "lag", 1) if lead is None else lead
    check_count("lead", lead)
    steps = int(whole_steps(model, "lead", lead)[0]) // model.dynamics.stride
    product = next(itertools.islice(linear.products(np.eye(linear.width)), steps - 1, None))
    names, scales = names_and_scales(model)
    lags = range(linear.width // linear.size)
    sources = [f"{name}[t-{lag}]" if lag else name for lag in lags for name in names]
    values = scales[:, None] * product[: linear.size] / np.tile(scales, len(lags))
    lead_time = timed(model, (), steps * linear.duration)
    return _labelled(linear, "G", values, sources).assign_coords(lead=lead_time)


def operator(model: Model, *, start: int = 1) -> xr.DataArray:
    """B (state, source) of `ds/dt = B s + D u + noise`, per unit of the data's time.

    A seasonal model gives that of the step that leaves `start` (see `propagator`).
    """
    linear, (names, scales) = LinearSteps(model, start), names_and_scales(model)
    return _labelled(
        linear, "B", scales[:, None] * linear.rates() / scales / linear.duration, names
    )


def input_matrix(model: Model, *, start: int = 1) -> xr.DataArray:
    """D (state, input) of `ds/dt = B s + D u + noise`, per unit of the data's time."""
    linear, (names, scales) = LinearSteps(model, start), names_and_scales(model, inputs=True)
    size = linear.size
    if len(names) == size:
        raise refusal(model, "has no inputs", "Name them as `inputs` when fitting")
    values = scales[:size, None] * linear.rates(inputs=True) / scales / linear.duration
    return _labelled(linear, "D", values[:, size:], names[size:]).rename(source="input")


def noise_covariance(model: Model, *, per_step: bool = False, start: int = 1) -> xr.DataArray:
    """Q (state, source): the covariance of the white noise, per unit of the data's time.

    Any negative eigenvalues are set to zero, and the attribute `clipped` gives their share of
    the trace. With `per_step`, the result is instead the covariance of the kick that ends each of
    the model's steps, which needs no B.
    """
    linear, (names, scales) = LinearSteps(model, start), names_and_scales(model)
    covariance = linear.kicks(0) if per_step else linear.white_noise() / linear.duration
    variances, axes = np.linalg.eigh(covariance)
    root = scales[:, None] * axes * np.sqrt(variances.clip(0))
    clipped = float(np.abs(variances[variances < 0].sum()) / (np.abs(variances).sum() or 1.0))
    return _labelled(linear, "Q", root @ root.T, names).assign_attrs(clipped=clipped)


def _labelled(linear: LinearSteps, name: str, values: Array, sources: list[str]) -> xr.DataArray:
    coords = {"state": names_and_scales(linear.model)[0], "source": sources, **linear.coords}
    return xr.DataArray(values, coords, ("state", "source"), name)
