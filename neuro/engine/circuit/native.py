"""Lays a circuit and its state out for the compiled loop, runs that, and collects what it did."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from neuro.engine.circuit import queue, tables
from neuro.engine.circuit.addresses import address_of, yielding
from neuro.engine.circuit.blocks import add_rows
from neuro.engine.circuit.compiler import compiled
from neuro.engine.circuit.delivery import JOINED, SHORT_ROW, add_lists, add_short_lists, delay
from neuro.engine.circuit.loop import run_ticks
from neuro.engine.circuit.state import BLOCK, CircuitState, Wires, padded
from neuro.engine.circuit.tick_range import TickRange, TickRangeResult
from neuro.engine.circuit.trains import SpikeTrain
from neuro.engine.threads import together
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.plasticity import EVENTS, HOMES, Plasticity
from neuro.network.circuit.populations import Neurons
from neuro.network.circuit.synapses import Synapses
from neuro.network.circuit.wiring import Wiring

SPARE_SPIKES = 2**20  # what a log or a queue takes, beyond one tick's worst case, before the loop returns
NEURONS_FOR_A_THREAD = 8192  # with fewer, meeting in every tick costs more than sharing saves
_SHARE_UNIT = 8 * BLOCK  # so that no word of flags has two owners

_Row = dict[str, Any]


def advance(circuit: Circuit, state: CircuitState, chunk: TickRange) -> TickRangeResult:
    threads = min(chunk.threads, max(circuit.neurons // NEURONS_FOR_A_THREAD, 1))
    if any(projection.learns_delays for projection in circuit.projections):
        threads = 1  # every thread would need the delays that the others are changing
    shares = circuit.derived(("shares", threads), lambda: _Shares(circuit, threads))
    layouts = [_Layout(circuit, state, chunk, shares, thread) for thread in range(threads)]
    banks = np.stack([tables.table(tables.BANK, layout.banks) for layout in layouts])
    shared = {"threads": threads, "meeting": padded((1,), np.int64), "let_others_run": yielding()}
    common = tables.table(tables.SHARED, [shared | {"inputs": len(circuit.inputs)}])
    machines = [layout.machine(common, banks) for layout in layouts]

    # The tables hold only addresses, so each thread keeps the arrays behind them alive.
    def run(machine: tables.LoopTables, _alive: object = (layouts, shared)) -> int:
        return run_ticks(machine, chunk.first_tick, chunk.steps, circuit.learns or None)

    done = together(run, machines)[0]
    layouts[0].keep_spikes_under_way(machines[0], chunk.first_tick + done)
    trains, updates = {}, {}
    for index, population in enumerate(circuit.populations, start=len(circuit.inputs)):
        rows = [layout.banks[index] for layout in layouts]
        logs = [SpikeTrain(row["starts"], row["fired"], row["payloads"]) for row in rows]
        trains[population.name] = SpikeTrain.side_by_side([log.between(0, done) for log in logs])
        updates[population.name] = int(banks[:, index]["updates"].sum())
    return TickRangeResult(done, trains, updates)


class _Columns(NamedTuple):
    """A projection's synapses by target. `longest` is the most that any target or axon has."""

    starts: Array
    synapses: Array
    axons: Array
    longest: int


class _Shares:
    """How a circuit is split over threads, each of which has a range of every population.

    The split is worked out once for a circuit, and copies no weight.

    Attributes:
        edges: For each population, where each thread's range starts, and where the last ends.
        cuts: For each list of synapses, the first synapse of each axon at each of those edges.
        shared_weights: For each list of fixed synapses that all have one weight, a short row of it.
    """

    def __init__(self, circuit: Circuit, threads: int) -> None:
        self.edges: dict[str, list[int]] = {}
        self.parameters: dict[str, Array] = {}
        for population in circuit.populations:
            units = -(-population.size // _SHARE_UNIT)
            self.edges[population.name] = [
                min(units * thread // threads * _SHARE_UNIT, population.size) for thread in range(threads + 1)
            ]
            self.parameters[population.name] = padded(population.formula.parameters.shape, np.float64)
            self.parameters[population.name][:] = population.formula.parameters
        listed = [p for p in circuit.projections if not p.wiring.is_block]
        self.cuts = {p.name: _cuts(p.wiring, self.edges[p.target]) for p in listed}
        fixed = {p.name: p.wiring.weights for p in listed if not p.plasticity}
        self.shared_weights = {
            name: np.full(SHORT_ROW, weights[0], np.float64)
            for name, weights in fixed.items()
            if _all_same(weights)
        }
        self.columns = {p.name: _columns(p.wiring) for p in circuit.projections if p.plasticity}


def _all_same(weights: Array) -> bool:
    """Whether there are weights, and all are one number other than zero, which has two signs."""
    return bool(len(weights) and weights[0] == weights[-1] != 0 and weights.min() == weights.max())


def _cuts(wiring: Wiring, edges: list[int]) -> list[Array]:
    inner = [_first_at(wiring.starts, wiring.targets_of(), edge) for edge in edges[1:-1]]
    return [wiring.starts[:-1], *inner, wiring.starts[1:]]


@kernel
def _first_at(starts: Array, targets: Array, edge: int) -> Array:
    firsts = starts[:-1].copy()
    for axon in range(len(firsts)):
        firsts[axon] += np.searchsorted(targets[starts[axon] : starts[axon + 1]], edge)
    return firsts


def _columns(wiring: Wiring) -> _Columns:
    numbers = np.arange(wiring.synapses, dtype=np.int64)
    shape = wiring.shape[0], len(wiring.sources)
    matrix = sparse.csc_array((numbers, wiring.targets_of(), wiring.starts), shape).tocsr()
    longest = int(max(np.diff(starts).max(initial=0) for starts in (matrix.indptr, wiring.starts)))
    return _Columns(matrix.indptr.astype(np.int64), matrix.data, matrix.indices.astype(np.int32), longest)


@dataclass(eq=False)
class _Layout:
    """The rows of one thread's tables.

    The first thread works on the state itself. The others work on it where a part is theirs alone, and on
    copies of what belongs to axons, which all keep alike.
    """

    circuit: Circuit
    state: CircuitState
    chunk: TickRange
    shares: _Shares
    thread: int

    def __post_init__(self) -> None:
        self.numbers = {name: number for number, name in enumerate(self.circuit.sources)}
        self.variables: list[_Row] = []
        self.gates: list[_Row] = []
        self.banks = [*self._inputs(), *map(self._bank, self.circuit.populations)]
        self.wires = [self._wire(projection) for projection in self.circuit.projections]

    def machine(self, shared: Array, banks: Array) -> tables.LoopTables:
        wires = tables.table(tables.WIRE, self.wires)
        for index, held in enumerate(self.state.wires.values()):
            if len(held.due):
                queue.fill(wires, index, held.due, held.axons, held.payloads)
        probes = [
            {
                "watched": p.watched(self.circuit, self.state),
                "elements": p.elements,
                "count": len(p.elements),
                "out": p.out,
                "every": p.every,
            }
            for p in self.chunk.probes
        ]
        private = (tables.VARIABLE, self.variables), (tables.GATE, self.gates), (tables.PROBE, probes)
        return tables.LoopTables(self.thread, shared, banks, wires, *(tables.table(*t) for t in private))

    def keep_spikes_under_way(self, machine: tables.LoopTables, tick: int) -> None:
        for index, (row, held) in enumerate(zip(self.wires, self.state.wires.values(), strict=True)):
            if "slots" in row:
                held.due = np.empty(machine.wires[index]["waiting"], np.int64)
                queue.drain(machine.wires, index, tick, held.due)
                held.axons = row["arrived"][: len(held.due)].copy()
                held.payloads = row["arrived_payloads"][: len(held.due)].copy()

    def _inputs(self) -> Iterator[_Row]:
        for source in self.circuit.inputs:
            starts, fired, payloads = self.chunk.inputs[source.name]
            starts = 0 * starts if self.thread else starts
            yield {"size": source.size, "starts": starts, "fired": fired, "payloads": payloads}

    def _bank(self, population: Neurons) -> _Row:
        name, cells = population.name, self.state.cells[population.name]
        first, end = self.shares.edges[name][self.thread : self.thread + 2]
        room = min((end - first) * self.chunk.steps, SPARE_SPIKES)
        return {
            "size": population.size,
            "first": first,
            "end": end,
            "waits": any(projection.same_tick for projection in self.circuit.into(name)),
            "formula": compiled(population.formula),
            "rows": cells.values,
            "stride": cells.values.strides[0] // 8,
            "parameters": self.shares.parameters[name],
            "constants": population.formula.constants,
            "key": self.chunk.streams.key(name),
            "awake": cells.awake,
            "blocks": np.empty(len(cells.awake), np.int32),
            "spans": np.empty(len(cells.awake) + 1, np.int64),
            "woken": True,
            "some_asleep": True,
            "starts": np.zeros(self.chunk.steps + 1, np.int64),
            "fired": np.empty(room + end - first, np.int32),
            "payloads": np.empty(room + end - first) if population.payload_bits else None,
            "room": room,
        }

    def _wire(self, projection: Synapses) -> _Row:
        wiring, held, rule = projection.wiring, self.state.wires[projection.name], projection.plasticity
        weights, axons = held.variables[0] if rule else wiring.weights, len(wiring.sources)
        spare = min(axons * self.chunk.steps, SPARE_SPIKES)
        room = 2 * len(held.due) + spare if projection.longest_delay else 0
        # Before their delays, the sources that fired are listed among the arrivals too.
        arrivals = max(room + axons + queue.PAGE, wiring.shape[1])
        is_short = 2 * wiring.synapses <= SHORT_ROW * axons
        add = add_rows if wiring.is_block else add_short_lists if is_short else add_lists
        row = {
            "source": self.numbers[projection.source],
            "target": self.numbers[projection.target],
            "same_tick": projection.same_tick,
            "add": address_of(add, tables.WIRE, tables.BANK),
            "port": self.state.row(self.circuit[projection.target], projection.port),
            "weights": weights,
            "weight_bytes": weights.itemsize,
            "arrived": np.empty(arrivals, np.int32),
            "arrived_payloads": np.empty(arrivals),
            "room": room,
        }
        if not wiring.is_block:
            lows, highs = self.shares.cuts[projection.name][self.thread : self.thread + 2]
            row |= {"lows": lows, "highs": highs, "targets": wiring.targets, "synapses": wiring.synapses}
            if is_short:
                row |= {"joined_targets": np.empty(JOINED, np.int32), "joined_amounts": np.empty(JOINED)}
        if projection.name in self.shares.shared_weights:
            row |= {"weights": self.shares.shared_weights[projection.name], "weight_bytes": 0}
        if projection.longest_delay:
            has_payloads = self.circuit.sources[projection.source].payload_bits or (held.payloads != 1).any()
            row |= {"first_axons": wiring.first_axons, "delays": wiring.delays}
            row["delay"] = address_of(delay, tables.WIRE, np.int64)
            row |= queue.wheel(projection.longest_delay, room + axons, bool(has_payloads))
        return row | self._learning(projection, rule, held) if rule else row

    def _learning(self, projection: Synapses, rule: Plasticity, held: Wires) -> _Row:
        columns, learned = self.shares.columns[projection.name], rule.index("d")
        first_variable, first_gate = len(self.variables), len(self.gates)
        stride = (columns.longest // BLOCK + 1) * BLOCK
        self.variables += self._variables(projection, rule, held)
        self.gates += self._gates(projection, rule, first_variable)
        touched_axons = padded(held.touched_axons.shape, np.uint8) if self.thread else held.touched_axons
        touched_axons[:] = held.touched_axons
        return {
            "learned_delays": None if learned is None else held.variables[learned],
            "first_variable": first_variable,
            "end_variable": len(self.variables),
            "first_gate": first_gate,
            "end_gate": len(self.gates),
            "modulator": -1 if rule.modulator is None else self.numbers[rule.modulator],
            "commits": bool(rule.on("commit")),
            "loihi_order": rule.loihi_order,
            "stochastic": rule.stochastic,
            "learns_on_post": bool(rule.on("post")),
            "column_starts": columns.starts,
            "column_synapses": columns.synapses,
            "column_axons": columns.axons,
            "touched_axons": touched_axons,
            "axon_count": len(touched_axons),
            "touched_targets": held.touched_targets,
            "chosen": np.empty(max(len(touched_axons), len(held.touched_targets)), np.int32),
            "chosen_payloads": np.empty(len(held.touched_targets)),
            "scratch": np.zeros((len(rule.variables) + 1, stride)),
            "scratch_stride": stride,
            "scratch_span": np.zeros(2, np.int64),
        }

    def _variables(self, projection: Synapses, rule: Plasticity, held: Wires) -> Iterator[_Row]:
        for variable, values in zip(rule.variables, held.variables, strict=True):
            if variable.mirrors:
                values = self.state.row(self.circuit[projection.target], variable.mirrors)
            row = {
                "home": HOMES.index(variable.home),
                "values": values.copy() if self.thread and variable.home == "axon" else values,
                "raised_by": EVENTS.index(variable.raised_by) if variable.raised_by else -1,
                "key": self.chunk.streams.key(projection.name, variable.name),
                "impulse": variable.impulse,
                "step": variable.step,
                "limit": variable.limit,
            }
            if variable.tau is not None:
                fine, coarse = variable.fading
                row |= {"fine": fine, "coarse": coarse, "last_coarse": len(coarse) - 1}
            yield row

    def _gates(self, projection: Synapses, rule: Plasticity, first_variable: int) -> Iterator[_Row]:
        for index, gate in enumerate(rule.gates):
            yield {
                "event": EVENTS.index(gate.event),
                "period": gate.period,
                "formula": compiled(gate.formula),
                "constants": gate.formula.constants,
                "key": self.chunk.streams.key(projection.name, index) if gate.formula.is_random else 0,
                "variables": first_variable + np.array(gate.variables, np.int64),
                "rows": len(gate.variables),
                "changed": np.array(gate.formula.changed_rows, np.int64),
                "changed_count": len(gate.formula.changed_rows),
            }
