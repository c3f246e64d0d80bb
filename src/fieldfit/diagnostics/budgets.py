"""Which terms matter: their shares of each equation, the energy budget, and a user's own terms."""

from typing import Any

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import (
    FIT_POLYNOMIAL,
    names_and_scales,
    refusal,
    samples_of,
    with_feedback,
)
from fieldfit.diagnostics.linear_steps import LinearSteps, is_linear
from fieldfit.equations import printed_frame
from fieldfit.errors import DataError
from fieldfit.methods.delay_map import DelayMap, map_variables
from fieldfit.methods.samples import Samples
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.terms import Terms, blocks, monomials, term_values

_STANDARD_ERRORS = 3
_PARTS = ["constant", "linear", "quadratic", "higher", "inputs", "noise"]


def tensors(model: Model) -> xr.Dataset:
    """The dense `c`, `B` and `C` of `ds/dt = c + B v + C(v, v)`, in the user's units.

    `v` is the states and then any inputs. The dimensions are `c` (state), `B` (state, source) and
    `C` (state, source, partner), which is symmetric in the last two.
    """
    if _tendency(model).degree > 2:
        raise refusal(model, "has terms above degree 2", "Read `model.coefficients`")
    names, size = names_and_scales(model, inputs=True)[0], model.dynamics.size
    terms = _printed_terms(model, model.samples)[0]
    parts = _dense(terms, model.coefficients.values, len(names))
    dims = ("state", "source", "partner")
    return xr.Dataset(
        {name: (dims[: part.ndim], part) for name, part in zip("cBC", parts, strict=True)},
        {"state": names[:size], "source": names, "partner": names},
    )


def term_shares(model: Model, *, data: Any = None) -> xr.Dataset:
    """How much each printed term adds to each equation, over `data` or the training states.

    Returns
    -------
    On (state, term): the contribution's `mean` and `rms`, in the units of the equation's left
    side, and its `share` of the sum of the equation's r.m.s. values.
    """
    terms, vectors = _printed_terms(model, samples_of(model, data))
    mean, rms = _sizes(terms, vectors)
    coefficients = model.coefficients
    sizes = abs(coefficients) * rms
    share = (sizes / sizes.sum("term")).fillna(0.0)
    return xr.Dataset({"mean": coefficients * mean, "rms": sizes, "share": share})


def energy_budget(model: Model, *, data: Any = None) -> xr.Dataset:
    """The mean sources and sinks of each state's energy, and its transfer between states.

    A state's energy is half its squared departure from its mean over `data`, or over the training
    states. The equations are expanded about that mean. Rates are per unit of the data's time.

    Returns
    -------
    `energy` (state); `budget` (state, part), from the constant, linear, quadratic and higher
    terms, those with inputs, and the noise; `transfer` (state, source), the antisymmetric flow
    from source to state through the quadratic terms; and `created` (state), the rest of the
    quadratic part, which is zero if those terms conserve the summed energy.
    """
    tendency, samples = _tendency(model), samples_of(model, data)
    (names, scales), size = names_and_scales(model), model.dynamics.size
    vectors = np.hstack([samples.states[:, :size], samples.inputs])
    centred = tendency.about(vectors.mean(axis=0))
    vectors -= centred.origin
    moments = sum(
        vectors[rows, :size].T @ term_values(centred.terms, vectors[rows])
        for rows in blocks(len(vectors), len(centred.terms))
    )
    unit = scales[:, None] ** 2 / model.encoding.clock.step
    work = unit * centred.coefficients * moments / len(vectors)
    part = np.array([4 if max(t, default=0) >= size else min(len(t), 3) for t in centred.terms])
    kicks = np.diag(with_feedback(model).noise.covariance.mean(axis=0))
    if is_linear(model.dynamics):
        # A kick at the end of a step is what is left of the noise that entered during it.
        kicks = np.diag(LinearSteps(model).white_noise())
    budget = np.column_stack([work @ (part[:, None] == np.arange(5)), unit[:, 0] * kicks / 2])

    pairs = _dense(centred.terms, work * (part == 2), vectors.shape[1])[2].sum(axis=2)[:, :size]
    # Of all the ways to share out a triad's gains between its pairs, this one moves the least.
    transfer = 2 / 3 * (pairs - pairs.T)
    return xr.Dataset(
        {
            "energy": ("state", scales**2 * vectors[:, :size].var(axis=0) / 2),
            "budget": (("state", "part"), budget),
            "transfer": (("state", "source"), transfer),
            "created": ("state", budget[:, 2] - transfer.sum(axis=1)),
        },
        {"state": names, "source": names, "part": _PARTS},
    )


def compare_terms(
    model: Model,
    *,
    c: Any = None,
    B: Any = None,
    C: Any = None,
    tolerance: float = 0.01,
    data: Any = None,
) -> xr.Dataset:
    """Say which terms of your own `ds/dt = c + B v + C(v, v)` the data disagree with.

    Parameters
    ----------
    model
        A model with differential equations.
    c, B, C
        Shaped as `tensors` gives them; columns for inputs may be left off. C needn't be
        symmetric. One that is left out is zero.
    tolerance
        The least `effect` that counts as a disagreement.
    data
        The states on which effects are measured; by default the end of the training data.

    Returns
    -------
    On (state, term): the coefficients `given` and `fitted`; the `standard_error`, if the model
    has them; the `effect`, which is the r.m.s. of the difference in that term over the r.m.s.
    tendency; and the `verdict` on the given term. That is "agrees" unless the effect exceeds the
    tolerance and the difference three standard errors; then it is "missing", "spurious",
    "wrong sign", "too strong" or "too weak".
    """
    _tendency(model)  # refuses a map
    names, size = names_and_scales(model, inputs=True)[0], model.dynamics.size
    own, vectors = _printed_terms(model, samples_of(model, data))
    terms = tuple(dict.fromkeys(monomials(len(names), 2) + own))
    column = {term: index for index, term in enumerate(terms)}
    given, fitted, errors = np.zeros((3, size, len(terms)))
    for degree, (name, tensor) in enumerate({"c": c, "B": B, "C": C}.items()):
        if tensor is not None:
            values = _checked(name, tensor, degree, names, size)
            for index in np.ndindex(values.shape[1:]):
                given[:, column[tuple(sorted(index))]] += values[:, *index]
    places, known = [column[term] for term in own], model.standard_errors
    fitted[:, places] = model.coefficients.values
    errors[:, places] = 0.0 if known is None else known.values

    tendencies = Expansion(terms, fitted, np.zeros(len(names)))(vectors)
    scale = np.sqrt(np.mean(tendencies**2, axis=0)).clip(1e-300)[:, None]
    difference = np.abs(given - fitted)
    effect = difference * _sizes(terms, vectors)[1] / scale
    cases = {
        "agrees": (effect <= tolerance) | (difference <= _STANDARD_ERRORS * errors),
        "missing": given == 0,
        "spurious": (np.abs(fitted) <= _STANDARD_ERRORS * errors)
        | (np.abs(fitted) * effect <= tolerance * difference),
        "wrong sign": given * fitted < 0,
        "too strong": np.abs(given) > np.abs(fitted),
    }
    table = {"given": given, "fitted": fitted, "standard_error": errors, "effect": effect}
    table["verdict"] = np.select(list(cases.values()), list(cases), "too weak")
    if known is None:
        del table["standard_error"]
    return xr.Dataset(
        {name: (("state", "term"), values) for name, values in table.items()},
        {"state": names[:size], "term": ["*".join(names[v] for v in t) or "1" for t in terms]},
    )


def _tendency(model: Model) -> Expansion:
    equation = with_feedback(model).equation()
    if equation.left != "tendency":
        if hasattr(model.dynamics, "has_tendency"):
            LinearSteps(model).rates()  # refuses, and names settings that give a real B
        raise refusal(model, "is a map, with no differential equations", FIT_POLYNOMIAL)
    return equation.right


def _printed_terms(model: Model, samples: Samples) -> tuple[Terms, Array]:
    """The terms of `model.coefficients`, and their variables (rows, variables) in its units."""
    dynamics = with_feedback(model)
    equation, size = dynamics.equation(), dynamics.size
    if isinstance(dynamics, DelayMap) and equation.left == "value":
        rows = samples.rows(dynamics.window)
        lags = dynamics.memory, dynamics.input_memory, dynamics.harmonics
        vectors = map_variables(samples.leading(size), rows, *lags)
    else:
        vectors = np.hstack([samples.states[:, :size], samples.inputs])
    origin, scales = printed_frame(equation, model.encoding)
    terms = equation.right.about(origin).terms
    if len(terms) < model.coefficients.sizes["term"]:
        terms = ((), *terms)
    return terms, (vectors - origin) * scales


def _sizes(terms: Terms, vectors: Array) -> tuple[Array, Array]:
    """The mean and the r.m.s. of each term."""
    sums = np.zeros((2, len(terms)))
    for rows in blocks(len(vectors), len(terms)):
        values = term_values(terms, vectors[rows])
        sums += values.sum(axis=0), np.sum(values**2, axis=0)
    return sums[0] / len(vectors), np.sqrt(sums[1] / len(vectors))


def _dense(terms: Terms, coefficients: Array, variables: int) -> list[Array]:
    """The symmetric tensors of degrees 0, 1 and 2."""
    parts = [np.zeros((len(coefficients), *[variables] * degree)) for degree in range(3)]
    for term, column in zip(terms, coefficients.T, strict=True):
        for index in (term, term[::-1]) if len(term) <= 2 else ():
            parts[len(term)].T[index] += column / 2
    return parts


def _checked(name: str, tensor: Any, degree: int, names: list[str], size: int) -> Array:
    """A user's tensor as an array, in the model's order if it is labelled."""
    if isinstance(tensor, xr.DataArray):
        if set(tensor.dims) <= {"state", "source", "partner"}:
            tensor = tensor.transpose("state", "source", "partner", missing_dims="ignore")
        for dim, index in tensor.indexes.items():
            if set(index) == set(names[: len(index)]):
                tensor = tensor.sel({dim: names[: len(index)]})
    values = np.asarray(tensor)
    shapes = [(size, *[count] * degree) for count in (size, len(names))]
    if (
        values.shape not in shapes
        or values.dtype.kind not in "iuf"
        or not np.isfinite(values).all()
    ):
        raise DataError(
            f"{name} has shape {values.shape} and type {values.dtype}. Give finite numbers of "
            f"shape {shapes[0]}, in the order {', '.join(names[:size])}."
        )
    return values
