"""Haupt's experiment: models of 2,000 steps of the Lorenz system, run freely."""

import xarray as xr

from fieldfit.data.write import PathLike
from fieldfit.diagnostics import lyapunov_spectrum
from fieldfit.fitting import fit
from fieldfit.methods.linear import Linear
from fieldfit.methods.polynomial import Polynomial
from fieldfit.reporting import plots
from fieldfit.reporting.labels import COLOURS, INK
from fieldfit.reporting.page import write_page
from fieldfit.reporting.picture import Picture, panels, styled
from fieldfit.systems import lorenz63

STEPS, STEP = 2000, 0.01


def run(path: PathLike) -> str:
    """Remake the paper's figures 2 to 4, with the default polynomial model beside them."""
    data = lorenz63(STEPS, STEP)
    model = fit(data, Polynomial())
    models = {
        "Genetic algorithm (fig. 3)": fit(data, Polynomial(solver="genetic")),
        "Linear model (fig. 4)": fit(data, Linear(modes=False, lag=1)),
        "Polynomial(), the default": model,
    }
    runs = {"Data (fig. 2)": data}
    runs |= {name: each.simulate(data.isel(time=[0]), STEPS - 1) for name, each in models.items()}
    with styled():
        write_page(model, path, data, None, [_attractors(runs)])

    spreads = [f"{'Standard deviation of':28}{'x':>7}{'y':>7}{'z':>7}"]
    for name, series in runs.items():
        spreads.append(f"{name:28}" + "".join(f"{float(series[v].std()):7.2f}" for v in "xyz"))
    exponent = float(lyapunov_spectrum(model)["exponent"][0])
    parts = [
        f"Simulated {STEPS:,} steps of {STEP} of the Lorenz system, fitted three models, and ran "
        "each from the first sample.",
        "\n".join(spreads),
        f"The default model's equations:\n{model.equations()}",
        f"Its leading Lyapunov exponent is {exponent:.3f}; the Lorenz system's is 0.906.",
    ]
    return "\n\n".join(parts)


def _attractors(runs: dict[str, xr.Dataset]) -> Picture:
    figure, axes = panels(2, len(runs), 2.4, sharex=True, sharey="row")
    for column, (name, series) in enumerate(runs.items()):
        # The linear model spirals in x and y, which a view of x and z shows edge on.
        for ax, up in zip(axes[column :: len(runs)], "zy", strict=True):
            plots.attractor(series["x"], series[up], ax, COLOURS[0] if column else INK)
            ax.label_outer()
        axes[column].set_title(name)
    caption = (
        f"Figures 2 to 4 of Haupt (2003): {STEPS:,} steps of {STEP}, and free runs from the first "
        "sample by models fitted to them. The genetic algorithm has this package's settings, not "
        "the paper's. The rest of this page is about the default model."
    )
    return Picture("The paper's experiment", caption, figure)
