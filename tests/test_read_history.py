"""Histories and planned inputs line up with the model, or are refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fieldfit as ff
from fieldfit.data.read import open_files

PLAIN = ff.Linear(modes=False, lag=1)
U = np.random.default_rng(0).uniform(-1, 1, 120)
Y = np.convolve(U, np.append(0, 0.8 ** np.arange(120)))[:120]
TABLE = pd.DataFrame({"time": np.arange(120) / 2, "y": Y, "u": U})


@pytest.fixture(scope="module")
def model():
    return ff.fit(TABLE, PLAIN, inputs="u")


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


@pytest.mark.parametrize(
    "inputs", [pd.Series(U[100:]), [TABLE[100:]], {"u": TABLE.set_index("time").u.iloc[100:]}]
)
def test_forms_of_planned_inputs(model, inputs):
    np.testing.assert_allclose(model.simulate(TABLE[:100], inputs=inputs).y, Y[100:], atol=1e-9)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (pd.DataFrame({"u": [np.nan, 0.5, 0.1]}), "needs u at 50.0"),
        (np.array([0.5, -9999, 0.1]), "needs u at 50.5"),
        (np.ma.masked_less([0.5, 0.1, -1], 0), "needs u at 51.0"),
        ({"u": TABLE.set_index("time").u.iloc[110:]}, "begin at 55.0"),
        ({"u": 1.0}, "not series"),
        (["on"], "array of numbers"),
    ],
)
def test_faulty_inputs_are_not_shifted_or_used(model, inputs, message):
    with pytest.raises(ff.DataError, match=message):
        model.simulate(TABLE[:100], inputs=inputs)


def test_an_empty_last_row_does_not_shift_the_inputs(model):
    history = TABLE[:100].copy()
    history.loc[99, "y"] = np.nan
    np.testing.assert_allclose(model.simulate(history, inputs=U[100:]).y[-20:], Y[100:], atol=1e-9)
    history.loc[99, "u"] = np.nan
    with pytest.raises(ff.DataError, match=r"needs u at 49\.5"):
        model.simulate(history, inputs=U[100:])


def test_rows_without_stamps_keep_their_numbers(model):
    history = ff.read(TABLE[["y", "u"]]).isel(time=slice(50, 100))
    assert model.simulate(history, inputs=U[100:]).time[0] == 50


def test_inputs_counted_with_dt_continue_the_history(model, tmp_path):
    TABLE[["u"]][100:].to_csv(tmp_path / "u.csv", index=False)
    inputs = open_files(tmp_path / "u.csv", dt=0.5, resample_to=model.encoding.clock)
    np.testing.assert_allclose(model.simulate(TABLE[:100], inputs=inputs).y, Y[100:], atol=1e-9)


def test_an_uneven_clock_may_be_cut_anywhere():
    time = np.cumsum(np.random.default_rng(0).uniform(0.8, 1.2, 400) * 0.075)
    table = pd.DataFrame({"time": time, "y": np.sin(time - 0.3), "u": np.sin(time)})
    table["y"] += 1e-3 * noise(400)
    model = ff.fit(table, PLAIN, inputs="u")
    for cut in range(300, 312):
        run = model.simulate(table[:cut], inputs=table[cut : cut + 20])
        np.testing.assert_allclose(run.y, np.sin(run.time - 0.3), atol=0.04)


def test_a_column_answers_to_its_name_and_its_heading(tmp_path):
    table = TABLE.set_axis(["time/s", "level/m", "voltage/V"], axis=1)
    table[:100].to_csv(path := tmp_path / "rig.csv", index=False)
    for name in ("voltage", "voltage/V"):
        run = ff.fit(path, PLAIN, inputs=name).simulate(table[:100], inputs=table[100:])
        np.testing.assert_allclose(run["level"], Y[100:], atol=1e-9)
    run = ff.fit(table, PLAIN, inputs="voltage/V").simulate(path, inputs=U[100:])
    np.testing.assert_allclose(run["level/m"], Y[100:], atol=1e-9)


def test_time_zones():
    months = pd.Series(Y, pd.date_range("2000", periods=120, freq="MS", tz="Europe/Berlin"))
    assert ff.fit(months, PLAIN).forecast(months[-1:], 1).init == np.datetime64("2009-12-01")
    hours = pd.Series(Y, pd.date_range("2000", periods=120, freq="h", tz="Europe/Berlin"))
    forecast = ff.fit(hours, PLAIN).forecast(hours, 1, starts=hours.index[5])
    assert forecast.init == np.datetime64("2000-01-01T04")


@pytest.mark.parametrize("stamp", [200912, 2009.917])
def test_one_row_with_a_numeric_date(stamp):
    model = ff.fit(pd.Series(Y, pd.date_range("2000", periods=120, freq="MS")), PLAIN)
    assert model.forecast({"time": [stamp], "x": [1.0]}, 1).init == np.datetime64("2009-12-01")


def test_large_whole_times_stay_exact():
    time = 1_700_000_000_000_000_001 + 10**7 * np.arange(120)
    model = ff.fit(xr.DataArray(Y[:100], {"time": time[:100]}), PLAIN)
    assert model.simulate(steps=20).time.values.tolist() == time[100:].tolist()


def test_points_and_curved_grids_are_matched_by_place():
    x, y = np.meshgrid([0.0, 1, 2], [5.0, 6])
    grid = xr.DataArray(noise(50, 2, 3), dims=["time", "j", "i"], name="v")
    grid = grid.assign_coords(xc=(("j", "i"), x), yc=(("j", "i"), y))
    points = grid.stack(p=["j", "i"], create_index=False)
    for data, order in ((grid, {"j": [1, 0], "i": [2, 1, 0]}), (points, {"p": [4, 2, 0, 5, 1, 3]})):
        model = ff.fit(data, ff.Linear(3, 1))
        xr.testing.assert_allclose(model.forecast(data.isel(order), 1), model.forecast(data, 1))
        with pytest.raises(ff.DataError, match="another grid"):
            model.forecast(data.assign_coords(yc=data.yc + 1), 1)


def test_runs_with_different_variables_are_refused_in_either_order():
    for runs in ([TABLE, TABLE[["time", "y"]]], [TABLE[["time", "y"]], TABLE]):
        with pytest.raises(ff.DataError, match="'u'"):
            ff.fit(runs, PLAIN)


def test_another_level_is_refused():
    data = xr.DataArray(noise(50, 1, 3), {"level": [500]}, ["time", "level", "site"])
    with pytest.raises(ff.DataError, match="level = 850"):
        ff.fit(data, ff.Linear(2, 1)).forecast(data.assign_coords(level=[850]), 1)


def test_uneven_runs_that_were_read_apart_still_go_together():
    def logged(interval, seed):
        times = np.cumsum(np.random.default_rng(seed).uniform(0.8, 1.2, 600) * interval)
        return ff.read(pd.DataFrame({"time": times, "x": np.exp(-0.05 * times)}))

    runs = [logged(0.074, 0), logged(0.081, 1)]
    model = ff.fit(runs, ff.Linear(False, 1, constant=True))
    assert model.coefficients.sel(term="x").item() == pytest.approx(-0.05, rel=1e-3)
    for run in runs:
        forecast = model.forecast(run, 10)["x"][0]
        np.testing.assert_allclose(forecast, np.exp(-0.05 * forecast["valid_time"]), rtol=1e-3)
