"""Two bodies that conduct and radiate heat: a wafer under lamps, and a crystal in a furnace.

Both are this project's own systems, in the manner of rapid thermal deposition (RTCVD) and of
Czochralski growth. They reproduce no published process.
"""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fieldfit.errors import check_count
from fieldfit.systems.checks import as_inputs
from fieldfit.systems.stepping import exponential

# Silicon, in SI units.
MELTING_POINT, CONDUCTIVITY, HEAT_CAPACITY, EMISSIVITY = 1683.0, 22.0, 2330.0 * 1000.0, 0.7
STEFAN_BOLTZMANN = 5.670374419e-8
RADIUS, LENGTH, PULL_SPEED = 0.05, 0.2, 2e-5


def wafer(inputs: ArrayLike, dt: float = 0.5, points: int = 41) -> xr.Dataset:
    """Simulate a wafer under three banks of lamps, from the steady state of the first input.

    Parameters
    ----------
    inputs : (samples, 3)
        Each bank's power, from 0 to 1: over the centre, the rim, and the ring between them.
        At 0.5 each, the wafer is near 1,000 K. Input k holds from sample k to sample k + 1.
    dt
        Seconds between samples. The time constant at 1,000 K is about 6 s.
    points
        The number of grid points, from the centre to the rim.

    Returns
    -------
    Dataset
        `temperature` (time, r) in K, and `u1`, `u2`, `u3` (time,).
    """
    u = as_inputs(inputs, 3, 0.0, 1.0)
    check_count("points", points, 3)
    r = np.linspace(0, 1, points)
    laplacian, rim = _diffusion(r, radial=True)
    shapes = np.exp(-(((r - np.array([[0.0], [1.0], [0.5]])) / 0.3) ** 2))
    lamps = 0.0256 * 11.4 * shapes / shapes.sum(axis=0)
    lamps[1] += 0.0021 * 4.022 * rim
    emission = 0.0012 + 0.0021 * 0.0037 * rim
    fields = _radiate(0.0021 * laplacian, emission, emission + u @ lamps, dt, 0.125)
    radius = ("r", r, {"long_name": "distance from the centre, in wafer radii"})
    return _dataset(300 * fields, {"r": radius}, u, dt, {"long_name": "lamp power"})


def crystal(inputs: ArrayLike, dt: float = 10.0, points: tuple[int, int] = (9, 24)) -> xr.Dataset:
    """Simulate a silicon cylinder pulled from its melt, from the steady state of the first input.

    Parameters
    ----------
    inputs : (samples, zones)
        The heaters' temperatures in K, from 0 to 2,000; 1,000 to 1,500 is typical. The zones
        divide the side equally from the melt upward, and the last also faces the top.
        Input k holds from sample k to sample k + 1.
    dt
        Seconds between samples. The slowest time constant is about 150 s.
    points
        The number of grid points in r and in z. The melt's face, at z = 0, isn't among them.

    Returns
    -------
    Dataset
        `temperature` (time, r, z) in K, and `u1`, `u2` and so on (time,).
    """
    u = as_inputs(inputs, None, 0.0, 2000.0)
    across, along = points
    check_count("points in r", across, 3)
    check_count("points in z", along, 3)
    r, z = np.linspace(0, RADIUS, across), np.linspace(0, LENGTH, along + 1)
    diffusivity = CONDUCTIVITY / HEAT_CAPACITY
    radial, side = _diffusion(r, radial=True)
    axial, top = _diffusion(z, radial=False)
    slope = (np.eye(along + 1, k=1) - np.eye(along + 1, k=-1)) / (2 * z[1])
    slope[-1] = 0  # On the top face, radiation sets the slope.
    top -= PULL_SPEED / diffusivity * (z == z[-1])
    axial = diffusivity * axial - PULL_SPEED * slope
    operator = np.kron(diffusivity * radial, np.eye(along)) + np.kron(np.eye(across), axial[1:, 1:])

    # The share of each cell's side that faces each zone: (zones, along).
    edges = np.linspace(0, LENGTH, u.shape[1] + 1)
    facing = np.diff(np.clip(edges[:, None], z[1:] - z[1] / 2, z[1:] + z[1] / 2), axis=0)
    exposure = side[:, None] * (facing / facing.sum(axis=0))[:, None, :]
    exposure[-1] += top[1:]
    exposure = exposure.reshape(u.shape[1], -1) * EMISSIVITY * STEFAN_BOLTZMANN / HEAT_CAPACITY
    heating = u**4 @ exposure + np.tile(MELTING_POINT * axial[1:, 0], across)

    fields = _radiate(operator, exposure.sum(axis=0), heating, dt, 2.5)
    space = {
        "r": ("r", r, {"long_name": "distance from the axis", "units": "m"}),
        "z": ("z", z[1:], {"long_name": "height above the melt", "units": "m"}),
    }
    heater = {"long_name": "heater temperature", "units": "K"}
    return _dataset(fields.reshape(-1, across, along), space, u, dt, heater)


def _diffusion(nodes: np.ndarray, radial: bool) -> tuple[np.ndarray, np.ndarray]:
    """The finite-volume Laplacian with closed ends, and what a unit slope at the far end adds."""
    faces = np.concatenate([nodes[:1], (nodes[:-1] + nodes[1:]) / 2, nodes[-1:]])
    areas = faces if radial else np.ones_like(faces)
    volumes = np.diff(faces**2 / 2 if radial else faces)
    difference = np.diff(np.eye(len(nodes)), axis=0)
    exchange = -(difference.T * areas[1:-1] / np.diff(nodes)) @ difference
    return exchange / volumes[:, None], (nodes == nodes[-1]) * areas[-1] / volumes


def _radiate(
    operator: np.ndarray, emission: np.ndarray, heating: np.ndarray, dt: float, longest: float
) -> np.ndarray:
    """Solve `T' = operator T - emission T⁴ + heating[k]` from its first steady state."""
    # The balance is concave, so Newton's method converges from any positive field.
    field = np.full(len(emission), (heating[0].sum() / emission.sum()) ** 0.25)
    for _ in range(100):
        balance = operator @ field - emission * field**4 + heating[0]
        change = np.linalg.solve(operator - np.diag(4 * emission * field**3), balance)
        field -= change
        if np.abs(change).max() < 1e-10 * field.max():
            break

    rates, shapes = np.linalg.eig(operator)
    inverse = np.linalg.inv(shapes)
    radiating = emission > 0
    surface, loss = shapes[radiating], (inverse * emission)[:, radiating]
    advance = exponential(rates.real, dt, longest)

    def step(state: np.ndarray, gain: np.ndarray) -> np.ndarray:
        return advance(state, lambda modes: gain - loss.dot(surface.dot(modes) ** 4))

    states = [inverse @ field]
    for gain in heating[:-1] @ inverse.T:
        states.append(step(states[-1], gain))
    return (np.array(states) @ shapes.T).real


def _dataset(fields: np.ndarray, space: dict, u: np.ndarray, dt: float, attrs: dict) -> xr.Dataset:
    temperature = (("time", *space), fields, {"long_name": "temperature", "units": "K"})
    inputs = {f"u{k}": ("time", column, attrs) for k, column in enumerate(u.T, start=1)}
    time = ("time", dt * np.arange(len(u)), {"units": "s"})
    return xr.Dataset({"temperature": temperature, **inputs}, {"time": time, **space})
