"""A ridge for each group of coefficients, as strong as the data's evidence asks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.moments import Moments

_ITERATIONS = 12
# Every group begins with this prior variance, relative to its scale.
_FIRST_GUESS = 0.002
# Keeps the normal equations positive definite, as a share of each term's power.
_LEAST_RIDGE = 1e-12
_MOST_WORK = 2e10


class Shrinkage(NamedTuple):
    """What to shrink toward and how hard, both (targets, terms).

    `evidence` is the log probability of the targets, up to a constant.
    """

    prior: Array
    ridges: Array
    evidence: float


def most_probable(
    moments: Moments, prior: Array, scales: Array, groupings: Sequence[tuple[Array, float]]
) -> Shrinkage:
    """The ridges under which the data are most probable, by MacKay's updates.

    Each coefficient is taken to be Gaussian about its prior. Its variance, over that of its
    equation's noise, is its term's scale times a factor for each group that it belongs to.

    Parameters
    ----------
    moments
        Of the terms and the targets.
    prior
        Shape (targets, terms).
    scales
        Shape (terms,).
    groupings
        Pairs of group numbers (targets, terms) and the number of coefficients' worth of evidence
        that holds a group's factor at 1.
    """
    width, count = moments.width, moments.count
    gram = moments.gram[:width, :width]
    cross = moments.gram[width:, :width] - prior @ gram
    squares = np.diag(moments.residual_covariance(prior)).clip(1e-30) * count
    widest = 1 / (_LEAST_RIDGE * np.maximum(np.diag(gram), 1e-9))
    variance = np.minimum(np.broadcast_to(_FIRST_GUESS * scales, prior.shape), widest)
    factors = [np.ones(group.max() + 1) for group, _ in groupings]

    for _ in range(int(np.clip(_MOST_WORK / len(prior) / width**3, 2, _ITERATIONS))):
        change, doubt, volume = _posterior(gram, cross, variance)
        noise = np.maximum(squares - np.sum(change * cross, axis=1), 1e-14 * squares) / count
        # How large each coefficient is, beside its prior variance, and how far the data fix it.
        size, fixed = change**2 / noise[:, None] / variance, (1 - doubt / variance).clip(0)
        before = variance
        for (group, weight), factor in zip(groupings, factors, strict=True):
            sizes, shares = (np.bincount(group.ravel(), part.ravel()) for part in (size, fixed))
            update = (sizes + weight / factor) / (shares + weight)
            factor *= update
            size, variance = size / update[group], variance * update[group]
        variance = np.minimum(variance, widest)
        if np.abs(np.log(variance / before)).max() < 0.05:
            break
    return Shrinkage(prior, 1 / (variance * count), -np.sum(count * np.log(noise) + volume) / 2)


def _posterior(gram: Array, cross: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Each coefficient's change from its prior and its variance over that of the noise, and for
    each equation the log of how much the data narrow the coefficients' covariance."""
    change, doubt, volume = np.zeros_like(cross), variance.copy(), np.zeros(len(cross))
    for row, prior_variance in enumerate(variance):
        normal = gram + np.diag(1 / prior_variance)
        factor, failed = scipy.linalg.lapack.dpotrf(normal.T, overwrite_a=True)
        if not failed:
            volume[row] = np.log(np.diag(factor) ** 2 * prior_variance).sum()
            inverse = scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
            change[row] = inverse @ (cross[row] @ inverse)
            doubt[row] = np.einsum("ij,ij->i", inverse, inverse)
    return change, doubt, volume
