"""The linear inverse model (Haupt's equations 1 to 5), with inputs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from fieldfit.errors import DataError
from fieldfit.methods.delay_map import DelayMap, delayed
from fieldfit.methods.flow import state_and_input_symbols
from fieldfit.methods.interface import (
    Candidate,
    Complexity,
    Contest,
    Dynamics,
    Equation,
    check_counts,
    check_terms,
)
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import FoldMoments, Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import Terms, monomials

_LAGS = (1, 2, 3, 4, 6, 9, 12, 18, 24)


@dataclass(frozen=True)
class Linear:
    """The linear inverse model `ds/dt = B s + D u + noise`.

    With `modes` and `lag` given it is the textbook model, `G = C(lag) C(0)⁻¹` and
    `B = log(G) / lag`. Settings that are left out are chosen by held-out forecasts.

    Parameters
    ----------
    modes
        The number of EOFs; False models the variables as they are.
    lag
        The steps between the states that G relates.
    constant
        Whether the equations have a constant term, which a record that settles away from its
        own mean needs. The textbook model has none; a model with inputs has one.
    """

    modes: int | bool | None = None
    lag: int | None = None
    constant: bool | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1, lag=1)

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Search the numbers of modes at each lag, while longer lags still help."""
        sizes = samples.mode_counts(self.modes, most=len(samples) // 8)
        kept = samples.leading(sizes[-1])
        constant = samples.input_count > 0 if self.constant is None else self.constant

        @functools.cache
        def moments(lag: int, folded: bool) -> Callable[[int | None], Moments]:
            return _lagged_moments(kept, lag, folded)

        def candidate(size: int, lag: int, constant: bool, folded: bool = True) -> Candidate:
            def fit(held_out: int | None) -> Dynamics:
                samples.rows(lag, least=size + lag * samples.input_count + constant + 1)
                return _fit(
                    moments(lag, folded or held_out is not None)(held_out),
                    kept.size,
                    size,
                    lag,
                    constant,
                )

            return Candidate(
                Linear(samples.modes_setting(size), lag, constant), Complexity.LINEAR, fit
            )

        if self.lag is not None and len(sizes) == 1 and (self.modes is not None or constant):
            contest.enter(candidate(sizes[0], self.lag, constant, folded=False))
            return
        scores: dict[tuple[int, int], float] = {}
        for lag in [self.lag] if self.lag else _LAGS:
            before = min(scores.values(), default=np.inf)
            scores |= {(size, lag): contest.score(candidate(size, lag, constant)) for size in sizes}
            size, best_lag = min(scores, key=scores.__getitem__)
            if lag >= contest.horizon or (lag >= 3 and scores[size, best_lag] > 0.995 * before):
                break
        if self.constant is None and not constant:
            contest.score(candidate(size, best_lag, True))


@dataclass(frozen=True, eq=False)
class LinearMap(DelayMap):
    """`s[k] = A s[k-1] + E u[k-1] + c + noise`, where A to the power `lag` is G.

    If G has a negative real eigenvalue (a Nyquist mode) it has no real root, and the map is G
    itself, with a `stride` of `lag`.
    """

    lag: int = 1

    @property
    def has_tendency(self) -> bool:
        """Whether there is a real B."""
        return not _alternates(self.image.coefficients[:, 1 : 1 + self.size])

    def equation(self) -> Equation:
        if not self.has_tendency:
            return super().equation()
        size, count = self.size, self.input_count
        # Inputs and the constant are states that don't change within a step.
        columns = np.r_[0 : 1 + size, 1 + size + count : 1 + size + 2 * count]
        step = np.eye(len(columns))
        step[1 : 1 + size] = self.image.coefficients[:, columns]
        rates = _logarithm(step)[1 : 1 + size]
        tendency = Expansion(monomials(size + count, 1), rates, np.zeros(size + count))
        return Equation("tendency", tendency, state_and_input_symbols(size, count))


def _lagged_moments(samples: Samples, lag: int, folded: bool) -> Callable[[int | None], Moments]:
    """Without each block if they are `folded`, and with None of the whole record."""
    check_terms(samples.size + lag * samples.input_count)
    whole = functools.cache(lambda: samples.moments(functools.partial(_moments, lag), lag))
    if not folded:
        return lambda held_out: whole()
    rows = samples.rows(lag)
    folds = FoldMoments(*_regression(samples, rows, lag), samples.block[rows])
    return lambda out: whole() if out is None and samples.cut else folds.without(out)


def _moments(lag: int, samples: Samples) -> Moments:
    return Moments.of(*_regression(samples, samples.rows(lag), lag))


def _regression(samples: Samples, rows: Array, lag: int) -> tuple[Terms, Array, Array]:
    """Of s[k] on [1, s[k-lag], u[k-1], ..., u[k-lag]]."""
    vectors = np.hstack([samples.states[rows - lag], delayed(samples.inputs, rows - 1, lag)])
    return monomials(vectors.shape[1], 1), vectors, samples.states[rows]


def _fit(moments: Moments, states: int, size: int, lag: int, constant: bool) -> LinearMap:
    count = (moments.width - 1 - states) // lag
    columns = np.r_[int(not constant) : 1 + size, 1 + states : moments.width]
    moments = moments.take(columns, np.arange(size))
    solution = solve(moments)
    covariance = moments.residual_covariance(solution)
    offset = solution[:, 0] if constant else np.zeros(size)
    step, drive = np.split(solution[:, int(constant) :], [size], axis=1)

    stride = lag if _alternates(step) else 1
    if stride > 1 and count:
        raise DataError(
            f"At lag {lag}, G has a negative real eigenvalue, so no one-step model takes the "
            "inputs. Use lag=1, or leave the lag out."
        )
    if lag > stride:
        step = scipy.linalg.expm(_logarithm(step) / lag)
        powers = np.stack([np.linalg.matrix_power(step, k) for k in range(lag)])
        offset = np.linalg.lstsq(powers.sum(axis=0), offset)[0]
        covariance = _one_step_covariance(step, covariance, lag)
        if count:
            inputs = slice(moments.width - lag * count, moments.width)
            drive = _one_step_drive(powers, drive, moments.gram[inputs, inputs])
    coefficients = np.column_stack([offset, step, np.zeros((size, count)), drive])
    image = Expansion(monomials(size + 2 * count, 1), coefficients, np.zeros(size + 2 * count))
    dynamics = LinearMap(image, Noise(covariance[None]), input_memory=int(count > 0), lag=lag)
    return replace(dynamics, stride=stride)


def _alternates(matrix: Array) -> bool:
    values = np.linalg.eigvals(matrix)
    return bool(np.any((values.imag == 0) & (values.real <= 0)))


def _logarithm(matrix: Array) -> Array:
    values, vectors = np.linalg.eig(matrix)
    if np.linalg.cond(vectors) > 1e5:
        return np.real(scipy.linalg.logm(matrix))
    # Many times faster, and as accurate while the eigenvectors are independent.
    return np.linalg.solve(vectors.T, (vectors * np.log(values + 0j)).T).T.real


def _one_step_covariance(step: Array, covariance: Array, lag: int) -> Array:
    """The kicks that add up to `covariance` in `lag` steps, or the nearest that are possible."""
    values, vectors = np.linalg.eig(step)
    inverse = np.linalg.pinv(vectors)
    growth = sum(np.outer(values, values.conj()) ** k for k in range(lag))
    kicks = (vectors @ (inverse @ covariance @ inverse.conj().T / growth) @ vectors.conj().T).real
    variances, axes = np.linalg.eigh((kicks + kicks.T) / 2)
    return (axes * variances.clip(0)) @ axes.T


def _one_step_drive(powers: Array, drive: Array, gram: Array) -> Array:
    """The E for which `sum(A^j E u[k-1-j])` best matches the fitted effect of the inputs."""
    lag, size, _ = powers.shape
    count = len(gram) // lag
    pairs = gram.reshape(lag, count, lag, count)
    normal = np.einsum("jai,kab,jukv->iubv", powers, powers, pairs, optimize=True)
    right = np.einsum("jai,aju->iu", powers, (drive @ gram).reshape(size, lag, count))
    return np.linalg.lstsq(normal.reshape(right.size, -1), right.ravel())[0].reshape(size, count)
