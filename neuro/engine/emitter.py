"""Turns a Python function of integer vectors into machine code, in milliseconds.

The function runs once, to write LLVM code. Arithmetic on a `Value` writes an instruction, and a `for` over
`Code.range` writes a loop. Ordinary Python around them unrolls, so one definition serves every CPU.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, reduce, wraps
from threading import Lock
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from neuro.engine import llvm
from neuro.engine.cpu import Cpu
from neuro.network.arrays import Array

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_PERMUTES = {8: "x86.avx2.permd", 16: "x86.avx512.permvar.si.512"}  # by their lanes
_MOST_REGISTERS = 8  # of a table that is read with them
_COMPILING = Lock()  # threads that need the same function wait for one compilation


def _kind(bits: int, lanes: int) -> Any:
    return ir.IntType(bits) if lanes == 1 else ir.VectorType(ir.IntType(bits), lanes)


def _operator(instruction: str, *options: str) -> Callable[[Value, Value | int], Value]:
    def write(a: Value, b: Value | int) -> Value:
        operands = (each.llvm for each in a.code.alike(a, b))
        return Value(a.code, getattr(a.code.builder, instruction)(*options, *operands))

    return write


class Value:
    """A signed integer in machine code, or a vector of them. An operator widens its narrower operand."""

    def __init__(self, code: Code, llvm: Any) -> None:
        self.code, self.llvm = code, llvm
        self.lanes: int = getattr(llvm.type, "count", 1)
        self.bits: int = getattr(llvm.type, "element", llvm.type).width

    __add__, __sub__, __mul__, __floordiv__ = map(_operator, ("add", "sub", "mul", "udiv"))
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("and_", "or_", "xor", "shl", "ashr"))
    shifted_unsigned = _operator("lshr")
    __lt__, __gt__, equals, differs = (_operator("icmp_signed", test) for test in ("<", ">", "==", "!="))

    def __neg__(self) -> Value:
        return Value(self.code, self.code.builder.neg(self.llvm))

    def __abs__(self) -> Value:
        return (self < 0).choose(-self, self)

    def at_least(self, other: Value | int) -> Value:
        return (self < other).choose(other, self)

    def at_most(self, other: Value | int) -> Value:
        return (self > other).choose(other, self)

    def choose(self, then: Value | int, otherwise: Value | int) -> Value:
        """Take `then` where this comparison holds, and `otherwise` elsewhere."""
        choices = (each.llvm for each in self.code.alike(then, otherwise, lanes=self.lanes))
        return Value(self.code, self.code.builder.select(self.llvm, *choices))

    def to(self, bits: int, signed: bool = True) -> Value:
        """Widen or narrow each lane. A comparison becomes 0 or 1."""
        builder = self.code.builder
        widen = builder.sext if signed and self.bits > 1 else builder.zext
        change = widen if bits > self.bits else builder.trunc
        return self if bits == self.bits else Value(self.code, change(self.llvm, _kind(bits, self.lanes)))

    def viewed(self, bits: int) -> Value:
        """The same bits, cut into lanes of another width."""
        kind = _kind(bits, self.bits * self.lanes // bits)
        return Value(self.code, self.code.builder.bitcast(self.llvm, kind))

    def spread(self, lanes: int) -> Value:
        """Copy a number to every lane. A vector stays as it is."""
        if lanes == self.lanes:
            return self
        first = self.code.builder.insert_element(_kind(self.bits, lanes)(ir.Undefined), self.llvm, _I32(0))
        return Value(self.code, first).shuffled([0] * lanes)

    def shuffled(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by their numbers. Those of `other` are numbered after this vector's."""
        picks = _kind(32, len(lanes))(list(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.llvm, (other or self).llvm, picks))

    def reduced(self, operation: str) -> Value:
        """Combine the lanes into one number, by `add`, `or` or `smax`."""
        if self.lanes == 1:
            return self
        return self.code.call(
            f"vector.reduce.{operation}.{self.suffix}", self.code.number(0, self.bits), self
        )

    def counted(self, what: str) -> Value:
        """Count each lane's ones (`ctpop`), leading zeros (`ctlz`) or trailing zeros (`cttz`)."""
        zero_is_allowed = [] if what == "ctpop" else [self.code.number(0, bits=1)]
        return self.code.call(f"{what}.{self.suffix}", self, self, *zero_is_allowed)

    @property
    def suffix(self) -> str:
        """This type as it is spelled in the name of an LLVM intrinsic."""
        return f"i{self.bits}" if self.lanes == 1 else f"v{self.lanes}i{self.bits}"


class Variable:
    """A value that a loop or a branch can change."""

    def __init__(self, start: Value) -> None:
        self._code, self._place = start.code, cgutils.alloca_once_value(start.code.builder, start.llvm)

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._place))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.llvm, self._place)


class Span:
    """The numbers of a row that one round of a loop works on: `lanes` of them, from `first` on.

    Attributes:
        mask: If given, the lanes that lie within the row. The others read as zero, and are not written.
    """

    def __init__(self, first: Value | int, lanes: int, mask: Value | None = None) -> None:
        self.first, self.lanes, self.mask = first, lanes, mask

    def within(self, value: Value, otherwise: int) -> Value:
        """A vector with another number in the lanes that lie past the row's end."""
        return self.mask.choose(value, otherwise) if self.mask else value


class Reduction:
    """The sum or the peak of the values that a loop of spans gives it. Lanes are combined only at the end."""

    def __init__(self, code: Code, lanes: int, bits: int, is_peak: bool = False) -> None:
        self._is_peak, self._start = is_peak, -(1 << (bits - 1)) if is_peak else 0
        self._so_far = {each: Variable(code.number(self._start, bits, each)) for each in (1, lanes)}

    def take(self, value: Value, span: Span) -> None:
        so_far = self._so_far[span.lanes]
        so_far.value = self._combined(so_far.value, span.within(value.to(so_far.value.bits), self._start))

    @property
    def value(self) -> Value:
        operation = "smax" if self._is_peak else "add"
        return self._combined(
            *(each.value.to(max(each.value.bits, 32)).reduced(operation) for each in self._so_far.values())
        )

    def _combined(self, a: Value, b: Value) -> Value:
        return a.at_least(b) if self._is_peak else a + b


class Buffer:
    """A NumPy array of integers in machine code. Its last axis is contiguous, and takes a `Span` as index."""

    def __init__(self, data: Value, bits: int, shape: Sequence[Value], strides: Sequence[Value]) -> None:
        self.code, self.data, self.bits, self.shape, self.strides = data.code, data, bits, shape, strides

    @classmethod
    def of(cls, array: Value, bits: int, axes: int) -> Buffer:
        """Read an array object through NumPy's C interface, which is quicker than asking Python."""
        fields = cls(array + object.__basicsize__, 64, (), ())
        shape, strides = (cls(fields[field], 64, (), ()) for field in (2, 3))
        return cls(fields[0], bits, [shape[i] for i in range(axes)], [strides[i] for i in range(axes)])

    def at(self, *index: Value | int) -> Buffer:
        """The part of the array with these places on its first axes."""
        data = reduce(Value.__add__, map(Value.__mul__, self.strides, index), self.data)
        return Buffer(data, self.bits, self.shape[len(index) :], self.strides[len(index) :])

    def __getitem__(self, index: Span | Value | int) -> Value:
        span, code = index if isinstance(index, Span) else Span(index, 1), self.code
        zeros, pointer = code.number(0, self.bits, span.lanes), self._pointer(span)
        if span.mask:
            return code.call(f"masked.load.{zeros.suffix}.p0", zeros, pointer, _I32(1), span.mask, zeros)
        return Value(code, code.builder.load(pointer, typ=zeros.llvm.type, align=1))

    def __setitem__(self, index: Span | Value | int, value: Value) -> None:
        span = index if isinstance(index, Span) else Span(index, 1)
        value, pointer = value.to(self.bits).spread(span.lanes), self._pointer(span)
        if span.mask:
            self.code.call(f"masked.store.{value.suffix}.p0", None, value, pointer, _I32(1), span.mask)
        else:
            self.code.builder.store(value.llvm, pointer, align=1)

    def prefetch(self, index: Value) -> None:
        """Ask for a number that will be read later, to wait in the second cache. It may lie past the end."""
        pointer = self.code.builder.bitcast(self._pointer(Span(index, 1)), ir.IntType(8).as_pointer())
        self.code.call("prefetch.p0", None, pointer, _I32(0), _I32(2), _I32(1))

    def _pointer(self, span: Span) -> Any:
        builder, first = self.code.builder, self.code.number(span.first).llvm
        start = builder.inttoptr(self.data.llvm, ir.IntType(self.bits).as_pointer())
        return builder.bitcast(builder.gep(start, [first]), _kind(self.bits, span.lanes).as_pointer())


class Code:
    """A function that is being written for a `cpu`."""

    def __init__(self, cpu: Cpu, arguments: int) -> None:
        self.cpu, self.module = cpu, ir.Module()
        function = ir.Function(self.module, ir.FunctionType(_I64, [_I64] * arguments), "kernel")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self, argument) for argument in function.args]

    def number(self, number: Value | int | Sequence[int], bits: int = 64, lanes: int = 1) -> Value:
        """A constant in every lane, or a vector of constants. A value stays as it is."""
        if isinstance(number, Value):
            return number
        if isinstance(number, Sequence):
            return Value(self, _kind(bits, len(number))(list(number)))
        return Value(self, _kind(bits, lanes)(number if lanes == 1 else [number] * lanes))

    def alike(self, *operands: Value | int, lanes: int = 1) -> list[Value]:
        """Give operands one width and one number of lanes. A constant takes the width of the values."""
        values = [each for each in operands if isinstance(each, Value)]
        bits, lanes = max([v.bits for v in values] or [64]), max([lanes, *(v.lanes for v in values)])
        return [self.number(each, bits, lanes).to(bits).spread(lanes) for each in operands]

    def range(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Write a loop. The body of the `for` runs once, and must not leave early."""
        limits = (self.number(each).llvm for each in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *limits) as (index, _):
            yield Value(self, index)

    def spans(self, start: Value | int, stop: Value, lanes: int) -> Iterator[Span]:
        """Write a loop over vectors, and then the last numbers: masked if the CPU can, or else singly."""
        tail = stop - ((stop - start) & (lanes - 1))
        yield from (Span(first, lanes) for first in self.range(start, tail, lanes))
        if self.cpu.has("avx512bw"):
            with self.when(tail < stop):
                yield Span(tail, lanes, self.number(range(lanes), bits=16) < (stop - tail).to(16))
        else:
            yield from (Span(first, 1) for first in self.range(tail, stop))

    def ones(self, flags: Value) -> Iterator[Value]:
        """Write a loop over the places of a number's ones, or over the lanes in which a comparison holds."""
        left = Variable(flags.viewed(flags.bits * flags.lanes).to(64, signed=False))
        for _ in self.range(0, left.value.counted("ctpop")):
            yield left.value.counted("cttz")
            left.value &= left.value - 1

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        """Write code that runs only if a comparison holds."""
        return self.builder.if_then(condition.llvm)  # type: ignore[no-any-return]

    def call(self, intrinsic: str, like: Value | None, *operands: Any) -> Value:
        """Write a call of an LLVM intrinsic, which returns a value `like` another, or nothing."""
        given = [each.llvm if isinstance(each, Value) else each for each in operands]
        signature = ir.FunctionType(like.llvm.type if like else ir.VoidType(), [each.type for each in given])
        called = self.builder.call(
            cgutils.get_or_insert_function(self.module, signature, f"llvm.{intrinsic}"), given
        )
        return Value(self, called) if like else self.number(0)

    def lookup(self, table: Sequence[int], index: Value, bits: int) -> Value:
        """Read a table of constants at each lane's index. A small one stays in registers, where x86 can."""
        lanes, in_registers = index.lanes, _PERMUTES.get(index.lanes) if self.cpu.has("avx2") else None
        if in_registers and bits == 32 and len(table) <= _MOST_REGISTERS * lanes:
            entries, index = [*table, *[0] * lanes], index.to(32)
            parts = (self.number(entries[first : first + lanes], 32) for first in range(0, len(table), lanes))
            found = [self.call(in_registers, part, part, index) for part in parts]
            for part in range(1, len(found)):
                found[0] = (index < part * lanes).choose(found[0], found[part])
            return found[0]
        content = ir.ArrayType(ir.IntType(bits), len(table))(list(table))
        stored = cgutils.global_constant(self.module, self.module.get_unique_name("table"), content)
        entries = Buffer(Value(self, self.builder.ptrtoint(stored, _I64)), bits, (), ())
        if lanes == 1:
            return entries[index]
        found = self.number(0, bits, lanes).llvm
        for lane in map(_I32, range(lanes)):
            entry = entries[Value(self, self.builder.extract_element(index.llvm, lane))]
            found = self.builder.insert_element(found, entry.llvm, lane)
        return Value(self, found)


def joined(vectors: Sequence[Value]) -> Value:
    """Join vectors end to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return first.shuffled(range(2 * first.lanes), second)


def emitted(write: Callable[..., Value | None]) -> Callable[..., int]:
    """Make a function that writes code into one that runs it, without the GIL.

    `write` takes a `Code`, and then a `Buffer` for each array and a `Value` for each whole number. Keyword
    arguments reach it as they are, and their `repr` must tell apart all that lead to different code.
    """

    @wraps(write)
    def run(*arguments: Array | int, **options: Hashable) -> int:
        kinds = tuple([(a.itemsize, a.ndim) if isinstance(a, np.ndarray) else None for a in arguments])
        with _COMPILING:
            function = _function(write, llvm.target(), kinds, tuple(options.items()))
        return function(*arguments)

    return run


@lru_cache(maxsize=512)
def _function(
    write: Callable[..., Value | None],
    cpu: Cpu,
    kinds: tuple[tuple[int, int] | None, ...],
    options: tuple[tuple[str, Hashable], ...],
) -> Callable[..., int]:
    def assembly() -> str:
        code = Code(cpu, len(kinds))
        pairs = zip(code.arguments, kinds, strict=True)
        given = [Buffer.of(argument, 8 * kind[0], kind[1]) if kind else argument for argument, kind in pairs]
        code.builder.ret(code.number(write(code, *given, **dict(options)) or 0).to(64).llvm)
        return str(code.module)

    recipe = write.__module__, write.__qualname__, kinds, options
    return llvm.as_callable(
        llvm.compiled(recipe, assembly, "kernel"), [ctypes.py_object if k else ctypes.c_int64 for k in kinds]
    )
