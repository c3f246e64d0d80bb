import numpy as np
import pytest
import xarray as xr

import fieldfit as ff

B = np.array([[-0.5, 2.0], [-1.0, -0.3]])
Q = np.array([[1.0, 0.3], [0.3, 0.5]])
D = np.array([1.0, -2.0])


def rates(model, terms=("x", "y")):
    return model.coefficients.sel(term=list(terms)).values


@pytest.mark.parametrize("lag", [1, 4])
def test_it_recovers_an_ornstein_uhlenbeck_process(linear_process, lag):
    data = linear_process(B, Q, 60_000, 0.1)
    model = ff.fit(data, ff.Linear(modes=False, lag=lag))
    np.testing.assert_allclose(rates(model), B, atol=0.05)
    run = model.simulate(steps=400, members=500, rng=0).isel(time=slice(100, None))
    np.testing.assert_allclose(run.std().to_dataarray(), data.std().to_dataarray(), rtol=0.03)


def test_it_is_the_textbook_model(linear_process):
    data = linear_process(B, Q, 500, 0.1)
    states = (data - data.mean()).to_dataarray().values
    before, after = states[:, :-3], states[:, 3:]
    g = after @ before.T @ np.linalg.inv(before @ before.T)
    forecast = ff.fit(data, ff.Linear(modes=2, lag=3)).forecast(data, 6, anomalies=True)
    np.testing.assert_allclose(forecast.to_dataarray()[:, 0, 5], g @ g @ states[:, -1], rtol=1e-9)


@pytest.mark.parametrize("lag", [1, 3])
def test_it_recovers_the_input_matrix_exactly_without_noise(linear_process, lag):
    u = 3 + np.random.default_rng(0).normal(size=400)
    data = linear_process(B, 0 * Q, 400, 0.1, D, u)
    model = ff.fit(data.isel(time=slice(300)), ff.Linear(modes=False, lag=lag), inputs="u")
    np.testing.assert_allclose(rates(model, "xyu1"), np.c_[B, D, [0, 0]], atol=1e-8)
    with pytest.warns(ff.ExtrapolationWarning, match="trained on"):
        steady = model.simulate(inputs=np.full(600, 10.0)).isel(time=-1)
    np.testing.assert_allclose(steady.to_dataarray(), -np.linalg.solve(B, 10 * D), rtol=1e-6)


def test_no_pair_straddles_a_gap_or_two_runs():
    def decay(start, first):
        values = start * 0.9 ** np.arange(30)
        return xr.Dataset({"x": ("time", values)}, {"time": first + np.arange(30)})

    gappy = xr.concat([decay(5, 0), decay(-3, 40)], "time")
    gappy["x"][10] = np.nan
    model = ff.fit([gappy, decay(8, 70)], ff.Linear(modes=False, lag=1, constant=True))
    np.testing.assert_allclose(rates(model, "1x"), [[0, np.log(0.9)]], atol=1e-10)
    assert "2 runs, with 2 gaps" in model.summary()


def test_a_nyquist_mode_is_forecast_with_g_in_whole_lags():
    noise, values = np.random.default_rng(0).normal(size=3000), np.zeros(3000)
    for k in range(2, 3000):
        values[k] = -0.7 * values[k - 2] + noise[k]
    model = ff.fit(values, ff.Linear(modes=False, lag=2))
    forecast = model.forecast(values, 4, anomalies=True)["x"]
    assert forecast["lead"].values.tolist() == [2, 4]
    np.testing.assert_allclose(forecast[0] / (values[-1] - values.mean()), [-0.7, 0.49], atol=0.04)
    with pytest.raises(ff.DataError, match=r"Nyquist.*lag=1"):
        model.forecast(values, 3)


def test_settings_left_out_are_chosen_and_recorded():
    rng = np.random.default_rng(0)
    angle = 0.3 * np.arange(600)[:, None] + np.linspace(0, 6, 80)
    wave = xr.DataArray(np.cos(angle) + 0.3 * rng.normal(size=angle.shape), dims=("time", "z"))
    model = ff.fit(wave, ff.Linear())
    assert model.method.modes >= 2
    assert len(model.candidates) > 10
    again = ff.fit(wave, model.method)
    np.testing.assert_allclose(
        again.forecast(wave, 5)["x"], model.forecast(wave, 5)["x"], atol=1e-8
    )
    truth = np.cos(angle[-1] + 0.3 * 5)
    assert np.abs(model.forecast(wave, 5)["x"][0, -1] - truth).max() < 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"modes": 0}, "whole number"),
        ({"modes": 5}, "only 2 modes"),
        ({"modes": 2, "lag": 49}, "few"),
    ],
)
def test_settings_that_the_data_cannot_bear_are_refused(linear_process, settings, message):
    with pytest.raises(ff.DataError, match=message):
        ff.fit(linear_process(B, Q, 50, 0.1), ff.Linear(**settings))
