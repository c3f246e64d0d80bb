"""Forecasts from many starts in held-out data, compared with the anomalies that came."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fieldfit import progress
from fieldfit.data.record import Record
from fieldfit.errors import DataError, ExtrapolationWarning
from fieldfit.launch import Launch
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array, evenly
from fieldfit.results import Decoder
from fieldfit.space.climatology import Anomalies
from fieldfit.validation.scores import STATISTICS, statistics

_FEWEST_STARTS, _MOST_STARTS = 24, 400
# The ensemble values that a hindcast may make in all, and at one time.
_VALUES, _BATCH_VALUES = 2**27, 2**22


@dataclass(frozen=True, eq=False)
class Series:
    """What scores are given for: pooled cells, or the mean over a region.

    Attributes
    ----------
    names
        The pooled series, and last the region if there is one.
    pooling
        Shape (cells, pooled series): each cell's weight in each.
    shares
        Shape (cells,): the weights of the region's mean, or None.
    """

    names: tuple[str, ...]
    pooling: Array
    shares: Array | None


@dataclass(frozen=True, eq=False)
class Sums:
    """One forecaster's `STATISTICS`, on the first axis.

    `by_start` has the shape (statistics, starts, leads, series), and `by_cell` the shape
    (statistics, leads, cells).
    """

    by_start: Array
    by_cell: Array


class Hindcast:
    """The starts of one fold, and the truth that follows them."""

    def __init__(
        self, model: Model, record: Record, test: slice, leads: Array, members: int
    ) -> None:
        """`record` holds all the data, and `test` the rows to forecast."""
        self._encoding, self._leads, self._members = model.encoding, leads, members
        self._record = record = record.rows(slice(test.stop))
        self._samples = samples = model.encoding.samples(record)
        # Times on one axis, on which no forecast reaches from a run into the next.
        steps = int(leads[-1])
        span = record.tick.max() + steps + 1
        rows = record.run * span + record.tick
        self._times = times = samples.run * span + samples.tick
        self._row = np.searchsorted(rows, times)

        def ahead(known: Array) -> Array:
            return np.diff(np.searchsorted(known, [times, times + steps], "right"), axis=0)[0]

        warmup = max(model.dynamics.window, model.samples.warmup if samples.input_count else 1)
        last = times[np.searchsorted(samples.run, samples.run, "right") - 1]
        usable = (samples.age >= warmup - 1) & (self._row + 1 >= test.start)
        # A forecast may cross a gap in the outputs, but it needs all its inputs.
        usable &= (times + steps <= last) & (ahead(times) > 0)
        if samples.input_count:
            usable &= ahead(rows[np.isfinite(record.inputs).all(axis=1)]) == steps
        at = np.flatnonzero(usable)
        if not at.size:
            raise DataError(
                f"The {test.stop - test.start} held-out samples hold no stretch of {steps} steps "
                "to forecast. Give a shorter horizon, an earlier split or fewer folds."
            )
        basis = model.encoding.basis
        self._cost = max(members, 1) * max(len(leads) * basis.weights.size, steps * basis.size)
        count = int(np.clip(_VALUES // self._cost, _FEWEST_STARTS, _MOST_STARTS))
        self._at = at[evenly(len(at), count)]

    @property
    def rows(self) -> Array:
        """Shape (starts,): the record's rows at which forecasts start."""
        return self._row[self._at]

    @property
    def months(self) -> Array | None:
        """Shape (starts,): the month of each start, if the record is dated."""
        clocks, samples = self._record.clocks, self._samples
        if not clocks[0].dated:
            return None
        return np.array([clocks[samples.run[k]].months(samples.tick[k]) for k in self._at])

    def score(self, model: Model | None, series: Series, rng: np.random.Generator) -> Sums:
        """The statistics of a model with this fold's encoding, or with None of persistence."""
        if model is not None and isinstance(model.dynamics, VolterraSeries):
            # A history that it would refuse is a misfit to be measured.
            model = replace(model, dynamics=replace(model.dynamics, tolerance=None))
        cells, by_start = len(series.pooling), []
        by_cell = np.zeros((len(STATISTICS), len(self._leads), cells))
        for at in self._batches():
            progress.advance("Hindcasts", int(np.searchsorted(self._at, at[0])), len(self._at))
            truth = self._observed(self._times[at, None] + self._leads)
            if model is None:
                forecast, ensemble = np.nan_to_num(self._observed(self._times[at, None])), None
            else:
                forecast, ensemble = self._forecast(model, at, rng)
            found = statistics(forecast, ensemble, truth)
            by_cell += found.sum(axis=1)
            pooled = [found @ series.pooling]
            if series.shares is not None:
                inside = np.flatnonzero(series.shares)
                shares = series.shares[inside, None]
                mean = None if ensemble is None else ensemble[..., inside] @ shares
                seen = ~np.isnan(truth[..., inside])
                with np.errstate(invalid="ignore"):
                    actual = np.nan_to_num(truth[..., inside]) @ shares / (seen @ shares)
                pooled.append(statistics(forecast[..., inside] @ shares, mean, actual))
            by_start.append(np.concatenate(pooled, axis=-1))
        return Sums(np.concatenate(by_start, axis=1), by_cell)

    def _batches(self) -> Iterator[Array]:
        size = max(1, _BATCH_VALUES // self._cost)
        run = self._samples.run[self._at]
        for at in np.split(self._at, np.flatnonzero(np.diff(run)) + 1):
            yield from (at[start : start + size] for start in range(0, len(at), size))

    def _observed(self, times: Array) -> Array:
        """The anomalies (*times.shape, cells) from the training climate; NaN in gaps."""
        positions = np.searchsorted(self._times, times)
        wanted, inverse = np.unique(positions, return_inverse=True)
        basis, shapes = (
            self._encoding.basis,
            self._encoding.season.shapes(self._samples.phase[wanted]),
        )
        anomalies = Anomalies(shapes, basis.climatology, np.ones(basis.weights.size))
        values = np.asarray(self._record.outputs[self._row[wanted]])
        found = anomalies(values, slice(None), slice(None), keep_missing=True)[inverse]
        found[self._times[positions] != times] = np.nan
        return found

    def _forecast(
        self, model: Model, at: Array, rng: np.random.Generator
    ) -> tuple[Array, Array | None]:
        """Anomalies without noise (starts, leads, cells), and (starts, leads, members, cells)."""
        samples: Samples = self._samples
        own = self._record.run == samples.run[at[0]]
        clock = self._record.clocks[samples.run[at[0]]]
        ticks = self._record.tick[own]
        launch = Launch(clock, samples, at, ticks, self._record.inputs[own], ticks[-1])

        def anomalies(members: int) -> Array:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ExtrapolationWarning)
                states = model.forecast_states(launch, int(self._leads[-1]), members, rng)[0]
            seed = int(rng.integers(2**63)) if members else None
            decoder = Decoder(model.encoding.basis, slice(0, None), seed)
            return decoder(states[:, self._leads // model.dynamics.stride - 1], None)

        return anomalies(0)[:, :, 0], anomalies(self._members) if self._members else None
