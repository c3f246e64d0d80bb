"""Moments of polynomial terms and targets. They add up across blocks, runs, folds and workers."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.gram import complete_gram
from fieldfit.numerics.terms import Terms, blocks, monomials, term_values
from fieldfit.numerics.threads import unlocked_property


@dataclass(frozen=True, eq=False)
class Moments:
    """All that least squares needs to know of a matrix Z = [terms, targets].

    Attributes
    ----------
    gram
        `Z.T @ Z`.
    count
        The number of rows of Z.
    width
        How many of the columns are terms.
    factorise
        Gives `root`. It takes a slower pass over the data, made only if a solve needs it.
    """

    gram: Array
    count: float
    width: int
    factorise: Callable[[], Array]

    @classmethod
    def of(cls, terms: Terms, vectors: Array, targets: Array) -> "Moments":
        """The moments of `terms` of `vectors` (samples, variables) and `targets` (samples, q)."""
        variables, size = vectors.shape[1], len(terms) + targets.shape[1]
        degree = max(map(len, terms), default=0)

        def matrix(rows: slice) -> Array:
            return np.concatenate([term_values(terms, vectors[rows]).T, targets[rows].T]).T

        def factorise() -> Array:
            root = np.zeros((0, size))
            length = max(4 * size, 2048)
            for start in range(0, len(vectors), length):
                root = triangle([root, matrix(slice(start, start + length))])
            return root

        complete = len(terms) == math.comb(variables + degree, degree)
        if 2 <= degree <= 4 and complete and terms == monomials(variables, degree):
            gram = complete_gram(vectors, targets, degree)
        else:
            gram = np.zeros((size, size))
            for block in map(matrix, blocks(len(vectors), size)):
                gram += block.T @ block
        return cls(gram, len(vectors), len(terms), factorise)

    @classmethod
    def from_root(cls, root: Array, count: float, width: int) -> "Moments":
        """The moments of Z, from Z itself or any matrix with the same Gram matrix."""
        return cls(root.T @ root, count, width, lambda: triangle([root]))

    @classmethod
    def merged(cls, parts: Sequence["Moments"]) -> "Moments":
        """The moments of all the parts' rows together."""
        gram = sum((part.gram for part in parts[1:]), parts[0].gram)
        count = sum(part.count for part in parts)
        return cls(gram, count, parts[0].width, lambda: triangle([part.root for part in parts]))

    @unlocked_property
    def root(self) -> Array:
        """R with `R.T @ R == gram`, by QR, so with the digits that squaring loses."""
        return self.factorise()

    @property
    def power(self) -> Array:
        """The mean square of each term."""
        return np.diag(self.gram)[: self.width] / self.count

    def take(self, terms: Array | Sequence[int], targets: Array | Sequence[int]) -> "Moments":
        """The moments of some of the terms and some of the targets, both given by position."""
        columns = np.concatenate([terms, self.width + np.asarray(targets)]).astype(np.intp)
        gram = self.gram[columns][:, columns]
        return Moments(gram, self.count, len(terms), lambda: self.root[:, columns])

    def residual_covariance(self, coefficients: Array) -> Array:
        """The mean outer product (q, q) of the residuals of `coefficients` (q, terms)."""
        residual = np.hstack([-coefficients, np.eye(len(coefficients))])
        return residual @ self.gram @ residual.T / self.count


def triangle(parts: Sequence[Array]) -> Array:
    """The triangular matrix with the Gram matrix of all the parts' rows."""
    return np.asarray(np.linalg.qr(np.concatenate(parts), mode="r"))


class FoldMoments:
    """Moments by block of time, from which every fold of a cross-validation is a sum."""

    def __init__(self, terms: Terms, vectors: Array, targets: Array, block: Array) -> None:
        """`block` (samples,) is each row's block, in rising order."""
        edges = np.searchsorted(block, np.arange(block.max(initial=0) + 2))
        self._parts = [
            Moments.of(terms, vectors[start:stop], targets[start:stop])
            for start, stop in itertools.pairwise(edges)
        ]
        self._sums: dict[int | None, Moments] = {}

    def without(self, held_out: int | None) -> Moments:
        """The moments of all blocks but one, or with None of all."""
        if held_out not in self._sums:
            kept = [part for block, part in enumerate(self._parts) if block != held_out]
            self._sums[held_out] = Moments.merged(kept or [self._nothing()])
        return self._sums[held_out]

    def _nothing(self) -> Moments:
        return Moments.from_root(0 * self._parts[0].gram, 0, self._parts[0].width)
