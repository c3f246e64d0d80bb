"""The distributed Volterra series of Zhang et al.: its settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Complex, Integral, Real
from typing import Any, Literal, NoReturn

import numpy as np

from fieldfit.errors import DataError
from fieldfit.methods.interface import Contest, check_counts
from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_search import Search

MOST_ORDER, MOST_FILTERS, LONGEST_DELAY = 10, 100, 1000
_BASES = ("laguerre", "kautz", "generalized")


@dataclass(frozen=True)
class Volterra:
    """The field as a polynomial of orthonormal filters of the inputs.

    Nothing feeds back, so it can't blow up. Settings that are left out are chosen by held-out
    runs. With `order`, `size`, `poles` and `ridge` given it is the textbook model, with no search:
    there is then no delay, feed-through, diagonal or offset unless asked for.

    Parameters
    ----------
    order
        The highest power of the inputs. Order 1 is linear.
    basis
        "laguerre" repeats one real pole, "kautz" one complex pair, and "generalized" any poles.
    size
        The number of filters on each input; or one number for each order, which may not rise.
    poles
        One or several, per step and inside the unit circle. A complex pole stands for its
        conjugate too. They are taken in turn, over and over, until there are `size` filters.
    modes
        The number of Karhunen-Loève modes; False models the variables as they are.
    ridge
        The penalty on the coefficients, relative to the terms' mean square; or one for each order.
    delay
        The steps by which the inputs act late; or one number for each input.
    feedthrough
        Whether an output depends on the (delayed) input with its own stamp.
    diagonal
        Whether the inputs' squares and cubes are filtered too, up to the order. This gives the
        kernels a ridge along τ1 = τ2, which an input that acts nonlinearly, such as a heater's
        voltage, needs.
    offset
        Whether each run has an offset of its own, which a new run takes from its history.
    initial
        What came before each run: zero inputs ("rest"), its first inputs ("steady"), or "unknown".
    """

    order: int | None = None
    basis: Literal["laguerre", "kautz", "generalized"] | None = None
    size: int | Sequence[int] | None = None
    poles: complex | Sequence[complex] | None = None
    modes: int | bool | None = None
    ridge: float | Sequence[float] | None = None
    delay: int | Sequence[int] | None = None
    feedthrough: bool | None = None
    diagonal: bool | None = None
    offset: bool | None = None
    initial: Literal["rest", "steady", "unknown"] | None = None

    def __post_init__(self) -> None:
        check_counts(self, order=1, modes=1)
        if (self.order or 0) > MOST_ORDER:
            self._refuse("order", f"at most {MOST_ORDER}")
        for name, choices in (
            ("basis", _BASES),
            ("initial", ("rest", "steady", "unknown")),
            ("feedthrough", (True, False)),
            ("diagonal", (True, False)),
            ("offset", (True, False)),
        ):
            if getattr(self, name) not in (None, *choices):
                self._refuse(name, f"one of {', '.join(map(repr, choices))}")
        sizes = self._numbers("size", Integral, 1, MOST_FILTERS)
        ridges = self._numbers("ridge", Real, 0, 1e300)
        self._numbers("delay", Integral, 0, LONGEST_DELAY)
        if sizes != tuple(sorted(sizes, reverse=True)):
            self._refuse("size", "no larger for a higher order than for a lower")
        lengths = {len(values) for values in (sizes, ridges) if len(values) > 1}
        if len(lengths | {self.order or max(lengths, default=1)}) > 1:
            self._refuse("size" if len(sizes) > 1 else "ridge", "one number, or one for each order")
        if lengths:
            object.__setattr__(self, "order", lengths.pop())
        if poles := self._numbers("poles", Complex, 0, math.nextafter(1, 0)):
            # A pair may be given by one of its poles or by both.
            kept = tuple(p for p in poles if p.imag >= 0 or p.conjugate() not in poles)
            object.__setattr__(self, "poles", kept if len(kept) > 1 else kept[0])
            kind = "generalized" if len(set(kept)) > 1 else _BASES[bool(kept[0].imag)]
            if self.basis not in (None, kind, "generalized"):
                wanted = "one real number" if self.basis == "laguerre" else "one complex number"
                self._refuse("poles", f"{wanted} for the {self.basis} basis")
            object.__setattr__(self, "basis", self.basis or kind)

    def _numbers(self, name: str, kind: type, least: float, most: float) -> tuple[Any, ...]:
        """Check a setting of one or several numbers, and keep it as a number or a tuple."""
        if (given := getattr(self, name)) is None:
            return ()
        several = isinstance(given, list | tuple | np.ndarray)
        values: Any = [*np.ravel(given)] if isinstance(given, np.ndarray) else given
        values = [
            v.item() if isinstance(v, np.generic) else v for v in (values if several else [given])
        ]
        if not values or not all(
            isinstance(v, kind)
            and not isinstance(v, bool)
            and least <= (abs if kind is Complex else float)(v) <= most  # type: ignore[arg-type]
            for v in values
        ):
            wanted: dict[type, str] = {
                Integral: f"whole numbers from {least} to {most}",
                Real: "finite numbers of at least 0",
                Complex: "inside the unit circle, such as exp(-step / time constant)",
            }
            self._refuse(name, wanted[kind])
        object.__setattr__(self, name, tuple(values) if len(values) > 1 else values[0])
        return tuple(values)

    def _refuse(self, name: str, wanted: str) -> NoReturn:
        raise DataError(
            f"Volterra({name}={getattr(self, name)!r}): {name} must be {wanted}. "
            "Leave it out to have it chosen from the data."
        )

    def offer(self, samples: Samples, contest: Contest) -> None:
        """Search the filters at first order, then raise the order while that helps."""
        if not samples.input_count:
            raise DataError(
                "A Volterra series is driven by inputs, and none are named. Name them with "
                "`inputs` (--inputs), or use another method."
            )
        if isinstance(self.delay, tuple) and len(self.delay) != samples.input_count:
            self._refuse(
                "delay", f"one number, or one for each of the {samples.input_count} inputs"
            )
        Search(self, samples, contest).run()
