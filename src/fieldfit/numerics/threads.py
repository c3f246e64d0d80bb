"""Threads for kernels that release the GIL."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Set within one of many tasks, which should start no threads of its own.
in_task: ContextVar[bool] = ContextVar("in_task", default=False)


class unlocked_property(functools.cached_property[Result]):
    """A `cached_property` without the lock that Python 3.11 shares among all of a class's objects,
    for a value that threads compute at once."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))


def thread_count() -> int:
    """The cores that this process may use, or `OMP_NUM_THREADS` if that is set."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted.isdigit() and int(wanted):
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (kernels call SciPy's BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def serial_blas() -> AbstractContextManager[Any]:
    """Keep BLAS on one thread, where its own threads would only get in the way."""
    return _thread_pools().limit(limits=1)


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a small task. A forked process needs its own."""
    return ThreadPoolExecutor(threads, "fieldfit", in_task.set, (True,))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item. Callers cut work by size alone, so results never vary."""
    if len(items) < 2 or in_task.get():
        return [function(item) for item in items]
    with serial_blas():
        if thread_count() == 1:
            return [function(item) for item in items]
        return list(_pool(thread_count(), os.getpid()).map(function, items))
