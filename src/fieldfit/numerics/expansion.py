"""Polynomials with several outputs: the one evaluator of values and Jacobians."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldfit.numerics.arrays import Array, aligned_zeros
from fieldfit.numerics.compiled import helper
from fieldfit.numerics.product import product
from fieldfit.numerics.series import SeriesProgram
from fieldfit.numerics.terms import Term, Terms, blocks, multiply, plan, term_values


class Program(NamedTuple):
    """An expansion as kernels take it: a plan, and `weights` (outputs, the plan's height)."""

    left: Array
    right: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Expansion:
    """The polynomial `coefficients @ terms(v - origin)`.

    Attributes
    ----------
    terms
        The table of terms.
    coefficients
        Shape (outputs, terms).
    origin
        Shape (variables,). A polynomial that is sparse about one point is dense about others.
    """

    terms: Terms
    coefficients: Array
    origin: Array

    def __call__(self, vectors: Array) -> Array:
        """Values (..., outputs) at `vectors` (..., variables)."""
        shape = vectors.shape[:-1]
        flat = vectors.reshape(int(np.prod(shape)), self.origin.size)
        values = np.empty((len(flat), len(self.coefficients)))
        for rows in blocks(len(flat), len(self.terms)):
            values[rows] = term_values(self.terms, flat[rows] - self.origin) @ self.coefficients.T
        return values.reshape(*shape, len(self.coefficients))

    def jacobian(self, vectors: Array) -> Array:
        """Derivatives (..., outputs, variables) at `vectors` (..., variables)."""
        shape = (*vectors.shape[:-1], len(self.coefficients), self.origin.size)
        return self.derivative(vectors).reshape(shape)

    @property
    def degree(self) -> int:
        """The highest degree among the terms whose coefficients are not all zero."""
        used = itertools.compress(self.terms, np.count_nonzero(self.coefficients, axis=0))
        return max(map(len, used), default=0)

    @cached_property
    def derivative(self) -> "Expansion":
        """The Jacobian as an expansion, its (outputs, variables) entries flattened."""
        shape = (len(self.coefficients), self.origin.size)
        columns: dict[Term, Array] = defaultdict(lambda: np.zeros(shape), {(): np.zeros(shape)})
        for term, column in zip(self.terms, self.coefficients.T, strict=True):
            for place, variable in enumerate(term):
                columns[term[:place] + term[place + 1 :]][:, variable] += column
        coefficients = np.stack([column.ravel() for column in columns.values()], axis=1)
        return Expansion(tuple(columns), coefficients, self.origin)

    def about(self, origin: Array) -> "Expansion":
        """The same polynomial, multiplied out about another origin."""
        shift = origin - self.origin
        if not shift.any():
            return self
        outputs = len(self.coefficients)
        columns: dict[Term, Array] = defaultdict(lambda: np.zeros(outputs))
        for term, column in zip(self.terms, self.coefficients.T, strict=True):
            for kept in itertools.product((True, False), repeat=len(term)):
                factor = math.prod(shift[v] for v, keep in zip(term, kept, strict=True) if not keep)
                if factor:
                    columns[tuple(itertools.compress(term, kept))] += factor * column
        terms = tuple(sorted(columns, key=lambda term: (len(term), term)))
        return Expansion(terms, np.stack([columns[term] for term in terms], axis=1), origin)

    @cached_property
    def program(self) -> Program:
        """The form that `evaluate` takes: about zero, and without unused terms."""
        centred = self.about(np.zeros_like(self.origin))
        used = np.count_nonzero(centred.coefficients, axis=0) > 0
        terms = centred.terms if used.all() else tuple(itertools.compress(centred.terms, used))
        # With their factors reversed, neighbouring products share a variable at any degree.
        left, right, rows, height = plan(tuple(term[::-1] for term in terms), self.origin.size)
        # Spare products of weight 0 let every row of a large table begin on a cache line.
        spare = -height % 8 if height > 64 else 0
        left, right = (np.append(side, np.zeros(spare, side.dtype)) for side in (left, right))
        weights = aligned_zeros((len(self.coefficients), height + spare))
        weights[:, rows] = centred.coefficients[:, used]
        return Program(left, right, weights)

    @cached_property
    def series_program(self) -> SeriesProgram:
        """The `program`, for variables that are power series."""
        return SeriesProgram.of(*self.program)


@helper
def evaluate_one(left: Array, right: Array, weights: Array, work: Array, out: Array) -> None:
    """Run a `Program` on `work` (height,), which holds 1 and the variables, into `out`."""
    outputs, height = weights.shape
    first = np.uint64(height - left.size)
    for k in range(left.size):
        work[first + np.uint64(k)] = work[left[k]] * work[right[k]]
    # Four rows at a time share their loads and hide each other's latency.
    last = outputs - 1
    for row in range(0, outputs, 4):
        r0, r1 = np.uint64(row), np.uint64(min(row + 1, last))
        r2, r3 = np.uint64(min(row + 2, last)), np.uint64(min(row + 3, last))
        s0 = s1 = s2 = s3 = 0.0
        for k in range(height):
            s0 += weights[r0, k] * work[k]
            s1 += weights[r1, k] * work[k]
            s2 += weights[r2, k] * work[k]
            s3 += weights[r3, k] * work[k]
        out[r0], out[r1], out[r2], out[r3] = s0, s1, s2, s3


@helper
def evaluate_many(left: Array, right: Array, weights: Array, work: Array, out: Array) -> None:
    """As `evaluate_one`, with members on a last axis, so that the sum is a matrix product."""
    multiply(left, right, work, weights.shape[1] - left.size)
    product(weights, work, out)
