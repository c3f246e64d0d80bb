"""Which terms belong in a regression, from its moments alone."""

from collections.abc import Callable

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array

# A Gram matrix can't resolve shares of a column's power that are smaller than this.
_RESOLUTION = 1e-13
_MOST_TO_PRUNE = 400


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
    unit, price = gram / np.outer(size, size), np.broadcast_to(penalty, width)

    def misfit(share: Array) -> Array:
        share = np.maximum(share, _RESOLUTION)
        return share * size[-1] ** 2 if count is None else count * np.log(share)

    starts = [price < 0] + ([] if start is None else [start])
    if width <= min(_MOST_TO_PRUNE, (count or np.inf) - 2):
        starts.append(np.ones(width, bool))
    most = max(width if most is None else most, int(np.sum(price < 0)))
    found = [_descend(unit, price, misfit, mask, most) for mask in starts]
    return min(found, key=lambda pair: pair[0])[1]


def _descend(
    unit: Array, price: Array, misfit: Callable[[Array], Array], start: Array, most: int
) -> tuple[float, Array]:
    """Take the best drop or add while one pays, and otherwise the best swap."""
    table, kept = np.array(unit, order="F"), np.zeros(len(price), bool)
    for term in np.flatnonzero(start).tolist():
        if table[term, term] > _RESOLUTION:
            _sweep(table, kept, term)
    for _ in range(4 * len(price) + 10):
        pivots, cross, left = np.diag(table)[:-1], table[:-1, -1], table[-1, -1]
        usable = kept | (pivots > _RESOLUTION)
        after = left - cross**2 / np.where(usable, pivots, np.inf)
        now = misfit(left)
        change = np.where(usable, misfit(after) - now + np.where(kept, -price, price), np.inf)
        change[kept & (price < 0)] = np.inf
        if kept.sum() >= most:
            change[~kept] = np.inf
        if kept.sum() > most or change.min(initial=0) < -1e-6:
            _sweep(table, kept, int(change.argmin()))
            continue
        inside, outside = np.flatnonzero(kept), np.flatnonzero(~kept)
        link = table[np.ix_(inside, outside)]
        ratio = link / pivots[inside, None]
        freed = pivots[outside] - ratio * link
        gain = (cross[outside] - ratio * cross[inside, None]) ** 2
        gain /= np.where(freed > _RESOLUTION, freed, np.inf)
        change = misfit(after[inside, None] - gain) - now + price[outside] - price[inside, None]
        change[price[inside] < 0] = np.inf
        if change.min(initial=0) > -1e-6:
            break
        dropped, added = np.unravel_index(change.argmin(), change.shape)
        _sweep(table, kept, int(inside[dropped]))
        _sweep(table, kept, int(outside[added]))
    return float(misfit(table[-1, -1]) + price[kept].sum()), kept


def _sweep(table: Array, kept: Array, term: int) -> None:
    """Move a term in or out. The kept block of `table` is minus the inverse of their Gram matrix,
    and the rest holds the regressions of the other columns on them and what those leave."""
    column, pivot = table[:, term].copy(), table[term, term]
    scipy.linalg.blas.dger(-1 / pivot, column, column, a=table, overwrite_a=True)
    table[:, term] = table[term] = column / abs(pivot)
    table[term, term] = -1 / pivot
    kept[term] = not kept[term]
