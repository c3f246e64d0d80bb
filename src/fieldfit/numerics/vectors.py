"""LLVM code for sums that stay in vector registers, which Numba doesn't write by itself."""

from typing import Any


class Vectors:
    """Emits operations on `lanes` neighbouring entries of C-ordered arrays."""

    def __init__(self, context: Any, builder: Any, lanes: int) -> None:
        from llvmlite import ir

        self.ir, self.context, self.builder, self.lanes = ir, context, builder, lanes

    def unpack(self, signature: Any, arguments: Any) -> list[Any]:
        """A call's arguments, with its arrays in the form that the other methods take."""
        return [
            self.context.make_array(kind)(self.context, self.builder, value)
            if hasattr(kind, "ndim")
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def length(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array.shape, axis)

    def address(self, array: Any, offset: Any, *indices: Any) -> Any:
        for axis, index in enumerate(indices, 1):
            index = offset.type(index) if isinstance(index, int) else index
            offset = self.builder.add(self.builder.mul(offset, self.length(array, axis)), index)
        return self.builder.gep(array.data, [offset])

    def entry(self, array: Any, *indices: Any) -> Any:
        return self.builder.load(self.address(array, *indices))

    def load(self, array: Any, *indices: Any) -> Any:
        return self.builder.load(self._vector_at(array, *indices), align=4)

    def store(self, vector: Any, array: Any, *indices: Any) -> None:
        self.builder.store(vector, self._vector_at(array, *indices), align=4)

    def spread(self, value: Any) -> Any:
        """`value` in every lane."""
        index = self.ir.IntType(32)
        first = self.builder.insert_element(self._of(value.type)(None), value, index(0))
        return self.builder.shuffle_vector(first, first, self._of(index)(None))

    def leading(self, vector: Any, count: Any) -> Any:
        """The first `count` lanes of `vector`, and then zeros."""
        lanes = self._of(count.type)(list(range(self.lanes)))
        kept = self.builder.icmp_signed("<", lanes, self.spread(count))
        return self.builder.select(kept, vector, vector.type(None))

    def total(self, array: Any) -> Any:
        """A place for a sum of vectors from `array`, which begins at zero."""
        from numba.core import cgutils

        return cgutils.alloca_once_value(self.builder, self._of(array.data.type.pointee)(None))

    def add_product(self, total: Any, a: Any, b: Any) -> None:
        term = self.builder.fmul(a, b, flags=["contract"])
        added = self.builder.fadd(self.builder.load(total), term, flags=["contract"])
        self.builder.store(added, total)

    def double_sum(self, vector: Any) -> Any:
        """The sum of the lanes, as a double."""
        kind = vector.type.element
        name = f"llvm.vector.reduce.fadd.v{self.lanes}{kind.intrinsic_name}"
        call = self.ir.FunctionType(kind, [kind, vector.type])
        reduce = self.builder.module.declare_intrinsic(name, fnty=call)
        total = self.builder.call(reduce, [kind(-0.0), vector], fastmath=["reassoc"])
        return self.builder.fpext(total, self.ir.DoubleType())

    def _of(self, kind: Any) -> Any:
        return self.ir.VectorType(kind, self.lanes)

    def _vector_at(self, array: Any, *indices: Any) -> Any:
        pointer = self._of(array.data.type.pointee).as_pointer()
        return self.builder.bitcast(self.address(array, *indices), pointer)
