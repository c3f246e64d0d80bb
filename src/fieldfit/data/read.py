"""Files and objects to tidy runs."""

import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def read(source: Any, **options: Any) -> xr.Dataset:
    """Read a NetCDF file or a clean CSV file."""
    if str(source).endswith(".csv"):
        return as_runs(pd.read_csv(source, comment="#", skipinitialspace=True), **options)[0]
    return as_runs(xr.load_dataset(source, decode_coords="all"), **options)[0]


def open_files(paths: Any, **options: Any) -> list[xr.Dataset]:
    """Read each file as a run."""
    return [read(path, **options) for path in paths]


def as_runs(data: Any, *, dt: float | None = None, **options: Any) -> list[xr.Dataset]:
    """Whatever the user gave, as a list of runs."""
    if isinstance(data, list | tuple):
        return [run for item in data for run in as_runs(item, dt=dt, **options)]
    if isinstance(data, str | os.PathLike):
        return [read(data, dt=dt, **options)]
    if isinstance(data, pd.Series):
        data = data.to_frame(data.name or "x")
    if isinstance(data, pd.DataFrame):
        if "time" in data:
            data = data.set_index("time")
        if data.index.dtype == object or data.index.dtype == "str":
            data = data.set_axis(pd.to_datetime(data.index, format="ISO8601"))
        data = data.rename_axis("time").to_xarray()
    if isinstance(data, np.ndarray):
        if data.ndim == 2 and data.shape[1] <= 64:
            data = xr.Dataset({f"x{i}": ("time", column) for i, column in enumerate(data.T)})
        else:
            data = xr.DataArray(data, dims=["time", *(f"dim_{i}" for i in range(1, data.ndim))])
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "x")
    if "time" not in data.coords:
        times = np.arange(data.sizes["time"]) * (dt or 1)
        data = data.assign_coords(time=("time", times, {} if dt else {"implied": 1}))
    return [data.transpose("time", ...)]
