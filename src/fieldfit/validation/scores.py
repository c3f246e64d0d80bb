"""Skill scores, as ratios of sums, so that they can be pooled and resampled."""

import numpy as np

from fieldfit.numerics.arrays import Array

STATISTICS = ("count", "error", "product", "forecast", "truth", "crps", "ensembles", "covered")
# The power of the data's unit in each statistic.
POWERS = np.array([0, 2, 2, 2, 2, 1, 0, 0])
COVERAGE = 0.9
_RESAMPLES = 400


def statistics(forecast: Array, ensemble: Array | None, truth: Array) -> Array:
    """Shape (statistics, ..., cells); zero where `truth` (..., cells) is missing.

    `ensemble` has the shape (..., members, cells). Without one, the CRPS is the absolute error.
    """
    seen = np.isfinite(truth) & np.isfinite(forecast)
    error = forecast - truth
    crps, covered = np.abs(error), np.zeros_like(seen)
    if ensemble is not None:
        ordered = np.ascontiguousarray(np.moveaxis(ensemble, -2, -1), np.float32)
        ordered -= np.where(seen, truth, 0)[..., None]
        ordered.sort()
        count = ordered.shape[-1]
        # The fair CRPS and Weibull's ranks leave no bias from the ensemble's finite size.
        ranks = (2 * np.arange(count) - count + 1) / (count * max(count - 1, 1))
        crps = np.abs(ordered).mean(axis=-1) - ordered @ ranks.astype(np.float32)
        place = np.clip((1 - COVERAGE) / 2 * (count + 1) - 1, 0, count - 1)
        share = np.maximum(1 - np.abs(np.arange(count) - place), 0).astype(np.float32)
        covered = (ordered @ share <= 0) & (ordered @ share[::-1].copy() >= 0)
    parts = (seen, error**2, forecast * truth, forecast**2, truth**2, crps)
    found = np.stack(np.broadcast_arrays(*parts, float(ensemble is not None), covered))
    found[:, ~seen] = 0.0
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
