"""Numba compilation, put off until a kernel first runs because importing Numba is slow."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning: they signal divergence.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}
_unregistered: list[Callable[..., Any]] = []
_lock = threading.Lock()


def helper(function: Function) -> Function:
    """Let kernels call `function`.

    Numba's cache watches only a kernel's own file: after editing a helper that another file
    uses, delete the `__pycache__` folders.
    """
    _unregistered.append(function)
    return function


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, cache it on disk and run it without the GIL."""

    @functools.cache
    def dispatcher() -> Callable[..., Any]:
        import numba.extending

        while _unregistered:
            numba.extending.register_jitable(**_OPTIONS)(_unregistered.pop())
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with _lock:
            compiled = dispatcher()
        return compiled(*arguments)

    return cast(Function, call)
