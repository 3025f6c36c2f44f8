"""Small helpers for writing Numba kernels whose inner loops are LLVM vector code.

The vectors are target-neutral: LLVM turns them into AVX2, NEON or scalar code as the CPU allows.
"""

from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


@cache
def _engine_digest() -> str:
    """A hash of the engine's source. Numba alone would not notice a change to a kernel's callee."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]


def kernel(function: F, **options: Any) -> F:
    """Compile a function, keep the result on disk, and let threads run it side by side."""
    function.__qualname__ += f"_{_engine_digest()}"
    try:
        return cast(F, numba.njit(function, nogil=True, cache=True, **options))
    except RuntimeError:  # no folder can be written to
        return cast(F, numba.njit(function, nogil=True, **options))


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that writes LLVM code callable from kernels."""
    return cast(Callable[..., Any], intrinsic(define))


def address(context: Any, builder: Any, array_type: Any, array: Any, index: Sequence[Any]) -> Any:
    """Write the code for a pointer to an array's element. Axes that `index` leaves out are at zero."""
    view = context.make_array(array_type)(context, builder, array)
    padded = [*index, *[I64(0)] * (array_type.ndim - len(index))]
    return cgutils.get_item_pointer(context, builder, array_type, view, padded)


def addresses(context: Any, builder: Any, signature: Any, values: Any) -> Callable[..., Any]:
    """Return `at(n, *index)`, which gives the `address` of an element of an instruction's argument n."""
    return lambda n, *index: address(context, builder, signature.args[n], values[n], index)


def load(builder: Any, pointer: Any, element: Any, lanes: int) -> Any:
    vector = ir.VectorType(element, lanes)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), typ=vector, align=1)


def store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def resize(builder: Any, value: Any, element: Any) -> Any:
    """Widen or narrow the signed lanes of a vector."""
    change = builder.sext if element.width > value.type.element.width else builder.trunc
    return change(value, ir.VectorType(element, value.type.count))


def shuffle(builder: Any, value: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def splat(element: Any, number: int, lanes: int) -> Any:
    return ir.Constant(ir.VectorType(element, lanes), [number] * lanes)


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    """Write the code that copies a number to every lane of a vector."""
    return shuffle(builder, builder.insert_element(splat(scalar.type, 0, 1), scalar, I32(0)), [0] * lanes)


def variable(builder: Any, element: Any, start: int, lanes: int) -> Any:
    return cgutils.alloca_once_value(builder, splat(element, start, lanes))


def add_to(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(builder.add(builder.load(pointer), value), pointer)


def call(builder: Any, name: str, *operands: Any) -> Any:
    """Write a call of an LLVM intrinsic, such as `fabs`, that gives a vector like its first operand."""
    kind = operands[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


@instruction
def count_ones(_typing: Any, number: Any) -> Any:
    return number(number), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@instruction
def trailing_zeros(_typing: Any, number: Any) -> Any:
    """Count the zero bits below the lowest one bit of a number, which must not be zero."""
    return number(number), lambda _context, builder, _types, values: builder.cttz(*values, cgutils.true_bit)
