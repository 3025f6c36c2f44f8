"""NumPy's arrays in machine code, and the spans of a row that a loop takes at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from neuro.engine.emitter.registers import I32, Local, Register, llvm_type

if TYPE_CHECKING:
    from neuro.engine.emitter.writer import Writer

_ADDRESS = np.dtype(np.int64)


@dataclass(frozen=True, eq=False)
class LaneSpan:
    """The numbers of a row that one round of a loop works on: `lanes` of them, from `first` on.

    Attributes:
        mask: If given, the lanes that lie within the row. The others read as zero, and are not written.
    """

    first: Register | int
    lanes: int
    mask: Register | None = None

    def within(self, value: Register, otherwise: int) -> Register:
        """A vector with another number in the lanes that lie past the row's end."""
        return self.mask.choose(value, otherwise) if self.mask else value


class ArrayRef:
    """An array. `at` takes its first axes, and an index goes on along its last, which must be contiguous.

    No index is checked. Unsigned integers are read into twice their width, and values are narrowed to fit.
    """

    def __init__(
        self,
        data: Register,
        dtype: np.dtype[Any],
        shape: Sequence[Register] = (),
        strides: Sequence[Register] = (),
        whole: ArrayRef | None = None,
    ) -> None:
        self.code, self.data, self.dtype, self.shape, self.strides = data.code, data, dtype, shape, strides
        self.bits, self._is_real, self._whole = 8 * dtype.itemsize, dtype.kind == "f", whole or self

    @classmethod
    def of(cls, array: Register, dtype: np.dtype[Any], axes: int) -> ArrayRef:
        """Read an array object through NumPy's C interface, which is quicker than asking Python."""
        fields = cls(array + object.__basicsize__, _ADDRESS)
        shape, strides = ([cls(fields[field], _ADDRESS)[axis] for axis in range(axes)] for field in (2, 3))
        return cls(fields[0], dtype, shape, strides)

    def at(self, *index: Register | int) -> ArrayRef:
        """The part of the array with these places on its first axes."""
        data = reduce(Register.__add__, map(Register.__mul__, self.strides, index), self.data)
        return ArrayRef(data, self.dtype, self.shape[len(index) :], self.strides[len(index) :], self._whole)

    def viewed(self, bits: int) -> ArrayRef:
        """The same memory as a row of integers of this width."""
        return ArrayRef(self.data, np.dtype(f"i{bits // 8}"))

    def __getitem__(self, index: LaneSpan | Register | int) -> Register:
        span, code = index if isinstance(index, LaneSpan) else LaneSpan(index, 1), self.code
        zeros, pointer = (
            Register(code, llvm_type(self.bits, span.lanes, self._is_real)(None)),
            self._pointer(span),
        )
        if span.mask:
            value = code.call(f"masked.load.{zeros.suffix}.p0", zeros, pointer, I32(1), span.mask, zeros)
        else:
            value = Register(code, code.builder.load(pointer, typ=zeros.llvm.type, align=1))
        return value.to(min(2 * self.bits, 64), signed=False) if self.dtype.kind == "u" else value

    def __setitem__(self, index: LaneSpan | Register | int, given: Register | float) -> None:
        span, value = index if isinstance(index, LaneSpan) else LaneSpan(index, 1), self.code.number(given)
        value = (value.real(self.bits) if self._is_real else value.to(self.bits)).spread(span.lanes)
        if span.mask:
            self.code.call(
                f"masked.store.{value.suffix}.p0", None, value, self._pointer(span), I32(1), span.mask
            )
        else:
            self.code.builder.store(value.llvm, self._pointer(span), align=1)

    def prefetch(self, index: Register) -> None:
        """Ask for a byte that will be read later, to wait in the second cache. It may lie past the end."""
        self.code.call("prefetch.p0", None, self._pointer(LaneSpan(index, 1)), I32(0), I32(2), I32(1))

    def _pointer(self, span: LaneSpan) -> Any:
        if (span.first, span.lanes) != (0, 1):
            self.code.indexed.add(self._whole)
        builder, first = self.code.builder, self.code.number(span.first).llvm
        start = builder.inttoptr(self.data.llvm, llvm_type(self.bits, 1, self._is_real).as_pointer())
        return builder.bitcast(
            builder.gep(start, [first]), llvm_type(self.bits, span.lanes, self._is_real).as_pointer()
        )


class Reduction:
    """The sum or the peak of the integers that a loop of spans gives. Lanes are combined only at the end."""

    def __init__(self, code: Writer, lanes: int, bits: int, is_peak: bool = False) -> None:
        self._is_peak, self._start = is_peak, -(1 << (bits - 1)) if is_peak else 0
        self._so_far = {each: Local(code.number(self._start, bits, each)) for each in (1, lanes)}

    def take(self, value: Register, span: LaneSpan) -> None:
        so_far = self._so_far[span.lanes]
        so_far.value = self._combined(so_far.value, span.within(value.to(so_far.value.bits), self._start))

    @property
    def value(self) -> Register:
        """The result, in at least 32 bits."""
        vectors = (each.value.to(max(each.value.bits, 32)) for each in self._so_far.values())
        return self._combined(*(each.reduced("smax" if self._is_peak else "add") for each in vectors))

    def _combined(self, a: Register, b: Register) -> Register:
        return a.at_least(b) if self._is_peak else a + b
