"""Free runs in windows of a record, and how they change with the coefficients and their starts.

Linearised about a run, a flow and a delay map are the same recurrence:
`ds[k] = A[k] [ds[k-1], ..., ds[k-memory]] + G[k] dW terms[k]`.
"""

from typing import NamedTuple

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.integrate import integrator
from fieldfit.numerics.iterate import iterator
from fieldfit.numerics.terms import term_values

# States are scaled to a size of about 1. A run that gets this far says nothing more.
LOST = 1e3
_TOLERANCE = 1e-7


class Linearised(NamedTuple):
    """The recurrence in each window and step: `transition` A (size, memory * size), `gain` G
    (size, size) and the values of the `terms`."""

    transition: Array
    gain: Array
    terms: Array


def run_windows(model: Expansion, flow: bool, initial: Array, forcing: Array) -> Array:
    """States (windows, steps, size), which are NaN from where a window's run is lost."""
    advance = (
        integrator(model, initial, forcing, False, _TOLERANCE)
        if flow
        else iterator(model, initial, forcing)
    )
    states = np.zeros((*forcing.shape[:2], len(model.coefficients), 1))
    first = 0
    while first < len(states):
        window, step = advance(slice(first, None), states[first:])
        if window < 0:
            break
        states[first + window, step:] = np.nan
        first += window + 1
    kept = np.logical_and.accumulate(np.abs(states).max(axis=(2, 3)) < LOST, axis=1)
    return np.where(kept[..., None], states[..., 0], np.nan)


def linearise(
    model: Expansion, flow: bool, initial: Array, forcing: Array, states: Array
) -> Linearised:
    """The recurrence about the runs that `run_windows` gave. Lost steps get zeros."""
    windows, steps, size = states.shape
    memory = initial.shape[1] // size
    alive = ~np.isnan(states[..., :1])
    states = np.where(alive, states, 0.0)
    path = np.concatenate([initial.reshape(windows, memory, size)[:, ::-1], states], axis=1)
    past = [path[:, memory - lag : memory - lag + steps] for lag in range(1, memory + 1)]
    vectors = np.concatenate([*past, forcing], axis=2) * alive
    if flow:
        ends = np.concatenate([states, forcing], axis=2)
        middle = (vectors + ends) / 2
        middle[..., :size] += (model(vectors) - model(ends)) / 8
        first, mid, last = (model.jacobian(at)[..., :size] for at in (vectors, middle, ends))
        # Magnus's fourth-order rule. A lower order drifts along an orbit's neutral direction.
        rise = last - first
        transition, gain = _exponentials(
            (first + 4 * mid + last) / 6 + (rise @ mid - mid @ rise) / 12
        )
        vectors = middle
    else:
        transition = model.jacobian(vectors)[..., : memory * size]
        gain = np.broadcast_to(np.eye(size), (windows, steps, size, size))
    terms = term_values(model.terms, vectors.reshape(windows * steps, -1) - model.origin)
    return Linearised(transition * alive[..., None], gain * alive[..., None], terms)


def _exponentials(matrices: Array) -> tuple[Array, Array]:
    """`exp(M)` and its mean over the step, `(exp(M) - 1) / M`, of many matrices at once."""
    norm = np.abs(matrices).sum(axis=-1).max()
    halvings = int(np.clip(np.ceil(np.log2(norm + 1e-300)) + 1, 0, 8))
    small, identity = matrices / 2**halvings, np.eye(matrices.shape[-1])
    mean = identity + small / 6
    for order in (5, 4, 3, 2):
        mean = identity + small @ mean / order
    power = identity + small @ mean
    for _ in range(halvings):
        mean, power = (mean + power @ mean) / 2, power @ power
    return power, mean


@kernel
def _sweep(transition: Array, values: Array, adjoint: bool) -> None:
    windows, steps, size, delayed = transition.shape
    for window in range(windows):
        for count in range(steps):
            step = steps - 1 - count if adjoint else count
            for j in range(min(delayed, step * size)):
                earlier = values[window, step - 1 - j // size, j % size]
                for i in range(size):
                    factor, later = transition[window, step, i, j], values[window, step, i]
                    if adjoint:
                        for column in range(later.size):
                            earlier[column] += factor * later[column]
                    else:
                        for column in range(later.size):
                            later[column] += factor * earlier[column]


def propagate(transition: Array, kicks: Array, adjoint: bool = False) -> Array:
    """Overwrite `kicks` (windows, steps, size, columns) with the recurrence's response to them."""
    kicks = np.ascontiguousarray(kicks)
    _sweep(transition, kicks, adjoint)
    return kicks


def start_sensitivities(transition: Array) -> Array:
    """Derivatives (windows, steps, size, memory * size) of the runs by their starts."""
    _, steps, size, delayed = transition.shape
    kicks = np.zeros_like(transition)
    for step in range(min(steps, delayed // size)):
        kicks[:, step, :, : delayed - step * size] = transition[:, step, :, step * size :]
    return propagate(transition, kicks)


def pull_back(linear: Linearised, values: Array) -> Array:
    """`S.T @ values` (size * terms, columns), for the sensitivities S to the coefficients.

    An adjoint sweep spares a factor of `size` over the product itself. It overwrites `values`.
    """
    size, columns = values.shape[2:]
    adjoint = propagate(linear.transition, values, adjoint=True)
    adjoint = linear.gain.swapaxes(2, 3) @ adjoint if size > 1 else linear.gain * adjoint
    product = linear.terms.T @ adjoint.reshape(len(linear.terms), -1)
    return product.reshape(-1, size, columns).swapaxes(0, 1).reshape(-1, columns)
