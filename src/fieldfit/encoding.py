"""Between the user's labelled data and a method's samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.data.layout import Layout
from fieldfit.data.read import as_runs
from fieldfit.data.record import Record
from fieldfit.data.timeline import Timeline
from fieldfit.errors import DataError
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.space.basis import Basis
from fieldfit.space.season import Season


@dataclass(frozen=True, eq=False)
class Encoding:
    """All that was learnt from the training data before any dynamics.

    Attributes
    ----------
    layout, input_layout
        The modelled variables, and the inputs.
    basis, input_basis
        From their columns to states, and to scaled inputs.
    season
        The seasonal cycle.
    clocks
        The time axis of each training run.
    """

    layout: Layout
    input_layout: Layout
    basis: Basis
    input_basis: Basis
    season: Season
    clocks: tuple[Clock, ...]

    @property
    def clock(self) -> Clock:
        """The last training run's time axis."""
        return self.clocks[-1]

    @property
    def reduced(self) -> bool:
        """Whether the states are mode amplitudes."""
        return self.basis.patterns is not None

    @property
    def width(self) -> int:
        """The values that encoding holds for each row: its modes or columns, and its inputs."""
        return (self.basis.size if self.reduced else self.layout.cells) + self.input_basis.size

    @property
    def state_names(self) -> list[str]:
        """`mode1`, `mode2` and so on, or the variables that are modelled as they are."""
        if self.reduced:
            return [f"mode{number + 1}" for number in range(self.basis.size)]
        labels = self.layout.labels()
        return [labels[column] for column in self.basis.active]

    @property
    def state_scales(self) -> Array:
        """Shape (states,): one unit of each state, in the units of what `state_names` names."""
        if self.reduced:
            return np.ones(self.basis.size)
        return 1 / self.basis.weights[self.basis.active]

    @property
    def zero(self) -> Array:
        """The states and scaled inputs where the user's variables (or anomalies) are zero."""
        parts = []
        for basis in (self.basis, self.input_basis):
            centred = self.season.removed or basis.patterns is not None
            parts.append(np.zeros(basis.size) if centred else basis.project(-basis.climatology[0]))
        return np.concatenate(parts)

    def record(self, data: Any) -> Record:
        """New data, matched to the training data by name and coordinate."""
        runs = as_runs(data, resample_to=self.clock)
        return Record.of(runs, self.layout, self.input_layout, self.clock)

    def samples(self, record: Record, states: Array | None = None) -> Samples:
        """The record's complete rows. `states` spares a projection that was already made."""
        phase = self.season.phases(record.times, record.clocks)
        if states is None:
            states = self.basis.encode(record.outputs, self.season.shapes(phase))
        inputs = self.scaled_inputs(np.asarray(record.inputs, float), phase)
        samples = self.complete(record.times, phase, states, inputs)
        require_samples(len(samples), len(record))
        return samples

    def complete(self, times: Timeline, phase: Array, states: Array, inputs: Array) -> Samples:
        """The rows that have all their states and scaled inputs."""
        rows = states, inputs, times.tick, times.run, phase
        whole = Samples(*rows, self.season.period, self.zero, self.reduced)
        if np.isfinite(states.sum() + inputs.sum()):
            return whole
        driven = np.isfinite(inputs).all(axis=1)
        kept = driven & np.isfinite(states).all(axis=1)
        unobserved = np.column_stack([times.run, times.tick, inputs])[driven & ~kept]
        return replace(whole.take(np.flatnonzero(kept)), unobserved=unobserved)

    def scaled_inputs(self, values: Array, phase: Array) -> Array:
        """Inputs (rows, inputs) in the user's units, as dynamics take them."""
        if not values.shape[1]:
            return values
        return self.input_basis.encode(values, self.season.shapes(phase))

    def maps(
        self, states: Array, dims: Sequence[str] = (), coords: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """The leading `states` (*dims, any number) as anomalies in the data's units."""
        return self.layout.label(self.basis.decode(states), dims, coords)


def require_samples(complete: int, rows: int) -> None:
    """Refuse a record without a complete row."""
    if not complete:
        raise DataError(
            f"None of the {rows} times has values for all the variables. "
            "Leave out the variables that are mostly missing, or fill them in."
        )
