"""Empirical orthogonal functions, by the fastest accurate route for the data's shape.

The route depends on the shape alone, so chunked data give the result of the same data in memory.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.space.climatology import Anomalies
from fieldfit.space.scan import Columns, Sums, scan

# The exact routes cost the number of values times the shorter side.
_NARROW, _MOST_EXACT_SIDE, _MOST_EXACT_VALUES = 256, 2500, 2**25
_OVERSAMPLING = 10
_SKETCH_VALUES = 2**23
# Iteration stops when it has this share of all variance left to gain: less where passes are dear.
_SETTLED, _SETTLED_IF_HUGE, _HUGE_VALUES = 1e-6, 1e-3, 2**28
_MOST_ITERATIONS = 4


class Eofs(NamedTuple):
    """Orthonormal `patterns` (modes, cells), and the anomalies' `amplitudes` (rows, modes)."""

    patterns: Array
    amplitudes: Array


def is_exact(shape: tuple[int, int], is_long: bool) -> bool:
    """Whether a route through a whole Gram matrix is faster than iteration."""
    rows, cells = shape
    if is_long:  # Iteration takes two passes or more.
        return cells <= 2 * _NARROW
    narrow = _NARROW if _is_huge(shape) else max(_NARROW, _MOST_EXACT_SIDE // 2)
    return cells <= narrow or (
        min(shape) <= _MOST_EXACT_SIDE and rows * cells <= _MOST_EXACT_VALUES
    )


def sketch_size(shape: tuple[int, int], modes: int) -> int:
    """The buckets of the sketch that starts an iteration."""
    return min(shape[1], max(min(_SKETCH_VALUES // shape[0], 512), 3 * (modes + _OVERSAMPLING)))


def tolerance(shape: tuple[int, int]) -> float:
    """The share of all variance that an iteration may have left to gain."""
    return _SETTLED_IF_HUGE if _is_huge(shape) else _SETTLED


def _is_huge(shape: tuple[int, int]) -> bool:
    return shape[0] * shape[1] > _HUGE_VALUES


def find_eofs(
    matrix: Any, anomalies: Anomalies, modes: int, sketched: Array | None, total: float
) -> Eofs:
    """The leading EOFs: `modes` of them, or all that there are.

    With a sketch (rows, buckets) they are found by iteration. `total` is the sum of squares.
    """
    if sketched is None:
        return _exact(matrix, anomalies, modes)
    return _iterated(matrix, anomalies, modes, sketched, total)


def _exact(matrix: Any, anomalies: Anomalies, modes: int) -> Eofs:
    """From the Gram matrix of the shorter side."""
    if matrix.shape[1] <= len(matrix):
        gram = scan("EOFs", matrix, partial(_covariance, anomalies), "rows").total
        patterns = leading_vectors(gram, modes).T
        return _rotated(Eofs(patterns, project(matrix, anomalies, patterns)), modes)
    gram = scan("EOFs", matrix, partial(_snapshots, anomalies), "columns").total
    return _rotated(_from_series(matrix, anomalies, leading_vectors(gram, modes))[0], modes)


def _iterated(matrix: Any, anomalies: Anomalies, modes: int, sketched: Array, total: float) -> Eofs:
    settled, width = tolerance(matrix.shape), modes + _OVERSAMPLING * (not _is_huge(matrix.shape))
    series = sketched @ leading_vectors(sketched.T @ sketched, width)
    anomalies = anomalies.rounded_for(np.vecdot(series.T, series.T), width)
    for _ in range(_MOST_ITERATIONS):
        eofs = None  # a wide field's patterns are too large to hold twice
        eofs, before = _from_series(matrix, anomalies, np.linalg.qr(series)[0])
        series = eofs.amplitudes
        after = np.linalg.eigvalsh(series.T @ series)[::-1]
        # Each half step gains less than the last, by the weakest mode's variance over the mode's.
        gains = (after - before[: len(after)]) * after[-1] / after
        if gains[: max(1, width - _OVERSAMPLING)].sum() < settled * total:
            break
    assert eofs is not None
    return _rotated(eofs, modes)


def project(matrix: Any, anomalies: Anomalies, patterns: Array) -> Array:
    """The anomalies' products (rows, modes) with `patterns`, missing cells counting as 0."""
    return scan("Projection", matrix, partial(_project, anomalies, patterns)).by_row


def _covariance(anomalies: Anomalies, tile: Array, rows: slice, columns: Columns) -> Sums:
    values = anomalies(tile, rows, columns)
    return Sums(total=values.T @ values)


def _snapshots(anomalies: Anomalies, tile: Array, rows: slice, columns: Columns) -> Sums:
    values = anomalies(tile, rows, columns)
    return Sums(total=values @ values.T)


def _project(
    anomalies: Anomalies, patterns: Array, tile: Array, rows: slice, columns: Columns
) -> Sums:
    return Sums((anomalies(tile, rows, columns) @ patterns[:, columns].T).astype(float))


def _regress(
    anomalies: Anomalies, series: Array, back: bool, tile: Array, rows: slice, columns: Columns
) -> Sums:
    values = anomalies(tile, rows, columns)
    patterns = series[rows].T @ values
    return Sums((values @ patterns.T).astype(float) if back else None, patterns)


def resolved(variances: Array, dtype: Any) -> Array:
    """Which variances stand above rounding error."""
    return variances > max(1e-14, 100 * np.finfo(dtype).eps ** 2) * variances.max()


def leading_vectors(gram: Array, count: int) -> Array:
    """The first `count` eigenvectors as columns, less those that are rounding error."""
    wanted = (max(0, len(gram) - count), len(gram) - 1)
    values, vectors = scipy.linalg.eigh(gram, subset_by_index=wanted, check_finite=False)
    return vectors[:, resolved(values, gram.dtype)][:, ::-1]


def _from_series(matrix: Any, anomalies: Anomalies, series: Array) -> tuple[Eofs, Array]:
    """Orthonormal patterns that span those of orthonormal `series` (rows, modes).

    Also the falling sums of squares that the series hold.
    """
    # Whole columns give the patterns and their amplitudes in one pass.
    at_once = isinstance(matrix, np.ndarray) and len(matrix) <= 2**14
    kernel = partial(_regress, anomalies, series.astype(anomalies.dtype), at_once)
    amplitudes, patterns, _ = scan("EOFs", matrix, kernel, "columns" if at_once else None)

    gram = scan("EOFs", patterns, _own_products, "columns").total
    held, mixing = np.linalg.eigvalsh(gram)[::-1], whitening(gram, patterns.dtype)
    patterns = mixing.astype(patterns.dtype) @ patterns
    amplitudes = amplitudes @ mixing.T if at_once else project(matrix, anomalies, patterns)
    return Eofs(patterns, amplitudes), held


def whitening(gram: Array, dtype: Any) -> Array:
    """What makes vectors orthonormal; as accurate as QR if they are nearly orthogonal already."""
    size = np.sqrt(np.diag(gram)).clip(1e-150)
    values, vectors = np.linalg.eigh(gram / np.outer(size, size))
    kept = values > np.sqrt(np.finfo(dtype).eps)
    return (vectors[:, kept] / np.sqrt(values[kept])).T / size


def _own_products(tile: Array, rows: slice, columns: Columns) -> Sums:
    values = tile.astype(float)
    return Sums(total=values @ values.T)


def _rotated(eofs: Eofs, modes: int) -> Eofs:
    """The strongest uncorrelated modes within the patterns' span."""
    triangle = np.linalg.qr(eofs.amplitudes, mode="r")
    _, sizes, rotation = np.linalg.svd(triangle, full_matrices=False)
    rotation = rotation[: min(modes, np.count_nonzero(resolved(sizes**2, eofs.patterns.dtype)))]
    patterns = rotation.astype(eofs.patterns.dtype) @ eofs.patterns
    sign = signs(patterns)
    patterns *= sign[:, None]
    return Eofs(patterns, eofs.amplitudes @ (rotation.T * sign))


def signs(patterns: Array) -> Array:
    """A sign for each pattern that depends on neither the route nor the order of the cells."""
    return np.where(np.einsum("mc,mc,mc->m", patterns, patterns, patterns) < 0, -1, 1)
