"""EOFs of a record so long that nothing may be held for each of its rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.space import eofs
from fieldfit.space.climatology import Anomalies
from fieldfit.space.scan import Columns, Sums
from fieldfit.space.season import Shapes
from fieldfit.space.strips import sweep

_OVERSAMPLING = 15
_MOST_PASSES = 4
_FILLING_PASSES = 2
# The iteration takes its first steps on a few stretches, each this share of the record.
_FIRST_STEPS, _STRETCHES, _SHARE = 2, 4, 1 / 64
_FEWEST_ROWS = 256


def long_eofs(
    matrix: Any, anomalies: Anomalies, modes: int, total: float, ranks: Sequence[int]
) -> tuple[Array, Array]:
    """The leading patterns (modes, cells) and their sums of squares, out of `total`.

    Missing values count as 0, or as what each of `ranks` leading modes in turn make of them.
    """
    width = min(modes + _OVERSAMPLING, matrix.shape[1])
    patterns = np.random.default_rng(0).standard_normal((width, matrix.shape[1]))
    refined = _from_covariance
    if not eofs.is_exact(matrix.shape, True):
        refined, part = _power_step, _some_rows(matrix, anomalies, width)
        for _ in range(_FIRST_STEPS):
            patterns, squares, _ = refined(*part, patterns, ())
        anomalies = anomalies.rounded_for(squares, width)
    for _ in range(_MOST_PASSES):
        patterns, squares, gain = refined(matrix, anomalies, patterns, ())
        if gain[:modes].sum() < eofs.tolerance(matrix.shape) * total:
            break
    for _ in range(_FILLING_PASSES if ranks else 0):
        patterns, squares, _ = refined(matrix, anomalies, patterns, ranks)
    kept = np.flatnonzero(eofs.resolved(squares, anomalies.dtype))[:modes]
    patterns = patterns[kept] * eofs.signs(patterns[kept])[:, None]
    return patterns.astype(anomalies.dtype), squares[kept]


def _some_rows(matrix: Any, anomalies: Anomalies, width: int) -> tuple[Any, Anomalies]:
    shapes, length = anomalies.shapes, max(int(_SHARE * len(matrix)), _FEWEST_ROWS, width)
    assert isinstance(shapes, Shapes)
    starts = np.arange(1, 2 * _STRETCHES, 2) * (len(matrix) - length) // (2 * _STRETCHES)
    rows = np.unique(starts[:, None] + np.arange(length))
    return matrix[rows], replace(anomalies, shapes=replace(shapes, times=shapes.times[rows]))


def _from_covariance(
    matrix: Any, anomalies: Anomalies, patterns: Array, ranks: Sequence[int]
) -> tuple[Array, Array, Array]:
    gram = sweep("EOFs", matrix, partial(_products, anomalies, patterns, ranks, True)).total
    patterns = eofs.leading_vectors(gram, len(patterns)).T
    squares = np.vecdot(patterns @ gram, patterns)
    return patterns, squares, 0 * squares


def _power_step(
    matrix: Any, anomalies: Anomalies, patterns: Array, ranks: Sequence[int]
) -> tuple[Array, Array, Array]:
    """Better patterns, the sums of squares that they hold, and what those may yet gain."""
    dtype = anomalies.dtype
    kernel = partial(_products, anomalies, patterns.astype(dtype), ranks, False)
    _, regressed, gram = sweep("EOFs", matrix, kernel)
    whitened = eofs.whitening(gram, dtype) @ regressed
    _, sizes, found = np.linalg.svd(whitened, full_matrices=False)
    after, before = sizes**2, np.linalg.eigvalsh(gram)[::-1][: len(sizes)]
    # Each half step gains less than the last, by the weakest mode's variance over the mode's.
    gain = (after - before) * after[-1:] / after.clip(1e-300)
    if len(found) < len(patterns):
        # Weak modes drown in the rounding of strong ones, until the next step starts clear of them.
        found = np.linalg.qr(np.vstack([found, patterns[len(found) :]]).T)[0].T
    return found, after, gain


def _products(
    anomalies: Anomalies,
    patterns: Array,
    ranks: Sequence[int],
    exact: bool,
    strip: Array,
    rows: slice,
    columns: Columns,
) -> Sums:
    values = anomalies(strip, rows, columns)
    missing = np.isnan(strip) & (anomalies.weights > 0) if ranks else False
    for rank in ranks:
        np.copyto(values, values @ patterns[:rank].T @ patterns[:rank], where=missing)
    if exact:
        return Sums(total=values.T @ values)
    series = values @ patterns.T
    wide = series.astype(float)
    return Sums(None, (series.T @ values).astype(float), wide.T @ wide)
