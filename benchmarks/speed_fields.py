"""Large fields: in memory beside xeofs, as they grow, and from a Zarr store beside Dask's mean."""

import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
import scipy
import xarray as xr
from timing import best_time, heading, row

import fieldfit as ff

METHOD = ff.Linear(modes=20, lag=1)


def field(samples, latitudes=180, longitudes=360, chunk=None, dtype=np.float32):
    """Red noise in 60 patterns of falling strength, a season and white noise."""
    rng, cells = np.random.default_rng(0), latitudes * longitudes
    series = scipy.signal.lfilter([1], [1, -0.8], rng.standard_normal((samples, 60)), axis=0)
    series = np.column_stack([series / np.arange(1, 61), np.cos(np.pi * np.arange(samples) / 6)])
    patterns = rng.standard_normal((61, cells), dtype)

    def rows(part, block_id=(0,)):
        noise = np.random.default_rng(block_id[0]).standard_normal((len(part), cells), dtype)
        return 288 + part.astype(dtype) @ patterns + 0.3 * noise

    if chunk is None:
        values = rows(series)
    else:
        parts = da.from_array(series, (chunk, -1))
        values = parts.map_blocks(rows, chunks=(parts.chunks[0], (cells,)), dtype=dtype)
    monthly = {"start": "0001", "freq": "MS", "calendar": "noleap"}
    clock = monthly if samples <= 100_000 else {"start": "1950", "freq": "10min"}
    coords = {
        "time": xr.date_range(periods=samples, **clock),
        "lat": np.linspace(-89.5, 89.5, latitudes),
        "lon": np.arange(longitudes) * 360 / longitudes,
    }
    shaped = values.reshape(samples, latitudes, longitudes)
    return xr.Dataset({"sst": (("time", "lat", "lon"), shaped)}, coords)


def in_memory():
    import xeofs

    heading("A whole `Linear(modes=20, lag=1)` fit of a 1,500 × 180 × 360 field")
    for dtype in (np.float32, np.float64):
        data = field(1500, dtype=dtype)
        ours = best_time(lambda data=data: ff.fit(data, METHOD))
        eofs = xeofs.single.EOF(n_modes=20, use_coslat=True, random_state=0)
        theirs = best_time(lambda data=data, eofs=eofs: eofs.fit(data["sst"], "time"))
        row(np.dtype(dtype).name, ours, "xeofs, EOFs alone", theirs)


def growth():
    heading("Ten times the data")
    for work, small, large in (
        ("1,500 samples, 6,480 to 64,800 cells", (1500, 18, 360), (1500, 180, 360)),
        ("150 to 1,500 samples, 64,800 cells", (150, 180, 360), (1500, 180, 360)),
        ("1,500 to 15,000 samples, 6,480 cells", (1500, 18, 360), (15_000, 18, 360)),
        ("10,000 to 100,000 samples, 600 cells", (10_000, 10, 60), (100_000, 10, 60)),
        ("110,000 to 1,100,000 samples, 600 cells", (110_000, 10, 60), (1_100_000, 10, 60)),
        ("300,000 to 3,000,000 samples, 200 cells", (300_000, 10, 20), (3_000_000, 10, 20)),
    ):
        times = [best_time(lambda d=field(*s): ff.fit(d, METHOD)) for s in (small, large)]  # noqa: B008
        row(work, times[0], "ten times as much", times[1])


def measured(*arguments):
    """The wall time and the peak memory in GB of a Python process."""
    # A small parent, because a child's peak counts what it was forked from.
    parent = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    began = time.perf_counter()
    line = [sys.executable, "-c", parent, sys.executable, *map(str, arguments)]
    kilobytes = int(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    return time.perf_counter() - began, kilobytes / 1e6


def table(samples, variables, chunk):
    """Series that each hold red noise, sampled every ten seconds."""

    def series(part, block_id=(0,)):
        white = np.random.default_rng(block_id).standard_normal(part.shape)
        return scipy.signal.lfilter([1], [1, -0.9], white, axis=0)

    values = da.empty((samples, variables), chunks=(chunk, 1)).map_blocks(series, dtype=float)
    time = xr.date_range("2020", periods=samples, freq="10s")
    return xr.Dataset({f"x{k}": ("time", values[:, k]) for k in range(variables)}, {"time": time})


def out_of_memory(folder, gigabytes=8.0):
    heading(f"A Zarr store of {gigabytes:g} GB, whole process")
    store, model = Path(folder) / "store.zarr", Path(folder) / "model.nc"
    opened = f"import xarray; data = xarray.open_zarr({str(store)!r}, consolidated=False);"
    for grid, chunk in (((720, 1440), 8), ((180, 360), 120), ((25, 40), 25_000), ((40,), 250_000)):
        is_field = len(grid) > 1
        samples = round(gigabytes * 1e9 / np.prod(grid) / (4 if is_field else 8))
        data = field(samples, *grid, chunk) if is_field else table(samples, *grid, chunk)
        data.to_zarr(store, mode="w", consolidated=False)
        mean, _ = measured("-c", opened + "data.mean().compute()")
        method = METHOD if is_field else ff.Linear(modes=False, lag=1)
        options = "--method", "linear", "--modes", method.modes, "--lag", 1, "-o", model
        for way, arguments in (
            ("library", ("-c", opened + f"import fieldfit as ff; ff.fit(data, ff.{method})")),
            ("command", ("-m", "fieldfit", "fit", store, *options)),
        ):
            ours, peak = measured(*arguments)
            work = " × ".join(f"{size:,}" for size in (samples, *grid))
            row(f"{work}, {way}", ours, "one Dask mean", mean, f"peak {peak:.2f} GB")
