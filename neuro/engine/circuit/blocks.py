"""Carries one tick's spikes through a block of weights, which has a row for each source.

Why it is fast: no target is read, and an int8 weight stays one byte until it is in a register. The sums of
32 neurons stay in registers while the rows of several spikes add to them, and the next rows are fetched
meanwhile. Each neuron takes its weights one by one in the order of the spikes, so the sums are a list's to
the bit. Where all numbers are whole, order cannot matter, and weights are summed in 16-bit lanes first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from neuro.engine import vector
from neuro.engine.circuit.addresses import (
    fetch,
    flags,
    indices,
    kernel,
    reals,
    signed_bytes,
    singles,
    subroutine,
)
from neuro.engine.circuit.state import BLOCK
from neuro.engine.vector import I8, I16, I64, instruction

F32, F64 = ir.FloatType(), ir.DoubleType()
_TILE = 4 * BLOCK  # neurons
_ROWS = 8  # read side by side. Many more would compete for the same places in the cache.
_EXACT = 2.0**52  # whole numbers up to here take any sum of bytes without rounding


@kernel
def add_rows(wire: Any, bank: Any) -> None:
    port, rows, width, weight_bytes = reals(wire.port), wire.weights, bank.size, wire.weight_bytes
    in_tiles = bank.end - (bank.end - bank.first) % _TILE
    all_whole = weight_bytes == 1 and _all_whole(wire, bank.first, in_tiles)
    for first in range(0, wire.arrivals, _ROWS):
        count = min(wire.arrivals - first, _ROWS)
        axons, payloads = indices(wire.arrived + 4 * first), reals(wire.arrived_payloads + 8 * first)
        next_axons = indices(wire.arrived + 4 * min(first + _ROWS, wire.arrivals - count))
        work = port, flags(bank.awake), rows, width, bank.first, in_tiles, axons, next_axons, payloads, count
        if all_whole:
            _add_whole_bytes(work)
        elif weight_bytes == 1:
            _add_bytes(work)
        elif weight_bytes == 4:
            _add_singles(work)
        else:
            _add_reals(work)
        for spike in range(count):
            for neuron in range(in_tiles, bank.end):
                weight = _weight(rows, weight_bytes, axons[spike] * width + neuron)
                if weight:
                    port[neuron] += payloads[spike] * weight
                    flags(bank.awake)[neuron // BLOCK] = 1
    bank.woken |= bank.some_asleep


@subroutine
def _all_whole(wire: Any, first: int, end: int) -> bool:
    """Whether each spike is worth 1, and each neuron's port holds a whole number."""
    port, payloads, others = reals(wire.port), reals(wire.arrived_payloads), 0
    for spike in range(wire.arrivals):
        others += payloads[spike] != 1
    for neuron in range(first, end):
        others += (np.floor(port[neuron]) != port[neuron]) | (abs(port[neuron]) > _EXACT)
    return others == 0


@subroutine
def _weight(rows: int, weight_bytes: int, index: int) -> Any:
    if weight_bytes == 1:
        return signed_bytes(rows)[index]
    return singles(rows)[index] if weight_bytes == 4 else reals(rows)[index]


def _adder(kind: Any, bits: int, whole: bool = False) -> Callable[[Any], None]:
    """An instruction that adds `count` rows to neurons `first` to `end`, and wakes those it reaches."""
    nothing = vector.splat(ir.IntType(bits), 0, _TILE)

    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        work = cgutils.unpack_tuple(builder, values[0])
        port, awake, rows, width, first, end, axons, next_axons, payloads, count = work

        def at(axons: Any, spike: Any, tile: Any) -> Any:
            axon = builder.sext(builder.load(builder.gep(axons, [spike])), I64)
            place = builder.add(builder.mul(axon, width), tile)
            return builder.gep(builder.inttoptr(rows, kind.as_pointer()), [place])

        with cgutils.for_range_slice(builder, first, end, I64(_TILE)) as (tile, _):
            before = vector.load(builder, builder.gep(port, [tile]), F64, _TILE)
            sums = cgutils.alloca_once_value(builder, vector.splat(I16, 0, _TILE) if whole else before)
            met = cgutils.alloca_once_value(builder, nothing)
            with cgutils.for_range_slice(builder, I64(0), count, I64(1)) as (spike, _):
                fetch(builder, at(next_axons, spike, tile))
                row = vector.load(builder, at(axons, spike, tile), kind, _TILE)
                builder.store(builder.or_(builder.load(met), builder.bitcast(row, nothing.type)), met)
                if whole:
                    total = builder.add(builder.load(sums), vector.resize(builder, row, I16))
                else:
                    added = _scaled(builder, row, builder.load(builder.gep(payloads, [spike])))
                    total = builder.fadd(builder.load(sums), added)
                builder.store(total, sums)
            after = builder.load(sums)
            after = builder.fadd(before, builder.sitofp(after, before.type)) if whole else after
            reached = builder.icmp_unsigned("!=", builder.load(met), nothing)
            vector.store(builder, builder.gep(port, [tile]), builder.select(reached, after, before))
            _wake(builder, builder.gep(awake, [builder.udiv(tile, I64(BLOCK))]), reached)

    return instruction(lambda _typing, work: (types.void(work), write))


def _scaled(builder: Any, row: Any, payload: Any) -> Any:
    widen = builder.sitofp if row.type.element == I8 else builder.fpext
    return builder.fmul(vector.broadcast(builder, payload, _TILE), widen(row, ir.VectorType(F64, _TILE)))


def _wake(builder: Any, place: Any, reached: Any) -> None:
    """Flag each block of neurons in which one was reached."""
    blocks = _TILE // BLOCK
    masks = builder.bitcast(reached, ir.VectorType(ir.IntType(BLOCK), blocks))
    woken = builder.icmp_unsigned("!=", masks, ir.Constant(masks.type, [0] * blocks))
    flagged = vector.load(builder, place, I8, blocks)
    vector.store(builder, place, builder.or_(flagged, builder.zext(woken, flagged.type)))


_add_whole_bytes = _adder(I8, 8, whole=True)
_add_bytes, _add_singles, _add_reals = _adder(I8, 8), _adder(F32, 32), _adder(F64, 64)
