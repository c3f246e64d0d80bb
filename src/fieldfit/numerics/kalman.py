"""The extended Kalman filter, for polynomial differential equations with a sensor on each state."""

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.integrate import integrator

LONGEST = 200
# No fitted model is exact, so the filter always allows it this share of the sensors' variance.
_LEAST_PROCESS = 1e-6
# An estimate this many standard deviations from its sample has lost the track.
_LOST = 5.0


def filter_states(
    tendency: Expansion, process: Array, sensor: Array, vectors: Array, lengths: Array
) -> Array:
    """The best estimates (runs, size) of the states at the end of several runs.

    Parameters
    ----------
    tendency
        Per step.
    process, sensor
        The covariance (size, size) of a step's kick, and the sensors' variances (size,).
    vectors
        Shape (steps, runs, variables): the states as observed, and the inputs.
    lengths
        Shape (runs,): how many of the last vectors belong to each run.
    """
    size = len(sensor)
    state = vectors[0, :, :size]
    doubt = np.tile(np.diag(sensor), (len(state), 1, 1))
    for step in range(1, len(vectors)):
        held, seen = vectors[step - 1, :, size:], vectors[step, :, :size]
        out = np.zeros((len(state), 1, size, 1))
        if integrator(tendency, state, held[:, None], False, 1e-5)(slice(None), out)[0] >= 0:
            return vectors[-1, :, :size]
        guess = out[:, 0, :, 0]
        transition = _transitions(tendency, np.hstack([(state + guess) / 2, held]))
        gain = _gain(transition, doubt, process, sensor)
        state, doubt = guess + np.einsum("rij,rj->ri", gain, seen - guess), gain * sensor
        near = ((state - seen) ** 2 <= _LOST**2 * sensor).all(axis=1)
        afresh = ~near | (lengths <= len(vectors) - step)
        state[afresh], doubt[afresh] = seen[afresh], np.diag(sensor)
    return state


def typical_doubt(tendency: Expansion, process: Array, sensor: Array, vectors: Array) -> Array:
    """The mean covariance (size, size) of the filter's error along `vectors` (steps, variables)."""
    doubts = [np.diag(sensor)]
    for transition in _transitions(tendency, vectors):
        doubts.append(_gain(transition, doubts[-1], process, sensor) * sensor)
    mean = np.mean(doubts[len(doubts) // 3 :], axis=0)
    return (mean + mean.T) / 2


def _transitions(tendency: Expansion, vectors: Array) -> Array:
    """Near enough, the exponentials of the Jacobians."""
    size = len(tendency.coefficients)
    half = tendency.jacobian(vectors)[:, :, :size] / 2
    root = np.eye(size) + half + half @ half / 2
    return (root @ root).clip(-1e3, 1e3)


def _gain(transition: Array, doubt: Array, process: Array, sensor: Array) -> Array:
    """The gain after one more step. Times the sensors' variances it is the new covariance."""
    total = transition @ doubt @ np.ascontiguousarray(transition.swapaxes(-1, -2)) + process
    total += np.diag((1 + _LEAST_PROCESS) * sensor)
    return np.eye(len(sensor)) - sensor[:, None] * np.linalg.inv(total)
