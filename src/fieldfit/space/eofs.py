"""Empirical orthogonal functions, by the fastest accurate route for the data's shape."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.space.climatology import Anomalies
from fieldfit.space.scan import Sums, holds_whole, is_lazy, scan

_MOST_FOR_GRAM = 2500
_OVERSAMPLING = 10
# Above this many multiplications, single precision is tried first.
_COSTLY = 1e10
# Modes below these shares of the first one's variance are rounding error.
_SINGLE_RESOLVES, _DOUBLE_RESOLVES = 1e-5, 1e-14
_SETTLED = 1e-3
_MOST_ITERATIONS = 12

Route = Literal["covariance", "snapshots", "iteration"]


class Eofs(NamedTuple):
    """Orthonormal `patterns` (modes, cells), and the anomalies' `amplitudes` (rows, modes)."""

    patterns: Array
    amplitudes: Array


def route_for(matrix: Any) -> Route:
    """An exact route through the Gram matrix of the short side, or else subspace iteration."""
    rows, cells = matrix.shape
    if cells <= min(rows, _MOST_FOR_GRAM) and holds_whole(matrix, "rows"):
        return "covariance"
    if rows <= _MOST_FOR_GRAM and holds_whole(matrix, "columns"):
        return "snapshots"
    return "iteration"


def probes_for(matrix: Any, modes: int) -> Array | None:
    """Random weights in time, whose sums in the first pass start the iteration for free."""
    if route_for(matrix) != "iteration":
        return None
    count = min(modes + _OVERSAMPLING, *matrix.shape)
    return np.random.default_rng(0).standard_normal((len(matrix), count))


def find_eofs(matrix: Any, anomalies: Anomalies, modes: int, sketch: Array) -> Eofs:
    """The leading EOFs of the weighted anomalies: `modes` of them, or all that there are.

    `sketch` (probes, cells) holds the anomalies' sums with `probes_for` the matrix.
    """
    route = route_for(matrix)
    costly = matrix.size * min(matrix.shape) > _COSTLY
    for dtype in (np.float32, float) if costly else (float,):
        if route == "covariance":
            gram = scan("EOFs", matrix, partial(_covariance, anomalies, dtype), "rows").total
            patterns = _leading_vectors(gram, modes).T
            eofs = Eofs(patterns, project(matrix, anomalies, patterns))
        elif route == "snapshots":
            gram = scan("EOFs", matrix, partial(_snapshots, anomalies, dtype), "columns").total
            eofs = _from_series(matrix, anomalies, float, _leading_vectors(gram, modes))
        else:
            eofs = _iterate(matrix, anomalies, dtype, modes, sketch)
        eofs, variances = _rotated(eofs, modes)
        if variances[-1] > _SINGLE_RESOLVES * variances[0] and len(variances) >= modes:
            break
    return eofs


def project(matrix: Any, anomalies: Anomalies, patterns: Array, dtype: Any = float) -> Array:
    """The anomalies' products (rows, modes) with `patterns`, missing cells counting as 0."""
    kernel = partial(_project, anomalies, patterns.astype(dtype, copy=False), False)
    return _known(scan("Projection", matrix, kernel).by_row)


def _known(part: Array | None) -> Array:
    assert part is not None
    return part


def _covariance(anomalies: Anomalies, dtype: Any, *tile: Any) -> Sums:
    values = anomalies(*tile, dtype)
    return Sums(total=values.T @ values)


def _snapshots(anomalies: Anomalies, dtype: Any, *tile: Any) -> Sums:
    values = anomalies(*tile, dtype)
    return Sums(total=values @ values.T)


def _project(
    anomalies: Anomalies, patterns: Array, back: bool, tile: Array, rows: slice, columns: slice
) -> Sums:
    values = anomalies(tile, rows, columns, patterns.dtype)
    amplitudes = values @ patterns[:, columns].T
    return Sums(amplitudes, amplitudes.T @ values if back else None)


def _regress(
    anomalies: Anomalies, series: Array, back: bool, tile: Array, rows: slice, columns: slice
) -> Sums:
    values = anomalies(tile, rows, columns, series.dtype)
    patterns = series[rows].T @ values
    return Sums(values @ patterns.T if back else None, patterns)


def _leading_vectors(gram: Array | None, count: int) -> Array:
    size = len(_known(gram))
    wanted = (max(0, size - count), size - 1)
    values, vectors = scipy.linalg.eigh(gram, subset_by_index=wanted, check_finite=False)
    return vectors[:, values > _DOUBLE_RESOLVES * values[-1]]


def _from_series(matrix: Any, anomalies: Anomalies, dtype: Any, series: Array) -> Eofs:
    """Orthonormal patterns that span those of `series` (rows, modes), with their amplitudes."""
    at_once = holds_whole(matrix, "columns")
    kernel = partial(_regress, anomalies, series.astype(dtype), at_once)
    sums = scan("EOFs", matrix, kernel, "columns" if at_once else None)
    patterns, mixing = _orthonormal(_known(sums.by_column))
    if at_once:
        return Eofs(patterns, _known(sums.by_row) @ mixing.T)
    return Eofs(patterns, project(matrix, anomalies, patterns, dtype))


def _orthonormal(rows: Array) -> tuple[Array, Array]:
    """Orthonormal rows with the span of `rows`, and the matrix that makes them from those."""
    mixing = np.eye(len(rows))
    # Whitening by the Gram matrix is far faster than QR; doing it twice makes it as accurate.
    for _ in range(2):
        gram = rows @ rows.T
        size = np.sqrt(np.diag(gram)).clip(1e-150)
        values, vectors = np.linalg.eigh(gram / np.outer(size, size))
        kept = values > _DOUBLE_RESOLVES * values[-1]
        step = (vectors[:, kept] / np.sqrt(values[kept])).T / size
        rows, mixing = step @ rows, step @ mixing
        if values[0] > 1e-2:
            break
    return rows, mixing


def _iterate(matrix: Any, anomalies: Anomalies, dtype: Any, modes: int, sketch: Array) -> Eofs:
    """Subspace iteration, until a further step would add next to no variance."""
    by_rows = is_lazy(matrix) and holds_whole(matrix, "rows")
    patterns = _orthonormal(sketch)[0]
    captured = 0.0
    for _ in range(_MOST_ITERATIONS):
        if by_rows:
            # Whole rows give the amplitudes and the next patterns in one pass.
            kernel = partial(_project, anomalies, patterns.astype(dtype), True)
            sums = scan("EOFs", matrix, kernel, "rows")
            eofs = Eofs(patterns, _known(sums.by_row))
            ahead = _orthonormal(eofs.amplitudes.T)[1] @ _known(sums.by_column)
            del sums, kernel
            before, captured = _variance(eofs.amplitudes.T, modes), _variance(ahead, modes)
            patterns = _orthonormal(ahead)[0]
            del ahead
        else:
            if not captured:
                eofs = Eofs(patterns, project(matrix, anomalies, patterns, dtype))
            before = _variance(eofs.amplitudes.T, modes)
            eofs = _from_series(matrix, anomalies, dtype, _orthonormal(eofs.amplitudes.T)[0].T)
            captured = _variance(eofs.amplitudes.T, modes)
        if captured - before < _SETTLED * captured:
            break
    return eofs


def _variance(rows: Array, modes: int) -> float:
    return float(np.linalg.eigvalsh(rows @ rows.T)[-modes:].sum())


def _rotated(eofs: Eofs, modes: int) -> tuple[Eofs, Array]:
    """The strongest uncorrelated modes within the patterns' span, and their variances."""
    triangle = np.linalg.qr(eofs.amplitudes, mode="r")
    _, sizes, rotation = np.linalg.svd(triangle, full_matrices=False)
    count = min(modes, np.count_nonzero(sizes**2 > _DOUBLE_RESOLVES * sizes[0] ** 2))
    patterns = rotation[:count] @ eofs.patterns
    # A sign that depends on neither the route nor the order of the cells.
    sign = np.where(np.einsum("mc,mc,mc->m", patterns, patterns, patterns) < 0, -1.0, 1.0)
    patterns *= sign[:, None]
    return Eofs(patterns, eofs.amplitudes @ (rotation[:count].T * sign)), sizes[:count] ** 2
