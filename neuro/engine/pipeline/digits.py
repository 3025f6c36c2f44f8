"""Cuts levels into signed digits of a byte, and lists the digits that are not zero."""

from typing import Any, NamedTuple

import numpy as np

from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Reduction, Register, Writer, emitted
from neuro.engine.pipeline.multipliers import STEP
from neuro.network.arrays import Array

_SCAN = 64  # digits whose events are found as the bits of one comparison
_AT_ONCE = 8  # events that are listed without asking whether there are so many, which spares branches
_SAFE_DIGITS = 255  # so many cannot overflow a sum of 16 bits


class Digits(NamedTuple):
    """One digit of each of the levels `[rows, heads, inputs]`, as arrays or in machine code.

    Attributes:
        values: The digits. Each row is filled up with zeros.
        totals: The sum of the digits of each row and head.
        starts: Once they are listed, each row and head has the events between two of these.
        inputs, events: The input and the digit of each event. Zeros fill a list up to whole steps.
    """

    values: Any
    totals: Any
    starts: Any
    inputs: Any
    events: Any

    @classmethod
    def room(cls, rows: int, heads: int, inputs: int) -> "Digits":
        """Empty arrays. The part of the lists that is never written takes no memory."""
        most = rows * heads * (inputs + STEP) + _AT_ONCE
        return cls(
            np.empty((rows, heads, inputs + _SCAN - inputs % _SCAN), np.int8),
            np.empty((rows, heads), np.int64),
            np.empty(rows * heads + 1, np.int64),
            np.empty(most, np.uint16 if inputs <= 2**16 else np.uint32),
            np.empty(most, np.int8),
        )

    @classmethod
    def listed(cls, numbers: Array) -> "Digits":
        """Only the lists and the totals of int8 numbers, each of which is its own digit."""
        digits = cls.room(*numbers.shape)
        cut_lowest(np.ascontiguousarray(numbers), *digits, width=8, lists=True)
        inputs, events = (each[: digits.starts[-1]].copy() for each in (digits.inputs, digits.events))
        return cls(np.empty((0, 0, 0), np.int8), digits.totals, digits.starts, inputs, events)


@emitted
def cut_lowest(
    code: Writer, levels: ArrayRef, *digits: ArrayRef, width: int, lists: bool = False
) -> Register:
    """Fill `Digits` with the lowest digit of each level, and return the number of events."""
    events, _, _ = cut(levels, Digits(*digits), width)
    if lists:
        list_events(Digits(*digits))
    return events


def cut(
    levels: ArrayRef, digits: Digits, width: int, lower: tuple[Register, Register] | None = None
) -> tuple[Register, Register, Register]:
    """Write the code that fills `values` and `totals` with one digit of each level.

    Args:
        lower: The bits of the lower digits, if there are any, and what they may have borrowed.

    Returns:
        The number of events, the largest sum of a row's magnitudes, and how many levels have more digits.
    """
    code, (rows, heads, inputs) = levels.code, levels.shape
    lanes, bits = code.cpu.vector_bytes // 2, max(levels.bits, 32 if lower else 16)
    events, heaviest, unfinished = (Local(code.number(0)) for _ in range(3))
    for row in code.range(0, rows):
        for head in code.range(0, heads):
            source, target = levels.at(row, head), digits.values.at(row, head)
            target[LaneSpan(target.shape[0] - _SCAN, _SCAN)] = 0
            total, weight = Local(code.number(0)), Local(code.number(0))
            for first in code.range(0, inputs, _SAFE_DIGITS * lanes):
                sums, magnitudes, nonzero, longer = parts = [Reduction(code, lanes, 16) for _ in range(4)]
                for span in code.spans(first, inputs.at_most(first + _SAFE_DIGITS * lanes), lanes):
                    left = source[span].to(bits)
                    left = (left + lower[1].to(bits)) >> lower[0].to(bits) if lower else left
                    target[span] = digit = left.to(16) << (16 - width) >> (16 - width)
                    sums.take(digit, span)
                    magnitudes.take(abs(digit), span)
                    nonzero.take(digit.differs(0), span)
                    longer.take(digit.differs(left), span)
                for count, part in zip((total, weight, events, unfinished), parts, strict=True):
                    count.value += part.value
            digits.totals.at(row)[head], heaviest.value = total.value, heaviest.value.at_least(weight.value)
    return events.value, heaviest.value, unfinished.value


def list_events(digits: Digits) -> None:
    """Write the code that fills the lists from the `values`."""
    code, (rows, heads, width) = digits.values.code, digits.values.shape
    count, digits.starts[0] = Local(code.number(0)), 0
    for row in code.range(0, rows):
        for head in code.range(0, heads):
            source = digits.values.at(row, head)
            for first in code.range(0, width, _SCAN):
                left = Local(source[LaneSpan(first, _SCAN)].differs(0).viewed(_SCAN))
                start, count.value = count.value, count.value + left.value.intrinsic("ctpop")
                for place in code.range(start, count.value, _AT_ONCE):
                    for spare in range(_AT_ONCE):
                        axon = first + (left.value.intrinsic("cttz") & (_SCAN - 1))
                        digits.inputs[place + spare], digits.events[place + spare] = axon, source[axon]
                        left.value &= left.value - 1
            digits.inputs[LaneSpan(count.value, STEP)] = digits.events[LaneSpan(count.value, STEP)] = 0
            digits.starts[row * heads + head + 1] = count.value = (count.value + (STEP - 1)) & -STEP
