"""Compiles a circuit's formula to one machine function, which the tick loop calls by its address.

Why it is fast: a block of neurons is one vector, every variable is read and written once, and nothing
branches unless someone fires. No operation is fused or reordered, so results are NumPy's to the bit,
but for the last bit of exp, log and tanh. The graph goes straight to LLVM, which takes milliseconds.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from neuro.engine import vector
from neuro.engine.ticks import draws
from neuro.engine.ticks.state import BLOCK, NEGLIGIBLE
from neuro.engine.vector import I8, I32, I64
from neuro.network.program import Program, Step

F64 = ir.DoubleType()
_REALS = ir.VectorType(F64, BLOCK)
_INTRINSICS = {
    "absolute": "fabs",
    **{name: name for name in ("floor", "rint", "trunc", "exp", "log", "sqrt", "tanh")},
}


class Arguments(NamedTuple):
    """Those of a compiled formula, all int64. It updates `rows` in place, and returns the spikes it wrote."""

    rows: Any  # address of [variables, stride]
    stride: Any
    parameters: Any  # address of [parameters, stride]
    constants: Any
    blocks: Any  # address of the numbers of the blocks to step
    count: Any
    size: Any  # elements from here on are padding
    key: Any
    fired: Any  # where to write who fired
    payloads: Any  # and with what, unless this is 0
    awake: Any  # unless this is 0, where to flag whether each block changed


class Compiled(NamedTuple):
    address: int
    owner: Any  # the code lives as long as this does


@lru_cache(maxsize=256)
def compiled(program: Program) -> Compiled:
    cpu_target.target_context.refresh()  # so that LLVM is set up, and finds the C library's functions
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    module = binding.parse_assembly(str(_Writer(program).write()))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return Compiled(engine.get_function_address("formula"), engine)


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program, self.module = program, ir.Module()
        function = ir.Function(self.module, ir.FunctionType(I64, [I64] * len(Arguments._fields)), "formula")
        self.given, self.builder = Arguments(*function.args), ir.IRBuilder(function.append_basic_block())
        self.spikes = cgutils.alloca_once_value(self.builder, I64(0))
        self.constants = {
            step.value: self._spread(self.builder.load(self._at(self.given.constants, F64, I64(step.value))))
            for step in program.steps
            if step.operator == "constant"
        }

    def write(self) -> Any:
        builder = self.builder
        with builder.if_else(cgutils.is_not_null(builder, self.given.awake)) as branches:
            for branch, may_rest in zip(branches, (True, False), strict=True):
                with branch, cgutils.for_range(builder, self.given.count) as loop:
                    self._block(
                        builder.zext(builder.load(self._at(self.given.blocks, I32, loop.index)), I64),
                        may_rest,
                    )
        builder.ret(builder.load(self.spikes))
        return self.module

    def _block(self, block: Any, may_rest: bool) -> None:
        builder, first = self.builder, self.builder.mul(block, I64(BLOCK))
        values: list[Any] = []
        for step in self.program.steps:
            values.append(self._step(step, [values[operand] for operand in step.operands], first))
        *results, spike = (values[output] for output in self.program.outputs)
        busy = fired = self._bits(builder.fcmp_ordered("!=", spike, _number(0)))
        for row, result in enumerate(results):
            place = self._row(self.given.rows, row, first)
            if may_rest:
                small = builder.fcmp_ordered("<", self._intrinsic("fabs", result), _number(NEGLIGIBLE))
                kept = builder.select(small, _number(0), result)
                for other in (vector.load(builder, place, F64, BLOCK), kept):
                    busy = builder.or_(busy, self._bits(builder.fcmp_unordered("!=", result, other)))
                vector.store(builder, place, kept)
            elif self.program.steps[self.program.outputs[row]] != Step("input", value=row):
                vector.store(builder, place, result)
        if may_rest:
            restless = ir.IntType(1)(any(step.operator == "random" for step in self.program.steps))
            awake = builder.or_(cgutils.is_not_null(builder, self._without_padding(busy, first)), restless)
            builder.store(builder.zext(awake, I8), self._at(self.given.awake, I8, block))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, fired)):
            self._log(self._without_padding(fired, first), first, spike)

    def _log(self, fired: Any, first: Any, spike: Any) -> None:
        builder, given = self.builder, self.given
        left = cgutils.alloca_once_value(builder, fired)
        with cgutils.for_range(builder, builder.ctpop(fired)):
            bits, place = builder.load(left), builder.load(self.spikes)
            lane = builder.cttz(bits, cgutils.true_bit)
            builder.store(builder.trunc(builder.add(first, lane), I32), self._at(given.fired, I32, place))
            with builder.if_then(cgutils.is_not_null(builder, given.payloads)):
                builder.store(builder.extract_element(spike, lane), self._at(given.payloads, F64, place))
            builder.store(builder.and_(bits, builder.sub(bits, I64(1))), left)
            builder.store(builder.add(place, I64(1)), self.spikes)

    def _step(self, step: Step, operands: list[Any], first: Any) -> Any:
        builder = self.builder

        def if_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

        def loaded(table: Any) -> Any:
            return vector.load(builder, self._row(table, step.value, first), F64, BLOCK)

        if step.operator in _INTRINSICS:
            return self._intrinsic(_INTRINSICS[step.operator], *operands)
        forms: dict[str, Callable[..., Any]] = {
            "input": lambda: loaded(self.given.rows),
            "parameter": lambda: loaded(self.given.parameters),
            "constant": lambda: self.constants[step.value],
            "literal": lambda: _number(step.value),
            "random": lambda element: self._uniform(element, step.value),
            "add": builder.fadd,
            "subtract": builder.fsub,
            "multiply": builder.fmul,
            "divide": builder.fdiv,
            "minimum": lambda a, b: if_less(b, a, b, a),
            "maximum": lambda a, b: if_less(a, b, b, a),
            "if_less": if_less,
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

    def _intrinsic(self, name: str, operand: Any) -> Any:
        kind = ir.FunctionType(_REALS, [_REALS])
        return self.builder.call(
            cgutils.get_or_insert_function(self.module, kind, f"llvm.{name}.v{BLOCK}f64"), [operand]
        )

    def _at(self, address: Any, element: Any, index: Any) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, element.as_pointer()), [index])

    def _row(self, table: Any, row: int, first: Any) -> Any:
        return self.builder.gep(self._at(table, F64, self.builder.mul(self.given.stride, I64(row))), [first])

    def _spread(self, scalar: Any) -> Any:
        single = self.builder.insert_element(vector.splat(scalar.type, 0, 1), scalar, I32(0))
        return vector.shuffle(self.builder, single, [0] * BLOCK)

    def _bits(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(BLOCK)), I64)

    def _without_padding(self, bits: Any, first: Any) -> Any:
        builder = self.builder
        real = builder.sub(self.given.size, first)
        real = builder.select(builder.icmp_signed("<", real, I64(BLOCK)), real, I64(BLOCK))
        return builder.and_(bits, builder.sub(builder.shl(I64(1), real), I64(1)))


def _number(value: float) -> Any:
    return ir.Constant(_REALS, [float(value)] * BLOCK)
