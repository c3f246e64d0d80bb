"""Nonlinear diagnostics against Lorenz's and Hénon's systems."""

from dataclasses import replace

import numpy as np
import pytest
import scipy
import xarray as xr

import fieldfit as ff
from fieldfit import diagnostics as dg

CLOSED_FORM = ff.Polynomial(ridge=0, sparse=False, derivative="finite-difference", refine=False)
B = np.array([[-10, 10, 0], [28, -1, 0], [0, 0, -8 / 3]])
C = np.zeros((3, 3, 3))
C[1, 0, 2], C[2, 0, 1] = -1, 1


@pytest.fixture(scope="module")
def data():
    return ff.systems.lorenz63(10_500, 0.005).isel(time=slice(500, None))


@pytest.fixture(scope="module")
def lorenz(data):
    return ff.fit(data, CLOSED_FORM)


@pytest.fixture(scope="module")
def henon():
    x = [0.1, 0.1]
    for _ in range(2000):
        x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
    method = ff.Autoregressive(modes=False, memory=2, harmonics=0, degree=2, ridge=0)
    return ff.fit(xr.Dataset({"x": ("time", x[100:])}), method)


def series(**values):
    return xr.Dataset({name: ("time", value) for name, value in values.items()})


def test_tensors(lorenz):
    found = dg.tensors(lorenz)
    np.testing.assert_allclose(found.c, 0, atol=0.05)
    np.testing.assert_allclose(found.B, B, atol=0.02)
    np.testing.assert_allclose(found.C, (C + C.transpose(0, 2, 1)) / 2, atol=0.001)


def test_term_shares(lorenz, data, henon):
    sizes = np.sqrt([(data.x**2 * data.y**2).mean(), (8 / 3) ** 2 * (data.z**2).mean()])
    found = dg.term_shares(lorenz).sel(state="z", term=["x*y", "z"])
    np.testing.assert_allclose(found.rms, sizes, rtol=0.002)
    np.testing.assert_allclose(found.share, sizes / sizes.sum(), rtol=0.005)
    part = data.isel(time=slice(300))
    mean = dg.term_shares(lorenz, data=part)["mean"].sel(state="x", term="y")
    assert mean.item() == pytest.approx(10 * part.y.mean().item(), rel=0.005)
    assert dg.term_shares(henon).rms.sel(term="1").item() == pytest.approx(1, rel=1e-4)


def test_energy_budget(lorenz, data):
    found, (x, y, z) = dg.energy_budget(lorenz), (v - v.mean() for v in data.values())
    triple = (x * y * z).mean().item()
    quadratic = found.budget.sel(part="quadratic")
    np.testing.assert_allclose(quadratic, [0, -triple, triple], atol=0.002 * triple)
    np.testing.assert_allclose(found.transfer.sum("source"), quadratic, atol=0.002 * triple)
    np.testing.assert_allclose(found.transfer, -found.transfer.values.T)
    change = [(v[-1] ** 2 - v[0] ** 2) / 2 / np.ptp(data.time.values) for v in (x, y, z)]
    np.testing.assert_allclose(found.budget.sum("part"), change, atol=0.002 * triple)


def test_noise_balances_damping():
    x = scipy.signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=5000))
    budget = dg.energy_budget(ff.fit(series(x=x), ff.Linear(False, 1))).budget[0]
    assert budget.sel(part="noise") == pytest.approx(-np.log(0.6) / (1 - 0.36), rel=0.08)
    assert abs(budget.sum()) < 0.005


def test_fixed_points_of_lorenz(lorenz):
    found, side = dg.fixed_points(lorenz).sortby("x"), np.sqrt(72)
    found = found.isel(point=found.distance < 3)
    truth = [[-side, -side, 27], [0, 0, 0], [side, side, 27]]
    np.testing.assert_allclose(found.to_dataarray().T, truth, atol=0.02)
    assert not found.stable.any()
    np.testing.assert_allclose(found.growth_rate[1], [11.828, -8 / 3, -22.828], rtol=0.005)
    np.testing.assert_allclose(found.growth_rate[0], [0.094, 0.094, -13.855], atol=0.01)
    np.testing.assert_allclose(abs(found.angular_frequency[0, 0]), 10.195, rtol=0.005)


def test_fixed_points_of_henon(henon):
    found = dg.fixed_points(henon).sortby("x")
    found = found.isel(point=found.distance < 3)
    roots = np.sort(np.roots([1.4, 0.7, -1]))
    np.testing.assert_allclose(found.x, roots, rtol=1e-4)
    leading = [np.abs(np.roots([1, 2.8 * root, -0.3])).max() for root in roots]
    np.testing.assert_allclose(found.growth_rate[:, 0], np.log(leading), rtol=1e-4)


def test_lyapunov_spectrum_of_lorenz(lorenz):
    found = dg.lyapunov_spectrum(lorenz)
    np.testing.assert_allclose(found.exponent[[0, 2]], [0.906, -14.572], rtol=0.01)
    assert abs(found.exponent[1]) < 0.01
    assert 0 < found.standard_error[0] < 0.01
    assert found.dimension.item() == pytest.approx(2.062, abs=0.002)


def test_lyapunov_spectrum_of_henon(henon):
    found = dg.lyapunov_spectrum(henon).exponent
    assert found[0].item() == pytest.approx(0.419, rel=0.02)
    assert found.sum().item() == pytest.approx(np.log(0.3), rel=1e-4)


def test_the_true_terms_agree_in_any_form(lorenz):
    own = dg.tensors(lorenz)
    shuffled = {name: array.isel(state=[2, 0, 1]).T for name, array in own.items()}
    for given in ({"B": B, "C": C}, {"B": B, "C": C.transpose(0, 2, 1)}, shuffled):
        assert (dg.compare_terms(lorenz, **given).verdict == "agrees").all()
    with pytest.raises(ff.DataError, match=r"shape \(3, 3\), in the order x, y, z"):
        dg.compare_terms(lorenz, B=np.eye(2))


def test_wrong_terms_are_named(lorenz):
    b, c = B.copy(), C.copy()
    b[0, 0], b[1, 0], b[2, 2], c[2, 0, 1], c[0, 1, 2] = -12, 20, 8 / 3, 0, 0.5
    verdicts = dg.compare_terms(lorenz, B=b, C=c).verdict.to_series()
    assert verdicts[verdicts != "agrees"].to_dict() == {
        ("x", "x"): "too strong",
        ("x", "y*z"): "spurious",
        ("y", "x"): "too weak",
        ("z", "z"): "wrong sign",
        ("z", "x*y"): "missing",
    }


def test_a_difference_within_the_standard_errors_agrees(lorenz):
    right = lorenz.dynamics.tendency.about(lorenz.encoding.zero)
    for share, verdict in ((0.05, "agrees"), (0.01, "too strong")):
        flow = replace(lorenz.dynamics, tendency=right, errors=share * abs(right.coefficients))
        found = dg.compare_terms(replace(lorenz, dynamics=flow), B=1.1 * B, C=C)
        assert found.verdict.sel(state="y", term="x") == verdict


def test_long_run_statistics_of_lorenz(lorenz, data):
    found = dg.long_run_statistics(lorenz).sel(state="z")
    measured = found.sel(source="data")
    assert measured["mean"].item() == pytest.approx(data.z.mean().item())
    assert measured["skewness"].item() == pytest.approx(scipy.stats.skew(data.z.values))
    np.testing.assert_allclose(found["std"], 8.6, rtol=0.08)
    np.testing.assert_allclose(found.density.swap_dims(bin="value").integrate("value"), 1, 1e-3)
    np.testing.assert_allclose(found.spectrum.idxmax("frequency"), 1.32, atol=0.1)


def test_the_spectrum_of_red_noise():
    x = scipy.signal.lfilter([3], [1, -0.6], np.random.default_rng(0).normal(size=8000))
    found = dg.long_run_statistics(ff.fit(series(x=x), ff.Linear(False, 1), dt=0.1)).sel(state="x")
    truth = 2 * 0.1 * 9 / abs(1 - 0.6 * np.exp(2j * np.pi * 0.1 * found.frequency)) ** 2
    ratio = (found.spectrum / truth).mean("frequency")
    np.testing.assert_allclose(ratio, [1, 0, 1], atol=0.06)


def test_stability_verdicts(lorenz, data):
    assert str(dg.stability(lorenz)).startswith("The model stays bounded")
    assert dg.stability(ff.fit(data, ff.Linear(False, 10))).verdict == "decays"
    time = np.linspace(0, 4, 400)
    assert dg.stability(ff.fit(series(x=np.exp(time)), ff.Linear(False, 1, True)))[0] == "grows"
    logistic = series(x=1 / (1 + np.exp(4 - 4 * time)))
    assert dg.stability(ff.fit(logistic, CLOSED_FORM)).verdict == "decays"
    circle = series(x=np.cos(20 * time), y=np.sin(20 * time))
    assert dg.stability(ff.fit(circle, ff.Linear(False, 1, True))).verdict == "bounded"

    right = lorenz.dynamics.tendency
    backward = replace(lorenz.dynamics, tendency=replace(right, coefficients=-right.coefficients))
    unstable = replace(lorenz, dynamics=backward)
    assert dg.stability(unstable).verdict == "diverges"
    with pytest.raises(ff.DataError, match="diverges"):
        dg.lyapunov_spectrum(unstable)


def test_refusals_name_a_method_that_works(lorenz, henon):
    with pytest.raises(ff.DataError, match=r"nonlinear.*ff\.Linear"):
        dg.oscillation_patterns(lorenz)
    with pytest.raises(ff.DataError, match=r"is a map.*ff\.Polynomial"):
        dg.energy_budget(henon)
    with pytest.raises(ff.DataError, match="it has none"):
        dg.fixed_points(lorenz, inputs={"u": 1.0})


def test_a_volterra_series_of_runs_that_begin_in_motion():
    inputs = ff.systems.steps(1300, 0, 1, rng=0)
    output = np.convolve(inputs, 0.9 ** np.arange(200))[:1300]
    output += 0.01 * np.random.default_rng(0).normal(size=1300)
    data = xr.Dataset({"y": ("time", output), "u": ("time", inputs)})
    runs = [data.isel(time=slice(100, 700)), data.isel(time=slice(700, None))]
    model = ff.fit(runs, ff.Volterra(order=1, size=2, poles=0.9), inputs="u")
    assert dg.stability(model).verdict == "bounded"
    spread = dg.long_run_statistics(model)["std"].sel(state="y")
    np.testing.assert_allclose(spread, output[100:].std(), rtol=0.03)
