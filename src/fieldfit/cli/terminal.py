"""Running a command: refusals in a line or two, and a progress bar for long work."""

import atexit
import gc
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from cyclopts import CycloptsError

from fieldfit import progress
from fieldfit.cli.commands import app
from fieldfit.errors import DataError, DivergenceError

_PATIENCE = 1.0


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A command returns what to print."""
    if arguments is None:
        # Collecting garbage among the libraries' objects would be a sixth of a short command.
        gc.set_threshold(100_000, 50, 100)
        atexit.register(gc.freeze)
        # An orderly exit removes temporary copies and half-written files.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings(), _progress_bar():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            text = app(arguments, exit_on_error=False, print_error=False)
        if text:
            print(_printable(text))
    except CycloptsError as error:
        _fail(f"{' '.join(str(error).split())} See `fieldfit --help`.", 2)
    except (DataError, DivergenceError, ModuleNotFoundError) as error:
        _fail(str(error))
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free space.")
    except MemoryError:
        _fail("Out of memory. Select a shorter period or a smaller region, or ask for fewer modes.")
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)


def _printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    shown = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    return shown.encode(encoding, "replace").decode(encoding)


def _say(message: str) -> None:
    print(f"fieldfit: {_printable(message)}", file=sys.stderr)


def _fail(message: str, status: int = 1) -> NoReturn:
    _say(message)
    sys.exit(status)


@contextmanager
def _progress_bar() -> Iterator[None]:
    """On a terminal, show a bar once the work has lasted a moment."""
    if not sys.stderr.isatty():
        yield
        return
    latest: list[Any] = ["Reading", 0, None]
    finished = threading.Event()

    def show() -> None:
        if finished.wait(_PATIENCE):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("")
            while not finished.wait(0.1):
                description, done, total = latest
                # `update` can't take a total away again, which makes the bar pulse.
                bar.tasks[0].total = total and total + 1
                bar.update(task, description=description, completed=done)

    def listen(task: str, done: int, total: int | None) -> None:
        latest[:] = task, done, total

    thread, token = threading.Thread(target=show, daemon=True), progress.listener.set(listen)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        progress.listener.reset(token)
