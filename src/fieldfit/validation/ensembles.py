"""The CRPS and coverage of ensembles in every cell, without ever holding their fields."""

import functools

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel

COVERAGE = 0.9
# All the members of this many cells stay in the first-level cache.
BLOCK = 256
_DRAWS = 2**15


class Ensembles:
    """Members as departures (..., members, states) from the forecast without noise.

    Each also gets, in each cell, white noise for the variance that no mode holds. Drawing that
    would take longer than all the rest, so members read one list of draws from random places.
    """

    def __init__(self, departures: Array, rng: np.random.Generator) -> None:
        self._departures = np.ascontiguousarray(
            departures.reshape(-1, *departures.shape[-2:]), np.float32
        )
        self._places = rng.integers(_DRAWS, size=self._departures.shape[:2])
        draws = rng.standard_normal(_DRAWS, np.float32)
        self._draws = np.resize((draws - draws.mean()) / draws.std(), _DRAWS + BLOCK)

    def score(self, error: Array, maps: Array, remainder: Array, first: int) -> tuple[Array, Array]:
        """The CRPS (..., cells), and whether the interval holds the truth.

        `error` (..., cells) is the forecast's, `maps` (states, cells) decode the departures, and
        `remainder` (cells,) is the size of the noise. There are at most `BLOCK` cells, numbered
        from `first`.
        """
        count, members, states = self._departures.shape
        sums = np.zeros((count, 3, len(remainder)), np.float32)
        _ranked_sums(
            self._departures,
            np.ascontiguousarray(error.reshape(count, -1), np.float32),
            np.ascontiguousarray(maps[:states], np.float32),
            remainder.astype(np.float32),
            self._draws,
            (self._places + first) % _DRAWS,
            *_ranking(members),
            np.empty((members, len(remainder)), np.float32),
            sums,
        )
        crps, low, high = (sums[:, k].reshape(error.shape) for k in range(3))
        return crps, (low <= 0) & (high >= 0)


@functools.cache
def _ranking(count: int) -> tuple[Array, Array]:
    """Pairs (exchanges, 2) whose ordering sorts any `count` values; and weights (count, 4).

    The pairs are Batcher's merge exchange. The weights of a sorted error's size and value give
    the CRPS, and the last two the interval's ends.
    """
    rank, pairs = np.arange(count), [np.empty((0, 2), int)]
    powers = [2**k for k in reversed(range((count - 1).bit_length()))]
    for bit in powers:
        for gap, side in [(bit, 0), *((power - bit, bit) for power in powers if power > bit)]:
            lower = rank[(rank & bit == side) & (rank + gap < count)]
            pairs.append(np.column_stack([lower, lower + gap]))
    # The fair CRPS and Weibull's ranks leave no bias from the ensemble's finite size.
    spread = (2 * rank - count + 1) / (count * max(count - 1, 1))
    place = np.clip((1 - COVERAGE) / 2 * (count + 1) - 1, 0, count - 1)
    low = np.maximum(1 - np.abs(rank - place), 0)
    weights = np.column_stack([np.full(count, 1 / count), -spread, low, low[::-1]])
    return np.concatenate(pairs), weights.astype(np.float32)


@kernel
def _ranked_sums(
    departures: Array,
    error: Array,
    maps: Array,
    remainder: Array,
    draws: Array,
    places: Array,
    pairs: Array,
    weights: Array,
    work: Array,
    sums: Array,
) -> None:
    members, cells = work.shape
    for n in range(len(departures)):
        np.dot(departures[n], maps, work)
        for m in range(members):
            place = np.uint64(places[n, m])
            for c in range(cells):
                work[m, c] += error[n, c] + remainder[c] * draws[place + np.uint64(c)]
        # The exchanges don't depend on the values, so vector instructions sort many cells at once.
        for k in range(len(pairs)):
            i, j = np.uint64(pairs[k, 0]), np.uint64(pairs[k, 1])
            for c in range(cells):
                a, b = work[i, c], work[j, c]
                work[i, c] = a if a < b else b
                work[j, c] = b if a < b else a
        for m in range(members):
            size, value, low, high = weights[m, 0], weights[m, 1], weights[m, 2], weights[m, 3]
            for c in range(cells):
                sums[n, 0, c] += size * abs(work[m, c]) + value * work[m, c]
            if low > 0 or high > 0:
                for c in range(cells):
                    sums[n, 1, c] += low * work[m, c]
                    sums[n, 2, c] += high * work[m, c]
