"""A neuron program: an expression graph, stored as data.

The NumPy reference, the compiled loops, StableHLO and the count of operations all derive from it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neuro.errors import InputError
from neuro.network.arrays import Array, namespace
from neuro.network.program.operators import ELEMENTWISE, REAL, REDUCTIONS, Bounds, RealOperator, Unit

MAX_SHIFT = 62
SHIFTS = ("shift_left", "shift_right", "shift_round")
_PER_NEURON_LEAVES = ("input", "parameter")
_LEAVES = (*_PER_NEURON_LEAVES, "constant", "literal", "length", "position", "step", "tick")
_INT64_MAX = 2**63 - 1
_ALL_USED = np.ones(1, bool)
_ARITIES = (
    dict.fromkeys(_LEAVES, 0)
    | dict.fromkeys((*REDUCTIONS, "lookup", "random"), 1)
    | {name: operator.arity for table in (ELEMENTWISE, REAL) for name, operator in table.items()}
)
_UNITS: dict[str, Unit] = {
    "lookup": "lookup",
    "random": "multiply",
    **{name: operator.unit for table in (ELEMENTWISE, REAL) for name, operator in table.items()},
}


class Step(NamedTuple):
    """One node of a neuron program's graph. Its operands are the positions of earlier steps.

    `value` is the position of an `input`, `parameter` or `constant`, or a `literal` itself.
    `length` is the number of tokens in the sample, `position` is the token's place among them, `step` is
    its time step, and `lookup` reads `table`. In a circuit, `tick` is the time, and `random` is the draw
    numbered `value` for the element that its operand names.
    """

    operator: str
    operands: tuple[int, ...] = ()
    value: int = 0
    table: tuple[int, ...] = ()


class PhaseOperations(NamedTuple):
    """The operations in one phase of a program, counted by the arithmetic unit that does them."""

    per_neuron: Counter[Unit]
    per_group: Counter[Unit]
    reductions: int


@dataclass(frozen=True)
class Program:
    """The expression graph that every neuron of a population computes for one token, or in one tick.

    The numbers that differ between layers are parameters and constants of the population, so that
    layers of the same form share one program, and one compilation.
    """

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def __post_init__(self) -> None:
        for position, step in enumerate(self.steps):
            arity = _ARITIES.get(step.operator)
            if len(step.operands) != arity or not all(0 <= operand < position for operand in step.operands):
                raise InputError(f"step {position} ({step.operator}) of a neuron program is malformed")
        if not self.outputs or not all(0 <= output < len(self.steps) for output in self.outputs):
            raise InputError("a neuron program's outputs must be among its steps")
        if len(needed_for(self.steps, self.outputs)) < len(self.steps):
            raise InputError("a neuron program has a step that no output needs")

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The same in every process, as the hash of a string is not. Each call of a kernel asks for it."""
        return hash((tuple(step[1:] for step in self.steps), self.outputs))

    @cached_property
    def per_neuron(self) -> tuple[bool, ...]:
        """Whether each step differs between neurons. The others are worked out once for a group."""
        varies: list[bool] = []
        for step in self.steps:
            inherited = step.operator not in REDUCTIONS and any(varies[i] for i in step.operands)
            varies.append(inherited or step.operator in _PER_NEURON_LEAVES)
        return tuple(varies)

    @cached_property
    def phase(self) -> tuple[int, ...]:
        """The number of rounds of reduction that must end before each step has its value."""
        phases: list[int] = []
        for step in self.steps:
            phases.append(max((phases[i] for i in step.operands), default=0) + (step.operator in REDUCTIONS))
        return tuple(phases)

    @cached_property
    def carried(self) -> tuple[int, ...]:
        """The steps that each neuron works out in one phase, and that a step of a later phase uses."""
        uses = (
            (at, operand)
            for at, step in enumerate(self.steps)
            if step.operator not in REDUCTIONS
            for operand in step.operands
        )
        later = {operand for at, operand in uses if self.phase[operand] < self.phase[at]}
        return tuple(at for at in sorted(later) if self.per_neuron[at] and self.steps[at].operands)

    @cached_property
    def work(self) -> tuple[PhaseOperations, ...]:
        """The operations of each phase. A reduction costs each neuron one addition, in the phase it ends."""
        ended = (self.phase[at] - 1 for at, step in enumerate(self.steps) if step.operator in REDUCTIONS)
        reductions = Counter(ended)
        work = [
            PhaseOperations(Counter({"add": reductions[phase]}), Counter(), reductions[phase])
            for phase in range(max(self.phase) + 1)
        ]
        for step, phase, per_neuron in zip(self.steps, self.phase, self.per_neuron, strict=True):
            if step.operator not in _LEAVES and step.operator not in REDUCTIONS:
                (work[phase].per_neuron if per_neuron else work[phase].per_group)[_UNITS[step.operator]] += 1
        return tuple(work)

    def evaluate(
        self,
        inputs: Sequence[Array],
        parameters: Array,
        constants: Sequence[int] | Array,
        length: int | Array,
        position: int | Array = 0,
        time_step: int | Array = 0,
        used: Array = _ALL_USED,
    ) -> tuple[list[Array], Array]:
        """Run the program on integers. Returns its outputs, and the count of saturations in each group.

        Inputs and outputs are `[..., groups, neurons]`, and each row of `parameters` is `[groups, neurons]`.
        `used` marks the neurons of a group that take part, of which there must be one.
        """
        xp, shape = namespace(*inputs), inputs[0].shape
        numbers = {"length": length, "position": position, "step": time_step}
        values: list[Array] = []
        saturations = xp.zeros(shape[:-1], np.int64)
        for step in self.steps:
            operands = [values[i] for i in step.operands]
            if step.operator in _PER_NEURON_LEAVES:
                value = inputs[step.value] if step.operator == "input" else parameters[step.value]
            elif step.operator in _LEAVES:
                number = constants[step.value] if step.operator == "constant" else step.value
                value = xp.full((*shape[:-1], 1), numbers.get(step.operator, number))
            elif step.operator in REDUCTIONS:
                value = REDUCTIONS[step.operator](xp.broadcast_to(operands[0], shape), used)
            elif step.operator == "lookup":
                value = xp.asarray(np.array(step.table))[operands[0]]
            else:
                value = ELEMENTWISE[step.operator].compute(*operands)
            if step.operator == "saturate":
                saturations += ((value != operands[0]) & used[..., : value.shape[-1]]).sum(axis=-1)
            values.append(value.astype(np.int64))
        return [xp.broadcast_to(values[output], shape) for output in self.outputs], saturations

    def evaluate_real(
        self,
        inputs: Sequence[Array] | Array,
        parameters: Array,
        constants: Array,
        tick: int | Array,
        draw: Callable[[Array, int], Array],
        operators: Mapping[str, RealOperator] = REAL,
    ) -> list[Array]:
        """Run a circuit's program on floats. Each input and parameter has a number for each element."""
        xp, leaves = namespace(inputs[0]), {"input": inputs, "parameter": parameters, "constant": constants}
        values: list[Array] = []
        for step in self.steps:
            operands = [values[i] for i in step.operands]
            if step.operator in leaves:
                values.append(leaves[step.operator][step.value])
            elif step.operator in ("literal", "tick"):
                values.append(xp.asarray(tick if step.operator == "tick" else step.value, np.float64))
            elif step.operator == "random":
                values.append(draw(operands[0], step.value))
            else:
                values.append(operators[step.operator].compute(*operands))
        return [xp.broadcast_to(values[output], inputs[0].shape).copy() for output in self.outputs]

    def require_real(self, inputs: int, parameters: int, constants: int) -> None:
        """Raise for a step that a circuit cannot run, or that reads a number which is not there."""
        counts = {"input": inputs, "parameter": parameters, "constant": constants}
        counts |= {"literal": 2, "tick": 2, "random": 2**16}
        for position, step in enumerate(self.steps):
            if step.operator not in REAL and not 0 <= step.value < counts.get(step.operator, 0):
                raise InputError(f"step {position} ({step.operator}) of a neuron program is malformed")

    def ranges(self, leaves: Mapping[str, Sequence[Bounds]], group_size: int) -> list[Bounds]:
        """The range of each step's values, given those of the leaves: inputs, parameters, constants etc.

        Raises if any step could leave 64 bits, shift too far or read outside its table.
        """
        ranges: list[Bounds] = []
        for position, step in enumerate(self.steps):
            try:
                low, high = _step_bounds(step, [ranges[i] for i in step.operands], leaves, group_size)
                if max(-low, high) > _INT64_MAX:
                    raise OverflowError("needs more than 64 bits")
            except OverflowError as problem:
                raise InputError(f"step {position} ({step.operator}) of its program {problem}") from None
            ranges.append((low, high))
        return ranges


def needed_for(steps: Sequence[Step], results: Iterable[int]) -> list[int]:
    """The positions of `results` and of all the steps that they depend on, in order."""
    needed = set(results)
    for position in reversed(range(len(steps))):
        if position in needed:
            needed.update(steps[position].operands)
    return sorted(needed)


def pruned(steps: Sequence[Step], outputs: Sequence[int]) -> Program:
    """The program that computes `outputs`, without the steps that none of them needs."""
    moved = {old: new for new, old in enumerate(needed_for(steps, outputs))}
    kept = (steps[old]._replace(operands=tuple(moved[i] for i in steps[old].operands)) for old in moved)
    return Program(tuple(kept), tuple(moved[output] for output in outputs))


def _step_bounds(
    step: Step, operands: list[Bounds], leaves: Mapping[str, Sequence[Bounds]], group_size: int
) -> Bounds:
    if step.operator == "literal":
        return step.value, step.value
    if step.operator in _LEAVES:
        if not 0 <= step.value < len(leaves.get(step.operator, ())):
            raise OverflowError("names one that the population does not have")
        return leaves[step.operator][step.value]
    low, high = operands[-1]
    if step.operator == "sum":
        return min(low, low * group_size), max(high, high * group_size)
    if step.operator == "peak":
        return low, high
    if step.operator == "lookup":
        if low < 0 or high >= len(step.table):
            raise OverflowError(f"could read outside its table of {len(step.table)} entries")
        return min(step.table), max(step.table)
    if step.operator not in ELEMENTWISE:
        raise OverflowError("does not work on integers")
    if step.operator in (*SHIFTS, "mask", "saturate") and low < 0:
        raise OverflowError("could be given a negative shift, mask or limit")
    if step.operator in SHIFTS and high > MAX_SHIFT:
        raise OverflowError(f"could shift by more than {MAX_SHIFT} bits")
    if step.operator == "shift_round" and operands[0][1] + (1 << high >> 1) > _INT64_MAX:
        raise OverflowError("needs more than 64 bits")
    return ELEMENTWISE[step.operator].bounds(*operands)
