"""The arrays' type, their place in memory, and even choices from them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> Array:
    """Zeros that begin on a cache line: a vector load that straddles two takes twice as long."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    offset = -memory.ctypes.data % 64
    return memory[offset : offset + size].view(dtype).reshape(shape)


def evenly(length: int, count: int) -> Array:
    """At most `count` of `length` positions, evenly spread from the first to the last."""
    return np.unique(np.linspace(0, length - 1, min(count, length)).round().astype(np.intp))


def cuts(length: int, size: int) -> list[slice]:
    """Nearly equal slices of at most `size`."""
    count = max(1, -(-length // max(size, 1)))
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]
