"""A thin rod with an exothermic reaction, cooled along its length."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fieldfit.errors import DataError, check_count
from fieldfit.systems.checks import as_inputs, as_start
from fieldfit.systems.stepping import exponential

HEAT_OF_REACTION, HEAT_TRANSFER, ACTIVATION = 50.0, 2.0, 4.0
LONGEST_STEP = 0.0125


class CatalyticRod:
    """The rod of `catalytic_rod`, to be driven one sample at a time. It holds no state.

    Attributes
    ----------
    z : (points,)
        The positions of the interior points.
    """

    def __init__(self, dt: float = 0.05, points: int = 63) -> None:
        check_count("points", points)
        spacing = np.pi / (points + 1)
        order = np.arange(1, points + 1)
        self.z = spacing * order
        # Sines diagonalise the second difference, and this matrix of them is its own inverse.
        self._sines = np.sqrt(2 / (points + 1)) * np.sin(np.outer(order, self.z))
        self._heat = HEAT_OF_REACTION * self._sines
        self._uniform = self._sines.sum(axis=1)
        self._rates = -((2 / spacing * np.sin(self.z / 2)) ** 2) - HEAT_TRANSFER
        self._advance = exponential(self._rates, dt, LONGEST_STEP)

    def step(self, field: ArrayLike, u: float) -> np.ndarray:
        """The field (points,) one sample after `field`, with the coolant held at `u`."""
        coolant = as_inputs(np.ravel(u)[None], 1).item()
        return self._step(self._checked(as_start(field, len(self.z)), "at the start"), coolant)

    def ignited(self, u: float = 0.0) -> np.ndarray:
        """The hot steady field (points,) with the coolant held at `u`."""
        settle = CatalyticRod(1.0, len(self.z))
        field = 15 * np.sin(self.z)
        for _ in range(100):
            previous, field = field, settle.step(field, u)
            if np.allclose(field, previous, rtol=1e-12, atol=1e-12):
                break
        return field

    def _step(self, field: np.ndarray, u: float, when: str = "in this step") -> np.ndarray:
        cooling = (HEAT_TRANSFER * u - HEAT_OF_REACTION * np.exp(-ACTIVATION)) * self._uniform

        def source(modes: np.ndarray) -> np.ndarray:
            # The reaction has died out at the floor, which keeps a step past T = -1 finite.
            absolute = np.maximum(1 + self._sines.dot(modes), 0.01)
            return self._heat.dot(np.exp(-ACTIVATION / absolute)) + cooling

        return self._checked(self._sines @ self._advance(self._sines @ field, source), when)

    def _checked(self, field: np.ndarray, when: str) -> np.ndarray:
        if field.min() <= -1:
            raise DataError(
                f"The rod reaches T = {field.min():.4g} at z = {self.z[field.argmin()]:.3g} {when},"
                ' and its equation is singular at -1. Cool it less, or use start="ignited".'
            )
        return field


def catalytic_rod(
    inputs: ArrayLike, dt: float = 0.05, points: int = 63, start: ArrayLike | None = None
) -> xr.Dataset:
    """Simulate `T_t = T_zz + 50 (exp(-4 / (1 + T)) - exp(-4)) + 2 (u - T)`, with T = 0 at 0 and π.

    The rod is bistable: at u = 0 it can settle ignited, near 14 at its centre, or cold.

    Parameters
    ----------
    inputs : (samples,)
        The coolant's temperature u. Input k holds from sample k to sample k + 1.
    dt
        The time between samples.
    points
        The number of interior grid points.
    start : (points,) or "ignited"
        The first sample: a field, or the hot steady state under the first input. By default 0.

    Returns
    -------
    Dataset
        `temperature` (time, z) and `u` (time,). Sample k is the field before input k acts.

    Raises
    ------
    DataError
        If the rod cools to T = -1, its absolute zero.
    """
    u = as_inputs(inputs, 1)[:, 0]
    rod = CatalyticRod(dt, points)
    fields = np.zeros((len(u), points))
    if isinstance(start, str):
        if start != "ignited":
            raise DataError(f'start is {start!r}. Give "ignited", a field or None.')
        fields[0] = rod.ignited(u[0])
    elif start is not None:
        fields[0] = rod._checked(as_start(start, points), "at the start")
    for k in range(1, len(u)):
        fields[k] = rod._step(fields[k - 1], u[k - 1], f"at sample {k}")
    return xr.Dataset(
        {
            "temperature": (("time", "z"), fields, {"long_name": "rod temperature"}),
            "u": ("time", u, {"long_name": "coolant temperature"}),
        },
        {"time": dt * np.arange(len(u)), "z": ("z", rod.z, {"long_name": "position"})},
    )
