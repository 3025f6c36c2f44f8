"""Exact integer products of levels and int8 weights: all inputs at once, or only those that are not zero.

Why it is fast: a panel of weights stays in the cache while all rows of levels pass, and a tile of sums stays
in registers. A dense tile uses each weight for several rows. A listed row reads only the weights of its own
events, so its time follows their number.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Register, Writer, emitted
from neuro.engine.pipeline.digits import Digits, cut, list_events
from neuro.engine.pipeline.multipliers import SAFE_INPUTS, STEP, Tile, multiplier_of, tile_rows
from neuro.engine.pipeline.packing import PANEL

_LARGEST_WEIGHT = 128
_ROWS_TO_FETCH_FOR = 32  # fewer would leave most of a panel unread


class Weighted(NamedTuple):
    """The weights that rows of levels meet, and their sums, as arrays or in machine code.

    Attributes:
        panels: `[samples, heads, panels, inputs, 64 neurons]`. Several heads of levels may share one head.
        offset: What was added to each weight when it was stored.
        samples: The first row of each sample, and then the number of rows.
        sums: `[rows, heads, neurons]`. The lowest digits overwrite them, and the others add to them.
    """

    panels: Any
    offset: Any
    samples: Any
    sums: Any


@emitted
def multiply(code: Writer, levels: ArrayRef, first_digit: Register, *rest: Any) -> Register:
    """Multiply levels digit by digit, from `first_digit` on. The rest is their `Digits`, and `Weighted`.

    Returns a bound on the magnitude of any sum, so that the caller knows whether they were wide enough.
    """
    digits, given = Digits(*rest[: len(Digits._fields)]), Weighted(*rest[len(Digits._fields) :])
    multiplier, (rows, heads, inputs), height = multiplier_of(code.cpu), levels.shape, tile_rows(code.cpu)
    in_tiles = (rows + (height - 1)) // height * height * heads * inputs
    events, heaviest, unfinished, borrowed, bound = (Local(code.number(start)) for start in (0, 0, 1, 0, 0))
    for digit in code.range(0, levels.bits // multiplier.digit_bits + 1):
        shift = digit * multiplier.digit_bits
        with code.when(unfinished.value > 0):
            for lower in (None, (shift, borrowed.value)):
                with code.when(digit > 0 if lower else digit.equals(0)):
                    events.value, heaviest.value, unfinished.value = cut(
                        levels, digits, multiplier.digit_bits, lower
                    )
            bound.value += (heaviest.value << shift) * _LARGEST_WEIGHT
            borrowed.value += code.number(1 << (multiplier.digit_bits - 1)) << shift
            is_sparse, is_wanted = events.value * multiplier.list_cost < in_tiles, ~(digit < first_digit)
            with code.when(is_wanted & is_sparse):
                list_events(digits)
                _listed(digits, shift, given)
            with code.when(is_wanted & ~is_sparse):
                _dense(digits, inputs, shift, given)
    return bound.value


@emitted
def multiply_listed(code: Writer, *operands: Any) -> None:
    """Multiply lowest digits that are listed already. The operands are their `Digits`, and `Weighted`."""
    count = len(Digits._fields)
    _listed(Digits(*operands[:count]), code.number(0), Weighted(*operands[count:]))


class _Panel:
    """One panel of weights in the loop over them all, with the rows from `start` to `stop` that meet it."""

    def __init__(
        self, totals: ArrayRef, shift: Register, given: Weighted, place: tuple[Register, ...]
    ) -> None:
        (sample, self.head, self._neuron), group = place, given.sums.shape[1] // given.panels.shape[1]
        self.weights: ArrayRef = given.panels.at(sample, self.head // group, self._neuron // PANEL)
        self.start, self.stop = given.samples[sample], given.samples[sample + 1]
        self._totals, self._shift, self._given = totals, shift, given

    @classmethod
    def each(cls, totals: ArrayRef, shift: Register, given: Weighted) -> Iterator["_Panel"]:
        for sample in shift.code.range(0, given.samples.shape[0] - 1):
            for head in shift.code.range(0, given.sums.shape[1]):
                for neuron in shift.code.range(0, given.sums.shape[2], PANEL):
                    yield cls(totals, shift, given, (sample, head, neuron))

    def fetch_next(self, row: Register) -> None:
        """Prefetch a row's share of the next panel. Events come in no order that a CPU could foresee."""
        inputs, code = self.weights.shape[0], row.code
        share = inputs // (self.stop - self.start) + 1
        with code.when(self._shift.equals(0) & (self.stop - self.start > _ROWS_TO_FETCH_FOR)):
            for line in code.range(
                (row - self.start) * share, inputs.at_most((row - self.start + 1) * share)
            ):
                self.weights.prefetch((inputs + line) * PANEL)

    def add(self, products: Register, row: Register, part: Register, is_first: Register) -> None:
        """Add a row of a tile to the sums. A row's first tile takes back the offset of the weights."""
        given, span = self._given, LaneSpan(self._neuron + part, products.lanes)
        sums, excess = given.sums.at(row, self.head), self._totals.at(row)[self.head] * given.offset
        added = Local((products - is_first.choose(excess, 0).to(sums.bits)) << self._shift.to(sums.bits))
        with sums.code.when(is_first.equals(0) | (self._shift > 0)):
            added.value += sums[span]
        sums[span] = added.value


def _dense(digits: Digits, inputs: Register, shift: Register, given: Weighted) -> None:
    code = shift.code
    height, width = tile_rows(code.cpu), code.cpu.vector_bytes
    for panel in _Panel.each(digits.totals, shift, given):
        for first in code.range(0, inputs, SAFE_INPUTS):
            for top in code.range(panel.start, panel.stop, height):
                rows = [(top + row).at_most(panel.stop - 1) for row in range(height)]  # the last may repeat
                for part in code.range(0, PANEL, width):
                    tile = Tile(code, height, width)
                    for axon in code.range(first, inputs.at_most(first + SAFE_INPUTS), STEP):
                        places = [(axon + each) * PANEL + part for each in range(STEP)]
                        fours = [digits.values.at(row, panel.head)[LaneSpan(axon, STEP)] for row in rows]
                        tile.step(panel.weights, places, fours)
                    for place, row in enumerate(rows):
                        with code.when(top + place < panel.stop):
                            panel.add(tile.row(place), row, part, first.equals(0))


def _listed(digits: Digits, shift: Register, given: Weighted) -> None:
    code = shift.code
    width = min(PANEL, code.cpu.vector_bytes * tile_rows(code.cpu))
    for panel in _Panel.each(digits.totals, shift, given):
        for row in code.range(panel.start, panel.stop):
            panel.fetch_next(row)
            low, high = (digits.starts[row * given.sums.shape[1] + panel.head + side] for side in (0, 1))
            # The lowest digits write their sums even where they have no event.
            for first in code.range(low, high.at_least(low + shift.equals(0)), SAFE_INPUTS):
                for part in code.range(0, PANEL, width):
                    tile = Tile(code, 1, width)
                    for event in code.range(first, high.at_most(first + SAFE_INPUTS), STEP):
                        places = [digits.inputs[event + each].to(64) * PANEL + part for each in range(STEP)]
                        tile.step(panel.weights, places, [digits.events[LaneSpan(event, STEP)]])
                    panel.add(tile.row(0), row, part, first.equals(low))
