"""Any linear model as a sequence of matrices, one for each step of its seasonal cycle."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from fieldfit.diagnostics.common import (
    FIT_LINEAR,
    delays,
    refusal,
    remembered,
    whole_steps,
    with_feedback,
)
from fieldfit.diagnostics.refits import settings_with_real_rates
from fieldfit.errors import check_count
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.methods.interface import Dynamics
from fieldfit.model import Model
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.ensemble import season_of

_USUAL_LEADS = 24


def is_linear(dynamics: Dynamics) -> bool:
    """Whether the dynamics are linear in states and inputs; the season may multiply either."""
    if not isinstance(dynamics, Flow | DelayMap):
        return False
    right = dynamics.tendency if isinstance(dynamics, Flow) else dynamics.image
    first_harmonic = right.origin.size - 2 * getattr(dynamics, "harmonics", 0)
    used = (right.terms[index] for index in np.flatnonzero(right.coefficients.any(axis=0)))
    return all(sum(variable < first_harmonic for variable in term) <= 1 for term in used)


class LinearSteps:
    """The matrices that advance a linear model's states and delays from a time of year.

    Attributes
    ----------
    size, width
        The number of states, and of states with their delays.
    cycle
        The steps after which the matrices repeat.
    phase
        The place of the initial state in the cycle.
    coords
        The `start`, as a coordinate for results that depend on it.
    """

    def __init__(self, model: Model, start: int = 1) -> None:
        self.model, self.dynamics = model, with_feedback(model, FIT_LINEAR)
        if not is_linear(self.dynamics):
            raise refusal(model, "is nonlinear", f"{FIT_LINEAR}, or see `fixed_points`")
        self.size = self.dynamics.size
        self.width = self.size * delays(self.dynamics)
        self.duration = self.dynamics.stride * model.encoding.clock.step
        season, self.period = model.encoding.season, model.samples.period or 1.0
        parts = 12 if season.annual or season.period is None else int(np.ceil(self.period))
        check_count("start", start, most=parts)
        # The first time of the data's own lattice that lies in the month or step asked for.
        wanted = (start - 1) / (12 if season.annual else self.period)
        known = model.samples.phase[-1]
        self.phase = known + np.ceil((wanted - known) * self.period - 1e-6) / self.period
        self.cycle = round(self.period) if getattr(self.dynamics, "harmonics", 0) else 1
        seasonal = self.cycle > 1 or len(self.dynamics.noise.covariance) > 1
        self.coords = {"start": start} if seasonal else {}
        self._jacobians: dict[int, Array] = {}

    def place(self, step: int) -> int:
        """The step of the first cycle that step number `step` repeats."""
        return round(step * self.cycle / self.period) % self.cycle

    def jacobian(self, step: int) -> Array:
        """Of step number `step`, from 0, with respect to all that is remembered and the inputs."""
        step = self.place(step)
        if step not in self._jacobians:
            samples = self.model.samples
            state = 0 * remembered(self.dynamics, samples, np.array([len(samples) - 1]))[0]
            phase = (self.phase + (step + 1) / self.cycle) % 1
            found = self.dynamics.step(state, np.zeros(samples.input_count), phase)
            self._jacobians[step] = found.state_jacobian[: self.width]
        return self._jacobians[step]

    def matrix(self, step: int) -> Array:
        """Shape (width, width): what step number `step` does to the states and their delays."""
        return self.jacobian(step)[:, : self.width]

    def kicks(self, step: int) -> Array:
        """Shape (size, size): the covariance of the noise that step number `step` adds."""
        covariance = self.dynamics.noise.covariance
        phase = np.array(self.phase + (step + 1) / self.period)
        return covariance[season_of(phase, len(covariance))]

    def products(self, initial: Array) -> Iterator[Array]:
        """What becomes of the columns of `initial` after each step."""
        for step in itertools.count():
            initial = self.matrix(step) @ initial
            yield initial

    def leads(self, leads: Any) -> tuple[Array, Array]:
        """Leads in the model's own steps, sorted, and in the data's time."""
        stride = self.dynamics.stride
        if leads is None:
            leads = stride * np.arange(1, max(2, _USUAL_LEADS // stride) + 1)
        steps = np.unique(whole_steps(self.model, "leads", leads)) // stride
        return steps, steps * self.duration

    def product(self, steps: range) -> tuple[Array, float]:
        """The product of those steps' matrices, scaled to about 1, and the scale's logarithm."""
        product, logarithm = np.eye(self.width), 0.0
        for step in steps:
            product = self.matrix(step) @ product
            norm = np.abs(product).max() or 1.0
            product, logarithm = product / norm, logarithm + np.log(norm)
        return product, logarithm

    def leading_rate(self) -> float:
        """The growth rate, per step of the model, of its least damped mode."""
        product, logarithm = self.product(range(self.cycle))
        radius = np.abs(np.linalg.eigvals(product)).max()
        return (np.log(radius) + logarithm) / self.cycle if radius else -np.inf

    def require_memory(self) -> None:
        """Refuse a model that forgets its state at once."""
        if not self.matrix(0)[: self.size].any():
            raise refusal(self.model, "has no memory: its G is zero", FIT_LINEAR)

    def rates(self, step: int = 0, inputs: bool = False) -> Array:
        """B, or [B, D], per step of the data, during step number `step`."""
        self.require_memory()
        size, count = self.size, self.model.samples.input_count if inputs else 0
        if self.width > size:
            cause = f"remembers {self.width // size} samples, so it has no single B"
            raise refusal(self.model, cause, "Use `propagator`, or fit ff.Linear()")
        equation = self.dynamics.equation()
        if equation.left == "tendency":
            return equation.right.jacobian(equation.right.origin)[:, : size + count]
        values = np.linalg.eigvals(self.matrix(step))
        if np.any((values.imag == 0) & (values.real <= 0)):
            cause = "has no real B, because G has a negative eigenvalue (a Nyquist mode)"
            raise refusal(self.model, cause, settings_with_real_rates(self.model))
        jacobian = self.jacobian(step)
        if count and (jacobian.shape[1] < size + 2 * count or jacobian[:, size + count :].any()):
            raise refusal(self.model, "takes its inputs at other delays than 1", FIT_LINEAR)
        whole = np.eye(size + count)
        whole[:size] = jacobian[:, : size + count]
        return np.real(scipy.linalg.logm(whole))[:size]

    def white_noise(self) -> Array:
        """The Q, per step, for which the integral of `exp(B t) Q exp(B t)'` is the first kick."""
        rates, vectors = np.linalg.eig(self.rates())
        sums = rates[:, None] + rates.conj()
        gain = np.divide(np.expm1(sums), sums, out=np.ones_like(sums), where=sums != 0)
        inverse = np.linalg.inv(vectors)
        modal = inverse @ self.kicks(0) @ inverse.conj().T / gain
        return (vectors @ modal @ vectors.conj().T).real
