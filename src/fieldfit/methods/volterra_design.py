"""The terms of a Volterra series, and which of them an experiment can determine."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldfit.methods.samples import Samples
from fieldfit.methods.volterra_series import Segment, inputs_before, segments
from fieldfit.numerics.arrays import Array
from fieldfit.numerics.filters import FilterBank
from fieldfit.numerics.terms import Term, Terms, monomials

HIGHEST_ORDER = 4
# A power of an input is determined if lower powers leave this share of it unexplained.
_DETERMINED = 2e-3


class Structure(NamedTuple):
    """All that fixes a regression. `sizes` holds the number of filters in each order's terms."""

    bank: FilterBank
    sizes: tuple[int, ...]
    initial: str
    offset: bool

    @property
    def term_count(self) -> int:
        """The number of terms, at most."""
        bank = self.bank
        count = 1 + (bank.powers - 1) * bank.inputs * self.sizes[0]
        for order, size in enumerate(self.sizes, 1):
            # The coefficients of a generating function count the terms of each weight.
            ways = [1] + [0] * order
            for power in range(1, bank.powers + 1):
                for _ in range(size * bank.inputs + bank.direct * (power == 1)):
                    for weight in range(power, order + 1):
                        ways[weight] += ways[weight - power]
            count += ways[order] - size * bank.inputs * (1 < order <= bank.powers)
        return count


@functools.lru_cache(maxsize=64)
def series_terms(
    sizes: tuple[int, ...], direct: int, powers: int, supported: tuple[int, ...]
) -> tuple[Terms, Array]:
    """The terms, and their orders in the inputs.

    Powers that only some of the inputs determine, as `supported` says, are left out for the others.
    """
    count = len(supported)
    filters = np.arange(sizes[0] * powers * count)
    depth = [0] * direct + (filters // (powers * count)).tolist()
    power = [1] * direct + (filters // count % powers + 1).tolist()
    terms: list[Term] = [()]
    orders = [0]
    for order, size in enumerate(sizes, 1):
        plain = [v for v in range(len(depth)) if depth[v] < size and power[v] == 1]
        raised = [v for v in range(len(depth)) if depth[v] < size and power[v] > 1]
        found: list[Term] = [
            (v,) for v in range(len(depth)) if depth[v] >= size and power[v] == order
        ]
        for part in monomials(raised, order // 2):
            left = order - sum(power[v] for v in part)
            found += [tuple(sorted(part + rest)) for rest in monomials(plain, left, max(left, 0))]
        for number, most in enumerate(supported):
            if max(most, 1) < order <= max(supported):
                found = [
                    t for t in found if sum(power[v] for v in t if v % count == number) <= most
                ]
        terms, orders = terms + found, orders + [order] * len(found)
    return tuple(terms), np.array(orders)


@dataclass(frozen=True, eq=False)
class Experiment:
    """The samples, and what their inputs, or those of the record they lie in, are able to show."""

    samples: Samples
    known_orders: tuple[int, ...] | None = None

    @cached_property
    def segments(self) -> list[Segment]:
        """The parts through which the filters run on."""
        return segments(self.samples)

    @property
    def rest(self) -> Array:
        """The scaled inputs where the user's are zero."""
        return self.samples.zero[self.samples.size :]

    @cached_property
    def _backcasts(self) -> dict[int, Array]:
        return {}

    def before(self, number: int, steps: int) -> Array:
        """A guess at the inputs in the `steps` before a segment."""
        if len(self._backcasts.get(number, ())) < steps:
            inputs = self.segments[number].inputs
            self._backcasts[number] = inputs_before("unknown", self.rest, inputs, 2 * steps)
        return self._backcasts[number][-steps:]

    @cached_property
    def length(self) -> int:
        """The number of steps in a typical segment."""
        lengths = np.sort([len(segment.inputs) for segment in self.segments])
        return int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])

    @cached_property
    def changes(self) -> int:
        """The most times that the inputs change within one segment."""
        return max(int(np.diff(s.inputs, axis=0).any(axis=1).sum()) for s in self.segments)

    @cached_property
    def orders(self) -> tuple[int, ...]:
        """For each input, the highest power that its levels determine: n levels give n - 1."""
        if self.known_orders is not None:
            return self.known_orders
        found = []
        for column in self.samples.inputs.T:
            levels, counts = np.unique(column.round(2), return_counts=True)
            powers = np.vander(levels, HIGHEST_ORDER + 1, increasing=True) * counts[:, None] ** 0.5
            left = np.diag(np.linalg.qr(powers, mode="r")) ** 2
            determined = left > _DETERMINED * np.sum(powers**2, axis=0)[: len(left)]
            found.append(int(np.cumprod(determined[1:]).sum()))
        return tuple(found)

    def thinned(self, count: int) -> Array | None:
        """A mask of about `count` samples, in pairs. Regular steps could alias with the inputs."""
        total = len(self.samples)
        if count >= total:
            return None
        return np.repeat(np.random.default_rng(0).random(total // 2 + 1) < count / total, 2)[:total]
