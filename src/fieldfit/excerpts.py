"""Records whose states are too many to hold: an excerpt in memory, and moments by pieces.

The route and the pieces depend on the record's shape alone, so chunked data give the result of the
same data in memory.
"""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fieldfit.data.record import Record
from fieldfit.data.timeline import Timeline
from fieldfit.encoding import Encoding, require_samples
from fieldfit.errors import DataError
from fieldfit.methods.samples import Excerpt, MomentsOf, Piece, Samples
from fieldfit.numerics.arrays import Array, cuts
from fieldfit.numerics.moments import Moments, triangle
from fieldfit.space.basis import Basis
from fieldfit.space.season import Shapes
from fieldfit.space.strips import Strips, shared, total

_PIECE_VALUES, _SHORTEST_PIECE = 2**19, 2048
_KEPT_PIECES = 16
# Each sample also has a run, a tick, a phase and an age.
_BOOKKEEPING = 4
# States of up to this many times what is held are still kept, to spare passes over the data.
_CACHED = 4
# The excerpt is spread evenly unless a piece is worth this many times the usual one.
_UNEVEN = 2.0
# A variance that is rounding.
_STILL = 1e-12
_NEAR_PHASES = 1e-3
_PARTS = 16


def rows_held(width: int) -> int:
    """The most rows of `width` states and inputs that are held in memory."""
    return _KEPT_PIECES * max(_PIECE_VALUES // (width + _BOOKKEEPING), _SHORTEST_PIECE)


class Census(NamedTuple):
    """Of all complete samples: their times, their inputs' `limits` (2, inputs), their phases."""

    times: Timeline
    limits: Array
    phases: Array

    @classmethod
    def of(cls, samples: Samples) -> "Census":
        """Of samples that are all in memory."""
        first = np.array([part.start for part in samples.stretches])
        times = Timeline(np.append(first, len(samples)), samples.run[first], samples.tick[first])
        limits = np.stack([samples.inputs.min(axis=0), samples.inputs.max(axis=0)])
        return cls(times, limits, samples.phase)


class Sampled(NamedTuple):
    """The `samples` of some ranges of `rows` of a record, and the `census` of all of it."""

    rows: list[slice]
    samples: Samples
    census: Census


def sampled(
    encoding: Encoding, record: Record, states: Array | None = None, to_learn: bool = False
) -> Sampled:
    """A record's samples, or if they are too many an `Excerpt` of them.

    `states` spares a projection that was already made. An excerpt `to_learn` from favours the
    pieces in which most happens; any other is a fair sample.
    """
    if len(record) <= rows_held(encoding.width):
        samples = encoding.samples(record, states)
        return Sampled([slice(0, len(record))], samples, Census.of(samples))
    pieces = _Pieces.of(encoding, record.restaged())
    count = len(pieces.rows)
    # Most records are alike all through, and then this pass can keep the excerpt.
    likely = _spread(_chances(np.ones(count)))
    surveys = pieces.surveyed(range(count), likely)
    filled = {k: survey for k, survey in enumerate(surveys) if survey}
    require_samples(len(filled), len(record))
    activity = _worth(list(filled.values()), True)
    chances = _chances(activity if to_learn else _worth(list(filled.values()), False))
    # Spread over the kinds of piece, an excerpt errs far less than one spread over time.
    order = np.argsort(activity, kind="stable")
    taken = np.sort(order[_spread(chances[order])])
    chosen = np.array(list(filled))[taken].tolist()
    if late := [k for k in chosen if k not in likely]:
        filled |= zip(late, pieces.surveyed(late, late), strict=True)

    times, limits, phases = zip(*(survey.census for survey in filled.values()), strict=True)
    extremes = np.sort(np.concatenate(limits), axis=0)[[0, -1]]
    census = Census(Timeline.joined(times), extremes, np.concatenate(phases))
    kept = [filled[k].piece for k in chosen]
    # A piece that was twice as likely to be taken counts by half of each of its parts.
    shares = chances[taken].min() / chances[taken]
    fair = [np.linspace(_PARTS, 0, len(p)) % 1 <= s for p, s in zip(kept, shares, strict=True)]
    samples = Excerpt(
        **Samples.joined(kept).fields, whole=pieces.moments, fair=np.concatenate(fair)
    )
    return Sampled([pieces.rows[k] for k in chosen], samples, census)


class _Survey(NamedTuple):
    """Of a piece: its census, the variances of its inputs or else states, and itself if kept."""

    census: Census
    variances: Array
    piece: Piece | None


def _survey(keep: bool, piece: Piece) -> list[_Survey | None]:
    if not len(piece):
        return [None]
    # Only the phases beside a part of the cycle that isn't seen matter.
    phases = np.unique(piece.phase) if piece.period else piece.phase[:1]
    apart = np.flatnonzero(np.diff(phases) > _NEAR_PHASES)
    some = np.unique(phases // _NEAR_PHASES, return_index=True)[1]
    census = Census.of(piece)._replace(phases=phases[np.r_[some, apart, -1]])
    variances = _variances(piece.inputs if piece.input_count else piece.states)
    return [_Survey(census, variances, piece if keep else None)]


def _variances(values: Array) -> Array:
    """Several times quicker than `var`, and as good for values that are centred already."""
    sums = np.einsum("rc,rc->c", values, values), np.einsum("rc->c", values)
    return (sums[0] / len(values) - (sums[1] / len(values)) ** 2).clip(0)


def _worth(surveys: Sequence[_Survey], to_learn: bool) -> Array:
    """Each piece's share of the unbroken steps, or `to_learn` of any variable's variation in those
    if that is larger: a few experiments in a plant's quiet years are what a model must learn."""
    # A lone sample counts a little, as Volterra can use it.
    steps = np.array([len(s.census.times) - 0.99 * len(s.census.times.runs) for s in surveys])
    amounts = steps[:, None] * [np.append(survey.variances * to_learn, 1) for survey in surveys]
    worth = (amounts / (amounts.sum(axis=0) + _STILL * steps.sum())).max(axis=1)
    return worth if worth.max() > _UNEVEN * np.median(worth) else np.ones(len(worth))


def _chances(worth: Array) -> Array:
    """Of being in the excerpt: by `worth`, and 1 for the last two, as a model keeps the end."""
    chances = np.zeros(len(worth))
    chances[-2:] = 1
    while (free := chances < 1).any():
        chances[free] = worth[free] * (_KEPT_PIECES - np.sum(~free)) / worth[free].sum()
        if chances[free].max() < 1:
            break
        chances = chances.clip(max=1)
    return chances


def _spread(chances: Array) -> Array:
    """Positions that are taken with these chances, and evenly spread."""
    return np.flatnonzero(np.diff(np.ceil(np.cumsum(chances) - 1e-9), prepend=0))


@dataclass(frozen=True, eq=False)
class _Pieces:
    """A record's lazy states and scaled inputs, cut at `rows`."""

    encoding: Encoding
    record: Record
    states: Strips
    inputs: Strips
    rows: list[slice]

    @classmethod
    def of(cls, encoding: Encoding, record: Record) -> "_Pieces":
        shapes = Shapes(encoding.season, record.times, record.clocks)
        states = Strips.of(record.outputs).map(partial(_encoded, encoding.basis, shapes))
        inputs = Strips.of(record.inputs).map(partial(_encoded, encoding.input_basis, shapes))
        costly = encoding.reduced or states.graph_rows
        if costly and len(record) <= _CACHED * rows_held(encoding.width):
            states = states.computed("Projection")
        rows = cuts(len(record), rows_held(encoding.width) // _KEPT_PIECES)
        return cls(replace(encoding, clocks=record.clocks), record, states, inputs, rows)

    def surveyed(self, numbers: Sequence[int], kept: Container[int]) -> list[Any]:
        """The `_Survey` of each of some pieces, or None if it has no complete sample."""
        functions = {number: partial(_survey, number in kept) for number in numbers}
        return self._total("Survey", functions, operator.add, 0)

    def _total(
        self,
        task: str,
        functions: Mapping[int, Callable[[Piece], Any]],
        add: Callable[[Any, Any], Any],
        reach: int,
    ) -> Any:
        """The sum of what a function makes of each of some pieces, begun `reach` rows early."""
        span = min(filter(None, (self.states.graph_rows, self.inputs.graph_rows)), default=None)
        encoding = shared(self.encoding, span)
        by_start = {self.rows[number].start: function for number, function in functions.items()}

        def job(own: slice) -> tuple[Any, ...]:
            rows = slice(max(own.start - reach, 0), own.stop)
            function = partial(_on_piece, by_start[own.start], self.record.times[rows])
            inputs = self.inputs.rows(rows) if self.encoding.input_basis.size else None
            return function, encoding, self.states.rows(rows), inputs

        return total(task, [self.rows[number] for number in functions], job, add, span)

    def moments(self, of: MomentsOf, reach: int) -> Moments:
        """The sum of the moments `of` each piece, whose rows look `reach` samples back."""

        def summed(part: Callable[[Moments], Any], add: Callable[[Any, Any], Any]) -> Any:
            each = dict.fromkeys(range(len(self.rows)), partial(_moments, of, reach, part))
            found = self._total("Moments", each, partial(_added, add), reach)
            if found is None:
                raise DataError(f"No sample follows {reach} others without a gap. Fill the gaps.")
            return found

        gram, count, width = summed(_sums, _added_sums)
        return Moments(gram, count, width, lambda: summed(operator.attrgetter("root"), _stacked))


def _encoded(basis: Basis, shapes: Shapes, strip: Array, rows: slice) -> Array:
    return basis.encode(strip, shapes[rows])


def _on_piece(
    function: Callable[[Piece], Any],
    times: Timeline,
    encoding: Encoding,
    states: Array,
    inputs: Array | None,
) -> Any:
    phase = encoding.season.phases(times, encoding.clocks)
    inputs = states[:, :0] if inputs is None else inputs
    return function(Piece(**encoding.complete(times, phase, states, inputs).fields))


def _moments(of: MomentsOf, reach: int, part: Callable[[Moments], Any], piece: Piece) -> Any:
    found = of(piece) if piece.age.max(initial=-1) >= reach else None
    return None if found is None else part(found)


def _added(add: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else add(first, second)


def _sums(moments: Moments) -> tuple[Array, float, int]:
    return moments.gram, moments.count, moments.width


def _added_sums(first: Any, second: Any) -> tuple[Array, float, int]:
    return first[0] + second[0], first[1] + second[1], first[2]


def _stacked(first: Array, second: Array) -> Array:
    return triangle([first, second])
