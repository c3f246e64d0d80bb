"""Worked examples on simulated data. Each prints its results and writes a report."""

from importlib import import_module

from fieldfit.data.write import PathLike, check_target
from fieldfit.errors import DataError

DEMOS = ("ocean", "lorenz", "rod")


def run_demo(name: str, path: PathLike) -> str:
    """Run one of `DEMOS`, write its report to `path`, and give the text to print."""
    if name not in DEMOS:
        raise DataError(f"There is no demo {name!r}. Choose one of {', '.join(DEMOS)}.")
    check_target(path)
    return f"{import_module(f'{__name__}.{name}').run(path)}\n\nWrote {path}; open it in a browser."
