"""Exact products of levels and weights that are all −1, 0 or 1, by counting bits.

| Levels | Weights | A sum is |
|---|---|---|
| 0, 1 | 0, 1 | the ones in their AND |
| 0, 1 | ±1 | the spikes, less twice those that meet −1: an AND |
| ±1 | ±1 | the ones in their XNOR, less the zeros |
| any other | | the products of 1, less those of −1 |

Why it is fast: one instruction takes 256 or 512 synapses, where a float32 one takes 8 or 16. See `popcount`.
Packing is one comparison for 32 levels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from neuro.engine import popcount, vector
from neuro.engine.popcount import LANES, TILE_ROWS, WORD_BITS
from neuro.engine.vector import I16, I32, I64, count_ones, instruction, kernel
from neuro.network.arrays import Array

_NONZERO, _NEGATIVE = range(2)  # the planes of packed levels
_AND, _AND_NEGATIVE, _XOR, _TERNARY = range(4)


class _Packed(NamedTuple):
    """Levels as bits: `words` is `[heads, planes, rows, words]`, and `nonzero` counts each row's spikes."""

    words: Array
    nonzero: Array
    has_zero: bool
    has_negative: bool

    @classmethod
    def of(cls, levels: Array) -> "_Packed":
        """Pack levels of `[rows, heads, inputs]`."""
        rows, heads, inputs = levels.shape
        words = np.empty((heads, 2, rows, -(-inputs // WORD_BITS)), np.uint32)
        nonzero = np.empty((heads, rows), np.int32)
        return cls(words, nonzero, *_pack(np.ascontiguousarray(levels, np.int16), words, nonzero))


@dataclass(frozen=True)
class BitPanels:
    """Weights of −1, 0 and 1 as bits, in `[heads, planes, panels, words, 16 neurons]`."""

    weights: Array
    neurons: int
    has_zero: bool
    has_negative: bool

    @classmethod
    def pack(cls, synapses: Array) -> "BitPanels":
        """Pack weights of `[heads, pre, post]`."""
        packed = _Packed.of(synapses.transpose(2, 0, 1))
        weights = popcount.interleaved(packed.words)
        return cls(weights, synapses.shape[2], packed.has_zero, packed.has_negative)

    def currents(self, levels: Array) -> Array:
        """The sums `[rows, heads, post]` of levels `[rows, heads, pre]`. Heads may share their weights."""
        return np.ascontiguousarray(self.padded_currents(levels, self.neurons)[..., : self.neurons])

    def padded_currents(self, levels: Array, neurons: int) -> Array:
        """The sums of the first `neurons` neurons, followed by some spare ones that may hold anything."""
        packed, (rows, heads, inputs) = _Packed.of(levels), levels.shape
        sums = np.empty((rows, heads, neurons + -neurons % LANES), np.int16 if inputs < 2**15 else np.int32)
        _multiply(self._operation(packed), packed.words, self.weights, packed.nonzero, sums)
        return sums

    def _operation(self, levels: _Packed) -> int:
        if not levels.has_negative and not self.has_negative:
            return _AND
        if not levels.has_negative and not self.has_zero:
            return _AND_NEGATIVE
        return _TERNARY if levels.has_zero or self.has_zero else _XOR


@kernel
def _pack(levels: Array, words: Array, nonzero: Array) -> tuple[bool, bool]:
    """Fill `words` and `nonzero`. Return whether any level is zero, and whether any is negative."""
    rows, heads, inputs = levels.shape
    whole, in_all, negatives = inputs // WORD_BITS, 0, 0
    for row in range(rows):
        for head in range(heads):
            count = 0
            for word in range(words.shape[3]):
                if word < whole:
                    some, negative = _compared(levels, (row, head, word * WORD_BITS))
                else:
                    some = negative = 0
                    for bit, level in enumerate(levels[row, head, word * WORD_BITS :]):
                        some |= (level != 0) << bit
                        negative |= (level < 0) << bit
                words[head, _NONZERO, row, word], words[head, _NEGATIVE, row, word] = some, negative
                count += count_ones(some)
                negatives |= negative
            nonzero[head, row] = count
            in_all += count
    return in_all < levels.size, negatives != 0


@instruction
def _compared(_typing: Any, levels: Any, place: Any) -> Any:
    """Two masks over 32 levels: of those that are not zero, and of those that are negative."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at = vector.address(context, builder, levels, values[0], cgutils.unpack_tuple(builder, values[1]))
        loaded, zero = vector.load(builder, at, I16, WORD_BITS), vector.splat(I16, 0, WORD_BITS)
        flags = [builder.bitcast(builder.icmp_signed(test, loaded, zero), I32) for test in ("!=", "<")]
        return context.make_tuple(builder, signature.return_type, [builder.zext(mask, I64) for mask in flags])

    return types.UniTuple(types.int64, 2)(levels, place), write


def _to_count(builder: Any, operation: int, levels: list[Any], weights: list[Any]) -> list[Any]:
    """The vectors whose ones an operation counts. Each operand is its two planes."""
    if operation in (_AND, _AND_NEGATIVE):
        return [builder.and_(levels[_NONZERO], weights[_NONZERO if operation == _AND else _NEGATIVE])]
    differ = builder.xor(levels[_NEGATIVE], weights[_NEGATIVE])
    if operation == _XOR:
        return [differ]
    both = builder.and_(levels[_NONZERO], weights[_NONZERO])
    return [builder.and_(both, builder.not_(differ)), builder.not_(builder.and_(both, differ))]


def _storing(height: int) -> Callable[..., Any]:
    """An instruction that stores the sums of some rows and one panel."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wanted = builder.extract_value(values[4], 0)
        for operation in (_AND, _AND_NEGATIVE, _XOR, _TERNARY):
            with builder.if_then(builder.icmp_signed("==", wanted, I64(operation))):
                write_one(context, builder, signature, values, operation)

    def write_one(context: Any, builder: Any, signature: Any, values: Any, operation: int) -> None:
        _, first, head, shared, panel, words = cgutils.unpack_tuple(builder, values[4])
        rows = [builder.add(first, I64(row)) for row in range(height)]
        planes = I64(_NONZERO), I64(_NEGATIVE)
        at = vector.addresses(context, builder, signature, values)

        def spread(argument: int, *index: Any) -> Any:
            return popcount.spread(builder, builder.load(at(argument, *index)))

        def bits_of(word: Any) -> list[list[Any]]:
            weights = [vector.load(builder, at(1, shared, p, panel, word), I32, LANES) for p in planes]
            levels = [[spread(0, head, plane, row, word) for plane in planes] for row in rows]
            return [_to_count(builder, operation, row_levels, weights) for row_levels in levels]

        for row, sums in zip(rows, popcount.counts(builder, words, height, bits_of), strict=True):
            if operation == _TERNARY:  # it counted every product that is not −1
                every = builder.trunc(builder.mul(words, I64(WORD_BITS)), I32)
                sums = builder.sub(sums, popcount.spread(builder, every))
            elif operation != _AND:
                sums = builder.sub(spread(2, head, row), builder.add(sums, sums))
            narrow = vector.resize(builder, sums, ir.IntType(signature.args[3].dtype.bitwidth))
            vector.store(builder, at(3, row, head, builder.mul(panel, I64(LANES))), narrow)

    @instruction
    def store(_typing: Any, levels: Any, weights: Any, nonzero: Any, sums: Any, place: Any) -> Any:
        return types.void(levels, weights, nonzero, sums, place), write

    return store


_store_tile, _store_row = _storing(TILE_ROWS), _storing(1)


@kernel
def _multiply(operation: int, levels: Array, weights: Array, nonzero: Array, sums: Array) -> None:
    heads, _, rows, words = levels.shape
    in_tiles, panels = rows - rows % TILE_ROWS, sums.shape[2] // LANES
    for head in range(heads):
        shared = head // (heads // len(weights))
        for row in range(0, in_tiles, TILE_ROWS):
            for panel in range(panels):
                _store_tile(levels, weights, nonzero, sums, (operation, row, head, shared, panel, words))
        for row in range(in_tiles, rows):
            for panel in range(panels):
                _store_row(levels, weights, nonzero, sums, (operation, row, head, shared, panel, words))
