"""Output files. Each appears whole or not at all, and text in it stays text."""

import glob
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import xarray as xr

from fieldfit.errors import DataError

PathLike = str | os.PathLike[str]

RESULT_SUFFIXES = (".nc", ".csv", ".zarr")
MOST_CSV_ROWS = 20_000_000


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A place to write to, which takes the place of `path` only if all goes well."""
    check_target(path)
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".fieldfit-") as folder:
        draft = Path(folder) / target.name
        yield draft
        if draft.is_dir() and target.exists():
            target.rename(Path(folder) / f"old-{target.name}")
        draft.replace(target)


def check_target(path: PathLike, sources: Iterable[PathLike] = ()) -> None:
    """Refuse a path that can't be written, or that would replace one of `sources`."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise DataError(f"Can't write {path}: its folder doesn't exist. Create it first.")
    is_store = any((target / name).exists() for name in ("zarr.json", ".zgroup"))
    if target.is_dir() and not (is_store and target.suffix.lower() == ".zarr"):
        raise DataError(f"Can't write {path}: it is a folder. Give a file's name.")
    patterns = [os.path.expanduser(source) for source in sources]  # noqa: PTH111
    matches = [match for pattern in patterns for match in glob.glob(pattern)]  # noqa: PTH207
    for source in (Path(name).resolve() for name in (*patterns, *matches)):
        nested = source in target.parents or target in source.parents
        if source.exists() and (nested or (target.exists() and target.samefile(source))):
            raise DataError(f"The output {path} is one of the inputs. Choose another name.")


def check_format(path: PathLike) -> str:
    """The suffix of `path`, if results can be written in that format."""
    suffix = Path(path).suffix.lower()
    if suffix not in RESULT_SUFFIXES:
        raise DataError(f"Can't write {path}. End its name in {' or '.join(RESULT_SUFFIXES)}.")
    return suffix


def write(result: xr.Dataset, path: PathLike) -> None:
    """Write a forecast or a simulation as NetCDF, Zarr or CSV, by the suffix of `path`.

    A lazy result goes to NetCDF or Zarr a chunk at a time.
    """
    suffix = check_format(path)
    with atomic(path) as draft:
        if suffix == ".csv":
            _write_csv(result, draft)
        elif suffix == ".zarr":
            _with_plain_names(result).to_zarr(draft, consolidated=False)
        else:
            _with_plain_names(result).to_netcdf(draft, engine="netcdf4")


def _with_plain_names(result: xr.Dataset) -> xr.Dataset:
    """Respell the names that NetCDF and Zarr can't hold, keeping each as a `long_name`."""
    for name in map(str, list(result.data_vars)):
        plain = "".join(c if c.isprintable() and c not in "/\\" else "_" for c in name).strip()
        if not plain[:1].isalnum() and not plain.startswith("_"):
            plain = f"_{plain}"
        if plain != name:
            while plain in result.variables:
                plain += "_"
            result = result.rename({name: plain})
            result[plain].attrs = {"long_name": name, **result[plain].attrs}
    return result


def _write_csv(result: xr.Dataset, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.csv

    rows = math.prod(result.sizes.values())
    if rows > MOST_CSV_ROWS:
        raise DataError(
            f"The result has {rows:,} rows; the limit for CSV is {MOST_CSV_ROWS:,}. "
            "Write it to a .nc or .zarr file."
        )
    dims = dict.fromkeys(dim for array in result.data_vars.values() for dim in array.dims)
    table = result.to_dataframe(list(dims)).reset_index()
    names = [name for name in table if name not in result.data_vars] + list(result.data_vars)
    columns, quoted = [], False
    for name in names:
        if (dtype := table[name].dtype).kind in "iuf":
            native = dtype.name if dtype.itemsize <= 8 else "float64"
            columns.append(pa.array(table[name].astype(native)))
            continue
        codes, distinct = pd.factorize(table[name])
        texts = distinct.astype(str)
        if distinct.inferred_type in ("string", "bytes") or "mixed" in distinct.inferred_type:
            texts = texts.map(_as_text)
        quoted |= texts.str.contains('[,"\r\n]').any()
        columns.append(pa.array(texts, pa.string()).take(pa.array(codes, mask=codes < 0)))
    header = pd.DataFrame(columns=[_as_text(str(name)) for name in names])
    # Arrow prints numbers ten times as fast as pandas, but quotes all text or none.
    options = pa.csv.WriteOptions(
        include_header=False, quoting_style="needed" if quoted else "none"
    )
    with path.open("wb") as file:
        header.to_csv(file, index=False, lineterminator="\n")
        pa.csv.write_csv(pa.table(columns, list(map(str, names))), file, options)


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
