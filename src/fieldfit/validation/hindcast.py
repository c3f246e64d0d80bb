"""Forecasts from many starts in held-out data, compared with the anomalies that came."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fieldfit import progress
from fieldfit.data.record import Record
from fieldfit.errors import DataError, DivergenceError, ExtrapolationWarning
from fieldfit.excerpts import rows_held, sampled
from fieldfit.launch import Launch, history_needed
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array, evenly
from fieldfit.numerics.threads import parallel_map
from fieldfit.space.basis import Basis
from fieldfit.space.climatology import Anomalies
from fieldfit.validation.ensembles import BLOCK, Ensembles
from fieldfit.validation.scores import STATISTICS, statistics

_FEWEST_STARTS, _MOST_STARTS = 24, 400
# The ensemble values that a hindcast may make in all, and the values that it holds at one time.
_VALUES, _BATCH_VALUES = 2**27, 2**23
_TASKS = 16

# States without noise (starts, leads, states), and the ensembles about them.
Forecast = tuple[Array, Ensembles | None]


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
    """The forecasters' `STATISTICS`, on the first axis.

    `by_start` has the shape (statistics, starts, forecasters, leads, series), and `by_cell` the
    shape (statistics, forecasters, leads, cells).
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
        steps, self._record = int(leads[-1]), record
        # Of a long record, only an excerpt of the test and what just precedes it is read.
        most = rows_held(model.encoding.width)
        first = 0 if test.stop <= most else max(0, test.start - most // 8)
        record = record.rows(slice(first, test.stop))
        rows, self._samples, _ = sampled(model.encoding, record)
        samples, record = self._samples, record.ranges(rows)
        self._row = self._record.times.find(samples.run, samples.tick)
        self._driving = record.times, np.asarray(record.inputs, float)
        # Times on one axis, on which no forecast reaches from a run into the next.
        span = record.times.tick.max() + steps + 1
        self._times = times = samples.run * span + samples.tick

        def ahead(known: Array) -> Array:
            return np.diff(np.searchsorted(known, [times, times + steps], "right"), axis=0)[0]

        warmup = history_needed(model.dynamics, model.samples)
        last = times[np.searchsorted(samples.run, samples.run, "right") - 1]
        usable = (samples.age >= warmup - 1) & (self._row + 1 >= test.start)
        # A forecast may cross a gap in the outputs, but it needs all its inputs.
        usable &= (times + steps <= last) & (ahead(times) > 0)
        if samples.input_count:
            driven = np.isfinite(self._driving[1]).all(axis=1)
            usable &= ahead((record.times.run * span + record.times.tick)[driven]) == steps
        at = np.flatnonzero(usable)
        if not at.size:
            raise DataError(
                f"The {test.stop - test.start} held-out samples hold no stretch of {steps} steps "
                "to forecast. Give a shorter horizon, an earlier split or fewer folds."
            )
        basis = model.encoding.basis
        fields, states = len(leads) * basis.weights.size, max(members, 1) * steps * basis.size
        cost = max(max(members, 1) * fields, states)
        count = int(np.clip(_VALUES // cost, _FEWEST_STARTS, _MOST_STARTS))
        self._batch_size = max(1, _BATCH_VALUES // max(fields, states))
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

    def score(
        self, model: Model, references: Sequence[Model | None], series: Series, rng: Generator
    ) -> Sums:
        """The statistics of the model, persistence and references with the same encoding.

        They are all 0 for a reference that is None or that can't be run.
        """
        if isinstance(model.dynamics, VolterraSeries):
            # A history that it would refuse is a misfit to be measured.
            model = replace(model, dynamics=replace(model.dynamics, tolerance=None))
        running = {0: model} | {k: each for k, each in enumerate(references, 2) if each is not None}
        shape = len(STATISTICS), 2 + len(references), len(self._leads)
        by_cell, by_start = np.zeros((*shape, len(series.pooling))), []
        for at in self._batches():
            progress.advance("Hindcasts", int(np.searchsorted(self._at, at[0])), len(self._at))
            forecasts = {}
            for k, each in list(running.items()):
                try:
                    forecasts[k] = self._forecast(each, at, rng)
                except (DataError, DivergenceError):
                    if each is model:
                        raise
                    del running[k]
            observed = self._observed(self._times[at, None] + np.append(0, self._leads))
            by_start.append(_compare(forecasts, observed, self._encoding.basis, series, by_cell))
        sums = Sums(np.concatenate(by_start, axis=1), by_cell)
        failed = [k for k in range(2, shape[1]) if k not in running]
        sums.by_start[:, :, failed] = sums.by_cell[:, failed] = 0
        return sums

    def _batches(self) -> Iterator[Array]:
        size = self._batch_size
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

    def _forecast(self, model: Model, at: Array, rng: Generator) -> Forecast:
        samples: Samples = self._samples
        (times, inputs), run = self._driving, samples.run[at[0]]
        own = slice(*times.find(run + np.arange(2), 0))
        ticks = times.tick[own]
        launch = Launch(self._record.clocks[run], samples, at, ticks, inputs[own], ticks[-1])

        def states(members: int) -> Array:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ExtrapolationWarning)
                found = model.forecast_states(launch, int(self._leads[-1]), members, rng)[0]
            return found[:, self._leads // model.dynamics.stride - 1]

        central = states(0)
        if not self._members:
            return central[:, :, 0], None
        departures = states(self._members)
        departures[..., : central.shape[-1]] -= central
        return central[:, :, 0], Ensembles(departures, rng)


def _compare(
    forecasts: dict[int, Forecast], observed: Array, basis: Basis, series: Series, by_cell: Array
) -> Array:
    """Add some starts to `Sums.by_cell`, and return their `Sums.by_start`.

    `observed` (starts, 1 + leads, cells) begins at the start. Forecaster 1 is persistence.
    """

    def each(
        start: Array, truth: Array, maps: Array, noise: Array, first: int
    ) -> Iterator[tuple[int, Array]]:
        truth = np.ascontiguousarray(truth)
        yield 1, statistics(start, truth, None)
        for k, (states, ensembles) in forecasts.items():
            forecast = np.tensordot(states, maps[: states.shape[-1]], 1)
            scored = ensembles.score(forecast - truth, maps, noise, first) if ensembles else None
            yield k, statistics(forecast, truth, scored)

    def pool(firsts: range) -> Array:
        pooled = np.zeros((len(STATISTICS), len(truth), *by_cell.shape[1:3], len(series.names)))
        for first in firsts:
            cells = slice(first, first + BLOCK)
            parts = start[..., cells], truth[..., cells], maps[:, cells], basis.remainder[cells]
            for k, found in each(*parts, first):
                by_cell[:, k, :, cells] += found.sum(axis=1)
                pooled[:, :, k, :, : series.pooling.shape[1]] += found @ series.pooling[cells]
        return pooled

    start, truth, maps = np.nan_to_num(observed[:, :1]), observed[:, 1:], basis.maps
    firsts = range(0, len(series.pooling), BLOCK)
    tasks = [firsts[k::_TASKS] for k in range(min(_TASKS, len(firsts)))]
    by_start = np.sum(parallel_map(pool, tasks), axis=0)
    if series.shares is not None:
        # The region's mean is one more cell.
        inside = np.flatnonzero(series.shares)
        shares, truth = series.shares[inside, None], truth[..., inside]
        with np.errstate(invalid="ignore"):
            actual = np.nan_to_num(truth) @ shares / (~np.isnan(truth) @ shares)
        noise = np.sqrt(basis.remainder[inside] ** 2 @ shares**2)
        mean = start[..., inside] @ shares, actual, maps[:, inside] @ shares, noise
        for k, found in each(*mean, 0):
            by_start[:, :, k, :, -1:] = found
    return by_start
