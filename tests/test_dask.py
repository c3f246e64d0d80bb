import threading

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import fieldfit as ff
from fieldfit import excerpts, progress, results
from fieldfit.cli import main, options
from fieldfit.space import eofs

METHOD = ff.Linear(modes=3, lag=1)


def assert_same_model(found, expected, history):
    xr.testing.assert_allclose(found.forecast(history, 3), expected.forecast(history, 3), atol=1e-5)


@pytest.fixture
def cluster():
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster:
        yield cluster


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    "chunks", [{"time": 50}, {"lat": 5, "lon": 7}, {"time": 100, "lon": 9}, {"time": (1, 0, 359)}]
)
def test_chunked_data_give_the_result_in_memory(ocean, chunks, exact, monkeypatch):
    monkeypatch.setattr(eofs, "_MOST_EXACT_SIDE", 2500 * exact)
    expected = ff.fit(ocean, METHOD)
    assert_same_model(ff.fit(ocean.chunk(chunks), METHOD), expected, ocean)
    xr.testing.assert_allclose(
        expected.forecast(ocean.chunk(chunks), 3), expected.forecast(ocean, 3)
    )


def test_chunked_runs_with_holes_an_index_and_a_target_give_it_too(ocean):
    holes = np.random.default_rng(0).random(ocean["sst"].shape) > 0.02
    data = ocean.where(holes).assign(index=ocean["sst"].mean(["lat", "lon"]))
    runs = [data.isel(time=slice(150)), data.isel(time=slice(200, None))]
    aim = {"target": ff.Region(lat=(-10, 10)), "horizon": 3}
    expected = ff.fit(runs, ff.Linear(modes=3), **aim)
    found = ff.fit([run.chunk(time=60, lon=10) for run in runs], ff.Linear(modes=3), **aim)
    assert_same_model(found, expected, data)
    np.testing.assert_allclose(found.choice.error, expected.choice.error, rtol=1e-5)


@pytest.mark.parametrize("exact", [True, False])
def test_packed_files_with_time_last_and_an_input_give_it_too(ocean, tmp_path, exact, monkeypatch):
    monkeypatch.setattr(eofs, "_MOST_EXACT_SIDE", 2500 * exact)
    data = ocean.transpose(..., "time").assign(u=("time", np.random.default_rng(0).random(360)))
    packing = {"sst": {"dtype": "int16", "scale_factor": 0.002, "_FillValue": -32768}}
    for first in range(0, 360, 130):
        part = data.isel(time=slice(first, first + 130))
        part.to_netcdf(tmp_path / f"{first:03}.nc", encoding=packing)
    with xr.open_mfdataset(str(tmp_path / "*.nc")) as files:
        found, expected = (
            ff.fit(record, METHOD, inputs="u").forecast(record, 3, starts="1975-01")
            for record in (files, files.compute())
        )
    xr.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_chunked_record_is_read_three_times(ocean, monkeypatch):
    monkeypatch.setattr(eofs, "_MOST_EXACT_SIDE", 0)
    monkeypatch.setattr(eofs, "_HUGE_VALUES", 0)
    reads, sst = [], ocean["sst"].chunk(time=30)
    counted = sst.data.map_blocks(lambda chunk: reads.append(len(chunk)) or chunk, meta=sst.data)
    ff.fit(sst.copy(data=counted), METHOD)
    assert 3 * len(sst) <= sum(reads) < 3.5 * len(sst)


def test_a_large_result_is_lazy_and_written_by_chunks(ocean, tmp_path, monkeypatch):
    model = ff.fit(ocean, METHOD)
    eager = model.simulate(steps=50)
    monkeypatch.setattr(results, "LAZY_BYTES", 0)
    monkeypatch.setattr(results, "_CHUNK_VALUES", 5000)
    lazy = model.simulate(steps=50)
    assert lazy["sst"].data.npartitions > 1
    for name in ("run.nc", "run.zarr"):
        ff.write(lazy, tmp_path / name)
        np.testing.assert_allclose(ff.read(tmp_path / name)["sst"], eager["sst"])
    noisy = model.simulate(steps=50, members=3, rng=0)
    xr.testing.assert_identical(noisy.compute(), noisy.compute())


def test_a_cluster_gives_the_local_result_even_if_a_worker_stops(ocean, cluster, tmp_path):
    expected, chunked = ff.fit(ocean, METHOD), ocean.chunk(time=20)
    ocean.to_netcdf(tmp_path / "ocean.nc")
    linear = "--method", "linear", "--modes", "3", "--lag", "1", "-o", str(tmp_path / "model.nc")
    main(["fit", str(tmp_path / "ocean.nc"), *linear, "--scheduler", cluster.scheduler_address])
    assert_same_model(ff.load(tmp_path / "model.nc"), expected, ocean)
    assert cluster.scheduler.n_tasks > 0

    # Whoever wants data from the stopped worker keeps calling it until this time is up.
    impatient = {"distributed.comm.timeouts.connect": "2s"}
    with Client(cluster) as client, dask.config.set(impatient):
        client.run(lambda: dask.config.set(impatient) and None)
        assert_same_model(ff.fit(chunked, METHOD), expected, ocean)
        passes = []

        def stop_a_worker_in_the_second_pass(task, done, total):
            passes.append(task)
            if len(set(passes)) == 2 and passes.count(task) == 1:
                stopper.start()

        stopper = threading.Timer(0.02, client.sync, [cluster.workers[0].kill])
        token = progress.listener.set(stop_a_worker_in_the_second_pass)
        found = ff.fit(chunked, METHOD)
        progress.listener.reset(token)
        stopper.join()
    assert_same_model(found, expected, ocean)


def test_a_long_records_moments_are_summed_on_the_cluster_even_if_a_worker_stops(
    cluster, monkeypatch
):
    data = ff.systems.lorenz63(20_000)
    method = ff.Polynomial(ridge=0, sparse=False, derivative="finite-difference", refine=False)
    expected, passes = ff.fit(data, method), {}
    monkeypatch.setattr(excerpts, "_PIECE_VALUES", 0)
    monkeypatch.setattr(excerpts, "_SHORTEST_PIECE", 250)

    def stop_a_worker_among_the_moments(task, done, total):
        passes[task] = cluster.scheduler.n_tasks
        if task == "Moments":
            stopper.start()

    impatient = {"distributed.comm.timeouts.connect": "2s"}
    with Client(cluster) as client, dask.config.set(impatient):
        client.run(lambda: dask.config.set(impatient) and None)
        stopper = threading.Timer(0.05, client.sync, [cluster.workers[0].kill])
        token = progress.listener.set(stop_a_worker_among_the_moments)
        found = ff.fit(data.chunk(time=1500), method)
        progress.listener.reset(token)
        stopper.join()
    assert cluster.scheduler.n_tasks - passes["Moments"] >= 20_000 // 250
    xr.testing.assert_allclose(found.coefficients, expected.coefficients, atol=1e-9)


def test_an_idle_scheduler_warns_and_a_stopped_one_is_refused(tmp_path, monkeypatch, capsys):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as stopped:
        address = stopped.scheduler_address
        reading = options.Reading(scheduler=address)
        with pytest.warns(match="Waiting for a worker"), reading.cluster():
            pass
    monkeypatch.setattr(options, "_CONNECT_SECONDS", 0.2)
    capsys.readouterr()
    with pytest.raises(SystemExit):
        main(["fit", "ocean.nc", "--scheduler", address, "-o", str(tmp_path / "model.nc")])
    (line,) = capsys.readouterr().err.splitlines()
    assert f"No Dask scheduler answers at {address}" in line


def test_variables_may_be_chunked_differently(ocean):
    data = ocean.assign(square=ocean["sst"] ** 2)
    chunked = data.chunk(time=50).assign(square=data["square"].chunk(time=33))
    assert_same_model(ff.fit(chunked, METHOD), ff.fit(data, METHOD), data)


def test_a_stores_variables_come_in_one_order(tmp_path):
    names = [f"x{k}" for k in range(20)]
    values = np.random.default_rng(0).normal(size=(20, 30))
    data = xr.Dataset({name: ("time", row) for name, row in zip(names, values, strict=True)})
    data.to_zarr(tmp_path / "table.zarr", consolidated=False)
    assert list(ff.read(tmp_path / "table.zarr")) == sorted(names)
