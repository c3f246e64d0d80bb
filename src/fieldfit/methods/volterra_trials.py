"""One Volterra series in a search: its settings, its regression and its score."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.interface import Candidate, Complexity, Contest, Dynamics
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_design import Experiment, Structure
from fieldfit.methods.volterra_fit import Regression
from fieldfit.methods.volterra_poles import Poles
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.filters import FilterBank, repeated


class Trial(NamedTuple):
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


class Judge:
    """Fits and scores trials for `given`, a `Volterra`, and enters them into the contest."""

    def __init__(self, given: Any, samples: Samples, contest: Contest) -> None:
        self.given, self.contest = given, contest
        self.counts = samples.mode_counts(given.modes)
        self.samples = samples.leading(self.counts[-1])
        self.experiment = Experiment(self.samples)
        self.scores: dict[Trial, float] = {}
        self._regressions: dict[Trial, Regression] = {}

    def score(self, trial: Trial) -> float:
        """Its held-out error, or infinity if it can't be fitted."""
        if trial not in self.scores:
            try:
                if len(trial.sizes) == (self.given.order or len(trial.sizes)):
                    self.scores[trial] = self.contest.score(self.candidate(trial))
                else:
                    # A lower order than the one asked for only guides the search, and can't win.
                    self.scores[trial] = float(np.sqrt(self._left(trial).sum()))
            except DataError:
                if not self.scores:
                    raise
                self.scores[trial] = np.inf
        return self.scores[trial]

    def _left(self, trial: Trial) -> Array:
        return self.regression(trial).left(trial.ridge)

    def modes(self, trial: Trial) -> int:
        """The fewest modes that hold all but a trifle of what the series explains."""
        if trial.modes or len(self.counts) == 1:
            return trial.modes or self.counts[0]
        left = self._left(trial)
        beyond = np.cumsum((self.samples.states.var(axis=0) - left)[::-1])[::-1]
        return next(
            (n for n in self.counts[:-1] if beyond[n:].max() < 1e-4 * left.sum()), self.counts[-1]
        )

    def regression(self, trial: Trial) -> Regression:
        """The latest are kept, as candidates that differ only in ridge or modes share them."""
        key = trial._replace(ridge=(), modes=0)
        found = self._regressions.pop(key, None) or Regression(self.experiment, trial.structure)
        self._regressions = dict([*self._regressions.items()][-1:]) | {key: found}
        return found

    def candidate(self, trial: Trial) -> Candidate:
        """The trial as the contest takes it, with every setting filled in."""
        modes = self.modes(trial)

        def fit(held_out: int | None) -> Dynamics:
            return self.regression(trial).fit(held_out, trial.ridge, modes)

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


def _shortest(values: tuple[Any, ...]) -> Any:
    return values if len(set(values)) > 1 else values[0]
