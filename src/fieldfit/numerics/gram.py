"""The Gram matrix of a complete table of terms, with each distinct moment computed once.

The product of two terms is a sorted tuple of variables, and only the pair made of its first and
second half is needed: a third of the pairs for quadratic terms, and a tenth for cubic ones.
"""

import functools
from typing import NamedTuple

import numpy as np

from fieldfit.numerics.arrays import Array, aligned_zeros
from fieldfit.numerics.compiled import helper, kernel
from fieldfit.numerics.terms import monomials, multiply, plan
from fieldfit.numerics.threads import parallel_map

_BLOCK = 256
# This many rows of a block stay in cache while all the others meet them.
_PANEL = 128
_TASK_PRODUCTS = 2**24


class _Staircase(NamedTuple):
    """Row `lower[i]` meets row `upper[j]` for `i < reach[j]`; `source` then fills in the rest."""

    lower: Array
    upper: Array
    reach: Array
    source: Array


@functools.lru_cache(maxsize=8)
def _staircase(variables: int, degree: int, targets: int) -> _Staircase:
    terms = monomials(variables, degree)
    table = np.array([(-1,) * (degree - len(term)) + term for term in terms]) + 1
    size = len(terms) + targets
    extra = np.arange(len(terms), size)
    lower, upper = np.argsort(table[:, -1], kind="stable"), np.argsort(table[:, 0], kind="stable")
    reach = np.searchsorted(table[lower, -1], table[upper, 0], side="right")

    # Insertion by minimum and maximum merges every pair of sorted tuples at once.
    small = table.astype(np.int16)
    merged = [np.broadcast_to(column[:, None], (len(terms),) * 2) for column in small.T]
    for carried in small.T:
        for place, column in enumerate(merged):
            merged[place], carried = np.minimum(column, carried), np.maximum(column, carried)
        merged.append(carried)
    index = np.zeros((variables + 1,) * degree, dtype=np.intp)
    index[tuple(table.T)] = np.arange(len(terms))
    every = np.arange(size)
    source = np.maximum.outer(every, every) * size + np.minimum.outer(every, every)
    first, second = index[tuple(merged[:degree])], index[tuple(merged[degree:])]
    source[: len(terms), : len(terms)] = second * size + first

    def padded(*parts: Array) -> Array:
        # The kernel takes four rows at a time; the spare ones point at a row of zeros.
        return np.concatenate([*parts, np.full(-size % 4, size)]).astype(np.uint32)

    return _Staircase(padded(lower, extra), padded(upper, extra), padded(reach, extra + 1), source)


@helper
def _add_tile(work: Array, lower: Array, upper: Array, i: int, j: int, sums: Array) -> None:
    a0, a1, a2, a3 = upper[j], upper[j + 1], upper[j + 2], upper[j + 3]
    b0, b1, b2, b3 = lower[i], lower[i + 1], lower[i + 2], lower[i + 3]
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for k in range(_BLOCK):
        x0, x1, x2, x3 = work[a0, k], work[a1, k], work[a2, k], work[a3, k]
        y0, y1, y2, y3 = work[b0, k], work[b1, k], work[b2, k], work[b3, k]
        s00, s01, s02, s03 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2, s03 + x0 * y3
        s10, s11, s12, s13 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2, s13 + x1 * y3
        s20, s21, s22, s23 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2, s23 + x2 * y3
        s30, s31, s32, s33 = s30 + x3 * y0, s31 + x3 * y1, s32 + x3 * y2, s33 + x3 * y3
    for row, t0, t1, t2, t3 in (
        (a0, s00, s01, s02, s03),
        (a1, s10, s11, s12, s13),
        (a2, s20, s21, s22, s23),
        (a3, s30, s31, s32, s33),
    ):
        sums[row, b0] += t0
        sums[row, b1] += t1
        sums[row, b2] += t2
        sums[row, b3] += t3


class _Series(NamedTuple):
    """Columns that each lie together in `values`, `stride` entries apart."""

    values: Array
    stride: int
    columns: int

    @classmethod
    def of(cls, matrix: Array) -> "_Series":
        """Rows cut from a matrix that is laid out by columns need no copy."""
        (rows, columns), size = matrix.shape, np.dtype(float).itemsize
        stride, off = divmod(matrix.strides[1], size)
        if matrix.dtype != float or matrix.strides[0] != size or stride < rows or off:
            return cls(np.array(matrix.T, float, order="C").ravel(), rows, columns)
        span = stride * (columns - 1) + rows if columns else 0
        return cls(np.lib.stride_tricks.as_strided(matrix, (span,), (size,)), stride, columns)


@helper
def _copy(source: _Series, start: int, count: int, work: Array, first: int) -> None:
    for row in range(source.columns):
        offset = np.uint64(start + row * source.stride)
        for k in range(count):
            work[first + row, k] = source.values[offset + np.uint64(k)]


@kernel
def _accumulate(
    vectors: _Series,
    targets: _Series,
    samples: int,
    left: Array,
    right: Array,
    lower: Array,
    upper: Array,
    reach: Array,
    work: Array,
    sums: Array,
) -> None:
    variables = vectors.columns
    first_target = 1 + variables + left.size
    for start in range(0, samples, _BLOCK):
        count = min(_BLOCK, samples - start)
        if count < _BLOCK:
            work[:] = 0.0
        for k in range(count):
            work[0, k] = 1.0
        _copy(vectors, start, count, work, 1)
        _copy(targets, start, count, work, first_target)
        multiply(left, right, work, 1 + variables)
        for low in range(0, lower.size, _PANEL):
            for j in range(0, upper.size, 4):
                for i in range(low, min(int(reach[j + 3]), low + _PANEL), 4):
                    _add_tile(work, lower, upper, i, j, sums)


def complete_gram(vectors: Array, targets: Array, degree: int) -> Array:
    """`Z.T @ Z`, where Z holds all terms of `vectors` up to `degree`, and then `targets`."""
    samples, variables = vectors.shape
    left, right, _, height = plan(monomials(variables, degree), variables)
    lower, upper, reach, source = _staircase(variables, degree, targets.shape[1])
    size = height + targets.shape[1]

    def partial(rows: slice) -> Array:
        sums = np.zeros((size + 1, size + 1))
        parts = _Series.of(vectors[rows]), _Series.of(targets[rows]), len(vectors[rows])
        # The spare columns put the rows into different cache sets.
        work = aligned_zeros((size + 1, _BLOCK + 8))
        _accumulate(*parts, left, right, lower, upper, reach, work, sums)
        return sums[:size, :size]

    # A power of two, which divides evenly among the usual numbers of cores.
    tasks = min(1 << (samples * int(reach.sum()) // _TASK_PRODUCTS).bit_length(), 16)
    length = _BLOCK * -(-samples // (_BLOCK * tasks)) or 1
    parts = parallel_map(partial, [slice(s, s + length) for s in range(0, samples, length)])
    return sum(parts, np.zeros((size, size))).ravel()[source]
