"""The compiled loop over ticks, which each thread runs on its own share of every population.

Why it is fast: Python is left once for thousands of ticks, and only blocks that are awake are stepped.
A thread writes only to its own neurons and their synapses, so threads meet just once in a tick, and
every sum is taken in the same order however many there are. A population is stepped to and fro, so
that each sweep starts on the neurons that the last one left in the cache.
"""

from typing import Any

import numpy as np

from neuro.engine.circuit.addresses import call, indices, kernel, list_flagged, longs, meet, reals, subroutine
from neuro.engine.circuit.compiler import FormulaArguments
from neuro.engine.circuit.delivery import gather_arrivals
from neuro.engine.circuit.draws import at_tick
from neuro.engine.circuit.learning import fetch_columns, learn
from neuro.engine.circuit.state import BLOCK, REST_PERIOD
from neuro.engine.circuit.tables import LoopTables


@kernel
def run_ticks(machine: LoopTables, first_tick: int, steps: int, learns: bool | None) -> int:
    """Run up to `steps` ticks, and return how many. With `learns` None, Numba compiles no learning."""
    shared, wires = machine.shared[0], machine.wires
    for step in range(steps):
        tick = first_tick + step
        for index in range(shared.inputs, machine.banks.shape[1]):
            bank = machine.banks[machine.thread, index]
            if bank.waits:
                _meet(shared)
                for wire in range(len(wires)):
                    if wires[wire].same_tick and wires[wire].target == index:
                        gather_arrivals(machine, wires[wire], step, tick)
                        _deliver(machine, wires[wire])
            _sweep(bank, step, tick)
        _meet(shared)
        for wire in range(len(wires)):  # all ask for their synapses before any waits for them
            if not wires[wire].same_tick:
                gather_arrivals(machine, wires[wire], step, tick)
        if learns is not None:
            for wire in range(len(wires)):
                if wires[wire].learns_on_post:
                    fetch_columns(machine, wires[wire], step)
        for wire in range(len(wires)):
            if not wires[wire].same_tick:
                _deliver(machine, wires[wire])
        if learns is not None:
            for wire in range(len(wires)):
                if wires[wire].first_gate < wires[wire].end_gate:
                    learn(machine, wires[wire], step, tick)
        for probe in range(len(machine.probes)):
            if (tick + 1) % machine.probes[probe].every == 0:
                _meet(shared)
                if machine.thread == 0:
                    _record(machine.probes[probe])
                _meet(shared)
        if _is_full(machine, step):
            return step + 1
    return steps


@subroutine
def _meet(shared: Any) -> None:
    meet(shared.meeting, shared.threads, shared.let_others_run)


@subroutine
def _deliver(machine: LoopTables, wire: Any) -> None:
    if wire.arrivals:
        call(wire.add, (wire, machine.banks[machine.thread, wire.target]))


@subroutine
def _sweep(bank: Any, step: int, tick: int) -> None:
    if bank.woken:
        _list_awake(bank)
    logged, may_rest = longs(bank.starts)[step], tick % REST_PERIOD == 0
    backwards = tick % 2
    arguments = FormulaArguments(
        rows=bank.rows,
        stride=bank.stride,
        parameters=bank.parameters,
        constants=bank.constants,
        spans=bank.spans,
        count=bank.span_count,
        size=bank.size,
        tick=tick,
        key=np.int64(at_tick(bank.key, tick)),
        fired=bank.fired + 4 * logged,
        payloads=bank.payloads + 8 * logged if bank.payloads else 0,
        awake=bank.awake if may_rest else 0,
        backwards=backwards,
    )
    end = longs(bank.starts)[step + 1] = logged + call(bank.formula, arguments)
    if backwards:
        _reverse(indices(bank.fired), logged, end)
        if bank.payloads:
            _reverse(reals(bank.payloads), logged, end)
    bank.updates += bank.awake_count
    if may_rest:
        _list_awake(bank)


@subroutine
def _reverse(log: Any, first: int, end: int) -> None:
    for step in range((end - first) // 2):
        log[first + step], log[end - 1 - step] = log[end - 1 - step], log[first + step]


@subroutine
def _list_awake(bank: Any) -> None:
    """Join neighbouring blocks that are awake into spans."""
    first, end = (bank.first + BLOCK - 1) // BLOCK, (bank.end + BLOCK - 1) // BLOCK
    awake = list_flagged(bank.awake, first, end, bank.blocks)
    blocks, spans, count = indices(bank.blocks), longs(bank.spans), 0
    for index in range(awake):
        if not index or blocks[index] != blocks[index - 1] + 1:
            spans[2 * count] = BLOCK * blocks[index]
            count += 1
        spans[2 * count - 1] = BLOCK * (blocks[index] + 1)
    padding = max(spans[2 * count - 1] - bank.size, 0) if count else 0
    bank.span_count, bank.awake_count = count, BLOCK * awake - padding
    bank.some_asleep, bank.woken = awake < end - first, False


@subroutine
def _record(probe: Any) -> None:
    for place in range(probe.count):
        reals(probe.out)[place] = reals(probe.watched)[longs(probe.elements)[place]]
    probe.out += 8 * probe.count


@subroutine
def _is_full(machine: LoopTables, step: int) -> bool:
    """Whether another tick could overflow a log or a queue. All threads come to the same answer."""
    full = False
    for thread in range(machine.banks.shape[0]):
        for index in range(machine.shared[0].inputs, machine.banks.shape[1]):
            bank = machine.banks[thread, index]
            full |= longs(bank.starts)[step + 1] > bank.room
    for index in range(len(machine.wires)):
        full |= machine.wires[index].waiting > machine.wires[index].room
    return full
