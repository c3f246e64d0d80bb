"""Linear diagnostics against systems whose matrices are known."""

import re

import numpy as np
import pytest
import scipy
import xarray as xr

import fieldfit as ff
from fieldfit import diagnostics as dg

# Very different units, and a step that isn't 1, so that a missed scale shows.
UNITS = np.array([1.0, 50.0])
SCALE = UNITS[:, None] / UNITS
B = np.array([[-0.3, 1.2], [-0.6, -0.5]]) * SCALE
Q = np.array([[1.0, 0.3], [0.3, 0.5]]) * np.outer(UNITS, UNITS)
DT = 0.5
C0 = scipy.linalg.solve_continuous_lyapunov(B, -Q)
LINEAR_FLOW = ff.Polynomial(
    degree=1, ridge=0, sparse=False, derivative="finite-difference", refine=False
)


def dataset(values, time):
    return xr.Dataset(
        {n: ("time", v) for n, v in zip("xyz", values.T, strict=False)}, {"time": time}
    )


def iterate(matrices, kicks):
    states = kicks.copy()
    for k in range(1, len(states)):
        states[k] += matrices[k % len(matrices)] @ states[k - 1]
    return states


def ornstein_uhlenbeck(count, rng=0, b=B, q=Q):
    g, c0 = scipy.linalg.expm(b * DT), scipy.linalg.solve_continuous_lyapunov(b, -q)
    kicks = np.random.default_rng(rng).multivariate_normal([0, 0], c0 - g @ c0 @ g.T, count)
    return dataset(iterate([g], kicks), DT * np.arange(count))


def second_order(count, first=1.5, second=-0.75):
    noise = np.random.default_rng(0).normal(size=(count, 1))
    return dataset(scipy.signal.lfilter([1], [1, -first, -second], noise, axis=0), np.arange(count))


def values(result):
    return np.stack([array.values for array in result.data_vars.values()], axis=-1)


@pytest.fixture(scope="module")
def model():
    return ff.fit(ornstein_uhlenbeck(100_000), ff.Linear(modes=False, lag=2))


@pytest.fixture(scope="module")
def ocean():
    data = ff.systems.ocean(40, rng=0)
    return data, ff.fit(data, ff.Linear(modes=6, lag=1))


@pytest.fixture(scope="module")
def seasonal():
    """The matrices, of which number m leads into month m + 1, and a model fitted to their run."""
    angle = 2 * np.pi * np.arange(12) / 12
    matrices = [np.array([[0.7 + 0.2 * np.cos(a), 0.55], [-0.55, 0.6]]) for a in angle]
    kicks = np.random.default_rng(0).normal(size=(24_000, 2))
    time = xr.date_range("1800-01-01", periods=len(kicks), freq="MS", unit="s")
    method = ff.Autoregressive(modes=False, memory=1, harmonics=1, degree=1, ridge=0)
    return matrices, ff.fit(dataset(iterate(matrices, kicks), time), method)


def test_matrices_of_an_ornstein_uhlenbeck_process(model):
    np.testing.assert_allclose(dg.operator(model) / SCALE, B / SCALE, atol=0.02)
    np.testing.assert_allclose(dg.noise_covariance(model), Q, rtol=0.05)
    g = scipy.linalg.expm(B * DT)
    np.testing.assert_allclose(dg.noise_covariance(model, per_step=True), C0 - g @ C0 @ g.T, 0.05)
    for lead, power in ((None, 2), (5, 5)):
        truth = np.linalg.matrix_power(g, power)
        np.testing.assert_allclose(dg.propagator(model, lead) / SCALE, truth / SCALE, atol=0.02)


def test_input_matrix():
    d, g = np.array([2.0, -30.0]), scipy.linalg.expm(B * DT)
    u = 7 + 3 * np.random.default_rng(0).normal(size=300)
    kicks = np.outer(np.roll(u, 1), np.linalg.solve(B, (g - np.eye(2)) @ d))
    data = dataset(iterate([g], kicks), DT * np.arange(300)).assign(u=("time", u))
    model = ff.fit(data, ff.Linear(modes=False, lag=1), inputs="u")
    np.testing.assert_allclose(dg.input_matrix(model).sel(input="u"), d, rtol=1e-6)
    steady = values(dg.fixed_points(model, inputs={"u": 2.0}))
    np.testing.assert_allclose(steady, [np.linalg.solve(-B, 2 * d)], rtol=1e-6)


def test_oscillation_pattern_is_the_eigenvector(model):
    modes, rate = dg.oscillation_patterns(model), max(np.linalg.eigvals(B), key=np.imag)
    np.testing.assert_allclose(modes.period, [2 * np.pi / rate.imag], rtol=0.02)
    np.testing.assert_allclose(modes.e_folding, [-1 / rate.real], rtol=0.03)
    pattern = np.array([1, 1j]) @ values(modes)[0]
    np.testing.assert_allclose(B @ pattern, rate * pattern, rtol=0.03)
    # The only mode holds all the variance.
    assert np.mean(np.abs(pattern) ** 2 / 2 / np.diag(C0)) == pytest.approx(1, rel=0.1)


def test_optimal_growth_of_a_non_normal_system():
    b, q = np.array([[-0.2, 2.0], [0.0, -0.6]]), np.diag([1.0, 0.02])
    data = ornstein_uhlenbeck(60_000, b=b, q=q).to_dataarray("place").drop_vars("place")
    model = ff.fit(data.rename("v"), ff.Linear(modes=2, lag=1))
    found = dg.optimal_growth(model, [2, 5])
    for lead in (1.0, 2.5):
        g, one = scipy.linalg.expm(b * lead), found.sel(lead=lead)
        _, gains, directions = np.linalg.svd(g)
        assert gains[0] > 1.5
        assert one.growth == pytest.approx(gains[0] ** 2, rel=0.08)
        initial, final = one.v.values
        assert abs(initial @ directions[0]) > 0.999 * np.linalg.norm(initial)
        assert np.linalg.norm(final - g @ initial) < 0.05 * np.linalg.norm(final)


def test_growth_for_a_target_is_what_a_forecast_gives(ocean):
    data, model = ocean
    region = ff.Region(lat=(-5, 5), lon=(190, 240))
    best, overall = (dg.optimal_growth(model, 6, target=t).sst[0] for t in (region, None))
    history = data.isel(time=slice(0, 2))
    pushed = history + best.sel(stage="initial", drop=True).reset_coords(drop=True)
    change = model.forecast(pushed, 6).sst - model.forecast(history, 6).sst
    np.testing.assert_allclose(change[0, -1], best.sel(stage="final"), atol=1e-4)

    def gain(maps):
        area = np.cos(np.radians(maps.lat))
        final = maps[1].where(region.mask(maps)).weighted(area).mean()
        return final**2 / (maps[0] ** 2).weighted(area).mean()

    assert gain(best) > gain(overall)
    assert best.attrs["units"] == "degC"


def test_steady_response_and_its_inverse(model):
    force = np.array([1.0, 20.0])
    response = dg.forced_response(model, {"x": force[0], "y": force[1]})
    np.testing.assert_allclose(values(response), np.linalg.solve(-B, force), rtol=0.04)
    np.testing.assert_allclose(values(dg.required_forcing(model, response)), force)


def test_response_to_a_varying_forcing(model):
    time = 3 + DT * np.arange(40)
    force = xr.DataArray(np.where(time < 10, 1.0, 0.0), {"time": time}, name="x")

    def switched_on(at):
        rise = [scipy.linalg.expm(B * max(t - at, 0)) - np.eye(2) for t in time]
        return np.linalg.solve(B, rise)[..., 0]

    found = values(dg.forced_response(model, force))
    np.testing.assert_allclose(found / UNITS, (switched_on(3) - switched_on(10)) / UNITS, atol=0.03)
    with pytest.raises(ff.DataError, match="gap"):
        dg.forced_response(model, force.drop_isel(time=5))


def test_forcing_maps_are_matched_by_label_and_unit(ocean):
    _, model = ocean
    wanted = dg.oscillation_patterns(model).isel(mode=0, part=0, drop=True)
    force = dg.required_forcing(model, wanted)
    assert force.sst.units == "degC/months"
    back = dg.forced_response(model, force.sortby("lat", ascending=False))
    np.testing.assert_allclose(back.sst, wanted.sst, atol=1e-8)
    assert back.captured == pytest.approx(1)
    assert force.sst.units == "degC/months"
    with pytest.raises(ff.DataError, match="K/day"):
        dg.forced_response(model, force.sst.assign_attrs(units="K/day"))
    with pytest.raises(ff.DataError, match="variables: sst"):
        dg.forced_response(model, {"temperature": 1.0})


def test_expected_error(model):
    g = scipy.linalg.expm(B * 3 * DT)
    truth = np.sqrt(np.diag(C0 - g @ C0 @ g.T))
    np.testing.assert_allclose(values(dg.expected_error(model, 3))[0], truth, rtol=0.02)


def test_expected_error_counts_the_discarded_modes(ocean):
    data, model = ocean
    spread = (data.sst.groupby("time.month") - data.sst.groupby("time.month").mean()).std("time")
    for fitted in (model, ff.fit(data, ff.Mean(modes=3))):
        error = dg.expected_error(fitted, 200)
        np.testing.assert_allclose(error.sst[0], spread, rtol=0.03)
        assert error.relative_error.item() == pytest.approx(1, abs=0.02)


def test_tau_test_tells_a_markov_process_from_one_with_memory(model):
    passing = dg.tau_test(model, [1, 2, 4])
    assert passing.passed.all()
    np.testing.assert_allclose(passing.operator_norm, passing.operator_norm[0].item(), rtol=0.1)
    np.testing.assert_allclose(passing.observed, passing.predicted, atol=0.03)
    data = second_order(1000)
    assert not dg.tau_test(ff.fit(data, ff.Linear(False, 1))).passed.sel(lag=[2, 3, 4]).any()
    assert dg.tau_test(ff.fit(data, ff.Autoregressive(False, 2, 0, 1))).passed.all()


def test_tau_test_p_values_are_uniform_on_new_data(model):
    records = (ornstein_uhlenbeck(300, seed) for seed in range(1, 61))
    p_values = [dg.tau_test(model, 4, data=record).p_value.item() for record in records]
    assert scipy.stats.kstest(p_values, "uniform").pvalue > 0.01


def test_a_nyquist_mode_leaves_g_and_the_advice_works():
    kicks = np.random.default_rng(0).normal(size=(5000, 2))
    data = dataset(iterate([np.diag([0.9, -0.8])], kicks), np.arange(5000))
    model = ff.fit(data, ff.Linear(modes=False, lag=3))
    np.testing.assert_allclose(dg.propagator(model), np.diag([0.9, -0.8]) ** 3, atol=0.06)
    np.testing.assert_allclose(dg.oscillation_patterns(model).period, [np.inf, 6])
    with pytest.raises(ff.DataError, match="multiples of 3"):
        dg.propagator(model, 4)
    with pytest.raises(ff.DataError, match="Nyquist") as caught:
        dg.operator(model)
    lag = int(re.search(r"lag=(\d+)", str(caught.value))[1])
    assert np.isfinite(dg.operator(ff.fit(data, ff.Linear(modes=False, lag=lag)))).all()


def test_delays():
    model = ff.fit(second_order(20_000), ff.Autoregressive(False, 2, 0, 1))
    root = np.roots([1, -1.5, 0.75])[0]
    modes = dg.oscillation_patterns(model)
    np.testing.assert_allclose(modes.period, [2 * np.pi / abs(np.angle(root))], rtol=0.02)
    np.testing.assert_allclose(modes.multiplier, [abs(root)], rtol=0.01)
    assert dg.propagator(model).sel(source="x[t-1]").item() == pytest.approx(-0.75, abs=0.02)
    assert dg.forced_response(model, {"x": 1}).x.item() == pytest.approx(4, rel=0.05)
    assert dg.optimal_growth(model, 1).growth.item() == pytest.approx((1.5 / 1.75) ** 2, rel=0.02)
    np.testing.assert_allclose(dg.expected_error(model, [1, 2]).x, [1, np.hypot(1, 1.5)], 0.02)
    with pytest.raises(ff.DataError, match="no single B"):
        dg.operator(model)


def test_floquet_modes(seasonal):
    matrices, model = seasonal
    year = np.linalg.multi_dot(matrices[::-1])
    modes = dg.oscillation_patterns(model, start=12)
    np.testing.assert_allclose(modes.multiplier, np.abs(np.linalg.eigvals(year)[:1]), rtol=0.1)
    # About 0.7 radians a month is one whole turn a year more than the multiplier shows.
    turn = abs(np.angle(np.linalg.eigvals(year)[0]))
    np.testing.assert_allclose(modes.period, [12 * 2 * np.pi / (turn + 2 * np.pi)], rtol=0.02)
    pattern = np.array([1, 1j]) @ values(modes)[0]
    ratios = year @ pattern / pattern
    assert ratios[0] == pytest.approx(ratios[1], rel=0.1)


def test_floquet_modes_that_a_whole_cycle_damps_below_rounding():
    angle = 2 * np.pi * np.arange(100) / 100
    turning = 0.5 * np.array([[np.cos(0.9), np.sin(0.9)], [-np.sin(0.9), np.cos(0.9)]])
    matrices = [scipy.linalg.block_diag(0.9 + 0.05 * np.cos(a), turning) for a in angle]
    kicks = np.random.default_rng(0).normal(size=(20_000, 3))
    data = dataset(iterate(matrices, kicks), np.arange(len(kicks)))
    modes = dg.oscillation_patterns(ff.fit(data, ff.Autoregressive(False, 1, 1, 1), season=100))
    np.testing.assert_allclose(modes.e_folding, -1 / np.log([0.9, 0.5]), rtol=0.06)
    np.testing.assert_allclose(modes.period, [np.inf, 2 * np.pi / 0.9], rtol=0.03)


def test_the_start_month(seasonal):
    matrices, model = seasonal
    for month in (3, 6):
        truth = matrices[month + 1] @ matrices[month]
        np.testing.assert_allclose(dg.propagator(model, 2, start=month), truth, atol=0.03)
    time = xr.date_range("2000-04-01", periods=240, freq="MS")
    settled = dg.forced_response(model, xr.DataArray(np.ones(240), {"time": time}, name="x"))
    for month, stamp in ((2, "2020-02-01"), (9, "2019-09-01")):
        steady = dg.forced_response(model, {"x": 1}, start=month)
        np.testing.assert_allclose(values(steady), values(settled.sel(time=stamp)), rtol=1e-6)
    with pytest.raises(ff.DataError, match="from 1 to 12"):
        dg.propagator(model, start=13)


def test_a_linear_flow():
    time = 0.02 * np.arange(500)
    model = ff.fit(dataset(scipy.linalg.expm(B * time[:, None, None]) @ UNITS, time), LINEAR_FLOW)
    np.testing.assert_allclose(dg.operator(model), B, rtol=1e-3)
    np.testing.assert_allclose(dg.propagator(model, 50), scipy.linalg.expm(B), rtol=1e-3)
    assert dg.stability(model).verdict == "decays"


def test_the_mean_has_no_modes():
    model = ff.fit(ornstein_uhlenbeck(200), ff.Mean())
    assert not dg.propagator(model).any()
    assert dg.stability(model).verdict == "decays"
    with pytest.raises(ff.DataError, match=r"no memory.*ff\.Linear"):
        dg.oscillation_patterns(model)
