"""One tick of one projection's learning, in the order that `plasticity` sets out.

Why it is fast: only the synapses of events are visited. A trace keeps the tick of its last change, and
fades when it is read. The variables of an axon's or a target's synapses are gathered into rows, on
which the compiled formula runs as it does on neurons. A target's synapses lie apart, so they are prefetched.
"""

from typing import Any, NamedTuple

import numpy as np

from neuro.engine.circuit.addresses import (
    call,
    flags,
    indices,
    list_flagged,
    longs,
    prefetch,
    prefetch_bytes,
    reals,
    subroutine,
)
from neuro.engine.circuit.compiler import FormulaArguments
from neuro.engine.circuit.draws import at_tick, uniform
from neuro.engine.circuit.tables import LoopTables
from neuro.network.circuit.plasticity import EVENTS, FINE_BITS, HOMES

_PRE, _POST, _MODULATOR, _CLOCK, _COMMIT = np.arange(len(EVENTS))
_SYNAPSE, _AXON, _TARGET = np.arange(len(HOMES))
_COLUMNS_AHEAD, _SYNAPSES_AHEAD = 4, 128


class Events(NamedTuple):
    """The axons or targets that had an event in this tick."""

    elements: Any  # address
    payloads: Any  # address, or 0 for plain spikes
    length: Any


class Members(NamedTuple):
    """The synapses of one axon or target, the `element`."""

    home: Any  # of the element
    element: Any
    length: Any
    first: Any  # an axon's synapses follow each other from this one on
    synapses: Any  # the address of a target's synapses
    others: Any  # the address of each synapse's target or axon, whichever the element is not


@subroutine
def fetch_columns(machine: LoopTables, wire: Any, step: int) -> None:
    """Prefetch the synapses of the first targets that fired, to arrive while spikes are delivered."""
    bank = machine.banks[machine.thread, wire.target]
    first, end = longs(bank.starts)[step], longs(bank.starts)[step + 1]
    for spike in range(first, min(end, first + _COLUMNS_AHEAD)):
        _fetch_column(wire, indices(bank.fired)[spike])


@subroutine
def _fetch_column(wire: Any, target: Any) -> None:
    members = _column(wire, target)
    prefetch_bytes(members.synapses, 8 * min(members.length, _SYNAPSES_AHEAD))
    prefetch_bytes(members.others, 4 * min(members.length, _SYNAPSES_AHEAD))


@subroutine
def _fetch_weights(wire: Any, target: Any) -> None:
    members = _column(wire, target)
    for place in range(min(members.length, _SYNAPSES_AHEAD)):
        prefetch(wire.weights + 8 * longs(members.synapses)[place])


@subroutine
def learn(machine: LoopTables, wire: Any, step: int, tick: int) -> None:
    bank = machine.banks[machine.thread, wire.target]
    first, end = longs(bank.starts)[step], longs(bank.starts)[step + 1]
    arrived = Events(wire.arrived, wire.arrived_payloads, wire.arrivals)
    fired = Events(bank.fired + 4 * first, np.int64(0), end - first)
    modulated = _modulated(machine, wire, bank, step)

    if wire.learns_on_post and first < end:
        _fetch_weights(wire, indices(bank.fired)[first])
    _raise(machine, wire, _MODULATOR, modulated, tick)
    if wire.loihi_order:
        _raise(machine, wire, _PRE, arrived, tick)
        _raise(machine, wire, _POST, fired, tick)
    for event, events in ((_PRE, arrived), (_POST, fired), (_MODULATOR, modulated)):
        for index in range(wire.first_gate, wire.end_gate):
            if machine.gates[index].event == event:
                _open(machine, wire, machine.gates[index], events, tick)
        if event != _MODULATOR and not wire.loihi_order:
            _raise(machine, wire, event, events, tick)
    for index in range(wire.first_gate, wire.end_gate):  # a commit is the last
        gate = machine.gates[index]
        if gate.event == _CLOCK and (tick + 1) % gate.period == 0:
            _open(machine, wire, gate, _everyone(wire, bank), tick)
        if gate.event == _COMMIT and (tick + 1) % gate.period == 0:
            _commit(machine, wire, bank, gate, tick)


@subroutine
def _modulated(machine: LoopTables, wire: Any, bank: Any, step: int) -> Events:
    """This thread's targets that the modulator reaches."""
    count = np.int64(0)
    if wire.modulator < 0:
        return Events(wire.chosen, wire.chosen_payloads, count)
    for thread in range(machine.banks.shape[0]):
        source = machine.banks[thread, wire.modulator]
        for spike in range(longs(source.starts)[step], longs(source.starts)[step + 1]):
            neuron = np.int64(indices(source.fired)[spike])
            first, end = (0, bank.size) if source.size == 1 else (neuron, neuron + 1)
            for target in range(max(first, bank.first), min(end, bank.end)):
                indices(wire.chosen)[count] = target
                reals(wire.chosen_payloads)[count] = reals(source.payloads)[spike] if source.payloads else 1.0
                count += 1
    return Events(wire.chosen, wire.chosen_payloads, count)


@subroutine
def _everyone(wire: Any, bank: Any) -> Events:
    for target in range(bank.first, bank.end):
        indices(wire.chosen)[target - bank.first] = target
    return Events(wire.chosen, np.int64(0), bank.end - bank.first)


@subroutine
def _open(machine: LoopTables, wire: Any, gate: Any, events: Events, tick: int) -> None:
    touched = flags(wire.touched_axons if gate.event == _PRE else wire.touched_targets)
    once_an_epoch = wire.loihi_order and gate.event != _CLOCK
    for index in range(events.length):
        element = indices(events.elements)[index]
        if gate.event == _POST and index + _COLUMNS_AHEAD < events.length:
            _fetch_column(wire, indices(events.elements)[index + _COLUMNS_AHEAD])
        if gate.event == _POST and index + 1 < events.length:
            _fetch_weights(wire, indices(events.elements)[index + 1])
        if not (once_an_epoch and touched[element]):
            _apply(machine, wire, gate, _members(wire, gate.event == _PRE, element), tick)
        touched[element] = wire.commits


@subroutine
def _commit(machine: LoopTables, wire: Any, bank: Any, gate: Any, tick: int) -> None:
    """Apply an epoch's pending changes. A synapse that is met twice has none left the second time."""
    for by_axon in (True, False):
        touched = wire.touched_axons if by_axon else wire.touched_targets
        first, end = (0, wire.axon_count) if by_axon else (bank.first, bank.end)
        for index in range(list_flagged(touched, first, end, wire.chosen)):
            element = indices(wire.chosen)[index]
            _apply(machine, wire, gate, _members(wire, by_axon, element), tick)
            flags(touched)[element] = 0


@subroutine
def _members(wire: Any, by_axon: bool, element: Any) -> Members:
    return _row(wire, element) if by_axon else _column(wire, element)


@subroutine
def _row(wire: Any, axon: Any) -> Members:
    first, end = longs(wire.lows)[axon], longs(wire.highs)[axon]
    return Members(_AXON, np.int64(axon), end - first, first, np.int64(0), wire.targets + 4 * first)


@subroutine
def _column(wire: Any, target: Any) -> Members:
    first, end = longs(wire.column_starts)[target], longs(wire.column_starts)[target + 1]
    synapses, axons = wire.column_synapses + 8 * first, wire.column_axons + 4 * first
    return Members(_TARGET, np.int64(target), end - first, first, synapses, axons)


@subroutine
def _synapse(members: Members, place: int) -> Any:
    return longs(members.synapses)[place] if members.synapses else members.first + place


@subroutine
def _apply(machine: LoopTables, wire: Any, gate: Any, members: Members, tick: int) -> None:
    stride, variables, count = wire.scratch_stride, longs(gate.variables), members.length
    if not count:
        return
    for row in range(gate.rows):
        out = reals(wire.scratch + 8 * stride * row)
        _gather(machine.variables[variables[row]], wire.stochastic, members, tick, out)
    if gate.key:  # it draws at random, by the synapse's number
        numbers = reals(wire.scratch + 8 * stride * gate.rows)
        for place in range(count):
            numbers[place] = _synapse(members, place)
    longs(wire.scratch_span)[1] = count
    arguments = FormulaArguments(
        rows=wire.scratch,
        stride=stride,
        parameters=0,
        constants=gate.constants,
        spans=wire.scratch_span,
        count=1,
        size=count,
        tick=tick,
        key=np.int64(at_tick(gate.key, tick)),
        fired=0,
        payloads=0,
        awake=0,
        backwards=0,
    )
    call(gate.formula, arguments)
    for index in range(gate.changed_count):
        row = longs(gate.changed)[index]
        variable, results = machine.variables[variables[row]], reals(wire.scratch + 8 * stride * row)
        values = reals(variable.values)
        if variable.fine:
            for place in range(count):
                synapse = _synapse(members, place)
                values[2 * synapse], values[2 * synapse + 1] = results[place], tick
        elif members.synapses:
            for place in range(count):
                values[longs(members.synapses)[place]] = results[place]
        else:
            for place in range(count):
                values[members.first + place] = results[place]


@subroutine
def _raise(machine: LoopTables, wire: Any, event: Any, events: Events, tick: int) -> None:
    elements, payloads, count = events
    for index in range(wire.first_variable, wire.end_variable):
        variable = machine.variables[index]
        if variable.raised_by != event:
            continue
        for place in range(count):
            element = np.int64(indices(elements)[place])
            now = _read(variable, wire.stochastic, element, tick)
            value = now + variable.impulse * (reals(payloads)[place] if payloads else 1.0)
            if variable.step:
                on_grid = np.rint(value / variable.step) * variable.step
                value = min(max(on_grid, -variable.limit), variable.limit)
            reals(variable.values)[2 * element], reals(variable.values)[2 * element + 1] = value, tick


@subroutine
def _gather(variable: Any, stochastic: int, members: Members, tick: int, out: Any) -> None:
    """Read a variable at each of some synapses. Weights and plain traces have loops of their own."""
    values, others, count = reals(variable.values), indices(members.others), members.length
    if variable.home == members.home:
        value = _read(variable, stochastic, members.element, tick)
        for place in range(count):
            out[place] = value
    elif variable.home == _SYNAPSE and not variable.fine and members.synapses:
        for place in range(count):
            out[place] = values[longs(members.synapses)[place]]
    elif variable.home == _SYNAPSE and not variable.fine:
        for place in range(count):
            out[place] = values[members.first + place]
    elif variable.home != _SYNAPSE and variable.fine and not variable.step:
        fading = reals(variable.fine), reals(variable.coarse), variable.last_coarse
        for place in range(count):
            out[place] = _faded(values, np.int64(others[place]), fading, tick)
    else:
        for place in range(count):
            element = _synapse(members, place) if variable.home == _SYNAPSE else others[place]
            out[place] = _read(variable, stochastic, element, tick)


@subroutine
def _read(variable: Any, stochastic: int, element: Any, tick: int) -> Any:
    values = reals(variable.values)
    if not variable.fine:
        return values[element]
    if variable.step:
        return _caught_up(variable, stochastic, element, tick)
    return _faded(values, element, (reals(variable.fine), reals(variable.coarse), variable.last_coarse), tick)


@subroutine
def _faded(values: Any, element: Any, fading: Any, tick: int) -> Any:
    fine, coarse, last = fading
    elapsed = tick - np.int64(values[2 * element + 1])
    left = fine[elapsed & ((1 << FINE_BITS) - 1)] * coarse[min(elapsed >> FINE_BITS, last)]
    return values[2 * element] * left


@subroutine
def _caught_up(variable: Any, stochastic: int, element: int, tick: int) -> Any:
    """Return a chip's trace after the rounded steps of decay that it has missed."""
    values, decay = reals(variable.values), reals(variable.fine)[1]
    for missed in range(np.int64(values[2 * element + 1]) + 1, tick + 1):
        steps = np.rint(values[2 * element] / variable.step)
        if not steps:
            break
        offset = uniform(at_tick(variable.key, missed), element, 0) * stochastic
        values[2 * element] = np.trunc(steps * decay + np.sign(steps) * offset) * variable.step
    values[2 * element + 1] = tick
    return values[2 * element]
