"""Numba compilation, put off until a kernel first runs because importing Numba is slow."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning: they signal divergence.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}
_unregistered: list[Callable[..., Any]] = []
_lock = threading.Lock()

_INTERPRETED_OPERATIONS = 1e6
_allowance = 0.0


def helper(function: Function) -> Function:
    """Let kernels call `function`.

    Numba's cache watches only a kernel's own file: after editing a helper that another file
    uses, delete the `__pycache__` folders.
    """

    @before_compiling
    def register() -> None:
        import numba.extending

        numba.extending.register_jitable(**_OPTIONS)(function)

    return function


def before_compiling(register: Callable[[], None]) -> None:
    """Have `register` tell Numba of something, once Numba is needed."""
    _unregistered.append(register)


def kernel(function: Function, cost: Callable[..., float] | None = None) -> Function:
    """Compile `function` on its first call, cache it on disk and run it without the GIL."""

    @functools.cache
    def dispatcher() -> Callable[..., Any]:
        import numba

        while _unregistered:
            _unregistered.pop()()
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        global _allowance
        with _lock:
            if _allowance > 0:
                _allowance -= np.inf if cost is None else cost(*arguments)
            compiled = None if _allowance > 0 else dispatcher()
        if compiled is not None:
            return compiled(*arguments)
        with np.errstate(all="ignore"):
            return function(*arguments)

    return cast(Function, call)


def light_kernel(cost: Callable[..., float]) -> Callable[[Function], Function]:
    """A kernel that `interpreting` may leave uncompiled. `cost` counts a call's operations."""
    return functools.partial(kernel, cost=cost)


@contextmanager
def interpreting() -> Iterator[None]:
    """Run light kernels as plain Python, for as long as that is quicker than loading Numba.

    This is for a process that makes one small run and ends.
    """
    global _allowance
    _allowance = _INTERPRETED_OPERATIONS
    try:
        yield
    finally:
        _allowance = 0
