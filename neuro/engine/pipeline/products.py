"""Exact integer products of levels and int8 weights: all inputs at once, or only those that are not zero.

Why it is fast: a panel of weights stays in the cache while all rows of levels pass, and a tile of sums stays
in registers. A dense tile uses each weight for several rows. A listed row reads only the weights of its own
events, so its time follows their number.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Reduction, Register, Writer, emitted
from neuro.engine.pipeline.multipliers import SAFE_INPUTS, STEP, Tile, tile_rows
from neuro.engine.pipeline.packing import PANEL
from neuro.network.arrays import Array

_SAFE_DIGITS = 255  # so many cannot overflow a sum of 16 bits
_AT_ONCE = 8  # events that are listed without asking whether there are so many, which spares branches
_SCAN = 64  # digits whose events are found as the bits of one comparison


class Weighted(NamedTuple):
    """The weights that rows of digits meet.

    Attributes:
        panels: `[samples, heads, panels, inputs, 64 neurons]`. Several heads of digits may share one head.
        offset: What was added to each weight when it was stored.
        samples: The first row of each sample, and then the number of rows.
    """

    panels: Array
    offset: int
    samples: Array


@dataclass(frozen=True)
class Digits:
    """One digit of each of the levels `[rows, heads, inputs]`. A level is the sum of `digit << shift`.

    Attributes:
        values: The digits. Each row is filled up with zeros.
        totals: The sum of the digits of each row and head.
        events: The number of digits that are not zero.
        heaviest: The largest sum of the magnitudes in a row and head.
    """

    values: Array
    totals: Array
    inputs: int
    shift: int
    events: int
    heaviest: int

    @classmethod
    def of(cls, levels: Array, bits: int) -> Iterator["Digits"]:
        """Yield the signed digits of this many bits, from the lowest to the last that any level needs."""
        levels = levels if levels.strides[2] == levels.itemsize else np.ascontiguousarray(levels)
        (rows, heads, inputs), shift, borrowed, has_more = levels.shape, 0, 0, True
        while has_more:
            values = np.empty((rows, heads, inputs + _SCAN - inputs % _SCAN), np.int8)
            totals, found = np.empty((rows, heads), np.int64), np.empty(2, np.int64)
            has_more = (
                _cut(levels, values, totals, found, borrowed, shift, width=bits, is_lowest=not shift) > 0
            )
            yield cls(values, totals, inputs, shift, *found.tolist())
            shift += bits
            borrowed += 1 << (shift - 1)

    def listed(self) -> "ListedDigits":
        """The digits that are not zero. Each row's list is filled up with zeros to whole steps."""
        room = self.events + STEP * self.totals.size + _AT_ONCE
        inputs = np.empty(room, np.uint16 if self.inputs <= 2**16 else np.uint32)
        values, starts = np.empty(room, np.int8), np.empty(self.totals.size + 1, np.int64)
        _list(self.values, starts, inputs, values)
        return ListedDigits(starts, inputs, values, self.totals, self.shift)

    def multiply(self, weights: Weighted, sums: Array) -> None:
        """Add the products to `sums[rows, heads, neurons]`. The lowest digits overwrite what is there."""
        _dense(self.values, self.inputs, self.totals, self.shift, *weights, sums)


class ListedDigits(NamedTuple):
    """The digits that are not zero, with their `inputs`. Each row and head has those between two `starts`."""

    starts: Array
    inputs: Array
    values: Array
    totals: Array
    shift: int

    def multiply(self, weights: Weighted, sums: Array) -> None:
        """Add the products to `sums`, as `Digits.multiply` does."""
        _listed(*self, *weights, sums)


@emitted
def _cut(
    code: Writer,
    levels: ArrayRef,
    digits: ArrayRef,
    totals: ArrayRef,
    found: ArrayRef,
    borrowed: Register,
    shift: Register,
    *,
    width: int,
    is_lowest: bool,
) -> Register:
    """Write one digit of each level, put the events and the heaviest row in `found`, and count what is left.

    The lower digits are signed, so they may have `borrowed` from this one.
    """
    (rows, heads, inputs), lanes = levels.shape, code.cpu.vector_bytes // 2
    bits = levels.bits if is_lowest and levels.bits > 8 else max(levels.bits, 32)
    events, heaviest, unfinished = (Local(code.number(0)) for _ in range(3))
    for row in code.range(0, rows):
        for head in code.range(0, heads):
            source, target = levels.at(row, head), digits.at(row, head)
            target[LaneSpan(digits.shape[2] - _SCAN, _SCAN)] = code.number(0)
            total, weight = Local(code.number(0)), Local(code.number(0))
            for first in code.range(0, inputs, _SAFE_DIGITS * lanes):
                sums, magnitudes, nonzero, longer = (Reduction(code, lanes, 16) for _ in range(4))
                for span in code.spans(first, inputs.at_most(first + _SAFE_DIGITS * lanes), lanes):
                    left = source[span].to(bits)
                    left = left if is_lowest else (left + borrowed.to(bits)) >> shift.to(bits)
                    target[span] = digit = left.to(16) << (16 - width) >> (16 - width)
                    sums.take(digit, span)
                    magnitudes.take(abs(digit), span)
                    nonzero.take(digit.differs(0), span)
                    longer.take(digit.differs(left), span)
                for count, part in (
                    (total, sums),
                    (weight, magnitudes),
                    (events, nonzero),
                    (unfinished, longer),
                ):
                    count.value += part.value
            totals.at(row)[head], heaviest.value = total.value, heaviest.value.at_least(weight.value)
    found[0], found[1] = events.value, heaviest.value
    return unfinished.value


@emitted
def _list(code: Writer, digits: ArrayRef, starts: ArrayRef, inputs: ArrayRef, values: ArrayRef) -> None:
    (rows, heads, width), count = digits.shape, Local(code.number(0))
    starts[0] = count.value
    for row in code.range(0, rows):
        for head in code.range(0, heads):
            source = digits.at(row, head)
            for first in code.range(0, width, _SCAN):
                left = Local(source[LaneSpan(first, _SCAN)].differs(0).viewed(_SCAN))
                start, count.value = count.value, count.value + left.value.intrinsic("ctpop")
                for place in code.range(start, count.value, _AT_ONCE):
                    for spare in range(_AT_ONCE):
                        axon = first + (left.value.intrinsic("cttz") & (_SCAN - 1))
                        inputs[place + spare], values[place + spare] = axon, source[axon]
                        left.value &= left.value - 1
            inputs[LaneSpan(count.value, STEP)] = values[LaneSpan(count.value, STEP)] = code.number(0)
            starts[row * heads + head + 1] = count.value = (count.value + (STEP - 1)) & -STEP


class _Operands(NamedTuple):
    """The arguments that both kernels end with: those of the digits, of `Weighted`, and the sums."""

    totals: ArrayRef
    shift: Register
    panels: ArrayRef
    offset: Register
    samples: ArrayRef
    sums: ArrayRef


class _Panel:
    """One panel of weights in the loop over them all, with the rows from `start` to `stop` that meet it."""

    def __init__(self, given: _Operands, sample: Register, head: Register, neuron: Register) -> None:
        group = given.sums.shape[1] // given.panels.shape[1]
        self.weights = given.panels.at(sample, head // group, neuron // PANEL)
        self.start, self.stop, self.head = given.samples[sample], given.samples[sample + 1], head
        self._given, self._neuron = given, neuron
        self._is_busy = given.shift.equals(0) & (self.stop - self.start > 32)

    @classmethod
    def each(cls, code: Writer, given: _Operands) -> Iterator["_Panel"]:
        for sample in code.range(0, given.samples.shape[0] - 1):
            for head in code.range(0, given.sums.shape[1]):
                for neuron in code.range(0, given.sums.shape[2], PANEL):
                    yield cls(given, sample, head, neuron)

    def fetch_next(self, row: Register) -> None:
        """Prefetch a row's share of the next panel. Events come in no order that a CPU could foresee."""
        inputs, code = self.weights.shape[0], row.code
        share = inputs // (self.stop - self.start) + 1
        with code.when(self._is_busy):
            for line in code.range(
                (row - self.start) * share, inputs.at_most((row - self.start + 1) * share)
            ):
                self.weights.prefetch((inputs + line) * PANEL)

    def add(self, products: Register, row: Register, part: Register, is_first: Register) -> None:
        """Add a row of a tile to the sums. A row's first tile takes back the offset of the weights."""
        given, span = self._given, LaneSpan(self._neuron + part, products.lanes)
        sums, excess = given.sums.at(row, self.head), given.totals.at(row)[self.head] * given.offset
        added = Local((products - is_first.choose(excess, 0).to(sums.bits)) << given.shift.to(sums.bits))
        with sums.code.when(is_first.equals(0) | (given.shift > 0)):
            added.value += sums[span]
        sums[span] = added.value


@emitted
def _dense(code: Writer, digits: ArrayRef, inputs: Register, *operands: Any) -> None:
    height, width = tile_rows(code.cpu), code.cpu.vector_bytes
    for panel in _Panel.each(code, _Operands(*operands)):
        for first in code.range(0, inputs, SAFE_INPUTS):
            for top in code.range(panel.start, panel.stop, height):
                rows = [(top + row).at_most(panel.stop - 1) for row in range(height)]  # the last may repeat
                for part in code.range(0, PANEL, width):
                    tile = Tile(code, height, width)
                    for axon in code.range(first, inputs.at_most(first + SAFE_INPUTS), STEP):
                        places = [(axon + each) * PANEL + part for each in range(STEP)]
                        tile.step(
                            panel.weights,
                            places,
                            [digits.at(row, panel.head)[LaneSpan(axon, STEP)] for row in rows],
                        )
                    for place, row in enumerate(rows):
                        with code.when(top + place < panel.stop):
                            panel.add(tile.row(place), row, part, first.equals(0))


@emitted
def _listed(code: Writer, starts: ArrayRef, inputs: ArrayRef, digits: ArrayRef, *operands: Any) -> None:
    given, width = _Operands(*operands), min(PANEL, code.cpu.vector_bytes * tile_rows(code.cpu))
    for panel in _Panel.each(code, given):
        for row in code.range(panel.start, panel.stop):
            panel.fetch_next(row)
            low, high = (starts[row * given.sums.shape[1] + panel.head + side] for side in (0, 1))
            # The lowest digits write their sums even where they have no event.
            for first in code.range(low, high.at_least(low + given.shift.equals(0)), SAFE_INPUTS):
                for part in code.range(0, PANEL, width):
                    tile = Tile(code, 1, width)
                    for event in code.range(first, high.at_most(first + SAFE_INPUTS), STEP):
                        axons = [inputs[event + each].to(64) for each in range(STEP)]
                        tile.step(
                            panel.weights,
                            [axon * PANEL + part for axon in axons],
                            [digits[LaneSpan(event, STEP)]],
                        )
                    panel.add(tile.row(0), row, part, first.equals(low))
