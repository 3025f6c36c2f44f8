"""Compiles a neuron program to a Numba kernel.

Why it is fast: each phase is one pass over a group, eight neurons at a time, with every
intermediate value in registers. A later phase works earlier values out again, which is cheaper than
storing them. The graph goes straight to LLVM; no source text is made or run.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import sha256
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from neuro.engine import vector
from neuro.engine.vector import I32, I64, instruction, kernel
from neuro.network.arrays import Array
from neuro.network.operators import REDUCTIONS
from neuro.network.program import Program, Step

_LANES = 8


class Compiled:
    """A program with one population's numbers. Parameters are `[parameters, groups, neurons]`."""

    def __init__(self, program: Program, parameters: Array, constants: Sequence[int]) -> None:
        self._program, self._numbers = program, (parameters, np.array(constants, np.int64))
        self._kernels: dict[tuple[Any, ...], Callable[[Any, Array], int]] = {}

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], facts: Array) -> int:
        """Fill the outputs, and return the number of saturations.

        Inputs and outputs are `[tokens, groups, neurons]`, and may have neurons to spare. Each token's
        `facts` are its sample's length, its position, the neurons in use in each group, and its time step.
        Memory is among both, as one array whose tokens all share their place.
        """
        arrays = (*self._numbers, *inputs, *outputs)
        dtypes = tuple(array.dtype for array in arrays)
        if dtypes not in self._kernels:
            self._kernels[dtypes] = _compiled(self._program, tuple(dtype.str for dtype in dtypes))
        return self._kernels[dtypes](arrays, facts)


def _each_group(arrays: Any, facts: Array) -> int:
    saturations = 0
    for token in range(len(facts)):
        length, position, neurons, step = facts[token, 0], facts[token, 1], facts[token, 2], facts[token, 3]
        for group in range(arrays[2].shape[1]):
            saturations += _run_group(arrays, (token, group, length, position, neurons, step))
    return saturations


_run_group: Any = None  # each compiled copy of `_each_group` has its own


@lru_cache(maxsize=256)
def _compiled(program: Program, dtypes: tuple[str, ...]) -> Callable[[Any, Array], int]:
    @instruction
    def run_group(_typing: Any, arrays: Any, place: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _GroupWriter(program, context, builder, signature.args[0], *values).write()

        return types.int64(arrays, place), write

    # Numba keeps a kernel on disk under its name, so the copy is named after what it computes.
    copy = FunctionType(_each_group.__code__, globals() | {"_run_group": run_group})
    copy.__qualname__ = f"program_{sha256(repr((program, dtypes)).encode()).hexdigest()[:24]}"
    return kernel(copy)


class _GroupWriter:
    """Writes the LLVM code that runs a program on one group of neurons for one token."""

    def __init__(
        self, program: Program, context: Any, builder: Any, kinds: Any, arrays: Any, place: Any
    ) -> None:
        self.program, self.context, self.builder = program, context, builder
        self.parameters, self.constants, *signals = zip(
            kinds, cgutils.unpack_tuple(builder, arrays), strict=True
        )
        self.inputs, self.outputs = signals[: -len(program.outputs)], signals[-len(program.outputs) :]
        self.token, self.group, length, position, self.neurons, step = cgutils.unpack_tuple(builder, place)
        self.facts = {"length": length, "position": position, "step": step}
        self.shared: dict[int, Any] = {}  # the values that are the same for the whole group, in one lane
        self.counted: set[int] = set()
        self.saturations = {lanes: self._variable(0, lanes) for lanes in (1, _LANES)}

    def write(self) -> Any:
        program = self.program
        for phase in range(len(program.work)):
            for position, step in enumerate(program.steps):
                known = position in self.shared or program.per_neuron[position]
                if program.phase[position] == phase and not known:
                    operands = [self.shared[operand] for operand in step.operands]
                    self.shared[position] = self._step(step, operands, lanes=1, count=True)
            self._pass(phase)
        total = self._fold("add", [self.builder.load(count) for count in self.saturations.values()])
        return self.builder.extract_element(total, I32(0))

    def _pass(self, phase: int) -> None:
        """Go over the neurons once: store this phase's outputs and gather its reductions."""
        program, builder = self.program, self.builder
        reductions = {
            position: ("add", 0) if step.operator == "sum" else ("maximum", -(2**63))
            for position, step in enumerate(program.steps)
            if step.operator in REDUCTIONS and program.phase[position] == phase + 1
        }
        stored = [
            (at, array)
            for at, array in zip(program.outputs, self.outputs, strict=True)
            # Memory, which alone is strided, is written when no later pass will read it.
            if phase == (program.phase[at] if array[0].layout == "C" else len(program.work) - 1)
        ]
        partials = {
            (position, lanes): self._variable(start, lanes)
            for position, (_, start) in reductions.items()
            for lanes in (1, _LANES)
        }
        in_vectors = builder.and_(self.neurons, I64(-_LANES))
        for lanes, start, stop in ((_LANES, I64(0), in_vectors), (1, in_vectors, self.neurons)):
            with cgutils.for_range_slice(builder, start, stop, I64(lanes)) as (neuron, _):
                values: dict[int, Any] = {}
                results = [self._value(position, values, neuron, lanes) for position, _ in stored]
                for value, (_, array) in zip(results, stored, strict=True):
                    narrow = vector.resize(builder, value, ir.IntType(array[0].dtype.bitwidth))
                    vector.store(builder, self._address(array, self.token, self.group, neuron), narrow)
                for position, (operator, _) in reductions.items():
                    value = self._value(program.steps[position].operands[0], values, neuron, lanes)
                    self._accumulate(partials[position, lanes], operator, value)
        self.counted.update(values)
        for position, (operator, _) in reductions.items():
            self.shared[position] = self._fold(
                operator, [builder.load(partials[position, n]) for n in (1, _LANES)]
            )

    def _value(self, position: int, values: dict[int, Any], neuron: Any, lanes: int) -> Any:
        """The value of a step in `lanes` neurons, written out unless `values` has it."""
        step = self.program.steps[position]
        if position in values:
            return values[position]
        if position in self.shared:
            value = vector.shuffle(self.builder, self.shared[position], [0] * lanes)
        elif step.operator == "input":
            value = self._load(self.inputs[step.value], lanes, self.token, self.group, neuron)
        elif step.operator == "parameter":
            value = self._load(self.parameters, lanes, I64(step.value), self.group, neuron)
        else:
            operands = [self._value(operand, values, neuron, lanes) for operand in step.operands]
            value = self._step(step, operands, lanes, count=position not in self.counted)
        values[position] = value
        return value

    def _step(self, step: Step, operands: list[Any], lanes: int, count: bool) -> Any:
        builder = self.builder
        if step.operator == "literal":
            return vector.splat(I64, step.value, lanes)
        if step.operator == "constant":
            return self._load(self.constants, lanes, I64(step.value))
        if step.operator in self.facts:
            return builder.insert_element(vector.splat(I64, 0, 1), self.facts[step.operator], I32(0))
        if step.operator == "lookup":
            return self._lookup(step.table, operands[0])
        result = _operate(builder, step.operator, operands)
        if step.operator == "saturate" and count:
            changed = builder.zext(builder.icmp_signed("!=", result, operands[0]), result.type)
            self._accumulate(self.saturations[lanes], "add", changed)
        return result

    def _lookup(self, table: tuple[int, ...], index: Any) -> Any:
        builder, module = self.builder, self.builder.module
        content = ir.Constant(ir.ArrayType(I64, len(table)), table)
        entries = cgutils.global_constant(module, module.get_unique_name("table"), content)
        result = index
        for lane in map(I32, range(index.type.count)):
            entry = builder.gep(entries, [I64(0), builder.extract_element(index, lane)])
            result = builder.insert_element(result, builder.load(entry), lane)
        return result

    def _address(self, array: tuple[Any, Any], *index: Any) -> Any:
        return vector.address(self.context, self.builder, *array, index)

    def _load(self, array: tuple[Any, Any], lanes: int, *index: Any) -> Any:
        element = ir.IntType(array[0].dtype.bitwidth)
        return vector.resize(
            self.builder, vector.load(self.builder, self._address(array, *index), element, lanes), I64
        )

    def _variable(self, start: int, lanes: int) -> Any:
        return cgutils.alloca_once_value(self.builder, vector.splat(I64, start, lanes))

    def _accumulate(self, variable: Any, operator: str, value: Any) -> None:
        self.builder.store(_operate(self.builder, operator, [self.builder.load(variable), value]), variable)

    def _fold(self, operator: str, vectors: list[Any]) -> Any:
        """Combine every lane of `vectors` into one."""
        total, *others = [
            vector.shuffle(self.builder, v, [lane]) for v in vectors for lane in range(v.type.count)
        ]
        for other in others:
            total = _operate(self.builder, operator, [total, other])
        return total


def _operate(builder: Any, operator: str, operands: list[Any]) -> Any:
    """The vector form of each of `operators.ELEMENTWISE`."""
    zero, one, sixty_four = (vector.splat(I64, number, operands[0].type.count) for number in (0, 1, 64))

    def if_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.icmp_signed("<", a, b), then, otherwise)

    def minimum(a: Any, b: Any) -> Any:
        return if_less(a, b, a, b)

    def maximum(a: Any, b: Any) -> Any:
        return if_less(a, b, b, a)

    def bit_length(x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type, ir.IntType(1)])
        leading_zeros = cgutils.get_or_insert_function(builder.module, kind, f"llvm.ctlz.v{x.type.count}i64")
        return builder.sub(sixty_four, builder.call(leading_zeros, [maximum(x, zero), cgutils.false_bit]))

    forms: dict[str, Callable[..., Any]] = {
        "add": builder.add,
        "subtract": builder.sub,
        "multiply": builder.mul,
        "minimum": minimum,
        "maximum": maximum,
        "shift_left": builder.shl,
        "shift_right": builder.ashr,
        "shift_round": lambda x, bits: builder.ashr(
            builder.add(x, builder.lshr(builder.shl(one, bits), one)), bits
        ),
        "absolute": lambda x: if_less(x, zero, builder.sub(zero, x), x),
        "mask": builder.and_,
        "bit_length": bit_length,
        "if_less": if_less,
        "saturate": lambda x, limit: minimum(maximum(x, builder.sub(zero, limit)), limit),
    }
    return forms[operator](*operands)
