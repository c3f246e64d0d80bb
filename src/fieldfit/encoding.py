"""Between the user's labelled data and a method's samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.data.layout import Layout
from fieldfit.data.read import as_runs
from fieldfit.data.record import Record, layouts
from fieldfit.errors import DataError
from fieldfit.methods.samples import BY_SAMPLE, Samples
from fieldfit.numerics.arrays import Array
from fieldfit.space.basis import Basis, require_variation
from fieldfit.space.season import Season
from fieldfit.space.weights import cell_areas

MOST_STATES = 2000
_MOST_PLAIN_VARIABLES = 64
_MODES_TO_CHOOSE_FROM = 40
# Modes kept beyond the model's, so that ensembles get their variance with its patterns.
_SPARE_MODES = 10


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
        phase = self.season.phases(record)
        if states is None:
            states = self.basis.encode(record.outputs, self.season.shapes(phase))
        inputs = self.scaled_inputs(record.inputs, phase)
        whole = Samples(
            states,
            inputs,
            record.tick,
            record.run,
            phase,
            self.season.period,
            self.zero,
            self.reduced,
        )
        if np.isfinite(states.sum() + inputs.sum()):
            return whole
        driven = np.isfinite(inputs).all(axis=1)
        kept = driven & np.isfinite(states).all(axis=1)
        if not kept.any():
            raise DataError(
                f"None of the {len(record)} times has values for all the variables. "
                "Leave out the variables that are mostly missing, or fill them in."
            )
        unobserved = np.column_stack([record.run, record.tick, inputs])[driven & ~kept]
        complete = {name: getattr(whole, name)[kept] for name in BY_SAMPLE}
        return replace(whole, **complete, unobserved=unobserved)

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


def learn_encoding(
    runs: Sequence[xr.Dataset],
    inputs: Sequence[str],
    modes: int | bool | None,
    season: bool | float | None,
    weights: Any,
) -> tuple[Encoding, Record, Samples]:
    """Fit the climatology and the basis to tidy runs, with the arguments of `fit`."""
    layout, input_layout = layouts(runs[0], inputs)
    record = Record.of(runs, layout, input_layout)
    cycle = Season.of(record, season)
    shapes = cycle.shapes(cycle.phases(record))
    if max(modes or 0, layout.cells if modes is False else 0) > MOST_STATES:
        raise DataError(
            f"modes={modes} gives a model of {modes or layout.cells:,} states; the limit is "
            f"{MOST_STATES:,}. Ask for fewer modes."
        )
    is_field = any(variable.dims for variable in layout.variables)
    too_many = layout.cells > max(2, min(_MOST_PLAIN_VARIABLES, len(record) // 4))
    states = None
    if modes or (modes is None and (is_field or too_many)):
        count = modes + _SPARE_MODES if modes else _MODES_TO_CHOOSE_FROM
        areas = cell_areas(runs[0], layout, weights)
        basis, states = Basis.reduced(record.outputs, shapes, layout, areas, count)
        if basis.size < (modes or 0):
            raise DataError(
                f"modes={modes}, but these {len(record)} samples of {len(basis.active)} varying "
                f"cells hold only {basis.size} modes. Ask for that many or fewer."
            )
    else:
        basis = Basis.plain(record.outputs, shapes)
        require_variation(basis.weights)
    input_basis = Basis.plain(record.inputs, shapes, keep_constant=True)
    encoding = Encoding(layout, input_layout, basis, input_basis, cycle, record.clocks)
    samples = encoding.samples(record, states)
    # Only now is it known which rows hold values, and so which seasons were seen.
    return replace(encoding, season=cycle.seen_at(samples.phase)), record, samples
