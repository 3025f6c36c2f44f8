"""Numbers and vectors in machine code, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils

if TYPE_CHECKING:
    from neuro.engine.emitter.writer import Writer

I32 = ir.IntType(32)


def llvm_type(bits: int, lanes: int = 1, is_real: bool = False) -> Any:
    element = (ir.DoubleType() if bits == 64 else ir.FloatType()) if is_real else ir.IntType(bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _operator(
    on_integers: str, on_reals: str = "", *test: str
) -> Callable[[Register, Register | float], Register]:
    def write(a: Register, b: Register | float) -> Register:
        a, b = a.code.alike(a, b)
        instruction = getattr(a.code.builder, on_reals if a.is_real else on_integers)
        return Register(a.code, instruction(*test, a.llvm, b.llvm))

    return write


class Register:
    """A signed integer or a real number, or a vector of them. An operator widens its narrower operand.

    `//` and `%` are for integers that are not negative. A comparison gives one bit in each lane.
    """

    def __init__(self, code: Writer, llvm: Any) -> None:
        element = getattr(llvm.type, "element", llvm.type)
        self.code, self.llvm, self.is_real = code, llvm, not isinstance(element, ir.IntType)
        self.lanes: int = getattr(llvm.type, "count", 1)
        self.bits: int = (64 if element == ir.DoubleType() else 32) if self.is_real else element.width

    __add__, __sub__, __mul__ = (_operator(name, f"f{name}") for name in ("add", "sub", "mul"))
    __truediv__, __floordiv__, __mod__ = _operator("", "fdiv"), _operator("udiv"), _operator("urem")
    __and__, __or__, __xor__ = map(_operator, ("and_", "or_", "xor"))
    __lshift__, __rshift__, shifted_unsigned = map(_operator, ("shl", "ashr", "lshr"))
    __lt__, __gt__, equals, differs = (
        _operator("icmp_signed", "fcmp_ordered", test) for test in ("<", ">", "==", "!=")
    )

    def __neg__(self) -> Register:
        return self * -1

    def __invert__(self) -> Register:
        return Register(self.code, self.code.builder.not_(self.llvm))

    def __abs__(self) -> Register:
        return self.intrinsic("fabs") if self.is_real else (self < 0).choose(-self, self)

    def at_least(self, other: Register | float) -> Register:
        return (self < other).choose(other, self)

    def at_most(self, other: Register | float) -> Register:
        return (self > other).choose(other, self)

    def choose(self, then: Register | float, otherwise: Register | float) -> Register:
        """Take `then` where this comparison holds, and `otherwise` elsewhere."""
        choices = (each.llvm for each in self.code.alike(then, otherwise, lanes=self.lanes))
        return Register(self.code, self.code.builder.select(self.llvm, *choices))

    def to(self, bits: int, signed: bool = True) -> Register:
        """Widen or narrow each lane. A comparison becomes 0 or 1."""
        if bits == self.bits:
            return self
        widen = "fpext" if self.is_real else "sext" if signed and self.bits > 1 else "zext"
        change = getattr(
            self.code.builder, widen if bits > self.bits else "fptrunc" if self.is_real else "trunc"
        )
        return Register(self.code, change(self.llvm, llvm_type(bits, self.lanes, self.is_real)))

    def real(self, bits: int = 64) -> Register:
        """The nearest real number of this width."""
        if self.is_real:
            return self.to(bits)
        return Register(
            self.code, self.code.builder.sitofp(self.llvm, llvm_type(bits, self.lanes, is_real=True))
        )

    def viewed(self, bits: int) -> Register:
        """The same bits, as integers of another width."""
        return Register(
            self.code, self.code.builder.bitcast(self.llvm, llvm_type(bits, self.bits * self.lanes // bits))
        )

    def spread(self, lanes: int) -> Register:
        """Copy a number to every lane. A vector stays as it is."""
        if lanes == self.lanes:
            return self
        empty = llvm_type(self.bits, lanes, self.is_real)(ir.Undefined)
        return Register(self.code, self.code.builder.insert_element(empty, self.llvm, I32(0))).shuffled(
            [0] * lanes
        )

    def shuffled(self, lanes: Sequence[int], other: Register | None = None) -> Register:
        """Pick lanes by their numbers. Those of `other` are numbered after this vector's."""
        picks = llvm_type(32, len(lanes))(list(lanes))
        return Register(self.code, self.code.builder.shuffle_vector(self.llvm, (other or self).llvm, picks))

    def reduced(self, operation: str) -> Register:
        """Combine integer lanes into one number, by `add`, `or` or `smax`."""
        if self.lanes == 1:
            return self
        return self.code.call(
            f"vector.reduce.{operation}.{self.suffix}", self.code.number(0, self.bits), self
        )

    def intrinsic(self, name: str) -> Register:
        """Apply one of LLVM's functions to each lane, such as `rint`, or `ctpop`, which counts the ones."""
        zero_is_allowed = [self.code.number(0, bits=1)] if name in ("ctlz", "cttz") else []
        return self.code.call(f"{name}.{self.suffix}", self, self, *zero_is_allowed)

    @property
    def suffix(self) -> str:
        """This type as it is spelled in the name of an LLVM intrinsic."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.is_real else 'i'}{self.bits}"


class Local:
    """A value that a loop or a branch can change."""

    def __init__(self, start: Register) -> None:
        self._code, self._place = start.code, cgutils.alloca_once_value(start.code.builder, start.llvm)

    @property
    def value(self) -> Register:
        return Register(self._code, self._code.builder.load(self._place))

    @value.setter
    def value(self, value: Register) -> None:
        self._code.builder.store(value.llvm, self._place)


def joined(vectors: Sequence[Register]) -> Register:
    """Join vectors end to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return first.shuffled(range(2 * first.lanes), second)
