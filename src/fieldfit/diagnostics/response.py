"""A linear model's response to a forcing, and the forcing that gives a response."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
import xarray as xr

from fieldfit.data.clock import UNITS, Clock
from fieldfit.diagnostics.common import refusal
from fieldfit.diagnostics.linear_steps import LinearSteps
from fieldfit.errors import DataError
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array


def forced_response(model: Model, forcing: Any, *, start: int = 1) -> xr.Dataset:
    """The anomaly that a forcing, added to the tendency, brings about.

    Parameters
    ----------
    model
        A linear model.
    forcing
        A Dataset, a DataArray or a mapping from variables to numbers or DataArrays, in the data's
        units per unit of its time. Variables left out and NaN count as zero. It may have a `time`
        dimension at the data's step; each value then holds until the next time.
    start
        For a seasonal model, the month in which a steady response is taken, or in which a forcing
        without time stamps begins; or that step of the cycle, from 1.

    Returns
    -------
    The data's variables: the equilibrium of a steady forcing, or else the response on the
    forcing's times, from rest. The attribute `captured` is the share of the forcing's variance
    that lies in the model's modes; the rest has no effect.
    """
    linear, encoding = LinearSteps(model, start), model.encoding
    given = _as_dataset(model, forcing, "forcing")
    states, captured = _project(model, _without_rate_units(model, given))
    if "time" not in given.dims:
        result = encoding.maps(states @ _steady_gain(linear).T, ["time"], linear.coords)
        return result.isel(time=0).assign_attrs(captured=captured)

    if "time" in given.coords:
        clock = Clock.of(given["time"], encoding.clock)
        ticks = clock.ticks(given["time"].values)
        if (np.diff(ticks) != 1).any():
            gap = given["time"].values[np.argmax(np.diff(ticks) != 1)]
            raise DataError(f"The forcing has a gap after {gap}. Give it at every step of {clock}.")
        linear.phase = encoding.season.phase(clock, ticks[:1])[0]
    pushes, response = _pushes(linear), np.zeros((len(states), linear.width))
    for step, force in enumerate(states[:-1]):
        response[step + 1] = (
            linear.matrix(step) @ response[step] + pushes[linear.place(step)] @ force
        )
    coords = {"time": given["time"].variable} if "time" in given.coords else {}
    result = encoding.maps(response[:, : linear.size], ["time"], coords)
    return result.assign_attrs(captured=captured)


def required_forcing(model: Model, response: Any, *, start: int = 1) -> xr.Dataset:
    """The steady forcing, in the data's units per unit of time, that holds an anomaly in place.

    `response` is given as `forced_response` takes a steady forcing, which this function undoes.
    The attribute `captured` is the share of its variance that the model's modes can make.
    """
    linear, given = LinearSteps(model, start), _as_dataset(model, response, "response")
    if "time" in given.dims:
        raise DataError("The response varies in time. Select one time, or take a mean.")
    states, captured = _project(model, given)
    force = np.linalg.solve(_steady_gain(linear), states.T).T
    result = model.encoding.maps(force, ["time"], linear.coords).isel(time=0)
    for array in result.data_vars.values():
        units, unit = array.attrs.get("units"), model.encoding.clock.unit
        array.attrs = {"units": f"{units}/{unit}"} if units and unit else {}
    return result.assign_attrs(captured=captured)


def _pushes(linear: LinearSteps) -> list[Array]:
    """For each step of the cycle, (width, size): what a forcing held during it has added."""
    size = linear.size
    if linear.width > size:
        # With delays there is no B to say what happens within a step.
        return [np.eye(linear.width, size) * linear.duration] * linear.cycle
    pushes = []
    for step in range(linear.cycle):
        joined = np.block([[linear.rates(step), np.eye(size)], [np.zeros((size, 2 * size))]])
        pushes.append(scipy.linalg.expm(joined)[:size, size:] * linear.duration)
    return pushes


def _steady_gain(linear: LinearSteps) -> Array:
    """Shape (size, size): from a steady forcing to the response that repeats every cycle."""
    pushes = _pushes(linear)
    if linear.leading_rate() >= 0:
        cause = "has a mode that doesn't decay, so a steady forcing has no equilibrium"
        raise refusal(linear.model, cause, "Give `forced_response` a forcing along `time`")
    product, gain = np.eye(linear.width), np.zeros((linear.width, linear.size))
    for step in range(linear.cycle):
        product = linear.matrix(step) @ product
        gain = linear.matrix(step) @ gain + pushes[step]
    return np.linalg.solve(np.eye(linear.width) - product, gain)[: linear.size]


def _as_dataset(model: Model, given: Any, what: str) -> xr.Dataset:
    names = list(model.encoding.layout.columns)
    if isinstance(given, xr.DataArray):
        given = {names[0] if len(names) == 1 else given.name: given}
    if not isinstance(given, Mapping) or not given or not set(given) <= set(names):
        found = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
        raise DataError(
            f"The {what} holds {found}. Give a Dataset or a dict of any of the modelled "
            f"variables: {', '.join(names)}."
        )
    for name, value in given.items():
        numeric = np.asarray(value).dtype.kind in "biuf" and not np.isinf(value).any()
        if not numeric or (np.ndim(value) and not isinstance(value, xr.DataArray)):
            raise DataError(f"The {what} of {name!r} must be a finite number or DataArray.")
    return given if isinstance(given, xr.Dataset) else xr.Dataset(given)


def _without_rate_units(model: Model, given: xr.Dataset) -> xr.Dataset:
    """Take "per month" off the units if time is in months, so that the rest can be checked."""
    unit, given = model.encoding.clock.unit, given.copy()
    spellings = [unit, *(short for short, full in UNITS.items() if full == UNITS.get(unit, unit))]
    word = "(" + "|".join(map(re.escape, spellings)) + ")"
    for array in given.data_vars.values():
        if unit and "units" in array.attrs:
            array.attrs["units"] = re.sub(
                rf"\s*(/|\bper )\s*{word}$|\s+{word}\^?-1$", "", str(array.attrs["units"])
            )
    return given


def _project(model: Model, given: xr.Dataset) -> tuple[Array, float]:
    """The states (times, size) of some maps, and the share of their variance in those states."""
    layout, basis = model.encoding.layout, model.encoding.basis
    values = np.zeros((given.sizes.get("time", 1), layout.cells))
    for variable in layout.variables:
        if variable.name in given:
            uniform = set(given[variable.name].dims) <= {"time"}
            array = given[variable.name] if uniform else layout.aligned(given, variable)
            values[:, layout.columns[variable.name]] = array.values.reshape(
                -1, 1 if uniform else variable.cells
            )
    states = basis.project(values)[:, : model.dynamics.size]
    whole = np.nansum((values * basis.weights) ** 2)
    captured = float(np.sum(states**2) / whole) if whole else 1.0
    return states, captured
