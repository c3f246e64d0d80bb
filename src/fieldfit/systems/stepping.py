"""Fourth-order time steps. Each splits a sampling interval into equal steps of bounded length."""

import math
from collections.abc import Callable

import numpy as np

from fieldfit.errors import DivergenceError, check_count
from fieldfit.systems.checks import check_positive

Map = Callable[[np.ndarray], np.ndarray]


def split(dt: float, longest: float) -> tuple[int, float]:
    """The number and the length of the steps in one sampling interval."""
    check_positive("dt", dt)
    count = math.ceil(dt / longest * (1 - 1e-12))
    return count, dt / count


def runge_kutta(tendency: Map, dt: float, longest: float) -> Map:
    """The classical Runge-Kutta map over `dt`."""
    count, h = split(dt, longest)

    def advance(state: np.ndarray) -> np.ndarray:
        for _ in range(count):
            k1 = tendency(state)
            k2 = tendency(state + h / 2 * k1)
            k3 = tendency(state + h / 2 * k2)
            k4 = tendency(state + h * k3)
            state = state + h / 6 * (k1 + k4) + h / 3 * (k2 + k3)
        return state

    return advance


def exponential(
    rates: np.ndarray, dt: float, longest: float
) -> Callable[[np.ndarray, Map], np.ndarray]:
    """Krogstad's ETDRK4 map over `dt` for `v' = rates * v + source(v)`, as `advance(v, source)`.

    The linear part is solved exactly, so a finer grid needs no shorter step.
    """
    count, h = split(dt, longest)
    half, (half1, half2, _) = np.exp(h * rates / 2), h * _phi(h * rates / 2)
    whole, (phi1, phi2, phi3) = np.exp(h * rates), h * _phi(h * rates)
    half1, twice2, middle, last = half1 / 2, 2 * phi2, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2

    def advance(state: np.ndarray, source: Map) -> np.ndarray:
        for _ in range(count):
            first = source(state)
            midway, end = half * state + half1 * first, whole * state + phi1 * first
            second = source(midway) - first
            third = source(midway + half2 * second) - first
            fourth = source(end + twice2 * third) - first
            state = end + middle * (second + third) + last * fourth
        return state

    return advance


def _phi(z: np.ndarray) -> np.ndarray:
    """The first three phi functions of real z. A mean over a circle avoids cancellation at 0."""
    circle = z[:, None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)
    phi1 = np.expm1(circle) / circle
    phi2 = (phi1 - 1) / circle
    return np.mean([phi1, phi2, (phi2 - 0.5) / circle], axis=-1).real


def orbit(advance: Map, start: np.ndarray, samples: int) -> np.ndarray:
    """The states (samples, size) that repeating a map gives, beginning with `start`."""
    check_count("samples", samples)
    states = np.empty((samples, len(start)), start.dtype)
    states[0] = start
    with np.errstate(over="ignore", invalid="ignore"):
        for k in range(1, samples):
            states[k] = advance(states[k - 1])
    finite = np.isfinite(states).all(axis=1)
    if not finite.all():
        step = int(finite.argmin())
        raise DivergenceError(
            f"The run diverged at step {step}. Give a smaller dt or a milder start.", step
        )
    return states
