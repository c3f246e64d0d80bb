"""What `fit` does with no method: every method that suits the data offers its candidates."""

from dataclasses import dataclass

from fieldfit.methods.interface import Contest, check_counts
from fieldfit.methods.linear import Linear
from fieldfit.methods.mean import Mean
from fieldfit.methods.samples import Samples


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
        """Let the methods compete."""
        Mean(self.modes).offer(samples, contest)
        Linear(self.modes).offer(samples, contest)
