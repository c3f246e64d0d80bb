"""Where runs start in a history, and the inputs that drive them from there."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.data.layout import Layout
from fieldfit.data.read import as_array, as_runs
from fieldfit.data.record import Record
from fieldfit.encoding import Encoding
from fieldfit.errors import DataError, ExtrapolationWarning
from fieldfit.excerpts import rows_held, sampled
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import Dynamics
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array

# Without filters of inputs, no dynamics look further back than this beyond their window.
LOOKBACK = 256


@dataclass(frozen=True, eq=False)
class Launch:
    """One run of history, with the samples `at` which to start.

    Attributes
    ----------
    clock, samples
        The history's time axis, and its complete samples.
    at
        Shape (starts,): positions in `samples`.
    input_ticks, inputs
        The times (rows,) at which inputs are known or missing, and their values as given.
    end
        The time of the history's last row, which may lack outputs.
    """

    clock: Clock
    samples: Samples
    at: Array
    input_ticks: Array
    inputs: Array
    end: int

    @property
    def ticks(self) -> Array:
        """Shape (starts,): the times of the starts."""
        return self.samples.tick[self.at]

    def drive(self, encoding: Encoding, ticks: Array, phase: Array) -> Array:
        """The scaled inputs (starts, steps, inputs) at `ticks` (starts, steps)."""
        count = encoding.input_layout.cells
        if not count:
            return np.empty((*ticks.shape, 0))
        known = self.input_ticks
        has_gaps = known[-1] - known[0] >= len(known)
        rows = np.searchsorted(known, ticks) if has_gaps else ticks - known[0]
        values, absent = (
            self.inputs.take(rows, 0, mode="clip"),
            known.take(rows, mode="clip") != ticks,
        )
        if absent.any() or not np.isfinite(values.sum()):
            unknown = absent | ~np.isfinite(values).all(axis=2)
            raise DataError(
                f"The run needs {', '.join(encoding.input_layout.columns)} at "
                f"{self.clock.times(ticks[unknown][0])}, and neither the history nor the inputs "
                "give a value there. Give `inputs` (--inputs) for every step to come."
            )
        return encoding.scaled_inputs(values.reshape(-1, count), phase.ravel()).reshape(
            values.shape
        )


def launches(
    encoding: Encoding, dynamics: Dynamics, history: Any, starts: Any, inputs: Any, steps: int = 0
) -> list[Launch]:
    """One launch for each run of `history`, at the times `starts` or its last complete sample.

    Only so much of a long history is read as the starts, and `steps` after each, can need.
    """
    whole, window = encoding.record(history), dynamics.window
    filters = encoding.input_layout.cells and not isinstance(dynamics, DelayMap | Flow)
    back = rows_held(encoding.width) if filters else window + LOOKBACK
    edges = whole.times.find(np.arange(len(whole.clocks) + 1), 0)
    found = []
    for number, clock in enumerate(whole.clocks):
        record = whole.rows(slice(edges[number], edges[number + 1]))
        wanted = None if starts is None else np.ravel(clock.ticks(starts))
        samples = _samples(encoding, record, back, wanted)
        at = _positions(samples, clock, window, wanted)
        rows = np.append(record.times.find(number, samples.tick[at]), len(record) - 1)
        ahead = _around(record, rows, 0, len(record) if starts is None else steps)
        ticks = ahead.times.tick
        known = _continued(encoding, clock, ticks, np.asarray(ahead.inputs, float), inputs)
        found.append(Launch(clock, samples, at, *known, int(ticks[-1])))
    return found


def launch_after(
    encoding: Encoding, window: int, samples: Samples, inputs: Any, trailing: Array | None = None
) -> Launch:
    """The launch at the last training sample, after which the record held `trailing` inputs."""
    clock = encoding.clocks[samples.run[-1]]
    at = _positions(samples, clock, window, None)
    values = np.full((1, samples.input_count), np.nan)
    values = values if trailing is None else np.concatenate([values, trailing])
    ticks = samples.tick[-1] + np.arange(len(values))
    return Launch(
        clock, samples, at, *_continued(encoding, clock, ticks, values, inputs), ticks[-1]
    )


def history_needed(dynamics: Dynamics, samples: Samples) -> int:
    """How many samples in a row a run starts from. Inputs take longer to show their effect."""
    return max(dynamics.window, samples.warmup if samples.input_count else 1)


def _samples(encoding: Encoding, record: Record, back: int, wanted: Array | None) -> Samples:
    """The samples up to `back` rows before the `wanted` ticks, or before the last complete one."""
    if wanted is not None and not wanted.size:
        raise DataError("`starts` is empty. Give times of the history, or leave it out.")
    rows = len(record) if wanted is None else record.times.find(record.times.runs[0], wanted)
    part = _around(record, np.atleast_1d(rows), back, 0)
    if len(part) == len(record):
        return encoding.samples(part)
    try:
        samples = encoding.samples(part)
    except DataError:
        samples = sampled(encoding, record).samples
    if wanted is None and samples.tick[-1] < part.times.tick[-1]:
        return _samples(encoding, record, back, samples.tick[-1:])
    return samples


def _around(record: Record, rows: Array, back: int, ahead: int) -> Record:
    """The part of a record from `back` rows before any of `rows` to `ahead` rows after it."""
    rows = np.sort(rows)
    groups = np.split(rows, np.flatnonzero(np.diff(rows) > back + ahead + LOOKBACK) + 1)
    ranges = [slice(max(g[0] - back, 0), min(g[-1] + ahead + 1, len(record))) for g in groups]
    return record.ranges(ranges)


def _positions(samples: Samples, clock: Clock, window: int, wanted: Array | None) -> Array:
    at = np.array([len(samples) - 1])
    if wanted is not None:
        at = np.searchsorted(samples.tick, wanted).clip(max=len(samples) - 1)
        absent = samples.tick[at] != wanted
        if absent.any():
            raise DataError(
                f"The history has no complete sample at {clock.times(wanted[absent][0])}. "
                "Start at one of its times that has values."
            )
    short = samples.age[at] < window - 1
    if short.any():
        start = at[short][0]
        raise DataError(
            f"The model starts from {window} samples in a row, but the history has only "
            f"{samples.age[start] + 1} up to {clock.times(samples.tick[start])}. "
            "Give a longer history, or start later."
        )
    return at


def _continued(
    encoding: Encoding, clock: Clock, ticks: Array, values: Array, inputs: Any
) -> tuple[Array, Array]:
    """The history's inputs, followed by those to come."""
    if inputs is None:
        return ticks, values
    layout = encoding.input_layout
    if not layout.cells:
        raise DataError("The model was fitted without inputs, so it takes none. Leave them out.")
    run, *others = as_runs(_labelled(inputs, layout), resample_to=clock)
    if others:
        raise DataError("The inputs hold several runs. Give one at a time.")
    coming, time = np.asarray(layout.matrix(run), float), run["time"]
    if time.attrs.get("implied"):
        ahead = time.values - time.values[0]
    else:
        ahead = Clock.of(time, clock).ticks(time.values)
        # Rows that were only counted, with a step `dt`, begin wherever the history ends.
        counted = time.attrs.get("counted") and not time.values[0]
        late = 0 if counted else clock.ticks(time.values[0]) - ticks[-1] - 1
        if -1 <= late <= 2 and time.attrs.get("interpolated"):
            # Steps may fall between two samples of an uneven clock: the history's input holds.
            coming = np.concatenate([*[values[-1:]] * late, coming[ahead + late >= 0]])
            ahead = np.append(np.arange(late), (ahead + late)[ahead + late >= 0])
        elif late:
            raise DataError(
                f"The inputs begin at {time.values[0]}, but the step after the history is "
                f"{clock.times(ticks[-1] + 1)}. Give inputs that continue it."
            )
    return np.append(ticks, ticks[-1] + 1 + ahead), np.concatenate([values, coming])


def _labelled(inputs: Any, layout: Layout) -> Any:
    """Inputs that lack names or coordinates, with those of the model's."""
    if isinstance(inputs, xr.DataArray | pd.Series) and inputs.name is None:
        return inputs.rename(layout.variables[0].name)
    is_rows = isinstance(inputs, np.ndarray) or (
        isinstance(inputs, list | tuple)
        and not any(isinstance(item, xr.Dataset | pd.DataFrame) for item in inputs)
    )
    if isinstance(inputs, dict) and any(variable.dims for variable in layout.variables):
        parts = [as_array(inputs.get(variable.name, [])) for variable in layout.variables]
        if len({len(part) for part in parts}) > 1:
            raise DataError("The inputs differ in length. Give each a value for every step.")
        inputs = np.hstack([part.reshape(len(part), -1) for part in parts])
    elif not is_rows:
        return inputs
    coming = as_array(inputs)
    if coming.size != len(coming) * layout.cells:
        raise DataError(
            f"The inputs have the shape {coming.shape}. Give one row a step, with a column for "
            f"each of {', '.join(layout.labels())}."
        )
    return layout.label(coming.reshape(len(coming), -1), ["time"])


def warn_outside(encoding: Encoding, limits: Array, inputs: Array) -> None:
    """Warn of scaled `inputs` (..., inputs) well outside the training `limits` (2, inputs)."""
    if not inputs.size:
        return
    flat = inputs.reshape(-1, inputs.shape[-1])
    reached = np.stack([flat.min(axis=0), flat.max(axis=0)])
    slack = 0.05 * (limits[1] - limits[0]) + 1e-9
    outside = (reached[0] < limits[0] - slack) | (reached[1] > limits[1] + slack)
    for number in np.flatnonzero(outside):
        both = np.concatenate([reached, limits])[:, number] - encoding.zero[-len(slack) + number]
        low, high, least, most = both / encoding.input_basis.weights[number]
        name = encoding.input_layout.labels()[number] + "'s anomaly" * encoding.season.removed
        warnings.warn(
            f"The input {name} runs from {low:.4g} to {high:.4g}, but the model was trained on "
            f"{least:.4g} to {most:.4g}. Outside that range nothing supports its answer.",
            ExtrapolationWarning,
            stacklevel=4,
        )
