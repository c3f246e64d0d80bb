"""Polynomial maps with delays, step by step."""

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import light_kernel
from fieldfit.numerics.ensemble import DIVERGED, Advance
from fieldfit.numerics.expansion import Expansion, evaluate_many, evaluate_one


@light_kernel(lambda left, right, weights, *rest: rest[-1].size * (weights.shape[1] + 10))
def _iterate(
    left: Array, right: Array, weights: Array, initial: Array, forcing: Array, out: Array
) -> tuple[int, int]:
    starts, steps, size, members = out.shape
    delayed, count = initial.shape[1], size * members
    work = np.ones((weights.shape[1], members))
    image = np.empty((size, members))
    flat_work, flat_image = work.ravel(), image.ravel()
    past = flat_work[members : (1 + delayed) * members]
    samples = out.reshape((starts, steps, count))

    for start in range(starts):
        for i in range(past.size):
            past[i] = initial[start, i // members]
        for step in range(steps):
            for j in range(forcing.shape[2]):
                for member in range(members):
                    work[1 + delayed + j, member] = forcing[start, step, j]
            if members == 1:
                evaluate_one(left, right, weights, flat_work, flat_image)
            else:
                evaluate_many(left, right, weights, work, image)
            for i in range(past.size - 1, count - 1, -1):
                past[i] = past[i - count]
            bounded = 0
            for i in range(count):
                past[i] = samples[start, step, i] = samples[start, step, i] + flat_image[i]
                bounded += abs(past[i]) <= DIVERGED
            if bounded < count:
                return start, step
    return -1, -1


def iterator(image: Expansion, initial: Array, forcing: Array) -> Advance:
    """Iterate `s[k] = image([s[k-1], ..., s[k-memory], forcing[k]])`.

    Parameters
    ----------
    image
        The map.
    initial
        Shape (starts, memory * size), the latest state first.
    forcing
        Shape (starts, steps, the map's other variables).
    """
    program = image.program

    def advance(some: slice, out: Array) -> tuple[int, int]:
        given = np.array(initial[some], float, order="C"), np.array(forcing[some], float, order="C")
        return _iterate(*program, *given, out)

    return advance
