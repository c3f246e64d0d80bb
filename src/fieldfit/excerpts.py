"""Records whose states are too many to hold: an excerpt in memory, and moments by pieces.

The route and the pieces depend on the record's shape alone, so chunked data give the result of the
same data in memory.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fieldfit.data.record import Record
from fieldfit.data.timeline import Timeline
from fieldfit.encoding import Encoding, require_samples
from fieldfit.errors import DataError
from fieldfit.methods.samples import Excerpt, MomentsOf, Piece, Samples
from fieldfit.numerics.arrays import Array, cuts, evenly
from fieldfit.numerics.moments import Moments, triangle
from fieldfit.space.basis import Basis
from fieldfit.space.season import Shapes
from fieldfit.space.strips import Strips, as_task

_PIECE_VALUES, _SHORTEST_PIECE = 2**19, 2048
_KEPT_PIECES = 16
# Each sample also has a run, a tick, a phase and an age.
_BOOKKEEPING = 4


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
    """The `samples` of some `rows` of a record, and the `census` of all of it."""

    rows: slice | Array
    samples: Samples
    census: Census


def sampled(
    encoding: Encoding, record: Record, states: Array | None = None, complete: bool = False
) -> Sampled:
    """A record's samples, or an `Excerpt` of them: stretches spread from its beginning to its end.

    `states` spares a projection that was already made. If the outputs are known to be `complete`,
    only those of the excerpt are read.
    """
    if len(record) <= rows_held(encoding.width):
        samples = encoding.samples(record, states)
        return Sampled(slice(None), samples, Census.of(samples))
    pieces = _Pieces.of(encoding, record.restaged())
    every = np.arange(len(pieces.rows))
    likely = _spread(every)
    read = np.isin(every, likely) | (not complete)
    found = pieces.total("Survey", [partial(_survey, k in likely) for k in every], read=read)
    filled = every[[census is not None for census, _ in found]]
    require_samples(filled.size, len(record))
    chosen = _spread(filled)
    kept = {k: found[k][1] for k in likely}
    if late := [k for k in chosen if k not in likely]:
        again = pieces.only(late).total("Survey", [partial(_survey, True)] * len(late))
        kept |= {k: piece for k, (_, piece) in zip(late, again, strict=True)}

    times, limits, phases = zip(*(found[k][0] for k in filled), strict=True)
    extremes = np.sort(np.concatenate(limits), axis=0)[[0, -1]]
    census = Census(Timeline.joined(times), extremes, np.concatenate(phases))
    joined = Samples.joined([kept[k] for k in chosen])
    samples = Excerpt(**joined.fields, whole=pieces.moments)
    return Sampled(np.r_[*(pieces.rows[k] for k in chosen)], samples, census)


def _spread(pieces: Array) -> list[int]:
    """The last two are among them, since a model keeps the record's end."""
    return [*pieces[evenly(len(pieces) - 1, _KEPT_PIECES - 1)].tolist(), int(pieces[-1])]


def _survey(keep: bool, piece: Piece) -> list[tuple[Census | None, Piece | None]]:
    if not len(piece):
        return [(None, None)]
    census = Census.of(piece)._replace(phases=np.unique(piece.phase.round(3)))
    return [(census, piece if keep else None)]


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
        rows = cuts(len(record), rows_held(encoding.width) // _KEPT_PIECES)
        return cls(replace(encoding, clocks=record.clocks), record, states, inputs, rows)

    def only(self, numbers: Sequence[int]) -> "_Pieces":
        return replace(self, rows=[self.rows[number] for number in numbers])

    def total(
        self,
        task: str,
        functions: Sequence[Callable[[Piece], Any]],
        add: Callable[[Any, Any], Any] = operator.add,
        reach: int = 0,
        read: Array | None = None,
    ) -> Any:
        """The sum of what a function makes of each piece, begun `reach` rows early.

        Pieces that aren't to be `read` have no states.
        """
        import dask

        encoding, tasks = dask.delayed(self.encoding, traverse=False), []
        for number, (own, function) in enumerate(zip(self.rows, functions, strict=True)):
            rows = slice(max(own.start - reach, 0), own.stop)
            states = self.states.rows(rows) if read is None or read[number] else None
            inputs = self.inputs.rows(rows) if self.encoding.input_basis.size else None
            given = partial(as_task, _on_piece, function, self.record.times[rows])
            tasks.append(dask.delayed(given)(encoding, states, inputs))
        edges = np.cumsum([0, *(own.stop - own.start for own in self.rows)]).tolist()
        span = min(self.states.graph_rows, self.inputs.graph_rows)
        return Strips(edges, tasks, span, self.states.local).total(task, add)

    def moments(self, of: MomentsOf, reach: int) -> Moments:
        """The sum of the moments `of` each piece, whose rows look `reach` samples back."""

        def total(part: Callable[[Moments], Any], add: Callable[[Any, Any], Any]) -> Any:
            each = [partial(_moments, of, reach, part)] * len(self.rows)
            found = self.total("Moments", each, partial(_added, add), reach)
            if found is None:
                raise DataError(f"No sample follows {reach} others without a gap. Fill the gaps.")
            return found

        gram, count, width = total(_sums, _added_sums)
        return Moments(gram, count, width, lambda: total(operator.attrgetter("root"), _stacked))


def _encoded(basis: Basis, shapes: Shapes, strip: Array, rows: slice) -> Array:
    return basis.encode(strip, shapes[rows])


def _on_piece(
    function: Callable[[Piece], Any],
    times: Timeline,
    encoding: Encoding,
    *lazy: Array | None,
) -> Any:
    phase = encoding.season.phases(times, encoding.clocks)
    states, inputs = (np.empty((len(times), 0)) if part is None else part for part in lazy)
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
