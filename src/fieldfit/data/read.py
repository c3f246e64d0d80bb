"""Files and objects to tidy runs: time first, in order, on an even step, with NaN for missing."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import arrays, fields, formats, join, table, timeaxis
from fieldfit.data.chunked import is_chunked
from fieldfit.data.missing import without_codes
from fieldfit.data.options import SETTLED, STEP, Options, listed, some
from fieldfit.errors import DataError

NOTES = "fieldfit_notes"
LAZY_BYTES = 256e6


def read(
    source: Any,
    *,
    variables: str | list[str] | None = None,
    period: tuple[Any, Any] | None = None,
    region: Any = None,
    time: str | int | None = None,
    dt: float | str | None = None,
    runs: str | None = None,
    position: str | list[str] | None = None,
    missing: Any = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    chunks: Any = None,
) -> xr.Dataset:
    """Read a record from NetCDF, Zarr, text, spreadsheet, Parquet, MATLAB or NumPy files.

    Parameters
    ----------
    source
        A path, a glob, or a list of paths that continue one another.
    variables
        The variables to keep. By default, every numeric one that varies in time.
    period
        The first and last time to keep, such as ("1950", "1989-06"). None leaves an end open.
    region
        Bounds of the cells to keep, such as {"lat": (-5, 5), "lon": (190, 240)}, or a `Region`.
    time
        The name or number of the column or axis that is time, or "none" if no column is.
    dt
        The time step: a number (seconds, for dates) or a duration such as "6h". Data that have
        times of their own are interpolated onto it.
    runs
        The column or dimension that tells separate runs apart, or "none".
    position
        The columns that give the position in a long table.
    missing
        The numbers or words that stand for a missing value, or "none". By default, codes such
        as -9999 that lie apart from the other values.
    dayfirst
        Whether 01/02/2024 is in February. Needed only if both readings give an even series.
    decimal
        The decimal mark, "." or ",". Needed only if every number reads both ways, like 1,234.
    sheet
        The sheet of a workbook that has several tables.
    chunks
        Dask chunks, such as {"time": 120}. By default only data over 256 MB are chunked.

    Returns
    -------
    xarray.Dataset
        Variables of shape (time, [run], space...). The attribute `fieldfit_notes` says what was
        changed or left out, a note a line.
    """
    options = Options(**{name: value for name, value in locals().items() if name != "source"})
    found = _runs([source], options, across_gaps=True)
    return _noted(join.stacked(found, options), options)


def open_files(paths: Any, **options: Any) -> list[xr.Dataset]:
    """The runs in the files of a command line; `options` are those of `read`.

    Files that continue one another are joined, and different variables over the same times are
    merged. Other files are separate runs.
    """
    return _separate([listed(paths)], Options(**options))


def as_runs(data: Any, *, dt: Any = None, **options: Any) -> list[xr.Dataset]:
    """Whatever a user gives as data, as Datasets with no dimension `run`.

    Parameters
    ----------
    data
        A Dataset, DataArray, DataFrame, Series, mapping of columns, array (time first) or path;
        or a list of these, which are separate runs.
    dt, **options
        As for `read`; and `resample_to`, a `Clock` whose step an uneven clock is put on.
    """
    if not isinstance(data, list | tuple):
        data = [data]
    elif all(isinstance(item, int | float | np.number | list) for item in data):
        data = [as_array(data)]
    return _separate(list(data), Options(dt=dt, **options))


def as_array(data: Any) -> np.ndarray:
    """Numbers with time first, and NaN where they are masked."""
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    with suppress(TypeError, ValueError):
        values = data if hasattr(data, "dask") else np.asarray(data)
        if values.dtype.kind in "biufc" and values.ndim and values.size:
            return values
    raise DataError(
        f"Can't use this {type(data).__name__} as data. Give a path, a Dataset, a DataFrame "
        "or an array of numbers with time first."
    )


def _separate(sources: list[Any], options: Options) -> list[xr.Dataset]:
    runs = [timeaxis.without_stray_months(run, options) for run in _runs(sources, options, False)]
    # Empty rows at the ends of a history or of planned inputs still say where in time the rest is.
    whole = options.resample_to is not None
    parts = (join.split(run) if "run" in run.dims or not whole else [run] for run in runs)
    return [_noted(part, options) for part in chain.from_iterable(parts)]


def _noted(data: xr.Dataset, options: Options) -> xr.Dataset:
    if given := [name for name in ("missing", "runs") if getattr(options, name) is not None]:
        data = data.assign({k: v.assign_attrs({SETTLED: " ".join(given)}) for k, v in data.items()})
    notes = dict.fromkeys([*str(data.attrs.get(NOTES, "")).splitlines(), *options.notes])
    return data.assign_attrs({NOTES: "\n".join(notes)}) if notes else data


def _runs(sources: list[Any], options: Options, across_gaps: bool) -> list[xr.Dataset]:
    runs = []
    for source in sources:
        if isinstance(source, str | os.PathLike | list | tuple):
            runs += _from_files(source, options, across_gaps)
            continue
        for whole in _from_object(source, options):
            part = fields.select(whole, options)
            runs += _tidy(whole, part, part.nbytes > LAZY_BYTES, options)
    for name in options.variables:
        if not any(name in names for names in options.offered.values()):
            raise DataError(f"There is no series {name!r}. Choose from {some(options.offered)}.")
    if not runs:
        raise DataError(f"No sample lies in the period {options.period}. Widen it.")
    return timeaxis.on_even_step(runs, options)


def _from_object(data: Any, options: Options) -> list[xr.Dataset]:
    if isinstance(data, xr.DataArray):
        name = "x" if data.name is None else data.name
        data = data.to_dataset(name="field" if name in (*data.dims, *data.coords) else name)
    if isinstance(data, xr.Dataset):
        renamed = {name: str(name) for name in data.data_vars if not isinstance(name, str)}
        return [data.rename_vars(renamed) if renamed else data]
    if isinstance(data, pd.Series):
        data = data.to_frame("x" if data.name is None else data.name)
    elif hasattr(data, "to_pandas"):  # Polars, Arrow
        return _from_object(data.to_pandas(), options)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    elif isinstance(data, Mapping):
        try:
            data = pd.DataFrame({name: _column(data[name]) for name in data})
        except (TypeError, ValueError):
            shapes = some(f"{name} {getattr(data[name], 'shape', '')}".strip() for name in data)
            raise DataError(
                f"{shapes}: these are not series of one length. Give such series, or a Dataset."
            ) from None
    if isinstance(data, pd.DataFrame):
        return table.from_frame(data, options)
    variables = arrays.from_array(np.moveaxis(as_array(data), options.axis or 0, 0))
    return [xr.Dataset(variables, attrs={STEP: None})]


def _column(values: Any) -> Any:
    """A DataArray as a Series, which keeps its stamps."""
    return values.to_pandas() if isinstance(values, xr.DataArray) else values


def _from_files(source: Any, options: Options, across_gaps: bool) -> list[xr.Dataset]:
    paths, opened, runs = formats.paths_in(source), [], []
    with ExitStack() as files:
        for path in paths:
            with formats.reading(path):
                for whole in formats.open_path(path, options):
                    opened.append((path, files.enter_context(whole), fields.select(whole, options)))
        large = sum(part.nbytes for _, _, part in opened) > LAZY_BYTES
        for path, whole, part in opened:
            with formats.reading(path):
                runs += _tidy(whole, part, large, options)
    # Runs within a file are never joined.
    return join.joined(runs, options, across_gaps) if len(opened) == len(paths) > 1 else runs


def _tidy(whole: xr.Dataset, part: xr.Dataset, large: bool, options: Options) -> list[xr.Dataset]:
    """Load or chunk the selected part, then clean its values and sort them; [] if it is empty."""
    if not part.sizes["time"] or not part.data_vars:
        return []
    on_disk = not is_chunked(part) and not all(v._in_memory for v in part.variables.values())
    if on_disk and large:  # chunk before cutting, so that chunks stay aligned with the store's
        part = fields.select(formats.chunked(whole), options)
        part = part.assign_coords(part.coords.to_dataset().compute().coords)
    if options.chunks is not None:
        part = part.chunk(options.chunks)
    elif on_disk and not large:
        part = part.compute()
    if any(part.variables[name].dims[0] != "time" for name in part.data_vars):
        part = part.transpose("time", ...)
    part = without_codes(_real(part), options)
    return [timeaxis.in_order(fields.mask_region(part, options), options)]


def _real(data: xr.Dataset) -> xr.Dataset:
    """Floating-point variables, with complex ones as their two parts."""
    for name in [name for name in data.data_vars if data.variables[name].dtype.kind != "f"]:
        variable = data.variables[name]
        if variable.dtype.kind == "c":
            parts = {f"{name}_real": variable.real, f"{name}_imag": variable.imag}
            data = data.drop_vars([name]).assign(parts)
        else:
            small = variable.ndim > 1 and variable.dtype.itemsize <= 2
            data = data.assign({name: variable.astype(np.float32 if small else float)})
    return data
