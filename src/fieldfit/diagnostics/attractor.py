"""Where a model's runs end up: fixed points, and the Lyapunov spectrum."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import (
    FIT_POLYNOMIAL,
    delays,
    held_inputs,
    phases_after,
    refusal,
    remembered,
    spread_rows,
    timed,
    with_feedback,
)
from fieldfit.errors import DivergenceError, check_count
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion

_GUESSES = 300
_NEWTON_STEPS = 60
_RUNS = 16
# A flow's substep times its Jacobian's norm, and the substeps between orthogonalisations.
_REACH = 0.3
_GROUP = 16
_CHUNK_VALUES = 2**17


def fixed_points(model: Model, *, inputs: Mapping[str, float] | None = None) -> xr.Dataset:
    """The steady states that Newton's method finds from 300 starts in and around the data.

    Parameters
    ----------
    model
        A model whose coefficients don't vary with the season.
    inputs
        The values at which inputs are held; by default their means.

    Returns
    -------
    The data's variables on (point, space), the nearest to the data's mean first; anomalies if a
    seasonal cycle was removed. The coordinates are `stable` (point); `distance` (point) from the
    nearest training state, over the data's r.m.s. anomaly; and the eigenvalues' `growth_rate` and
    `angular_frequency` (point, eigenvalue), per unit of time, the least damped first.
    """
    dynamics, encoding = with_feedback(model), model.encoding
    if getattr(dynamics, "harmonics", 0):
        raise refusal(model, "changes with the season, so no state is steady", FIT_POLYNOMIAL)
    size, memory, held = dynamics.size, delays(dynamics), held_inputs(model, inputs)
    is_map = isinstance(dynamics, DelayMap)
    right = dynamics.image if isinstance(dynamics, DelayMap) else dynamics.tendency
    others = np.resize(held, right.origin.size - memory * size)

    def vectors(points: Array) -> Array:
        return np.hstack([np.tile(points, memory), np.tile(others, (len(points), 1))])

    states = model.samples.states[:, :size]
    spread = np.sqrt(np.mean(np.sum(states**2, axis=1)))
    scatter = np.random.default_rng(0).standard_normal((_GUESSES, size)) * states.std(axis=0)
    points = states[spread_rows(model, model.samples, _GUESSES)]
    points = points + scatter * np.resize([0, 1, 3], (_GUESSES, 1))
    points = np.vstack([np.zeros(size), points if right.degree > 1 else points[:0]])
    found = np.empty((0, size))
    for _ in range(_NEWTON_STEPS):
        residual = right(vectors(points)) - is_map * points
        jacobian = right.jacobian(vectors(points))[..., : memory * size]
        jacobian = jacobian.reshape(-1, size, memory, size).sum(axis=2) - is_map * np.eye(size)
        # The shift keeps a singular Jacobian solvable, and moves no root.
        shift = 1e-13 * (np.abs(jacobian).max(axis=(1, 2), keepdims=True) + 1e-100) * np.eye(size)
        change = np.linalg.solve(jacobian + shift, residual[..., None])[..., 0]
        length = np.linalg.norm(change, axis=1, keepdims=True)
        room = spread + np.linalg.norm(points, axis=1, keepdims=True)
        points = points - change / np.maximum(1, length / room)
        done, lost = (length < 1e-9 * room)[:, 0], (room > 1e6 * spread)[:, 0]
        for point in points[done]:
            if np.all(np.linalg.norm(found - point, axis=1) > 1e-5 * spread):
                found = np.vstack([found, point])
        points = points[~done & ~lost]
        if not len(points):
            break

    found = found[np.argsort(np.linalg.norm(found, axis=1))]
    jacobians = right.jacobian(vectors(found))[..., : memory * size]
    rates = np.linalg.eigvals(_companion(jacobians)) + 0j
    with np.errstate(divide="ignore"):
        growth, turning = (
            (np.log(abs(rates)), np.angle(rates)) if is_map else (rates.real, rates.imag)
        )
    order, duration = np.argsort(-growth, axis=1), dynamics.stride * encoding.clock.step
    growth, turning = (np.take_along_axis(a, order, axis=1) / duration for a in (growth, turning))
    coords = {
        "stable": ("point", (growth < 0).all(axis=1)),
        "distance": ("point", [np.linalg.norm(states - p, axis=1).min() / spread for p in found]),
        "growth_rate": timed(model, ("point", "eigenvalue"), growth, "1/{}"),
        "angular_frequency": timed(model, ("point", "eigenvalue"), turning, "1/{}"),
    }
    mean = 0.0 if encoding.season.removed else encoding.basis.climatology[0]
    return encoding.layout.label(found @ encoding.basis.maps[:size] + mean, ["point"], coords)


def lyapunov_spectrum(
    model: Model, *, steps: int | None = None, inputs: Mapping[str, float] | None = None
) -> xr.Dataset:
    """The Lyapunov exponents, from 16 runs without noise that start at training states.

    Parameters
    ----------
    model
        A model with differential equations, or a map.
    steps
        The length of each run, in the data's steps. By default, about a second's work.
    inputs
        The values at which inputs are held; by default their means.

    Returns
    -------
    Along `number`: each `exponent` per unit of time, the greatest first, and its `standard_error`
    from the scatter of the runs. Also the Kaplan-Yorke `dimension`, and each run's `duration`.
    """
    dynamics, samples = with_feedback(model), model.samples
    width, held = dynamics.size * delays(dynamics), held_inputs(model, inputs)
    at = spread_rows(model, samples, _RUNS)
    state = remembered(dynamics, samples, at)
    state[:, width:] = np.resize(held, state.shape[1] - width)
    if isinstance(dynamics, Flow):
        some = remembered(dynamics, samples, spread_rows(model, samples, 100))
        some[:, width:] = held
        norms = np.linalg.norm(dynamics.tendency.jacobian(some)[..., :width], 2, axis=(1, 2))
        substep = _REACH / (np.quantile(norms, 0.95) or 1.0)
        span, matrices = _GROUP * substep, _flow_matrices(dynamics, state, substep)
    else:
        span, matrices = dynamics.stride, _map_matrices(model, dynamics, state, held, at)
    count = int(np.clip(100_000 // width**2, 150 if isinstance(dynamics, Flow) else 600, 2500))
    if steps is not None:
        check_count("steps", steps)
        count = max(2, round(steps / span))

    # The first tenth lets the runs reach the attractor, and the axes line up.
    axes, sums = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0], 0.0
    try:
        for index, matrix in zip(range(-(count // 10), count), matrices, strict=False):
            axes, stretch = np.linalg.qr(matrix @ axes)
            if index >= 0:
                with np.errstate(divide="ignore"):
                    sums = sums + np.log(np.abs(np.diagonal(stretch, axis1=1, axis2=2)))
    except DivergenceError:
        raise refusal(model, "diverges, so it has no attractor", "See `stability`") from None
    duration = count * span * model.encoding.clock.step
    runs = -np.sort(-sums / duration, axis=1)
    exponents = runs.mean(axis=0)
    errors = np.where(np.isfinite(exponents), runs, 0).std(axis=0, ddof=1) / np.sqrt(_RUNS)
    volumes = np.append(0, np.cumsum(exponents))
    whole = int(np.sum(volumes[1:] >= 0))
    return xr.Dataset(
        {
            "exponent": timed(model, "number", exponents, "1/{}"),
            "standard_error": timed(model, "number", errors, "1/{}"),
            "dimension": whole - (volumes[whole] / exponents[whole] if whole < width else 0.0),
            "duration": timed(model, (), duration),
        },
        {"number": np.arange(1, width + 1)},
    )


def _companion(jacobians: Array) -> Array:
    """Square matrices from (..., size, width), in which the delayed states move down."""
    size, width = jacobians.shape[-2:]
    shift = np.broadcast_to(
        np.eye(width - size, width), (*jacobians.shape[:-2], width - size, width)
    )
    return np.concatenate([jacobians, shift], axis=-2)


def _flow_matrices(flow: Flow, state: Array, substep: float) -> Iterator[Array]:
    """The tangent maps (runs, size, size) of successive groups of substeps."""
    size, right = flow.size, flow.tendency
    # Time is rescaled so that runs are sampled at the ends and the middle of each substep.
    halved = Expansion(right.terms, right.coefficients * substep / 2, right.origin)
    flow = replace(flow, tendency=halved, errors=None)
    length = 2 * _GROUP * max(1, _CHUNK_VALUES // (_RUNS * _GROUP * size**2))
    inputs = np.repeat(state[:, None, size:], length, axis=1)
    while True:
        path = flow.run(state, inputs, np.zeros((_RUNS, length)), tolerance=1e-6)[:, :, 0]
        path = np.concatenate([state[:, None], np.concatenate([path, inputs], axis=2)], axis=1)
        state, slopes = path[:, -1], halved.jacobian(path)[..., :size]
        # The classical Runge-Kutta step of the tangent equation, for all substeps at once.
        first, middle, last = slopes[:, :-1:2], slopes[:, 1::2], slopes[:, 2::2]
        second = middle + middle @ first
        third = middle + middle @ second
        maps = np.eye(size) + (first + last + 2 * (second + third + last @ third)) / 3
        for _ in range(_GROUP.bit_length() - 1):
            maps = maps[:, 1::2] @ maps[:, ::2]
        yield from maps.swapaxes(0, 1)


def _map_matrices(
    model: Model, dynamics: DelayMap, state: Array, held: Array, at: Array
) -> Iterator[Array]:
    """The tangent maps (runs, width, width) of successive steps."""
    size, memory = dynamics.size, dynamics.memory
    width, phase = size * memory, model.samples.phase[at, None]
    length = max(1, min(256, _CHUNK_VALUES // (_RUNS * width**2)))
    inputs = np.tile(held, (_RUNS, length, 1))
    while True:
        phase = phases_after(model, phase[:, -1], length)
        past = state[:, :width].reshape(_RUNS, memory, size)[:, ::-1]
        path = np.concatenate([past, dynamics.run(state, inputs, phase)[:, :, 0]], axis=1)
        windows = path[:, np.arange(length + 1)[:, None] + np.arange(memory)[::-1]]
        windows = windows.reshape(_RUNS, length + 1, width)
        vectors = np.concatenate([windows[:, :-1], dynamics.forcing(state, inputs, phase)], axis=2)
        state = np.hstack([windows[:, -1], state[:, width:]])
        yield from _companion(dynamics.image.jacobian(vectors)[..., :width]).swapaxes(0, 1)
