"""Forecasts of samples that the forecasting equations were not fitted to."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.data.record import Record
from fieldfit.errors import DataError, ExtrapolationWarning
from fieldfit.excerpts import rows_held, sampled
from fieldfit.fitting import refit
from fieldfit.launch import Launch, history_needed
from fieldfit.methods.samples import Samples
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.results import Decoder, time_coordinate
from fieldfit.scoring import HeldOut
from fieldfit.targets import Target

_FORECASTS, _FEWEST_STEPS, _MOST_STEPS = 6, 6, 1000


@dataclass(frozen=True, eq=False)
class Trial:
    """A model, and a record whose samples from `unseen` on it was not fitted to.

    Values are anomalies if a season was removed. Without a `record`, the observed values are
    what the modes hold of them.
    """

    model: Model
    samples: Samples
    unseen: int
    record: Record | None

    @classmethod
    def after(cls, model: Model, data: Any) -> "Trial":
        """The part of `data` that follows the model's training data, with which it must begin."""
        record = model.encoding.record(data)
        count, own, most = model.training.count, model.samples, rows_held(model.encoding.width)
        if len(record) > most:  # The end of the training data, and an excerpt of the rest.
            run = min(int(own.run[-1]), len(record.clocks) - 1)
            tick = record.clocks[run].ticks(model.encoding.clock.times(own.tick[-1]))
            end = int(record.times.find(run, tick + 1))
            parts = [model.encoding.samples(record.rows(slice(max(0, end - len(own)), end)))]
            if end < len(record):
                parts.append(sampled(model.encoding, record.rows(slice(end, None))).samples)
            samples, count = Samples.joined(parts), len(parts[0])
        else:
            samples = model.encoding.samples(record)
        if count >= len(samples) or not np.allclose(
            samples.states[count - 1], own.states[-1], atol=0.1
        ):
            raise DataError(
                f"The data don't continue the {model.training.count:,} samples, up to "
                f"{model.training.last}, that the skill's last model was fitted to. "
                "Give the record that was validated."
            )
        return cls(model, samples, count, record)

    @classmethod
    def refitted(cls, model: Model, record: Record | None) -> "Trial":
        """The model's equations, fitted again without the last third of the samples."""
        samples = model.samples if record is None else sampled(model.encoding, record).samples
        unseen = 2 * len(samples) // 3
        earlier = samples.take(slice(unseen))
        dynamics = refit(model.method, earlier)
        return cls(replace(model, dynamics=dynamics, samples=earlier), samples, unseen, record)

    def errors(self) -> Array:
        """Shape (3, leads): the model's, persistence's and climatology's, as in a `Choice`."""
        if self.model.dynamics.stride > 1:
            raise DataError("The model skips samples, which only a validation can score.")
        later = self.samples.last(len(self.samples) - self.unseen)
        whole = Target.all_states(later, self.model.encoding.basis.lost_variance)
        runs = HeldOut(later, whole, None)
        own = runs.score([self.model.dynamics] * len(runs.folds))
        return np.stack([score.by_lead for score in (own, runs.persistence, runs.climatology)])

    def forecasts(self, horizon: int) -> "Forecasts":
        """Forecasts one after another through the longest unseen stretch; with inputs, one run."""
        model, samples = self.model, self.samples
        stride, needed = model.dynamics.stride, history_needed(model.dynamics, model.samples)
        spans = [range(max(s.start + needed, self.unseen) - 1, s.stop) for s in samples.stretches]
        span = max(spans, key=len)
        wanted = _MOST_STEPS if samples.input_count else max(horizon, stride, _FEWEST_STEPS)
        steps = min(wanted, _MOST_STEPS, len(span) - 1) // stride * stride
        if steps < 1:
            raise DataError("The held-out samples hold no stretch that is long enough to forecast.")
        count = 1 if samples.input_count else _FORECASTS
        return Forecasts(self, np.array(span[:-steps:steps][:count]), steps)


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A trial's forecasts of `steps` steps from each of the samples `starts`."""

    trial: Trial
    starts: Array
    steps: int

    @cached_property
    def rows(self) -> Array:
        """Shape (starts, leads): the samples that are forecast."""
        stride = self.trial.model.dynamics.stride
        return self.starts[:, None] + np.arange(stride, self.steps + 1, stride)

    @property
    def clock(self) -> Clock:
        """The time axis of the run."""
        source = self.trial.record or self.trial.model.encoding
        return source.clocks[self.trial.samples.run[self.starts[0]]]

    def states(self, members: int) -> Array:
        """Shape (starts, leads, members, states)."""
        model, samples = self.trial.model, self.trial.samples
        rows, basis = self.rows.ravel(), model.encoding.input_basis
        inputs = samples.inputs[rows]
        if samples.input_count:
            inputs = basis.decode(inputs) + self._shapes(rows) @ basis.climatology
        ticks = samples.tick[rows]
        launch = Launch(self.clock, samples, self.starts, ticks, inputs, ticks[-1])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExtrapolationWarning)
            return model.forecast_states(launch, self.steps, members, np.random.default_rng(0))[0]

    def predicted(
        self, states: Array, rows: Array, columns: slice, seed: int | None = None
    ) -> Array:
        """The values (..., columns) of `states` (..., states) at `rows` (...)."""
        encoding = self.trial.model.encoding
        shapes = None if encoding.season.removed else self._shapes(rows)
        return Decoder(encoding.basis, columns, seed)(states, shapes)

    def observed(self, rows: Array, columns: slice) -> Array:
        """The values (rows, columns) that came."""
        samples, record, encoding = self.trial.samples, self.trial.record, self.trial.model.encoding
        if record is None:
            return self.predicted(samples.states[rows], rows, columns)
        found = record.times.find(samples.run[rows], samples.tick[rows])
        values = np.asarray(record.outputs[:, columns][found], float)
        if encoding.season.removed:
            return values - self._shapes(rows) @ encoding.basis.climatology[:, columns]
        return values

    def times(self, rows: Array, dims: Any = "time") -> xr.Variable:
        """The stamps of `rows`."""
        return time_coordinate(self.clock, dims, self.trial.samples.tick[rows])

    def _shapes(self, rows: Array) -> Array:
        return self.trial.model.encoding.season.shapes(self.trial.samples.phase[rows])
