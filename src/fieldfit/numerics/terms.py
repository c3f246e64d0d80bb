"""Tables of polynomial terms, and their values.

A term is the sorted tuple of the variables that it multiplies: () is 1, and (0, 0, 2) is v0² v2.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import helper, light_kernel

Term = tuple[int, ...]
Terms = tuple[Term, ...]


def monomials(variables: int | Sequence[int], degree: int, lowest: int = 0) -> Terms:
    """All terms from degree `lowest` to `degree`, in the first or in the listed variables."""
    indices = range(variables) if isinstance(variables, int) else sorted(variables)
    return tuple(
        term
        for power in range(lowest, degree + 1)
        for term in itertools.combinations_with_replacement(indices, power)
    )


class Plan(NamedTuple):
    """How to get each term with one multiplication.

    A work array has a row of ones, a row for each variable, and then the products: product `k`
    is row `left[k]` times row `right[k]`. Term `t` ends up in row `rows[t]`.
    """

    left: Array
    right: Array
    rows: Array
    height: int


@functools.lru_cache(maxsize=256)
def plan(terms: Terms, variables: int) -> Plan:
    """The multiplications that give `terms` of a vector with `variables` entries."""
    row = {term: index for index, term in enumerate(monomials(variables, 1))}
    left, right = [], []
    for term in terms:
        for length in range(2, len(term) + 1):
            if term[:length] not in row:
                left.append(row[term[: length - 1]])
                right.append(term[length - 1] + 1)
                row[term[:length]] = len(row)
    rows = np.array([row[term] for term in terms], dtype=np.intp)
    # Unsigned indices spare the kernels a test for negative ones.
    return Plan(np.array(left, np.uint32), np.array(right, np.uint32), rows, len(row))


@helper
def multiply(left: Array, right: Array, work: Array, first: int) -> None:
    """Fill the product rows of `work` (height, columns), which begin at row `first`."""
    for k in range(left.size):
        a, b, product = left[k], right[k], np.uint64(first + k)
        for column in range(work.shape[1]):
            work[product, column] = work[a, column] * work[b, column]


@light_kernel(lambda left, right, work, first: 2 * left.size * work.shape[1])
def _multiply(left: Array, right: Array, work: Array, first: int) -> None:
    multiply(left, right, work, first)


def term_values(terms: Terms, vectors: Array) -> Array:
    """The regression matrix (samples, terms) of `vectors` (samples, variables)."""
    samples, variables = vectors.shape
    left, right, rows, height = plan(terms, variables)
    work = np.empty((height, samples))
    work[0] = 1.0
    work[1 : variables + 1] = vectors.T
    if left.size:
        _multiply(left, right, work, variables + 1)
    return (work if np.array_equal(rows, np.arange(height)) else work[rows]).T


def blocks(samples: int, width: int) -> list[slice]:
    """Cut `samples` rows into blocks whose `width` columns stay in cache."""
    length = max(512, 2**17 // max(width, 1))
    return [slice(start, start + length) for start in range(0, samples, length)]
