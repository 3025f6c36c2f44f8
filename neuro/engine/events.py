"""Sums of plain spikes through int8 synapses. Work follows the spikes, so silence costs next to nothing.

Why it is fast: a row's spikes are found 32 at a time, as the bits of one comparison. Weights lie in panels
of 128 neurons that stay in the second cache while all rows pass, and a panel's sums stay in eight
registers of 16-bit lanes, so a spike costs eight loads and additions for 128 synapses.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from neuro.engine import vector
from neuro.engine.vector import I8, I16, I32, I64, instruction, kernel, trailing_zeros
from neuro.network.arrays import Array

_PANEL, _LANES, _SCAN = 128, 16, 32
_SAFE_SPIKES = 256  # that many int8 weights cannot overflow 16 bits


@dataclass(frozen=True)
class SpikePanels:
    """Weights as `[panels, inputs, 128 neurons]`, padded with zeros."""

    weights: Array

    @classmethod
    def pack(cls, synapses: Array) -> "SpikePanels":
        """From `[1, pre, post]`."""
        padded = np.pad(synapses[0], ((0, 0), (0, -synapses.shape[2] % _PANEL)))
        return cls(np.ascontiguousarray(padded.reshape(len(padded), -1, _PANEL).swapaxes(0, 1)))

    def padded_currents(self, levels: Array, neurons: int) -> Array:
        """int32 `[rows, 1, post]`, with some to spare, from int16 `[rows, 1, pre]` of 0 and 1."""
        sums = np.zeros((len(levels), 1, len(self.weights) * _PANEL), np.int32)
        _deliver(*_find(np.ascontiguousarray(levels[:, 0])), self.weights, sums)
        return sums


@kernel
def _find(levels: Array) -> tuple[Array, Array]:
    """The inputs that fire, row after row, and where each row's start."""
    rows, inputs = levels.shape
    fired, starts, count = np.empty(levels.size, np.uint32), np.zeros(rows + 1, np.int64), 0
    in_vectors = inputs - inputs % _SCAN
    for row in range(rows):
        for first in range(0, in_vectors, _SCAN):
            mask = _firing(levels, (row, first))
            while mask:
                fired[count] = first + trailing_zeros(mask)
                count, mask = count + 1, mask & (mask - 1)
        for axon in range(in_vectors, inputs):
            if levels[row, axon]:
                fired[count] = axon
                count += 1
        starts[row + 1] = count
    return fired, starts


@kernel
def _deliver(fired: Array, starts: Array, weights: Array, sums: Array) -> None:
    for panel in range(len(weights)):
        for row in range(len(sums)):
            for first in range(starts[row], starts[row + 1], _SAFE_SPIKES):
                _add_spikes(
                    fired, weights, sums, (row, panel, first, min(first + _SAFE_SPIKES, starts[row + 1]))
                )


@instruction
def _firing(_typing: Any, levels: Any, place: Any) -> Any:
    """Bit k is set if `levels[row, first + k]` is not zero."""

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        at = vector.address(context, builder, levels, values[0], cgutils.unpack_tuple(builder, values[1]))
        flags = builder.icmp_signed("!=", vector.load(builder, at, I16, _SCAN), vector.splat(I16, 0, _SCAN))
        return builder.zext(builder.bitcast(flags, ir.IntType(_SCAN)), I64)

    return types.int64(levels, place), write


@instruction
def _add_spikes(_typing: Any, fired: Any, weights: Any, sums: Any, place: Any) -> Any:
    """Add the weights of `fired[first:last]` to one row and panel of `sums`."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row, panel, first, last = cgutils.unpack_tuple(builder, values[3])
        totals = {
            lane: cgutils.alloca_once_value(builder, vector.splat(I16, 0, _LANES))
            for lane in range(0, _PANEL, _LANES)
        }

        def at(argument: int, *index: Any) -> Any:
            return vector.address(context, builder, signature.args[argument], values[argument], index)

        with cgutils.for_range(builder, last, start=first) as loop:
            axon = builder.zext(builder.load(at(0, loop.index)), I64)
            for lane, total in totals.items():
                own = vector.load(builder, at(1, panel, axon, I64(lane)), I8, _LANES)
                builder.store(builder.add(builder.load(total), vector.resize(builder, own, I16)), total)
        for lane, total in totals.items():
            pointer = at(2, row, I64(0), builder.add(builder.mul(panel, I64(_PANEL)), I64(lane)))
            wide = vector.resize(builder, builder.load(total), I32)
            vector.store(builder, pointer, builder.add(vector.load(builder, pointer, I32, _LANES), wide))

    return types.void(fired, weights, sums, place), write
