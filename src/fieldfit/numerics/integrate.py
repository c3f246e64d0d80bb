"""Polynomial differential equations: which scheme runs them, and the one for many runs abreast.

That is the Cash-Karp 5(4) pair with error control. Unlike Dormand-Prince's it needs no evaluation
at the end of a step, which the next kick would make useless.
"""

import numpy as np

from fieldfit.numerics.arrays import Array, aligned_zeros
from fieldfit.numerics.compiled import helper, light_kernel
from fieldfit.numerics.ensemble import DIVERGED, TILE_MEMBERS, Advance
from fieldfit.numerics.expansion import Expansion, evaluate_many, evaluate_one
from fieldfit.numerics.taylor import follower

# Row s gives stage s from the slopes before it; the last row is the fifth-order step.
STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
        [37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771],
    ]
)
_FIFTH_ORDER = STAGES[6].copy()
_FOURTH_ORDER = np.array([2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])
# The two orders err much alike, so their difference needs a margin.
_ERROR = 3 * (_FIFTH_ORDER - _FOURTH_ORDER)
# A model that needs more steps than this between two samples is on its way to infinity.
_MOST_SUBSTEPS = 2000


@helper
def _combine(weights: Array, slopes: Array, i: int) -> float:
    total = 0.0
    for stage in range(6):
        total += weights[stage] * slopes[stage, i]
    return total


@light_kernel(lambda left, right, weights, *rest: 12 * rest[-1].size * (weights.shape[1] + 15))
def _integrate(
    left: Array,
    right: Array,
    weights: Array,
    initial: Array,
    forcing: Array,
    tolerance: float,
    work: Array,
    tendencies: Array,
    out: Array,
) -> tuple[int, int]:
    starts, steps, size, members = out.shape
    count = size * members
    flat_work, slopes = work.ravel(), tendencies.reshape((6, count))
    state, variables = np.empty(count), flat_work[members : members + count]
    samples = out.reshape((starts, steps, count))

    for start in range(starts):
        for i in range(count):
            state[i] = initial[start, i]
        proposal = 1.0
        for step in range(steps):
            for j in range(forcing.shape[2]):
                for member in range(members):
                    work[1 + size + j, member] = forcing[start, step, j, member % forcing.shape[3]]
            remaining, first_stage, attempts = 1.0, 0, 0
            while remaining > 0:
                arrives = 1.01 * proposal >= remaining
                h = remaining if arrives else proposal
                for stage in range(first_stage, 6):
                    for i in range(count):
                        change = 0.0
                        for earlier in range(5):
                            change += STAGES[stage, earlier] * slopes[earlier, i]
                        variables[i] = state[i] + h * change
                    if members == 1:
                        evaluate_one(left, right, weights, flat_work, slopes[stage])
                    else:
                        evaluate_many(left, right, weights, work, tendencies[stage])

                squares, escaped = 0.0, 0
                for i in range(count):
                    squares += (_combine(_ERROR, slopes, i) / (1.0 + abs(state[i]))) ** 2
                    escaped += abs(state[i]) > DIVERGED
                error = h * np.sqrt(squares / count) / tolerance
                attempts += 1
                if escaped or attempts > _MOST_SUBSTEPS:
                    return start, step
                if not error <= 1.0:
                    proposal = h * (max(0.2, 0.9 * error**-0.2) if error < np.inf else 0.2)
                    slopes[1:] = 0.0  # they may be infinite, and would spoil the next attempt
                    first_stage = 1
                    continue
                for i in range(count):
                    state[i] += h * _combine(_FIFTH_ORDER, slopes, i)
                remaining, first_stage = remaining - h, 0
                grown = h * min(5.0, 0.9 * max(error, 1e-10) ** -0.2)
                proposal = max(proposal, grown) if arrives else grown
            for i in range(count):
                state[i] += samples[start, step, i]
                samples[start, step, i] = state[i]
    return -1, -1


def _abreast(
    tendency: Expansion, initial: Array, forcing: Array, tolerance: float, out: Array
) -> tuple[int, int]:
    """An `Advance`. Members lie along the last axis of `initial` and `forcing`, or share them."""
    left, right, weights = tendency.program
    starts, _, size, members = out.shape
    # Single precision is twice as fast, where its rounding lies far below the tolerance.
    if 10 * np.finfo(np.float32).eps * np.abs(weights).sum(axis=1).max() < tolerance:
        weights = weights.astype(np.float32)
    work = aligned_zeros((weights.shape[1], members), weights.dtype)
    work[0] = 1.0
    states = np.empty((starts, size, members))
    states[:] = initial
    given = states.reshape(starts, -1), np.array(forcing, float, order="C")
    slopes = aligned_zeros((6, size, members), weights.dtype)
    return _integrate(left, right, weights, *given, tolerance, work, slopes, out)


def integrator(
    tendency: Expansion, initial: Array, forcing: Array, noisy: bool, tolerance: float
) -> Advance:
    """Integrate `ds/dt = tendency([s, u])` and sample it at whole times.

    Parameters
    ----------
    tendency
        Per step.
    initial
        Shape (starts, size).
    forcing
        Shape (starts, steps, inputs): u, held during each step.
    noisy
        Whether there are kicks to add after each step. If not, there is one member.
    tolerance
        Of the local error, both absolute and relative.
    """
    if not noisy:
        return follower(tendency, initial, forcing, tolerance)
    return lambda some, out: _abreast(
        tendency, initial[some, :, None], forcing[some, :, :, None], tolerance, out
    )


def one_step(tendency: Expansion, vectors: Array, tolerance: float) -> Array | None:
    """The states (rows, size) one step after `vectors` (rows, variables), unless any diverges.

    Rows run abreast, so `tolerance` bounds their typical error and not the worst.
    """
    (rows, variables), size = vectors.shape, len(tendency.coefficients)
    width = min(rows, TILE_MEMBERS)
    filled = np.concatenate([vectors, vectors[: -rows % width]])
    tiles = filled.reshape(-1, width, variables).swapaxes(1, 2)
    out = np.zeros((len(tiles), 1, size, width))
    if _abreast(tendency, tiles[:, :size], tiles[:, None, size:], tolerance, out)[0] >= 0:
        return None
    return out[:, 0].swapaxes(1, 2).reshape(-1, size)[:rows]
