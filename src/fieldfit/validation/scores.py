"""Skill scores, as ratios of sums, so that they can be pooled and resampled."""

import numpy as np

from fieldfit.numerics.arrays import Array

STATISTICS = ("count", "error", "product", "forecast", "truth", "crps", "ensembles", "covered")
# The power of the data's unit in each statistic.
POWERS = np.array([0, 2, 2, 2, 2, 1, 0, 0])
_RESAMPLES = 400


def statistics(forecast: Array, truth: Array, ensemble: tuple[Array, Array] | None) -> Array:
    """Shape (statistics, *truth.shape); zero where the truth or the forecast is missing.

    `ensemble` is each one's CRPS, and whether it covers the truth. Without it, the CRPS is the
    absolute error.
    """
    error = forecast - truth
    seen = np.isfinite(error)
    found = np.empty((len(STATISTICS), *error.shape))
    found[0], found[6] = 1, ensemble is not None
    pairs = (error, error), (forecast, truth), (forecast, forecast), (truth, truth)
    for part, pair in zip(found[1:], pairs, strict=False):
        np.multiply(*pair, out=part)
    found[5], found[7] = ensemble or (np.abs(error), 0)
    if not seen.all():
        np.copyto(found, 0.0, where=~seen)
    return found


def scores(sums: Array) -> dict[str, Array]:
    """The scores of summed statistics (statistics, ...). NaN where a score has no meaning."""
    count, error, product, forecast, truth, crps, ensembles, covered = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "correlation": product / np.sqrt(forecast * truth),
            "rmse": np.sqrt(error / count),
            "crps": crps / count,
            "coverage": covered / ensembles,
        }


def resampling(starts: int, block: int, rng: np.random.Generator) -> Array:
    """Shape (resamples, starts): how often a circular block bootstrap draws each start."""
    firsts = rng.integers(starts, size=(_RESAMPLES, -(-starts // block), 1))
    drawn = ((firsts + np.arange(block)) % starts).reshape(_RESAMPLES, -1)[:, :starts]
    return np.stack([np.bincount(row, minlength=starts) for row in drawn]).astype(float)
