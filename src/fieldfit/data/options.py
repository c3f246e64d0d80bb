"""The options of one reading, and the notes that it leaves for the user."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fieldfit.data.clock import Clock
from fieldfit.errors import DataError

MAX_COLUMNS = 64  # more columns than this, with no names, are one field
# Marks data with no stamps whose time axis is settled, and holds the step if the file states one.
STEP = "fieldfit_step"
# Names the options that a variable was read with, so that a fit doesn't apply their defaults again.
SETTLED = "fieldfit_settled"


@dataclass
class Options:
    """The keywords of `read`, which describes them."""

    variables: Any = None
    period: Any = None
    region: Any = None
    time: Any = None
    dt: Any = None
    runs: str | None = None
    position: Any = None
    missing: Any = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    chunks: Any = None
    resample_to: Clock | None = None
    notes: list[str] = field(default_factory=list)
    # The series seen so far, with the names that they answer to: each file may hold only some.
    offered: dict[str, set] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.variables, self.position = (
            [str(name) for name in listed(names)] for names in (self.variables, self.position)
        )
        if self.period is not None and len(listed(self.period)) != 2:
            raise DataError(f"The period is {self.period!r}. Give its first and last time.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f'The decimal mark is {self.decimal!r}. Give "." or ",".')

    @property
    def axis(self) -> int | None:
        """The time axis, if it was given by number."""
        return int(self.time) if str(self.time).removeprefix("-").isdigit() else None

    def expects(self, kind: str) -> Clock | None:
        """The clock of the model that the data are read for, if its times are of this kind."""
        return self.resample_to if self.resample_to and self.resample_to.kind == kind else None

    def left_out(self, names: Iterable[Any], why: str) -> None:
        """Note the variables that were dropped, unless the user chose which to keep."""
        if (names := list(names)) and not self.variables:
            self.notes.append(f"Left out {some(names)}: {why}.")


def is_settled(variable: Any, name: str) -> bool:
    """Whether a variable comes from a reading that was given the option `name`."""
    return name in variable.attrs.get(SETTLED, "")


def listed(value: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def some(names: Iterable[Any]) -> str:
    """The first few names, for a message."""
    names = [str(name) for name in names]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def option(name: str, value: Any) -> str:
    """An option as the library and the command line spell it."""
    words = shlex.join(str(part) for part in listed(value))
    return f"{name}={value!r} (--{name} {words})".replace("'", '"')
