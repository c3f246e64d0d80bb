"""Learning an encoding from training data: the season, the climatology and the basis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from fieldfit.data.record import Record, layouts
from fieldfit.encoding import Encoding
from fieldfit.errors import DataError
from fieldfit.excerpts import Sampled, rows_held, sampled
from fieldfit.numerics.arrays import Array
from fieldfit.space.basis import Basis, require_variation
from fieldfit.space.season import Season, Shapes
from fieldfit.space.weights import cell_areas

MOST_STATES = 2000
_MOST_PLAIN_VARIABLES = 64
_MODES_TO_CHOOSE_FROM = 40
# Modes kept beyond the model's, so that ensembles get their variance with its patterns.
_SPARE_MODES = 10


def learn_encoding(
    runs: Sequence[xr.Dataset],
    inputs: Sequence[str],
    modes: int | bool | None,
    season: bool | float | None,
    weights: Any,
) -> tuple[Encoding, Record, Sampled]:
    """Fit the climatology and the basis to tidy runs, with the arguments of `fit`."""
    layout, input_layout = layouts(runs[0], inputs)
    record = Record.of(runs, layout, input_layout)
    cycle = Season.of(record, season)
    if max(modes or 0, layout.cells if modes is False else 0) > MOST_STATES:
        raise DataError(
            f"modes={modes} gives a model of {modes or layout.cells:,} states; the limit is "
            f"{MOST_STATES:,}. Ask for fewer modes."
        )
    is_field = any(variable.dims for variable in layout.variables)
    too_many = layout.cells > max(2, min(_MOST_PLAIN_VARIABLES, len(record) // 4))
    reduced = modes or (modes is None and (is_field or too_many))
    count = modes + _SPARE_MODES if modes else _MODES_TO_CHOOSE_FROM if reduced else layout.cells
    along = Shapes(cycle, record.times, record.clocks)
    is_long = len(record) > rows_held(min(count, layout.cells) + input_layout.cells)
    shapes: Array | Shapes = along if is_long else along[:]
    record = record.restaged() if is_long else record
    if reduced:
        areas = cell_areas(runs[0], layout, weights)
        basis, states = Basis.reduced(record.outputs, shapes, layout, areas, count)
        if basis.size < (modes or 0):
            raise DataError(
                f"modes={modes}, but these {len(record)} samples of {len(basis.active)} varying "
                f"cells hold only {basis.size} modes. Ask for that many or fewer."
            )
    else:
        basis, states = Basis.plain(record.outputs, shapes), None
        require_variation(basis.weights)
    input_basis = Basis.plain(record.inputs, shapes, keep_constant=True)
    encoding = Encoding(layout, input_layout, basis, input_basis, cycle, record.clocks)
    found = sampled(encoding, record, states, to_learn=True)
    # Only now is it known which rows hold values, and so which seasons were seen.
    return replace(encoding, season=cycle.seen_at(found.census.phases)), record, found
