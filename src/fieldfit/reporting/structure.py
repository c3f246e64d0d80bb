"""Pictures of what a model says about its system."""

import numpy as np
import xarray as xr

from fieldfit import diagnostics
from fieldfit.diagnostics.common import names_and_scales, spread_rows, time_in_words
from fieldfit.diagnostics.linear_steps import is_linear
from fieldfit.diagnostics.long_run import free_run
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.reporting import maps, plots
from fieldfit.reporting.choices import shown_variables, units_of
from fieldfit.reporting.labels import COLOURS, INK, plain
from fieldfit.reporting.picture import Drawn, map_panels, panels
from fieldfit.reporting.text import Findings

_SHOWN, _MOST_BARS, _LONGEST_PATH = 3, 8, 4000


def patterns(findings: Findings) -> Drawn:
    """A linear model's least damped modes: maps of a field, or bars for separate variables."""
    model, found = findings.model, findings.patterns
    if found is None or model.encoding.layout.cells == 1:
        return None
    variable, count = shown_variables(model)[0], min(_SHOWN, found.sizes["mode"])
    found, where = found.isel(mode=slice(count)), ""
    if variable.cells > 1:
        values, where = maps.plane(found[variable.name], stacked=2)
        figure, axes = map_panels(values[0, 0], count, 1 + bool(values[:, 1].fillna(0).any()))
    else:
        values = _standardised(model, found)
        height = 0.8 + 0.19 * min(values.sizes["variable"], _MOST_BARS)
        figure, axes = panels(1 + bool(values[:, 1].any()), count, height)
    for position, ax in enumerate(axes):
        part, mode = divmod(position, count)
        if part and not values[mode, 1].fillna(0).any():
            ax.remove()
            continue
        # A mode runs through its real part, and then minus its imaginary part.
        shown = values[mode, part].copy(data=values.values[mode, part] * (1 - 2 * part))
        limits = maps.scale(values[mode])
        if variable.cells > 1:
            plots.field(shown, ax, limits=limits)
        else:
            plots.bars(shown[np.argsort(-(values.values[mode] ** 2).sum(axis=0))[:_MOST_BARS]], ax)
            ax.set_xlim(*np.multiply(limits, 1.1))
        ax.set_title("A quarter of a period later" if part else _pace(model, found.isel(mode=mode)))
    caption = (
        "The least damped principal oscillation patterns, at their usual strength in the data."
    )
    if getattr(model.dynamics, "harmonics", 0):
        caption += " They change with the season, and are shown as its cycle begins."
    return caption + where, figure


def _standardised(model: Model, found: xr.Dataset) -> xr.DataArray:
    """Patterns (mode, part, variable) of single-valued variables, on a common scale."""
    names = [variable.name for variable in shown_variables(model)]
    basis, columns = model.encoding.basis, model.encoding.layout.columns
    spread = np.sqrt(basis.variances @ basis.maps**2 + basis.remainder**2)
    values = np.stack([found[name].values / spread[columns[name]][0] for name in names], -1)
    dims = "mode", "part", "variable"
    return xr.DataArray(values, {"variable": names}, dims, "standard deviations")


def _pace(model: Model, pattern: xr.Dataset) -> str:
    period, lifetime = float(pattern["period"]), float(pattern["e_folding"])
    turning = f"period {time_in_words(model, period)}" if period < np.inf else "no oscillation"
    kind = "time" if lifetime > 0 else "growth"
    change = f"e-folding {kind} {time_in_words(model, abs(lifetime))}"
    return f"{int(pattern['mode'])}: {plain(turning)}\n{plain(change)}"


def modes(findings: Findings) -> Drawn:
    """The leading EOFs of a field."""
    model = findings.model
    if not model.encoding.reduced or shown_variables(model)[0].cells == 1:
        return None
    basis, count = model.encoding.basis, min(_SHOWN, model.dynamics.size)
    values, where = maps.plane(model.modes[shown_variables(model)[0].name], stacked=1)
    shares = basis.variances / (basis.variances.sum() + basis.lost_variance)
    figure, axes = map_panels(values[0], count)
    for number, ax in enumerate(axes):
        plots.field(values[number], ax)
        ax.set_title(f"mode{number + 1}: {100 * shares[number]:.3g}% of the variance")
    caption = "The anomaly that one unit of each of the equations' leading variables stands for."
    return caption + where, figure


def terms(findings: Findings) -> Drawn:
    """The largest terms of the first equations."""
    if not findings.has_feedback:
        return None
    model = findings.model
    coefficients, shares = model.coefficients, diagnostics.term_shares(model)["share"]
    signed = shares.copy(data=100 * shares.values * np.sign(coefficients.values))
    signed = signed.rename("share of the equation").assign_attrs(units="%")[:_SHOWN]
    counts = np.count_nonzero(signed.values, axis=1).clip(1, _MOST_BARS)
    figure, axes = panels(1, len(signed), 0.9 + 0.22 * counts.max())
    for ax, row, count in zip(axes, signed, counts, strict=True):
        plots.bars(row[np.argsort(-np.abs(row.values))[:count]], ax)
        ax.set_ylim(counts.max() - 0.4, -0.6)
        ax.set_title(plain(row["state"].item(), 24))
    caption = "In the first equations: each term's root mean square, with its coefficient's sign."
    return caption, figure


def attractor(findings: Findings) -> Drawn:
    """The paths of the data and of a nonlinear model's free runs."""
    model = findings.model
    applies = findings.is_stable and not model.samples.input_count and model.dynamics.size > 1
    if not applies or is_linear(model.dynamics):
        return None
    samples, (names, scales) = model.samples, names_and_scales(model)
    part = max(samples.stretches, key=lambda part: part.stop - part.start)
    observed, at = samples.states[part][-_LONGEST_PATH:], spread_rows(model, samples, 1)
    paths = {"Data": observed}
    for members, title in enumerate(("Model", "Model with noise")):
        paths[title] = free_run(model, samples, at, len(observed), members, 0)[0]
    figure, axes = panels(1, 3, 3.1, sharex=True, sharey=True)
    for ax, (title, path) in zip(axes, paths.items(), strict=True):
        values = (path[:, : len(names)] - model.encoding.zero[: len(names)]) * scales
        across, up = (_named(model, values[:, k], names[k]) for k in (0, min(2, len(names) - 1)))
        plots.attractor(across, up, ax, INK if title == "Data" else COLOURS[0])
        ax.set_title(title)
        ax.label_outer()
    caption = f"{len(observed):,} steps of the training data, and free runs of the same length."
    return caption, figure


def statistics(findings: Findings) -> Drawn:
    """The spectra and distributions of the data and of free runs."""
    if not findings.is_stable or findings.long_run is None:
        return None
    found = findings.long_run.isel(state=slice(_SHOWN))
    # A run without noise that dies away has no statistics worth drawing.
    alive = found["std"].sel(source="model").values > 0.3 * found["std"].sel(source="data").values
    found = found if alive.any() else found.drop_sel(source="model")
    count = found.sizes["state"]
    figure, axes = panels(2, count, 2.3) if count > 1 else panels(1, 2, 2.9)
    for number, name in enumerate(found["state"].values.tolist()):
        own = found.isel(state=number)
        plots.spectrum(own["spectrum"], axes[number], key=not number)
        value = _named(findings.model, own["value"].values, name)
        density = own["density"].rename("probability density")
        plots.curves(density, axes[count + number], x=value, key=False)
        axes[number].set_title(plain(name, 40))
    caption = "Spectra and distributions of the training data, and of long free runs."
    return caption, figure


def _named(model: Model, values: Array, state: str) -> xr.DataArray:
    name = state + " anomaly" * (model.encoding.season.removed and not model.encoding.reduced)
    return xr.DataArray(values, name=name, attrs={"units": units_of(model, state)})
