"""Groups of options that several commands share, and their library equivalents."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import fieldfit as ff
from fieldfit.errors import DataError

Words = Annotated[list[str] | None, Parameter(consume_multiple=True, negative="")]
_CONNECT_SECONDS = 10


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Reading:
    """How to read the files.

    Parameters
    ----------
    variables
        The variables to keep.
    period
        The first and the last time to keep, such as 1950 1989-06.
    region
        The cells to keep, such as lat=-30:30,lon=120:290.
    time
        The name or number of the time column or axis, or none.
    dt
        The time step: a number, or a duration such as 6h.
    runs
        The column or dimension that tells runs apart, or none.
    position
        The columns that give the position in a long table.
    missing
        The numbers or words that stand for a missing value, or none.
    dayfirst
        Whether 01/02/2024 is in February.
    decimal
        The decimal mark.
    sheet
        The sheet of a workbook.
    scheduler
        The address of a Dask scheduler to run on.
    """

    variables: Words = None
    period: tuple[str, str] | None = None
    region: str | None = None
    time: str | None = None
    dt: str | None = None
    runs: str | None = None
    position: Words = None
    missing: Words = None
    dayfirst: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    scheduler: str | None = None

    @contextmanager
    def cluster(self) -> Iterator[None]:
        """Connect to the scheduler, if there is one."""
        if self.scheduler is None:
            yield
            return
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise ModuleNotFoundError(
                '--scheduler needs the `distributed` extra: pip install "distributed".'
            ) from None
        try:
            client = Client(self.scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise DataError(
                f"No Dask scheduler answers at {self.scheduler}. Give the address that "
                "`dask scheduler` prints, such as tcp://127.0.0.1:8786, or leave --scheduler out."
            ) from error
        with client:
            if not client.nthreads():
                warnings.warn(
                    f"Waiting for a worker. Start one with `dask worker {self.scheduler}`.",
                    stacklevel=1,
                )
            yield

    def read(self, files: Sequence[str], **more: Any) -> list[Any]:
        """The runs in `files`."""
        from fieldfit.data.read import open_files

        options = {**vars(self), **more}
        del options["scheduler"]
        options["variables"] = names(options["variables"])
        options["region"] = options["region"] and region(options["region"])
        options["dt"] = literal(self.dt)
        options["missing"] = self.missing and [literal(code) for code in self.missing]
        if self.scheduler is not None:
            options["chunks"] = "auto"
        return open_files(list(files), **options)


@Parameter(name="*", group="Method (what is left out is chosen from the data)")
@dataclass(frozen=True)
class Settings:
    """The method and its settings.

    Parameters
    ----------
    method
        The kind of model.
    modes
        The number of EOFs, or false to model the variables as they are.
    lag
        Linear: the steps between the states that G relates.
    constant
        Linear: include a constant term.
    degree
        Polynomial, autoregressive: the highest degree of a term.
    solver
        Polynomial: how to find the coefficients.
    sparse
        Polynomial, autoregressive: keep only the terms that the data support.
    ridge
        Polynomial, autoregressive, volterra: the ridge penalty. Volterra also takes one an order.
    derivative
        Polynomial: how to take tendencies.
    refine
        Polynomial, autoregressive: refine on the error of runs.
    conserve
        Polynomial: make the quadratic terms conserve an energy.
    order
        Volterra: the order of the series.
    basis
        Volterra: the kind of filters.
    size
        Volterra: the number of filters for each input, or for each order, such as 6,3.
    poles
        Volterra: the filters' poles, such as 0.6 or 0.8+0.3j.
    delay
        Volterra: the steps by which the inputs act late, or for each input, such as 2,0.
    feedthrough
        Volterra: let an output depend on the input with its own stamp.
    diagonal
        Volterra: filter the inputs' squares and cubes too.
    offset
        Volterra: give each run an offset of its own.
    initial
        Volterra: what came before each run.
    memory
        Autoregressive: the number of past states.
    harmonics
        Autoregressive: the number of seasonal harmonics in the coefficients.
    """

    method: Literal["automatic", "linear", "polynomial", "volterra", "autoregressive", "mean"] = (
        "automatic"
    )
    modes: str | None = None
    lag: int | None = None
    constant: bool | None = None
    degree: int | None = None
    solver: Literal["least-squares", "genetic"] | None = None
    sparse: bool | None = None
    ridge: str | None = None
    derivative: Literal["weak", "finite-difference"] | None = None
    refine: bool | None = None
    conserve: bool | None = None
    order: int | None = None
    basis: Literal["laguerre", "kautz", "generalized"] | None = None
    size: str | None = None
    poles: Words = None
    delay: str | None = None
    feedthrough: bool | None = None
    diagonal: bool | None = None
    offset: bool | None = None
    initial: Literal["rest", "steady", "unknown"] | None = None
    memory: int | None = None
    harmonics: int | None = None

    def build(self) -> Any:
        """The library's method."""
        from fieldfit.methods.registry import METHODS

        given = {name: value for name, value in vars(self).items() if value is not None}
        method = METHODS[given.pop("method")]
        for name in given:
            takers = [key for key, cls in METHODS.items() if name in {f.name for f in fields(cls)}]
            if self.method not in takers:
                raise DataError(f"--{name} needs --method {' or '.join(takers)}.")
        if self.modes is not None:
            given["modes"] = literal(self.modes)
        for name in given.keys() & {"ridge", "size", "delay"}:
            numbers = tuple(map(literal, given[name].split(",")))
            given[name] = numbers if len(numbers) > 1 else numbers[0]
        if self.poles:
            given["poles"] = tuple(map(literal, names(self.poles) or ()))
        return method(**given)


@Parameter(name="*", group="Aim")
@dataclass(frozen=True)
class Aim:
    """What to model, and what for.

    Parameters
    ----------
    inputs
        The variables that drive the system.
    target
        What the choice of settings should get right: a variable, or the mean over a region such
        as lat=-5:5,lon=190:240.
    horizon
        And for how many steps.
    season
        Whether to remove the seasonal cycle (true or false), or a cycle's period in steps.
    weights
        The coordinate that holds the cells' areas or volumes, or false.
    """

    inputs: Words = None
    target: str | None = None
    horizon: int | None = None
    season: str | None = None
    weights: str | None = None

    def keywords(self, runs: Sequence[Any]) -> dict[str, Any]:
        """The keywords of `fit`."""
        known = runs[0].data_vars
        target: Any = self.target
        if target is not None and target not in known and "=" in target:
            target = region(target)
        return {
            "inputs": names(self.inputs, known) or (),
            "target": target,
            "horizon": self.horizon,
            "season": literal(self.season),
            "weights": literal(self.weights),
        }


def literal(word: str | None) -> Any:
    """The truth value or number that a word spells, or else the word."""
    if word is None:
        return None
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    for kind in (int, float, complex):
        try:
            return kind(word)
        except ValueError:
            pass
    return word


def names(words: list[str] | None, known: Any = ()) -> list[str] | None:
    """Names given apart or with commas between them."""
    return words and [n for word in words for n in ([word] if word in known else word.split(","))]


def region(text: str) -> Any:
    """The `Region` of a text such as lat=-5:5,lon=190:240."""
    pairs = (part.partition("=") for part in text.replace(",", " ").split())
    return ff.Region(**{k: v if k == "variable" else v.split(":") for k, _, v in pairs})  # type: ignore[arg-type]
