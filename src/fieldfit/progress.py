"""How far long work has come, for whoever listens. The library itself prints nothing."""

from collections.abc import Callable
from contextvars import ContextVar

Listener = Callable[[str, int, int | None], None]
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def advance(task: str, done: int = 0, total: int | None = None) -> None:
    """Say that `done` parts of `task` are finished, of `total` if that is known."""
    listen = listener.get()
    if listen is not None:
        listen(task, done, total)
