"""The one selection loop: methods offer candidates, held-out runs score them, one is refitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fieldfit import progress
from fieldfit.errors import DataError, DivergenceError
from fieldfit.methods.interface import Candidate, Complexity, Dynamics, Method
from fieldfit.methods.samples import Samples
from fieldfit.methods.stability import check_long_run
from fieldfit.methods.volterra import Volterra
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.threads import serial_blas
from fieldfit.scoring import HeldOut, Score
from fieldfit.spread import calibrate
from fieldfit.targets import Target

# A more complex class must gain this many standard errors, and this share of the error.
_STANDARD_ERRORS = 1.5
_LEAST_GAIN = 0.01
# Small gains of nonlinear terms seldom carry over to new data. Large gains need less proof.
_NONLINEAR_GAIN, _LARGE_GAIN = 0.05, 0.1
# Within a class, the candidate offered first wins unless another gains this share.
_TIE = 0.002
# Errors below this share of the data's size are rounding, and tie.
_EXACT = 1e-7
# A Volterra series' poles are fitted to all blocks, which flatters its score by about this many
# samples' share of the record, up to a limit.
_FLATTERY, _MOST_FLATTERY = 200, 0.1


@dataclass(frozen=True)
class Standing:
    """One line of the table of candidates. `error` is a share of the mean's, or None."""

    settings: str
    complexity: str
    error: float | None
    note: str


@dataclass(frozen=True, eq=False)
class Choice:
    """How a model was chosen.

    Attributes
    ----------
    target, horizon
        What the held-out runs had to get right, and for how many steps.
    standings
        Every candidate, the best first.
    reason
        Why the winner won.
    error, persistence, climatology
        Shape (leads,): held-out errors, as shares of climatology's over all leads.
    spread
        Shape (leads,): the factors that make an ensemble as wide as its held-out errors.
    """

    target: str
    horizon: int
    standings: tuple[Standing, ...]
    reason: str
    error: Array
    persistence: Array
    climatology: Array
    spread: Array


@dataclass(eq=False)
class _Entry:
    candidate: Candidate
    number: int
    fitted: list[Dynamics] = field(default_factory=list)
    score: Score | None = None
    failure: DataError | DivergenceError | None = None

    @property
    def value(self) -> float:
        return np.inf if self.score is None else self.score.value


class _Contest:
    """The entries so far. Nothing is held out until a score is needed."""

    def __init__(self, samples: Samples, target: Target, horizon: int | None) -> None:
        self.entries: list[_Entry] = []
        self._setting = samples, target, horizon

    @cached_property
    def held_out(self) -> HeldOut:
        return HeldOut(*self._setting)

    @property
    def horizon(self) -> int:
        return self.held_out.horizon

    @property
    def best(self) -> float:
        return min(map(self.judge, self.entries), default=np.inf)

    def enter(self, candidate: Candidate) -> None:
        self.entries.append(_Entry(candidate, len(self.entries)))

    def score(self, candidate: Candidate) -> float:
        self.enter(candidate)
        return self.judge(self.entries[-1])

    def judge(self, entry: _Entry) -> float:
        if entry.score is None and entry.failure is None:
            held_out = self.held_out
            progress.advance(f"Trying {type(entry.candidate.settings).__name__}")
            try:
                entry.fitted = [entry.candidate.fit(fold.number) for fold in held_out.folds]
                entry.score = held_out.score(entry.fitted)
            except (DataError, DivergenceError) as failure:
                entry.failure = failure.with_traceback(None)
        return entry.value


def select(
    method: Method,
    samples: Samples,
    target: Target,
    horizon: int | None,
    target_name: str,
) -> tuple[Candidate, Dynamics, Choice | None]:
    """The winning candidate, its fit to all samples, and how it was chosen if it had rivals."""
    contest = _Contest(samples, target, horizon)
    with serial_blas():
        method.offer(samples, contest)
        entries = contest.entries
        if len(entries) == 1 and entries[0].score is None:
            return entries[0].candidate, entries[0].candidate.fit(None), None
        if not isinstance(method, Volterra):
            _discount_poles(entries, 1 + min(_FLATTERY / len(samples), _MOST_FLATTERY))
        entries.sort(key=contest.judge)
        winner, dynamics, reason = _winner(entries, contest.held_out)
        assert winner.score is not None
        held_out = contest.held_out
        choice = Choice(
            target_name,
            held_out.horizon,
            tuple(_standing(entry, entry is winner) for entry in entries),
            f"{reason} {winner.candidate.remark}".strip(),
            winner.score.by_lead,
            held_out.persistence.by_lead,
            held_out.climatology.by_lead,
            calibrate(held_out, winner.fitted, winner.score),
        )
    return winner.candidate, dynamics, choice


def _discount_poles(entries: list[_Entry], factor: float) -> None:
    """Raise the errors of Volterra series, so that other methods meet them on equal terms."""
    for entry in entries:
        if isinstance(entry.candidate.settings, Volterra) and (score := entry.score):
            entry.score = replace(score, value=factor * score.value, by_part=factor * score.by_part)


def _winner(ranked: list[_Entry], held_out: HeldOut) -> tuple[_Entry, Dynamics, str]:
    """The best of the simplest class that no other clearly beats, if it holds up."""
    while standing := [entry for entry in ranked if entry.failure is None]:
        best = standing[0]
        leaders = {entry.candidate.complexity: entry for entry in reversed(standing)}
        unbeaten = (
            kind
            for kind, leader in leaders.items()
            if not any(_beats(rival, leader, held_out) for rival in leaders.values())
        )
        kind = min(unbeaten, default=best.candidate.complexity)
        tied = (1 + _TIE) * leaders[kind].value + _EXACT
        winner = min(
            (e for e in standing if e.candidate.complexity == kind and e.value <= tied),
            key=lambda entry: entry.number,
        )
        progress.advance("Fitting the winner")
        try:
            dynamics = winner.candidate.fit(None)
            check_long_run(dynamics, held_out.samples)
        except (DataError, DivergenceError) as failure:
            winner.failure = failure
            continue
        return winner, dynamics, _reason(winner, best, ranked)
    first = ranked[0]
    raise DataError(f"No candidate held up. {first.candidate.settings}: {first.failure}")


def _beats(rival: _Entry, entry: _Entry, held_out: HeldOut) -> bool:
    """Whether the best of one class clearly beats the best of another."""
    ours, theirs = entry.candidate.complexity, rival.candidate.complexity
    gain, doubt = _gain(rival, entry)
    assert rival.score is not None and entry.score is not None
    if ours == Complexity.MEAN:
        # Skill in the first step rules out the mean, however little of it is left at the horizon.
        margin = 2 * _LEAST_GAIN + sum(len(fold.starts) for fold in held_out.folds) ** -0.5
        if rival.score.by_lead[0] < (1 - margin) * entry.score.by_lead[0]:
            return True
    has_inputs = held_out.samples.input_count > 0
    if (ours, theirs) == (Complexity.LINEAR, Complexity.LINEAR_WITH_MEMORY) and not has_inputs:
        # Such a rival is offered only if the one-step evidence, a far sharper test, has shown
        # its delays or seasons to be real. It gets the benefit of the doubt.
        return gain + doubt > _LEAST_GAIN
    saved = (entry.value - rival.value - _EXACT) / (entry.value or 1)
    if gain > _LARGE_GAIN and saved > _NONLINEAR_GAIN and ours > Complexity.MEAN:
        return gain > doubt / 3
    beyond_doubt = ours < Complexity.SPARSE and gain > 3 * doubt
    riskier = theirs > max(ours, Complexity.LINEAR_WITH_MEMORY) and not beyond_doubt
    return gain > doubt and saved > (_NONLINEAR_GAIN if riskier else _LEAST_GAIN)


def _gain(rival: _Entry, entry: _Entry) -> tuple[float, float]:
    """The share of the error that the rival saves, and how much of that may be chance."""
    assert rival.score is not None and entry.score is not None
    # Relative gains, so that the part of time with the largest errors doesn't decide alone.
    theirs, ours = rival.score.by_part + _EXACT, entry.score.by_part + _EXACT
    gains = 2 * (ours - theirs) / (ours + theirs) * (entry.value > _EXACT)
    weights = entry.score.weights
    gain, share = gains @ weights, weights @ weights
    variance = (gains - gain) ** 2 @ weights * share / (1 - share)
    return float(gain), float(_STANDARD_ERRORS * np.sqrt(variance))


def _reason(winner: _Entry, best: _Entry, ranked: list[_Entry]) -> str:
    if len(ranked) == 1:
        return "It was the only candidate that suited these data and settings."
    if winner is best:
        reason = f"It had the lowest held-out error of {len(ranked)} candidates"
        if failed := ranked.index(best):
            return f"{reason}, after {failed} set aside (the first: {ranked[0].failure})."
        return f"{reason}."
    if winner.value < 10 * _EXACT:
        return f"Of {len(ranked)} candidates it is the simplest whose held-out error is rounding."
    why = "it is the simplest that none clearly beats"
    if winner.candidate.complexity > best.candidate.complexity:
        why = "none clearly beats it, and its terms are borne out one step ahead"
    return (
        f"Of {len(ranked)} candidates {why}: the best, {best.candidate.settings}, had "
        f"{1 - best.value / (winner.value or 1):.1%} less held-out error, "
        "which is too little or too uneven to rely on."
    )


def _standing(entry: _Entry, won: bool) -> Standing:
    note = "chosen" if won else str(entry.failure or "")
    if not note and entry.score is not None and entry.score.diverged:
        note = f"diverged in {entry.score.diverged} of {len(entry.fitted)} folds"
    complexity = entry.candidate.complexity.name.lower().replace("_", " ")
    error = None if entry.score is None else entry.value
    return Standing(repr(entry.candidate.settings), complexity, error, note)
