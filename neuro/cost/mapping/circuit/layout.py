"""A circuit on a chip's cores: where each spike goes, and which jobs it makes there."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.mapping import huffman
from neuro.cost.mapping.circuit import synapse_tables
from neuro.cost.mapping.circuit.cut import Cut
from neuro.cost.mapping.circuit.partition import balanced
from neuro.cost.mapping.circuit.synapse_tables import CoreTable
from neuro.cost.mapping.layout import SUM_BITS, Layout
from neuro.cost.mapping.options import MappingOptions
from neuro.cost.mapping.placement import Flows
from neuro.cost.traffic import Fanout, SpikeJobs, SpikeMessages
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.circuit.plasticity import Event, Plasticity
from neuro.network.circuit.synapses import Synapses

_ENTRIES_AT_ONCE = 2**20

Firing = tuple[dict[str, Array], float]  # the spikes of each neuron, and the ticks that they took


class RuleUpdates(NamedTuple):
    """The updates that a learning rule makes on the cores of its `target`.

    Attributes:
        events: Whose spikes cause each event of the rule, and the synapses that each spike updates.
        synapses, traces: The jobs of updating all of them once.
        modulation: The rule's modulator, and the cores that each of its neurons reaches.
    """

    target: str
    rule: Plasticity
    events: dict[Event, tuple[str, SpikeJobs]]
    synapses: SpikeJobs
    traces: SpikeJobs
    modulation: tuple[str, CoreTable] | None


class CircuitLayout(Layout):
    """A circuit on chips of one shape, balanced and placed for the spikes that were `fired`.

    Attributes:
        homes: The core of each neuron. Inputs lie on the host.
        synops, index_bytes, messages: What a spike does, reads and sends, for each source and target.
        scatters: The operations among those whose sums are fetched one by one, if the chip bills that.
        partial_sums: The messages of each population that is split by input. Each neuron's parts send.
        on_spike: The jobs and messages that a spike of each population or input causes, apart from learning.
    """

    def __init__(
        self, circuit: Circuit, chip: Chip, options: MappingOptions, cuts: dict[str, Cut], fired: Firing
    ) -> None:
        spikes, ticks = fired
        cuts = balanced(cuts, chip, options.constraints(cuts), spikes)
        parts = tuple((part.name, part.size) for part in circuit.sources.values()), tuple(circuit.names)
        super().__init__(chip, options, {name: cut.tiling for name, cut in cuts.items()}, parts)
        tilings = self.tilings
        self.coded = options.messages == "huffman"
        self.homes = {name: tiling.homes[tiling.slice_of] for name, tiling in tilings.items()}
        self.homes |= {source.name: np.full(source.size, self.cores) for source in circuit.inputs}
        pairs = [(source, name) for name, cut in cuts.items() for source in cut.sources]
        self.index_bytes = {(source, name): cuts[name].index_bytes(source) for source, name in pairs}
        self.synops = {(s, name): self._jobs("synop", name, cuts[name].by_source(s)) for s, name in pairs}
        listed = pairs if chip.energy.scatter_pj else []
        self.scatters = {(s, name): self._jobs("scatter", name, cuts[name].in_lists(s)) for s, name in listed}
        self.messages: dict[tuple[str, str], SpikeMessages] = {}
        self.learning = [self._updates(cuts[p.target], p) for p in circuit.projections if p.plasticity]
        for cut in cuts.values():
            self._connect(cut, chip, spikes)
        self.partial_sums = {name: self._sums(name) for name, tiling in tilings.items() if tiling.parts > 1}
        self.on_spike = {name: self._on_spike(name) for name in circuit.sources}
        self.place(options, self._flows(spikes, ticks))

    def _on_spike(self, name: str) -> tuple[list[SpikeJobs], list[SpikeMessages]]:
        sent = [messages for (source, _), messages in self.messages.items() if source == name]
        jobs = [
            jobs for (source, _), jobs in (*self.synops.items(), *self.scatters.items()) if source == name
        ]
        jobs += [SpikeJobs.at_receivers("decode", messages.fanout) for messages in sent if self.coded]
        if name in self.tilings:
            homes = self.homes[name]
            jobs.append(SpikeJobs.at_receivers("spike", Fanout.of(homes, np.c_[homes.astype(np.uint32)])))
        return jobs, sent

    def _jobs(self, kind: str, target: str, table: CoreTable) -> SpikeJobs:
        starts, cores = _rows_of(table)
        amounts = table.data if table.dtype == np.uint8 else table.data.astype(np.int32, copy=False)
        totals = _row_sums(starts, amounts)
        return SpikeJobs(kind, self.tilings[target].first_core, starts, cores, amounts, totals)

    def _connect(self, cut: Cut, chip: Chip, spikes: dict[str, Array]) -> None:
        """Send a spike to each core where it has or modulates synapses. Each core has a Huffman table."""
        target, tables = cut.population.name, {source: cut.by_source(source) for source in cut.sources}
        for updates in self.learning:
            if updates.target == target and updates.modulation:
                source, table = updates.modulation
                tables[source] = tables[source] + table if source in tables else table
        payloads = [max(cut.circuit.sources[source].payload_bits, 1) for source in tables]
        bits = [np.array([self.message_bits(payload)]) for payload in payloads]
        if self.coded and tables:
            seen = [np.repeat(spikes[source], np.diff(table.indptr)) for source, table in tables.items()]
            cores = np.concatenate([table.indices for table in tables.values()])
            lengths = huffman.header_bits(chip.capacity) + huffman.code_lengths(np.concatenate(seen), cores)
            addresses = np.split(lengths, np.cumsum([len(counts) for counts in seen])[:-1])
            bits = [address + payload for address, payload in zip(addresses, payloads, strict=True)]
        first_core = self.tilings[target].first_core
        for (source, table), length in zip(tables.items(), bits, strict=True):
            fanout = Fanout(self.homes[source], *_rows_of(table), first_core, alike=not self.coded)
            self.messages[source, target] = SpikeMessages(target, fanout, length.astype(np.int32))

    def _sums(self, name: str) -> SpikeMessages:
        tiling = self.tilings[name]
        homes = np.repeat(np.sort(self.homes[name]), tiling.parts - 1)
        sources = homes + np.arange(len(homes)) % (tiling.parts - 1) + 1
        fanout = Fanout.of(sources, np.c_[homes.astype(np.uint32)])
        return SpikeMessages(name, fanout, np.array([self.message_bits(SUM_BITS)], np.int32))

    def _flows(self, spikes: dict[str, Array], ticks: float) -> Iterator[Flows]:
        """Yield the traffic of some senders at a time. A large network may have a flow for every synapse."""
        sent = [(spikes[source], messages) for (source, _), messages in self.messages.items()]
        sent += [(np.full(len(sums.fanout.sources), ticks), sums) for sums in self.partial_sums.values()]
        for events, (_, fanout, bits) in sent:
            in_order = np.argsort(fanout.sources, kind="stable")
            rows = fanout.sources, fanout.starts, fanout.receivers, fanout.first_core
            for senders in np.array_split(in_order, len(fanout.receivers) // _ENTRIES_AT_ONCE + 1):
                room = int(fanout.deliveries[senders].sum()) + 1
                flows = Flows(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
                count = _add_up_flows(
                    senders, events[senders] * 1.0, rows, bits, np.zeros(self.cores), *flows
                )
                yield Flows(*(column[:count].copy() for column in flows))

    def _updates(self, cut: Cut, projection: Synapses) -> RuleUpdates:
        circuit, rule, by_source = cut.circuit, projection.plasticity, cut.table(projection)
        target, tiling, modulation = projection.target, self.tilings[projection.target], None
        assert rule is not None
        by_target = synapse_tables.by_target(circuit, projection, tiling)
        synapses = by_target.sum(axis=0)
        every_synapse, writes = CoreTable(synapses[np.newaxis]), partial(self._jobs, "synapse_write", target)
        events: dict[Event, tuple[str, SpikeJobs]] = {
            "pre": (projection.source, writes(by_source)),
            "post": (target, writes(by_target)),
        }
        if rule.modulator is not None:
            table = every_synapse if circuit.sources[rule.modulator].size == 1 else by_target
            modulation, events["modulator"] = (rule.modulator, table), (rule.modulator, writes(table))
        holders = {
            "synapse": synapses,
            "axon": np.bincount(by_source.indices, minlength=tiling.cores),
            "target": np.bincount(by_target.indices, minlength=tiling.cores),
        }
        traces = CoreTable(sum((holders[v.home] for v in rule.variables if v.tau), 0 * synapses)[np.newaxis])
        trace_jobs = self._jobs("neuron", target, traces)
        return RuleUpdates(target, rule, events, writes(every_synapse), trace_jobs, modulation)


def _rows_of(table: CoreTable) -> tuple[Array, Array]:
    """A table's row starts and columns, always in the same types, so that each kernel is compiled once."""
    columns = table.indices.astype(np.int32, copy=False).view(np.uint32)
    return table.indptr.astype(np.int64, copy=False), columns


@kernel
def _row_sums(starts: Array, amounts: Array) -> Array:
    sums = np.empty(len(starts) - 1, np.int64)
    for row in range(len(sums)):
        total = 0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += amounts[entry]
        sums[row] = total
    return sums


@kernel
def _add_up_flows(
    senders: Array,
    events: Array,
    rows: Any,
    bits: Array,
    waiting: Array,
    sources: Array,
    receivers: Array,
    sums: Array,
) -> int:
    """Fill in the bits between each two cores, and count the pairs. A core's senders follow each other."""
    homes, starts, cores, first_core = rows
    varies, first, end = np.uint64(len(bits) > 1), np.uint64(0), np.uint64(0)
    for index, sender in enumerate(senders):
        number = events[index]
        if number:
            for entry in range(np.uint64(starts[sender]), np.uint64(starts[sender + 1])):
                core = receivers[end] = cores[entry]
                end += np.uint64(waiting[core] == 0)
                waiting[core] += number * bits[entry * varies]
        if index + 1 == len(senders) or homes[senders[index + 1]] != homes[sender]:
            for flow in range(first, end):
                core = np.uint32(receivers[flow])
                sources[flow], receivers[flow], sums[flow] = homes[sender], first_core + core, waiting[core]
                waiting[core] = 0
            first = end
    return int(end)
