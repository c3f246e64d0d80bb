"""Quadratic terms that move energy between the states and create none.

The energy is `sum(weights * s²)`. Such terms can't take a run to infinity in a finite time.
"""

import functools
from typing import Any

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.terms import Terms, monomials


@functools.lru_cache(maxsize=16)
def triads(terms: Terms, size: int) -> tuple[Array, Array]:
    """The columns of the terms that are quadratic in the states, and the numbers (size, columns)
    of the cubic terms that they add to the energy's rate of change, in each equation."""
    columns = [k for k, term in enumerate(terms) if len(term) == 2 and max(term) < size]
    number = {term: k for k, term in enumerate(monomials(size, 3, 3))}
    table = [[number[tuple(sorted((row, *terms[k])))] for k in columns] for row in range(size)]
    return np.array(columns, np.intp), np.array(table, np.intp)


def balancing_weights(imbalance: Array, powers: Array | float = 1.0) -> Array:
    """The positive w with the least `w @ imbalance @ w` for a given `prod(w**powers)`.

    `imbalance` (size, size) is the Gram matrix of the cubic parts of each `d(s²)/dt`. Weights
    that conserve exactly are found whatever the `powers`, which are at least 1.
    """
    size = len(imbalance)
    matrix = imbalance / max(np.trace(imbalance), 1e-300) + 1e-10 * np.eye(size)
    weights = np.sqrt(powers / np.abs(np.diag(matrix)))
    # Newton's method on `w M w / 2 - sum(powers log w)`, with the damping that keeps w positive.
    for _ in range(200):
        slope = matrix @ weights - powers / weights
        step = np.linalg.solve(matrix + np.diag(powers / weights**2), slope)
        decrement = np.sqrt(abs(slope @ step))
        weights = weights - step / (1 + decrement)
        if decrement < 1e-9:
            break
    return weights / weights.mean()


def conserving_part(terms: Terms, coefficients: Array) -> Array:
    """The nearest coefficients (size, terms) whose quadratic terms conserve `sum(s²)`."""
    columns, triad = triads(terms, len(coefficients))
    excess = np.bincount(triad.ravel(), coefficients[:, columns].ravel())
    nearest = coefficients.copy()
    nearest[:, columns] -= excess[triad] / np.bincount(triad.ravel())[triad]
    return nearest


def conserving_basis(terms: Terms, free: Array) -> Any:
    """Sparse orthonormal columns that span the conserving changes of a mask (size, terms)."""
    columns, triad = triads(terms, len(free))
    place = np.arange(free.size).reshape(free.shape)
    bound, triad = place[:, columns][free[:, columns]], triad[free[:, columns]]
    others = np.setdiff1d(place[free], bound)
    contrasts = {count: scipy.linalg.helmert(count).T for count in (1, 2, 3)}
    blocks = [contrasts[count] for count in np.unique(triad, return_counts=True)[1]]
    basis = scipy.sparse.block_diag([*blocks, scipy.sparse.eye_array(len(others))])
    rows = np.concatenate([bound[np.argsort(triad)], others])
    return scipy.sparse.eye_array(free.size, format="csc")[:, rows] @ basis


def solve_conserving(terms: Terms, moments: Moments, ridge: Array, best: Array) -> Array:
    """The best fit that conserves `sum(s²)`, from the `best` of all, by Lagrange multipliers."""
    columns, triad = triads(terms, len(best))
    if not columns.size:
        return best
    gram = moments.gram[: len(terms), : len(terms)] / moments.count
    inverse = np.linalg.inv(gram + np.diag(ridge + 1e-10 * moments.power.max()))[columns]
    coupling = np.zeros((triad.max() + 1,) * 2)
    for row in triad:
        coupling[np.ix_(row, row)] += inverse[:, columns]
    multipliers = np.linalg.solve(coupling, np.bincount(triad.ravel(), best[:, columns].ravel()))
    return conserving_part(terms, best - multipliers[triad] @ inverse)
