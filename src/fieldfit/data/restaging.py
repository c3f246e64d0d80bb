"""A temporary copy in chunks of time, for a long record whose own chunks each span too much of it.

Its passes need whole rows, and would otherwise read every chunk again for each span of time.
"""

import errno
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fieldfit import progress
from fieldfit.data.chunked import Chunked, cluster_threads
from fieldfit.errors import DataError

_FULL = errno.ENOSPC, errno.EDQUOT


def restaged(matrix: Any) -> Any:
    """The matrix, or if it is too tall a copy on disk that lasts as long as the result does.

    A cluster's workers may share no disk; they hold and spill such chunks themselves.
    """
    if not isinstance(matrix, Chunked) or not matrix.is_tall or cluster_threads():
        return matrix
    import dask

    progress.advance("Copying into chunks of time")
    place = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    try:
        with ExitStack() as unless_copied:
            folder = tempfile.TemporaryDirectory(prefix="fieldfit-", dir=place)
            parts = _copied(matrix, Path(unless_copied.enter_context(folder)))
            unless_copied.pop_all()
    except OSError as error:
        if error.errno not in _FULL and "fieldfit-" not in str(error.filename):
            raise
        size = len(matrix) * matrix.row_bytes / 1e9
        raise DataError(
            f"This record's chunks span too much time, and its {size:.1f} GB can't be copied to "
            f"{place} ({error}). Name another folder in DASK_TEMPORARY_DIRECTORY, or store the "
            "record in chunks of time."
        ) from error
    return Chunked(parts, matrix.chosen, folder)


def _copied(matrix: Chunked, folder: Path) -> tuple[Any, ...]:
    import dask.array
    import zarr

    height = max(1, matrix.slab_rows // 4)
    parts = [part.rechunk((height, *part.chunksize[1:])) for part in matrix.parts]
    parts = [part.astype(float) if part.dtype.itemsize > 8 else part for part in parts]
    copies: list[Any] = []
    for number, part in enumerate(parts):
        form = {"shape": part.shape, "chunks": part.chunksize, "dtype": part.dtype}
        copies.append(zarr.create_array(folder / str(number), **form, compressors=None))
    # After an interruption, these threads stop writing before the folder is removed.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or dask.system.CPU_COUNT) as pool:
        dask.array.store(parts, copies, lock=False, scheduler="threads", pool=pool)
    return tuple(map(dask.array.from_zarr, copies))
