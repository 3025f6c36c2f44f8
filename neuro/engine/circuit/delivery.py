"""Carries one tick's spikes through a projection's list of synapses.

Why it is fast: only the axons of spikes are read, and weights add straight to the target's variable.
The rows of later spikes are fetched while earlier ones are added, a row without gaps adds as vectors, and
a weight that all synapses share is read once. Short rows, as where each synapse has a delay of its own, are
joined into one before they are added, since the end of each would be a branch that no CPU can predict.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from neuro.engine import vector
from neuro.engine.circuit import queue
from neuro.engine.circuit.addresses import (
    call,
    flags,
    indices,
    kernel,
    longs,
    prefetch,
    prefetch_bytes,
    reals,
    singles,
    subroutine,
)
from neuro.engine.circuit.state import BLOCK
from neuro.engine.circuit.tables import LoopTables
from neuro.engine.vector import instruction

SHORT_ROW, JOINED = 8, 512  # synapses: the most in a row that is joined to others, and in all that are joined
_INDEX_AHEAD, _ROW_AHEAD, _SHORT_ROWS_AHEAD = 8, 4, 16  # in spikes
_SYNAPSES_AHEAD = 128
_CACHED_NEURONS = 2**17  # the variables of more lie beyond a core's own cache


@subroutine
def gather_arrivals(machine: LoopTables, wire: Any, step: int, tick: int) -> None:
    """List the axons whose spikes arrive in this tick. Without delays, an axon is its source neuron."""
    count = 0
    for thread in range(machine.banks.shape[0]):
        source = machine.banks[thread, wire.source]
        for spike in range(longs(source.starts)[step], longs(source.starts)[step + 1]):
            indices(wire.arrived)[count] = indices(source.fired)[spike]
            reals(wire.arrived_payloads)[count] = reals(source.payloads)[spike] if source.payloads else 1.0
            count += 1
    wire.arrivals = count
    if wire.delay:
        call(wire.delay, (wire, tick))
    if wire.lows and not wire.joined_targets:
        for spike in range(min(_ROW_AHEAD, wire.arrivals)):
            _fetch_row(wire, indices(wire.arrived)[spike])


@kernel
def delay(wire: Any, tick: int) -> None:
    """Queue the spikes of the neurons that are listed as arrivals, and list the axons that are due instead.

    Short rows are fetched when their spike is sent, since those of one neuron lie together.
    """
    neurons, count, first_axons = indices(wire.arrived), wire.arrivals, longs(wire.first_axons)
    for spike in range(-_ROW_AHEAD, count):
        if spike + _ROW_AHEAD < count:
            later = neurons[spike + _ROW_AHEAD]
            first, end = first_axons[later], first_axons[later + 1]
            prefetch_bytes(wire.delays + 2 * first, 2 * min(end - first, _SYNAPSES_AHEAD))
            if wire.joined_targets:
                prefetch_bytes(wire.lows + 8 * first, 8 * min(end - first, _SYNAPSES_AHEAD))
        if spike >= 0:
            first, end = first_axons[neurons[spike]], first_axons[neurons[spike] + 1]
            queue.send(wire, first, end, tick, reals(wire.arrived_payloads)[spike])
            if wire.joined_targets and first < end:
                _fetch_synapses(wire, longs(wire.lows)[first], longs(wire.highs)[end - 1])
    wire.arrivals = queue.pop(wire, tick, np.int64(0))


@kernel
def add_lists(wire: Any, bank: Any) -> None:
    """Add the weights of the axons that arrived to their targets, in the order of the arrivals."""
    axons, lows, highs = indices(wire.arrived), longs(wire.lows), longs(wire.highs)
    for spike in range(wire.arrivals):
        _fetch_ahead(wire, spike, bank.end - bank.first > _CACHED_NEURONS)
        _add_row(wire, bank, lows[axons[spike]], highs[axons[spike]], reals(wire.arrived_payloads)[spike])


@subroutine
def _fetch_ahead(wire: Any, spike: int, far_targets: bool) -> None:
    """Prefetch for three later spikes: the index of one, the row of another, and the third's targets."""
    axons, lows, highs = indices(wire.arrived), longs(wire.lows), longs(wire.highs)
    if spike + _INDEX_AHEAD < wire.arrivals:
        prefetch(wire.lows + 8 * axons[spike + _INDEX_AHEAD])
        prefetch(wire.highs + 8 * axons[spike + _INDEX_AHEAD])
    if spike + _ROW_AHEAD < wire.arrivals:
        _fetch_row(wire, axons[spike + _ROW_AHEAD])
    if far_targets and spike + 1 < wire.arrivals:
        low, high = lows[axons[spike + 1]], highs[axons[spike + 1]]
        for synapse in range(low, min(high, low + _SYNAPSES_AHEAD)):
            prefetch(wire.port + 8 * indices(wire.targets)[synapse])


@subroutine
def _fetch_row(wire: Any, axon: int) -> None:
    _fetch_synapses(wire, longs(wire.lows)[axon], longs(wire.highs)[axon])


@subroutine
def _fetch_synapses(wire: Any, low: int, high: int) -> None:
    count = min(high - low, _SYNAPSES_AHEAD)
    prefetch_bytes(wire.targets + 4 * low, 4 * count)
    prefetch_bytes(wire.weights + wire.weight_bytes * low, wire.weight_bytes * count)


@subroutine
def _add_row(wire: Any, bank: Any, low: int, high: int, payload: float) -> None:
    if low == high:
        return
    port, targets = reals(wire.port), indices(wire.targets)
    if wire.weight_bytes == 8:
        _add(port, targets, reals(wire.weights), low, high, payload)
    elif wire.weight_bytes == 4:
        _add(port, targets, singles(wire.weights), low, high, payload)
    else:
        _add_same(port, targets, low, high, payload * reals(wire.weights)[0])
    if bank.some_asleep:
        _wake(bank, targets, low, high)


@subroutine
def _add(port: Any, targets: Any, weights: Any, low: int, high: int, payload: float) -> None:
    shift = targets[low] - low
    if targets[high - 1] - (high - 1) == shift:
        for synapse in range(low, high):
            port[synapse + shift] += payload * weights[synapse]
        return
    in_fours = high - (high - low) % 4
    for synapse in range(low, in_fours, 4):  # no two targets are the same, so all four can be read first
        a, b, c, d = targets[synapse], targets[synapse + 1], targets[synapse + 2], targets[synapse + 3]
        port[a], port[b], port[c], port[d] = (
            port[a] + payload * weights[synapse],
            port[b] + payload * weights[synapse + 1],
            port[c] + payload * weights[synapse + 2],
            port[d] + payload * weights[synapse + 3],
        )
    for synapse in range(in_fours, high):
        port[targets[synapse]] += payload * weights[synapse]


@subroutine
def _add_same(port: Any, targets: Any, low: int, high: int, amount: float) -> None:
    first, last = targets[low], targets[high - 1]
    if last - first == high - 1 - low:
        for target in range(first, last + 1):
            port[target] += amount
    else:
        for synapse in range(low, high):
            port[targets[synapse]] += amount


@kernel
def add_short_lists(wire: Any, bank: Any) -> None:
    """Do what `add_lists` does, for axons that mostly have few synapses.

    Each axon copies `SHORT_ROW` synapses to a joined row, where the next axon overwrites the excess.
    """
    axons, payloads = indices(wire.arrived), reals(wire.arrived_payloads)
    lows, highs, last_row = longs(wire.lows), longs(wire.highs), wire.synapses - SHORT_ROW
    targets, weights, weight_bytes = wire.targets, wire.weights, wire.weight_bytes
    joined_targets, amounts, count = wire.joined_targets, wire.joined_amounts, np.int64(0)
    index, arrivals = wire.lows, wire.arrivals
    for spike in range(arrivals):
        if spike + 2 * _SHORT_ROWS_AHEAD < arrivals:
            prefetch(index + 8 * axons[spike + 2 * _SHORT_ROWS_AHEAD])
            later = lows[axons[spike + _SHORT_ROWS_AHEAD]]
            prefetch(targets + 4 * later)
            prefetch(weights + weight_bytes * later)
        low, high = lows[axons[spike]], highs[axons[spike]]
        if high - low > SHORT_ROW or low > last_row or count > JOINED - SHORT_ROW:
            _add_joined(wire, bank, count)
            _add_row(wire, bank, low, high, payloads[spike])
            count = np.int64(0)
            continue
        _copy_targets(indices(joined_targets + 4 * count), indices(targets + 4 * low))
        if weight_bytes == 8:
            _scale(reals(amounts + 8 * count), reals(weights + 8 * low), payloads[spike])
        elif weight_bytes == 4:
            _scale(reals(amounts + 8 * count), singles(weights + 4 * low), payloads[spike])
        else:
            _scale(reals(amounts + 8 * count), reals(weights), payloads[spike])
        count += high - low
    _add_joined(wire, bank, count)


@subroutine
def _add_joined(wire: Any, bank: Any, count: Any) -> None:
    port, targets, amounts = reals(wire.port), indices(wire.joined_targets), reals(wire.joined_amounts)
    for place in range(count):
        port[targets[place]] += amounts[place]
    if bank.some_asleep:
        _wake(bank, targets, np.int64(0), count)


@instruction
def _copy_targets(_typing: Any, copy: Any, original: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        vector.store(builder, values[0], vector.load(builder, values[1], vector.I32, SHORT_ROW))

    return types.void(copy, original), write


@instruction
def _scale(_typing: Any, amounts: Any, weights: Any, payload: Any) -> Any:
    """Store `SHORT_ROW` weights, each times the payload, in float64."""

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        row = vector.load(builder, values[1], context.get_value_type(weights.dtype), SHORT_ROW)
        wide = builder.fpext(row, ir.VectorType(ir.DoubleType(), SHORT_ROW))
        vector.store(builder, values[0], builder.fmul(vector.broadcast(builder, values[2], SHORT_ROW), wide))

    return types.void(amounts, weights, payload), write


@subroutine
def _wake(bank: Any, targets: Any, low: Any, high: int) -> None:
    awake, all_were_awake = flags(bank.awake), 1
    for synapse in range(low, high):
        block = np.uint32(targets[synapse]) // np.uint32(BLOCK)
        all_were_awake &= awake[block]
        awake[block] = 1
    bank.woken |= 1 - all_were_awake
