"""Each cell's mean, seasonal cycle and variance, from one pass over the record."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.threads import serial_blas
from fieldfit.space.scan import Columns, Kernel, Sums, patches, scan
from fieldfit.space.season import Shapes
from fieldfit.space.sketch import Sketch
from fieldfit.space.strips import sweep

_PATCHY_AT_ONCE = 2**16
_FAR_ABOVE_ROUNDING = 1e-6
_TASK = "Mean and season"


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
    rows
        The number of those rows.
    sketched
        Shape (rows, buckets): the anomalies' sketch, if one was asked for.
    """

    coefficients: Array
    variance: Array
    coverage: Array
    rows: int
    sketched: Array | None

    @classmethod
    def of(cls, matrix: Any, shapes: Array | Shapes, sketch: Sketch | None = None) -> "Climatology":
        """Fit `shapes` (rows, shapes) to each cell; in the sketch's precision if there is one."""
        dtype = float if sketch is None else sketch.weights.dtype
        # Sums are taken about a typical value, or squaring would lose small anomalies' digits.
        first = np.asarray(matrix[:1], dtype)[0]
        known = np.isfinite(first)
        offset = np.where(known, first, first[known].mean() if known.any() else 0).astype(dtype)
        passing: Callable[[str, Any, Kernel], Sums] = scan
        if isinstance(shapes, Shapes):
            passing = sweep
            _, by_column, normal = sweep(_TASK, matrix, partial(_row_sums, shapes, offset))
        else:
            kernel = partial(_sums, shapes.astype(dtype, copy=False), offset, sketch)
            with serial_blas():
                by_row, by_column, _ = scan(_TASK, matrix, kernel)
                normal = _normal(shapes, by_row)
        sums, (squares, seen) = by_column[:-2], by_column[-2:].astype(float)
        if not np.isfinite(squares).all():
            raise DataError(
                "The data hold an infinite or absurdly large value. Mark it as missing, with NaN."
            )

        # The tiny ridge gives the plain mean to a part of the cycle that is never seen.
        count, present = len(normal), normal[0, 0]
        ridge = np.diag([0.0] + [1e-10 * present] * (count - 1))
        inverse = np.linalg.pinv(normal + ridge, rcond=1e-14) if count > 1 else 1 / normal.clip(1)
        fitted = inverse @ sums
        patchy = np.flatnonzero((seen > 0) & (seen < present))
        for start in range(0, patchy.size, _PATCHY_AT_ONCE):
            some = patchy[start : start + _PATCHY_AT_ONCE]
            pairs = seen[None, some]
            if count > 1:
                kernel = partial(_seen_pairs, shapes)
                pairs = passing("Missing cells", matrix[:, some], kernel).by_column
            own = pairs.T.reshape(-1, count, count) + ridge
            fitted[:, some] = np.linalg.solve(own, sums[:, some].T[..., None])[..., 0].T

        # What the ridge leaves unexplained is not an anomaly.
        left = squares - np.einsum("sc,sc->c", fitted, sums)
        left -= np.einsum("s,sc,sc->c", np.diag(ridge), fitted, fitted)
        rounding = 100 * np.finfo(dtype).eps * squares + seen * (1e-15 * offset) ** 2
        variance = np.where(left > rounding, left, 0.0) / np.maximum(seen, 1)
        sketched = None
        if sketch is not None:
            usual = sketch.add(fitted, np.zeros((count, sketch.size), dtype))
            sketched = (by_row[:, :-1] - shapes[:] @ usual) * (by_row[:, -1:] > 0)
        fitted[0] += offset
        fitted[:, seen == 0] = np.nan
        return cls(fitted, variance, seen / max(present, 1), int(present), sketched)


def _sums(
    shapes: Array, offset: Array, sketch: Sketch | None, tile: Array, rows: slice, columns: Columns
) -> Sums:
    shapes, offset = shapes[rows], offset[columns]
    by_column = np.zeros((shapes.shape[1] + 2, tile.shape[1]), offset.dtype)
    by_row = np.zeros((len(tile), 1 + (sketch.size if sketch else 0)), offset.dtype)
    sketch = sketch and sketch.part(columns)
    for some, cells in patches(tile):
        values = tile[some, cells] - offset[cells]
        squares = np.einsum("rc,rc->c", values, values)
        by_column[-1, cells] += len(values)
        by_row[some, -1] += values.shape[1]
        if np.isnan(squares).any():
            missing = np.isnan(values).view(np.uint8)
            by_column[-1, cells] -= missing.sum(axis=0, dtype=np.uint32)
            by_row[some, -1] -= missing.sum(axis=1, dtype=np.uint32)
            _zero_missing(values)
            squares = np.einsum("rc,rc->c", values, values)
        with np.errstate(invalid="ignore"):
            by_column[:-2, cells] += shapes[some].T @ values
        by_column[-2, cells] += squares
        if sketch is not None:
            sketch.part(cells).add(values, by_row[some])
    return Sums(by_row, by_column)


def _normal(shapes: Array, by_row: Array) -> Array:
    """The shapes' Gram matrix over the rows with any data."""
    filled = by_row[:, -1] > 0
    present = shapes if filled.all() else shapes[filled]
    return present.T @ present


def _row_sums(shapes: Shapes, offset: Array, tile: Array, rows: slice, columns: Columns) -> Sums:
    own = shapes[rows]
    by_row, by_column, _ = _sums(own, offset, None, tile, slice(None), columns)
    return Sums(None, by_column, _normal(own, by_row))


def _seen_pairs(shapes: Array | Shapes, tile: Array, rows: slice, columns: Columns) -> Sums:
    own = shapes[rows]
    pairs = (own[:, :, None] * own[:, None, :]).reshape(len(tile), -1)
    return Sums(by_column=pairs.T @ ~np.isnan(tile))


def _zero_missing(values: Array) -> None:
    # Several times faster than assigning through a mask.
    zero = np.zeros(values.shape[1], values.dtype)
    np.add(np.fmax(values, zero), np.fmin(values, zero), out=values)


@dataclass(frozen=True, eq=False)
class Anomalies:
    """Turns tiles of a matrix into weighted anomalies, which are then rounded to `dtype`.

    Cells of weight 0 become 0. So do missing values, unless they are to be kept or there is a
    `fill`: amplitudes (rows, modes) and patterns (modes, cells) that give them.
    """

    shapes: Array | Shapes
    coefficients: Array
    weights: Array
    dtype: Any = np.float64
    fill: tuple[Array, Array] | None = None

    def __call__(
        self, tile: Array, rows: slice, columns: Columns, keep_missing: bool = False
    ) -> Array:
        exact = np.result_type(tile.dtype, self.dtype)
        shapes, coefficients, weights = (
            part.astype(exact, copy=False)
            for part in (self.shapes[rows], self.coefficients[:, columns], self.weights[columns])
        )
        searched = not (keep_missing and weights.all())
        result = np.empty_like(tile, dtype=self.dtype)
        for some, cells in patches(tile):
            values, usual = result[some, cells], coefficients[:, cells]
            if len(usual) > 1:
                work = usual = shapes[some] @ usual
            else:
                work = values if exact == values.dtype else None
            np.multiply(np.subtract(tile[some, cells], usual, out=work), weights[cells], out=values)
            if searched and np.isnan(values.max(initial=0)):
                if keep_missing or self.fill:
                    values[:, weights[cells] == 0] = 0.0
                else:
                    _zero_missing(values)
        if self.fill:
            amplitudes, patterns = self.fill
            np.copyto(result, amplitudes[rows] @ patterns[:, columns], where=np.isnan(result))
        return result

    def rounded_for(self, squares: Array, count: int) -> "Anomalies":
        """In single precision, which is twice as fast, if the weakest of `count` modes with these
        falling sums of `squares` stands far above its rounding."""
        plain = len(squares) >= count and squares[count - 1] > _FAR_ABOVE_ROUNDING * squares[0]
        return replace(self, dtype=np.float32) if plain else self
