"""What the tick loop needs beyond plain Numba: arrays and functions by their address, and a barrier.

A network has any number of arrays of many sizes. Kernels reach them through tables of addresses,
which costs no reference counts and lets one compiled loop serve every network.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from neuro.engine import vector
from neuro.engine.vector import I8, I32, I64, instruction, trailing_zeros
from neuro.network.arrays import LINE_BYTES

_SPINS_BEFORE_YIELDING = 2000

# These kernels make no arrays, so they can do without Numba's reference counting.
kernel: Callable[[vector.F], vector.F] = partial(vector.kernel, _nrt=False)


def subroutine(function: vector.F) -> vector.F:
    """Compile a function that only kernels call. It needs no entry from Python, and is cached with them."""
    entries = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(vector.F, numba.njit(function, _nrt=False, error_model="numpy", **entries))


@cache
def address_of(function: Any, *kinds: Any) -> int:
    """Compile a kernel for arguments of these NumPy types, and return the address by which `call` runs it.

    It is then no part of its caller's code, so only a network that needs it waits for it to compile.
    """
    signature = tuple(numba.from_dtype(np.dtype(kind)) for kind in kinds)
    function.compile(signature)
    return int(types.CompileResultWAP(function.overloads[signature]).address)


def _pointer_to(element: Any) -> Callable[[Any], Any]:
    @instruction
    def pointer(_typing: Any, address: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), write

    return pointer


reals, singles, longs, indices, shorts, flags, signed_bytes = map(
    _pointer_to,
    (types.float64, types.float32, types.int64, types.int32, types.uint16, types.uint8, types.int8),
)


@instruction
def call(_typing: Any, address: Any, arguments: Any) -> Any:
    """Call the function at an address, with a tuple of int64 or records, which go as their addresses."""

    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        function = builder.inttoptr(values[0], ir.FunctionType(I64, [I64] * len(arguments)).as_pointer())
        given = cgutils.unpack_tuple(builder, values[1])
        numbers = [each if each.type == I64 else builder.ptrtoint(each, I64) for each in given]
        return builder.call(function, numbers)

    return types.int64(types.int64, arguments), write


def fetch(builder: Any, pointer: Any) -> None:
    """Write the hint that something will soon be read."""
    kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, I8.as_pointer()), I32(0), I32(3), I32(1)])


@instruction
def prefetch(_typing: Any, address: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        fetch(builder, builder.inttoptr(values[0], I8.as_pointer()))

    return types.void(types.int64), write


@subroutine
def prefetch_bytes(address: int, size: int) -> None:
    for line in range(size // LINE_BYTES + 1 if size else 0):
        prefetch(address + LINE_BYTES * line)


@instruction
def _count_up(_typing: Any, address: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(values[0], I64.as_pointer()), I64(1), "acq_rel")

    return types.int64(types.int64), write


@instruction
def _count_now(_typing: Any, address: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], I64.as_pointer()), "acquire", 8)

    return types.int64(types.int64), write


@cache
def yielding() -> int:
    """The address of the system's call that lets another thread run."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


@subroutine
def meet(counter: int, threads: int, let_others_run: int) -> None:
    """Spin until all threads have reached this barrier. A tick is too short to sleep in."""
    if threads > 1:
        everyone, spins = (_count_up(counter) // threads + 1) * threads, 0
        while _count_now(counter) < everyone:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                call(let_others_run, (0,))


@subroutine
def list_flagged(address: int, first: int, end: int, out: int) -> int:
    """List the flags that are set, reading eight at a time. `first` is a multiple of eight."""
    words, listed, count = longs(address), indices(out), 0
    if first == end:
        return 0
    for word in range(first >> 3, (end + 7) >> 3):
        bits = words[word]
        while bits:
            listed[count] = 8 * word + (trailing_zeros(bits) >> 3)
            count += 1
            bits &= bits - 1
    return count
