"""Ridge regression from moments, accurate even when the terms are nearly collinear."""

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.moments import Moments

# The normal equations keep about 16 + log10(1 / condition number) digits.
_WELL_CONDITIONED = 1e-10
_RANK_CUTOFF = 1e-12


def solve(moments: Moments, ridge: Array | float = 0.0, prior: Array | None = None) -> Array:
    """Minimise `mean |target - W terms|² + sum(ridge * (W - prior)²)`.

    Parameters
    ----------
    moments
        Of the terms and the targets.
    ridge
        One penalty, or one for each term. Multiply by `moments.power` to make it scale-free.
    prior
        Shape (targets, terms); zero by default.

    Returns
    -------
    W, shape (targets, terms). Of several exact minima, the one nearest the prior.
    """
    width = moments.width
    gram, cross = moments.gram[:width, :width], moments.gram[:width, width:]
    centre = np.zeros_like(cross) if prior is None else prior.T
    if width == 0:
        return centre.T
    penalty = np.broadcast_to(ridge, width) * moments.count
    size = np.sqrt(np.diag(gram) + penalty)
    size[size == 0] = 1.0

    normal = (gram + np.diag(penalty)) / np.outer(size, size)
    factor, failed = scipy.linalg.lapack.dpotrf(normal)
    norm = np.abs(normal).sum(axis=0).max()
    if not failed and scipy.linalg.lapack.dpocon(factor, norm)[0] > _WELL_CONDITIONED:
        right = cross if prior is None else cross - gram @ centre
        change = scipy.linalg.lapack.dpotrs(factor, right / size[:, None])[0]
    else:
        terms, targets = moments.root[:, :width], moments.root[:, width:]
        matrix = np.concatenate([terms, np.diag(np.sqrt(penalty))]) / size
        right = np.concatenate([targets - terms @ centre, np.zeros_like(cross)])
        change = scipy.linalg.lstsq(matrix, right, cond=_RANK_CUTOFF, lapack_driver="gelsy")[0]
    return np.ascontiguousarray((centre + change / size[:, None]).T)
