"""Which Volterra series to put into the contest, guided by the scores of those before."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fieldfit.errors import DataError, ExtrapolationWarning
from fieldfit.methods.interface import Candidate, Complexity, Contest, Dynamics
from fieldfit.methods.samples import BY_SAMPLE, Samples
from fieldfit.methods.volterra_fit import Experiment, Regression, Structure
from fieldfit.methods.volterra_poles import Poles, PoleSearch
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.filters import FilterBank, repeated, state_count

_RIDGES = (1e-11, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_MOST_FILTERS, _MOST_DELAYS = 10, 12
_ROOMY = {2: (8, 5), 3: (10, 7, 4)}
_FEW_TERMS, _MOST_TERMS = 80, 900
# The multiplications that one candidate's moments may take.
_EFFORT = 1e10
# And the numbers that they may hold, over all segments.
_STORED = 2e7
# A change must gain this share of the error to be followed up, and a further order this share.
_GAIN, _ORDER_GAIN = 0.02, 0.15
# Higher orders aren't tried beyond one whose error is this many times that of other methods.
_HOPELESS = {1: 30.0, 2: 4.0}
# Errors below this share of the data's size are not worth a larger series.
_EXACT = 2e-5
_STEP_TEST_CHANGES = 3
# With given filters, a record this long needs no contest. Switches are judged on this many samples.
_LONG, _END = 20_000, 1000


class _Trial(NamedTuple):
    """One candidate. Its `poles` repeat. With 0 `modes`, it keeps those that it explains."""

    sizes: tuple[int, ...]
    poles: Poles
    ridge: tuple[float, ...]
    modes: int
    delay: tuple[int, ...]
    feedthrough: bool
    diagonal: bool
    offset: bool
    initial: str

    @property
    def structure(self) -> Structure:
        powers = min(len(self.sizes), 3) if self.diagonal else 1
        bank = FilterBank(repeated(self.poles, self.sizes[0]), self.delay, self.feedthrough, powers)
        return Structure(bank, self.sizes, self.initial, self.offset)


class Search:
    """A search of the settings that `given`, a `Volterra`, leaves out."""

    def __init__(self, given: Any, samples: Samples, contest: Contest) -> None:
        self.given, self.contest = given, contest
        self.counts = samples.mode_counts(given.modes)
        self.samples = samples.leading(self.counts[-1])
        self.experiment = Experiment(self.samples)
        self.scores: dict[_Trial, float] = {}
        self._regressions: dict[_Trial, Regression] = {}

    @functools.cached_property
    def poles(self) -> PoleSearch:
        """The search for poles, which the textbook model doesn't need."""
        return PoleSearch(self.samples)

    def run(self) -> None:
        """Enter the candidates."""
        given, experiment = self.given, self.experiment
        supported = max(1, *experiment.orders)
        if given.order and supported < min(given.order, 4):
            warnings.warn(
                f"Order {given.order} needs inputs with at least {given.order + 1} levels, and "
                "these have fewer. The model holds only for inputs like those it was fitted to.",
                ExtrapolationWarning,
                stacklevel=5,
            )
        best = self._first()
        # Constant inputs leave no other inputs to hold out.
        settled = given.ridge is not None or not experiment.changes
        if None not in (given.order, given.size, given.poles) and (
            settled or len(self.samples) > _LONG
        ):
            best = best._replace(
                ridge=_each(given.ridge or 0.0, given.order), modes=self.counts[-1]
            )
            self.contest.enter(self._candidate(best if settled else self._quickly(best)))
            return

        rivals = self.contest.best
        if given.poles is None:
            best = self._first_poles(best)
        best = self._polished(self._better(best, self._toggled(best, ["diagonal"])))
        while len(best.sizes) < (given.order or supported):
            order, before = len(best.sizes), self._score(best)
            hopeless = before > _HOPELESS.get(order, 2.0) * rivals or before < _EXACT
            if not given.order and (hopeless or not self._affordable(_smallest_above(best))):
                break
            raised = self._raised(best)
            if given.order or self._score(raised) < (1 - _GAIN) * before:
                best = raised
            # An odd nonlinearity has no even terms, so the second order may gain nothing.
            elif order == 1 and supported > 2 and self._affordable(_smallest_above(raised)):
                raised = self._raised(raised)
                best = self._better(best, [raised])
            slight = self._score(best) > (1 - _ORDER_GAIN) * before
            if slight and not given.order and (order > 1 or len(best.sizes) != 2):
                break
        ladder = [best._replace(modes=count) for count in self.counts]
        kept = ladder[self.counts.index(self._modes(best))]
        self.scores[kept] = self._score(best)
        self._walk(kept, ladder)

    def _first(self) -> _Trial:
        """Where the search begins, with all the settings that are given."""
        given, count = self.given, self.samples.input_count
        order = given.order if given.poles is not None and given.size and given.order else 1
        poles = (0.5,) if given.poles is None else _each(given.poles, 1)
        trial = _Trial(
            _each(given.size or max(state_count(poles), 4), given.order or 1)[:order],
            poles,
            _each(1e-8 if given.ridge is None else given.ridge, given.order or 1)[:order],
            0,
            _each(given.delay or 0, count),
            bool(given.feedthrough),
            bool(given.diagonal),
            bool(given.offset),
            given.initial or "unknown",
        )
        if given.initial is None and self.experiment.changes <= _STEP_TEST_CHANGES:
            # In a step test the transient is the evidence, so its start must be taken as known.
            starts = [trial._replace(initial=initial) for initial in ("steady", "rest")]
            if not any(self.experiment.orders):
                return starts[1]
            times = np.geomspace(1, self.experiment.length / 4 + 1, 5)
            return min(starts, key=lambda t: min(self._cost(t, p) for p in np.exp(-1 / times)))
        return trial

    def _quickly(self, trial: _Trial) -> _Trial:
        """For a long record: switches from the ends of its runs, and the ridge from its moments."""
        samples, parts = self.samples, self.experiment.segments
        ends = np.concatenate([np.arange(p.rows.start, p.rows.stop)[-_END:] for p in parts[-8:]])
        brief = Experiment(
            replace(samples, **{name: getattr(samples, name)[ends] for name in BY_SAMPLE})
        )

        def left(trial: _Trial) -> float:
            linear = trial._replace(sizes=trial.sizes[:1]).structure
            return float(np.sqrt(Regression(brief, linear).left((1e-8,)).sum()))

        for name in ("offset", "feedthrough")[len(parts) == 1 :]:
            switched = trial._replace(**{name: True})  # type: ignore[arg-type]
            if getattr(self.given, name) is None and left(switched) < (1 - _ORDER_GAIN) * left(
                trial
            ):
                trial = switched
        error, least = self._regression(trial).held_out_error, np.inf
        for ridge in ((r,) * len(trial.sizes) for r in _RIDGES[1::2]):
            if (found := error(ridge)) > (1 - _GAIN / 10) * least:
                break
            trial, least = trial._replace(ridge=ridge), found
        return trial

    def _cost(self, trial: _Trial, pole: float) -> float:
        return self.poles.cost(trial.structure._replace(sizes=(4,)), (pole,))

    def _first_poles(self, trial: _Trial) -> _Trial:
        """The best first-order series, of each basis that is allowed."""
        given, search = self.given, self.poles

        def laguerre(trial: _Trial) -> _Trial:
            return trial._replace(
                poles=search.extended(trial.structure, (), [given.basis == "kautz"])
            )

        trial = self._better(laguerre(trial), map(laguerre, self._toggled(trial, ["offset"])))
        trial = self._better(trial, self._toggled(trial, ["feedthrough"]))
        if given.delay is None and self.experiment.changes and len(trial.delay) <= _MOST_DELAYS:
            trial = self._better(trial, [trial._replace(delay=search.delays(trial.structure))])
        if given.basis in ("laguerre", "kautz"):
            return self._refined(laguerre(trial))
        best, misses = None, 0
        most = _each(given.size or _MOST_FILTERS, 1)[0]
        for poles in search.grown(trial.structure, min(most, _MOST_FILTERS)):
            grown = trial._replace(poles=poles, sizes=(most if given.size else state_count(poles),))
            best = self._better(best or grown, [grown])
            misses = 0 if best is grown else misses + 1
            if misses == 2 or self._score(best) < _EXACT or not self._affordable(grown):
                break
        return best or trial

    def _raised(self, trial: _Trial) -> _Trial:
        """The best series found of the next order."""
        given, order = self.given, len(trial.sizes) + 1
        # The new terms are about as large as the error, so this ridge costs far less than it.
        ridge = (
            *trial.ridge,
            max(r for r in _RIDGES if r <= np.clip(self._score(trial) / 10, 1e-8, 1e-3)),
        )
        if given.ridge is not None:
            ridge = _each(given.ridge, given.order or order)[:order]
        trial = trial._replace(ridge=ridge)
        if given.size:
            trial = trial._replace(sizes=_each(given.size, given.order or order)[:order])
        else:
            ladder = [trial._replace(sizes=(*trial.sizes, k + 1)) for k in range(trial.sizes[-1])]
            ladder = ladder[:1] + [rung for rung in ladder[1:] if self._affordable(rung)]
            trial = self._walk(ladder[min(len(ladder) - 1, 2 if order < 4 else 1)], ladder)
        trial = self._better(trial, self._toggled(trial, ["diagonal"]))
        trial = self._better(trial, [self._refined(trial)])
        if order < 4 and given.poles is None and given.basis in (None, "generalized"):
            trial = self._better(trial, self._afresh(trial))
        return self._polished(trial)

    def _afresh(self, trial: _Trial) -> list[_Trial]:
        """Larger series on few poles. Those found so far partly stand in for the missing order."""
        given, fastest = self.given, min(trial.poles, key=abs)
        trial = trial._replace(feedthrough=bool(given.feedthrough), diagonal=bool(given.diagonal))
        sizes = np.maximum(trial.sizes, _ROOMY[len(trial.sizes)]).tolist()
        if not given.size and self._affordable(roomy := trial._replace(sizes=tuple(sizes))):
            trial = roomy
        second = trial._replace(sizes=trial.sizes[:2]).structure
        leading = self.poles.refined(second, trial.poles[:1])
        plain = trial._replace(poles=leading)
        if len(sizes) == 2:
            return [plain, self._refined(plain)]
        return [trial._replace(poles=repeated((*leading * 4, fastest), trial.sizes[0]))]

    def _polished(self, trial: _Trial) -> _Trial:
        """Change one setting at a time while that helps."""
        trial = self._ridged(trial, [len(trial.sizes) - 1])
        if self._score(trial) > _EXACT:
            trial = self._better(trial, self._toggled(trial, ("offset", "feedthrough", "initial")))
        while not self.given.size and self._score(trial) > _EXACT:
            for larger in self._larger(trial):
                if self._better(trial, [larger], 2 * _GAIN) is larger:
                    trial = larger
                    break
            else:
                break
        if len(trial.sizes) < 4:
            trial = self._better(trial, [self._refined(trial)])
        # A small ridge of a lower order was large enough, and is too small to cost anything.
        return self._ridged(trial, [k for k, r in enumerate(trial.ridge) if r > 1e-8][::-1])

    def _larger(self, trial: _Trial) -> Iterator[_Trial]:
        """Series with more filters: in all orders, then in all but the highest, and so on."""
        for orders in range(len(trial.sizes), 0, -1):
            steps = [(k < orders) * (1 + (k < 2)) for k in range(len(trial.sizes))]
            sizes = np.minimum(np.add(trial.sizes, steps), _MOST_FILTERS + 2)
            larger = trial._replace(sizes=tuple(sizes.tolist()))
            if self._affordable(larger):
                yield larger
                if larger.structure.term_count <= _FEW_TERMS:
                    yield self._refined(larger)

    def _affordable(self, trial: _Trial) -> bool:
        terms, count = trial.structure.term_count, len(self.samples)
        stored = np.sqrt(_STORED / len(self.experiment.segments))
        return terms <= min(stored, _MOST_TERMS, count / 4, np.sqrt(_EFFORT / count))

    def _refined(self, trial: _Trial) -> _Trial:
        if self.given.poles is not None:
            return trial
        poles = trial.poles
        if self.given.basis not in ("laguerre", "kautz"):
            poles = repeated(poles, min(trial.sizes[0], _MOST_FILTERS))
        return trial._replace(poles=self.poles.refined(trial.structure, poles))

    def _toggled(self, trial: _Trial, names: Iterable[str]) -> list[_Trial]:
        choices: dict[str, Any] = {"offset": (False, True), "feedthrough": (False, True)}
        if len(trial.sizes) > 1:
            choices["diagonal"] = (False, True)
        if self.experiment.changes <= _STEP_TEST_CHANGES:
            choices["offset"] = ()
        elif self.experiment.length < 1000:
            # In a long record, too few samples depend on the start for it to matter.
            choices["initial"] = ("unknown", "steady", "rest")
        free = [name for name in names if getattr(self.given, name) is None]
        return [trial._replace(**{n: value}) for n in free for value in choices.get(n, ())]

    def _ridged(self, trial: _Trial, positions: Iterable[int]) -> _Trial:
        """Walk the ridges at these `positions` in turn."""
        for k in positions if self.given.ridge is None else ():
            ridges = [(*trial.ridge[:k], ridge, *trial.ridge[k + 1 :]) for ridge in _RIDGES]
            ladder = [trial._replace(ridge=ridge) for ridge in ridges]
            trial = self._better(trial, [self._walk(trial, ladder, flat=True)], _GAIN / 4)
        return trial

    def _walk(self, trial: _Trial, ladder: list[_Trial], flat: bool = False) -> _Trial:
        """Go up the ladder, or else down, while the error falls (or, going up, stays `flat`)."""
        best, first = trial, ladder.index(trial)
        for rungs, level in ((ladder[first + 1 :], flat), (ladder[:first][::-1], False)):
            for rung in rungs:
                if self._score(rung) >= self._score(best) * (1.005 if level else 0.995):
                    break
                best = min(best, rung, key=self._score)
            if self._score(best) < (1 - _GAIN) * self._score(trial):
                break
        return best

    def _better(self, trial: _Trial, others: Iterable[_Trial], gain: float = _GAIN) -> _Trial:
        """The best of `others` if it is clearly better than `trial`, and otherwise `trial`."""
        best = min(others, key=self._score, default=trial)
        return best if self._score(best) < (1 - gain) * self._score(trial) else trial

    def _score(self, trial: _Trial) -> float:
        if trial not in self.scores:
            try:
                if len(trial.sizes) == (self.given.order or len(trial.sizes)):
                    self.scores[trial] = self.contest.score(self._candidate(trial))
                else:
                    # A lower order than the one asked for only guides the search, and can't win.
                    self.scores[trial] = float(np.sqrt(self._left(trial).sum()))
            except DataError:
                if not self.scores:
                    raise
                self.scores[trial] = np.inf
        return self.scores[trial]

    def _left(self, trial: _Trial) -> Array:
        return self._regression(trial).left(trial.ridge)

    def _modes(self, trial: _Trial) -> int:
        """The fewest modes that hold all but a trifle of what the series explains."""
        if trial.modes or len(self.counts) == 1:
            return trial.modes or self.counts[0]
        left = self._left(trial)
        beyond = np.cumsum((self.samples.states.var(axis=0) - left)[::-1])[::-1]
        return next(
            (n for n in self.counts[:-1] if beyond[n:].max() < 1e-4 * left.sum()), self.counts[-1]
        )

    def _regression(self, trial: _Trial) -> Regression:
        """The latest are kept, as candidates that differ only in ridge or modes share them."""
        key = trial._replace(ridge=(), modes=0)
        found = self._regressions.pop(key, None) or Regression(self.experiment, trial.structure)
        self._regressions = dict([*self._regressions.items()][-1:]) | {key: found}
        return found

    def _candidate(self, trial: _Trial) -> Candidate:
        modes = self._modes(trial)

        def fit(held_out: int | None) -> Dynamics:
            return self._regression(trial).fit(held_out, trial.ridge, modes)

        order = len(trial.sizes)
        settings = replace(
            self.given,
            order=order,
            size=_shortest(trial.sizes),
            poles=_shortest(trial.poles),
            modes=self.samples.modes_setting(modes),
            ridge=_shortest(trial.ridge),
            delay=_shortest(trial.delay),
            feedthrough=trial.feedthrough,
            diagonal=trial.diagonal,
            offset=trial.offset,
            initial=trial.initial,
        )
        classes = (Complexity.LINEAR_WITH_MEMORY, Complexity.NONLINEAR, Complexity.HIGH_ORDER)
        remark = ""
        if not self.given.order and order >= max(self.experiment.orders):
            remark = "The inputs have too few levels to determine a higher order." * (order < 3)
        return Candidate(settings, classes[min(order, 3) - 1], fit, remark)


def _smallest_above(trial: _Trial) -> _Trial:
    return trial._replace(sizes=(*trial.sizes, 1))


def _each(setting: Any, count: int) -> tuple[Any, ...]:
    return setting if isinstance(setting, tuple) else (setting,) * count


def _shortest(values: tuple[Any, ...]) -> Any:
    return values if len(set(values)) > 1 else values[0]
