"""Compiles a pipeline's neuron program to one machine function.

Why it is fast: each phase is one pass over a group, a vector of neurons at a time, with every intermediate
value in registers. Those that a later phase needs wait in a row of scratch. A value
that is sure to fit 32 bits takes no more. The program's numbers are arguments, so a search for steps
compiles nothing anew.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Reduction, Register, Writer, emitted
from neuro.network.arrays import Array
from neuro.network.pipeline.state import Lifetime
from neuro.network.program.operators import ELEMENTWISE, REDUCTIONS, Bounds
from neuro.network.program.program import MAX_SHIFT, SHIFTS, Program, Step

_ELEMENTWISE: dict[str, Callable[..., Register]] = {
    "add": Register.__add__,
    "subtract": Register.__sub__,
    "multiply": Register.__mul__,
    "minimum": Register.at_most,
    "maximum": Register.at_least,
    "shift_left": Register.__lshift__,
    "shift_right": Register.__rshift__,
    "shift_round": lambda x, bits: (x + (x.code.number(1, x.bits) << bits).shifted_unsigned(1)) >> bits,
    "absolute": abs,
    "mask": Register.__and__,
    "bit_length": lambda x: -x.at_least(0).intrinsic("ctlz") + x.bits,
    "if_less": lambda a, b, then, otherwise: (a < b).choose(then, otherwise),
    "saturate": lambda x, limit: x.at_least(-limit).at_most(limit),
}


class Compiled:
    """A neuron program as machine code, with one population's `[parameters, groups, neurons]`.

    The program's last inputs and outputs are its state, with one of `lifetimes` for each variable.
    """

    def __init__(
        self,
        program: Program,
        parameters: Array,
        constants: Sequence[int],
        lifetimes: Sequence[Lifetime] = (),
    ) -> None:
        self._program, self._parameters = _first_like(program), np.ascontiguousarray(parameters)
        self._constants = np.array(
            constants, np.int32 if max(map(abs, constants), default=0) < 2**31 else np.int64
        )
        self._lifetimes = tuple(lifetimes)

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        token_info: Array,
        state: Sequence[Array] = (),
    ) -> int:
        """Fill the outputs, and return the number of saturations.

        Inputs and outputs are `[tokens, groups, neurons]`, and may have neurons to spare. Each token's
        `token_info` is its sample's length, its position, its time step, the first neuron that works in each
        group, and the neuron after the last.

        The arrays of `state` are read and then written. A variable that lasts a token has a row for each of
        the rows here, and reads as zero in the first time step. One that lasts the sequence has a row for
        each time step, and reads as zero at the first position.
        """
        inputs = [x if x.strides[2] == x.itemsize else np.ascontiguousarray(x) for x in inputs]
        arrays = (self._parameters, self._constants, *inputs, *state, *outputs, *state)
        token_info = np.ascontiguousarray(token_info, np.int64)
        scratch = np.empty((len(self._program.carried), outputs[0].shape[2]), np.int64)
        return _run(token_info, scratch, *arrays, program=self._program, lifetimes=self._lifetimes)


@lru_cache(maxsize=256)
def _first_like(program: Program) -> Program:
    """One object for all equal programs, so that finding their code compares no steps."""
    return program


def shared_by_rows(shape: tuple[int, ...]) -> Array:
    """An array with one number for each neuron, which every row reads and then writes."""
    kept = np.zeros(shape[1:], np.int64)
    return np.ndarray(shape, np.int64, kept, strides=(0, *kept.strides))


@emitted
def _run(
    code: Writer,
    token_info: ArrayRef,
    scratch: ArrayRef,
    *arrays: ArrayRef,
    program: Program,
    lifetimes: Sequence[Lifetime],
) -> Register:
    """Run a program on its parameters, constants, inputs and outputs, and return the saturations."""
    total = Local(code.number(0))
    for token in code.range(0, token_info.shape[0]):
        columns = [token_info.at(token)[column] for column in range(5)]
        for group in code.range(0, arrays[2].shape[1]):
            saturations = _GroupWriter(
                code, program, scratch, arrays, lifetimes, (token, group, *columns)
            ).write()
            total.value += saturations
    return total.value


class _GroupWriter:
    """Writes the code that runs a program on one group of neurons for one token."""

    def __init__(
        self,
        code: Writer,
        program: Program,
        scratch: ArrayRef,
        arrays: Sequence[ArrayRef],
        lifetimes: Sequence[Lifetime],
        place: Sequence[Register],
    ) -> None:
        self.code, self.program, self.lanes = code, program, code.cpu.vector_bytes // 4
        self.first_variable = len(program.outputs) - len(lifetimes)
        self.parameters, self.constants, *signals = arrays
        self.inputs, self.outputs = signals[: -len(program.outputs)], signals[-len(program.outputs) :]
        self.token, self.group, length, position, step, self.first, self.stop = place
        self.of_token = {"length": length, "position": position, "step": step}
        # For each array of state, its row and the number that is 0 where it starts afresh.
        self.state = {
            ends[index]: (step, position) if lifetime == "sequence" else (self.token, step)
            for index, lifetime in enumerate(lifetimes, start=-len(lifetimes))
            for ends in (self.inputs, self.outputs)
        }
        self.ranges: list[Bounds] = []
        for each in program.steps:
            self.ranges.append(self._range(each))
        self.shared: dict[int, Register] = {}  # the values that are the same for the whole group
        self.counted: set[int] = set()
        self.rows = {
            at: scratch.at(row).viewed(_bits(self.ranges[at])) for row, at in enumerate(program.carried)
        }
        self.saturations = Reduction(code, self.lanes, 32)

    def write(self) -> Register:
        program = self.program
        for phase in range(len(program.work)):
            for position, step in enumerate(program.steps):
                known = position in self.shared or program.per_neuron[position]
                if program.phase[position] == phase and not known:
                    operands = [self.shared[operand] for operand in step.operands]
                    self.shared[position] = self._step(position, operands, LaneSpan(0, 1))
            self._pass(phase)
        return self.saturations.value

    def _pass(self, phase: int) -> None:
        """Go over the neurons once: store this phase's outputs and gather its reductions."""
        program = self.program
        reductions = {
            position: Reduction(self.code, self.lanes, _bits(self.ranges[position]), step.operator == "peak")
            for position, step in enumerate(program.steps)
            if step.operator in REDUCTIONS and program.phase[position] == phase + 1
        }
        stored = [
            (at, array)
            for index, (at, array) in enumerate(zip(program.outputs, self.outputs, strict=True))
            # State is written when no later pass will read it.
            if phase == (program.phase[at] if index < self.first_variable else len(program.work) - 1)
        ]
        for span in self.code.spans(self.first, self.stop, self.lanes):
            values = self.shared.copy()
            results = [self._value(position, values, span) for position, _ in stored]
            for position, reduction in reductions.items():
                reduction.take(self._value(program.steps[position].operands[0], values, span), span)
            for value, (_, array) in zip(results, stored, strict=True):
                self._row(array)[span] = value
            for position in sorted(values.keys() & self.rows.keys() - self.counted):
                self.rows[position][span] = values[position]
        self.counted.update(values)
        self.shared |= {position: reduction.value for position, reduction in reductions.items()}

    def _value(self, position: int, values: dict[int, Register], span: LaneSpan) -> Register:
        """The value of a step in a span of neurons. Its code is written unless `values` has it."""
        if position not in values and position in self.counted and position in self.rows:
            values[position] = self.rows[position][span]
        if position not in values:
            operands = [
                self._value(operand, values, span) for operand in self.program.steps[position].operands
            ]
            values[position] = self._step(position, operands, span)
        return values[position]

    def _row(self, array: ArrayRef) -> ArrayRef:
        return array.at(self.state[array][0] if array in self.state else self.token, self.group)

    def _step(self, position: int, operands: list[Register], span: LaneSpan) -> Register:
        step, bits = self.program.steps[position], _bits(self.ranges[position])
        if not operands:
            return self._leaf(step, span).to(bits)
        if step.operator == "lookup":
            return self.code.lookup(step.table, span.within(operands[0], 0), bits)
        wide = max(self._bits_on_the_way(position), *(operand.bits for operand in operands))
        result = _ELEMENTWISE[step.operator](*(operand.to(wide) for operand in operands))
        if step.operator == "saturate" and position not in self.counted:
            self.saturations.take(result.differs(operands[0]), span)
        return result.to(bits)

    def _leaf(self, step: Step, span: LaneSpan) -> Register:
        if step.operator == "input":
            value = self._row(array := self.inputs[step.value])[span]
            return self.state[array][1].equals(0).choose(0, value) if array in self.state else value
        if step.operator == "parameter":
            return self.parameters.at(step.value, self.group)[span]
        if step.operator == "constant":
            return self.constants[step.value]
        return self.code.number(step.value) if step.operator == "literal" else self.of_token[step.operator]

    def _range(self, step: Step) -> Bounds:
        """The range of a step's values, from the widths of the arrays alone. The network proves 64 bits."""
        operands = [self.ranges[operand] for operand in step.operands]
        if step.operator == "literal":
            return step.value, step.value
        if step.operator == "lookup":
            return min(step.table), max(step.table)
        if step.operator == "peak":
            return operands[0]
        if step.operator in ("input", "parameter", "constant"):
            numbers = self.parameters if step.operator == "parameter" else self.constants
            return _all_of((self.inputs[step.value] if step.operator == "input" else numbers).bits)
        if step.operator not in ELEMENTWISE:
            return _all_of(64)
        if step.operator in (*SHIFTS, "mask", "saturate"):
            operands[1] = _within(operands[1], (0, MAX_SHIFT if step.operator in SHIFTS else 2**63))
        return _within(ELEMENTWISE[step.operator].bounds(*operands), _all_of(64))

    def _bits_on_the_way(self, position: int) -> int:
        """The width that a step is worked out in. A shift needs room for its distance, and for rounding."""
        step, (low, high) = self.program.steps[position], self.ranges[position]
        if step.operator in SHIFTS:
            (_, largest), (_, farthest) = (self.ranges[operand] for operand in step.operands)
            high = max(high, max(largest, 0) + (1 << min(farthest, MAX_SHIFT)))
        return _bits((low, high))


def _all_of(bits: int) -> Bounds:
    return -(1 << (bits - 1)), (1 << (bits - 1)) - 1


def _within(bounds: Bounds, limits: Bounds) -> Bounds:
    low, high = (min(max(end, limits[0]), limits[1]) for end in bounds)
    return low, high


def _bits(bounds: Bounds) -> int:
    return 32 if _within(bounds, _all_of(32)) == bounds else 64
