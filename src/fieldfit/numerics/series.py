"""A polynomial whose variables are power series, one coefficient at a time."""

from typing import Any, NamedTuple

import numpy as np

from fieldfit.numerics.arrays import Array, aligned_zeros
from fieldfit.numerics.compiled import before_compiling
from fieldfit.numerics.vectors import Vectors

LANES, ROWS = 16, 4


class SeriesProgram(NamedTuple):
    """A plan of products and its weights, as `coefficient` takes them.

    Attributes
    ----------
    strips
        Shape (strips, 4). Each is a variable times neighbouring terms, and holds the place of its
        first product, that of its first term, that of the variable, and its length.
    double, single
        Shape (outputs / ROWS, height / LANES, ROWS, LANES): the weights in the order in which they
        are read, which a cache delivers half as fast again.
    gain
        The largest sum of one output's absolute weights.
    """

    strips: Array
    double: Array
    single: Array
    gain: float

    @classmethod
    def of(cls, left: Array, right: Array, weights: Array) -> "SeriesProgram":
        outputs, height = weights.shape
        strips: list[list[int]] = []
        products = zip(left.tolist(), right.tolist(), strict=True)
        for place, (term, variable) in enumerate(products, height - len(left)):
            first, source, shared, length = strips[-1] if strips else (0, 0, 0, LANES)
            if (term, variable) == (source + length, shared) and term < first and length < LANES:
                strips[-1][3] += 1
            elif variable:  # or it is a spare product
                strips.append([place, term, variable, 1])
        padded = np.pad(weights, ((0, -outputs % ROWS), (0, -height % LANES)))
        tiles = padded.reshape(len(padded) // ROWS, ROWS, -1, LANES).swapaxes(1, 2)
        double, single = aligned_zeros(tiles.shape), aligned_zeros(tiles.shape, np.float32)
        double[:] = tiles
        with np.errstate(over="ignore"):
            single[:] = tiles
        gain = float(np.abs(weights).sum(axis=1).max())
        return cls(np.array(strips, np.intp).reshape(-1, 4), double, single, gain)


def coefficient(strips: Array, weights: Array, series: Array, order: int, out: Array) -> None:
    """Put the outputs' coefficients of one `order` in `out`, by Cauchy products.

    `series` has a row for each order and a column for each term, with `LANES` more than the
    weights have. It holds all terms up to the order before, and the variables up to this one.
    """
    for first, source, variable, length in strips:
        terms = series[: order + 1, source : source + length]
        series[order, first : first + length] = series[order::-1, variable] @ terms
    out[:] = np.einsum("gcrl,cl->gr", weights, series[order, :-LANES].reshape(-1, LANES)).ravel()


@before_compiling
def _register() -> None:
    from numba import extending, types

    def typer(strips: Any, weights: Any, series: Any, order: Any, out: Any) -> Any:
        return types.void

    extending.type_callable(coefficient)(lambda context: typer)
    extending.lower_builtin(coefficient, types.VarArg(types.Any))(_emit)


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the LLVM code of `coefficient`."""
    from numba.core import cgutils

    code = Vectors(context, builder, LANES)
    strips, weights, series, order, out = code.unpack(signature, arguments)
    number = order.type
    with cgutils.for_range(builder, code.length(strips, 0)) as strip:
        first, source, variable, length = (code.entry(strips, strip.index, j) for j in range(4))
        total = code.total(series)
        with cgutils.for_range(builder, builder.add(order, number(1))) as k:
            factor = code.entry(series, builder.sub(order, k.index), variable)
            code.add_product(total, code.spread(factor), code.load(series, k.index, source))
        # Zeros go past the strip's end, where later strips overwrite them.
        code.store(code.leading(builder.load(total), length), series, order, first)

    groups = code.length(weights, 0)
    with cgutils.for_range(builder, groups) as loop:
        # Odd orders go backward, and so begin with weights that are still in the nearest cache.
        backward = builder.sub(builder.sub(groups, number(1)), loop.index)
        group = builder.select(builder.trunc(order, cgutils.bool_t), backward, loop.index)
        totals = [code.total(series) for _ in range(ROWS)]
        with cgutils.for_range(builder, code.length(weights, 1)) as chunk:
            terms = code.load(series, order, builder.mul(chunk.index, number(LANES)))
            for row, total in enumerate(totals):
                code.add_product(total, terms, code.load(weights, group, chunk.index, row, 0))
        for row, total in enumerate(totals):
            place = builder.add(builder.mul(group, number(ROWS)), number(row))
            builder.store(code.double_sum(builder.load(total)), code.address(out, place))
    return context.get_dummy_value()
