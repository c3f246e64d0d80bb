"""Runs of outputs and inputs, stacked into matrices with time first."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock, blocks
from fieldfit.data.layout import Layout, answering
from fieldfit.data.restaging import restaged
from fieldfit.data.timeline import Timeline
from fieldfit.errors import DataError

MOST_INPUTS = 100
_LEVEL = re.compile(r"(?i)[a-z]?lev(el)?|.*_level|isobaric.*|depth.?|height|z(_t)?")


@dataclass(frozen=True, eq=False)
class Record:
    """The rows of all runs, one after another. Missing values are NaN.

    Attributes
    ----------
    outputs, inputs
        Shapes (rows, cells) and (rows, inputs), each a NumPy array or `Chunked`.
    times
        Each row's run, and its steps since that run began.
    clocks
        One for each run, all with the same step.
    """

    outputs: Any
    inputs: Any
    times: Timeline
    clocks: tuple[Clock, ...]

    @classmethod
    def of(
        cls, runs: Sequence[xr.Dataset], outputs: Layout, inputs: Layout, like: Clock | None = None
    ) -> "Record":
        """Stack tidy runs. Their step must be that of `like`, or of the longest run."""
        if any(run.sizes["time"] == 0 for run in runs):
            raise DataError("The data hold no samples. Check the period that was selected.")
        longest = None
        if like is None:
            longest = max(runs, key=lambda run: run.sizes["time"])
            like = Clock.of(longest["time"])
            for name in {name for run in runs for name in run} - set(runs[0]):
                if not answering(runs[0], str(name)):
                    raise DataError(
                        f"Only some of the runs have {name!r}. Give each the same variables."
                    )
        else:
            for run in runs:
                _check_level(run, outputs)
        timed = (_timed(number, run, like, run is longest) for number, run in enumerate(runs))
        clocks, times = zip(*timed, strict=True)
        return cls(outputs.matrix(*runs), inputs.matrix(*runs), Timeline.joined(times), clocks)

    def __len__(self) -> int:
        return len(self.times)

    def inputs_after(self, run: int, tick: int, most: int) -> np.ndarray:
        """The inputs (steps, inputs) of a run for up to `most` steps after `tick`; NaN in gaps."""
        after = self.rows(slice(*self.times.find(run, tick + 1 + np.array([0, most]))))
        steps = after.times.tick - tick - 1
        inputs = np.full((steps.max(initial=-1) + 1, self.inputs.shape[1]), np.nan)
        inputs[steps] = np.asarray(after.inputs)
        return inputs

    def restaged(self) -> "Record":
        """The same record, in chunks that give whole rows cheaply."""
        return replace(self, outputs=restaged(self.outputs), inputs=restaged(self.inputs))

    def ranges(self, rows: Sequence[slice]) -> "Record":
        """Several ranges of the rows, in order."""
        return self.rows(rows[0] if len(rows) == 1 else np.r_[*rows])

    def rows(self, rows: slice | np.ndarray) -> "Record":
        """A range of the rows, or rising rows."""
        return Record(self.outputs[rows], self.inputs[rows], self.times[rows], self.clocks)


def layouts(data: xr.Dataset, inputs: Sequence[str]) -> tuple[Layout, Layout]:
    """The layouts of the variables to model, and of those that drive them."""
    varying = [
        str(name)
        for name, array in data.data_vars.variables.items()
        if "time" in array.dims and array.dtype.kind in "biuf"
    ]
    inputs = [key for name in inputs for key in answering(data, name) or [name]]
    for name in inputs:
        if name not in varying:
            raise DataError(
                f"The input {name!r} is not among the variables that vary in time: "
                f"{', '.join(varying)}. Name one of those."
            )
    modelled = [name for name in varying if name not in inputs]
    if not modelled:
        raise DataError(
            "The data have no variable left to model: none, other than the inputs, holds real "
            "numbers along time. Check the time axis and the inputs."
        )
    driving = Layout.of(data, list(dict.fromkeys(inputs)))
    if driving.cells > MOST_INPUTS:
        raise DataError(
            f"The inputs have {driving.cells:,} values a step; the limit is {MOST_INPUTS}. "
            "Reduce them to a few series, such as regional means."
        )
    return Layout.of(data, modelled), driving


def _check_level(run: xr.Dataset, layout: Layout) -> None:
    """A field at another depth or pressure has the same cells, but is another field."""
    for fitted in layout.coordinates:
        given = run.coords.variables.get(fitted.name)
        if given is None or given.ndim or fitted.dims or not _LEVEL.fullmatch(fitted.name):
            continue
        numeric = {given.dtype.kind, fitted.values.dtype.kind} <= set("iuf")
        if numeric and not np.isclose(given.values, fitted.values):
            raise DataError(
                f"The data are at {fitted.name} = {given.values}, where the model was fitted at "
                f"{fitted.values}. Select that level, or drop the coordinate to use this one."
            )


def _timed(number: int, run: xr.Dataset, like: Clock, is_own: bool) -> tuple[Clock, Timeline]:
    time = run["time"]
    stamps, clock = time.values, like
    ticks: Callable[[np.ndarray], np.ndarray] = like.ticks
    if time.attrs.get("implied"):
        # Rows without stamps count steps, which can't say where in the year they lie.
        if like.dated:
            raise DataError("The data have no times, but dates are expected. Add a time axis.")
        first = stamps[0].item()
        clock, ticks = replace(like, origin=first * like.size if first else 0), lambda s: s - first
    elif not is_own:
        clock = Clock.of(time, like)
        ticks = clock.ticks
    # A clock is made only for stamps that rise by whole steps, so the last tells of any gap.
    if ticks(stamps[-1:])[0] == len(stamps) - 1:
        return clock, Timeline.unbroken(number, len(stamps))
    parts = [Timeline.of(number, ticks(stamps[block])) for block in blocks(len(stamps))]
    return clock, Timeline.joined(parts)
