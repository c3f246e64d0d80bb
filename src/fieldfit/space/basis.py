"""The map between a field and its state: remove the climatology, weigh, project. And back."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fieldfit.data.layout import Layout
from fieldfit.errors import DataError
from fieldfit.numerics.arrays import Array, cuts
from fieldfit.space.climatology import Anomalies, Climatology
from fieldfit.space.eofs import find_eofs, is_exact, sketch_size
from fieldfit.space.long_eofs import long_eofs
from fieldfit.space.scan import Columns, Sums, scan
from fieldfit.space.season import Shapes
from fieldfit.space.sketch import Sketch

# A time at which the cells that are seen hold less of the variance than this is a gap.
_LEAST_SEEN = 0.6
_COMPLETE = 0.999
_AT_ONCE = 2**17
_FILLING_RANKS = (2, 4, 6, 8, 12)


@dataclass(frozen=True, eq=False)
class Basis:
    """`state = patterns @ (weights * (field - climatology))`.

    Attributes
    ----------
    climatology
        Shape (shapes, cells): coefficients of the season's shapes. NaN under a mask.
    weights
        Shape (cells,); 0 for a cell that is masked or constant.
    patterns
        Shape (modes, cells), orthonormal. None if each weighted cell is a state.
    variances
        Shape (states,).
    remainder
        Shape (cells,): the standard deviation, in the data's units, that no mode holds.
    """

    climatology: Array
    weights: Array
    patterns: Array | None
    variances: Array
    remainder: Array

    @classmethod
    def plain(cls, matrix: Any, shapes: Array | Shapes, keep_constant: bool = False) -> "Basis":
        """Each column that varies is a state, with standard deviation 1."""
        if not matrix.shape[1]:
            none = np.zeros(0)
            return cls(np.zeros((shapes[:1].shape[1], 0)), none, None, none, none)
        found = Climatology.of(matrix, shapes)
        size = np.sqrt(found.variance)
        if keep_constant:
            level = np.abs(np.nan_to_num(found.coefficients[0]))
            size = np.where(size > 0, size, np.where(level > 0, level, 1.0))
        weights = np.divide(1, size, out=np.zeros_like(size), where=size > 0)
        return cls(found.coefficients, weights, None, np.ones((size > 0).sum()), 0 * size)

    @classmethod
    def reduced(
        cls, matrix: Any, shapes: Array | Shapes, layout: Layout, areas: Array, modes: int
    ) -> tuple["Basis", Array | None]:
        """The leading EOFs, with each variable given the same total variance; and the states,
        if they come with those."""
        sketch, precision = None, np.dtype(float)
        if not is_exact(matrix.shape, isinstance(shapes, Shapes)):
            precision = np.result_type(matrix.dtype, np.float32)
            if not isinstance(shapes, Shapes):
                # The sketch only starts the iteration, so the first rows can set the scales.
                rough = np.ones(layout.cells)
                if len(layout.variables) > 1:
                    rough = Climatology.of(matrix[:32], shapes[:32, :1]).variance + 1e-60
                size = sketch_size(matrix.shape, modes)
                sketch = Sketch.of(_alike(layout, areas, rough).astype(precision), size)
        found = Climatology.of(matrix, shapes, sketch)
        weights = _alike(layout, areas, found.variance) * (found.variance > 0)
        require_variation(weights)

        total = len(matrix) * found.variance @ weights**2
        anomalies = Anomalies(shapes, found.coefficients, weights, precision)
        coverage = found.coverage[weights > 0]
        # Missing values count as 0 at first, and then as what ever more of the modes make of them.
        ranks = _FILLING_RANKS if coverage.mean() < _COMPLETE else ()
        if isinstance(shapes, Shapes):
            patterns, squares = long_eofs(matrix, anomalies, modes, total, ranks)
            return cls._of_modes(found, weights, patterns, squares / found.rows), None
        patterns, amplitudes = find_eofs(matrix, anomalies, modes, found.sketched, total)
        for rank in ranks:
            anomalies = replace(anomalies, fill=(amplitudes[:, :rank], patterns[:rank]))
            start = None if found.sketched is None else amplitudes
            patterns, amplitudes = find_eofs(matrix, anomalies, modes, start, total)
        filled = amplitudes.any(axis=1)
        variances = np.mean(amplitudes[filled] ** 2, axis=0)
        basis = cls._of_modes(found, weights, patterns, variances)
        complete = found.rows == len(matrix) and (coverage == 1).all()
        return basis, amplitudes / np.sqrt(variances[0]) if complete else None

    @classmethod
    def _of_modes(
        cls, found: Climatology, weights: Array, patterns: Array, variances: Array
    ) -> "Basis":
        """Scaled so that the first mode has the variance 1."""
        held = np.einsum("m,mc,mc->c", variances, patterns, patterns)
        held = np.divide(held, weights**2, out=np.zeros_like(held), where=weights > 0)
        remainder, scale = np.sqrt((found.variance - held).clip(0)), np.sqrt(variances[0])
        return cls(found.coefficients, weights / scale, patterns, variances / scale**2, remainder)

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.variances)

    @cached_property
    def active(self) -> Array:
        """The columns that the state describes."""
        return np.flatnonzero(self.weights)

    @property
    def lost_variance(self) -> float:
        """What the remainder adds to the states' total variance."""
        return float(np.sum((self.remainder * self.weights) ** 2))

    @cached_property
    def maps(self) -> Array:
        """Shape (states, cells): the anomaly, in the data's units, of one unit of each state."""
        maps = np.zeros((self.size, self.weights.size))
        if self.patterns is None:
            maps[np.arange(self.size), self.active] = 1 / self.weights[self.active]
        else:
            np.divide(self.patterns, self.weights, out=maps, where=self.weights > 0)
        maps[:, np.isnan(self.climatology[0])] = np.nan
        return maps

    def encode(self, matrix: Any, shapes: Array) -> Array:
        """The states (rows, states) of a matrix (rows, cells). NaN where too much is missing."""
        anomalies = Anomalies(shapes, self.climatology, self.weights)
        if self.patterns is None:
            values = anomalies(np.asarray(matrix), slice(None), slice(None), keep_missing=True)
            return values if self.size == self.weights.size else values[:, self.active]
        anomalies = replace(anomalies, dtype=self.patterns.dtype)
        sums = scan("Projection", matrix, partial(_project, anomalies, self.patterns)).by_row
        states, patchy = sums[:, :-1], np.flatnonzero(sums[:, -1])
        if patchy.size:
            anomalies = Anomalies(shapes[patchy], self.climatology, self.weights)
            kernel = partial(_fit_to_seen, anomalies, self)
            states[patchy] = scan("Missing cells", matrix[patchy], kernel, "rows").by_row
        return states

    def project(self, anomaly: Array) -> Array:
        """The states (..., states) of anomalies (..., cells), of which NaN counts as 0."""
        weighted = np.nan_to_num(anomaly) * self.weights
        return weighted[..., self.active] if self.patterns is None else weighted @ self.patterns.T

    def decode(self, states: Array, columns: slice = slice(None)) -> Array:
        """The anomalies (..., cells) of the leading `states` (..., any number)."""
        maps = self.maps[: states.shape[-1], columns]
        if self.patterns is None and maps.shape[1] == 1:
            state = int(np.abs(np.nan_to_num(maps)).argmax())
            return states[..., state, None] * maps[state]
        return (states.reshape(-1, len(maps)) @ maps).reshape(*states.shape[:-1], maps.shape[1])


def _alike(layout: Layout, areas: Array, variance: Array) -> Array:
    """Weights by area that give each variable a total variance of 1."""
    weights = np.zeros(layout.cells)
    for columns in layout.columns.values():
        total = areas[columns] @ variance[columns]
        weights[columns] = np.sqrt(areas[columns] / total) if total > 0 else 0.0
    return weights


def require_variation(weights: Array) -> None:
    """Refuse a record in which no cell has any weight."""
    if not weights.any():
        raise DataError(
            "Nothing varies once the mean and any seasonal cycle are removed, so there is nothing "
            "to model. Check the variables, or keep the cycle with season=False (--season false)."
        )


def _project(
    anomalies: Anomalies, patterns: Array, tile: Array, rows: slice, cells: Columns
) -> Sums:
    values = anomalies(tile, rows, cells, keep_missing=True)
    states = (values @ patterns[:, cells].T).astype(float)
    return Sums(np.column_stack([states, ~np.isfinite(states[:, 0])]))


def _fit_to_seen(
    anomalies: Anomalies, basis: Basis, tile: Array, rows: slice, cells: Columns
) -> Sums:
    """The likeliest states, given only the cells that are seen."""
    assert basis.patterns is not None
    values = anomalies(tile, rows, cells, keep_missing=True)
    noise = basis.lost_variance / len(basis.active) + 1e-12
    missing, size = ~np.isfinite(values), basis.size
    right = np.where(missing, 0, values) @ basis.patterns.T
    counts, states = missing.sum(axis=1), np.full((len(values), size), np.nan)
    for some in cuts(len(values), _AT_ONCE // (size * max(size, counts.max()))):
        # Each row's unseen cells, padded with zeros to as many as any has.
        slots = np.arange(counts[some].max()) < counts[some, None]
        unseen = np.zeros((*slots.shape, size))
        unseen[slots] = basis.patterns.T[np.nonzero(missing[some])[1]]
        normal = np.eye(size) - unseen.mT @ unseen
        seen = normal.diagonal(0, 1, 2) @ basis.variances >= _LEAST_SEEN * basis.variances.sum()
        normal = normal[seen] + np.diag(noise / basis.variances)
        states[some][seen] = np.linalg.solve(normal, right[some][seen, :, None])[..., 0]
    return Sums(states)
