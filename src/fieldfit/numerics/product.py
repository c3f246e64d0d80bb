"""The small matrix product at the heart of an ensemble's step.

BLAS repacks both matrices on every call, and doesn't always recognise AVX-512. Where there are its
32 vector registers, a tile of the result is summed in them instead, about twice as fast.
"""

from typing import Any

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import before_compiling
from fieldfit.numerics.vectors import Vectors

_ROWS, _VECTORS, _VECTOR_BITS = 5, 4, 512


def product(weights: Array, work: Array, out: Array) -> None:
    """`out = weights @ work`, for C-ordered arrays of one type."""
    np.dot(weights, work, out)


@before_compiling
def _register() -> None:
    from numba import extending
    from numba.core.registry import cpu_target

    wide = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
    tile: Any = extending.intrinsic(_tile)

    @extending.overload(product)
    def compiled(weights: Any, work: Any, out: Any) -> Any:
        width = _VECTORS * _VECTOR_BITS // weights.dtype.bitwidth

        def tiled(weights: Any, work: Any, out: Any) -> None:
            rows, columns = out.shape
            if not wide or rows < _ROWS or columns < width:
                np.dot(weights, work, out)
                return
            # The last tiles overlap those before them, which only repeats some sums.
            for column in range(0, columns, width):
                for row in range(0, rows, _ROWS):
                    tile(weights, work, out, min(row, rows - _ROWS), min(column, columns - width))

        return tiled


def _tile(typing: Any, weights: Any, work: Any, out: Any, row: Any, column: Any) -> Any:
    """Emit the LLVM code for the tile of the product that begins at `row` and `column`."""
    from numba import types
    from numba.core import cgutils

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Vectors(context, builder, _VECTOR_BITS // weights.dtype.bitwidth)
        a, b, c, top, first = code.unpack(signature, arguments)
        rows = [builder.add(top, top.type(r)) for r in range(_ROWS)]
        places = [builder.add(first, first.type(v * code.lanes)) for v in range(_VECTORS)]
        sums = [[code.total(c) for _ in places] for _ in rows]
        with cgutils.for_range(builder, code.length(b, 0)) as loop:
            values = [code.load(b, loop.index, j) for j in places]
            for i, totals in zip(rows, sums, strict=True):
                weight = code.spread(code.entry(a, i, loop.index))
                for value, total in zip(values, totals, strict=True):
                    code.add_product(total, weight, value)
        for i, totals in zip(rows, sums, strict=True):
            for j, total in zip(places, totals, strict=True):
                code.store(builder.load(total), c, i, j)

    return types.void(weights, work, out, types.intp, types.intp), emit
