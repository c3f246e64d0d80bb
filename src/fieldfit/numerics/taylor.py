"""Polynomial differential equations without noise, by their Taylor series.

Each order costs one evaluation and lengthens the step, and the samples within a step are read from
the series. A step stands only if the series still obeys the equation at its end.
"""

import numpy as np

from fieldfit.numerics.arrays import Array, aligned_zeros
from fieldfit.numerics.compiled import helper, light_kernel
from fieldfit.numerics.ensemble import DIVERGED, Advance
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.series import LANES, ROWS, coefficient

# A step takes the orders that it needs, between these two.
_LEAST_ORDER, _ORDER = 5, 12
# How much longer a step may be than the one before.
_GROWTH = 2.0
# The last term's share of the tolerance, and the share that rounding may take.
_LAST_TERM, _ROUNDING = 0.25, 0.1
_SINGLE_EPSILON = 2.0**-23
# So small a model is no faster in single precision.
_FEW_WEIGHTS = 128
# Terms this large belong to a step that is far too long, and more of them might overflow.
_HOPELESS = 1e6
# A model that needs more steps than this between two samples is on its way to infinity.
_MOST_SUBSTEPS = 1250


@helper
def _rise(series: Array, variable: int, t: float) -> tuple[float, float]:
    """How far a variable has moved by the time `t`, and its rate there."""
    rise = rate = 0.0
    for k in range(_ORDER):
        rise = rise * t + series[_ORDER - k, 1 + variable]
        rate = rate * t + rise
    return rise * t, rate


@light_kernel(lambda strips, *rest: 80 * (rest[-1].size + rest[-1][..., 0].size * len(strips)))
def _follow(
    strips: Array,
    double: Array,
    single: Array,
    initial: Array,
    forcing: Array,
    tolerance: float,
    rough_below: float,
    series: Array,
    rough: Array,
    out: Array,
) -> tuple[int, int]:
    starts, steps, size = out.shape
    inputs, limit = forcing.shape[2], size * tolerance**2
    state, scale, missing = np.empty(size), np.empty(size), np.empty(size)
    tendency = np.empty(ROWS * len(double))
    # Later orders need the earlier ones of the variables, and of the terms that are factors.
    factors, highest = 1 + size + inputs, 0
    for strip in range(len(strips)):
        factors = max(factors, strips[strip, 1] + strips[strip, 3])

    for start in range(starts):
        for i in range(size):
            series[0, 1 + i] = initial[start, i]
        done, end, attempts, time, proposal = 0, 0, 0, 0.0, 1.0
        while done < steps:
            if done == end:
                # Steps may pass samples until the input changes.
                end, steady = done + 1, True
                while steady and end < steps:
                    for j in range(inputs):
                        steady &= forcing[start, end, j] == forcing[start, done, j]
                    end += steady
                for j in range(inputs):
                    series[0, 1 + size + j] = forcing[start, done, j]
                coefficient(strips, double, series, 0, tendency)

            escaped = 0
            for i in range(size):
                state[i] = series[0, 1 + i]
                scale[i] = 1.0 / (1.0 + abs(state[i]))
                escaped += abs(state[i]) > DIVERGED
            # The series counts time in units of h, and the step will be `share` of those.
            h = min(proposal, end - time)
            share = min(_GROWTH, (end - time) / h)
            # `power` takes a term's square from the time 1 to the time `share`.
            order, power, exact = 0, 1.0, True
            while True:
                order, power, squares = order + 1, power * share**2, 0.0
                for i in range(size):
                    term = tendency[i] * (h / order)
                    series[order, 1 + i] = rough[order, 1 + i] = term
                    squares += (term * scale[i]) ** 2
                enough = order >= _LEAST_ORDER and not limit < squares * power < _HOPELESS**2
                if enough or order == _ORDER:
                    break
                if exact and squares * h**2 < size * (rough_below * (order + 1)) ** 2:
                    exact = False
                    for k in range(order):
                        for i in range(factors):
                            rough[k, i] = series[k, i]
                if exact:
                    coefficient(strips, double, series, order, tendency)
                else:
                    coefficient(strips, single, rough, order, tendency)
            for k in range(order + 1, highest + 1):
                for i in range(size):
                    series[k, 1 + i] = 0.0
            highest = order
            if squares * power <= limit:
                proposal = max(proposal, h * share)
            else:
                share = (limit / squares) ** (0.5 / order)
                proposal = h * share

            # Small terms prove nothing, as a series may have gaps. The equation's residual does:
            # it gives what is missing from the sum.
            while True:
                attempts += 1
                if escaped or attempts > _MOST_SUBSTEPS:
                    return start, done
                for i in range(size):
                    rise, missing[i] = _rise(series, i, share)
                    series[0, 1 + i] = state[i] + rise
                coefficient(strips, double, series, 0, tendency)
                squares = 0.0
                for i in range(size):
                    missing[i] = (h * tendency[i] - missing[i]) * (share / (order + 1))
                    squares += (missing[i] * scale[i]) ** 2
                if squares <= limit:
                    break
                share *= 0.7
                proposal = h * share

            reached = float(end) if h * share > (1 - 1e-12) * (end - time) else time + h * share
            while done + 1 <= reached:
                t = (done + 1 - time) / h
                if done + 1 < end:
                    for i in range(size):
                        out[start, done, i] = state[i] + _rise(series, i, t)[0]
                else:  # no later step uses the tendency here, so the state is free to improve
                    for i in range(size):
                        out[start, done, i] = series[0, 1 + i] = series[0, 1 + i] + missing[i]
                for i in range(size):
                    escaped += abs(out[start, done, i]) > DIVERGED
                if escaped:
                    return start, done
                done, attempts = done + 1, 0
            time = reached
    return -1, -1


def follower(tendency: Expansion, initial: Array, forcing: Array, tolerance: float) -> Advance:
    """As `integrator`, for one member and no noise."""
    strips, double, single, gain = tendency.series_program
    # Single precision is twice as fast. It serves once a term is so small that the rounding of the
    # next lies far below the tolerance.
    rough_below = _ROUNDING * tolerance / (_SINGLE_EPSILON * max(gain, 1e-30))
    limits = _LAST_TERM * tolerance, rough_below if double.size > _FEW_WEIGHTS else 0.0
    shape = _ORDER + 1, (double.shape[1] + 1) * LANES

    def advance(some: slice, out: Array) -> tuple[int, int]:
        given = np.array(initial[some], float, order="C"), np.array(forcing[some], float, order="C")
        series, rough = aligned_zeros(shape), aligned_zeros(shape, np.float32)
        series[0, 0] = 1.0
        return _follow(strips, double, single, *given, *limits, series, rough, out[..., 0])

    return advance
