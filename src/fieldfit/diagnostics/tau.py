"""The tau test: whether a linear model also holds at lags other than the one it was fitted at."""

from typing import Any

import numpy as np
import scipy
import xarray as xr

from fieldfit.diagnostics.common import names_and_scales, samples_of, timed, whole_steps
from fieldfit.diagnostics.linear_steps import LinearSteps
from fieldfit.diagnostics.refits import linear_rates
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array

_LEVEL = 0.05
# Exact data make any flaw significant; one below this share of the variance doesn't matter.
_NEGLIGIBLE = 1e-4


def tau_test(model: Model, lags: Any = None, *, data: Any = None) -> xr.Dataset:
    """Test whether linear dynamics with white noise explain the data at several lags.

    If they do, B is the same at whichever lag it is fitted, the lagged covariances are the
    model's, and the forecasts' errors have nothing to do with the states that they start from.

    Parameters
    ----------
    model
        A linear model.
    lags
        In steps; by default 1 to 12, or to twice the fitted lag.
    data
        A record to test on; by default the end of the training data.

    Returns
    -------
    Along `lag`: `operator_norm`, the Frobenius norm of B refitted on the scaled states (NaN
    where a Nyquist mode leaves none); the `observed` and `predicted` autocorrelations (lag,
    state); `missed`, the share of the variance that a fit at that lag explains and the model
    doesn't; its `p_value`; and `passed`, at the 5% level for all the lags together.
    """
    dynamics, samples = LinearSteps(model).dynamics, samples_of(model, data)
    size, stride = dynamics.size, dynamics.stride
    if lags is None:
        longest = min(max(12, 2 * getattr(model.method, "lag", 1)), samples.age.max() // 4)
        lags = stride * np.arange(1, max(2, longest // stride) + 1)
    lags = np.unique(whole_steps(model, "lags", lags))
    at = samples.rows(dynamics.window - 1 + lags[-1], least=2 * size + 2) - lags[-1]
    ahead = at[:, None] + np.arange(stride, lags[-1] + 1, stride)
    drive = samples.inputs[ahead], samples.phase[ahead]
    forecasts = dynamics.run(dynamics.start(samples, at), *drive)[:, :, 0]
    initial = samples.states[at, :size] - samples.states[at, :size].mean(axis=0)
    white, variance = _whitened(initial), np.sum(initial**2, axis=0)

    rows = []
    for lag in lags:
        actual, forecast = samples.states[at + lag, :size], forecasts[:, lag // stride - 1]
        rates = linear_rates(model, samples, size, int(lag))
        norm = np.nan if rates is None else np.linalg.norm(rates) / model.encoding.clock.step
        errors = actual - forecast
        missed = np.sum((errors.T @ white) ** 2) / variance.sum()
        correlations = (np.sum(initial * later, axis=0) / variance for later in (actual, forecast))
        rows.append((norm, *correlations, missed, _p_value(_whitened(errors), white, lag)))
    norms, observed, predicted, missed, p_values = map(np.array, zip(*rows, strict=True))
    return xr.Dataset(
        {
            "operator_norm": timed(model, "lag", norms, "1/{}"),
            "observed": (("lag", "state"), observed),
            "predicted": (("lag", "state"), predicted),
            "missed": ("lag", missed),
            "p_value": ("lag", p_values),
            "passed": ("lag", (p_values > _LEVEL / len(lags)) | (missed < _NEGLIGIBLE)),
        },
        {
            "lag": timed(model, "lag", lags * model.encoding.clock.step),
            "state": names_and_scales(model)[0],
        },
    )


def _whitened(series: Array) -> Array:
    """Orthonormal columns that span the series' departures from their means."""
    axes, sizes, _ = np.linalg.svd(series - series.mean(axis=0), full_matrices=False)
    return axes[:, sizes >= 1e-10 * sizes[0]]


def _p_value(errors: Array, states: Array, lag: int) -> float:
    """For the correlation of two whitened series, when errors `lag` steps apart are independent.

    The correlations' covariance is a sum of Kronecker products of the two series' lagged
    covariances; a chi-squared law is matched to its first two traces (Satterthwaite).
    """
    traces, overlaps, count = [], [], len(errors)
    for series in (errors, states):
        lagged = [series[k:].T @ series[: count - k] for k in range(min(lag, count))]
        both_ways = np.array(lagged + [matrix.T for matrix in lagged[1:]])
        flat = both_ways.reshape(len(both_ways), -1)
        traces.append(np.trace(both_ways, axis1=1, axis2=2))
        overlaps.append(flat @ flat.T)
    mean, half_variance = traces[0] @ traces[1], np.sum(overlaps[0] * overlaps[1])
    statistic = count * np.sum((errors.T @ states) ** 2)
    return float(scipy.special.chdtrc(mean**2 / half_variance, statistic * mean / half_variance))
