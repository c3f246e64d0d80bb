"""Reading and writing each format, beside the library call that does nothing else."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from speed_fields import field
from timing import best_time, heading, row

import fieldfit as ff

SHEET_ROWS = 50_000


def compare(work, ours, peer, theirs):
    row(work, best_time(ours, 3), f"`{peer}`", best_time(theirs, 3))


def tables(folder, rows):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 3)), columns=list("xyz"))
    table = table.rename_axis("time")
    result, path = table.to_xarray(), folder / "table.csv"
    size = f"{rows:,} rows"
    compare(
        f"Write CSV, {size}", partial(ff.write, result, path), "to_csv", partial(table.to_csv, path)
    )
    dated = table.set_axis(pd.date_range("2000", periods=rows, freq="min", name="time"))
    dated.to_csv(folder / "dated.csv")
    table.to_parquet(folder / "table.parquet")
    table[:SHEET_ROWS].to_excel(folder / "table.xlsx")
    np.savez(folder / "table.npz", **table.reset_index())
    scipy.io.savemat(
        folder / "table.mat", {"t": table.index, **{k: table[k].values for k in table}}
    )
    for work, name, peer, read in (
        (f"CSV, {size}", "table.csv", "read_csv", pd.read_csv),
        (f"CSV with dates, {size}", "dated.csv", "read_csv", partial(pd.read_csv, parse_dates=[0])),
        (f"Parquet, {size}", "table.parquet", "read_parquet", pd.read_parquet),
        (
            f"Excel, {min(rows, SHEET_ROWS):,} rows",
            "table.xlsx",
            "read_excel",
            partial(pd.read_excel, engine="calamine"),
        ),
        (f"NumPy, {size}", "table.npz", "load", lambda path: dict(np.load(path))),
        (f"MATLAB, {size}", "table.mat", "loadmat", scipy.io.loadmat),
    ):
        path = folder / name
        compare(f"Read {work}", partial(ff.read, path), peer, partial(read, path))


def fields(folder, *shape):
    data, size = field(*shape), " × ".join(map(str, shape))
    zarr = {"consolidated": False}
    for name, suffix, writer, writing, reading in (
        ("NetCDF", "nc", "to_netcdf", {}, {}),
        ("Zarr", "zarr", "to_zarr", {"mode": "w", **zarr}, {"engine": "zarr", **zarr}),
    ):
        path = folder / f"field.{suffix}"
        theirs = partial(getattr(data, writer), path, **writing)
        compare(f"Write {name}, {size}", partial(ff.write, data, path), writer, theirs)
        theirs = partial(xr.load_dataset, path, **reading)
        compare(f"Read {name}, {size}", partial(ff.read, path), "load_dataset", theirs)


def files(folder):
    heading("Files. `read` also finds the layout, and checks the times and the values")
    for rows in (2000, 1_000_000):
        tables(Path(folder), rows)
    for shape in ((600, 18, 36), (600, 180, 360)):
        fields(Path(folder), *shape)
