"""Least squares for a Volterra series, past each run's unknown starting state and offset."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.interface import check_terms
from fieldfit.methods.samples import FOLDS, Samples
from fieldfit.methods.volterra_design import Experiment, Structure, series_terms
from fieldfit.methods.volterra_history import WINDOW, tolerance_of
from fieldfit.methods.volterra_series import VolterraSeries, inputs_before, series_values
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import term_values
from fieldfit.numerics.threads import unlocked_property

# Transients and offsets keep this share of their amplitude, which pins the constant term.
_KEPT = 1e-3
_NOISE_ROWS = 1200
_REDDEST = 0.9999


class _Piece(NamedTuple):
    """One segment's rows, and an orthonormal basis of the transients and offsets they may hold."""

    rows: Array
    block: Array
    vectors: Array
    nuisance: Array


def _cleared(moments: Moments, kept: int) -> Moments:
    """The moments of the first `kept` columns, less what the other columns explain."""
    if kept == len(moments.gram):
        return moments
    squares, axes = np.linalg.eigh(moments.gram[kept:, kept:])
    whitening = axes[:, squares > 1e-4] / np.sqrt(squares[squares > 1e-4])
    shared = whitening.T @ moments.gram[kept:, :kept]

    def factorise() -> Array:
        return _without(moments.root[:, :kept], moments.root[:, kept:] @ whitening)

    gram = moments.gram[:kept, :kept] - (1 - _KEPT**2) * shared.T @ shared
    return Moments(gram, moments.count, moments.width, factorise)


def _without(values: Array, basis: Array) -> Array:
    return values - basis @ ((1 - _KEPT) * (basis.T @ values))


class Regression:
    """The states on the terms of the filtered inputs, at all samples or at those in a `mask`."""

    def __init__(
        self, experiment: Experiment, structure: Structure, mask: Array | None = None
    ) -> None:
        self.experiment, self.structure, self.mask = experiment, structure, mask
        check_terms(structure.term_count)
        bank = structure.bank
        found = series_terms(structure.sizes, bank.direct, bank.powers, experiment.orders)
        self.terms, self._orders = found
        pieces = map(self._piece, range(len(experiment.segments)))
        self._pieces = [piece for piece in pieces if len(piece.rows)]
        self._sums: dict[int | None, Moments] = {}

    def _piece(self, number: int) -> _Piece:
        experiment, (bank, sizes, initial, offset) = self.experiment, self.structure
        rows, steps, inputs = experiment.segments[number]
        if experiment.samples.cut and experiment.samples.tick[rows.start]:
            initial = "unknown"
        used = np.ones(len(steps), bool) if self.mask is None else self.mask[rows].copy()
        if initial == "unknown":
            past = experiment.before(number, bank.settling(1e-2) + 1)
            # Only the linear part of a transient is cleared, so higher orders skip its beginning.
            skipped = min(len(inputs) // 10, WINDOW) * (len(sizes) > 1)
            if self.mask is None:  # Residuals, to be compared, need the same rows for all poles.
                skipped = min(skipped, bank.settling(1e-3))
            used &= steps >= max(skipped, bank.line - 1)
        else:
            past = inputs_before(initial, experiment.rest, inputs, 1)
        at, block = steps[used], experiment.samples.block[rows][used]
        # An offset for each block lets a long run drift. Without, only the first rows hold any.
        early = at if offset else at[: np.searchsorted(at, len(bank.impulse))]
        shapes = (block[: len(early), None] == np.unique(block if offset else [])).astype(float)
        if initial == "unknown":
            shapes = np.hstack([shapes, bank.transients(early)])
        squares, axes = np.linalg.eigh(shapes.T @ shapes)
        whitening = axes[:, squares > 1e-6] / np.sqrt(squares[squares > 1e-6])
        nuisance = np.zeros((len(at), whitening.shape[1]))
        nuisance[: len(early)] = shapes @ whitening
        vectors = bank.after(past, inputs).take(at, axis=0)
        return _Piece(rows.start + np.flatnonzero(used), block, vectors, nuisance)

    @unlocked_property
    def _parts(self) -> list[dict[int, Moments]]:
        """The moments of each piece in each block, with its nuisance among the targets."""
        found = []
        for rows, block, vectors, nuisance in self._pieces:
            targets = np.hstack([self.experiment.samples.states[rows], nuisance])
            edges = np.searchsorted(block, np.arange(FOLDS + 1))
            found.append(
                {
                    number: Moments.of(self.terms, vectors[start:stop], targets[start:stop])
                    for number, (start, stop) in enumerate(itertools.pairwise(edges))
                    if stop > start
                }
            )
        return found

    def by_segment(self, held_out: int | None) -> list[Moments]:
        """The moments of each segment, clear of its transients and offsets."""
        kept = len(self.terms) + self.experiment.samples.size
        groups = ([part for b, part in piece.items() if b != held_out] for piece in self._parts)
        return [_cleared(Moments.merged(group), kept) for group in groups if group]

    def moments(self, held_out: int | None) -> Moments:
        """Of all blocks but one, or with None of all."""
        if held_out not in self._sums:
            parts = self.by_segment(held_out)
            count = sum(part.count for part in parts)
            if count <= len(self.terms):
                raise DataError(
                    f"Too few samples: the series has {len(self.terms)} terms, and {count} samples "
                    "to fit them to. Give more data, or ask for a lower order or a smaller size."
                )
            self._sums[held_out] = Moments.merged(parts)
        return self._sums[held_out]

    @property
    def rows(self) -> Array:
        """The samples that are fitted."""
        return np.concatenate([piece.rows for piece in self._pieces])

    def residuals(self, ridge: float) -> Array:
        """Shape (rows, states): what a fit leaves. Quicker than `fit` for few rows and terms."""
        states = self.experiment.samples.states
        parts = [
            _without(np.hstack([term_values(self.terms, vectors), states[rows]]), nuisance)
            for rows, _, vectors, nuisance in self._pieces
        ]
        matrix, width = np.concatenate(parts), len(self.terms)
        moments = Moments.from_root(matrix, len(matrix), width)
        return matrix[:, width:] - matrix[:, :width] @ solve(moments, ridge * moments.power).T

    def held_out_error(self, ridge: tuple[float, ...]) -> float:
        """The squared error in each block of a fit to the others. No run is needed to know it."""
        total, whole = 0.0, self.moments(None)
        for block in {block for piece in self._parts for block in piece}:
            others = self.moments(block)
            fitted = solve(others, self._penalty(others, ridge))
            total += np.trace(
                whole.residual_covariance(fitted) * whole.count
                - others.residual_covariance(fitted) * others.count
            )
        return total

    def _penalty(self, moments: Moments, ridge: tuple[float, ...]) -> Array:
        orders = self._orders
        power = np.bincount(orders, moments.power) / np.bincount(orders).clip(1)
        return np.array([0.0, *ridge])[orders] * power[orders]

    def left(self, ridge: tuple[float, ...]) -> Array:
        """Shape (states,): the variances that a fit leaves, by generalised cross-validation."""
        moments = self.moments(None)
        left = moments.residual_covariance(solve(moments, self._penalty(moments, ridge)))
        return np.abs(np.diag(left)) / (1 - moments.width / moments.count) ** 2

    def fit(self, held_out: int | None, ridge: tuple[float, ...], size: int) -> VolterraSeries:
        """The series for the first `size` states, with a scale-free `ridge` for each order."""
        moments, bank = self.moments(held_out), self.structure.bank
        if held_out is None and self.experiment.samples.cut:
            of = partial(_piece_moments, self.structure, self.experiment.orders)
            moments = self.experiment.samples.moments(of, 0)
        penalty = self._penalty(moments, ridge)
        series = Expansion(
            self.terms, solve(moments, penalty)[:size], np.zeros(len(bank.variables))
        )

        states = self.experiment.samples.states[:, :size]
        # A fold's noise is judged from the first rows, which also hold the transient.
        most = None if held_out is None else max(_NOISE_ROWS // len(self._pieces), 200)
        errors, offsets, filters = [], [], []
        for rows, block, vectors, nuisance in self._pieces:
            some: Any = (
                np.arange(len(rows)) if held_out is None else np.flatnonzero(block != held_out)
            )
            if some.size:
                filters.append(vectors[some[:: 1 + len(some) // 500], bank.direct :])
                some = slice(None) if most is None else some[:most]
                left = states[rows[some]] - series_values(series, vectors[some])
                if self.structure.offset:
                    offsets += [left[block[some] == b].mean(axis=0) for b in np.unique(block[some])]
                shapes = nuisance[some]
                errors.append(
                    left - shapes @ np.linalg.lstsq(shapes.T @ shapes, shapes.T @ left, 1e-8)[0]
                )
        squares, axes = np.linalg.eigh(_mean_square(np.concatenate(filters)))
        dynamics = VolterraSeries(
            bank,
            series,
            *_red_noise(errors),
            self.experiment.rest,
            self.structure.initial,
            axes * np.sqrt(squares.clip(0)),
            float(np.linalg.norm(offsets) / len(offsets) ** 0.5) if offsets else None,
            float(np.linalg.norm(states) / len(states) ** 0.5),
        )
        if held_out is not None:
            return dynamics
        # No history is refused for a misfit that the training data have too, or that is slight.
        tolerance = max(dynamics.spread, tolerance_of(np.concatenate(errors)))
        information = moments.gram[: moments.width, : moments.width] + np.diag(
            penalty * moments.count
        )
        return replace(dynamics, tolerance=float(tolerance), information=information)


def _piece_moments(structure: Structure, orders: tuple[int, ...], piece: Samples) -> Moments | None:
    """The filters start afresh in each piece of a long record, as they do in each run."""
    parts = Regression(Experiment(piece, orders), structure).by_segment(None)
    return Moments.merged(parts) if parts else None


def _red_noise(errors: list[Array]) -> tuple[Noise, Array]:
    """The kicks and the one-step correlations that mimic stretches of `errors` (rows, states)."""
    covariance = _mean_square(np.concatenate(errors))
    redness = np.full(len(covariance), _REDDEST)
    # Smooth errors are correlated over one step, yet may turn within ten: look until they fade.
    for lag in (1, 4, 16, 64):
        changes = np.concatenate([part[lag:] - part[:-lag] for part in errors])
        jumps = np.einsum("ij,ij->j", changes, changes) / max(len(changes), 1)
        kept = np.clip(1 - jumps / (2 * np.diag(covariance) + 1e-300), 0.1 * (lag > 1), 1)
        redness = np.where(redness**lag > 0.4, np.minimum(redness, kept ** (1 / lag)), redness)
    gain = np.sqrt(1 - redness**2)
    return Noise((covariance * np.outer(gain, gain))[None]), redness


def _mean_square(rows: Array) -> Array:
    return rows.T @ rows / len(rows)
