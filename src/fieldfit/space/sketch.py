"""A count sketch: many cells summed into a few buckets with random signs.

It keeps the leading time series of a field, and costs one addition a value.
"""

from dataclasses import dataclass

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel
from fieldfit.space.scan import Columns


@dataclass(frozen=True, eq=False)
class Sketch:
    """Each cell goes into one of `size` `buckets`, times its signed weight."""

    size: int
    buckets: Array
    weights: Array

    @classmethod
    def of(cls, weights: Array, size: int) -> "Sketch":
        """Neighbouring cells never share a bucket."""
        signs = np.random.default_rng(0).choice(np.array([-1, 1], weights.dtype), weights.size)
        return cls(size, np.arange(weights.size) % size, signs * weights)

    def part(self, columns: Columns) -> "Sketch":
        """The sketch of some of the cells."""
        return Sketch(self.size, self.buckets[columns], self.weights[columns])

    def add(self, values: Array, sums: Array) -> Array:
        """Add `values` (rows, cells) to their buckets in `sums` (rows, size), and return those."""
        # Cells in a row mostly go to buckets in a row, which lets the kernel use vectors.
        edges = np.flatnonzero(np.diff(self.buckets, prepend=-2, append=-2) != 1)
        _scatter(np.ascontiguousarray(values, sums.dtype), edges, self.buckets, self.weights, sums)
        return sums


@kernel
def _scatter(values: Array, edges: Array, buckets: Array, weights: Array, sums: Array) -> None:
    for row in range(len(values)):
        for run in range(edges.size - 1):
            cell, bucket = np.uint64(edges[run]), np.uint64(buckets[edges[run]])
            for k in range(np.uint64(edges[run + 1]) - cell):
                sums[row, bucket + k] += values[row, cell + k] * weights[cell + k]
