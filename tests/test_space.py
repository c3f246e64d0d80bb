import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fieldfit as ff
from fieldfit.space import eofs

METHOD = ff.Linear(modes=4, lag=1)


def red_field(samples, shape, seed=0):
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(samples, 6)) * 0.7 ** np.arange(6)
    for k in range(1, samples):
        series[k] += 0.8 * series[k - 1]
    values = np.tensordot(series, rng.normal(size=(6, *shape)), 1)
    values += 10 + 0.05 * rng.normal(size=values.shape)
    return xr.DataArray(values, dims=("time", *"abc"[: len(shape)]), name="f")


def alignment(model, anomalies, weights=1.0):
    """The cosine between each of the model's modes and the SVD's."""
    patterns = np.linalg.svd(np.nan_to_num(anomalies * weights), full_matrices=False)[2][:4]
    own = np.nan_to_num(model.modes.to_dataarray().values.reshape(4, -1)) * weights
    return np.abs(np.sum(own * patterns, axis=1)) / np.linalg.norm(own, axis=1)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("samples", "shape"), [(600, (300,)), (80, (10, 8, 6))])
def test_every_route_gives_the_singular_vectors(samples, shape, exact, monkeypatch):
    monkeypatch.setattr(eofs, "_MOST_EXACT_SIDE", 2500 * exact)
    field = red_field(samples, shape)
    anomalies = (field - field.mean("time")).values.reshape(samples, -1)
    np.testing.assert_allclose(alignment(ff.fit(field, METHOD), anomalies), 1, atol=1e-8)


def test_modes_are_those_of_area_weighted_monthly_anomalies(ocean):
    sst = ocean["sst"]
    anomalies = sst.groupby("time.month") - sst.groupby("time.month").mean()
    weights = np.sqrt(np.cos(np.deg2rad(sst["lat"]))).broadcast_like(sst[0]).values.ravel()
    found = alignment(ff.fit(ocean, METHOD), anomalies.values.reshape(len(sst), -1), weights)
    np.testing.assert_allclose(found, 1, atol=1e-6)


def test_the_season_and_the_mask_come_back_in_results(ocean):
    model = ff.fit(ocean, METHOD)
    history = ocean.isel(time=slice(100))
    usual = (model.forecast(history, 12) - model.forecast(history, 12, anomalies=True))["sst"][0]
    means = ocean["sst"].groupby("time.month").mean().sel(month=usual["valid_time"].dt.month)
    np.testing.assert_allclose(usual, means, atol=1e-4)
    assert usual.isnull().any()
    assert "12 means" in model.summary()
    assert "season" not in ff.fit(ocean, METHOD, season=False).summary()


def test_daily_data_get_a_smooth_cycle():
    times = pd.date_range("2001", "2008", freq="D")
    cycle = 5 * np.cos(2 * np.pi * (times.day_of_year - 200) / 365.25)
    data = pd.Series(cycle + np.random.default_rng(0).normal(size=len(times)), times, name="t")
    run = ff.fit(data, ff.Mean()).simulate(steps=365)["t"]
    np.testing.assert_allclose(
        run, 5 * np.cos(2 * np.pi * (run.time.dt.dayofyear - 200) / 365.25), atol=0.2
    )


def test_a_cycle_of_a_given_period_is_removed_from_undated_data():
    cycle = np.tile([3.0, 0, -1, -2, 0], 40)
    values = cycle + 0.01 * np.random.default_rng(0).normal(size=200)
    run = ff.fit(values[:198], ff.Mean(), season=5).simulate(steps=5)["x"]
    np.testing.assert_allclose(run, np.roll(cycle[:5], 2), atol=0.01)


def test_variables_on_different_grids_and_scales_count_alike():
    small, large = 1e-6 * red_field(300, (20,), 1), 1e6 * red_field(300, (15, 4), 2)
    data = xr.Dataset({"small": small.rename(a="z"), "large": large})
    forecast = ff.fit(data, ff.Linear(modes=12, lag=1)).forecast(data, 1, starts=range(299))
    for name, field in data.items():
        error = forecast[name].values[:, 0] - field.values[1:]
        assert error.std() < 0.65 * float((field - field.mean("time")).std())


def test_missing_cells_are_estimated_from_the_others():
    field = red_field(300, (50,))
    holed = field.where(np.random.default_rng(1).random(field.shape) > 0.1)
    holed[100] = np.nan
    whole, patchy = (ff.fit(f, ff.Linear(6, 1)).forecast(f, 1)["f"] for f in (field, holed))
    assert np.abs(whole - patchy).max() < 0.1 * field.std()


def test_constant_cells_and_variables_stay_constant():
    field = red_field(100, (5,))
    field[:, 2] = -1.8
    data = xr.Dataset({"f": field, "level": ("time", np.full(100, 0.1))})
    run = ff.fit(data, ff.Linear(3, 1)).simulate(steps=5, members=3, rng=0)
    np.testing.assert_allclose(run["f"][..., 2], -1.8)
    np.testing.assert_allclose(run["level"], 0.1)
    with pytest.raises(ff.DataError, match="Nothing varies"):
        ff.fit(data[["level"]], ff.Linear())


def test_given_weights_replace_the_default():
    field, weights = red_field(100, (30,)), np.linspace(0.1, 3, 30)
    model = ff.fit(field, METHOD, weights=weights)
    found = alignment(model, (field - field.mean("time")).values, np.sqrt(weights))
    np.testing.assert_allclose(found, 1, atol=1e-8)
    with pytest.raises(ff.DataError, match="one weight a cell"):
        ff.fit(field, METHOD, weights=weights[1:])


@pytest.mark.parametrize("step", ["D", "MS"])
def test_a_record_of_summers_gives_no_wild_winter(step):
    times = pd.date_range("1990", "2019-08-31", freq=step)
    times = times[times.month.isin([6, 7, 8])]
    noise = np.random.default_rng(0).normal(size=len(times))
    summers = pd.Series(15 - 10 * np.cos(2 * np.pi * times.day_of_year / 365) + noise, times)
    model = ff.fit(summers, ff.Linear(False, 1))
    model.forecast(summers, 1, starts="2019-07")
    with pytest.warns(ff.ExtrapolationWarning, match="never covered"):
        run = model.simulate(steps=400)["x"]
    assert summers.min() < run.min() < run.max() < summers.max()
