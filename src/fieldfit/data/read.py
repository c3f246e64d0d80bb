"""Files and objects to tidy runs: time first, in order, on an even step, with NaN for missing."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data import arrays, fields, join, table, text, timeaxis
from fieldfit.data.missing import without_codes
from fieldfit.data.options import STEP, Options, listed, some
from fieldfit.errors import DataError

NOTES = "fieldfit_notes"
LAZY_BYTES = 256e6
CHUNK_BYTES = 32_000_000
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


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
    options = Options(
        variables,
        period,
        region,
        time,
        dt,
        runs,
        position,
        missing,
        dayfirst,
        decimal,
        sheet,
        chunks,
    )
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
    several = isinstance(data, list | tuple) and not all(
        isinstance(item, int | float | np.number | list) for item in data
    )
    return _separate(
        list(data) if several else [np.asarray(data) if isinstance(data, list | tuple) else data],
        Options(dt=dt, **options),
    )


def _separate(sources: list[Any], options: Options) -> list[xr.Dataset]:
    runs = [timeaxis.without_stray_months(run, options) for run in _runs(sources, options, False)]
    return [_noted(part, options) for run in runs for part in join.split(run)]


def _noted(data: xr.Dataset, options: Options) -> xr.Dataset:
    notes = dict.fromkeys([*str(data.attrs.get(NOTES, "")).splitlines(), *options.notes])
    return data.assign_attrs({NOTES: "\n".join(notes)}) if notes else data


def _runs(sources: list[Any], options: Options, across_gaps: bool) -> list[xr.Dataset]:
    runs = []
    for source in sources:
        if isinstance(source, str | os.PathLike | list | tuple):
            runs += _from_files(_paths(source), options, across_gaps)
        else:
            pieces = _from_object(source, options)
            runs += _tidy(
                pieces, [fields.select(piece, options) for piece in pieces], options, False
            )
    if unknown := [name for name in options.variables if name not in options.found]:
        raise DataError(f"There is no series {unknown[0]!r}. Choose from {some(options.offered)}.")
    if not runs:
        raise DataError(f"No sample lies in the period {options.period}. Widen it.")
    return timeaxis.on_even_step(runs, options)


def _from_object(data: Any, options: Options) -> list[xr.Dataset]:
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="x" if data.name is None else data.name)
    if isinstance(data, xr.Dataset):
        renamed = {name: str(name) for name in data.data_vars if not isinstance(name, str)}
        return [data.rename_vars(renamed) if renamed else data]
    if isinstance(data, pd.Series):
        data = data.to_frame("x" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame | Mapping) or getattr(
        getattr(data, "dtype", None), "names", None
    ):
        return table.from_frame(pd.DataFrame(data), options)
    values = data.astype(float).filled(np.nan) if np.ma.isMaskedArray(data) else data
    values = values if hasattr(values, "dask") else np.asarray(values)
    if values.dtype.kind not in "biufc" or not values.ndim or not values.size:
        raise DataError(
            f"Can't use this {type(data).__name__} as data. Give a path, a Dataset, a DataFrame or an array of numbers with time first."
        )
    axis = int(options.time) if str(options.time).lstrip("-").isdigit() else 0
    return [xr.Dataset(arrays.from_array(np.moveaxis(values, axis, 0)), attrs={STEP: None})]


def _paths(source: Any) -> list[Path]:
    paths = []
    for item in listed(source):
        path = Path(item).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise DataError(f"There is no file {item}. Check the path.")
        paths += matches
    if not paths:
        raise DataError("No file was given. Give at least one path.")
    return paths


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        reason = str(error).strip().split("\n")[0][:150].rstrip(".")
        raise DataError(
            f"{path} can't be read ({reason}). Check that it is whole, and of the format that its name says."
        ) from error


def _from_files(paths: list[Path], options: Options, across_gaps: bool) -> list[xr.Dataset]:
    opened, selected, several = [], [], False
    with ExitStack() as files:
        for path in paths:
            with _about(path):
                pieces = [files.enter_context(piece) for piece in _open(path, options)]
                selected += [fields.select(piece, options) for piece in pieces]
            opened += pieces
            several |= len(pieces) > 1
        with _about(paths[0] if len(paths) == 1 else Path(f"{paths[0]} and the other files")):
            runs = _tidy(opened, selected, options, True)
    return join.joined(runs, options, across_gaps) if len(runs) > 1 and not several else runs


def _open(path: Path, options: Options) -> list[xr.Dataset]:
    suffix, start = path.suffix.lower(), b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(8)
        if not start:
            raise DataError("The file is empty. Export it again.")
    elif not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
        raise DataError(
            f"This is a folder, and no Zarr store. Name its files, such as {path / '*.nc'}."
        )
    if suffix == ".mat":
        return arrays.read_matlab(path, options)
    if suffix in (".npy", ".npz"):
        return arrays.read_numpy(path, options)
    if start.startswith(b"PAR1"):
        return table.from_frame(pd.read_parquet(path), options)
    if (
        not start
        or start.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"))
        or suffix == ".nc"
    ):
        engine: dict[str, Any] = (
            {"engine": "netcdf4"} if start else {"engine": "zarr", "consolidated": False}
        )
        data = xr.open_dataset(
            path, decode_times=False, decode_timedelta=False, cache=False, **engine
        )
        if options.runs not in (None, "none", *data.dims):
            raise DataError(
                f"There is no dimension {options.runs!r}. Choose from {some(data.dims)}."
            )
        return [data]
    frame = (text.read_sheet if suffix in _SHEETS else text.read_text)(path, options)
    return table.from_frame(frame, options, path.stem)


def _tidy(
    opened: list[xr.Dataset], selected: list[xr.Dataset], options: Options, from_file: bool
) -> list[xr.Dataset]:
    """Load or chunk the selected parts, then clean their values and sort them."""
    large = sum(piece.nbytes for piece in selected) > LAZY_BYTES
    runs = []
    for whole, data in zip(opened, selected, strict=True):
        if not data.sizes["time"] or not data.data_vars:
            continue
        stored = not data.chunks and not all(v._in_memory for v in data.variables.values())
        if options.chunks is not None:
            data = data.chunk(options.chunks)
        elif stored:  # chunk before cutting, so that chunks stay aligned with the store's
            data = fields.select(_chunked(whole), options) if large else data.compute()
        if stored and large:
            data = data.assign_coords(data.coords.to_dataset().compute().coords)
        data = without_codes(_real(data), options, from_file)
        if any(data.variables[name].dims[0] != "time" for name in data.data_vars):
            data = data.transpose("time", ...)
        runs.append(timeaxis.in_order(fields.mask_region(data, options), options))
    return runs


def _chunked(data: xr.Dataset) -> xr.Dataset:
    """Chunks of about CHUNK_BYTES, each a whole number of the store's."""
    largest = max(data.data_vars.values(), key=lambda variable: variable.size)
    stored = largest.encoding.get("preferred_chunks", {})
    chunks = {dim: min(stored.get(dim, 1), size) for dim, size in largest.sizes.items()}
    for dim in reversed(largest.dims):
        room = CHUNK_BYTES // (largest.dtype.itemsize * int(np.prod(list(chunks.values()))))
        chunks[dim] = min(chunks[dim] * max(room, 1), largest.sizes[dim])
    # Grids and bounds are small, and are needed at once.
    series = [
        name
        for name, v in data.data_vars.items()
        if v.ndim == 1 or set(v.dims) >= set(largest.dims) or v.nbytes > CHUNK_BYTES
    ]
    lazy = data[series].chunk({dim: chunks[dim] for dim in chunks})
    return data.assign({name: lazy.variables[name] for name in series})


def _real(data: xr.Dataset) -> xr.Dataset:
    """Floating-point variables, with complex ones as their two parts."""
    for name in [name for name in data.data_vars if data.variables[name].dtype.kind != "f"]:
        variable = data.variables[name]
        if variable.dtype.kind == "c":
            data = data.drop_vars(name).assign(
                {f"{name}_real": variable.real, f"{name}_imag": variable.imag}
            )
        else:
            data = data.assign(
                {
                    name: variable.astype(
                        np.result_type(variable.dtype, np.float32) if variable.ndim > 1 else float
                    )
                }
            )
    return data
