"""A linear model's modes, its fastest-growing patterns and its expected error, as maps."""

from typing import Any

import numpy as np
import scipy
import xarray as xr

from fieldfit.data.region import Region
from fieldfit.diagnostics.common import refusal, remembered, timed
from fieldfit.diagnostics.linear_steps import LinearSteps
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.targets import region_shares, variable_columns

# Rounding hides a mode that ends a segment of the cycle this much weaker than the leading one.
_RESOLVED = 1e-11
_SEGMENT_STEPS = 12
_LARGEST_JOINED = 800


def oscillation_patterns(model: Model, *, start: int = 1) -> xr.Dataset:
    """The principal oscillation patterns; for a seasonal model, the Floquet modes.

    A mode runs through real, -imaginary, -real and imaginary in one period. Its two maps are
    orthogonal, the real one is the stronger, and their size is the mode's r.m.s. in the data.

    Parameters
    ----------
    model
        A linear model.
    start
        For a seasonal model, the month of the maps; or their step in the cycle, from 1.

    Returns
    -------
    The data's variables on (mode, part, space), the least damped first, one mode for each
    conjugate pair. Along `mode` lie the coordinates `period` (infinite if it doesn't oscillate),
    `e_folding` (negative if it grows) and `growth_rate`, in the data's time, and `multiplier`:
    the modulus of its eigenvalue, for one step or for a seasonal model's whole cycle.
    """
    linear = LinearSteps(model, start)
    linear.require_memory()
    rates, vectors = _modes(linear)
    patterns = np.where(rates.imag < 0, vectors.conj(), vectors)[: linear.size].T
    patterns = patterns * np.exp(-0.5j * np.angle(np.sum(patterns**2, axis=1, keepdims=True)))
    patterns *= _signs(model, patterns.real)
    growth = rates.real / linear.duration
    with np.errstate(divide="ignore"):
        coords = {
            "mode": np.arange(1, len(rates) + 1),
            "part": ["real", "imaginary"],
            "period": timed(model, "mode", 2 * np.pi * linear.duration / np.abs(rates.imag)),
            "e_folding": timed(model, "mode", -1 / growth),
            "growth_rate": timed(model, "mode", growth, "1/{}"),
            "multiplier": ("mode", np.exp(rates.real * linear.cycle)),
        }
    parts = np.stack([patterns.real, patterns.imag], axis=1)
    return model.encoding.maps(parts, ("mode", "part"), coords | linear.coords)


def optimal_growth(
    model: Model, leads: Any = None, *, target: str | Region | None = None, start: int = 1
) -> xr.Dataset:
    """The anomalies that grow most, and what they grow into.

    Size is the area-weighted variance, in which each variable counts alike. A model with delays
    starts with the past that, in the data, goes with the initial pattern.

    Parameters
    ----------
    model
        A linear model.
    leads
        In steps; by default 1 to 24.
    target
        Measure the final size by one variable, or by the mean over a region, alone.
    start
        For a seasonal model, the month of the initial pattern; or its step in the cycle, from 1.

    Returns
    -------
    The data's variables on (lead, stage, space), for the stages "initial" and "final"; the initial
    pattern is one standard deviation strong. The coordinate `growth` is the final squared size
    over the greatest that an anomaly as large as the initial one has at once.
    """
    linear = LinearSteps(model, start)
    linear.require_memory()
    (steps, times), size = linear.leads(leads), linear.size
    readout = _readout(model, target)
    histories = _histories(linear)
    past = np.linalg.lstsq(histories[:, :size], histories[:, size:])[0].T
    growth, patterns = [], []
    products = linear.products(np.vstack([np.eye(size), past]))
    for step, product in zip(range(1, steps[-1] + 1), products, strict=False):
        if step in steps:
            _, gains, initial = np.linalg.svd(readout @ product[:size], full_matrices=False)
            pair = np.stack([initial[0], product[:size] @ initial[0]])
            sign = np.sign(readout @ pair[1]) if len(readout) == 1 else _signs(model, pair[1:])
            growth.append(gains[0] ** 2)
            patterns.append(pair * sign * np.std(model.samples.states[:, :size] @ initial[0]))
    coords = {
        "lead": timed(model, "lead", times),
        "stage": ["initial", "final"],
        "growth": ("lead", growth),
    }
    return model.encoding.maps(np.array(patterns), ("lead", "stage"), coords | linear.coords)


def expected_error(model: Model, leads: Any = None, *, start: int = 1) -> xr.Dataset:
    """The r.m.s. error that forecasts would have if the model were exactly right.

    It counts the noise since the start, and all the variance outside the model's modes.

    Parameters
    ----------
    model
        A linear model.
    leads
        In steps; by default 1 to 24.
    start
        For a seasonal model, the month that forecasts start from; or its step in the cycle.

    Returns
    -------
    The data's variables on (lead, space). The coordinate `relative_error` is the whole field's
    error over climatology's, and `relative_error_in_modes` is the same within the model's states.
    """
    linear, basis = LinearSteps(model, start), model.encoding.basis
    (steps, times), size = linear.leads(leads), linear.size
    maps = basis.maps[:size]
    outside = basis.variances[size:] @ basis.maps[size:] ** 2 + basis.remainder**2
    covariance, errors, totals = np.zeros((linear.width, linear.width)), [], []
    for step in range(steps[-1]):
        covariance = linear.matrix(step) @ covariance @ linear.matrix(step).T
        covariance[:size, :size] += linear.kicks(step)
        if step + 1 in steps:
            inside = np.sum(maps * (covariance[:size, :size] @ maps), axis=0)
            errors.append(np.sqrt(inside.clip(0) + outside))
            totals.append(np.trace(covariance[:size, :size]))
    held, lost = basis.variances[:size].sum(), basis.variances[size:].sum() + basis.lost_variance
    coords = {
        "lead": timed(model, "lead", times),
        "relative_error": ("lead", np.sqrt((np.array(totals) + lost) / (held + lost))),
        "relative_error_in_modes": ("lead", np.sqrt(np.array(totals) / held)),
    }
    return model.encoding.layout.label(np.array(errors), ["lead"], coords | linear.coords)


def _modes(linear: LinearSteps) -> tuple[Array, Array]:
    """Complex rates per step, and modes (width, modes) as strong as they are in the data.

    A whole year of daily steps would wipe out all but the slowest modes. So the cycle is cut into
    segments, whose matrices make up one cyclic matrix with the multipliers' roots as eigenvalues.
    """
    cycle, width = linear.cycle, linear.width
    count = max(1, min(-(-cycle // _SEGMENT_STEPS), _LARGEST_JOINED // width))
    segments = [range(cycle * k // count, cycle * (k + 1) // count) for k in range(count)]
    products, logarithms = zip(*map(linear.product, segments), strict=True)
    joined = np.roll(scipy.linalg.block_diag(*products), width, axis=0)
    roots, left, right = scipy.linalg.eig(joined, left=True)
    angles, sizes = count * np.angle(roots), np.abs(roots)
    kept = np.flatnonzero(
        (abs(angles - np.pi / 2) < np.pi / 2 + 1e-9) & (sizes > _RESOLVED * sizes.max())
    )
    kept = kept[np.argsort(-sizes[kept], kind="stable")]
    angles, adjoint, right = angles[kept], left[:width, kept].conj(), right[:, kept]
    paired = np.abs(np.sin(angles)) > 1e-9
    angles = np.where(paired, angles, np.pi * np.rint(angles / np.pi))

    # A multiplier leaves open how many whole turns its mode made on the way: follow the mode.
    course = []
    for number, segment in enumerate(segments):
        vectors = right[number * width :][:width] * np.exp(1j * angles * number / count)
        for step in segment:
            vectors = vectors / np.linalg.norm(vectors, axis=0)
            course.append(vectors[: linear.size] * np.exp(-1j * angles * step / cycle))
            vectors = linear.matrix(step) @ vectors
    turns = np.linalg.norm(np.fft.fft(course, axis=0), axis=1).argmax(axis=0)
    frequency = angles / cycle + 2 * np.pi * np.fft.fftfreq(cycle)[turns]
    growth = (count * np.log(sizes[kept]) + sum(logarithms)) / cycle

    series = _histories(linear) @ adjoint / np.sum(adjoint * right[:width], axis=0)
    strength = (1 + paired) * np.sqrt(np.mean(np.abs(series) ** 2, axis=0))
    return growth + 1j * frequency, right[:width] * strength


def _histories(linear: LinearSteps) -> Array:
    """The training states with their delays (rows, width), at the start's time of year."""
    samples = linear.model.samples
    rows = samples.rows(linear.dynamics.window - 1)
    if linear.cycle > 1:
        distance = np.abs((samples.phase[rows] - linear.phase + 0.5) % 1 - 0.5)
        rows = rows[distance <= distance.min() + 1 / 25]
    return remembered(linear.dynamics, samples, rows)[:, : linear.width]


def _signs(model: Model, states: Array) -> Array:
    """Shape (patterns, 1): the signs that make each pattern's weighted extreme positive."""
    basis = model.encoding.basis
    maps = np.nan_to_num(basis.decode(states)) * basis.weights
    return np.where(maps.max(axis=1) >= -maps.min(axis=1), 1.0, -1.0)[:, None]


def _readout(model: Model, target: str | Region | None) -> Array:
    """Shape (components, size), of norm 1: from states to what is measured."""
    encoding, size = model.encoding, model.dynamics.size
    if target is None:
        return np.eye(size)
    maps = np.nan_to_num(encoding.basis.maps[:size])
    if isinstance(target, Region):
        readout = (maps @ region_shares(target, encoding))[None]
    else:
        columns = variable_columns(target, encoding.layout)
        readout = np.linalg.qr((maps * encoding.basis.weights)[:, columns].T, mode="r")
    if not readout.any():
        raise refusal(model, f"holds no variation of {target!r}", "Name another target")
    return readout / np.linalg.norm(readout, 2)
