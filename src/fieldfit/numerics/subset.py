"""Which terms belong in a regression, from its moments alone."""

import math

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import kernel

# A Gram matrix can't resolve shares of a column's power that are smaller than this.
_RESOLUTION = 1e-13
_MOST_TO_PRUNE = 400
_SLIGHT = 1e-6


def select_terms(
    gram: Array,
    penalty: Array | float,
    count: float | None = None,
    start: Array | None = None,
    most: int | None = None,
) -> Array:
    """The terms that minimise the misfit plus a penalty for each, by drops, adds and swaps.

    Parameters
    ----------
    gram
        Shape (terms + 1, terms + 1): `Z.T @ Z` for Z = [terms, one target].
    penalty
        The price of a term, or of each; `log(count)` is the Bayesian information criterion's.
        A term whose price is negative is always kept.
    count
        The number of independent rows, which makes the misfit `count * log(residual squares)`.
        Leave it out if the residuals have unit variance: the misfit is then their sum of squares.
    start
        Shape (terms,): a mask to search from. The search also begins from no terms and, unless
        they are too many, from all.
    most
        The most terms to keep.

    Returns
    -------
    A mask of shape (terms,).
    """
    width = len(gram) - 1
    size = np.sqrt(np.diag(gram))
    size[size == 0] = 1.0
    unit, price = gram / np.outer(size, size), np.full(width, penalty, float)
    weight = float(size[-1] ** 2 if count is None else count)
    starts = [price < 0] + ([] if start is None else [start])
    if width <= min(_MOST_TO_PRUNE, (count or np.inf) - 2):
        starts.append(np.ones(width, bool))
    most = max(width if most is None else int(most), int(np.sum(price < 0)))
    found = [_descend(unit, price, weight, count is not None, mask, most) for mask in starts]
    return min(found, key=lambda pair: pair[0])[1]


def _descend(
    unit: Array, price: Array, weight: float, logarithmic: bool, start: Array, most: int
) -> tuple[float, Array]:
    """Take the best drop or add while one pays, and otherwise the best swap."""

    def misfit(share: Array) -> Array:
        share = np.maximum(share, _RESOLUTION)
        return weight * (np.log(share) if logarithmic else share)

    table, kept, moves = unit.copy(), np.zeros(len(price), bool), np.flatnonzero(start)
    pivots, cross = np.diag(table), table[-1]
    for _ in range(len(price) + 10):
        _settle(table, np.empty(len(table)), kept, moves, price, weight, logarithmic, most)
        inside, outside = np.flatnonzero(kept)[:, None], np.flatnonzero(~kept)
        link = table[np.maximum(inside, outside), np.minimum(inside, outside)]
        ratio = link / pivots[inside]
        freed = pivots[outside] - ratio * link
        gain = (cross[outside] - ratio * cross[inside]) ** 2
        gain /= np.where(freed > _RESOLUTION, freed, np.inf)
        after = cross[-1] - cross[inside] ** 2 / pivots[inside] - gain
        change = misfit(after) - misfit(cross[-1]) + price[outside] - price[inside]
        change[price[kept] < 0] = np.inf
        if change.min(initial=0) > -_SLIGHT:
            break
        dropped, added = np.unravel_index(change.argmin(), change.shape)
        moves = np.append(inside[dropped], outside[added])
    return float(misfit(cross[-1]) + price[kept].sum()), kept


@kernel
def _settle(
    table: Array,
    column: Array,
    kept: Array,
    moves: Array,
    price: Array,
    weight: float,
    logarithmic: bool,
    most: int,
) -> None:
    """Move the terms `moves` in or out, and then the best term while that pays.

    The kept block of `table` is minus the inverse of their Gram matrix, and the rest holds the
    regressions of the other columns on them and what those leave. Only its lower half is kept up.
    """
    width, count = len(kept), 0
    for term in range(width):
        count += kept[term]
    for step in range(len(moves) + 4 * width + 10):
        if step < len(moves):
            term = moves[step]
        else:
            term, least, left = -1, np.inf if count > most else -_SLIGHT, table[width, width]
            for k in range(width):
                if price[k] >= 0 if kept[k] else count < most and table[k, k] > _RESOLUTION:
                    after = left - table[width, k] * table[width, k] / table[k, k]
                    after = after if after > _RESOLUTION else _RESOLUTION
                    now = left if left > _RESOLUTION else _RESOLUTION
                    change = weight * (math.log(after / now) if logarithmic else after - now)
                    change += -price[k] if kept[k] else price[k]
                    if change < least:
                        term, least = k, change
            if term < 0:
                return
        pivot = table[term, term]
        if kept[term] or pivot > _RESOLUTION:
            for i in range(width + 1):
                column[i] = table[term, i] if i < term else table[i, term]
            for i in range(width + 1):
                factor = column[i] / pivot
                for j in range(np.uint64(i + 1)):
                    table[i, j] -= factor * column[j]
            for i in range(width + 1):
                table[term, i] = table[i, term] = column[i] / abs(pivot)
            table[term, term] = -1 / pivot
            count += -1 if kept[term] else 1
            kept[term] = not kept[term]
