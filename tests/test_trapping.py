"""Trapping regions, checked against the equations that they are about."""

import numpy as np
import pytest
import xarray as xr

import fieldfit as ff
from fieldfit.diagnostics import trapping_region
from fieldfit.numerics.trapping import find_trap

CLOSED_FORM = ff.Polynomial(ridge=0, sparse=False, derivative="finite-difference", refine=False)


def outward_speeds(model, region, distance):
    """How fast the distance grows on a shell, by the printed coefficients alone."""
    weights, centre = region.weights.values, region.centre.values
    directions = np.random.default_rng(0).standard_normal((4000, len(centre)))
    offsets = distance * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    points = centre + offsets / np.sqrt(weights)
    table = model.coefficients
    value = dict(zip(table["state"].values, points.T, strict=True), **{"1": np.ones(len(points))})
    terms = [np.prod([value[v] for v in term.split("*")], axis=0) for term in table["term"].values]
    return np.sum((table.values @ terms).T * weights * (points - centre), axis=1) / distance


@pytest.mark.parametrize("method", [ff.Polynomial(), CLOSED_FORM])
@pytest.mark.parametrize("units", [(1, 1, 1), (1e3, -0.02, 7)])
def test_lorenz_is_trapped_in_any_units(method, units):
    data = ff.systems.lorenz63(2000)
    data = xr.Dataset({name: unit * data[name] for name, unit in zip("xyz", units, strict=True)})
    model = ff.fit(data, method)
    region = trapping_region(model)

    distances = np.sqrt(
        (region.weights * (data.to_dataarray("state") - region.centre) ** 2).sum("state")
    )
    assert distances.max() < region.radius < 5 * distances.max()
    assert region.reach > 10 * region.radius
    for distance in np.geomspace(1.001 * region.radius, min(region.reach, 1e6), 5):
        assert outward_speeds(model, region, distance).max() < 0
    assert "never leave" in str(region)


def test_a_leak_limits_the_reach():
    # ds/dt = -s + 0.01 s² returns from anywhere below 100, and from nowhere above.
    trap = find_trap(np.zeros(1), -np.eye(1), np.full((1, 1, 1), 0.01))
    assert trap.radius < 1e-3
    assert trap.centre[0] + trap.reach == pytest.approx(100, rel=1e-3)


def test_an_unbounded_flow_has_no_trap():
    quadratic = np.zeros((3, 3, 3))
    quadratic[1, 0, 2] = quadratic[1, 2, 0] = -0.5
    quadratic[2, 0, 1] = quadratic[2, 1, 0] = 0.5
    assert find_trap(np.zeros(3), np.diag([0.1, -1.0, -1.0]), quadratic) is None


def test_other_models_have_none():
    assert trapping_region(ff.fit(ff.systems.lorenz63(300), ff.Linear(lag=1))) is None
