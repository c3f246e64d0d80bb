"""The small matrix product at the heart of an ensemble's step.

BLAS repacks both matrices on every call, and doesn't always recognise AVX-512. Where there are its
32 vector registers, a tile of the result is summed in them instead, about twice as fast.
"""

from typing import Any

import numpy as np

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.compiled import before_compiling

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
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, c = (context.make_array(weights)(context, builder, value) for value in arguments[:3])
        terms, columns = cgutils.unpack_tuple(builder, b.shape)
        lanes = _VECTOR_BITS // weights.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(weights.dtype), lanes)
        rows = [builder.add(arguments[3], terms.type(r)) for r in range(_ROWS)]
        places = [builder.add(arguments[4], terms.type(v * lanes)) for v in range(_VECTORS)]
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in places] for _ in rows]

        def address(array: Any, i: Any, j: Any, length: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(i, length), j)])

        def vector_at(array: Any, i: Any, j: Any) -> Any:
            return builder.bitcast(address(array, i, j, columns), vector.as_pointer())

        with cgutils.for_range(builder, terms) as loop:
            values = [builder.load(vector_at(b, loop.index, j), align=4) for j in places]
            for i, totals in zip(rows, sums, strict=True):
                weight = builder.load(address(a, i, loop.index, terms))
                first = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
                spread = builder.shuffle_vector(
                    first, first, ir.VectorType(ir.IntType(32), lanes)(None)
                )
                for value, total in zip(values, totals, strict=True):
                    term = builder.fmul(spread, value, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
        for i, totals in zip(rows, sums, strict=True):
            for j, total in zip(places, totals, strict=True):
                builder.store(builder.load(total), vector_at(c, i, j), align=4)

    return types.void(weights, work, out, types.intp, types.intp), emit
