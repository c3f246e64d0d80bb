"""Each cell's mean, seasonal cycle and variance, from one pass over the record."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.space.scan import Sums, scan

_CACHED_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class Climatology:
    """What a first pass learns of a matrix (rows, cells).

    Attributes
    ----------
    coefficients
        Shape (shapes, cells), of the season's shapes. NaN for a cell that is never seen.
    variance
        Shape (cells,), of the anomalies. Exactly 0 for a cell that doesn't vary.
    coverage
        Shape (cells,): the share of the rows with any data in which the cell has a value.
    sketch
        Shape (probes, cells): the anomalies summed over time with each probe's weights.
    """

    coefficients: Array
    variance: Array
    coverage: Array
    sketch: Array

    @classmethod
    def of(cls, matrix: Any, shapes: Array, probes: Array | None = None) -> "Climatology":
        """Fit `shapes` (rows, shapes) to each cell. `probes` is (rows, probes)."""
        count = shapes.shape[1]
        design = shapes if probes is None else np.hstack([shapes, probes])
        # Sums are taken about a typical value, or squaring would lose small anomalies' digits.
        first = np.asarray(matrix[:1], float)[0]
        known = np.isfinite(first)
        offset = np.where(known, first, first[known].mean() if known.any() else 0.0)
        found = scan("Mean and season", matrix, partial(_sums, design, offset))
        assert found.by_row is not None and found.by_column is not None
        sums, squares, seen = found.by_column[:-2], found.by_column[-2], found.by_column[-1]
        if not np.isfinite(squares).all():
            raise DataError(
                "The data hold an infinite or absurdly large value. Mark it as missing, with NaN."
            )
        filled = found.by_row[:, 0] > 0
        present = design if filled.all() else design[filled]

        # The tiny ridge gives the plain mean to a part of the cycle that is never seen.
        ridge = np.diag([0.0] + [1e-9 * len(present)] * (count - 1))
        products = present.T @ present[:, :count]
        fitted = np.linalg.pinv(products[:count] + ridge, rcond=1e-13) @ sums[:count]
        patchy = np.flatnonzero((seen > 0) & (seen < len(present)))
        if patchy.size:
            pairs = scan("Missing cells", matrix[:, patchy], partial(_seen_pairs, shapes)).by_column
            assert pairs is not None
            normal = pairs.T.reshape(-1, count, count) + ridge
            fitted[:, patchy] = np.linalg.solve(normal, sums[:count, patchy].T[..., None])[..., 0].T

        # What the ridge leaves unexplained is not an anomaly.
        left = squares - np.einsum("sc,sc->c", fitted, sums[:count] + ridge @ fitted)
        rounding = 1e-13 * squares + seen * (1e-15 * offset) ** 2
        variance = np.where(left > rounding, left, 0.0) / np.maximum(seen, 1)
        sketch = sums[count:] - products[count:] @ fitted
        fitted[0] += offset
        fitted[:, seen == 0] = np.nan
        return cls(fitted, variance, seen / max(len(present), 1), sketch)


def cached_strips(tile: Array) -> list[slice]:
    """Ranges of a tile's columns that are small enough to be worked on in cache."""
    width = max(64, _CACHED_VALUES // max(len(tile), 1))
    return [slice(start, start + width) for start in range(0, tile.shape[1], width)]


def _sums(design: Array, offset: Array, tile: Array, rows: slice, columns: slice) -> Sums:
    design, offset = design[rows].T, offset[columns]
    by_column = np.empty((len(design) + 2, tile.shape[1]))
    by_row = np.zeros((len(tile), 1))
    for strip in cached_strips(tile):
        values = tile[:, strip] - offset[strip]
        squares = np.einsum("rc,rc->c", values, values)
        by_column[-1, strip] = len(tile)
        by_row += values.shape[1]
        if np.isnan(squares).any():
            missing = np.isnan(values)
            values[missing] = 0.0
            squares = np.einsum("rc,rc->c", values, values)
            by_column[-1, strip] -= np.count_nonzero(missing, axis=0)
            by_row[:, 0] -= np.count_nonzero(missing, axis=1)
        with np.errstate(invalid="ignore"):
            by_column[:-2, strip], by_column[-2, strip] = design @ values, squares
    return Sums(by_row, by_column)


def _seen_pairs(shapes: Array, tile: Array, rows: slice, columns: slice) -> Sums:
    pairs = (shapes[rows, :, None] * shapes[rows, None, :]).reshape(len(tile), -1)
    return Sums(by_column=pairs.T @ ~np.isnan(tile))


@dataclass(frozen=True, eq=False)
class Anomalies:
    """Turns tiles of a matrix into weighted anomalies. Cells of weight 0 become 0."""

    shapes: Array
    coefficients: Array
    weights: Array

    def __call__(
        self, tile: Array, rows: slice, columns: slice, dtype: Any = float, missing: float = 0.0
    ) -> Array:
        shapes, weights = self.shapes[rows], self.weights[columns]
        coefficients = self.coefficients[:, columns]
        result = np.empty_like(tile, dtype=dtype)
        for strip in cached_strips(tile):
            usual = coefficients[:, strip]
            values = tile[:, strip] - (usual if len(usual) == 1 else shapes @ usual)
            values *= weights[strip]
            if np.isnan(values.sum()):
                values[:, weights[strip] == 0] = 0.0
                np.copyto(values, missing, where=np.isnan(values))
            result[:, strip] = values
        return result
