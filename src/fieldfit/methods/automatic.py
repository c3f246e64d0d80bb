"""What `fit` does with no method: every method that suits the data offers its candidates."""

import contextlib
import math
from dataclasses import dataclass, replace

from fieldfit.errors import DataError
from fieldfit.methods.autoregressive import Autoregressive
from fieldfit.methods.autoregressive_search import Search
from fieldfit.methods.differences import is_rough
from fieldfit.methods.interface import Candidate, Contest, Dynamics, check_counts
from fieldfit.methods.linear import Linear
from fieldfit.methods.mean import Mean
from fieldfit.methods.polynomial import Polynomial
from fieldfit.methods.samples import Samples
from fieldfit.methods.sparse_flow import SparseFit
from fieldfit.methods.stability import check_long_run
from fieldfit.methods.volterra import Volterra

# The most terms an equation for which differential equations are tried, and for long shots.
_MOST_TERMS, _FEW_TERMS = 300, 40
# Differential equations suit a record if their error is below these shares of the mean's and the
# linear model's. They last better beyond the horizon, so a map must then be this many times better.
_FLOW_ERROR, _FLOW_GAIN, _FLOW_PREFERENCE = 0.5, 0.8, 3.0


@dataclass(frozen=True)
class Automatic:
    """Choose the method as well as its settings.

    Parameters
    ----------
    modes
        The number of EOFs; False models the variables as they are.
    """

    modes: int | bool | None = None

    def __post_init__(self) -> None:
        check_counts(self, modes=1)

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Let the methods compete, the cheapest first."""
        Mean(self.modes).offer(samples, contest)
        # A longer lag only stands in for the delays that an autoregressive model has.
        Linear(self.modes, lag=1).offer(samples, contest)
        maps = Search(Autoregressive(self.modes), samples, contest)
        if degree := _solving_degree(samples, maps.degrees):
            Polynomial(self.modes, degree, sparse=True).offer(samples, contest)
            return
        if samples.input_count:
            self._offer_driven(samples, contest, maps)
        else:
            self._offer_free(samples, contest, maps)

    def _offer_free(self, samples: Samples, contest: Contest, maps: Search) -> None:
        linear_error = contest.best
        if maps.degrees or not is_rough(samples):
            self._offer_flows(samples, contest)
        if contest.best < min(_FLOW_ERROR, _FLOW_GAIN * linear_error):
            maps.contest = _Qualifier(contest, contest.best / _FLOW_PREFERENCE)
        linear = maps.linear() if maps.beyond_linear else maps.first
        for degree in maps.degrees:
            maps.nonlinear(linear, degree)

    def _offer_driven(self, samples: Samples, contest: Contest, maps: Search) -> None:
        linear_error = contest.best
        linear = maps.linear()
        # A method that refuses these data leaves the field to the others.
        with contextlib.suppress(DataError):
            Volterra(modes=self.modes).offer(samples, contest)
        for degree in maps.degrees:
            maps.nonlinear(linear, degree)
        # Flows cost the most, and are no use where hidden states matter this much.
        if maps.degrees and contest.best > linear_error / _FLOW_PREFERENCE:
            self._offer_flows(samples, contest)

    def _offer_flows(self, samples: Samples, contest: Contest) -> None:
        if samples.reduced or _terms(samples, 2) <= _MOST_TERMS:
            with contextlib.suppress(DataError):
                Polynomial(self.modes).offer(samples, contest)


@dataclass(frozen=True)
class _Qualifier:
    """A contest in which only candidates with an error below `bar` can win."""

    contest: Contest
    bar: float

    @property
    def horizon(self) -> int:
        return self.contest.horizon

    @property
    def best(self) -> float:
        return min(self.bar, self.contest.best)

    def enter(self, candidate: Candidate) -> None:
        self.score(candidate)

    def score(self, candidate: Candidate) -> float:
        def fit(held_out: int | None) -> Dynamics:
            if held_out is None and error > self.bar:
                raise DataError("not far better than the differential equations")
            return candidate.fit(held_out)

        error = self.contest.score(replace(candidate, fit=fit))
        return error


def _terms(samples: Samples, degree: int) -> int:
    return math.comb(samples.size + samples.input_count + degree, degree)


def _solving_degree(samples: Samples, degrees: list[int]) -> int | None:
    """The lowest degree of sparse differential equations that leave only the sensors' noise.

    Nothing else can then be better, except by chance.
    """
    if samples.reduced or not degrees:
        return None
    for degree in range(2, max(degrees) + 1):
        likely = degree == 2 and not samples.input_count
        if _terms(samples, degree) <= (_MOST_TERMS if likely else _FEW_TERMS):
            with contextlib.suppress(DataError):
                found = SparseFit(samples, degree)
                if found.explains_data:
                    check_long_run(found.fit(None), samples)
                    return degree
    return None
