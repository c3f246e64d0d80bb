"""A temporary copy in chunks of time, for a long record whose own chunks each span too much of it.

Its passes need whole rows, and would otherwise read every chunk again for each span of time.
"""

import tempfile
from pathlib import Path
from typing import Any

from fieldfit import progress
from fieldfit.data.chunked import Chunked, cluster_threads
from fieldfit.errors import DataError


def restaged(matrix: Any) -> Any:
    """The matrix, or if it is too tall a copy on disk that lasts as long as the result does.

    A cluster's workers may share no disk; they hold and spill such chunks themselves.
    """
    if not isinstance(matrix, Chunked) or not matrix.is_tall or cluster_threads():
        return matrix
    import dask.array
    import zarr

    progress.advance("Copying into chunks of time")
    place = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    try:
        folder = tempfile.TemporaryDirectory(prefix="fieldfit-", dir=place)
        height = max(1, matrix.slab_rows // 4)
        copies: list[Any] = []
        parts = [part.rechunk((height, *part.chunksize[1:])) for part in matrix.parts]
        for number, part in enumerate(parts):
            form = {"shape": part.shape, "chunks": part.chunksize, "dtype": part.dtype}
            path = Path(folder.name) / str(number)
            copies.append(zarr.create_array(path, **form, compressors=None))
        dask.array.store(parts, copies, lock=False)
    except OSError as error:
        size = len(matrix) * matrix.row_bytes / 1e9
        raise DataError(
            f"This record's chunks span too much time, and its {size:.1f} GB "
            f"can't be copied to {place} ({error}). Set TMPDIR, or store it in chunks of time."
        ) from error
    return Chunked(tuple(map(dask.array.from_zarr, copies)), matrix.chosen, folder)
