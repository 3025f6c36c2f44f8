"""Turns ordinary NumPy arithmetic on `Real`s into a program, which neurons and learning rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from neuro.errors import InputError
from neuro.network.arrays import Array, Stored
from neuro.network.circuit.numbers import for_each
from neuro.network.operators import REAL
from neuro.network.program import Program, Step
from neuro.network.tracing import Graph

MAX_STEPS = 2000
_MAX_POWER = 16


@dataclass(frozen=True, eq=False)
class Formula:
    """A program with its numbers. It maps rows of values to their new values, and then a spike.

    Attributes:
        parameters: `[parameters, elements]`, the numbers that differ between elements.
        timers: The rows that hold a tick. The formula reads the time only to compare it with these.
    """

    program: Program
    parameters: Stored
    constants: Stored
    timers: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        arrays = (self.parameters, 2), (self.constants, 1)
        if any(array.ndim != axes or array.dtype != np.float64 for array, axes in arrays):
            raise InputError("a program's parameters and constants must be float64 arrays")
        self.program.require_real(self.rows, len(self.parameters), len(self.constants))
        if not set(self.timers) <= set(range(self.rows)):
            raise InputError("a program's timers must be among its variables")

    @property
    def rows(self) -> int:
        return len(self.program.outputs) - 1

    @cached_property
    def changed_rows(self) -> list[int]:
        results = (self.program.steps[output] for output in self.program.outputs[:-1])
        return [row for row, step in enumerate(results) if step != Step("input", value=row)]

    @property
    def fires(self) -> bool:
        return self.program.steps[self.program.outputs[-1]] != Step("literal", value=0)

    @property
    def is_random(self) -> bool:
        return any(step.operator == "random" for step in self.program.steps)


class Sheet(Graph):
    """Collects the steps of a formula for elements of one shape, and the numbers that go with them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self._parameters: list[Array] = []
        self._constants: list[float] = []

    def record(self, operator: str, *operands: Any, value: int = 0) -> Real:
        step = Step(operator, tuple(self.lift(operand).position for operand in operands), value)
        if len(self.steps) >= MAX_STEPS:
            raise InputError(f"the formula has more than {MAX_STEPS:,} operations. Shorten it.")
        return Real(self, self.position(step))

    def lift(self, operand: Any) -> Real:
        """Only 0 and 1 enter the program itself, so models of one form share one compilation."""
        if isinstance(operand, Real):
            if operand.sheet is not self:
                raise InputError("a value of another population was used. Keep no values between steps.")
            return operand
        numbers = for_each("a parameter", operand, self.shape)
        if len(numbers) > 1:
            known = (row for row, other in enumerate(self._parameters) if np.array_equal(other, numbers))
            row = next(known, len(self._parameters))
            self._parameters[row : row + 1] = [numbers]
            return self.record("parameter", value=row)
        if numbers[0] in (0, 1):
            return self.record("literal", value=int(numbers[0]))
        if numbers[0] not in self._constants:
            self._constants.append(numbers[0])
        return self.record("constant", value=self._constants.index(numbers[0]))

    def random(self, element: Any) -> Real:
        return self.record("random", element, value=sum(step.operator == "random" for step in self.steps))

    def formula(self, results: Sequence[Any], spike: Any = 0, timers: Sequence[int] = ()) -> Formula:
        program = self.pruned([self.lift(result).position for result in (*results, spike)])
        parameters = np.array(self._parameters, np.float64).reshape(-1, int(np.prod(self.shape)))
        return Formula(program, parameters, np.array(self._constants, np.float64), tuple(timers))


class Real(NDArrayOperatorsMixin):
    """A number in every neuron or synapse. Arithmetic on it is recorded, not done. True is 1."""

    def __init__(self, sheet: Sheet, position: int) -> None:
        self.sheet, self.position = sheet, position

    @property
    def step(self) -> Step:
        return self.sheet.steps[self.position]

    def is_literally(self, number: int) -> bool:
        return self.step == Step("literal", value=number)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or (name not in _FORMS and name not in REAL):
            raise _unsupported(name if method == "__call__" else f"{name}.{method}")
        if not all(isinstance(target, Real) for target in options.pop("out", ())) or options:
            raise InputError(f"{name} cannot write into an array here. Write x = x + y, not x += y.")
        if name == "power":
            return _power(*operands)
        lifted = list(map(self.sheet.lift, operands))
        return _FORMS[name](*lifted) if name in _FORMS else self.sheet.record(name, *lifted)

    def __array_function__(self, function: Any, _types: Any, operands: Any, options: Any) -> Any:
        if function is np.where and len(operands) == 3:
            return _where(*map(self.sheet.lift, operands))
        if function is np.clip and len(operands) == 3 and not options:
            x, low, high = operands
            x = x if low is None else np.maximum(x, low)
            return x if high is None else np.minimum(x, high)
        raise _unsupported(function.__name__)

    def __bool__(self) -> bool:
        raise InputError(
            "a neuron's values cannot steer `if`, `and`, `or`, min or max. "
            "Use np.where, &, |, np.minimum and np.maximum."
        )

    def __float__(self) -> float:
        raise InputError("a neuron's values are not Python numbers. Use NumPy's functions, such as np.exp.")


def _unsupported(name: str) -> InputError:
    return InputError(
        f"np.{name} cannot run in a neuron. Use arithmetic, comparisons, and NumPy's where, clip, minimum, "
        "maximum, abs, sign, floor, rint, trunc, sqrt, exp, log and tanh."
    )


def _add(a: Real, b: Real) -> Real:
    return b if a.is_literally(0) else a if b.is_literally(0) else a.sheet.record("add", a, b)


def _multiply(a: Real, b: Real) -> Real:
    for one, other in ((a, b), (b, a)):
        if one.is_literally(0) or other.is_literally(1):
            return one
    return a.sheet.record("multiply", a, b)


def _less(a: Real, b: Real, then: Any = 1, otherwise: Any = 0) -> Real:
    return a.sheet.record("if_less", a, b, then, otherwise)


def _where(condition: Real, then: Any, otherwise: Any) -> Real:
    sheet = condition.sheet
    if condition.step.operator == "literal":
        return sheet.lift(then if condition.step.value else otherwise)
    if not _is_truth(sheet.steps, condition.position):
        return _less(sheet.lift(0), abs(condition), then, otherwise)
    if sheet.lift(then).is_literally(1) and sheet.lift(otherwise).is_literally(0):
        return condition
    return _less(sheet.lift(0), condition, then, otherwise)


def _is_truth(steps: Sequence[Step], position: int) -> bool:
    """Whether a step can only be 0 or 1."""
    waiting, seen = [position], {position}
    while waiting:
        step = steps[waiting.pop()]
        if step.operator not in ("literal", "if_less"):
            return False
        waiting += set(step.operands[2:]) - seen
        seen.update(step.operands[2:])
    return True


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Real) or np.ndim(exponent) or exponent not in range(-_MAX_POWER, _MAX_POWER + 1):
        return np.exp(exponent * np.log(base))
    product = reduce(_multiply, [base] * abs(int(exponent)), base.sheet.lift(1))
    return product if exponent >= 0 else 1 / product


_FORMS: dict[str, Callable[..., Real]] = {
    "add": _add,
    "subtract": lambda a, b: a if b.is_literally(0) else a.sheet.record("subtract", a, b),
    "multiply": _multiply,
    "power": _power,
    "square": lambda x: x * x,
    "negative": lambda x: 0 - x,
    "positive": lambda x: x,
    "sign": lambda x: _where(x < 0, -1, x > 0),
    "less": _less,
    "greater": lambda a, b: _less(b, a),
    "less_equal": lambda a, b: _less(b, a, 0, 1),
    "greater_equal": lambda a, b: _less(a, b, 0, 1),
    "equal": lambda a, b: _where(a - b, 0, 1),
    "not_equal": lambda a, b: _where(a - b, 1, 0),
    **dict.fromkeys(("bitwise_and", "logical_and"), lambda a, b: _where(a, _where(b, 1, 0), 0)),
    **dict.fromkeys(("bitwise_or", "logical_or"), lambda a, b: _where(a, 1, _where(b, 1, 0))),
    **dict.fromkeys(("invert", "logical_not"), lambda x: _where(x, 0, 1)),
}
