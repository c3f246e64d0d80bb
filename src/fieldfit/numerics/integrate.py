"""Polynomial differential equations, by the Dormand-Prince 5(4) pair with error control."""

import numpy as np

from fieldfit.numerics.arrays import Array, aligned_zeros
from fieldfit.numerics.compiled import helper, light_kernel
from fieldfit.numerics.ensemble import DIVERGED, Advance
from fieldfit.numerics.expansion import Expansion, evaluate_many, evaluate_one

# Row s gives stage s from the slopes before it; the last row is the fifth-order step.
_STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
# The quartic correction to Hermite interpolation within a step.
_DENSE = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)
# A model that needs more steps than this between two samples is on its way to infinity.
_MOST_SUBSTEPS = 2000


@helper
def _combine(weights: Array, slopes: Array, i: int) -> float:
    total = 0.0
    for stage in range(7):
        total += weights[stage] * slopes[stage, i]
    return total


@light_kernel(lambda left, right, weights, *rest: 14 * rest[-1].size * (weights.shape[1] + 15))
def _integrate(
    left: Array,
    right: Array,
    weights: Array,
    initial: Array,
    forcing: Array,
    noisy: bool,
    tolerance: float,
    work: Array,
    out: Array,
) -> tuple[int, int]:
    starts, steps, size, members = out.shape
    count = size * members
    tendency = np.empty((size, members), work.dtype)
    slopes = np.zeros((7, count))
    state = np.empty(count)
    flat_work, flat_tendency = work.ravel(), tendency.ravel()
    trial, variables = np.empty(count), flat_work[members : members + count]
    samples = out.reshape((starts, steps, count))

    for start in range(starts):
        for i in range(count):
            state[i] = initial[start, i // members]
        slopes[:] = 0.0
        done, proposal = 0, 1.0
        while done < steps:
            # Steps may pass samples until the input changes or the noise kicks.
            end = done + 1
            steady = not noisy
            while steady and end < steps:
                for j in range(forcing.shape[2]):
                    steady &= forcing[start, end, j] == forcing[start, done, j]
                end += steady
            for j in range(forcing.shape[2]):
                for member in range(members):
                    work[1 + size + j, member] = forcing[start, done, j]

            time, first_stage, attempts = float(done), 0, 0
            while done < end:
                arrives = time + 1.01 * proposal >= end
                h = end - time if arrives else proposal
                for stage in range(first_stage, 7):
                    for i in range(count):
                        change = 0.0
                        for earlier in range(6):
                            change += _STAGES[stage, earlier] * slopes[earlier, i]
                        trial[i] = variables[i] = state[i] + h * change
                    if members == 1:
                        evaluate_one(left, right, weights, flat_work, flat_tendency)
                    else:
                        evaluate_many(left, right, weights, work, tendency)
                    for i in range(count):
                        slopes[stage, i] = flat_tendency[i]
                first_stage = 1

                squares, escaped = 0.0, 0
                for i in range(count):
                    squares += (_combine(_ERROR, slopes, i) / (1.0 + abs(state[i]))) ** 2
                    escaped += abs(state[i]) > DIVERGED
                error = h * np.sqrt(squares / count) / tolerance
                attempts += 1
                if escaped or attempts > _MOST_SUBSTEPS:
                    return start, done
                if not error <= 1.0:
                    proposal = h * (max(0.2, 0.9 * error**-0.2) if error < np.inf else 0.2)
                    slopes[1:] = 0.0  # they may be infinite, and would spoil the next attempt
                    continue

                reached = float(end) if arrives else time + h
                while done + 1 <= reached and not noisy:
                    t = (done + 1 - time) / h
                    for i in range(count):
                        rise = trial[i] - state[i]
                        lean = h * slopes[0, i] - rise
                        bend = rise - h * slopes[6, i] - lean
                        bend += (1 - t) * h * _combine(_DENSE, slopes, i)
                        samples[start, done, i] = state[i] + t * (
                            rise + (1 - t) * (lean + t * bend)
                        )
                    done, attempts = done + 1, 0
                for i in range(count):
                    state[i] = trial[i]
                    slopes[0, i] = slopes[6, i]
                if noisy and arrives:
                    for i in range(count):
                        state[i] += samples[start, done, i]
                        samples[start, done, i] = state[i]
                    done += 1
                time = reached
                grown = h * min(5.0, 0.9 * max(error, 1e-10) ** -0.2)
                proposal = max(proposal, grown) if arrives else grown
    return -1, -1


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
        Whether there are kicks to add after each step.
    tolerance
        Of the local error, both absolute and relative.
    """
    left, right, weights = tendency.program
    # Single precision is twice as fast, where its rounding lies far below the tolerance.
    if noisy and 10 * np.finfo(np.float32).eps * np.abs(weights).sum(axis=1).max() < tolerance:
        weights = weights.astype(np.float32)

    def advance(some: slice, out: Array) -> tuple[int, int]:
        given = np.array(initial[some], float, order="C"), np.array(forcing[some], float, order="C")
        work = aligned_zeros((weights.shape[1], out.shape[-1]), weights.dtype)
        work[0] = 1.0
        return _integrate(left, right, weights, *given, noisy, tolerance, work, out)

    return advance
