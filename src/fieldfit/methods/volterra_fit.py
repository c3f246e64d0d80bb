"""Least squares for a Volterra series, past each run's unknown starting state and offset."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.interface import check_terms
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_series import RECENT, WINDOW, Segment, VolterraSeries, segments
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.filters import FilterBank
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import Terms, monomials, term_values

# Transients and offsets keep this share of their amplitude, which pins the constant term.
_KEPT = 1e-3
# A power of an input is determined if lower powers leave this share of it unexplained.
_DETERMINED = 2e-3
HIGHEST_ORDER = 5
_NOISE_ROWS = 3000
_REDDEST = 0.9999


class Structure(NamedTuple):
    """All that fixes a regression. `sizes` holds the number of filters in each order's terms."""

    bank: FilterBank
    sizes: tuple[int, ...]
    initial: str
    offset: bool

    @property
    def widths(self) -> list[int]:
        """The number of variables in each order's terms."""
        return [self.bank.direct + size * self.bank.inputs for size in self.sizes]

    @property
    def term_count(self) -> int:
        """The number of terms, at most."""
        return 1 + sum(math.comb(width + k, k + 1) for k, width in enumerate(self.widths))


@dataclass(frozen=True, eq=False)
class Experiment:
    """The samples, and what their inputs are able to show."""

    samples: Samples

    @cached_property
    def segments(self) -> list[Segment]:
        """The parts through which the filters run on."""
        return segments(self.samples)

    @property
    def rest(self) -> Array:
        """The scaled inputs where the user's are zero."""
        return self.samples.zero[self.samples.size :]

    @cached_property
    def length(self) -> int:
        """The number of steps in a typical segment."""
        lengths = np.sort([len(segment.inputs) for segment in self.segments])
        return int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])

    @cached_property
    def changes(self) -> int:
        """The most times that the inputs change within one segment."""
        return max(int(np.diff(s.inputs, axis=0).any(axis=1).sum()) for s in self.segments)

    @cached_property
    def orders(self) -> list[int]:
        """For each input, the highest power that its levels determine: n levels give n - 1."""
        found = []
        for column in self.samples.inputs.T:
            levels, counts = np.unique(column.round(2), return_counts=True)
            powers = np.vander(levels, HIGHEST_ORDER + 1, increasing=True) * counts[:, None] ** 0.5
            left = np.diag(np.linalg.qr(powers, mode="r")) ** 2
            determined = left > _DETERMINED * np.sum(powers**2, axis=0)[: len(left)]
            found.append(int(np.cumprod(determined[1:]).sum()))
        return found

    def terms(self, structure: Structure) -> Terms:
        """The series' terms, without powers that only some of the inputs determine."""
        check_terms(structure.term_count)
        count, terms = self.samples.input_count, monomials(0, 0)
        for order, width in enumerate(structure.widths, 1):
            some = monomials(width, order, order)
            for number, most in enumerate(self.orders if order > 1 and count > 1 else ()):
                if most < order <= max(self.orders):
                    some = tuple(t for t in some if sum(v % count == number for v in t) <= most)
            terms += some
        return terms

    def thinned(self, count: int) -> Array | None:
        """A mask of about `count` samples, in pairs. Regular steps could alias with the inputs."""
        total = len(self.samples)
        if count >= total:
            return None
        return np.repeat(np.random.default_rng(0).random(total // 2 + 1) < count / total, 2)[:total]


class _Piece(NamedTuple):
    """The rows of one segment in one block, and an orthonormal basis of what they can't tell."""

    block: int
    rows: Array
    vectors: Array
    nuisance: Array

    def cleared(self, values: Array) -> Array:
        return values - (1 - _KEPT) * self.nuisance @ (self.nuisance.T @ values)


class Regression:
    """The states on the terms of the filtered inputs, at all samples or at those in a `mask`."""

    def __init__(
        self, experiment: Experiment, structure: Structure, mask: Array | None = None
    ) -> None:
        self.experiment, self.structure, self.mask = experiment, structure, mask
        self.terms = experiment.terms(structure)
        self._pieces = [piece for segment in experiment.segments for piece in self._cut(segment)]
        self._sums: dict[int | None, Moments] = {}

    def _cut(self, segment: Segment) -> list[_Piece]:
        (bank, sizes, initial, offset), (rows, steps, inputs) = self.structure, segment
        level = self.experiment.rest if initial == "rest" else inputs[0]
        used = np.ones(len(steps), bool) if self.mask is None else self.mask[rows].copy()
        if initial == "unknown":
            level = inputs[: bank.settling(0.3) + 1].mean(axis=0)
            # Only the linear part of a transient is cleared, so higher orders skip its beginning.
            skipped = min(bank.settling(1e-3), len(inputs) // 10, WINDOW) * (len(sizes) > 1)
            if self.mask is not None:
                # Residuals can be compared only if the rows don't depend on the poles.
                skipped = min(len(inputs) // 10, WINDOW) * (len(sizes) > 1)
            used &= steps >= skipped
        vectors, block = bank.after(level, inputs), self.experiment.samples.block[rows]
        pieces = []
        for number in range(block[0], block[-1] + 1):
            some = np.flatnonzero(used & (block == number))
            if not some.size:
                continue
            at, nuisance = steps[some], np.ones((len(some), int(offset)))
            if initial == "unknown" and at[0] < bank.settling(1e-3):
                impulse = bank.impulse
                nuisance = np.hstack([nuisance, impulse[at.clip(max=len(impulse) - 1)]])
            if nuisance.size:
                basis, strengths, _ = np.linalg.svd(nuisance, full_matrices=False)
                nuisance = basis[:, strengths > 1e-3]
            pieces.append(_Piece(number, rows.start + some, vectors[at], nuisance))
        return pieces

    def _moments(self, piece: _Piece) -> Moments:
        states = self.experiment.samples.states[piece.rows]
        whole = Moments.of(self.terms, piece.vectors, np.hstack([states, piece.nuisance]))
        if not piece.nuisance.size:
            return whole
        kept = whole.width + states.shape[1]
        shared = whole.gram[kept:, :kept]

        def factorise() -> Array:
            return piece._replace(nuisance=whole.root[:, kept:]).cleared(whole.root[:, :kept])

        gram = whole.gram[:kept, :kept] - (1 - _KEPT**2) * shared.T @ shared
        return Moments(gram, whole.count, whole.width, factorise)

    @cached_property
    def _by_block(self) -> dict[int, Moments]:
        groups = itertools.groupby(self._pieces, lambda piece: piece.block)
        return {block: Moments.merged([*map(self._moments, group)]) for block, group in groups}

    def moments(self, held_out: int | None) -> Moments:
        """Of all blocks but one, or with None of all."""
        if held_out not in self._sums:
            parts = [part for block, part in self._by_block.items() if block != held_out]
            count = sum(part.count for part in parts)
            if count <= len(self.terms):
                raise DataError(
                    f"Too few samples: the series has {len(self.terms)} terms, and {count} samples "
                    "to fit them to. Give more data, or ask for a lower order or a smaller size."
                )
            self._sums[held_out] = Moments.merged(parts)
        return self._sums[held_out]

    def residuals(self, ridge: float) -> Array:
        """Shape (rows, states): what a fit leaves. Quicker than `fit` for few rows and terms."""
        states = self.experiment.samples.states
        parts = [
            piece.cleared(np.hstack([term_values(self.terms, piece.vectors), states[piece.rows]]))
            for piece in self._pieces
        ]
        matrix, width = np.concatenate(parts), len(self.terms)
        moments = Moments.from_root(matrix, len(matrix), width)
        return matrix[:, width:] - matrix[:, :width] @ solve(moments, ridge * moments.power).T

    def _penalty(self, moments: Moments, ridge: tuple[float, ...]) -> Array:
        orders = np.array([len(term) for term in self.terms])
        power = np.bincount(orders, moments.power) / np.bincount(orders).clip(1)
        return np.array([0.0, *ridge])[orders] * power[orders]

    def guide(self, ridge: tuple[float, ...]) -> float:
        """Generalised cross-validation's guess at the error, for a series that is not a candidate."""
        moments = self.moments(None)
        left = moments.residual_covariance(solve(moments, self._penalty(moments, ridge)))
        return float(np.sqrt(abs(np.trace(left))) / (1 - moments.width / moments.count))

    def fit(self, held_out: int | None, ridge: tuple[float, ...], size: int) -> VolterraSeries:
        """The series for the first `size` states, with a scale-free `ridge` for each order."""
        moments, bank = self.moments(held_out), self.structure.bank
        penalty = self._penalty(moments, ridge)
        series = Expansion(
            self.terms, solve(moments, penalty)[:size], np.zeros(len(bank.variables))
        )

        states = self.experiment.samples.states[:, :size]
        pieces = [piece for piece in self._pieces if piece.block != held_out]
        errors, offsets, filters = [], [], []
        for piece in pieces:
            # The first rows hold the transient, and are enough to show the noise.
            most = max(_NOISE_ROWS // len(pieces), 50) if len(piece.rows) > 2000 else None
            left = states[piece.rows[:most]] - series(piece.vectors[:most])
            offsets.append(left.mean(axis=0))
            nuisance = piece.nuisance[:most]
            errors.append(left - nuisance @ np.linalg.lstsq(nuisance, left)[0])
            filters.append(piece.vectors[:: 1 + len(piece.rows) // 500, bank.direct :])
        squares, axes = np.linalg.eigh(_mean_square(np.concatenate(filters)))
        dynamics = VolterraSeries(
            bank,
            series,
            *red_noise(errors),
            self.experiment.rest,
            self.structure.initial,
            axes * np.sqrt(squares.clip(0)),
            float(np.linalg.norm(offsets) / len(offsets) ** 0.5) if self.structure.offset else None,
        )
        if held_out is not None:
            return dynamics
        # No history is refused for a misfit that the training data have too, or that is slight.
        sizes = np.linalg.norm(np.concatenate(errors), axis=1)
        worst = np.median(np.resize(sizes, (-(-len(sizes) // RECENT), RECENT)), axis=1).max()
        spread = np.sqrt(np.mean(states**2) * size)
        tolerance = max(0.5 * spread, 3 * worst, 6 * np.sqrt(np.mean(sizes**2)))
        information = moments.gram[: moments.width, : moments.width] + np.diag(
            penalty * moments.count
        )
        return replace(dynamics, tolerance=float(tolerance), information=information)


def red_noise(errors: list[Array]) -> tuple[Noise, Array]:
    """The kicks and the lag-one correlations of stretches of `errors` (rows, states)."""
    covariance = _mean_square(np.concatenate(errors))
    changes = np.concatenate([np.diff(part, axis=0) for part in errors])
    jumps = np.sum(changes**2, axis=0) / max(len(changes), 1)
    redness = np.clip(1 - jumps / (2 * np.diag(covariance) + 1e-300), 0, _REDDEST)
    gain = np.sqrt(1 - redness**2)
    return Noise((covariance * np.outer(gain, gain))[None]), redness


def _mean_square(rows: Array) -> Array:
    return rows.T @ rows / len(rows)
