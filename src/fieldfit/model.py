"""The fitted model: one immutable class for every method."""

import html
import warnings
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fieldfit import progress
from fieldfit.data.clock import Clock
from fieldfit.data.layout import Coordinate, Layout, Variable
from fieldfit.data.write import PathLike
from fieldfit.encoding import Encoding
from fieldfit.equations import coefficient_table, format_equations
from fieldfit.errors import DataError, DivergenceError, ExtrapolationWarning, check_count
from fieldfit.launch import Launch, launch_after, launches, warn_outside
from fieldfit.methods.interface import Dynamics, Method
from fieldfit.methods.registry import SAVED
from fieldfit.methods.samples import Samples
from fieldfit.numerics.arrays import Array
from fieldfit.results import check_size, fields, join_runs, lead_coordinate, time_coordinate
from fieldfit.selection import Choice, Standing
from fieldfit.space.basis import Basis
from fieldfit.space.season import Season
from fieldfit.spread import widen, with_discarded_modes
from fieldfit.store import load_tree, save_tree
from fieldfit.summary import Training, summarise

Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model of a field. Results are in the data's own units, names and coordinates.

    Attributes
    ----------
    method
        The method, with every setting that was chosen filled in.
    dynamics
        The fitted equations, on scaled states.
    encoding
        The mean, season and basis that lead from the data to those states.
    samples
        The states and inputs at the end of the training data.
    training
        What was read.
    choice
        How the settings were chosen; None if there was nothing to choose.
    """

    method: Method
    dynamics: Dynamics
    encoding: Encoding
    samples: Samples
    training: Training
    choice: Choice | None

    def forecast(
        self,
        history: Any,
        steps: int,
        *,
        starts: Any = None,
        inputs: Any = None,
        members: int = 0,
        rng: Seed = None,
        anomalies: bool = False,
    ) -> xr.Dataset:
        """Forecast from one or many times of a history.

        Parameters
        ----------
        history
            Outputs and inputs, in any form that `fit` takes.
        steps
            How far ahead.
        starts
            Times in `history`; by default its last with values. No later output is used.
        inputs
            The inputs for the steps after the end of `history`.
        members
            The size of the ensemble, which is as wide as the model's held-out errors were.
            With 0 there is no noise.
        rng
            A seed or a generator for the noise.
        anomalies
            Leave out the mean and the seasonal cycle.

        Returns
        -------
        Dimensions `init`, `lead`, `member` if there are members, and then space.
        """
        check_count("steps", steps, 1)
        generator = _generator(rng)
        results = []
        for launch in launches(self.encoding, self.dynamics, history, starts, inputs, steps):
            states, ticks, phase = self.forecast_states(launch, steps, members, generator)
            clock = launch.clock
            coords = {
                "init": time_coordinate(clock, "init", launch.ticks),
                "lead": lead_coordinate(clock, ticks[0] - launch.ticks[0]),
                "valid_time": time_coordinate(clock, ("init", "lead"), ticks),
            }
            dims = ("init", "lead")
            results.append(self._fields(states, phase, dims, coords, members, generator, anomalies))
        return join_runs(results, "init")

    def simulate(
        self,
        history: Any = None,
        steps: int | None = None,
        *,
        inputs: Any = None,
        members: int = 0,
        rng: Seed = None,
        anomalies: bool = False,
    ) -> xr.Dataset:
        """Run freely from the end of a history.

        Parameters
        ----------
        history
            Outputs and inputs, in any form that `fit` takes; by default the training data.
        steps
            How many samples; by default one for each row of `inputs`.
        inputs
            The inputs for the steps to come. If they have times, those must continue the history.
        members
            How many noisy runs. With 0 there is one without noise, which for a nonlinear model
            is not their mean.
        rng
            A seed or a generator for the noise.
        anomalies
            Leave out the mean and the seasonal cycle.

        Returns
        -------
        Dimensions `time`, `member` if there are members, and then space.
        """
        if steps is None and inputs is None:
            raise DataError("Say how long to run: give `steps` (--steps) or `inputs` (--inputs).")
        generator, window = _generator(rng), self.dynamics.window
        if history is None:
            trailing = self.training.trailing_inputs
            found = [launch_after(self.encoding, window, self.samples, inputs, trailing)]
        else:
            found = launches(self.encoding, self.dynamics, history, None, inputs)
        results = []
        for launch in found:
            length = int(launch.input_ticks[-1] - launch.end) if steps is None else steps
            check_count("steps", length, 1)
            # The history's last rows may lack outputs; the result still begins with `inputs`.
            lead_in = 0 if inputs is None else int(launch.end - launch.ticks[0])
            run = self._run(launch, lead_in + length, members, generator)
            states, ticks, phase = (part[0, lead_in:] for part in run)
            coords = {"time": time_coordinate(launch.clock, "time", ticks)}
            dims = ("time",)
            results.append(self._fields(states, phase, dims, coords, members, generator, anomalies))
        return join_runs(results, "time")

    def forecast_states(
        self, launch: Launch, steps: int, members: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """States (starts, steps, members, states), with their ticks and phases (starts, steps)."""
        states, ticks, phase = self._run(launch, steps, members, rng)
        if members and self.choice is not None:
            widen(states, self.choice.spread, self.encoding.basis.variances)
        return states, ticks, phase

    def _run(
        self, launch: Launch, steps: int, members: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        dynamics, encoding, stride = self.dynamics, self.encoding, self.dynamics.stride
        check_count("members", members, 0)
        if steps % stride:
            raise DataError(
                "G has a negative real eigenvalue (a Nyquist mode), so this model moves only in "
                f"whole lags of {stride} steps, not {steps}. Ask for a multiple of {stride}, or "
                "fit with lag=1 or with the lag left out."
            )
        check_size(encoding, len(launch.at), steps // stride, members)
        progress.advance("Running")
        ticks = launch.ticks[:, None] + np.arange(stride, steps + 1, stride)
        phase = encoding.season.phase(launch.clock, ticks)
        if encoding.season.is_unseen(phase).any():
            warnings.warn(
                "The run enters a part of the seasonal cycle that the training data never covered. "
                "Its climate there is only a straight line between the parts that they did.",
                ExtrapolationWarning,
                stacklevel=3,
            )
        inputs = launch.drive(encoding, ticks, phase)
        warn_outside(encoding, self.training.input_limits, inputs)
        state = dynamics.start(launch.samples, launch.at)
        try:
            states = dynamics.run(state, inputs, phase, members, rng)
        except DivergenceError as error:
            began, failed = launch.ticks[error.run], ticks[error.run, error.step - 1]
            raise DivergenceError(
                f"The run from {launch.clock.times(began)} diverged at "
                f"{launch.clock.times(failed)}, in step {failed - began}. Run for fewer steps, "
                "keep the start and the inputs within the training range, or fit again with the "
                "settings left out, which favours stable models.",
                int(failed - began),
                error.run,
            ) from None
        if members:
            states = with_discarded_modes(states, self.samples, encoding.basis.variances, rng)
        return states, ticks, phase

    def _fields(
        self,
        states: Array,
        phase: Array,
        dims: tuple[str, ...],
        coords: dict[str, Any],
        members: int,
        rng: np.random.Generator,
        anomalies: bool,
    ) -> xr.Dataset:
        if not members:
            return fields(
                self.encoding, states[..., 0, :], None if anomalies else phase, dims, coords
            )
        coords = {**coords, "member": np.arange(members)}
        season = None if anomalies else phase[..., None]
        seed = int(rng.integers(2**63))
        return fields(self.encoding, states, season, (*dims, "member"), coords, seed)

    @property
    def coefficients(self) -> xr.DataArray:
        """The equations' coefficients (state, term), per unit of the data's time.

        Without a basis they are in the user's variables and units. A dropped term is exactly 0.
        """
        return coefficient_table(self.dynamics.equation(), self.encoding)["coefficients"]

    @property
    def standard_errors(self) -> xr.DataArray | None:
        """The standard error of each coefficient, or None if the method gives none."""
        return coefficient_table(self.dynamics.equation(), self.encoding).get("standard_errors")

    def equations(self, digits: int = 4) -> str:
        """The equations that run, one line a state."""
        return format_equations(self.coefficients, self.dynamics.equation().left, digits)

    @property
    def modes(self) -> xr.Dataset:
        """The anomaly, in the data's units, that one unit of each state stands for."""
        size = self.dynamics.size
        scales = np.diag(1 / self.encoding.state_scales[:size])
        return self.encoding.maps(scales, ["state"], {"state": self.encoding.state_names[:size]})

    @property
    def candidates(self) -> pd.DataFrame:
        """Every candidate's settings, class and held-out error as a share of climatology's."""
        standings = self.choice.standings if self.choice else ()
        return pd.DataFrame(map(asdict, standings), columns=list(Standing.__annotations__))

    def summary(self) -> str:
        """What was read, what was removed, what was chosen and why, and how well it forecasts."""
        return summarise(self.method, self.dynamics, self.encoding, self.training, self.choice)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self.summary())}</pre>'

    def save(self, path: PathLike) -> None:
        """Write the model as one NetCDF file, which `load` reads."""
        save_tree(self, path)


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` wrote."""
    parts = (Model, Encoding, Layout, Variable, Coordinate, Basis, Season, Clock)
    model: Model = load_tree(path, (*parts, Samples, Training, Choice, Standing, *SAVED))
    return model


def _generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise DataError(f"rng={rng!r}: give a seed of at least 0, or a generator.") from None
