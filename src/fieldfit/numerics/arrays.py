"""The arrays' type, and their place in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> Array:
    """Zeros that begin on a cache line: a vector load that straddles two takes twice as long."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    offset = -memory.ctypes.data % 64
    return memory[offset : offset + size].view(dtype).reshape(shape)
