"""Pictures of what a model says about its system."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from fieldfit import diagnostics
from fieldfit.diagnostics.common import names_and_scales, spread_rows
from fieldfit.diagnostics.long_run import free_run
from fieldfit.model import Model
from fieldfit.reporting import maps, plots
from fieldfit.reporting.choices import shown_variables
from fieldfit.reporting.labels import COLOURS, INK, plain, span
from fieldfit.reporting.picture import Picture, map_panels, panels
from fieldfit.reporting.text import Findings

_SHOWN, _MOST_BARS, _LONGEST_PATH = 3, 8, 4000


def structure(findings: Findings) -> Iterator[Picture]:
    """Those that apply to the model."""
    model = findings.model
    if findings.patterns is not None and model.encoding.layout.cells > 1:
        yield _patterns(model, findings.patterns)
    if model.encoding.reduced and shown_variables(model)[0].cells > 1:
        yield _modes(model)
    if findings.has_feedback:
        yield _terms(model)
    if findings.is_stable and findings.long_run is not None:
        if findings.has_feedback and findings.patterns is None and model.dynamics.size > 1:
            yield _attractor(model)
        yield _statistics(model, findings.long_run)


def _patterns(model: Model, patterns: xr.Dataset) -> Picture:
    variable, count = shown_variables(model)[0], min(_SHOWN, patterns.sizes["mode"])
    patterns, where = patterns.isel(mode=slice(count)), ""
    if variable.cells > 1:
        values, where = maps.plane(patterns[variable.name], stacked=2)
        figure, axes = map_panels(values[0, 0], count, 1 + bool(values[:, 1].fillna(0).any()))
    else:
        scalars = [v.name for v in shown_variables(model)]
        basis, columns = model.encoding.basis, model.encoding.layout.columns
        spread = np.sqrt(basis.variances @ basis.maps**2 + basis.remainder**2)
        values = xr.DataArray(
            np.stack([patterns[name].values / spread[columns[name]][0] for name in scalars], -1),
            {"variable": scalars},
            ("mode", "part", "variable"),
            "standard deviations",
        )
        figure, axes = panels(
            1 + bool(values[:, 1].any()), count, 0.8 + 0.19 * min(len(scalars), _MOST_BARS)
        )
    unit = model.encoding.clock.unit
    for position, ax in enumerate(axes):
        part, mode = divmod(position, count)
        period, lifetime = (patterns[name].values[mode] for name in ("period", "e_folding"))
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
        turning = f"period {span(period, unit)}" if np.isfinite(period) else "no oscillation"
        change = f"e-folding {'time' if lifetime > 0 else 'growth'} {span(abs(lifetime), unit)}"
        ax.set_title(
            "A quarter of a period later"
            if part
            else plain(f"{mode + 1}: {turning}") + f"\n{plain(change)}"
        )
    caption = (
        "The least damped principal oscillation patterns, at their usual strength in the data."
    )
    if getattr(model.dynamics, "harmonics", 0):
        caption += " They change with the season, and are shown as its cycle begins."
    return Picture("Patterns and their periods", caption + where, figure)


def _modes(model: Model) -> Picture:
    basis, count = model.encoding.basis, min(_SHOWN, model.dynamics.size)
    values, where = maps.plane(model.modes[shown_variables(model)[0].name], stacked=1)
    shares = basis.variances / (basis.variances.sum() + basis.lost_variance)
    figure, axes = map_panels(values[0], count)
    for number, ax in enumerate(axes):
        plots.field(values[number], ax)
        ax.set_title(f"mode{number + 1}: {100 * shares[number]:.3g}% of the variance")
    caption = "The anomaly that one unit of each of the equations' leading variables stands for."
    return Picture("Modes", caption + where, figure)


def _terms(model: Model) -> Picture:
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
    return Picture("The leading terms", caption, figure)


def _attractor(model: Model) -> Picture:
    samples, (names, scales) = model.samples, names_and_scales(model)
    part = max(samples.stretches, key=lambda part: part.stop - part.start)
    observed, at = samples.states[part][-_LONGEST_PATH:], spread_rows(model, samples, 1)
    paths = {"Data": observed}
    for members, title in enumerate(("Model", "Model with noise")):
        paths[title] = free_run(model, samples, at, len(observed), members, 0)[0]
    units = {v.name: v.attrs for v in model.encoding.layout.variables}
    figure, axes = panels(1, 3, 3.1, sharex=True, sharey=True)
    for ax, (title, path) in zip(axes, paths.items(), strict=True):
        across, up = (
            xr.DataArray(
                (path[:, k] - model.encoding.zero[k]) * scales[k],
                name=names[k],
                attrs=units.get(names[k]),
            )
            for k in (0, min(2, len(names) - 1))
        )
        plots.attractor(across, up, ax, INK if title == "Data" else COLOURS[0])
        ax.set_title(title)
        ax.label_outer()
    caption = f"{len(observed):,} steps of the training data, and free runs of the same length."
    return Picture("The attractor", caption, figure)


def _statistics(model: Model, found: xr.Dataset) -> Picture:
    found = found.isel(state=slice(_SHOWN))
    # A run without noise that dies away has no statistics worth drawing.
    alive = found["std"].sel(source="model").values > 0.3 * found["std"].sel(source="data").values
    found = found if alive.any() else found.drop_sel(source="model")
    count = found.sizes["state"]
    units = {v.name: v.attrs for v in model.encoding.layout.variables}
    figure, axes = panels(2, count, 2.3) if count > 1 else panels(1, 2, 2.9)
    for number, name in enumerate(found["state"].values.tolist()):
        own = found.isel(state=number)
        plots.spectrum(own["spectrum"], axes[number], key=not number)
        value = own["value"].rename(name + " anomaly" * model.encoding.season.removed)
        density = own["density"].rename("probability density")
        plots.curves(
            density, axes[count + number], x=value.assign_attrs(units.get(name, {})), key=False
        )
        axes[number].set_title(plain(name, 40))
    caption = "Spectra and distributions of the training data, and of long free runs."
    return Picture("Long runs against the data", caption, figure)
