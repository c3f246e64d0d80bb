"""From data to a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fieldfit.data.read import NOTES, as_runs
from fieldfit.data.region import Region
from fieldfit.errors import DataError, check_count
from fieldfit.excerpts import rows_held
from fieldfit.learning import learn_encoding
from fieldfit.methods.automatic import Automatic
from fieldfit.methods.interface import Dynamics, Method
from fieldfit.methods.samples import Samples
from fieldfit.model import Model
from fieldfit.selection import select
from fieldfit.summary import Training
from fieldfit.targets import Target, target_of

KEPT_SAMPLES = 10_000


def fit(
    data: Any,
    method: Method | None = None,
    *,
    inputs: str | Sequence[str] = (),
    target: str | Region | None = None,
    horizon: int | None = None,
    season: bool | float | None = None,
    weights: Any = None,
    dt: float | None = None,
) -> Model:
    """Fit a model to a record. The same call gives the same model.

    Parameters
    ----------
    data
        A Dataset, DataArray, DataFrame, array with time first, or path. A list of these holds
        separate runs, which are never joined end to end.
    method
        `Linear`, `Polynomial`, `Volterra` or `Autoregressive`, with any of its settings. What is
        left out, the method included, is chosen by held-out runs.
    inputs
        The variables that drive the system. The others that vary in time are modelled.
    target
        What that choice should get right: a variable, or the mean over a `Region`. By default,
        the whole field.
    horizon
        And for how many steps. By default, it is taken from the data's own time scales.
    season
        Whether to remove the seasonal cycle, or a cycle's period in steps. By default it is
        removed from dated records of three years or more.
    weights
        The cells' areas or volumes: an array, a coordinate's name, a mapping from variables to
        those, or False. By default, the file's cell areas or the cosine of latitude.
    dt
        The time step of data that have no times.
    """
    method = Automatic() if method is None else method
    if isinstance(method, type) or not hasattr(method, "offer"):
        raise DataError(f"The method is {method!r}. Give one such as ff.Linear(), or leave it out.")
    if horizon is not None:
        check_count("horizon", horizon, 1)
    runs = as_runs(data, dt=dt)
    names = [inputs] if isinstance(inputs, str) else list(inputs)
    encoding, record, found = learn_encoding(runs, names, method.modes, season, weights)
    samples = found.samples

    aim = target_of(target, encoding, record, samples)
    name = "the whole field" if encoding.reduced else "all variables"
    winner, dynamics, choice = select(method, samples, aim, horizon, str(target or name))

    notes = (note for run in runs for note in run.attrs.get(NOTES, "").splitlines())
    training = Training.of(found.census, record.clocks, tuple(dict.fromkeys(notes)))
    trailing = record.inputs_after(samples.run[-1], samples.tick[-1], rows_held(encoding.width))
    training = replace(training, trailing_inputs=trailing)
    return Model(winner.settings, dynamics, encoding, samples.last(KEPT_SAMPLES), training, choice)


def refit(method: Method, samples: Samples) -> Dynamics:
    """What a method makes of samples that are already encoded."""
    return select(method, samples, Target.all_states(samples), None, "")[1]
