"""Trapping regions of quadratic flows (Schlegel and Noack's criterion, with a leak allowed for).

With y the weighted distance from a centre, `ds/dt = d + A y + Q(y, y)` gives

    d|y|/dt <= |d| - rate |y| + leak |y|²,

where `-rate` is the largest eigenvalue of A's symmetric part, and `leak` is the norm of the part
of Q that doesn't conserve `|y|²`. Between the right side's two roots, |y| can only fall.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.energy import balancing_weights


class Trap(NamedTuple):
    """In the distance `sqrt(sum(weights * (s - centre)²))`, runs that start nearer than `reach`
    close in on `radius`, and those within `radius` never leave."""

    centre: Array
    weights: Array
    radius: float
    reach: float


def find_trap(constant: Array, linear: Array, quadratic: Array) -> Trap | None:
    """A trap of `ds/dt = constant + linear @ s + quadratic @ s @ s`, if the search finds one.

    The states should be of a size of about 1. `quadratic` is symmetric in its last two axes.
    """
    size = len(constant)
    cubic = np.array([_symmetric(quadratic * row[:, None, None]).ravel() for row in np.eye(size)])
    weights = balancing_weights(cubic @ cubic.T)
    root = np.sqrt(weights)
    # The unit of time drops out of the result, so it is chosen to suit the optimiser.
    unit = root / (np.abs(linear).max() + np.abs(quadratic).max() + 1e-300)
    constant, linear = unit * constant, unit[:, None] * linear / root
    quadratic = unit[:, None, None] * quadratic / np.outer(root, root)
    leak = float(np.linalg.norm(_symmetric(quadratic)))

    def growth(centre: Array, softness: float) -> float:
        jacobian = linear + 2 * quadratic @ centre
        values = np.linalg.eigvalsh(jacobian + jacobian.T) / 2
        excess = np.log(np.exp((values - values[-1]) / softness).sum()) if softness else 0.0
        return float(values[-1] + softness * excess)

    def push(centre: Array) -> float:
        return float(np.linalg.norm(constant + (linear + quadratic @ centre) @ centre))

    def tethered(centre: Array, softness: float) -> float:
        # The largest eigenvalue is convex in the centre but has corners, which `softness` rounds.
        return growth(centre, softness) + softness**2 * float(centre @ centre)

    centre = np.zeros(size)
    for softness in (1e-1, 1e-2, 1e-3, 1e-4):
        centre = scipy.optimize.minimize(tethered, centre, (softness,)).x
        if growth(centre, softness) < 0:
            break
    else:
        return None

    def width(centre: Array) -> float:
        rate = -growth(centre, softness / 100)
        return float(np.log1p(push(centre) / rate)) if rate > 0 else 1e3 - rate

    centre = scipy.optimize.minimize(width, centre).x
    rate, drive = -growth(centre, 0.0), push(centre)
    if rate <= 0 or rate**2 <= 4 * leak * drive:
        return None
    half_sum = (rate + np.sqrt(rate**2 - 4 * leak * drive)) / 2
    reach = half_sum / leak if leak else np.inf
    return Trap(centre / root, weights, float(drive / half_sum), float(reach))


def _symmetric(tensor: Array) -> Array:
    return np.mean([tensor.transpose(order) for order in itertools.permutations(range(3))], axis=0)
