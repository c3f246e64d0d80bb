"""What `fit` does with no method: every method that suits the data offers its candidates."""

import contextlib
from dataclasses import dataclass

from fieldfit.errors import DataError
from fieldfit.methods.autoregressive import Autoregressive
from fieldfit.methods.autoregressive_search import Search
from fieldfit.methods.interface import Contest, check_counts
from fieldfit.methods.linear import Linear
from fieldfit.methods.mean import Mean
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra import Volterra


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
        linear = maps.linear() if samples.input_count or maps.beyond_linear else maps.first
        for degree in maps.degrees:
            maps.nonlinear(linear, degree)
        if samples.input_count:
            with contextlib.suppress(DataError):
                Volterra(modes=self.modes).offer(samples, contest)
