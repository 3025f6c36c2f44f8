"""Compiles a circuit's formula to one machine function, which the tick loop calls by its address.

Why it is fast: a block of neurons steps as one vector, which LLVM puts in one register of AVX-512, two of
AVX2 or four of NEON. Every variable is read and written once, and nothing branches unless someone fires.
No operation is fused or reordered, so results are NumPy's to the bit, but for the last bit of exp and its
kin. The graph goes straight to LLVM, which takes milliseconds.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from neuro.engine import vector
from neuro.engine.circuit import draws
from neuro.engine.circuit.state import BLOCK, NEGLIGIBLE
from neuro.engine.llvm import MachineFunction, compile_function
from neuro.engine.vector import I8, I32, I64
from neuro.network.circuit.formulas import Formula
from neuro.network.program.operators import TABULATED
from neuro.network.program.program import Program, Step

F64 = ir.DoubleType()
_REALS, _TRUTHS = ir.VectorType(F64, BLOCK), ir.VectorType(ir.IntType(1), BLOCK)
_NOBODY = ir.Constant(_TRUTHS, [0] * BLOCK)
_COMPARISONS = {"if_less": "<", "if_at_most": "<="}
_INTRINSICS = {"absolute": "fabs"} | {name: name for name in ("floor", "rint", "trunc", *TABULATED)}


class FormulaArguments(NamedTuple):
    """The int64 arguments of a compiled formula, which updates `rows` and returns its count of spikes."""

    rows: Any  # address of [variables, stride]
    stride: Any
    parameters: Any  # address of [parameters, stride]
    constants: Any
    spans: Any  # address of [count, 2]: the first and the end of each run of elements to step
    count: Any
    size: Any  # elements from here on are padding
    tick: Any
    key: Any
    fired: Any  # where to write who fired
    payloads: Any  # and with what, unless this is 0
    awake: Any  # unless this is 0, where to flag whether each block changed
    backwards: Any  # 1 to step and log from the last element to the first, for spans of whole blocks


def compiled(formula: Formula) -> MachineFunction:
    """A formula's machine code. Formulas that differ only in their numbers share one function."""
    return _compiled(formula.program, formula.timers, formula.is_restless)


@lru_cache(maxsize=256)
def _compiled(program: Program, timers: tuple[int, ...], is_restless: bool) -> MachineFunction:
    text = str(_Writer(program, timers).write(is_restless))
    # Volatile keeps LLVM from making masked stores, which are slow on AMD. llvmlite has no flag for it.
    return compile_function(text.replace(f"store {_REALS}", f"store volatile {_REALS}"), "formula")


class _Writer:
    """Writes the LLVM function that steps a formula's elements."""

    def __init__(self, program: Program, timers: tuple[int, ...]) -> None:
        self.program, self.timers, self.module = program, timers, ir.Module()
        signature = ir.FunctionType(I64, [I64] * len(FormulaArguments._fields))
        function = ir.Function(self.module, signature, "formula")
        self.given = FormulaArguments(*function.args)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.backwards = cgutils.is_not_null(self.builder, self.given.backwards)
        self.spikes = cgutils.alloca_once_value(self.builder, I64(0))
        self.tick = self._spread(self.builder.sitofp(self.given.tick, F64))
        self.constants = {
            step.value: self._spread(self.builder.load(self._at(self.given.constants, F64, I64(step.value))))
            for step in program.steps
            if step.operator == "constant"
        }

    def write(self, is_restless: bool) -> Any:
        builder, given = self.builder, self.given
        checks_rest = cgutils.is_not_null(builder, given.awake)
        with builder.if_else(checks_rest, likely=False) as (may_rest, stays_awake):
            with may_rest, self._each_block() as first:
                busy = builder.or_(I64(int(is_restless)), self._step_and_compare(first))
                awake = builder.zext(cgutils.is_not_null(builder, busy), I8)
                builder.store(awake, self._at(given.awake, I8, builder.udiv(first, I64(BLOCK))))
            with stays_awake, self._each_block() as first:
                self._step_quickly(first)
        builder.ret(builder.load(self.spikes))
        return self.module

    @contextmanager
    def _each_block(self) -> Iterator[Any]:
        """Loop over the blocks of all spans, and yield each one's first element."""
        builder, given = self.builder, self.given
        step = builder.select(self.backwards, I64(-BLOCK), I64(BLOCK))
        with cgutils.for_range(builder, given.count) as spans:
            from_last = builder.sub(builder.sub(given.count, I64(1)), spans.index)
            at = builder.shl(builder.select(self.backwards, from_last, spans.index), I64(1))
            first, end = (builder.load(self._at(given.spans, I64, builder.add(at, I64(i)))) for i in (0, 1))
            start = builder.select(self.backwards, builder.sub(end, I64(BLOCK)), first)
            vectors = builder.udiv(builder.add(builder.sub(end, first), I64(BLOCK - 1)), I64(BLOCK))
            element = cgutils.alloca_once_value(builder, start)
            with cgutils.for_range(builder, vectors):
                yield builder.load(element)
                vector.add_to(builder, element, step)

    def _step_quickly(self, first: Any) -> None:
        """Step a block of neurons. Where none fires, the resets fall away and their stores with them."""
        builder, spike_step = self.builder, self.program.outputs[-1]
        fired = self._bits(self._is_set(self._values(first, {})[spike_step]))
        with builder.if_else(cgutils.is_not_null(builder, fired), likely=False) as (some_fire, none_fires):
            with some_fire:
                builder.fence("acquire", "singlethread")  # start afresh, so that no register is kept for this
                self._store(values := self._values(first, {}), first)
                self._log(self._without_padding(fired, first), first, values[spike_step])
            with none_fires:
                self._store(self._values(first, {spike_step: _NOBODY}), first)

    def _step_and_compare(self, first: Any) -> Any:
        """Step a block of neurons, zero negligible values, and return a bit for each busy neuron."""
        builder, values = self.builder, self._values(first, {})
        *results, spike = (values[output] for output in self.program.outputs)
        busy = fired = self._bits(self._is_set(spike))
        for row, result in enumerate(map(self._real, results)):
            place = self._row(self.given.rows, row, first)
            small = builder.fcmp_ordered("<", vector.call(builder, "fabs", result), _number(NEGLIGIBLE))
            kept = builder.select(small, _number(0), result)
            tests = [("!=", vector.load(builder, place, F64, BLOCK)), ("!=", kept)]
            for test, other in tests + [(">=", self.tick)] * (row in self.timers):
                busy = builder.or_(busy, self._bits(builder.fcmp_unordered(test, result, other)))
            vector.store(builder, place, kept)
        self._log(self._without_padding(fired, first), first, spike)
        return self._without_padding(busy, first)

    def _values(self, first: Any, known: dict[int, Any]) -> list[Any]:
        values: list[Any] = []
        for position, step in enumerate(self.program.steps):
            operands = [values[operand] for operand in step.operands]
            values.append(known[position] if position in known else self._step(step, operands, first))
        return values

    def _store(self, values: list[Any], first: Any) -> None:
        steps = self.program.steps
        loaded = {step.value: values[at] for at, step in enumerate(steps) if step.operator == "input"}
        for row, output in enumerate(self.program.outputs[:-1]):
            if values[output] is not loaded.get(row):
                vector.store(self.builder, self._row(self.given.rows, row, first), self._real(values[output]))

    def _log(self, fired: Any, first: Any, spike: Any) -> None:
        builder, given = self.builder, self.given
        left = cgutils.alloca_once_value(builder, fired)
        with cgutils.for_range(builder, builder.ctpop(fired)):
            bits, place = builder.load(left), builder.load(self.spikes)
            highest = builder.sub(I64(63), builder.ctlz(bits, cgutils.true_bit))
            lane = builder.select(self.backwards, highest, builder.cttz(bits, cgutils.true_bit))
            builder.store(builder.trunc(builder.add(first, lane), I32), self._at(given.fired, I32, place))
            with builder.if_then(cgutils.is_not_null(builder, given.payloads)):
                payload = builder.extract_element(self._real(spike), lane)
                builder.store(payload, self._at(given.payloads, F64, place))
            builder.store(builder.xor(bits, builder.shl(I64(1), lane)), left)
            builder.store(builder.add(place, I64(1)), self.spikes)

    def _step(self, step: Step, operands: list[Any], first: Any) -> Any:
        """Write one step. A value that can only be 0 or 1 stays a vector of bits until arithmetic."""
        builder = self.builder
        if step.operator in _COMPARISONS:
            a, b, then, otherwise = operands
            comparison, first_operand = _COMPARISONS[step.operator], self.program.steps[step.operands[0]]
            tests_truth = (first_operand, comparison, b.type) == (Step("literal", value=0), "<", _TRUTHS)
            if tests_truth and b is _NOBODY:
                return otherwise
            holds = b if tests_truth else builder.fcmp_ordered(comparison, self._real(a), self._real(b))
            if then.type == otherwise.type == _TRUTHS:
                return builder.or_(builder.and_(holds, then), builder.and_(builder.not_(holds), otherwise))
            return builder.select(holds, self._real(then), self._real(otherwise))
        operands = list(map(self._real, operands))

        def if_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

        def loaded(table: Any) -> Any:
            return vector.load(builder, self._row(table, step.value, first), F64, BLOCK)

        if step.operator in _INTRINSICS:
            return vector.call(builder, _INTRINSICS[step.operator], *operands)
        forms: dict[str, Callable[..., Any]] = {
            "input": lambda: loaded(self.given.rows),
            "parameter": lambda: loaded(self.given.parameters),
            "constant": lambda: self.constants[step.value],
            "literal": lambda: ir.Constant(_TRUTHS, [step.value] * BLOCK),
            "tick": lambda: self.tick,
            "random": lambda element: self._uniform(element, step.value),
            "add": builder.fadd,
            "subtract": builder.fsub,
            "multiply": builder.fmul,
            "divide": builder.fdiv,
            "minimum": lambda a, b: if_less(b, a, b, a),
            "maximum": lambda a, b: if_less(a, b, b, a),
        }
        return forms[step.operator](*operands)

    def _uniform(self, element: Any, slot: int) -> Any:
        """The vector form of `draws.uniform`. Whole numbers under 2^52 convert through their bits."""
        builder, magic = self.builder, _number(2.0**52)
        magic_bits = builder.bitcast(magic, ir.VectorType(I64, BLOCK))

        def each(number: Any) -> Any:
            return vector.splat(I64, int(number), BLOCK)

        x = builder.xor(builder.bitcast(builder.fadd(element, magic), magic_bits.type), magic_bits)
        x = builder.add(builder.shl(x, each(draws.SLOT_BITS)), each(slot))
        x = builder.add(self._spread(self.given.key), builder.mul(x, each(draws.SPREAD)))
        for shift, factor in draws.ROUNDS:
            x = builder.mul(builder.xor(x, builder.lshr(x, each(shift))), each(factor))
        kept = builder.bitcast(builder.or_(builder.lshr(x, each(draws.KEPT_BITS)), magic_bits), _REALS)
        return builder.fmul(builder.fsub(kept, magic), _number(2.0**-32))

    def _at(self, address: Any, element: Any, index: Any) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, element.as_pointer()), [index])

    def _row(self, table: Any, row: int, first: Any) -> Any:
        return self.builder.gep(self._at(table, F64, self.builder.mul(self.given.stride, I64(row))), [first])

    def _spread(self, scalar: Any) -> Any:
        return vector.broadcast(self.builder, scalar, BLOCK)

    def _real(self, value: Any) -> Any:
        return self.builder.select(value, _number(1), _number(0)) if value.type == _TRUTHS else value

    def _is_set(self, value: Any) -> Any:
        return value if value.type == _TRUTHS else self.builder.fcmp_unordered("!=", value, _number(0))

    def _bits(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(BLOCK)), I64)

    def _without_padding(self, bits: Any, first: Any) -> Any:
        builder = self.builder
        real = builder.sub(self.given.size, first)
        for side, limit in ((">", I64(BLOCK)), ("<", I64(0))):
            real = builder.select(builder.icmp_signed(side, real, limit), limit, real)
        return builder.and_(bits, builder.sub(builder.shl(I64(1), real), I64(1)))


def _number(value: float) -> Any:
    return ir.Constant(_REALS, [float(value)] * BLOCK)
