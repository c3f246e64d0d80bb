"""Polynomial models of small systems with closed forms: growth, noise and short runs."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.signal
import xarray as xr

import fieldfit as ff

PLAIN = {"ridge": 0, "sparse": False, "derivative": "finite-difference", "refine": False}


def table(dt, **columns):
    time = dt * np.arange(len(columns["x"]))
    return xr.Dataset({name: ("time", v) for name, v in columns.items()}, {"time": time})


def oscillator(start, count, dt, growth):
    matrix = np.array([[0, 1], [-4, growth]])
    x, y = np.transpose([scipy.linalg.expm(matrix * dt * k) @ start for k in range(count)])
    return table(dt, x=x, y=y)


def relaxation(forcing):
    """dx/dt = -x + forcing, which is held for steps of 0.1."""
    return scipy.signal.lfilter([0, 1 - np.exp(-0.1)], [1, -np.exp(-0.1)], forcing)


def coefficient(model, state, term):
    return model.coefficients.sel(state=state, term=term).item()


@pytest.mark.parametrize(
    ("settings", "noise"),
    [
        ({}, 0),
        ({}, 0.1),
        ({"sparse": True}, 0),
        ({"sparse": False}, 0),
        ({"degree": 1}, 0),
        ({"refine": True}, 0.1),
    ],
)
def test_a_thrown_ball_keeps_falling(settings, noise):
    t = 0.04 * np.arange(200)
    truth = table(0.04, x=20 * t - 4.9 * t**2, y=20 - 9.8 * t)
    errors = np.random.default_rng(0).normal(0, noise, (2, 100))
    data = truth.isel(time=slice(100)) + table(0.04, x=errors[0], y=errors[1])
    run = ff.fit(data, ff.Polynomial(**settings)).simulate(steps=100)
    np.testing.assert_allclose(run.x[-1], truth.x[-1], rtol=1e-5 + noise / 2)


def test_growth_survives_in_a_record_of_under_two_cycles():
    model = ff.fit(oscillator([1, 0], 100, 0.05, 0.4), ff.Polynomial())
    assert coefficient(model, "y", "y") == pytest.approx(0.4, rel=1e-4)


def test_growth_survives_conservation():
    data = table(0.05, x=np.exp(0.025 * np.arange(100)))
    model = ff.fit(data, ff.Polynomial(conserve=True))
    assert model.method.conserve
    assert coefficient(model, "x", "x") == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("settings", [{"derivative": "finite-difference"}, {"ridge": 1e-3}])
def test_sparse_fits_keep_the_damping_of_a_noisy_system(settings):
    data = table(0.1, x=relaxation(np.random.default_rng(0).normal(size=800)))
    model = ff.fit(data, ff.Polynomial(sparse=True, **settings))
    assert coefficient(model, "x", "x") == pytest.approx(-1, abs=0.3)


@pytest.mark.parametrize(
    ("kicks", "sensor", "error"), [(1, 0, 0.15), (0, 0.03, 0.05), (0, 0, 0.01)]
)
def test_differences_keep_the_damping_under_a_restless_input(kicks, sensor, error):
    u, forcing, misreading = np.random.default_rng(0).normal(size=(3, 4000))
    data = table(0.1, x=relaxation(u + kicks * forcing) + sensor * misreading, u=u)
    model = ff.fit(data, ff.Polynomial(**PLAIN), inputs="u")
    assert coefficient(model, "x", "x") == pytest.approx(-1, abs=error)


def test_the_closed_form_takes_runs_of_four_samples():
    starts = np.random.default_rng(0).normal(size=(20, 2))
    model = ff.fit([oscillator(s, 4, 0.05, -0.2) for s in starts], ff.Polynomial(**PLAIN))
    assert coefficient(model, "y", "x") == pytest.approx(-4, rel=0.01)


def test_a_dense_search_takes_pairs_of_samples():
    starts = np.random.default_rng(0).normal(size=(30, 2))
    model = ff.fit([oscillator(s, 2, 0.05, -0.2) for s in starts], ff.Polynomial(sparse=False))
    assert coefficient(model, "y", "x") == pytest.approx(-4, rel=0.01)


def test_a_dense_search_follows_one_clean_epidemic():
    def tendency(state, _):
        infections, recoveries = 0.5 * state[0] * state[1], 0.1 * state[1]
        return -infections, infections - recoveries, recoveries

    x, y, z = scipy.integrate.odeint(tendency, [0.99, 0.01, 0], 0.5 * np.arange(150), rtol=1e-11).T
    data = table(0.5, x=x, y=y, z=z)
    run = ff.fit(data, ff.Polynomial(sparse=False)).simulate(data.isel(time=slice(10)), 140)
    np.testing.assert_allclose(run.y, y[10:], atol=0.04)
