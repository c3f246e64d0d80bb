import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.stats import qmc

from fieldfit.errors import DataError
from fieldfit.space.splines import interpolate

INSIDE = np.random.default_rng(0).uniform(0.2, 0.8, (300, 2))


def smooth(p):
    return np.sin(3 * p[:, 0]) * np.exp(p[:, -1])


def grid(*axes):
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    return np.random.default_rng(1).permutation(points)


def scattered(n):
    return qmc.Halton(2, seed=0).random(n * n)


@pytest.mark.parametrize(
    ("layout", "order"),
    [
        (lambda n: grid(np.linspace(0, 1, n + 1)), 3.8),
        (lambda n: grid(np.linspace(0, 1, n + 1), np.linspace(0, 1, 2 * n + 1) ** 1.5), 3.8),
        (scattered, 2.5),
    ],
    ids=["line", "grid", "scattered"],
)
def test_order_of_convergence(layout, order):
    errors = []
    for sensors in (layout(12), layout(24)):
        at = INSIDE[:, : sensors.shape[1]]
        errors.append(np.abs(interpolate(sensors, smooth(sensors), at) - smooth(at)).mean())
    assert np.log2(errors[0] / errors[1]) > order


def test_a_line_matches_scipy_for_unsorted_sensors_and_many_fields():
    z = np.array([13.0, 3, 43, 8, 28, 18])
    values = np.random.default_rng(0).normal(size=(4, 5, 6))
    at, order = np.linspace(3, 43, 17), z.argsort()
    expected = CubicSpline(z[order], values[..., order], axis=-1)(at)
    np.testing.assert_allclose(interpolate(z, values, at), expected, atol=1e-12)


def test_few_sensors_give_the_polynomial_through_them():
    np.testing.assert_allclose(interpolate([2, 0], [5, 1], [0.5]), [2])
    np.testing.assert_allclose(interpolate([3, 0, 1], [9, 0, 1], [2]), [4])
    sensors = grid([0, 1], [0, 0.3, 1])
    found = interpolate(sensors, sensors[:, 0] * sensors[:, 1] ** 2, INSIDE)
    np.testing.assert_allclose(found, INSIDE[:, 0] * INSIDE[:, 1] ** 2)
    np.testing.assert_allclose(interpolate([[0, 0], [1, 0], [0, 1]], [1, 2, 4], [[0.2, 0.5]]), 2.7)


@pytest.mark.parametrize("sensors", [grid(*[np.linspace(0, 1, 6)] * 2), scattered(6)])
def test_passes_through_the_sensors_in_any_units(sensors):
    values = smooth(sensors)
    np.testing.assert_allclose(interpolate(sensors, values, sensors), values, atol=1e-10)
    moved = interpolate(sensors * [1e-3, 1e5] + 7, values, INSIDE * [1e-3, 1e5] + 7)
    np.testing.assert_allclose(moved, interpolate(sensors, values, INSIDE), atol=1e-9)


@pytest.mark.parametrize("sensors", [grid(*[np.linspace(0, 1, 6)] * 2), scattered(6)])
def test_a_gap_spoils_only_its_own_field(sensors):
    values = np.ones((2, 36))
    values[0, 3] = np.nan
    found = interpolate(sensors, values, INSIDE)
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1], 1)


def test_a_large_grid():
    sensors = grid(np.linspace(0, 1, 360), np.linspace(0, 1, 180))
    found = interpolate(sensors, smooth(sensors), INSIDE)
    np.testing.assert_allclose(found, smooth(INSIDE), atol=1e-9)


@pytest.mark.parametrize(
    ("positions", "at", "message"),
    [
        ([0, 0.3, 0.1 + 0.2, 1], [0.5], "Sensors 1 and 2 are both at 0.3"),
        ([[0, 0], [1, 2], [2, 4], [3, 6]], [[1, 2]], "one line"),
        ([[0, 1], [1, 1], [2, 1]], [[1, 1]], "one line"),
        ([0, 1, 2], [1, 2.5], "point 2.5 is outside"),
        ([[0, 0], [1, 0], [0, 1]], [[0.5, -1]], r"\(0.5, -1\) is outside"),
        ([0], [0], "Too few"),
        ([0, np.nan, 2], [1], "Row 1 of the positions"),
        (np.eye(3), np.eye(3), "one or two coordinates"),
        ([0, 1, 2], [[1, 1]], "shape"),
        (scattered(71), INSIDE, "at most 5000"),
    ],
)
def test_refusals(positions, at, message):
    with pytest.raises(DataError, match=message):
        interpolate(positions, np.ones(len(positions)), at)
