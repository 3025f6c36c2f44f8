"""Writes a function's loops, branches and constants, and compiles it for the arrays that it is given."""

import ctypes
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, reduce, wraps
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from neuro.engine import llvm
from neuro.engine.cpu import Cpu, target
from neuro.engine.emitter.arrays import ArrayRef, LaneSpan
from neuro.engine.emitter.registers import I32, Local, Register, llvm_type
from neuro.network.arrays import Array

_PERMUTES = {8: "x86.avx2.permd", 16: "x86.avx512.permvar.si.512"}  # by their lanes
_MOST_REGISTERS = 8  # of a table that is read with those
_NOT_CONTIGUOUS = -(2**63)

_Kind = tuple[np.dtype[Any], int] | None  # an array's type and axes, or None for a whole number


class Writer:
    """A function that is being written for a `cpu`.

    Attributes:
        arguments: An `ArrayRef` for each array, and a `Register` for each whole number.
        indexed: The arrays whose last axis the code takes to be contiguous.
    """

    def __init__(self, cpu: Cpu, kinds: Sequence[_Kind]) -> None:
        self.cpu, self.module, word = cpu, ir.Module(), llvm_type(64)
        function = ir.Function(self.module, ir.FunctionType(word, [word] * len(kinds)), "kernel")
        self.builder, self.indexed = ir.IRBuilder(function.append_basic_block()), set[ArrayRef]()
        given = zip((Register(self, argument) for argument in function.args), kinds, strict=True)
        self.arguments = [ArrayRef.of(argument, *kind) if kind else argument for argument, kind in given]
        self.builder.position_at_end(function.append_basic_block())

    def assembly(self, result: Register | None) -> str:
        """End the function. It returns `_NOT_CONTIGUOUS` if an array is not laid out as it is read."""
        builder, (entry, body, *_) = self.builder, self.builder.function.blocks
        builder.ret(self.number(result or 0).to(64).llvm)
        builder.position_at_end(entry)
        for array in self.arguments:
            if isinstance(array, ArrayRef) and array in self.indexed:
                has_steps = reduce(Register.__and__, (size > 0 for size in array.shape), array.shape[-1] > 1)
                with self.when(has_steps & array.strides[-1].differs(array.dtype.itemsize)):
                    builder.ret(self.number(_NOT_CONTIGUOUS).llvm)
        builder.branch(body)
        return str(self.module)

    def number(self, number: Register | float, bits: int = 64, lanes: int = 1) -> Register:
        """A constant in every lane. A value stays as it is."""
        if isinstance(number, Register):
            return number
        return Register(self, llvm_type(bits, lanes, isinstance(number, float))(number))

    def vector(self, numbers: Sequence[int], bits: int) -> Register:
        """A vector of constants."""
        return Register(self, llvm_type(bits, len(numbers))(list(numbers)))

    def zeros(self, count: int, bits: int) -> ArrayRef:
        """A short row of integers on the stack."""
        room = cgutils.alloca_once_value(self.builder, llvm_type(bits, count)(None))
        return self._buffer(room, bits)

    def alike(self, *operands: Register | float, lanes: int = 1) -> list[Register]:
        """Give operands one type and one number of lanes. A constant takes the width of the values."""
        values = [each for each in operands if isinstance(each, Register)]
        lanes, reals = max([lanes, *(each.lanes for each in values)]), [v for v in values if v.is_real]
        if reals or any(isinstance(each, float) for each in operands):
            bits = max((each.bits for each in reals), default=64)
            return [self.number(each).real(bits).spread(lanes) for each in operands]
        bits = max((each.bits for each in values), default=64)
        return [self.number(each, bits, lanes).to(bits).spread(lanes) for each in operands]

    def range(self, start: Register | int, stop: Register | int, step: int = 1) -> Iterator[Register]:
        """Write a loop. The body of the `for` runs once, and must not leave early."""
        limits = (self.number(each).to(64).llvm for each in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *limits) as (index, _):
            yield Register(self, index)

    def spans(self, start: Register | int, stop: Register, lanes: int) -> Iterator[LaneSpan]:
        """Write a loop over vectors, and then the last numbers: masked if the CPU can, or else singly."""
        tail = stop - ((stop - start).at_least(0) & (lanes - 1))
        yield from (LaneSpan(first, lanes) for first in self.range(start, tail, lanes))
        if self.cpu.has("avx512bw"):
            with self.when(tail < stop):
                yield LaneSpan(tail, lanes, self.vector(range(lanes), 16) < (stop - tail).to(16))
        else:
            yield from (LaneSpan(first, 1) for first in self.range(tail, stop))

    def ones(self, flags: Register) -> Iterator[Register]:
        """Write a loop over the places of a number's ones, or over the lanes in which a comparison holds."""
        left = Local(flags.viewed(flags.bits * flags.lanes).to(64, signed=False))
        for _ in self.range(0, left.value.intrinsic("ctpop")):
            yield left.value.intrinsic("cttz")
            left.value &= left.value - 1

    def when(self, condition: Register) -> AbstractContextManager[Any]:
        """Write code that runs only if a comparison holds."""
        branch: AbstractContextManager[Any] = self.builder.if_then(condition.llvm)
        return branch

    def call(self, intrinsic: str, like: Register | None, *operands: Any) -> Register:
        """Write a call of an LLVM intrinsic, which returns a value `like` another, or nothing."""
        given = [each.llvm if isinstance(each, Register) else each for each in operands]
        signature = ir.FunctionType(like.llvm.type if like else ir.VoidType(), [each.type for each in given])
        called = self.builder.call(
            cgutils.get_or_insert_function(self.module, signature, f"llvm.{intrinsic}"), given
        )
        return Register(self, called) if like else self.number(0)

    def lookup(self, table: Sequence[int], index: Register, bits: int) -> Register:
        """Read a table of constants at each lane's index. A small one stays in registers, where x86 can."""
        lanes = index.lanes
        if (
            self.cpu.has("avx2")
            and lanes in _PERMUTES
            and bits == 32
            and len(table) <= _MOST_REGISTERS * lanes
        ):
            index, found = index.to(32), self.number(0, 32, lanes)
            for first in range(0, len(table), lanes):
                part = self.vector([*table, *[0] * lanes][first : first + lanes], 32)
                picked = self.call(_PERMUTES[lanes], part, part, index)
                found = (index < first).choose(found, picked) if first else picked
            return found
        content = ir.ArrayType(llvm_type(bits), len(table))(list(table))
        stored = cgutils.global_constant(self.module, self.module.get_unique_name("table"), content)
        entries = self._buffer(stored, bits)
        if lanes == 1:
            return entries[index]
        gathered = self.number(0, bits, lanes).llvm
        for lane in map(I32, range(lanes)):
            entry = entries[Register(self, self.builder.extract_element(index.llvm, lane))]
            gathered = self.builder.insert_element(gathered, entry.llvm, lane)
        return Register(self, gathered)

    def _buffer(self, pointer: Any, bits: int) -> ArrayRef:
        return ArrayRef(
            Register(self, self.builder.ptrtoint(pointer, llvm_type(64))), np.dtype(f"i{bits // 8}")
        )


def emitted(write: Callable[..., Register | None]) -> Callable[..., int]:
    """Make a function that writes code into one that runs it, without the GIL.

    `write` takes a `Writer`, and then an `ArrayRef` for each array and a `Register` for each whole number.
    Keyword arguments reach it as they are, and their `repr` must tell apart all that lead to different code.
    """

    @wraps(write)
    def run(*arguments: Array | int, **options: Hashable) -> int:
        kinds = tuple(
            [(each.dtype, each.ndim) if isinstance(each, np.ndarray) else None for each in arguments]
        )
        function = _function(write, target(), kinds, tuple(options.items()))
        if (result := function(*arguments)) == _NOT_CONTIGUOUS:
            raise ValueError(f"{write.__name__} was given an array whose last axis is not contiguous")
        return result

    return run


@lru_cache(maxsize=512)
def _function(
    write: Callable[..., Register | None],
    cpu: Cpu,
    kinds: tuple[_Kind, ...],
    options: tuple[tuple[str, Hashable], ...],
) -> Callable[..., int]:
    def assembly() -> str:
        code = Writer(cpu, kinds)
        return code.assembly(write(code, *code.arguments, **dict(options)))

    recipe = write.__qualname__, Path(write.__code__.co_filename).read_bytes(), kinds, options
    machine_code = llvm.compiled(recipe, assembly, "kernel", cpu)
    return llvm.as_callable(machine_code, [ctypes.py_object if kind else ctypes.c_int64 for kind in kinds])
