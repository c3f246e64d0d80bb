"""How the field answers its inputs about a steady state: in time, in frequency, as matrices."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fieldfit.control.stepper import Outputs, Stepper
from fieldfit.diagnostics.common import held_inputs, timed
from fieldfit.errors import DataError, check_count
from fieldfit.launch import warn_outside
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.results import check_size

if TYPE_CHECKING:
    import control

About = Mapping[str, float] | None


def _matrices(stepper: Stepper, about: About) -> tuple[Array, Array, Array, Array]:
    """A, B, C and D, without the states that no input reaches, such as an offset."""
    _, _, a, b, c, d = stepper.steady(about)
    reached = b.any(axis=1)
    while (further := a[:, reached].any(axis=1) & ~reached).any():
        reached |= further
    return a[reached][:, reached], b[reached], c[:, reached], d


def linearize(model: Model, about: About = None, outputs: Outputs = None) -> "control.StateSpace":
    """The model for small deviations from a steady state, as python-control's discrete system.

    Parameters
    ----------
    model
        Any model that takes inputs.
    about
        The inputs at the steady state, by name. By default they are at their training means.
    outputs
        The cells to give, as for `Stepper`. By default, all.
    """
    try:
        import control
    except ImportError:
        raise ImportError(
            'linearize needs python-control. Install it with: pip install ".[control]" in '
            "fieldfit's folder, or pip install control"
        ) from None
    stepper = Stepper(model, outputs)
    # python-control keeps the dot for itself.
    names = {k: [n.replace(".", "_") for n in getattr(stepper, k)] for k in ("inputs", "outputs")}
    return control.ss(*_matrices(stepper, about), dt=model.encoding.clock.step, **names)


def step_response(
    model: Model, steps: int = 100, size: float | None = None, about: About = None
) -> xr.Dataset:
    """The change in the field, per unit of input, after each input in turn steps at time 0.

    Parameters
    ----------
    model
        Any model that takes inputs.
    steps
        How many samples.
    size
        The step, in the input's units. By default it is vanishingly small.
    about
        The inputs before the step, by name. By default they are at their training means.

    Returns
    -------
    Dimensions `input`, `time`, and then space.
    """
    stepper, encoding = Stepper(model), model.encoding
    count = len(stepper.inputs)
    check_count("steps", steps)
    check_size(encoding, count, steps, 0)
    if size is None:
        a, b, c, d = _matrices(stepper, about)
        values, state = np.empty((count, steps, len(c))), np.zeros_like(b)
        for k in range(steps):
            values[:, k], state = (c @ state + d).T, a @ state + b
    elif size and np.isfinite(size):
        # The last run has no step, and is the one to compare with.
        levels = (
            held_inputs(model, about)
            + size * np.eye(count + 1, count) * encoding.input_basis.weights
        )
        warn_outside(encoding, model.training.input_limits, levels)
        states = np.tile(stepper.steady(about).state, (count + 1, 1))
        phase = np.full((count + 1, steps), model.samples.phase[-1])
        runs = model.dynamics.run(states, np.repeat(levels[:, None], steps, 1), phase)[:, :, 0]
        values = encoding.basis.decode(runs[:-1] - runs[-1]) / size
    else:
        raise DataError(f"size={size!r}: give a finite step other than 0, or leave it out.")
    time = timed(model, "time", np.arange(steps) * encoding.clock.step)
    return _per_input(model, values, "time", time)


def frequency_response(
    model: Model, frequencies: ArrayLike | None = None, about: About = None
) -> xr.Dataset:
    """The complex gain, per unit of input, for small sines about a steady state.

    Parameters
    ----------
    model
        Any model that takes inputs.
    frequencies
        In cycles per unit of the data's time, up to half a cycle a step. By default 100 of them,
        from a cycle in the record's length.
    about
        The inputs at the steady state, by name. By default they are at their training means.

    Returns
    -------
    Dimensions `input`, `frequency`, and then space. `abs` gives the gain, `np.angle` the phase.
    """
    step = model.encoding.clock.step
    if frequencies is None:
        frequencies = np.geomspace(1 / max(model.training.count, 10), 0.5, 100) / step
    wanted = np.ravel(np.asarray(frequencies, float))
    for frequency in wanted[~(np.abs(wanted) * step <= 0.5 + 1e-9)]:
        raise DataError(
            f"Samples {step:g} apart show no frequency of {frequency:g}. Keep to {0.5 / step:g}."
        )
    a, b, c, d = _matrices(Stepper(model), about)
    shifts = np.exp(2j * np.pi * wanted * step)[:, None, None] * np.eye(len(a))
    gains = c @ np.linalg.solve(shifts - a, b[None]) + d
    axis = timed(model, "frequency", wanted, "1/({})")
    return _per_input(model, gains.transpose(2, 0, 1), "frequency", axis)


def _per_input(model: Model, values: Array, dim: str, axis: object) -> xr.Dataset:
    coords = {"input": model.encoding.input_layout.labels(), dim: axis}
    result = model.encoding.layout.label(values, ["input", dim], coords)
    for array in result.data_vars.values():
        array.attrs["units"] = f"{array.attrs.get('units', '')} per unit of input".strip()
    return result
