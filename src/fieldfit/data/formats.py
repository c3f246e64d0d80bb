"""Paths to Datasets as the files hold them, by format. Large stores are opened, not read."""

import glob
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fieldfit.data import arrays, matlab, table, text
from fieldfit.data.options import Options, listed, some
from fieldfit.errors import DataError

CHUNK_BYTES = 32_000_000
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")


def paths_in(source: Any) -> list[Path]:
    """The files that a path, a glob or a list of them stands for."""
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
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # each format's library has errors of its own for a damaged file
        reason = str(error).strip().split("\n")[0][:150].rstrip(".")
        raise DataError(
            f"{path} can't be read ({reason}). "
            "Check that it is whole, and of the format that its name says."
        ) from error


def open_path(path: Path, options: Options) -> list[xr.Dataset]:
    """A file's runs, or one Dataset that may hold several."""
    if path.is_dir():
        if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
            raise DataError(f"This is no Zarr store. Name its files, such as {path / '*.nc'}.")
        store = _open_store(path, options, engine="zarr", consolidated=False)
        # A store lists its variables in an order that changes from one opening to the next.
        return [store[sorted(map(str, store.variables))]]
    with path.open("rb") as file:
        suffix, start = path.suffix.lower(), file.read(4)
    if not start:
        raise DataError("The file is empty. Export it again.")
    if suffix == ".mat":
        return matlab.read_matlab(path, options)
    if suffix in (".npy", ".npz"):
        return [arrays.read_numpy(path, options)]
    if start == b"PAR1":
        return table.from_frame(pd.read_parquet(path), options)
    if start in _NETCDF or suffix == ".nc":
        data = _open_store(path, options, engine="netcdf4")
        # NetCDF 3 gives zeros, and no error, for what lies past the end of a file.
        if start.startswith(b"CDF") and path.stat().st_size < (size := _stored_bytes(data)):
            data.close()
            raise DataError(
                f"The file has {path.stat().st_size:,} bytes, but should hold {size:,} of data. "
                "Copy or download it again."
            )
        return [data]
    frame = (text.read_sheet if suffix in _SHEETS else text.read_text)(path, options)
    return table.from_frame(frame, options, path.stem)


def _open_store(path: Path, options: Options, **engine: Any) -> xr.Dataset:
    # Times are decoded later: xarray refuses "months since" in most calendars.
    data = xr.open_dataset(path, decode_times=False, decode_timedelta=False, cache=False, **engine)
    if options.runs not in (None, "none", *data.dims):
        data.close()
        raise DataError(f"There is no dimension {options.runs!r}. Choose from {some(data.dims)}.")
    return data


def _stored_bytes(data: xr.Dataset) -> int:
    variables = data.variables.values()
    return sum(v.size * v.encoding["dtype"].itemsize for v in variables if v.dtype.kind in "iuf")


def chunked(data: xr.Dataset) -> xr.Dataset:
    """Fields in chunks of up to CHUNK_BYTES, each a whole number of the store's own."""
    largest = max(data.data_vars.values(), key=lambda variable: variable.size)
    stored = largest.encoding.get("preferred_chunks", {})
    chunks = {dim: min(stored.get(dim, 1), size) for dim, size in largest.sizes.items()}
    # The chunks of all variables at one time are held together, so many variables get small ones.
    size = min(CHUNK_BYTES, 4 * CHUNK_BYTES * largest.nbytes // data.nbytes)
    for dim in reversed(largest.dims):
        room = size // (largest.dtype.itemsize * math.prod(chunks.values()))
        chunks[dim] = min(chunks[dim] * max(room, 1), largest.sizes[dim])
    lazy = {
        name: field.variable.chunk({dim: chunks.get(dim, -1) for dim in field.dims})
        for name, field in data.items()
        if field.ndim == largest.ndim or field.nbytes > CHUNK_BYTES  # not grids or bounds
    }
    return data.assign(lazy)
