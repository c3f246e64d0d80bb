import dask
import h5py
import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.io
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldfit.data import formats
from fieldfit.data import read as reading
from fieldfit.data.clock import Clock
from fieldfit.data.read import NOTES, as_runs, open_files, read
from fieldfit.data.region import Region
from fieldfit.errors import DataError

MONTHS = pd.date_range("2000-01-01", periods=24, freq="MS")


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def field(time=MONTHS):
    coords = {"time": time, "lat": [10.0, 0, -10], "lon": [340.0, 350, 0, 10]}
    return xr.Dataset({"sst": (tuple(coords), noise(len(time), 3, 4), {"units": "K"})}, coords)


@pytest.fixture
def saved(tmp_path):
    def save(data, name="a.nc", **options):
        data.to_netcdf(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian", "all_leap"])
@pytest.mark.parametrize("start", ["0001-01-01", "2000-02-27"])
def test_calendars(saved, calendar, start):
    time = xr.date_range(start, periods=20, freq="6h", calendar=calendar, use_cftime=True)
    data = read(saved(field(time), format="NETCDF3_64BIT"))
    assert (data.time.dt.strftime("%m-%d %H") == time.strftime("%m-%d %H")).all()
    np.testing.assert_equal(data.sst.values, field(time).sst.values)


@pytest.mark.parametrize("offset", [0, 0.5])
def test_months_since(saved, offset):
    time = xr.Variable("time", np.arange(24) + offset, {"units": "months since 2000-1-1"})
    assert (read(saved(field(time))).time.dt.strftime("%Y%m") == MONTHS.strftime("%Y%m")).all()


def test_single_precision_days_are_whole_hours(saved):
    days = (9000 + np.arange(50) / 24).astype("float32")
    time = read(saved(field(xr.Variable("time", days, {"units": "days since 1970-01-01"})))).time
    assert str(Clock.of(time)) == "1 hour"


def test_helpers_levels_and_packing(saved):
    data = field().expand_dims(lev=[5.0]).transpose(..., "time").rename(time="T")
    data["sst"] = data.sst.where(data.lat < 5)
    data["T_bnds"] = (("T", "nv"), noise(24, 2))
    data["areacello"] = (("lat", "lon"), np.ones((3, 4)))
    packing = {"sst": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32767}}
    found = read(saved(data, encoding=packing))
    assert (list(found), found.sst.dims) == (["sst"], ("time", "lat", "lon"))
    assert found.cell_area.shape == (3, 4)
    np.testing.assert_allclose(found.sst, field().sst.where(data.lat < 5), atol=1e-3)


def test_means_stamped_at_the_end_of_their_bounds(saved):
    edges = np.array([0.0, 31, 59, 90, 120])
    attrs = {"units": "days since 2001-01-01", "calendar": "noleap", "bounds": "time_bnds"}
    data = field(xr.Variable("time", edges[1:], attrs))
    data["time_bnds"] = (("time", "nv"), np.c_[edges[:-1], edges[1:]])
    assert read(saved(data)).time.dt.month.values.tolist() == [1, 2, 3, 4]


def test_undeclared_fill_value(saved):
    data = field().astype("float32")
    data.sst[:, 0, 0] = -9.96921e36
    assert read(saved(data)).sst.isnull().sum() == 24


def test_variables_period_and_region(saved):
    path = saved(field().assign(other=field().sst * 2))
    data = read(
        path, variables="sst", period=("2000-06", "2001"), region={"lat": (-10, 0), "lon": (-10, 5)}
    )
    xr.testing.assert_equal(data, field().isel(time=slice(5, None), lat=[1, 2], lon=[1, 2]))
    for options, message in [
        ({"variables": ["ssh"]}, "Choose from sst, other"),
        ({"period": ("1950", "1960")}, "No sample lies"),
        ({"region": {"lat": (40, 50)}}, "runs from -10 to 10"),
        ({"region": {"depth": (0, 1)}}, "no numeric coordinate 'depth'"),
        ({"time": "step"}, "no time axis 'step'"),
    ]:
        with pytest.raises(DataError, match=message):
            read(path, **options)


def test_region_on_a_curvilinear_grid():
    lon, lat = np.meshgrid([-170.0, -130, -100], [-8.0, 0, 4])
    grid = xr.Dataset(coords={"TLAT": (("j", "i"), lat), "TLONG": (("j", "i"), lon)})
    inside = Region(lat=(5, -5), lon=(190, 240)).mask(grid)
    assert inside.values.tolist() == [[0, 0, 0], [1, 1, 0], [1, 1, 0]]


def test_files_that_continue_one_another(saved, tmp_path):
    saved(field().isel(time=slice(13)), "b.nc")
    late = field(MONTHS + pd.Timedelta(days=14)).isel(time=slice(12, None), lat=[2, 1, 0])
    saved(late, "a.nc")
    xr.testing.assert_equal(read(tmp_path / "*.nc"), field())


def test_snapshots_in_files_of_their_own(saved):
    paths = [saved(field().isel(time=i), f"{i}.nc") for i in range(4)]
    xr.testing.assert_equal(open_files(paths)[0], field().isel(time=slice(4)))


def test_files_are_merged_or_kept_apart(saved):
    first, second = saved(field()), saved(field() + 1, "b.nc")
    wind = saved(field(MONTHS + pd.Timedelta(days=14)).rename(sst="wind"), "c.nc")
    assert len(open_files([first, second])) == read([first, second]).sizes["run"] == 2
    (merged,) = open_files([first, wind])
    assert (list(merged), merged.sizes["time"]) == (["sst", "wind"], 24)
    later = field(MONTHS + pd.DateOffset(years=2))
    with pytest.raises(DataError, match="different grids along lat"):
        read([first, saved(later.assign_coords(lat=[1.0, 2, 3]), "d.nc")])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_large_data_stay_lazy(tmp_path, monkeypatch):
    field().assign(area=field().sst[0].drop_vars("time")).to_zarr(
        tmp_path / "a.zarr", encoding={"sst": {"chunks": (4, 3, 4)}}
    )
    assert not read(tmp_path / "a.zarr").chunks
    monkeypatch.setattr(reading, "LAZY_BYTES", 1000)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 1000)
    with dask.config.set(scheduler=lambda *args, **options: pytest.fail("computed")):
        (run,) = as_runs(read(tmp_path / "a.zarr", period=("2000-03", None)))
    assert run.sst.chunks[0] == (6, 8, 8)
    np.testing.assert_equal(run.sst.values, field().sst.values[2:])


@pytest.mark.parametrize("name", ["a.nc", "a.mat", "a.npz", "a.xlsx"])
def test_damaged_files(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x89HDF" + bytes(300))
    with pytest.raises(DataError, match=f"{name} can't be read"):
        read(tmp_path / name)


def test_matlab_field_with_time_last(tmp_path):
    stored = {"uu": noise(70, 9), "x": np.arange(70.0), "tt": np.arange(9) * 0.4}
    scipy.io.savemat(tmp_path / "a.mat", stored)
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file.update({name: np.atleast_2d(values).T for name, values in stored.items()})
    with (tmp_path / "b.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    scipy.io.savemat(tmp_path / "c.mat", {"result": stored})
    for name in "abc":
        data = read(tmp_path / f"{name}.mat")
        assert (data.uu.dims, Clock.of(data.time).step) == (("time", "x"), 0.4)
        np.testing.assert_equal(data.uu.values, stored["uu"].T)


def test_matlab_cells_are_runs(tmp_path):
    cells = np.empty((2, 2), object)
    cells[0], cells[1] = [np.arange(20) * 0.033, noise(20)], [np.arange(15) * 0.032999, noise(15)]
    scipy.io.savemat(tmp_path / "a.mat", {"y": cells})
    runs = as_runs(read(tmp_path / "a.mat"))
    assert [run.y.values.tolist() for run in runs] == [list(noise(20)), list(noise(15))]
    assert Clock.of(runs[1].time).step == 0.033


def test_matlab_struct_arrays_and_new_cells_are_runs(tmp_path):
    time, values = np.arange(20) * 0.5, noise(2, 20)
    structs = np.array([(time, row, "text") for row in values], [(key, "O") for key in "tyn"])
    scipy.io.savemat(tmp_path / "a.mat", {"shots": structs})
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file.update({"t": time[None], "#refs#/a": values[:1], "#refs#/b": values[1:]})
        file["y"] = np.array([[file["#refs#/a"].ref, file["#refs#/b"].ref]], h5py.ref_dtype)
    with (tmp_path / "b.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    for name in "ab":
        data = read(tmp_path / f"{name}.mat")
        np.testing.assert_equal(data.y.values, values.T)
        np.testing.assert_equal(data.time.values, time)


def test_an_unknown_time_axis_is_asked_for(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"u": noise(70, 80)})
    with pytest.raises(DataError, match="--time -1"):
        read(tmp_path / "a.mat")
    assert read(tmp_path / "a.mat", time="-1").u.shape == (80, 70)


def test_numpy_files(tmp_path):
    np.savez(tmp_path / "a.npz", data=noise(70, 80), dt=0.5)
    np.save(tmp_path / "a.npy", noise(3, 100))
    assert read(tmp_path / "a.npz").time[-1] == 34.5
    np.testing.assert_equal(read(tmp_path / "a.npy").x2.values, noise(3, 100)[2])


def test_clean_objects_are_neither_copied_nor_changed():
    values, data = noise(100, 5), field()
    (run,) = as_runs(values)
    assert np.shares_memory(run.x4.values, values)
    assert run.time.attrs["implied"]
    assert np.shares_memory(as_runs(data)[0].sst.values, data.sst.values)
    messy = data.isel(time=[2, 0, 1, 1, 3]).rename(time="date").transpose(..., "date")
    before = messy.copy(deep=True)
    xr.testing.assert_equal(as_runs(messy)[0], data.isel(time=slice(4)))
    xr.testing.assert_identical(messy, before)


@pytest.mark.parametrize(
    "data",
    [
        pd.Series(noise(24), MONTHS),
        pd.Series(noise(24), MONTHS.to_period()),
        pd.Series(noise(24), MONTHS.tz_localize("Europe/Berlin")),
        pd.Series(noise(24), MONTHS.strftime("%Y-%m")),
        pd.DataFrame({"x": noise(24), "when": MONTHS.date}),
        xr.DataArray(noise(24), {"month": MONTHS}),
        xr.DataArray(noise(24), {"time": MONTHS.strftime("%Y-%m-%d")}),
        xr.Dataset({"x": ("obs", noise(24)), "time": ("obs", MONTHS)}),
        {"time": MONTHS, "x": noise(24)},
    ],
)
def test_objects(data):
    xr.testing.assert_equal(
        as_runs(data)[0], xr.Dataset({"x": ("time", noise(24))}, {"time": MONTHS})
    )


def test_members_and_single_samples():
    members = xr.concat([field(), field() + 1], "member_id")
    xr.testing.assert_equal(as_runs(members)[1], field() + 1)
    xr.testing.assert_equal(as_runs(field().isel(time=3))[0], field().isel(time=[3]))


def logger(seed, rate=0.075, start=0.0):
    time = start + np.cumsum(np.random.default_rng(seed).uniform(0.8, 1.2, 400) * rate)
    return pd.DataFrame({"time": time, "y": np.sin(time)})


def test_uneven_clocks_share_a_round_step():
    runs = as_runs([logger(0), logger(1, 0.07, 630.7).drop(range(100, 150))])
    for run in runs:
        assert Clock.of(run.time).step == 0.075
        np.testing.assert_allclose(run.y, np.sin(run.time), atol=2e-3)
    assert np.diff(runs[1].time).max() > 3  # the gap stays open
    assert "uneven clock" in runs[0].attrs[NOTES]
    model = Clock.of(as_runs(logger(0), dt=0.5)[0].time)
    assert Clock.of(as_runs(logger(2), resample_to=model)[0].time).step == model.step == 0.5


@pytest.mark.parametrize(
    "time",
    [
        np.round(np.arange(300) / 30, 3),
        np.round(np.arange(300) / 30, 2),
        (np.arange(300) / 30 + 5000).astype("float32"),
    ],
)
def test_rounded_stamps_leave_values_alone(time):
    (run,) = as_runs(xr.DataArray(noise(300), {"time": time}))
    np.testing.assert_equal(run.x.values, noise(300))
    assert Clock.of(run.time).step == pytest.approx(1 / 30, rel=1e-3)


def test_missing_and_stray_stamps():
    time = np.r_[np.arange(20.0), np.nan, 7.4, 25, 26]
    (run,) = as_runs(xr.DataArray(noise(24), {"time": time}))
    assert run.time.values.tolist() == [*range(20), 25, 26]
    februaries = pd.date_range("1958-02-01", periods=20, freq="12MS").insert(0, "1958-01-01")
    assert str(Clock.of(as_runs(field(februaries))[0].time)) == "1 year"


def test_a_slow_channel_survives_resampling():
    frame = logger(0)
    (run,) = as_runs(frame.assign(slow=frame.y.where(frame.index % 3 == 0)))
    np.testing.assert_allclose(run.slow[1:-3], np.sin(run.time[1:-3]), atol=2e-2)


def test_bursts_keep_their_step():
    time = np.r_[np.arange(25) * 0.1, 1000.03 + np.arange(25) * 0.1]
    assert Clock.of(as_runs(xr.DataArray(noise(50), {"time": time}))[0].time).step == 0.1


def test_an_index_of_row_numbers_is_no_variable():
    frame = pd.DataFrame({"a": noise(20)})
    (run,) = as_runs(frame.sample(frac=1, random_state=0))
    assert (list(run), run.a.values.tolist()) == (["a"], list(frame.a))
    assert len(as_runs(pd.concat([frame, frame + 1]))) == 2
    model = Clock.of(as_runs(frame, dt=0.5)[0].time)
    assert as_runs(frame.iloc[-2:], resample_to=model)[0].time.values.tolist() == [9, 9.5]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    order=st.permutations(range(24)),
    dims=st.permutations(["time", "lat", "lon"]),
    step=st.sampled_from([1e-5, 0.1, 1 / 3, 7, 3600.0]),
    origin=st.integers(-1000, 1000),
)
def test_order_step_and_origin_leave_values_alone(order, dims, step, origin):
    data = field((origin + np.arange(24)) * step)
    (run,) = as_runs(data.isel(time=list(order)).transpose(*dims))
    xr.testing.assert_equal(run.transpose("time", "lat", "lon"), data)
    assert Clock.of(run.time).step == pytest.approx(step, rel=1e-9)


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"lat": 1}])
def test_undeclared_codes_at_any_time_even_in_chunks(chunks):
    data = field()
    data.sst[:, 0, 0] = data.sst[7] = np.nan
    (run,) = as_runs(data.fillna(-9999), chunks=chunks)
    assert bool(run.chunks) == bool(chunks)
    np.testing.assert_equal(run.sst.values, data.sst.values)


def test_a_code_late_in_a_large_array():
    values = np.zeros((1100, 1000), np.float32)
    values[500, 3] = -9999
    assert np.isnan(as_runs(values)[0].x[500, 3])
    assert values[500, 3] == -9999


def test_a_netcdf3_file_that_was_cut_short(saved):
    path = saved(field(), format="NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DataError, match="2,000 bytes"):
        read(path)


def test_durations_are_read_back(saved):
    time = pd.to_timedelta(np.arange(24), "min")
    np.testing.assert_array_equal(read(saved(field(time))).time, time)


def test_files_in_both_longitude_conventions(saved):
    late = field().isel(time=slice(12, None)).assign_coords(lon=[-20.0, -10, 0, 10])
    paths = [saved(field().isel(time=slice(12))), saved(late.isel(lon=[3, 2, 1, 0]), "b.nc")]
    xr.testing.assert_equal(read(paths), field())


def test_members_that_read_was_told_are_no_runs():
    (run,) = as_runs(read(xr.concat([field(), field() + 1], "member"), runs="none"))
    assert run.sizes["member"] == 2


def test_an_unnamed_field_along_x():
    (run,) = as_runs(xr.DataArray(noise(9, 3), {"x": [1, 2, 3]}, ["time", "x"]))
    np.testing.assert_equal(run["field"].values, noise(9, 3))


def test_other_kinds_of_table():
    frame = pd.DataFrame({"time": np.arange(9) / 2, "a": noise(9)})
    for data in (pyarrow.table(frame), frame.to_records(index=False)):
        xr.testing.assert_equal(as_runs(data)[0], frame.set_index("time").to_xarray())


@pytest.mark.parametrize("data", [{"a": noise(9, 3)}, {"a": [1, 2], "b": [1]}, [[1, 2], [1]]])
def test_objects_that_are_no_record(data):
    with pytest.raises(DataError, match="Give"):
        as_runs(data)


def test_an_array_t_that_goes_up_and_down_is_not_time(tmp_path):
    np.savez(tmp_path / "a.npz", t=noise(30), u=noise(30) ** 2)
    np.testing.assert_equal(read(tmp_path / "a.npz").t.values, noise(30))
