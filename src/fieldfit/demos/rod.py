"""The catalytic rod of Zhang et al.: their experiment, and a test on unseen inputs."""

import timeit
import warnings
from functools import partial

import numpy as np
import xarray as xr

from fieldfit.data.write import PathLike
from fieldfit.diagnostics import error_indices
from fieldfit.errors import ExtrapolationWarning
from fieldfit.fitting import fit
from fieldfit.methods.volterra import Volterra
from fieldfit.model import Model
from fieldfit.reporting import maps, plots
from fieldfit.reporting.page import write_page
from fieldfit.reporting.picture import Picture, panels, styled
from fieldfit.systems import catalytic_rod, steps

STEP, DURATION, COOLANT, POLE, SIZE = 0.05, 4, 1.4, 0.6, 4
SIZES = range(3, 10)
TRAINING, TESTING = 3000, 1000
_SETTING = (
    f"a constant input of {COOLANT} from rest, with a step of {STEP} to t = {DURATION} (the paper "
    f"states neither), and Laguerre filters with a = {POLE}"
)


def run(path: PathLike) -> str:
    """Remake the paper's figures 4 to 9, then fit `Volterra()` and run it on unseen inputs."""
    constant = catalytic_rod(np.full(round(DURATION / STEP) + 1, COOLANT), STEP)
    paper = xr.concat([_paper(constant, size) for size in SIZES], "N").assign_coords(N=SIZES)
    ratios = xr.Dataset(
        {
            "time": paper["seconds"][:, 1] / paper["seconds"][:, 0],
            "error": paper["mae"][:, 0] / paper["mae"][:, 1],
        }
    )

    data = catalytic_rod(steps(TRAINING + TESTING, -1, 2, rng=0), STEP, start="ignited")
    training = data.isel(time=slice(TRAINING))
    models = {
        "The paper's settings": Volterra(order=2, size=SIZE, poles=POLE),
        "Volterra(order=1)": Volterra(order=1),
        "Volterra()": Volterra(),
    }
    fitted = {name: fit(training, method, inputs="u") for name, method in models.items()}
    unseen = {name: _errors(model, data, TRAINING) for name, model in fitted.items()}
    with styled():
        pictures = [
            _fields(constant, paper.sel(N=SIZE)),
            _indices(paper.sel(N=SIZE), ratios),
            _unseen(unseen),
        ]
        write_page(fitted["Volterra()"], path, training, None, pictures)

    lines = [
        f"The paper's experiment: {_SETTING}.",
        "It scores the models on the data that they were fitted to.",
        f"  {'N':28}" + "".join(f"{size:6}" for size in SIZES),
        f"  {'error, order 1 over order 2':28}"
        + "".join(f"{r:6.1f}" for r in ratios["error"].values),
        f"  {'time, order 2 over order 1':28}"
        + "".join(f"{r:6.2f}" for r in ratios["time"].values),
        "The paper reports 14 to 32, and at most 1.15.",
        "",
        f"Unseen inputs: the ignited rod under random steps, fitted to {TRAINING:,} samples and "
        f"run freely for {TESTING:,} more.",
        *(f"  {name:22}mean absolute error {float(e['mae']):.2g}" for name, e in unseen.items()),
    ]
    return "\n".join(lines)


def _errors(model: Model, data: xr.Dataset, known: int) -> xr.Dataset:
    """The error indices of a free run after the first `known` samples."""
    run = model.simulate(data.isel(time=slice(known)), inputs=data["u"].values[known:])
    return error_indices(data, run)


def _paper(data: xr.Dataset, size: int) -> xr.Dataset:
    """For each order, the error indices and the seconds that the quickest of five fits took."""
    results = []
    with warnings.catch_warnings():
        # A constant input can't determine the model for other inputs, and none is tried.
        warnings.simplefilter("ignore", ExtrapolationWarning)
        for order in (1, 2):
            method = Volterra(order, size=size, poles=POLE, modes=False, ridge=0)
            fitting = partial(fit, data, method, inputs="u")
            indices = _errors(fitting(), data, 1)
            results.append(indices.assign(seconds=min(timeit.repeat(fitting, number=1, repeat=5))))
    return xr.concat(results, "order").assign_coords(order=["first order", "second order"])


def _fields(data: xr.Dataset, paper: xr.Dataset) -> Picture:
    figure, axes = panels(1, 3, 2.6, sharey=True)
    plots.field(data["temperature"], axes[0], signed=False)
    for ax, error in zip(axes[1:], paper["error"], strict=True):
        plots.field(error, ax, limits=maps.scale(paper["error"][0]), colorbar=ax is axes[2])
    titles = ("The rod (fig. 4)", "First order's error (fig. 5)", "Second order's error (fig. 6)")
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
        ax.label_outer()
    caption = (
        f"Figures 4 to 6 of Zhang et al.: {_SETTING} and N = {SIZE}. The models were fitted to "
        "these same data. We read the paper's traditional method as the first order."
    )
    return Picture("The paper's experiment", caption, figure)


def _indices(paper: xr.Dataset, ratios: xr.Dataset) -> Picture:
    curves = {
        "IAE (fig. 7)": paper["iae"].rename("∫ |e| dz"),
        "ITAE (fig. 8)": paper["itae"].rename("∫ t |e| dt"),
        "Time to fit (fig. 9)": ratios["time"].rename("second order over first"),
        "Mean error (fig. 9)": ratios["error"].rename("first order over second"),
    }
    figure, axes = panels(1, 4, 2.6)
    for ax, (title, values) in zip(axes, curves.items(), strict=True):
        plots.curves(values, ax, key=ax is axes[0])
        ax.set_title(title)
        ax.set_ylim(0, 1.15 * float(values.max()))
    caption = (
        "The paper reports a ratio of errors of 14 to 32, and of times of at most 1.15. The ratio "
        "of errors depends strongly on the step and the duration."
    )
    return Picture("The paper's error indices", caption, figure)


def _unseen(results: dict[str, xr.Dataset]) -> Picture:
    figure, axes = panels(1, len(results), 2.6, sharey=True)
    for ax, (name, indices) in zip(axes, results.items(), strict=True):
        plots.field(indices["error"], ax)
        ax.set_title(f"{name}: {float(indices['mae']):.2g}")
        ax.label_outer()
    caption = (
        f"The errors of free runs over the {TESTING:,} samples that follow the training data, each "
        "on its own scale and under its mean absolute value. The rod is ignited, and its input "
        "takes random steps. The rest of this page is about Volterra()."
    )
    return Picture("On unseen inputs", caption, figure)
