"""How each CPU multiplies weights by levels, and the tile of sums that the products add to.

Every CPU does the same step: in each 32-bit lane, four weights meet four digits of levels, a byte each.
Weights are stored with a row for each input, so any four inputs can take a step together. Their rows are
interleaved in registers, until each lane holds one neuron's four weights.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from neuro.engine.cpu import Cpu
from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Register, Writer, joined

STEP = 4  # inputs
SAFE_INPUTS = 2**15  # so many products of two bytes cannot overflow a lane


class Multiplier(NamedTuple):
    """A CPU's way to take a step.

    Attributes:
        add: Writes the step, from vectors of sums, weights and digits.
        digit_bits: The width of the signed digits that levels are cut into.
        offset: What is added to a weight when it is stored, since x86 takes one factor unsigned.
        list_cost: The time that a listed input takes, over one in a dense tile. It was measured on Zen 5, and
            is assumed for ARM. It only decides which kernel runs.
    """

    add: Callable[[Register, Register, Register], Register]
    digit_bits: int
    offset: int
    list_cost: float


@cache
def multiplier_of(cpu: Cpu) -> Multiplier:
    if cpu.has("dotprod"):
        return Multiplier(_arm_dot_product, 8, 0, 2.5)
    if cpu.has("avx512bw") and cpu.has("avx512vnni"):
        return Multiplier(_vnni, 8, 128, 3.0)
    if cpu.has("avxvnni") and not cpu.has("avx512bw"):
        return Multiplier(_vnni, 8, 128, 1.5)
    if cpu.has("avx2"):
        return Multiplier(_in_pairs, 7, 128, 1.4)
    return Multiplier(_plain, 8, 0, 1.4)


def _plain(sums: Register, weights: Register, digits: Register) -> Register:
    """The meaning of a step, in instructions that any CPU has."""
    weights, digits = weights.viewed(16), digits.viewed(16)
    for lower in (8, 0):
        products = ((weights << lower >> 8) * (digits << lower >> 8)).viewed(32)
        sums += (products << 16 >> 16) + (products >> 16)
    return sums


def _arm_dot_product(sums: Register, weights: Register, digits: Register) -> Register:
    return sums.code.call("aarch64.neon.sdot.v4i32.v16i8", sums, sums, weights, digits)


def _vnni(sums: Register, weights: Register, digits: Register) -> Register:
    name = f"x86.avx512.vpdpbusd.{32 * sums.lanes}"
    return sums.code.call(name, sums, sums, weights.viewed(32), digits.viewed(32))


def _in_pairs(sums: Register, weights: Register, digits: Register) -> Register:
    """Sum pairs of products in 16 bits, which digits of 7 bits cannot saturate, and then pairs of those."""
    code, is_wide = sums.code, sums.lanes == 16
    ones = code.number(1, 16, 2 * sums.lanes)
    pairs = code.call(
        "x86.avx512.pmaddubs.w.512" if is_wide else "x86.avx2.pmadd.ub.sw", ones, weights, digits
    )
    return sums + code.call("x86.avx512.pmaddw.d.512" if is_wide else "x86.avx2.pmadd.wd", sums, pairs, ones)


def tile_rows(cpu: Cpu) -> int:
    """The most rows of one vector of neurons whose sums leave registers for interleaving the weights."""
    return cpu.registers // STEP - 2


class Tile:
    """The sums of some rows of levels and some neurons, which stay in registers while inputs add to them."""

    def __init__(self, code: Writer, rows: int, neurons: int) -> None:
        self._add, self._width = multiplier_of(code.cpu).add, code.cpu.vector_bytes
        zeros, firsts = code.number(0, 32, self._width // STEP), range(0, neurons, self._width)
        self._sums = [{first: [Local(zeros) for _ in range(STEP)] for first in firsts} for _ in range(rows)]

    def step(self, panel: ArrayRef, places: Sequence[Register], digits: Sequence[Register]) -> None:
        """Add four inputs, whose weights start at these places in a panel, with each row's four digits."""
        for first in self._sums[0]:
            weights = [panel[LaneSpan(place + first, self._width)] for place in places]
            for _ in range(2):
                weights = [
                    _zipped(weights[i], weights[i + 2], upper) for i in (0, 1) for upper in (False, True)
                ]
            for row, four in zip(self._sums, digits, strict=True):
                in_every_lane = four.viewed(32).spread(self._width // STEP).viewed(8)
                for total, interleaved in zip(row[first], weights, strict=True):
                    total.value = self._add(total.value, interleaved, in_every_lane)

    def row(self, row: int) -> Register:
        """The sums of one row, in the order of the neurons. Of each 16, a register has four."""
        lanes = self._width // STEP
        places = [neuron // 4 % STEP * lanes + neuron // 16 * 4 + neuron % 4 for neuron in range(self._width)]
        parts = (joined([total.value for total in part]) for part in self._sums[row].values())
        return joined([part.shuffled(places) for part in parts])


def _zipped(a: Register, b: Register, upper: bool) -> Register:
    """Interleave the lower or upper halves of each 16 bytes of two vectors, which takes one instruction."""
    lanes = [lane for lane in range(a.lanes) if (lane % 16 >= 8) == upper]
    return a.shuffled([lane + side for lane in lanes for side in (0, a.lanes)], b)
