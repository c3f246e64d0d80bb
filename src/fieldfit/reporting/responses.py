"""Pictures of how a model answers its inputs."""

import numpy as np

from fieldfit import control, diagnostics
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.numerics.arrays import Array
from fieldfit.reporting import maps, plots
from fieldfit.reporting.choices import shown_variables, telling_cell, units_of
from fieldfit.reporting.labels import peak, place, plain
from fieldfit.reporting.picture import Drawn, panels
from fieldfit.reporting.text import Findings

_SHOWN, _MOST_STEPS, _MOST_VALUES = 3, 2000, 2**22
_MEANINGS = {
    "h0": "is the steady field",
    "h1": "weighs the input a time tau earlier",
    "h2": "weighs the product of two such values",
}


def steps(findings: Findings) -> Drawn:
    """The first variables' answers to a step of each of the first inputs."""
    model = findings.model
    if not model.samples.input_count or not findings.is_stable:
        return None
    room = _MOST_VALUES // (model.encoding.layout.cells * model.samples.input_count)
    found = control.step_response(model, max(10, min(model.training.count, _MOST_STEPS, room)))
    variables, count = shown_variables(model)[:_SHOWN], min(_SHOWN, found.sizes["input"])
    figure, axes = panels(len(variables), count, 2.6 if len(variables) == 1 else 1.9)
    for position, ax in enumerate(axes):
        variable = variables[position // count]
        response = found[variable.name][position % count]
        cell = peak(abs(response).max("time"))
        series, where = response.isel(cell), place(response, cell)
        series = series[: _settled(series.values - series.values[-1])]
        source = series["input"].item()
        series.attrs = _per(units_of(model, variable.name), units_of(model, source) or "unit")
        plots.curves(series, ax)
        ax.set_title(plain(f"From {source}" + f", at {where}" * bool(where)))
    caption = "The change after a small step of each input from its mean, per unit of that input."
    return caption, figure


def kernels(findings: Findings) -> Drawn:
    """A Volterra model's kernels, from its first input to its first variable."""
    model = findings.model
    if not isinstance(model.dynamics, VolterraSeries):
        return None
    encoding, variable = model.encoding, shown_variables(model)[0]
    names, cell = encoding.input_layout.labels(), telling_cell(model, variable)
    means = -encoding.zero[-len(names) :] / encoding.input_basis.weights
    found = diagnostics.kernels(model, about=dict(zip(names, means.tolist(), strict=True)))
    if "variable" in found.dims:
        found = found.sel(variable=variable.name)
    found = found.isel(
        {dim: 0 for dim in found.dims if dim not in (*variable.dims, "tau", "tau1", "tau2")}
    )
    lags = slice(_settled(found["h1"].isel(cell.index_by_dim).values))
    found = found.isel(tau=lags, tau1=lags, tau2=lags)
    is_profile = len(variable.dims) == 1 and maps.horizontal(found["h0"]) is None
    shown = {"h0": found["h0"]} if variable.cells > 1 else {}
    shown["h1"] = found["h1"] if is_profile else found["h1"].isel(cell.index_by_dim)
    if found["h2"].isel(cell.index_by_dim).any():
        shown["h2"] = found["h2"].isel(cell.index_by_dim)
    figure, axes = panels(1, len(shown), 2.9)
    for ax, (name, kernel) in zip(axes, shown.items(), strict=True):
        divisors = [units_of(model, names[0]) or "unit", encoding.clock.unit] * int(name[1])
        kernel.attrs = _per(units_of(model, variable.name), *divisors)
        plots.field(kernel, ax, signed=name != "h0")
        at_cell = cell.place and not set(variable.dims) <= set(kernel.dims)
        ax.set_title(plain(f"{name} at {cell.place}" if at_cell else name))
    meanings = "; ".join(f"{name} {_MEANINGS[name]}" for name in shown)
    caption = f"From {names[0]} to {variable.name}, about the inputs' means: {meanings}."
    return caption, figure


def _per(units: str, *divisors: str) -> dict[str, str]:
    """The attributes of a quotient, which has units only if all its parts do."""
    return {"units": "/".join([units, *divisors])} if units and all(divisors) else {}


def _settled(transient: Array) -> int:
    """How many values show all of a transient, and a little of what follows."""
    large = np.abs(transient) > 0.01 * np.abs(transient).max()
    return int(1.3 * np.flatnonzero(large).max(initial=8))
