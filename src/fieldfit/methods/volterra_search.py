"""Which Volterra series to put into the contest, guided by the scores of those before."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fieldfit.errors import ExtrapolationWarning
from fieldfit.methods.interface import Contest
from fieldfit.methods.samples import BY_SAMPLE, Samples
from fieldfit.methods.volterra_design import HIGHEST_ORDER, Experiment
from fieldfit.methods.volterra_fit import Regression
from fieldfit.methods.volterra_poles import Poles, PoleSearch
from fieldfit.methods.volterra_trials import Judge, Trial
from fieldfit.numerics.filters import repeated, state_count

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
# There, a delay is sought only if the first order leaves this share of the data's size.
_POOR = 0.25


class Search:
    """A search of the settings that `given`, a `Volterra`, leaves out."""

    def __init__(self, given: Any, samples: Samples, contest: Contest) -> None:
        self.given, self.contest, self.judge = given, contest, Judge(given, samples, contest)
        self.samples, self.experiment = self.judge.samples, self.judge.experiment
        self._score = self.judge.score

    @functools.cached_property
    def poles(self) -> PoleSearch:
        """The search for poles, which the textbook model doesn't need."""
        return PoleSearch(self.samples)

    def run(self) -> None:
        """Enter the candidates."""
        given, experiment = self.given, self.experiment
        supported = max(1, *experiment.orders)
        if given.order and supported < min(given.order, HIGHEST_ORDER):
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
                ridge=_each(given.ridge or 0.0, given.order), modes=self.judge.counts[-1]
            )
            self.contest.enter(self.judge.candidate(best if settled else self._quickly(best)))
            return

        rivals = self.contest.best
        best = self._first_poles(best) if given.poles is None else self._delayed(best, best.poles)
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
        ladder = [best._replace(modes=count) for count in self.judge.counts]
        kept = ladder[self.judge.counts.index(self.judge.modes(best))]
        self.judge.scores[kept] = self._score(best)
        self._walk(kept, ladder)

    def _first(self) -> Trial:
        """Where the search begins, with all the settings that are given."""
        given, count = self.given, self.samples.input_count
        order = given.order if given.poles is not None and given.size and given.order else 1
        poles = (0.5,) if given.poles is None else _each(given.poles, 1)
        trial = Trial(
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

    def _quickly(self, trial: Trial) -> Trial:
        """For a long record: switches from the ends of its runs, and the ridge from its moments."""
        samples, parts = self.samples, self.experiment.segments
        ends = np.concatenate([np.arange(p.rows.start, p.rows.stop)[-_END:] for p in parts[-8:]])
        brief = Experiment(
            replace(samples, **{name: getattr(samples, name)[ends] for name in BY_SAMPLE})
        )

        @functools.cache
        def left(trial: Trial) -> float:
            linear = trial._replace(sizes=trial.sizes[:1]).structure
            return float(np.sqrt(Regression(brief, linear).left((1e-8,)).sum()))

        def better(other: Trial) -> Trial:
            return other if left(other) < (1 - _ORDER_GAIN) * left(trial) else trial

        for name in ("offset", "feedthrough")[len(parts) == 1 :]:
            if getattr(self.given, name) is None:
                trial = better(trial._replace(**{name: True}))  # type: ignore[arg-type]
        if left(trial) > _POOR * np.sqrt(brief.samples.states.var(axis=0).sum()):
            trial = better(trial._replace(delay=self._delays(trial, trial.poles)))
        error, least = self.judge.regression(trial).held_out_error, np.inf
        for ridge in ((r,) * len(trial.sizes) for r in _RIDGES[1::2]):
            if (found := error(ridge)) > (1 - _GAIN / 10) * least:
                break
            trial, least = trial._replace(ridge=ridge), found
        return trial

    def _cost(self, trial: Trial, pole: float) -> float:
        return self.poles.cost(trial.structure._replace(sizes=(4,)), (pole,))

    def _first_poles(self, trial: Trial) -> Trial:
        """The best first-order series, of each basis that is allowed."""
        given, search = self.given, self.poles

        def laguerre(trial: Trial) -> Trial:
            return trial._replace(
                poles=search.extended(trial.structure, (), [given.basis == "kautz"])
            )

        trial = self._better(laguerre(trial), map(laguerre, self._toggled(trial, ["offset"])))
        trial = self._better(trial, self._toggled(trial, ["feedthrough"]))
        trial = self._delayed(trial, None)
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

    def _delayed(self, trial: Trial, poles: Poles | None) -> Trial:
        return self._better(trial, [trial._replace(delay=self._delays(trial, poles))])

    def _delays(self, trial: Trial, poles: Poles | None) -> tuple[int, ...]:
        if (
            self.given.delay is None
            and self.experiment.changes
            and len(trial.delay) <= _MOST_DELAYS
        ):
            # The search fits many times, so it takes a small series.
            small = trial._replace(sizes=trial.sizes[:1], diagonal=False)
            second = small._replace(sizes=tuple(map(min, trial.sizes, (4, 2))))
            if len(trial.sizes) > 1 and second.structure.term_count <= _FEW_TERMS:
                small = second
            return self.poles.delays(small.structure, poles)
        return trial.delay

    def _raised(self, trial: Trial) -> Trial:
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
        if trial.offset and given.offset is None:
            # It may only have stood in for this order, and it makes short histories worth less.
            trial = self._better(trial, [trial._replace(offset=False)], -_GAIN / 4)
        trial = self._better(trial, self._toggled(trial, ["diagonal"]))
        if order == 2:
            # An input that acts through products shows its delay only now.
            trial = self._delayed(trial, trial.poles)
        trial = self._better(trial, [self._refined(trial)])
        if order < 4 and given.poles is None and given.basis in (None, "generalized"):
            trial = self._better(trial, self._afresh(trial))
        return self._polished(trial)

    def _afresh(self, trial: Trial) -> list[Trial]:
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

    def _polished(self, trial: Trial) -> Trial:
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

    def _larger(self, trial: Trial) -> Iterator[Trial]:
        """Series with more filters: in all orders, then in all but the highest, and so on."""
        for orders in range(len(trial.sizes), 0, -1):
            steps = [(k < orders) * (1 + (k < 2)) for k in range(len(trial.sizes))]
            sizes = np.minimum(np.add(trial.sizes, steps), _MOST_FILTERS + 2)
            larger = trial._replace(sizes=tuple(sizes.tolist()))
            if self._affordable(larger):
                yield larger
                if larger.structure.term_count <= _FEW_TERMS:
                    yield self._refined(larger)

    def _affordable(self, trial: Trial) -> bool:
        terms, count = trial.structure.term_count, len(self.samples)
        stored = np.sqrt(_STORED / len(self.experiment.segments))
        return terms <= min(stored, _MOST_TERMS, count / 4, np.sqrt(_EFFORT / count))

    def _refined(self, trial: Trial) -> Trial:
        if self.given.poles is not None:
            return trial
        poles = trial.poles
        if self.given.basis not in ("laguerre", "kautz"):
            poles = repeated(poles, min(trial.sizes[0], _MOST_FILTERS))
        found = self.poles.refined(trial.structure, poles)
        return trial if found == poles else trial._replace(poles=found)

    def _toggled(self, trial: Trial, names: Iterable[str]) -> list[Trial]:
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

    def _ridged(self, trial: Trial, positions: Iterable[int]) -> Trial:
        """Walk the ridges at these `positions` in turn."""
        for k in positions if self.given.ridge is None else ():
            ridges = [(*trial.ridge[:k], ridge, *trial.ridge[k + 1 :]) for ridge in _RIDGES]
            ladder = [trial._replace(ridge=ridge) for ridge in ridges]
            trial = self._better(trial, [self._walk(trial, ladder, flat=True)], _GAIN / 4)
        return trial

    def _walk(self, trial: Trial, ladder: list[Trial], flat: bool = False) -> Trial:
        """Go up the ladder, or else down, while the error falls (or, going up, stays `flat`)."""
        best, first = trial, ladder.index(trial)
        for rungs, level in ((ladder[first + 1 :], flat), (ladder[:first][::-1], False)):
            for rung in rungs:
                if self._score(rung) >= self._score(best) * (1.005 if level else 0.995):
                    break
                best = min(best, rung, key=self._score)
            # A ridge that may be larger at no cost is not what holds the fit back.
            idle = level and rungs and self._score(rungs[0]) < 1.005 * self._score(trial)
            if idle or self._score(best) < (1 - _GAIN) * self._score(trial):
                break
        return best

    def _better(self, trial: Trial, others: Iterable[Trial], gain: float = _GAIN) -> Trial:
        """The best of `others` if it is clearly better than `trial`, and otherwise `trial`."""
        best = min(others, key=self._score, default=trial)
        return best if self._score(best) < (1 - gain) * self._score(trial) else trial


def _smallest_above(trial: Trial) -> Trial:
    return trial._replace(sizes=(*trial.sizes, 1))


def _each(setting: Any, count: int) -> tuple[Any, ...]:
    return setting if isinstance(setting, tuple) else (setting,) * count
