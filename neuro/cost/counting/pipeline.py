"""Counts what a pipeline's tokens send and do, a layer at a time: each event, its core and its tick."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from neuro.cost.analog import tile_reads
from neuro.cost.counting.activations import Activations, cluster_words
from neuro.cost.counting.attention import AttentionSynapses
from neuro.cost.counting.expected import whole
from neuro.cost.counting.tally import coded_bits, tally
from neuro.cost.devices.analog import AnalogTiles
from neuro.cost.events import WORD_BITS
from neuro.cost.mapping.layout import SUM_BITS
from neuro.cost.mapping.pipeline.feature_maps import Moves
from neuro.cost.mapping.pipeline.layout import PipelineLayout, Senders
from neuro.cost.mapping.pipeline.partition import level_bytes
from neuro.cost.mapping.pipeline.striped_layout import buffered_bytes
from neuro.cost.mapping.pipeline.text_memory import keys_below, moved_state_bytes
from neuro.cost.mapping.placement import Flows
from neuro.cost.tables import TableBytes
from neuro.cost.traffic import Fanout, LayerTraffic, PipelineTraffic, TokenJobs, TokenMessages, Totals, When
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code, Spike
from neuro.network.pipeline.parts import Dense, Edges, OuterFactor, Population, Projection, Write
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import Window, offsets


def count_pipeline(layout: PipelineLayout, work: Activations) -> PipelineTraffic:
    timetable = _on_chip(layout, work)
    table_reads = TableBytes.of(timetable.network).reads(timetable.lengths)
    return PipelineTraffic(
        timetable,
        lambda layer: _LayerCounter(layout, layer, work, timetable).traffic(),
        table_reads,
        work.weight,
        layout.texts_in_turn(timetable.contexts),
        {name: _share_awake(layout, timetable.network[name], work) for name in timetable.network.wakes},
    )


def _share_awake(layout: PipelineLayout, layer: Population, work: Activations) -> float:
    """The mean share of a sleeping layer's cores that a token wakes."""
    is_clustered = layer.name in layout.network.clustered
    marked = _woken_by_slice(layout, layer, work) > 0 if is_clustered else work.awake(layer)
    return float(marked.sum() / max(marked.size, 1))


def _woken_by_slice(layout: PipelineLayout, layer: Population, work: Activations) -> Array:
    """The neurons of the clusters that are awake, as `[tokens, slices]`."""
    edges, clusters, slices = layout.pieces(layer.name)
    woken = work.clusters_awake(layer)[:, clusters] * np.diff(edges)
    return np.add.reduceat(woken, np.flatnonzero(np.diff(slices, prepend=-1)), axis=1).astype(np.int64)


def flows(layout: PipelineLayout, work: Activations) -> Iterator[Flows]:
    """Yield the bits that cores send each other, for placing them."""
    timetable = _on_chip(layout, work)
    for population in layout.network.populations:
        traffic = _LayerCounter(layout, population, work, timetable).traffic(messages_only=True)
        for _, fanout, _, _, bits in traffic.messages:
            senders, sources, receivers = fanout.ends()
            yield Flows(sources, receivers, bits.sum(axis=(0, 1))[senders])


def _on_chip(layout: PipelineLayout, work: Activations) -> Timetable:
    """The timetable of some work, with as many tokens in a slot as the layout has lanes for."""
    abreast = {name: tiling.strips.abreast for name, tiling in layout.tilings.items()}
    return Timetable(work.timetable.network, work.timetable.lengths, work.timetable.past, abreast)


class _LayerCounter:
    """Counts the events of one population and of the projections into it.

    Events are counted token by token on the layer's first copy, and are then dealt out to slots and copies.

    Attributes:
        timetable: The network's own, which has a token in each slot.
        on_chip: The one that the chip follows.
        group: The neurons of a group on the chip. Scores have one for each place of their ring.
        working: `[tokens, slices]`: the neurons that work on each token, which is none while it sleeps.
        weight: How often the rows that are being counted count in the totals.
    """

    def __init__(
        self, layout: PipelineLayout, population: Population, work: Activations, on_chip: Timetable
    ) -> None:
        self.layout, self.population, self.name, self.work = layout, population, population.name, work
        self.timetable, self.on_chip, self.network = work.timetable, on_chip, on_chip.network
        self.tiling, self.tokens = layout.tilings[self.name], population.rows(self.timetable.lengths)
        self.group, self.awake = int(self.tiling.edges[-1]) // population.groups, work.awake(population)
        self.working = self._by_slice(*self.timetable.working(population)) * self.awake[:, np.newaxis]
        if self.name in self.network.clustered:
            self.working = _woken_by_slice(layout, population, work)
        self.edges = self.network.edges.get(self.name)
        self.attention = AttentionSynapses(population, self.tiling, work)
        self.totals: Totals = defaultdict(float)
        self.jobs: list[TokenJobs] = []
        self.messages: list[TokenMessages] = []
        self.weight = 1.0

    def traffic(self, messages_only: bool = False) -> LayerTraffic:
        """Count the layer. With `messages_only`, fixed synapses are left out, as they take longest."""
        network, population = self.network, self.population
        if not self.tokens.any():  # an encoder rests while its decoder steps
            return LayerTraffic(
                self.totals, np.zeros((len(self.tokens), self.tiling.cores), np.int64), [], []
            )
        for projection in network.into(self.name):
            if not (self.timetable.carried(projection).any() and network.neurons_sent(projection)):
                continue
            self.weight = self.work.weight(self.timetable.carried(projection))
            self._buffer(projection)
            if projection is self.edges:
                self._spikes(projection, None)
                self._over_edges(self.edges)
            elif projection is network.synapses(self.name):
                skipped = messages_only and self.name in network.fixed
                self._spikes(projection, None if skipped else self._synapses(projection))
            elif isinstance(projection, Write):
                self._writes(projection)
            else:
                self._values(projection)
        if self.name in network.accumulated:
            self._accumulate(*network.factors(self.name))
        self.weight = self.work.weight(self.tokens)
        self._transfers()
        self._partial_sums()
        self._program()
        self._updates()
        for event in ("chip_hop", "hop", "spike", "idle_neuron"):  # its spikes are counted where they arrive
            self._count(event, 0)
        in_group = np.minimum(population.in_use(self.timetable.contexts) // population.groups, self.group)
        neurons = np.kron(self.tiling.strips.lanes, self._on_homes(self._by_slice(0 * in_group, in_group)))
        return LayerTraffic(self.totals, neurons, self.jobs, self.messages)

    def _on_homes(self, by_slice: Array) -> Array:
        """Turn a last axis of slices into one of cores."""
        by_core = np.zeros((*by_slice.shape[:-1], self.tiling.cores_of_copy), by_slice.dtype)
        by_core[..., :: self.tiling.parts] = by_slice
        return by_core

    def _by_slice(self, first: Array, stop: Array) -> Array:
        """Count the neurons from `first` to `stop` within their groups, as `[rows, slices]`."""
        first, stop = first[:, np.newaxis], stop[:, np.newaxis]
        whole, rest = np.divmod(self.tiling.edges, self.group)
        return np.diff(whole * (stop - first) + keys_below(rest, first, stop, self.group), axis=1)

    def _arrival(self, projection: Projection) -> When:
        ticks = self.network.code(projection.source).ticks
        timetable = self.on_chip
        return When(timetable.departure(projection), timetable.carried(projection), timetable.window - ticks)

    def _in_slot(self, tick: int) -> When:
        """One tick of each slot in which the population works."""
        return When(self.on_chip.start[self.name], self.on_chip.busy(self.population), tick)

    def _count(self, event: str, number: float | Array) -> None:
        self.totals[self.name, event] += self.weight * float(np.sum(number, dtype=float))

    def _job(self, kind: str, when: When, by_core: Array) -> None:
        self.jobs.append(TokenJobs(self.name, kind, when, self._by_copy(by_core)))

    def _by_copy(self, by_token: Array) -> Array:
        """Turn the layer's `[rows, ticks, columns]` into `[slots, ticks, copies × columns]`."""
        if self.tiling.strips.abreast == 1:
            return by_token
        moves = Moves.within(self.tiling.strips, self.population.tokens.extent or 1)
        return moves.fold(by_token, self.population.steps)

    def _shipped(
        self, projection: Projection, events: Array | None = None, as_if_awake: bool = False
    ) -> tuple[Fanout, When, Array]:
        """The messages of a projection. `events` are those of each row between first copies, if known."""
        when, senders = self._arrival(projection), self.layout.senders(projection)
        if self.on_chip.has_halo(projection):
            source = self.network[projection.source.population]
            senders = self.layout.shipment(projection).senders
            when = When(self.on_chip.start[source.name] + 1, self.on_chip.busy(source), when.tick)
            events = self._events(projection, senders, each_once=True)
        elif events is None:
            events = self._events(projection, senders)
        if not (as_if_awake or projection.reach.resends):
            events = _only(self.work.arriving(projection), events)
        if projection is self.edges:  # a node's spikes go to the part that has the edges which leave it
            nodes, parts = np.arange(self.edges.adjacency.nodes), np.arange(self.tiling.parts)
            by_part = Moves(nodes, self.tiling.part(nodes), len(nodes), 1).fold(events, self.population.steps)
            return senders.fanout.repeated(0 * parts, parts), when, by_part
        if not self.on_chip.is_wide(projection):
            return senders.fanout, when, events
        _, moves, fanout = self.layout.shipment(projection)
        return fanout, when, moves.fold(events, self.population.steps)

    def _events(self, projection: Projection, senders: Senders, each_once: bool = False) -> Array:
        """The messages of each row, tick and sender. Values that meet no synapses are sent even if zero.

        Args:
            each_once: Count the source's rows, and not those that a window makes of them.
        """
        network, work, code = self.network, self.work, self.network.code(projection.source)
        made = network[projection.source.population].rows(self.timetable.lengths)
        rows = int((made if each_once else self.timetable.carried(projection)).sum())
        meets_synapses = projection in (network.synapses(self.name), *network.factors(self.name))
        skips_zeros = meets_synapses or isinstance(code, Spike)
        if projection.notice or not skips_zeros:  # a router's choice comes whenever the layer wakes
            return np.tile(senders.sizes, (rows, 1, 1))
        if work.expected:
            return work.expected.by_sender(projection, senders, rows if each_once else None)
        levels = work.levels[projection.source] if each_once else work.on(projection)
        levels = levels if senders.picked is None else levels.take(senders.picked, axis=1)
        return tally(levels, code, senders, np.zeros((len(senders.of_neuron), 0), np.int32))[0]

    def _send(self, event: str, source: str, fanout: Fanout, when: When, events: Array, bits: Array) -> None:
        """Send `events` with their `bits`, both `[rows, ticks, senders]`. Each delivery is counted."""
        self._count(event, events.sum(axis=(0, 1), dtype=np.int64) @ fanout.deliveries)
        self.messages.append(TokenMessages(source, fanout, when, events, bits))

    def _plain(self, events: Array, payload_bits: int) -> Array:
        return np.asarray(np.multiply(events, self.layout.message_bits(payload_bits), dtype=np.int32))

    def _send_levels(self, projection: Projection, fanout: Fanout, when: When, events: Array) -> None:
        bits = self._plain(events, self.network.code(projection.source).bits)
        self._send("message", projection.source.population, fanout, when, events, bits)

    def _send_sums(self, event: str, sources: Array, receivers: Array, tick: int, events: Array) -> None:
        copies, events = np.arange(self.tiling.copies) * self.tiling.cores_of_copy, self._by_copy(events)
        fanout = Fanout.of(sources, receivers[:, np.newaxis]).repeated(copies, copies)
        self._send(event, self.name, fanout, self._in_slot(tick), events, self._plain(events, SUM_BITS))

    def _buffer(self, projection: Projection) -> None:
        """Count the bytes of the tokens that wait. Each is written once and read once."""
        if self.on_chip.has_halo(projection):
            self._buffer_halo(projection)
        starts = offsets(self.timetable.carried(projection))
        arriving = np.add.reduceat(self.work.arriving(projection), starts, dtype=np.int64)
        waiting = arriving * (self.on_chip.buffered(projection) > 0)
        in_use = self.network[projection.source.population].in_use(self.timetable.contexts)
        neurons = np.minimum(in_use, self.network.neurons_sent(projection))
        each = level_bytes(self.network.code(projection.source).bits)
        self._count("buffer_byte", 2 * int(waiting @ neurons) * each)

    def _buffer_halo(self, projection: Projection) -> None:
        """Count a window's bytes at the target. A pixel is written as it comes, and read for each tap."""
        assert isinstance(projection.reach, Window)
        pixels = len(self.layout.shipment(projection).moves.tokens) + (projection.reach.table >= 0).sum()
        rows = pixels * self.population.steps * len(self.tokens)
        holders = self.tiling.slices if projection.enters_rows else 1
        levels = holders * self.network[projection.source.population].size
        self._count("buffer_byte", rows * levels * buffered_bytes(self.network.code(projection.source)))

    def _synapses(self, projection: Projection) -> Array:
        """Count the work of the layer's synapses. Returns the spikes fired for each row, by sender."""
        layout, code, when = self.layout, self.network.code(projection.source), self._arrival(projection)
        senders, dense = layout.senders(projection), self.network.fixed.get(self.name)
        if expected := self.work.expected:
            spikes = expected.by_sender(projection, senders)
            synops = expected.by_core(self.name, self.tiling, self.working)
        elif dense and self.name in self.network.clustered:
            spikes, synops = self._events(dense, senders), self._through_clusters(dense)
        elif dense:
            spikes, synops = tally(self.work.on(projection), code, senders, layout.fixed_synapses(dense))
        else:
            spikes, synops = self.attention.tally(self.work.on(projection), senders)
        if dense and layout.analog:
            reads = _only(self.awake, tile_reads(self.work.on(projection), code, layout.analog))
            self._tile_reads(reads, when, int(_only(self.awake, spikes).sum(dtype=np.int64)), layout.analog)
        else:
            on_cores = _only(self.awake, synops[..., : self.tiling.cores_of_copy])
            operations = self._operations(on_cores, code, when)
            self._count("index_byte", self._index_bits(spikes, operations) / 8)
        return spikes

    def _over_edges(self, projection: Edges) -> None:
        """Count a graph's synapses. Each node's levels are written as they come, as attention's values are.

        In a node's slot, each core reads its edges into that node, and the levels of their sources.
        """
        graph, tiling, code = projection.adjacency, self.tiling, self.network.code(projection.source)
        spikes = np.add.reduceat(self.work.nonzero(projection), tiling.edges[:-1], axis=1, dtype=np.int64)
        part, steps, passes = (
            tiling.part(np.arange(graph.nodes)),
            self.population.steps,
            len(spikes) // graph.nodes,
        )
        holds = part.repeat(steps)[:, np.newaxis] == np.arange(tiling.parts)
        writes = np.kron(np.diff(tiling.edges) * level_bytes(code.bits), np.tile(holds, (passes // steps, 1)))
        self._count("synapse_write", writes)
        self._job("synapse_write", self._arrival(projection), _in_one_tick(writes))
        synops = graph.sums_by_part(spikes, steps, part, tiling.parts)
        self._operations(synops.reshape(len(spikes), 1, -1), code, self._in_slot(self.timetable.window))
        self._count("index_byte", passes * tiling.slices * graph.packed_bytes)
        self._count("buffer_byte", passes * len(graph.weights) * self.population.size * buffered_bytes(code))

    def _through_clusters(self, dense: Dense) -> Array:
        """The operations, `[rows, ticks, cores]`, in the synapses of the clusters that are awake."""
        tiling, (edges, clusters, slices) = self.tiling, self.layout.pieces(self.name)
        fan_out = self.network.derived((dense, edges.tobytes()), lambda: dense.weights.fan_out_within(edges))
        woken, parts = self.work.clusters_awake(self.population), tiling.part(np.arange(fan_out.shape[1]))
        code, firsts = self.network.code(dense.source), np.flatnonzero(np.diff(slices, prepend=-1))
        synops = np.zeros((len(woken), code.ticks, tiling.slices, tiling.parts), np.int32)
        for row, levels in enumerate(self.work.on(dense)):
            spikes = (code.train(levels) != 0).astype(float)
            for part in range(tiling.parts):
                own = slice(*np.searchsorted(parts, [part, part + 1]))
                met = spikes[:, own] @ fan_out[:, own].T * woken[row, clusters]
                synops[row, ..., part] = np.add.reduceat(met, firsts, axis=1)
        return synops.reshape(len(woken), code.ticks, -1)

    def _operations(self, on_cores: Array, code: Code, when: When) -> int:
        """Count synaptic operations, `[rows, ticks, cores]`, for spikes of a code. Returns their sum."""
        operations = int(on_cores.sum(dtype=np.int64))
        passes, rows = self.layout.passes(code.bits) if code.kind == "graded" else (1, 0)
        self._count("synop", operations)
        self._count("payload_bit", operations * rows)
        self._job("synop", when, on_cores * passes)
        self._job("weight_byte", when, on_cores * self.layout.weight_bits[self.name] // 8)
        return operations

    def _spikes(self, projection: Projection, by_row: Array | None) -> None:
        """Send spikes to the layer's synapses. `by_row` is what `_synapses` gave, if it was called."""
        source, code = projection.source.population, self.network.code(projection.source)
        fanout, when, spikes = self._shipped(projection, by_row)
        total = int(spikes.sum(dtype=np.int64))
        if projection in self.network.spiking(source):
            self.totals[source, "spike"] += self.weight * self.work.fired(projection, total)
            fired = spikes if self.awake.all() else self._shipped(projection, by_row, as_if_awake=True)[2]
            self.jobs.append(TokenJobs(source, "spike", when, fired, fanout.sources[:, np.newaxis]))
        if codebook := self.layout.codebooks.get(projection):
            levels = self.layout.by_axon(projection, self.work.on(projection), self.timetable)
            bits = _only(self.awake, coded_bits(codebook, levels, self.layout.senders(projection)))
            self._count("decode", codebook.symbols * total * fanout.by_sender.shape[1])
            self.jobs.append(TokenJobs(self.name, "decode", when, spikes, fanout.by_sender, codebook.symbols))
        else:
            bits = self._plain(spikes, code.bits if code.kind == "graded" else 1)
        self._send("message", source, fanout, when, spikes, bits)

    def _index_bits(self, spikes: Array, synops: int) -> int:
        """The bits that spikes read to find the non-zero weights in their rows: a bitmap, or the zeros."""
        by_token = spikes.sum(axis=(1, 2), dtype=np.int64)
        met = (
            self.network.sums(self.name) * int(by_token @ self.working.sum(axis=1)) // self.tiling.block.heads
        )
        if (dense := self.network.fixed.get(self.name)) and dense.weights.has_bitmap:
            return met
        if self.work.expected:  # its counts are rounded apart, and their difference would be mostly that
            return (
                round(met * (1 - self.work.expected.density(self.name))) * self.layout.weight_bits[self.name]
            )
        return (met - synops) * self.layout.weight_bits[self.name]

    def _transfers(self) -> None:
        """Count the inputs and outputs. They go in order, with no address: a word each, or a spike's bit."""
        network, name, timetable = self.network, self.name, self.timetable
        neurons = self.working.sum(axis=1)
        for feed in (feed for feed in network.feeds if feed.target == name):
            self._transfer(neurons, timetable.window - 1, as_bits=feed.rounding == "spikes")
        for readout in (readout for readout in network.readouts if readout.source.population == name):
            is_read = ("step" in readout.axes) | (np.arange(1, len(neurons) + 1) % self.population.steps == 0)
            if self.work.chooses_token and readout is network.readout:
                self._choose_token(self.working * is_read[:, np.newaxis])
                self._transfer(1 * is_read, timetable.period - 1, as_bits=False)
            else:
                as_bits = isinstance(network.code(readout.source), Spike)
                self._transfer(
                    (neurons + cluster_words(network, name)) * is_read, timetable.period - 1, as_bits
                )

    def _choose_token(self, logits: Array) -> None:
        """Each slice compares its `logits`, which are `[tokens, slices]`, and sends its best to the first."""
        homes, tick = self.tiling.homes, self.timetable.period - 1
        self._count("program_add", logits)
        self._job("program_op", self._in_slot(tick), _in_one_tick(self._on_homes(logits)))
        if len(homes) > 1:
            events = _in_one_tick(1 * (logits[:, 1:] > 0))
            self._send_sums("reduction", homes[1:], 0 * homes[1:] + homes[0], tick, events)

    def _transfer(self, values: Array, tick: int, as_bits: bool) -> None:
        by_copy = self._by_copy((-(-values // WORD_BITS) if as_bits else values).reshape(-1, 1, 1))
        words = np.zeros((len(by_copy), 1, self.tiling.cores), np.int32)
        words[..., 0] = by_copy.sum(axis=2)  # all copies share the host's link
        self._count("transfer", words)
        self.jobs.append(TokenJobs(self.name, "transfer", self._in_slot(tick), words))

    def _tile_reads(self, reads: Array, when: When, spikes: int, analog: AnalogTiles) -> None:
        """Count the reads of each core's tile. With a DAC, a spike is first added to its row's register."""
        tiling, by_part = self.tiling, reads.sum(axis=(0, 1), dtype=np.int64)
        self._count("tile_read", by_part * tiling.slices)
        self._count("adc", by_part * self.population.size * self.network.sums(self.name))
        if analog.dac_bits.value > 1:
            rows = np.bincount(tiling.part(np.arange(tiling.block.fan_in)))
            self._count("dac", by_part * rows * tiling.slices)
            self._count("program_add", spikes * tiling.slices)
        self._job("tile_read", when, np.tile(reads, tiling.slices))

    def _accumulate(self, keys: OuterFactor, values: OuterFactor) -> None:
        """Count the making of Kᵀ V. Each non-zero product is added to a synapse, which is written back.

        A synapse takes a write for each of its bytes. All are cleared as a sample's first token comes.
        """
        when, work, rows = self._arrival(keys), self.work, self.timetable.carried(keys)
        self.weight = work.weight(rows)
        sizes = (self.network[factor.source.population].size for factor in (keys, values))
        synapses = self.attention.pairs_on_cores(*(np.ones((1, size)) for size in sizes))
        if work.expected:
            additions = whole(np.repeat(synapses * work.expected.pairs(self.name), rows.sum(), axis=0))
        else:
            additions = self.attention.pairs_on_cores(work.on(keys) != 0, work.on(values) != 0)
        is_first = self.timetable.places(self.network[keys.source.population]) == 0
        writes = (additions + np.outer(is_first, synapses)) * level_bytes(self.layout.weight_bits[self.name])
        self._operations(_in_one_tick(additions), self.network.code(keys.source), when)
        self._count("synapse_write", writes)
        self._job("synapse_write", when, _in_one_tick(writes))

    def _values(self, projection: Projection) -> None:
        """Send each neuron's level to its counterpart."""
        self._send_levels(projection, *self._shipped(projection))

    def _writes(self, projection: Write) -> None:
        """Send each channel of a key or value to the core that has its synapse for that token."""
        tiling, source = self.tiling, self.layout.tilings[projection.source.population]
        synapses = self.network.written[projection.target]
        by_head = np.arange(source.edges[-1]).reshape(synapses.heads // synapses.group, -1)
        channels = np.repeat(by_head, synapses.group, axis=0).ravel()
        by_token = self.timetable.places(self.network[projection.source.population])
        places, place = np.unique(by_token, return_inverse=True)
        cores = self.attention.synapse_cores(synapses, places)
        # Most tokens go the same way as the one before, so each way is routed once.
        changes = np.append(True, (cores[1:] != cores[:-1]).any(axis=1))
        ways, way = cores[changes], (np.cumsum(changes) - 1)[place]
        senders = self.layout.grouped(np.tile(source.home(channels), len(ways)), ways.ravel())
        by_way = senders.of_neuron.reshape(ways.shape)
        events = np.array([np.bincount(row, minlength=senders.number) for row in by_way])
        writes = np.array([np.bincount(row - tiling.first_core, minlength=tiling.cores) for row in ways])

        each = level_bytes(self.layout.weight_bits[self.name])
        when, comes = self._arrival(projection), self.work.arriving(projection)
        self._count("synapse_write", each * int(comes.sum()) * len(channels))
        self._job("synapse_write", when, _only(comes, each * writes[way, np.newaxis]))
        self._send_levels(projection, senders.fanout, when, _only(comes, events[way, np.newaxis]))

    def _partial_sums(self) -> None:
        tiling, helpers = self.tiling, self.tiling.parts - 1
        if helpers:
            homes, sums = np.repeat(tiling.homes, helpers), self.network.sums(self.name) * self.working
            events, tick = _in_one_tick(np.repeat(sums, helpers, axis=1)), self.timetable.window
            self._send_sums("partial_sum", homes + np.arange(len(homes)) % helpers + 1, homes, tick, events)
            self._count("program_add", events)
            self._job("program_op", self._in_slot(tick), _in_one_tick(self._on_homes(helpers * sums)))

    def _program(self) -> None:
        """Count the program's steps. A group's first core does the shared ones, and roots its reductions."""
        tiling, group = self.tiling, self.group
        groups_rooted = np.outer(self.awake, np.diff(-(-tiling.edges // group)))
        roots = tiling.home(tiling.edges[:-1] // group * group)
        leaves = roots != tiling.homes
        for phase, work in enumerate(self.population.program.work):
            tick = self.timetable.phase_tick(phase)
            per_neuron = work.per_neuron.copy()
            if self.population.bias and phase == 0:
                per_neuron["lookup"] += 1
            for unit in per_neuron | work.per_group:
                on_slices = self.working * per_neuron[unit] + groups_rooted * work.per_group[unit]
                self._count(f"program_{unit}", on_slices)
            on_slices = self.working * per_neuron.total() + groups_rooted * work.per_group.total()
            self._job("program_op", self._in_slot(tick), _in_one_tick(self._on_homes(on_slices)))
            if work.reductions and leaves.any():
                events = _in_one_tick((self.working[:, leaves] > 0) * work.reductions)
                ends = tiling.homes[leaves], roots[leaves]
                for delay, (start, end) in enumerate((ends, ends[::-1])):
                    self._send_sums("reduction", start, end, tick + delay, events)

    def _updates(self) -> None:
        """Count the neuron updates: one in each tick that a neuron listens or computes."""
        timetable, working = self.timetable, _in_one_tick(self._on_homes(self.working))
        self._count("neuron_update", timetable.updates(self.population, self.work.at_work(self.population)))
        self._count("state_byte", moved_state_bytes(self.population) * self.working.sum())
        listening = range(timetable.window - timetable.listening(self.population), timetable.window)
        for tick in (*listening, *map(timetable.phase_tick, range(len(self.population.program.work)))):
            self._job("neuron_update", self._in_slot(tick), working)


def _only(rows: Array, counts: Array) -> Array:
    """Keep `[rows, ticks, columns]` counts in the rows that are marked, and clear the others."""
    return counts if rows.all() else counts * rows[:, np.newaxis, np.newaxis]


def _in_one_tick(by_token: Array) -> Array:
    return by_token[:, np.newaxis]
