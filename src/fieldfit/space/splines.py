"""The field between sensors, in one or two dimensions."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fieldfit.errors import DataError

# A thin-plate spline solves a dense system with a row for each sensor.
MOST_SCATTERED = 5000
# As a share of the sensors' range, what rounding to single precision may do to a position.
ROUNDING = 1e-6


def interpolate(positions: ArrayLike, values: ArrayLike, at: ArrayLike) -> np.ndarray:
    """Evaluate a spline through the sensors' values.

    On a line or a full grid it is cubic (not-a-knot), or of lower degree along an axis with two
    or three sensors. At scattered positions it is a thin-plate spline. Each coordinate is scaled
    by its range, so its units don't matter.

    Parameters
    ----------
    positions : (sensors, dimensions), or (sensors,) on a line
        Where the sensors are, in any order.
    values : (..., sensors)
        One or many fields. A field with a NaN gives NaN. The identity gives the spline's weights.
    at : (points, dimensions), or (points,) on a line
        Where the field is wanted, within the sensors' range in each coordinate.

    Returns
    -------
    (..., points)
    """
    sensors, points = _table("positions", positions), _table("points", at)
    fields = np.asarray(values, dtype=float)
    if points.shape[1] != sensors.shape[1] or fields.shape[-1:] != (len(sensors),):
        raise DataError(
            f"The positions have shape {sensors.shape}, the values {fields.shape} and the points "
            f"{points.shape}. Give (sensors, d), (..., sensors) and (points, d)."
        )
    sensors, points = _to_unit_box(sensors, points)
    columns = fields.reshape(-1, len(sensors)).T
    axes = [np.unique(coordinate) for coordinate in sensors.T]

    if np.prod([len(axis) for axis in axes]) == len(sensors):
        grid = columns[np.lexsort(sensors.T[::-1])].reshape(*map(len, axes), -1)
        result = _tensor_spline(axes, grid)(points)
    elif len(sensors) <= MOST_SCATTERED:
        result = scipy.interpolate.RBFInterpolator(sensors, columns)(points)
    else:
        raise DataError(
            f"There are {len(sensors)} sensors off a full grid, and a spline takes at most "
            f"{MOST_SCATTERED}. Give a full grid, or only the sensors near the points."
        )
    return result.T.reshape(*fields.shape[:-1], len(points))


def _tensor_spline(axes: list[np.ndarray], grid: np.ndarray) -> "scipy.interpolate.NdBSpline":
    knots, degrees = [], []
    for number, axis in enumerate(axes):
        spline = scipy.interpolate.make_interp_spline(
            axis, grid, k=min(3, len(axis) - 1), axis=number, check_finite=False
        )
        grid = np.moveaxis(spline.c, 0, number)
        knots.append(spline.t)
        degrees.append(spline.k)
    return scipy.interpolate.NdBSpline(tuple(knots), grid, tuple(degrees))


def _table(name: str, positions: ArrayLike) -> np.ndarray:
    table = np.array(positions, dtype=float, ndmin=1)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[1] not in (1, 2):
        raise DataError(f"The {name} have shape {table.shape}. Give one or two coordinates each.")
    for row in np.flatnonzero(~np.isfinite(table).all(axis=1)):
        raise DataError(f"Row {row} of the {name} is {_show(table[row])}. Give finite coordinates.")
    return table


def _to_unit_box(sensors: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale both by the sensors' range, and refuse what no spline can be trusted with."""
    count, dimensions = sensors.shape
    if count <= dimensions:
        raise DataError(f"Too few sensors for a spline: {count}. Give at least {dimensions + 1}.")
    low, high = sensors.min(axis=0), sensors.max(axis=0)
    span = np.where(high > low, high - low, 1.0)
    scaled, wanted = (sensors - low) / span, (points - low) / span

    gaps, neighbours = scipy.spatial.KDTree(scaled).query(scaled, k=2)
    for row in np.flatnonzero(gaps[:, 1] < 1e-9):
        first, second = sorted(neighbours[row])
        raise DataError(
            f"Sensors {first} and {second} are both at {_show(sensors[row])}. "
            "Average them, or leave one out."
        )
    extents = np.linalg.svd(scaled - scaled.mean(axis=0), compute_uv=False)
    if extents[-1] < ROUNDING * extents[0]:
        raise DataError(
            f"All {count} sensors lie on one line. Give one coordinate: the distance along it."
        )
    for row in np.flatnonzero((np.abs(wanted - 0.5) > 0.5 + ROUNDING).any(axis=1)):
        raise DataError(
            f"The point {_show(points[row])} is outside the sensors, which run from {_show(low)} "
            f"to {_show(high)}. Ask for points within that range."
        )
    return scaled, wanted


def _show(position: np.ndarray) -> str:
    text = ", ".join(f"{coordinate:.8g}" for coordinate in position)
    return text if len(position) == 1 else f"({text})"
