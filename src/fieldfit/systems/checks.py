"""Checks on the arguments of the simulators and the signals."""

import numpy as np
from numpy.typing import ArrayLike

from fieldfit.errors import DataError

Seed = int | np.random.Generator | None


def check_positive(name: str, value: float) -> None:
    """Refuse anything but a finite number above zero."""
    if not 0 < value < np.inf:
        raise DataError(f"{name} is {value!r}. Give a finite number above 0.")


def as_start(start: ArrayLike, size: int) -> np.ndarray:
    """Copy a starting state to an array (size,)."""
    state = np.array(start, dtype=float)
    if state.shape != (size,) or not np.isfinite(state).all():
        raise DataError(f"start has shape {state.shape} or a gap. Give {size} finite numbers.")
    return state


def as_inputs(
    inputs: ArrayLike, channels: int | None, low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    """Copy inputs to an array (samples, channels). `channels=None` allows any number."""
    values = np.array(inputs, dtype=float)
    table = values[:, None] if values.ndim == 1 else values
    if table.ndim != 2 or table.size == 0 or channels not in (None, table.shape[1]):
        raise DataError(f"inputs has shape {values.shape}. Give (samples, {channels or 'zones'}).")
    wrong = np.argwhere(~(np.isfinite(table) & (table >= low) & (table <= high)))
    if len(wrong):
        sample, channel = wrong[0]
        raise DataError(
            f"Input {channel + 1} is {table[sample, channel]:g} at sample {sample}. "
            f"Give finite values from {low:g} to {high:g}."
        )
    return table
