"""What the diagnostics share: the states to work on, labels, and refusals."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fieldfit.errors import DataError
from fieldfit.excerpts import sampled
from fieldfit.launch import history_needed
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.methods.samples import Samples
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array

FIT_LINEAR = "Fit ff.Linear() for this diagnostic"
FIT_POLYNOMIAL = "Fit ff.Polynomial() for this diagnostic"


def samples_of(model: Model, data: Any) -> Samples:
    """The states of `data`, or an excerpt; without data, those that the model kept."""
    if data is None:
        return model.samples
    return Samples(**sampled(model.encoding, model.encoding.record(data)).samples.fields)


def names_and_scales(model: Model, inputs: bool = False) -> tuple[list[str], Array]:
    """The model's states, and its inputs if asked, each with its unit in the user's units."""
    encoding, size = model.encoding, model.dynamics.size
    names, scales = encoding.state_names[:size], encoding.state_scales[:size]
    if not inputs:
        return names, scales
    return names + encoding.input_layout.labels(), np.r_[scales, 1 / encoding.input_basis.weights]


def timed(model: Model, dims: Any, values: Any, form: str = "{}") -> tuple[Any, Any, Any]:
    """A variable whose `units` are the data's time unit, put into `form`."""
    unit = model.encoding.clock.unit
    return dims, values, {"units": form.format(unit)} if unit else {}


def time_in_words(model: Model, length: float) -> str:
    """A length of the data's time, to three digits and with its unit."""
    clock, rounded = model.encoding.clock, float(f"{length:.3g}")
    unit = clock.unit or ("steps" if clock.step == 1 else "time units")
    return f"{rounded:g} {unit.removesuffix('s') if rounded == 1 and len(unit) > 3 else unit}"


def refusal(model: Model, cause: str, remedy: str) -> DataError:
    """The error for a model that a diagnostic doesn't apply to."""
    return DataError(f"This {type(model.method).__name__} model {cause}. {remedy}.")


def with_feedback(model: Model, remedy: str = FIT_POLYNOMIAL) -> Flow | DelayMap:
    """The dynamics, which must be equations in the model's own states."""
    if not isinstance(model.dynamics, Flow | DelayMap):
        raise refusal(model, "has no equations in its own past states", remedy)
    return model.dynamics


def delays(dynamics: Flow | DelayMap) -> int:
    """How many past samples of the states the dynamics remember."""
    return dynamics.memory if isinstance(dynamics, DelayMap) else 1


def remembered(dynamics: Flow | DelayMap, samples: Samples, at: Array) -> Array:
    """As `dynamics.start`, but with the samples as they are, unfiltered."""
    if isinstance(dynamics, DelayMap):
        return dynamics.start(samples, at)
    return np.hstack([samples.states[at, : dynamics.size], samples.inputs[at]])


def whole_steps(model: Model, name: str, values: Any) -> Array:
    """One or several counts of steps, each a lead that the model can reach."""
    steps, stride = np.atleast_1d(values), model.dynamics.stride
    if steps.ndim != 1 or not steps.size or steps.dtype.kind not in "iu" or steps.min() < 1:
        raise DataError(f"{name}={values!r}: give whole numbers of steps, at least 1.")
    if (steps % stride).any():
        raise DataError(
            f"G has a Nyquist mode, so this model moves only in whole lags of {stride} steps, not "
            f"{steps[steps % stride > 0][0]}. Ask for multiples of {stride}, or fit with lag=1."
        )
    return steps


def held_inputs(model: Model, inputs: Mapping[str, float] | None) -> Array:
    """Scaled inputs: those named at their given values, and the others at their training means."""
    encoding = model.encoding
    names, basis = encoding.input_layout.labels(), encoding.input_basis
    held = np.zeros(len(names))
    for name, value in (inputs or {}).items():
        if name not in names or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise DataError(
                f"inputs has {name!r}: {value!r}. Give a number for any of the model's inputs "
                f"({', '.join(names) or 'it has none'})."
            )
        index = names.index(name)
        held[index] = encoding.zero[encoding.basis.size + index] + value * basis.weights[index]
    return held


def phases_after(model: Model, phase: Array, steps: int) -> Array:
    """Shape (*phase.shape, steps): the place in the cycle after each of the model's next steps."""
    ahead = model.dynamics.stride * np.arange(1, steps + 1) / (model.samples.period or np.inf)
    return (np.asarray(phase)[..., None] + ahead) % 1


def spread_rows(model: Model, samples: Samples, count: int) -> Array:
    """`count` samples, spread evenly over the record, that the model can start from."""
    rows = samples.rows(history_needed(model.dynamics, samples) - 1)
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]
