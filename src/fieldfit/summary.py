"""A model in plain words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fieldfit.data.clock import Clock
from fieldfit.data.layout import Layout
from fieldfit.encoding import Encoding
from fieldfit.excerpts import Census
from fieldfit.methods.interface import Dynamics, Method
from fieldfit.numerics.arrays import Array
from fieldfit.selection import Choice


@dataclass(frozen=True, eq=False)
class Training:
    """What a model was fitted to.

    Attributes
    ----------
    count, runs, gaps
        The numbers of complete samples, of runs, and of gaps within the runs.
    first, last
        The times of the first and the last sample.
    input_limits
        Shape (2, inputs): the least and the greatest scaled inputs.
    notes
        What was done to the data as they were read.
    trailing_inputs
        Shape (steps, inputs): those that came after the last complete sample, as they were given.
    """

    count: int
    runs: int
    gaps: int
    first: str
    last: str
    input_limits: Array
    notes: tuple[str, ...]
    trailing_inputs: Array | None = None

    @classmethod
    def of(cls, census: Census, clocks: tuple[Clock, ...], notes: tuple[str, ...]) -> "Training":
        """Describe all the training samples."""
        times = census.times
        runs, ends = len(np.unique(times.runs)), times.at(np.array([0, len(times) - 1]))
        first, last = (_stamp(clocks[run], tick) for run, tick in zip(*ends, strict=True))
        return cls(len(times), runs, len(times.runs) - runs, first, last, census.limits, notes)


def summarise(
    method: Method,
    dynamics: Dynamics,
    encoding: Encoding,
    training: Training,
    choice: Choice | None,
) -> str:
    """The lines of `facts`, under the method's settings."""
    lines = [
        f"  {topic + ':':9}{text}" for topic, text in facts(dynamics, encoding, training, choice)
    ]
    return "\n".join([repr(method), *lines])


def facts(
    dynamics: Dynamics, encoding: Encoding, training: Training, choice: Choice | None
) -> list[tuple[str, str]]:
    """Pairs of a topic and a sentence about it."""
    read = f"{training.count:,} samples, step {encoding.clock}, {training.first} to {training.last}"
    read += f", in {training.runs} runs" * (training.runs > 1)
    read += f", with {training.gaps} gap{'s' * (training.gaps > 1)}" * (training.gaps > 0)
    found = [("Data", _variables(encoding.layout)), ("Read", read)]
    if encoding.input_layout.variables:
        found.insert(1, ("Inputs", _variables(encoding.input_layout)))
    found += [("Note", note) for note in training.notes]
    constant = [
        n for n, c in encoding.layout.columns.items() if not encoding.basis.weights[c].any()
    ]
    if constant:
        found.append(("Note", f"Constant or empty, so not modelled: {', '.join(constant)}."))
    found += [
        ("Removed", f"{encoding.season}; put back in results"),
        ("State", _state(dynamics, encoding)),
    ]
    if dynamics.stride > 1:
        found.append(
            ("Note", f"G has a Nyquist mode: runs move {dynamics.stride} steps at a time.")
        )
    if choice is not None:
        found += [("Choice", choice.reason), ("Skill", _skill(choice, encoding.clock))]
    return found


def _stamp(clock: Clock, tick: int) -> str:
    time = clock.times(tick)[()]
    if clock.kind == "number":
        return f"{time:.10g}"
    if clock.kind == "duration":
        return str(pd.Timedelta(time))
    if clock.dated and clock.unit in ("years", "months", "days"):
        return str(time).replace("T", " ").split()[0]
    return str(time).replace("T", " ").removesuffix(".000000000").removesuffix(".000000")


def _variables(layout: Layout) -> str:
    described = []
    for variable in layout.variables[:12]:
        grid = " × ".join(
            f"{n} {dim}" for dim, n in zip(variable.dims, variable.shape, strict=True)
        )
        details = ", ".join(filter(None, [variable.attrs.get("units"), grid]))
        described.append(variable.name + f" ({details})" * bool(details))
    more = len(layout.variables) - len(described)
    return ", ".join(described) + f" and {more} more" * bool(more)


def _state(dynamics: Dynamics, encoding: Encoding) -> str:
    size, basis = dynamics.size, encoding.basis
    if not encoding.reduced:
        return "the variable as it is" if size == 1 else f"the {size} variables as they are"
    share = basis.variances[:size].sum() / (basis.variances.sum() + basis.lost_variance)
    return f"{size} mode{'s' * (size > 1)}, with {share:.1%} of the variance"


def _skill(choice: Choice, clock: Clock) -> str:
    def overall(errors: Array) -> float:
        return float(np.sqrt(np.mean(errors**2)))

    error, leads = overall(choice.error), len(choice.error)
    first, second = (error / (overall(r) or 1.0) for r in (choice.climatology, choice.persistence))
    return (
        f"Over {leads} step{'s' * (leads > 1)} of {clock}, the held-out error of {choice.target} "
        f"is {first:.3g} of climatology's and {second:.3g} of persistence's. "
        "The same runs chose the model; `validate` gives an independent figure."
    )
