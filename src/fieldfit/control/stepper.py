"""One sample at a time, in the user's units, with Jacobians."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fieldfit.diagnostics.common import held_inputs, refusal
from fieldfit.errors import DataError, DivergenceError
from fieldfit.launch import launch_after, launches, warn_outside
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import DIVERGED

_SETTLING_STEPS, _NEWTON_STEPS = 200, 30

Outputs = int | str | Sequence[int | str] | None


class Step(NamedTuple):
    """The next state and the outputs, and their derivatives.

    `A` and `B` are the state's, by the old state and by the inputs. `C` and `D` are the outputs'.
    """

    state: Array
    outputs: Array
    A: Array
    B: Array
    C: Array
    D: Array


class Stepper:
    """A model as `state, outputs = f(state, inputs)`, without noise. It holds no state itself.

    Inputs and outputs are in the data's units, and carry the same stamp. Inputs are an array in the
    order of `inputs`, or a mapping or table by name. A state is a vector of all that the model
    remembers, on its own scales; with a season, its last entry is the phase.

    Parameters
    ----------
    model
        Any model that takes inputs.
    outputs
        The cells to give, by position or by label, such as `"temperature[31]"`. By default, all.

    Attributes
    ----------
    inputs, outputs
        The labels, in order.
    limits
        Shape (2, inputs): the least and the greatest inputs in training (with a season, anomalies).
    """

    def __init__(self, model: Model, outputs: Outputs = None) -> None:
        encoding = model.encoding
        if not encoding.input_layout.cells:
            raise refusal(model, "takes no inputs", "Fit it with `inputs`")
        labels = encoding.layout.labels()
        outputs = [outputs] if isinstance(outputs, str | int) else outputs
        cells = range(len(labels)) if outputs is None else [_cell(labels, o) for o in outputs]
        self.model, self.inputs = model, encoding.input_layout.labels()
        self.outputs = [labels[cell] for cell in cells]
        self._maps = encoding.basis.maps[: model.dynamics.size, cells].T.copy()
        self._climatology = encoding.basis.climatology[:, cells]
        self._weights = encoding.input_basis.weights
        self._period = encoding.season.period
        self.limits = (
            model.training.input_limits - encoding.zero[-len(self.inputs) :]
        ) / self._weights

    def start(self, history: Any = None) -> Array:
        """The state after the last sample of `history`, or by default of the training data."""
        model = self.model
        if history is None:
            launch = launch_after(model.encoding, model.dynamics.window, model.samples, None)
        else:
            launch, *others = launches(model.encoding, model.dynamics, history, None, None)
            if others:
                raise DataError("The history holds several runs. Give one at a time.")
        state = model.dynamics.start(launch.samples, launch.at)[0]
        return np.append(state, launch.samples.phase[launch.at]) if self._period else state

    def step(self, state: Array, inputs: Any) -> Step:
        """The sample that follows `state`, given its `inputs` (inputs,)."""
        encoding, values = self.model.encoding, self._checked(inputs, 1)[0]
        phase = (state[-1] + 1 / self._period) % 1 if self._period else 0.0
        shapes = encoding.season.shapes(np.array([phase]))[0]
        scaled = (values - shapes @ encoding.input_basis.climatology) * self._weights
        warn_outside(encoding, self.model.training.input_limits, scaled)
        found = self._advance(state[:-1] if self._period else state, scaled, phase)
        found = found._replace(outputs=found.outputs + shapes @ self._climatology)
        if not self._period:
            return found
        # The phase is a clock, not something that can be nudged.
        row, column = ((0, 1), (0, 0)), ((0, 0), (0, 1))
        return found._replace(
            state=np.append(found.state, phase),
            A=np.pad(found.A, (0, 1)),
            B=np.pad(found.B, row),
            C=np.pad(found.C, column),
        )

    def _advance(self, state: Array, scaled: Array, phase: float) -> Step:
        """A step of the dynamics, whose outputs are anomalies."""
        found, size = self.model.dynamics.step(state, scaled, phase), len(state)
        if not np.abs(found.output).max() < DIVERGED:
            raise DivergenceError("The step diverged. Keep the inputs within `limits`.", 1)
        moved, seen = found.state_jacobian, self._maps @ found.output_jacobian
        return Step(
            found.state,
            self._maps @ found.output,
            moved[:, :size].copy(),
            moved[:, size:] * self._weights,
            seen[:, :size],
            seen[:, size:] * self._weights,
        )

    def predict(self, state: Array, inputs: Any) -> tuple[Array, Array]:
        """The outputs (steps, outputs) for planned `inputs` (steps, inputs), and their Jacobian.

        The Jacobian has the shape (steps, outputs, steps, inputs).
        """
        plan = self._checked(inputs, -1)
        outputs = np.empty((len(plan), len(self.outputs)))
        jacobian, moved = np.zeros((*outputs.shape, *plan.shape)), np.zeros((len(state), plan.size))
        for k, values in enumerate(plan):
            state, outputs[k], a, b, c, d = self.step(state, values)
            jacobian[k] = (c @ moved).reshape(-1, *plan.shape)
            jacobian[k, :, k] = d
            moved = a @ moved
            moved[:, k * len(values) : (k + 1) * len(values)] = b
        return outputs, jacobian

    def steady(self, inputs: Mapping[str, float] | None = None) -> Step:
        """The step that leaves the state as it is, with `inputs` held.

        Those not named are at their training means. A season stands still at the end of the
        training data, the state has no entry for it, and inputs and outputs are anomalies.
        """
        scaled, phase = held_inputs(self.model, inputs), self.model.samples.phase[-1]
        warn_outside(self.model.encoding, self.model.training.input_limits, scaled)
        state = self.start()[: -1 if self._period else None]
        # Running first finds the equilibrium that the model goes to, if it has several.
        farthest = 10 * max(1, np.abs(state).max(), np.abs(scaled).max())
        for count in range(_SETTLING_STEPS + _NEWTON_STEPS):
            found = self._advance(state, scaled, phase)
            change = found.state - state
            if np.abs(change).max() < 1e-10 * (1 + np.abs(state).max()):
                mean = 0 if self.model.encoding.season.removed else self._climatology[0]
                return found._replace(outputs=found.outputs + mean)
            if count >= _SETTLING_STEPS or np.abs(found.state).max() > farthest:
                change = np.linalg.lstsq(np.eye(len(state)) - found.A, change)[0]
            state = state + change
        raise refusal(self.model, "has no steady state at these inputs", "Choose other inputs")

    def _checked(self, inputs: Any, steps: int) -> Array:
        count, named = len(self.inputs), hasattr(inputs, "keys")
        # A Series is a row of a table, or else the plan for a single input.
        if named and (getattr(inputs, "ndim", 2) > 1 or count > 1 or self.inputs[0] in inputs):
            layout = self.model.encoding.input_layout
            for name in set(layout.columns) - set(inputs.keys()):
                raise DataError(f"The inputs lack {name!r}. Give {', '.join(layout.columns)}.")
            inputs = np.hstack(
                [
                    np.reshape(np.asarray(inputs[n]), (-1, at.stop - at.start))
                    for n, at in layout.columns.items()
                ]
            )
        values = np.asarray(inputs, float)
        rows = values.reshape(-1, 1) if count == 1 and values.ndim < 2 else np.atleast_2d(values)
        if rows.shape[1:] != (count,) or steps not in (-1, len(rows)):
            raise DataError(
                f"The inputs have the shape {values.shape}. For each step, give one value of each "
                f"of {', '.join(self.inputs)}."
            )
        if not np.isfinite(rows).all():
            raise DataError(f"The inputs hold {rows[~np.isfinite(rows)][0]}. Give finite values.")
        return rows


def _cell(labels: list[str], output: int | str) -> int:
    if output in labels:
        return labels.index(str(output))
    if isinstance(output, int | np.integer) and 0 <= output < len(labels):
        return int(output)
    raise DataError(
        f"There is no output {output!r}. Give a label from {labels[0]!r} to {labels[-1]!r}, or a "
        f"position below {len(labels)}."
    )
