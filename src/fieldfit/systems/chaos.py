"""Chaotic systems with quadratic equations."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fieldfit.errors import DataError, check_count
from fieldfit.systems.checks import Seed, as_start, check_positive
from fieldfit.systems.stepping import Map, exponential, orbit, runge_kutta


def lorenz63(
    samples: int = 2000,
    dt: float = 0.01,
    start: ArrayLike | None = None,
    noise: float = 0.0,
    rng: Seed = None,
) -> xr.Dataset:
    """Simulate `x' = 10 (y - x)`, `y' = 28 x - y - x z`, `z' = x y - 8/3 z`.

    Parameters
    ----------
    samples, dt
        The number of samples, and the time between them.
    start : (3,)
        The first sample. By default, always the same state on the attractor.
    noise
        Gaussian measurement noise, as a share of each variable's standard deviation.
    rng
        Seed or generator for the noise.

    Returns
    -------
    Dataset
        `x`, `y` and `z`, each (time,).
    """

    def tendency(state: np.ndarray) -> np.ndarray:
        x, y, z = state.tolist()
        return np.array([10 * (y - x), 28 * x - y - x * z, x * y - 8 / 3 * z])

    if start is None:
        start = runge_kutta(tendency, 5.0, 0.005)(np.array([-8.0, 7.0, 27.0]))
    states = orbit(runge_kutta(tendency, dt, 0.005), as_start(start, 3), samples)
    return _scalars(_measure(states, noise, rng), "xyz", dt)


def lorenz96(
    size: int = 20,
    samples: int = 2000,
    dt: float = 0.01,
    forcing: float = 8.0,
    start: ArrayLike | None = None,
    noise: float = 0.0,
    rng: Seed = None,
) -> xr.Dataset:
    """Simulate `x[i]' = (x[i+1] - x[i-2]) x[i-1] - x[i] + forcing` on a ring of `size` variables.

    `start` has shape (size,). The other parameters are those of `lorenz63`.

    Returns
    -------
    Dataset
        `x0`, `x1` and so on, each (time,).
    """
    check_count("size", size, 4)
    ring = np.arange(-2, size + 1) % size

    def tendency(state: np.ndarray) -> np.ndarray:
        wrapped = state[ring]
        return (wrapped[3:] - wrapped[:-3]) * wrapped[1:-2] - state + forcing

    longest = 0.1 / max(10.0, abs(forcing))
    if start is None:
        start = runge_kutta(tendency, 10.0, longest)(forcing + np.sin(np.arange(size) ** 2))
    states = orbit(runge_kutta(tendency, dt, longest), as_start(start, size), samples)
    return _scalars(_measure(states, noise, rng), [f"x{i}" for i in range(size)], dt)


def kuramoto_sivashinsky(
    samples: int = 2000,
    dt: float = 0.25,
    length: float = 22.0,
    points: int | None = None,
    start: ArrayLike | None = None,
    noise: float = 0.0,
    rng: Seed = None,
) -> xr.Dataset:
    """Simulate `u_t = -u u_x - u_xx - u_xxxx` on a periodic line of the given `length`.

    `points` is the size of the grid: by default 64 for each 22 of length. `start` has shape
    (points,). The other parameters are those of `lorenz63`.

    Returns
    -------
    Dataset
        `u` (time, x).
    """
    check_positive("length", length)
    size = max(16, 2 * round(32 * length / 22)) if points is None else points
    check_count(f"points (for length {length:g})", size, max(8, int(length)))
    x = np.arange(size) * length / size
    wavenumber = 2 * np.pi * np.fft.rfftfreq(size, length / size)
    # The highest mode of an even grid has no real derivative.
    derivative = -0.5j * wavenumber * (2 * np.arange(len(wavenumber)) < size)

    def advection(modes: np.ndarray) -> np.ndarray:
        return derivative * np.fft.rfft(np.fft.irfft(modes, size) ** 2)

    def over(interval: float) -> Map:
        advance = exponential(wavenumber**2 - wavenumber**4, interval, 0.125)
        return lambda modes: advance(modes, advection)

    if start is None:
        angle = 2 * np.pi * x / length
        first = over(100.0)(np.fft.rfft(np.cos(angle) + np.sin(2 * angle + 1) + np.cos(3 * angle)))
    else:
        first = np.fft.rfft(as_start(start, size))
    field = _measure(np.fft.irfft(orbit(over(dt), first, samples), size), noise, rng)
    return xr.Dataset(
        {"u": (("time", "x"), field, {"long_name": "velocity"})},
        {"time": dt * np.arange(samples), "x": ("x", x, {"long_name": "position"})},
    )


def _measure(states: np.ndarray, noise: float, rng: Seed) -> np.ndarray:
    if not 0 <= noise < np.inf:
        raise DataError(f"noise is {noise!r}. Give a share of 0 or more, such as 0.05.")
    return states + noise * states.std(axis=0) * np.random.default_rng(rng).normal(
        size=states.shape
    )


def _scalars(states: np.ndarray, names: Sequence[str], dt: float) -> xr.Dataset:
    variables = {name: ("time", column) for name, column in zip(names, states.T, strict=True)}
    return xr.Dataset(variables, {"time": dt * np.arange(len(states))})
