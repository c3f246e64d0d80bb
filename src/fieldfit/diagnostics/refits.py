"""A model's kind of equations, fitted again to other samples or with other settings."""

import itertools

from fieldfit.errors import DataError
from fieldfit.fitting import refit
from fieldfit.methods.linear import Linear
from fieldfit.methods.samples import Samples
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array


def linear_rates(model: Model, samples: Samples, size: int, lag: int) -> Array | None:
    """B (size, size) per step, as `Linear` finds it with these settings; None if none is real."""
    try:
        equation = refit(_linear(model, size, lag), samples).equation()
    except DataError:
        return None
    right = equation.right
    return right.jacobian(right.origin)[:, :size] if equation.left == "tendency" else None


def _linear(model: Model, size: int, lag: int) -> Linear:
    constant = getattr(model.method, "constant", model.samples.input_count > 0)
    return Linear(model.samples.modes_setting(size), lag, constant)


def settings_with_real_rates(model: Model) -> str:
    """The nearest settings of `Linear` that are found, by fitting them, to have a real B."""
    samples, size, lag = model.samples, model.dynamics.size, getattr(model.method, "lag", 1)
    other_lags = [(size, other) for other in [*range(lag - 1, 0, -1), *range(lag + 1, lag + 4)]]
    fewer_modes = [(fewer, lag) for fewer in range(size - 1, 0, -1)[:40] if samples.reduced]
    working = []
    for tries in (other_lags, fewer_modes):
        real = (pair for pair in tries if linear_rates(model, samples, *pair) is not None)
        working += [f"ff.{_linear(model, *pair)}" for pair in itertools.islice(real, 1)]
    if not working:
        return "No nearby lag has one either: use `propagator`, or data with a shorter step"
    part = "these data" if model.training.count == len(samples) else "the end of these data"
    return f"On {part}, {' or '.join(working)} has one"
