"""What a method and its dynamics must provide. The rest of the package treats them all alike."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np

from fieldfit.errors import DataError, check_count
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion

MOST_TERMS = 6000


class Symbol(NamedTuple):
    """What a variable of an equation stands for: a state or input `lag` steps back, harmonic
    `number` of the season, or the output of filter `lag` of input `number`, or of that
    input's square or cube about its mean."""

    kind: Literal["state", "input", "cos", "sin", "filter", "square", "cube"]
    number: int
    lag: int = 0


class Equation(NamedTuple):
    """A model as it is printed: each state's tendency per step, or its value.

    `errors`, if known, are the standard errors of `right.coefficients`.
    """

    left: Literal["tendency", "value"]
    right: Expansion
    symbols: tuple[Symbol, ...]
    errors: Array | None = None


class Step(NamedTuple):
    """One step without noise, and its Jacobians with respect to [state, inputs]."""

    state: Array
    output: Array
    state_jacobian: Array
    output_jacobian: Array


class Dynamics(Protocol):
    """A fitted model of the leading states. It is a frozen dataclass, saved field by field.

    Its own state is a vector of all that it remembers after a sample, that sample's inputs too.
    """

    @property
    def size(self) -> int:
        """How many of the samples' states it models."""

    @property
    def window(self) -> int:
        """The least number of samples that it can start from."""

    @property
    def stride(self) -> int:
        """How many of the data's steps one of its own spans; nearly always 1."""

    def start(self, samples: Samples, at: Array) -> Array:
        """Its state (starts, memory) after each of the samples `at`, using no later sample."""

    def run(
        self,
        state: Array,
        inputs: Array,
        phase: Array,
        members: int = 0,
        rng: np.random.Generator | None = None,
    ) -> Array:
        """The next samples (starts, steps, max(members, 1), size), or a `DivergenceError`.

        `inputs` (starts, steps, inputs) and `phase` (starts, steps) carry those samples' stamps.
        """

    def step(self, state: Array, inputs: Array, phase: float) -> Step:
        """One step of `run` from one `state` (memory,), with Jacobians."""

    def equation(self) -> Equation:
        """The equations that run."""


class Complexity(IntEnum):
    """A candidate wins over those of a lower class only by a margin that is not noise."""

    MEAN = 0
    LINEAR = 1
    LINEAR_WITH_MEMORY = 2
    SPARSE = 3
    NONLINEAR = 4
    HIGH_ORDER = 5


@dataclass(frozen=True, eq=False)
class Candidate:
    """One choice of settings.

    Attributes
    ----------
    settings
        The method with every setting filled in.
    complexity
        Its class.
    fit
        Fits it without one of `samples.block`, or with None to all samples. By raising
        `DataError` or `DivergenceError` it withdraws, and the message is kept as the reason.
    remark
        A sentence for the model's summary, should it win.
    """

    settings: "Method"
    complexity: Complexity
    fit: Callable[[int | None], Dynamics]
    remark: str = ""


class Contest(Protocol):
    """The selection loop, as a method sees it."""

    @property
    def horizon(self) -> int:
        """The length of the held-out runs, in steps."""

    @property
    def best(self) -> float:
        """The lowest score so far."""

    def enter(self, candidate: Candidate) -> None:
        """Add a candidate. If it stays the only one, it wins unscored."""

    def score(self, candidate: Candidate) -> float:
        """Add a candidate and give its held-out error, as a share of the mean's."""


class Method(Protocol):
    """A frozen dataclass of settings, of which those left as None are chosen from the data."""

    @property
    def modes(self) -> int | bool | None:
        """The number of EOFs; False for none."""

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Put candidates into the contest, using their scores to guide a search if it likes."""


def check_counts(method: object, **lowest: int) -> None:
    """Refuse settings that are neither None nor a whole number from their lowest value up."""
    for name, least in lowest.items():
        value = getattr(method, name)
        if value is not None and not (name == "modes" and value is False):
            check_count(name, value, least)


def check_terms(count: int) -> None:
    """Refuse a model whose moments would not fit in memory, before any is computed."""
    if count > MOST_TERMS:
        raise DataError(
            f"The model would have {count:,} terms an equation; the limit is {MOST_TERMS:,}. "
            "Ask for fewer modes, a lower degree or a shorter memory."
        )
