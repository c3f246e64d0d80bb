"""A model's equations in the user's variables and units."""

import numpy as np
import xarray as xr

from fieldfit.encoding import Encoding
from fieldfit.methods.interface import Equation, Symbol
from fieldfit.numerics.arrays import Array

_POWERS = {"input": 1, "filter": 1, "square": 2, "cube": 3}


def printed_frame(equation: Equation, encoding: Encoding) -> tuple[Array, Array]:
    """For each of the equation's variables: where the user's is zero, and the size of one unit."""
    zero, size = encoding.zero, encoding.basis.size
    # Harmonics have no units, and they and filters keep their origin.
    origin, scales = equation.right.origin.copy(), np.ones(len(equation.symbols))
    for position, (kind, number, _) in enumerate(equation.symbols):
        if kind == "state":
            origin[position], scales[position] = zero[number], encoding.state_scales[number]
        if kind == "input":
            origin[position] = zero[size + number]
        if kind in _POWERS:
            scales[position] = encoding.input_basis.weights[number] ** -_POWERS[kind]
    return origin, scales


def coefficient_table(equation: Equation, encoding: Encoding) -> xr.Dataset:
    """`coefficients` (state, term), and their `standard_errors` where those are known."""
    size = len(equation.right.coefficients)
    zero, state_scales = encoding.zero, encoding.state_scales
    origin, scales = printed_frame(equation, encoding)
    right = equation.right.about(origin)
    terms, coefficients = right.terms, right.coefficients.copy()
    errors = equation.errors if right is equation.right else None
    if equation.left == "value" and zero[:size].any():
        if () not in terms:
            terms, coefficients, errors = ((), *terms), np.pad(coefficients, ((0, 0), (1, 0))), None
        coefficients[:, terms.index(())] -= zero[:size]

    per = encoding.clock.step if equation.left == "tendency" else 1.0
    term_scales = np.array([np.prod(scales[list(term)]) for term in terms])
    factor = state_scales[:size, None] / term_scales / per
    names = _symbol_names(equation.symbols, encoding)
    table = {"coefficients": coefficients} | ({} if errors is None else {"standard_errors": errors})
    return xr.Dataset(
        {name: (("state", "term"), values * factor) for name, values in table.items()},
        {
            "state": encoding.state_names[:size],
            "term": ["*".join(names[v] for v in term) or "1" for term in terms],
        },
    )


def format_equations(coefficients: xr.DataArray, left: str, digits: int) -> str:
    """One line a state, without the terms that are exactly zero."""
    lines = []
    for state, row in zip(coefficients["state"].values, coefficients.values, strict=True):
        side = f"d{state}/dt" if left == "tendency" else f"{state}[t]"
        lines.append(f"{side} = {_sum(row, coefficients['term'].values, digits)}")
    return "\n".join(lines)


def _sum(row: Array, terms: Array, digits: int) -> str:
    text = ""
    for value, term in zip(row, terms, strict=True):
        if value:
            sign = (" - " if value < 0 else " + ") if text else "-" * int(value < 0)
            text += f"{sign}{abs(value):.{digits}g}" + ("" if term == "1" else f" {term}")
    return text or "0"


def _symbol_names(symbols: tuple[Symbol, ...], encoding: Encoding) -> list[str]:
    states, inputs = encoding.state_names, encoding.input_layout.labels()
    names = []
    for kind, number, lag in symbols:
        if kind == "filter":
            names.append(f"L{lag + 1}({inputs[number]})")
        elif kind in ("square", "cube"):
            mean = -encoding.zero[len(states) + number] / encoding.input_basis.weights[number]
            names.append(f"L{lag + 1}(({inputs[number]}{-mean:+.6g})^{_POWERS[kind]})")
        elif kind in ("cos", "sin"):
            names.append(f"{kind}({number if number > 1 else ''}season)")
        else:
            name = (states if kind == "state" else inputs)[number]
            names.append(f"{name}[t-{lag}]" if lag else name)
    return names
