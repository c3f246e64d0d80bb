import dataclasses
import pickle

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fieldfit as ff


@pytest.fixture(scope="module")
def model(ocean):
    return ff.fit(ocean, ff.Linear(modes=5, lag=1))


@pytest.fixture(scope="module")
def driven(linear_process):
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    data = linear_process(np.array([[-1.0]]), np.zeros((1, 1)), 200, 0.5, np.array([2.0]), u)
    return ff.fit(data, ff.Linear(modes=False, lag=1), inputs="u"), data


def test_a_forecast_has_the_datas_labels_in_climpreds_layout(model, ocean):
    forecast = model.forecast(ocean, 12, starts=["1970-03", "1980-11"], members=4, rng=0)
    assert forecast["sst"].dims == ("init", "lead", "member", "lat", "lon")
    assert forecast["lead"].values.tolist() == list(range(1, 13))
    assert forecast["lead"].attrs["units"] == "months"
    assert forecast["sst"].attrs["units"] == ocean["sst"].attrs["units"]
    assert forecast["lat"].equals(ocean["lat"])
    assert forecast["valid_time"][1, 2] == ocean["time"].sel(time="1981-02")


@pytest.mark.filterwarnings("ignore")
def test_climpred_scores_a_forecast_as_it_comes(model, ocean, monkeypatch):
    import climpred

    # To label its results, climpred would download the table of CF standard names.
    monkeypatch.setattr(
        "cf_xarray.accessor.parse_cf_standard_name_table",
        lambda *_: ({"version_number": 0}, {}, {}),
    )

    forecast = model.forecast(ocean, 3, starts=ocean["time"][100:130], members=3, rng=0)
    hindcast = climpred.HindcastEnsemble(forecast).add_observations(ocean)
    found = hindcast.verify(metric="mse", comparison="e2o", dim="init", alignment="same_inits")
    error = forecast["sst"].mean("member") - ocean["sst"].sel(time=forecast["valid_time"])
    np.testing.assert_allclose(found["sst"], (error**2).mean("init"), rtol=1e-6)


def test_a_forecast_uses_no_output_after_its_start(model, ocean):
    spoilt = ocean.where(ocean["time"] <= ocean["time"][99], 0.0)
    found = (model.forecast(data, 6, starts=ocean["time"][[50, 99]]) for data in (ocean, spoilt))
    xr.testing.assert_identical(*found)


def test_a_simulation_continues_the_training_data_by_default(model, ocean):
    run = model.simulate(steps=3)
    assert run["time"].dt.strftime("%Y-%m").values.tolist() == ["1990-01", "1990-02", "1990-03"]
    np.testing.assert_allclose(run["sst"], model.forecast(ocean, 3)["sst"][0], atol=1e-8)


def test_an_ensemble_has_the_variance_that_the_modes_leave_out(ocean):
    run = ff.fit(ocean, ff.Linear(1, 1)).simulate(steps=240, members=20, rng=0, anomalies=True)
    anomalies = ocean.groupby("time.month") - ocean.groupby("time.month").mean()
    ratio = run["sst"].var(["time", "member"]) / anomalies["sst"].var("time")
    assert 0.8 < ratio.min() < ratio.max() < 1.2


def test_new_data_are_matched_by_label(model, ocean):
    moved = ocean.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    moved = moved.assign_coords(lon=(moved["lon"] + 180) % 360 - 180).sortby("lon")
    xr.testing.assert_allclose(model.forecast(moved, 2), model.forecast(ocean, 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.rename(sst="t"), "no variable 'sst'"),
        (lambda data: data.isel(lat=slice(1, None)), "grid"),
        (lambda data: data.assign_coords(lon=data["lon"] + 1), "another grid"),
        (lambda data: data.assign(sst=data["sst"].assign_attrs(units="degF")), "degF"),
        (lambda data: data.isel(time=slice(None, None, 3)), "step"),
    ],
)
def test_another_grid_step_or_unit_is_refused(model, ocean, change, message):
    with pytest.raises(ff.DataError, match=message):
        model.forecast(change(ocean), 2)


def test_inputs_come_from_the_history_and_then_from_inputs(driven):
    model, data = driven
    history, coming = data.isel(time=slice(100)), data[["u"]].isel(time=slice(100, 110))
    forecast = model.forecast(history, 15, starts=data["time"][94], inputs=coming)
    np.testing.assert_allclose(forecast["x"][0], data["x"][95:110], atol=1e-10)
    for inputs in (coming, coming["u"].values, {"u": coming["u"].values}, coming.to_dataframe()):
        run = model.simulate(history, inputs=inputs)
        xr.testing.assert_allclose(run["x"], data["x"][100:110], atol=1e-10)


def test_missing_or_misplaced_inputs_are_refused(driven):
    model, data = driven
    with pytest.raises(ff.DataError, match=r"needs u at 100"):
        model.forecast(data, 2)
    with pytest.raises(ff.DataError, match=r"begin at 55.0.* is 50.0"):
        model.simulate(data.isel(time=slice(100)), inputs=data[["u"]].isel(time=slice(110, 120)))


def test_each_run_of_a_history_is_forecast(model, ocean):
    runs = [ocean, ocean + 1]
    both = model.forecast(runs, 2)
    np.testing.assert_allclose(both["sst"].sel(run=1), model.forecast(runs[1], 2)["sst"])


def test_the_closed_form_recovers_lorenz_in_the_users_units(closed_form):
    found = ff.fit(ff.systems.lorenz63(), closed_form).coefficients
    truth = xr.zeros_like(found)
    known = {
        "x": {"x": -10, "y": 10},
        "y": {"x": 28, "y": -1, "x*z": -1},
        "z": {"z": -8 / 3, "x*y": 1},
    }
    for state, terms in known.items():
        truth.loc[state, list(terms)] = list(terms.values())
    np.testing.assert_allclose(found, truth, atol=0.03)


def test_a_diverging_run_gives_its_time_and_a_remedy(closed_form):
    times = np.arange(0, 0.8, 0.001)
    model = ff.fit(xr.DataArray(1 / (1.0005 - times), {"time": times}), closed_form)
    with pytest.raises(ff.DivergenceError, match=r"diverged at 1\.001.*fewer steps"):
        model.simulate(steps=500)


def test_a_result_too_large_for_memory_is_refused_at_once(model):
    with pytest.raises(ff.DataError, match="GiB"):
        model.simulate(steps=10**9, members=1000)


def test_a_model_is_immutable_and_pickles(model, ocean):
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.method = None
    copy = pickle.loads(pickle.dumps(model))
    xr.testing.assert_identical(copy.forecast(ocean, 2), model.forecast(ocean, 2))


def test_a_failed_save_leaves_the_old_file_whole(model, tmp_path, monkeypatch):
    path = tmp_path / "model.nc"
    path.write_text("old")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fieldfit.store._checksum", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_damaged_newer_or_foreign_file_is_refused(model, ocean, tmp_path):
    path = tmp_path / "model.nc"
    model.save(path)
    whole = path.read_bytes()
    middle = whole.index(model.encoding.basis.variances.tobytes())
    for damaged in (whole[: len(whole) // 2], whole[:middle] + b"12345678" + whole[middle + 8 :]):
        path.write_bytes(damaged)
        with pytest.raises(ff.DataError, match="damaged"):
            ff.load(path)
    model.save(path)
    with netCDF4.Dataset(path, "a") as file:
        file.fieldfit_format = 2
    with pytest.raises(ff.DataError, match="newer release"):
        ff.load(path)
    ocean.to_netcdf(path)
    with pytest.raises(ff.DataError, match="not a fieldfit model"):
        ff.load(path)


def test_names_stay_text_in_files(tmp_path):
    names = ["=SUM(A1)", "flow [kg/s]", "<b>θ</b>"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=names)
    ff.fit(table, ff.Linear(False, 1)).save(tmp_path / "model.nc")
    model = ff.load(tmp_path / "model.nc")
    assert model.coefficients["state"].values.tolist() == names
    run = model.simulate(steps=2)
    ff.write(run, tmp_path / "run.csv")
    assert list(pd.read_csv(tmp_path / "run.csv")) == ["time", "'=SUM(A1)", *names[1:]]
    ff.write(run, tmp_path / "run.nc")
    written = xr.load_dataset(tmp_path / "run.nc")
    assert [array.attrs["long_name"] for array in written.values()] == names
    assert "<b>" not in model._repr_html_()


def test_planned_inputs_follow_the_last_row_even_if_it_lacks_an_output(driven):
    data = driven[1]
    history, coming = data.isel(time=slice(100)).copy(deep=True), data["u"].values[100:110]
    history["x"][-1] = np.nan
    model = ff.fit(history, ff.Linear(modes=False, lag=1), inputs="u")
    for run in (model.simulate(inputs=coming), model.simulate(history, inputs=coming)):
        xr.testing.assert_allclose(run["x"], data["x"][100:110], atol=1e-10)


@pytest.mark.parametrize(
    "times", [np.arange(400) * 0.1, np.arange(400) / 10, 3.7 + np.arange(400) * 0.1]
)
def test_fractional_times_align_with_the_datas_to_the_last_bit(times):
    data = xr.DataArray(np.sin(times), {"time": times})
    model = ff.fit(data[:200], ff.Linear(False, 1))
    np.testing.assert_array_equal(model.simulate(steps=200)["time"], times[200:])
    if not times[0]:
        np.testing.assert_array_equal(model.simulate(data[133:200], 200)["time"], times[200:])


@pytest.mark.filterwarnings("error:endian")
@pytest.mark.parametrize("order", "<>")
def test_coordinates_of_either_byte_order_are_saved(order, tmp_path):
    z = np.arange(4.0).astype(np.dtype(float).newbyteorder(order))
    field = xr.DataArray(np.random.default_rng(0).normal(size=(30, 4)), dims=("time", "i"))
    ff.fit(field.assign_coords(z=("i", z)), ff.Linear(2, 1)).save(tmp_path / "model.nc")
    np.testing.assert_array_equal(ff.load(tmp_path / "model.nc").simulate(steps=1)["z"], z)
