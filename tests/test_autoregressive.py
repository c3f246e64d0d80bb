import numpy as np
import pytest
import scipy
import xarray as xr

import fieldfit as ff
from fieldfit.methods.autoregressive_ridge import most_probable
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.terms import monomials


def table(**columns):
    return xr.Dataset({name: ("time", values) for name, values in columns.items()})


def monthly(data, first="1900-01"):
    times = xr.date_range(first, periods=data.sizes["time"], freq="MS", unit="s")
    return data.assign_coords(time=times)


def terms(model, state):
    row = model.coefficients.sel(state=state).to_series()
    return row[row != 0].to_dict()


GROWTH = 0.6 + 0.35 * np.cos(2 * np.pi * np.arange(12) / 12)
KICKS = np.sqrt(1 + 0.7 * np.sin(2 * np.pi * np.arange(12) / 12))


@pytest.fixture(scope="module")
def seasonal():
    x = np.random.default_rng(0).standard_normal(12 * 330) * np.tile(KICKS, 330)
    for k in range(1, len(x)):
        x[k] += GROWTH[k % 12] * x[k - 1]
    data = monthly(table(x=x))
    return data, ff.fit(data, ff.Autoregressive(degree=1))


def duffing(seed, count=3000, noise=0.0, size=1.0):
    rng = np.random.default_rng(seed)
    u, y = size * rng.uniform(-1, 1, count), np.zeros(count)
    for k in range(2, count):
        y[k] = 1.2 * y[k - 1] - 0.7 * y[k - 2] - 0.15 * y[k - 1] ** 3 + 0.3 * u[k] + 0.2 * u[k - 1]
    return table(u=u, y=y + noise * rng.standard_normal(count))


def free_run_error(model, data):
    rest = data.isel(time=slice(30, None))
    run = model.simulate(data.isel(time=slice(30)), inputs=rest["u"].values)
    return np.std(run["y"].values - rest["y"].values)


def test_without_a_ridge_it_is_least_squares():
    x = np.random.default_rng(0).standard_normal((300, 2)).cumsum(axis=0) + 5
    model = ff.fit(table(a=x[:, 0], b=x[:, 1]), ff.Autoregressive(False, 2, 0, 1, ridge=0))
    expected = np.linalg.lstsq(np.column_stack([np.ones(298), x[1:-1], x[:-2]]), x[2:])[0]
    names = ["1", "a[t-1]", "b[t-1]", "a[t-2]", "b[t-2]"]
    np.testing.assert_allclose(model.coefficients.sel(term=names).T, expected, atol=1e-9)
    assert model.choice is None


def test_the_ridge_maximises_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((80, 10))
    y = x @ rng.normal(0, 0.3, 10) + rng.standard_normal(80)

    def cost(log_ridge):
        covariance = np.eye(80) + x @ x.T / (80 * np.exp(log_ridge))
        noise = y @ np.linalg.solve(covariance, y) / 80
        return (80 * np.log(noise) + np.linalg.slogdet(covariance)[1]) / 2

    best = scipy.optimize.minimize_scalar(cost, bounds=(-9, 5))
    moments, one_group = Moments.of(monomials(10, 1, 1), x, y[:, None]), np.zeros((1, 10), int)
    found = most_probable(moments, np.zeros((1, 10)), np.ones(10), [(one_group, 1e-3)])
    np.testing.assert_allclose(found.ridges, np.exp(best.x), rtol=0.03)
    assert found.evidence == pytest.approx(-best.fun, abs=0.02)


def test_shrinkage_keeps_real_couplings_and_drops_the_rest():
    step = 0.7 * np.eye(10)
    step[0, 1], step[1, 0] = 0.4, -0.4
    x = np.random.default_rng(0).standard_normal((250, 10))
    for k in range(1, len(x)):
        x[k] += step @ x[k - 1]

    def error(ridge):
        model = ff.fit(x, ff.Autoregressive(False, 3, 0, 1, ridge))
        return model.coefficients.values[:, 1:] - np.pad(step, ((0, 0), (0, 20)))

    assert np.linalg.norm(error(1)) < 0.3 * np.linalg.norm(error(0))
    assert np.abs(error(1)[[0, 1], [1, 0]]).max() < 0.12


def test_it_finds_the_memory():
    x = scipy.signal.lfilter([1], [1, -1.2, 0.6], np.random.default_rng(0).standard_normal(3000))
    model = ff.fit(table(x=x), ff.Autoregressive())
    assert (model.method.memory, model.method.degree) == (2, 1)
    found = terms(model, "x")
    assert [found["x[t-1]"], found["x[t-2]"]] == pytest.approx([1.2, -0.6], abs=0.04)


def test_the_season_comes_from_each_start(seasonal):
    data, model = seasonal
    assert model.method.harmonics == 1
    for first in (100, 105):
        history = data.isel(time=slice(first, first + 60))
        starts = history["time"].values[-12:]
        runs = [model.forecast(history * k, 1, starts=starts)["x"].values[:, 0] for k in (1, 2)]
        gain = (runs[1] - runs[0]) / history["x"].values[-12:]
        np.testing.assert_allclose(gain, np.roll(GROWTH, -first - 1), atol=0.06)


def test_the_noise_follows_the_season(seasonal):
    data, model = seasonal
    starts = data["time"].values[119:131]
    members = model.forecast(data, 1, starts=starts, members=3000, rng=0)["x"]
    np.testing.assert_allclose(members.std("member")[:, 0], KICKS, rtol=0.12)


def test_the_recorded_settings_give_the_same_model(seasonal, tmp_path):
    data, model = seasonal
    again = ff.fit(data, model.method)
    assert again.choice is None
    again.save(tmp_path / "model.nc")
    xr.testing.assert_allclose(ff.load(tmp_path / "model.nc").coefficients, model.coefficients)


def test_runs_are_not_joined():
    runs = [table(x=3 + start * 0.8 ** np.arange(15)) for start in (5, -4, 2)]
    found = terms(ff.fit(runs, ff.Autoregressive(False, 1, 0, 1)), "x")
    assert found == pytest.approx({"1": 0.6, "x[t-1]": 0.8}, abs=1e-6)


def test_sparse_terms_are_in_the_users_variables():
    x = np.full(500, 0.1)
    for k in range(2, len(x)):
        x[k] = 1 - 1.4 * x[k - 1] ** 2 + 0.3 * x[k - 2]
    model = ff.fit(table(x=x))
    assert terms(model, "x") == pytest.approx({"1": 1, "x[t-2]": 0.3, "x[t-1]*x[t-1]": -1.4})


def test_narx_with_feed_through():
    model = ff.fit(duffing(0), ff.Autoregressive(False, 2, 0, 3, sparse=True), inputs="u")
    found = {name: value for name, value in terms(model, "y").items() if abs(value) > 1e-12}
    cube = "y[t-1]*y[t-1]*y[t-1]"
    assert found == pytest.approx(
        {"y[t-1]": 1.2, "y[t-2]": -0.7, cube: -0.15, "u": 0.3, "u[t-1]": 0.2}
    )


def test_refinement_undoes_the_bias_of_sensor_noise():
    train, test = duffing(0, noise=0.1), duffing(1, size=0.9)
    plain, refined = (
        free_run_error(ff.fit(train, ff.Autoregressive(False, 2, 0, 3, refine=r), inputs="u"), test)
        for r in (False, True)
    )
    assert refined < 0.03 and refined < plain / 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory": 0}, "at least 1"),
        ({"ridge": -1.0}, "at least 0"),
        ({"sparse": "yes"}, "True or False"),
        ({"harmonics": 1}, "season=12"),
        ({"memory": 60, "harmonics": 0, "degree": 1}, "Too few samples"),
        ({"memory": 10**9, "harmonics": 0, "degree": 1}, "Too few samples"),
        ({"memory": 1, "harmonics": 0, "degree": 40}, "limit"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ff.DataError, match=message):
        ff.fit(np.random.default_rng(0).standard_normal((50, 4)), ff.Autoregressive(**settings))
