"""Counts what a striped pipeline does, a layer at a time, for each block of tokens and each row of cores.

Spikes are counted for each row. Neurons are dealt out evenly, so a row's work is taken to fall on its cores
in proportion to their neurons, and its spikes to come from all its routers alike.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neuro.cost.counting.activations import Activations, cluster_words
from neuro.cost.events import WORD_BITS
from neuro.cost.mapping.layout import SUM_BITS
from neuro.cost.mapping.pipeline.partition import level_bytes
from neuro.cost.mapping.pipeline.striped_layout import (
    StripedLayout,
    accumulated_bytes,
    buffered_bytes,
    share_kept,
    weight_bytes,
)
from neuro.cost.mapping.pipeline.text_memory import moved_state_bytes
from neuro.cost.tables import TableBytes
from neuro.cost.traffic import Stage, StripedLayer, StripedTraffic, Totals
from neuro.engine.pipeline.spikes import spikes_in_runs
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code, PowersOfTwo, Spike
from neuro.network.pipeline.parts import (
    Accumulated,
    Dense,
    Edges,
    OuterFactor,
    Population,
    Projection,
    Synaptic,
    Written,
)
from neuro.network.pipeline.readout import HostReadout
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import offsets, positions


def count_striped(layout: StripedLayout, work: Activations, texts: int = 1) -> StripedTraffic:
    """Count some work. With neither levels nor firing it is dense, so every activation meets every weight.

    Args:
        texts: So many decoding steps in a row are of different texts, and pass the layers together.
    """
    timetable, rounds = work.timetable, _Rounds(work.timetable, layout.chunk, texts)
    layers = (_BlockCounter(layout, p, work, rounds).traffic() for p in timetable.network.populations)
    table_reads = TableBytes.of(timetable.network).reads(timetable.lengths)
    return StripedTraffic(len(timetable.lengths), layers, table_reads)


class _Rounds:
    """The passes through the layers: one for each sample, `chunk` of a long one, or step of some `texts`."""

    def __init__(self, timetable: Timetable, chunk: int | None, texts: int) -> None:
        self.timetable, self.chunk, self.texts = timetable, chunk, texts
        self._chunks = -(-timetable.lengths // chunk) if chunk else np.ones(len(timetable.lengths), np.int64)
        self.number = int(self._chunks.sum()) // texts

    def of(self, population: Population) -> Array:
        """The round of each of a population's rows."""
        rows = population.rows(self.timetable.lengths)
        rounds = np.repeat(offsets(self._chunks), rows)
        if self.chunk:
            rounds += (self.timetable.places(population) - np.repeat(self.timetable.past, rows)) // self.chunk
        return np.asarray(rounds // self.texts)

    def total(self, projection: Projection, by_row: Array) -> Array:
        """Sum something over the rows that a projection carries in each round."""
        end = projection.source.population if projection.reach.streams else projection.target
        return np.bincount(self.of(self.timetable.network[end]), by_row, self.number)


class _Synapses(NamedTuple):
    """What a layer's inputs do, as `[blocks, rows of cores]`.

    Attributes:
        inputs: The activations that might have been sent.
        read_bits, index_bits: The weights that are read, and the bitmaps that say where they belong.
    """

    inputs: Array
    spikes: Array
    synops: Array
    read_bits: Array
    index_bits: Array


class _BlockCounter:
    """Counts the events of one population and of the projections into it.

    Attributes:
        in_turn: The layer is recurrent, so each time step is a block, which waits for the one before.
        by_round, blocks: The number of rows that it works on in each round, and the number of their blocks.
        order: The rows of levels, block by block. A sleeping layer's blocks gather the tokens that wake it.
        starts, tokens: The first token of each block, and how many it has. Each time step counts as a token.
        texts: The number of texts that each block has tokens of.
        neurons: The neurons that work on a token of each block, on average.
        in_column: Those of them in the busiest column of cores. Clusters are dealt out to the columns whole.
    """

    def __init__(
        self, layout: StripedLayout, population: Population, work: Activations, rounds: _Rounds
    ) -> None:
        self.layout, self.population, self.name, self.work = layout, population, population.name, work
        self.timetable, self.network, self.rounds = work.timetable, work.timetable.network, rounds
        self.order: Array | slice = slice(None)
        if self.name in self.network.wakes or self.name in self.network.rests:
            self.order = np.flatnonzero(work.awake(population))
        self.by_round = np.bincount(rounds.of(population)[self.order], minlength=rounds.number)
        self.blocks = -(-self.by_round // (size := layout.token_block * population.steps))
        self.starts = np.repeat(offsets(self.by_round), self.blocks) + size * positions(self.blocks)
        self.in_turn = self.name in self.network.recurrent and population.steps > 1
        if self.in_turn:
            self._split_by_step()
        self.tokens = np.diff(self.starts, append=self.by_round.sum())
        self.steps = 1 if self.in_turn else population.steps
        self.texts = self.tokens // self.steps if rounds.texts > 1 else np.ones_like(self.tokens)
        self.neurons = self._in_blocks(work.at_work(population)) / self.tokens
        self.in_column = np.ceil(self.neurons / layout.cores_in_row)
        if (wake := self.network.clustered.get(self.name)) and len(self.tokens):
            woken = self._in_blocks(work.clusters_awake(population) * np.diff(wake.edges(population.size)))
            self.in_column = _dealt_out(woken, layout.cores_in_row).max(axis=1) / self.tokens
        self.totals: Totals = defaultdict(float)

    def traffic(self) -> StripedLayer:
        network, projection = self.network, self.network.synapses(self.name)
        if not self.blocks.any():
            if projection and self.name in network.wakes:
                self._count_fired(projection, 0)
            return StripedLayer(self.name, self.totals, self.blocks, None, [])
        gathering, arriving = self._gathering(), [*self._broadcasts()]
        feeds = (feed for feed in network.feeds if feed.target == self.name)
        stages = [self._transfer(feed.rounding == "spikes", self.tokens) for feed in feeds]
        if edges := network.edges.get(self.name):
            arriving.append(self._over_edges(edges))
        elif projection:
            arriving.append(self._spikes(projection))
        stages += [_at_once(arriving)] if arriving else []
        stages += [self._partial_sums()] if projection and self.layout.rows > 1 else []
        stages += self._program()
        stages += [self._output(each) for each in network.readouts if each.source.population == self.name]
        return StripedLayer(self.name, self.totals, self.blocks, gathering, stages, self.in_turn)

    def _split_by_step(self) -> None:
        """Cut each block of tokens into one for each time step."""
        steps, rows = self.population.steps, np.diff(self.starts, append=self.by_round.sum())
        self.order = np.lexsort((positions(rows) % steps, np.repeat(self.starts, rows)))
        self.blocks, self.starts = steps * self.blocks, offsets(np.repeat(rows // steps, steps))

    def _in_blocks(self, by_token: Array) -> Array:
        dtype = np.result_type(by_token, np.int64) if by_token.ndim == 1 else np.int32
        return np.add.reduceat(by_token[self.order], self.starts, dtype=dtype)

    def _spikes_in_blocks(self, levels: Array, code: Code) -> Array:
        """Each input's spikes in each block, as `[blocks, inputs]`."""
        return spikes_in_runs(
            levels[self.order], code, np.stack([self.starts, self.starts + self.tokens], axis=1)
        )

    def _in_rows(self, by_input: Array) -> Array:
        """Sum a last axis of inputs over those that each row of cores has."""
        return _dealt_out(by_input, self.layout.rows)

    def _evenly(self, by_block: Array) -> Array:
        return np.repeat(by_block[:, np.newaxis] / self.layout.rows, self.layout.rows, axis=1)

    def _count(self, event: str, number: float | Array) -> None:
        self.totals[self.name, event] += float(np.sum(number, dtype=float))

    def _busiest_updates(self) -> Array:
        """The updates that the core with the most of the layer's neurons makes, in each block."""
        if self.name in self.network.clustered:
            return np.asarray(self.tokens * np.ceil(self.in_column / self.layout.rows))
        together = self.layout.together(self.name)
        return np.asarray(self.tokens * together * np.ceil(self.neurons / together / self.layout.cores))

    def _gathering(self) -> Stage | None:
        """Count what is done in each round before its first block: filling synapses, and pooling."""
        network, layout = self.network, self.layout
        stage = self._accumulating() if self.name in network.accumulated else Stage({})
        for projection in (p for p in network.into(self.name) if self.timetable.carried(p).any()):
            values, each = self._carried(projection), buffered_bytes(network.code(projection.source))
            self._count("buffer_byte", values * each)
            if projection is network.writes.get(self.name):
                width = layout.stored_bits[self.name]
                bits, writes = values * width, values * network.written[self.name].group * level_bytes(width)
                streamed = bits / 8 * layout.streamed[self.name]
                self._count("synapse_write", writes)
                self._count("dram_byte", streamed)
                jobs = {"synapse_write": np.ceil(writes / layout.cores), "dram_byte": streamed / layout.chips}
                stage = self._along_rows(stage.jobs | jobs, self._evenly(bits), layout.cores_in_row)
            elif not isinstance(projection, Synaptic | OuterFactor) and self._pools(projection):
                self._count("program_add", values)
                stage.jobs["program_op"] = stage.jobs.get("program_op", 0) + np.ceil(values / layout.cores)
        return stage if stage.jobs else None

    def _accumulating(self) -> Stage:
        """Count the making of Kᵀ V. Keys go along rows and values along columns, zero or not.

        Each block of tokens reads all of Kᵀ V once, adds its products to it, and writes it back.
        """
        network, layout, projection = self.network, self.layout, self.network.accumulated[self.name]
        keys, values = network.factors(self.name)
        rows, code = self.rounds.total(keys, self.work.arriving(keys)), network.code(keys.source)
        additions = rows * network.fan_in(self.name) * self.population.size
        if self.work.levels:
            by_row = projection.additions(self.work.on(keys), self.work.on(values))
            additions = self.rounds.total(keys, by_row)
        elif self.work.expected:
            additions = additions * self.work.expected.pairs(self.name)
        blocks = -(-rows // (self.population.steps * (layout.token_block if self.rounds.texts == 1 else 1)))
        moved = blocks * accumulated_bytes(network, self.name)
        passes, adders = layout.passes(code.bits) if code.kind == "graded" else (1, 0)
        words = np.ceil(self._carried(values) * network.code(values.source).bits / WORD_BITS)
        self._count("synop", additions)
        self._count("payload_bit", additions * adders)
        self._count("weight_byte", moved)
        self._count("synapse_write", moved)
        self._count("message", words * (layout.rows - 1))
        busy = layout.rows * min(self.population.size, layout.cores_in_row)
        jobs = {
            "synop": passes * additions / busy,
            "weight_byte": moved / busy,
            "synapse_write": moved / busy,
        }
        stage = self._along_rows(jobs, self._evenly(self._carried(keys) * code.bits), busy // layout.rows)
        return stage._replace(sums=words / layout.columns) if layout.rows > 1 else stage

    def _carried(self, projection: Projection) -> Array:
        """The levels that a projection reads in each round. Scores outside a query's band do not exist."""
        source, arriving = self.network[projection.source.population], self.work.arriving(projection)
        if source.per_token:
            scores = self.timetable.fired_into(projection, self.timetable.in_use(source))
            return self.rounds.total(projection, scores * arriving)
        levels = projection.reach.taps * self.network.neurons_sent(projection)
        return self.rounds.total(projection, levels * arriving)

    def _broadcasts(self) -> Iterator[Stage]:
        """Send the levels that are picked on other cores, a word each: along a column, then along rows."""
        layout = self.layout
        for projection in self.network.into(self.name):
            if (broadcast := layout.broadcast(projection)).deliveries:
                tokens = self._in_blocks(self.work.arriving(projection))
                self._count("message", tokens * broadcast.deliveries)
                yield Stage(
                    {"receive": tokens * np.ceil(broadcast.deliveries / layout.cores)},
                    spikes=self._evenly(tokens * broadcast.rows),
                    sums=tokens * broadcast.levels / layout.columns if layout.rows > 1 else None,
                )

    def _count_fired(self, projection: Synaptic, sent: int) -> None:
        source = projection.source.population
        if (self.work.levels or self.work.expected) and projection in self.network.spiking(source):
            self.totals[source, "spike"] += self.work.fired(projection, sent)

    @staticmethod
    def _pools(projection: Projection) -> bool:
        return projection.reach.streams or projection.reach.resends

    def _along_rows(self, jobs: dict[str, Array], bits: Array, receivers: Array | int) -> Stage:
        """Pack `[blocks, rows]` bits into whole words, and send those to some cores of each row."""
        words = np.ceil(bits.round(6) / WORD_BITS)  # a row's even share of the bits is not exact in float
        self._count("message", words.sum(axis=1) * receivers)
        return Stage(jobs | {"receive": words.max(axis=1)}, spikes=words)

    def _spikes(self, projection: Synaptic) -> Stage:
        layout, network, code = self.layout, self.network, self.network.code(projection.source)
        dense = network.fixed.get(self.name)
        inputs, spikes, synops, read, index = self._through(projection)
        receivers, streamed = np.minimum(self.neurons, layout.cores_in_row), self._streamed_bytes(dense)
        passes, adders = layout.passes(code.bits) if code.kind == "graded" else (1, _shifter_rows(code))
        self._count("synop", synops.sum().round())
        self._count("payload_bit", synops.sum().round() * adders)
        self._count("weight_byte", read / 8)
        self._count("index_byte", index / 8)
        self._count("dram_byte", streamed)
        self._count("buffer_byte", streamed)
        bits = spikes * (code.bits if code.kind == "graded" else code.bits > 1)
        if self.work.levels or self.work.expected:
            places = inputs * code.ticks
            bits += np.minimum(places, spikes * np.ceil(np.log2(np.maximum(places, 2))))
            self._count("program_add", spikes.sum(axis=1) * receivers)
        self._count_fired(projection, round(spikes.sum()))
        blocks = self.blocks[self.blocks > 0]
        share = self.in_column / self.neurons
        jobs = {
            "synop": share * passes * synops.max(axis=1),
            "weight_byte": share * (read + index).max(axis=1) / 8,
            "spike": spikes.max(axis=1) / layout.cores_in_row,
            "dram_byte": np.repeat(streamed / blocks / layout.chips, blocks),
        }
        return self._along_rows(jobs, bits, receivers)

    def _over_edges(self, projection: Edges) -> Stage:
        """Count a graph's synapses. Its nodes are dealt out to the rows, whose cores hold their levels.

        For a block of nodes, each row reads its edges into them, and sends those along itself. Its cores then
        read the levels of each edge's source.
        """
        graph, layout, code = projection.adjacency, self.layout, self.network.code(projection.source)
        spikes, size = self.work.nonzero(projection).sum(axis=1), self.population.size
        counts, row = np.stack([np.ones_like(spikes), spikes], axis=1), np.arange(graph.nodes) % layout.rows
        by_row = graph.sums_by_part(counts, self.population.steps, row, layout.rows)
        edges, synops = self._in_blocks(by_row[:, 0]), self._in_blocks(by_row[:, 1])
        passes, adders = layout.passes(code.bits) if code.kind == "graded" else (1, 0)
        table, levels = edges * graph.edge_bits / 8, edges * size * buffered_bytes(code)
        streamed = table.sum(axis=1) * layout.streamed[self.name]
        dealt = np.ceil(self.tokens * size * code.bits / WORD_BITS) * (layout.rows > 1)
        self._count_fired(projection, int(spikes.sum()))
        self._count("synop", synops)
        self._count("payload_bit", synops * adders)
        self._count("index_byte", table)
        self._count("buffer_byte", levels.sum(axis=1) + streamed)
        self._count("dram_byte", streamed)
        self._count("message", dealt)
        self._count("synapse_write", writes := self.tokens * size * level_bytes(code.bits))
        share = self.in_column / self.neurons
        jobs = {
            "synop": share * passes * synops.max(axis=1),
            "weight_byte": (share[:, np.newaxis] * levels + table / layout.cores_in_row).max(axis=1),
            "synapse_write": np.ceil(writes / layout.cores),
            "dram_byte": streamed / layout.chips,
        }
        stage = self._along_rows(jobs, 8 * table, np.minimum(self.neurons, layout.cores_in_row))
        return stage._replace(sums=dealt / layout.columns) if layout.rows > 1 else stage

    def _streamed_bytes(self, dense: Dense | None) -> Array:
        """What each round with work reads from DRAM. That is fetched ahead, whatever the spikes will be."""
        bits, share = self.layout.stored_bits[self.name], self.layout.streamed[self.name]
        starts = offsets(self.by_round)[self.blocks > 0]
        if dense:
            return np.full(len(starts), share * weight_bytes(dense.weights, bits))
        if not share:
            return np.zeros(len(starts))
        width = self.network[self.network.writer(self.name).population].size * self.population.steps
        return np.asarray(share * self._keys_read(starts) * width * bits / 8)

    def _keys_read(self, starts: Array) -> Array:
        """The keys that any query reads, for each run of queries from one of `starts` to the next."""
        first, stop = (edge[self.order] for edge in self.timetable.keys(self.population))
        if self.rounds.texts > 1:  # each has keys of its own
            return np.asarray(np.add.reduceat(stop - first, starts) // self.population.steps)
        return np.asarray(np.maximum.reduceat(stop, starts) - np.minimum.reduceat(first, starts))

    def _through(self, projection: Synaptic) -> _Synapses:
        match projection:
            case Dense() if self.name in self.network.clustered:
                return self._clusters(projection)
            case Dense():
                return self._fixed(projection)
            case Written():
                return self._written(projection)
        return self._accumulated(self.network.accumulated[self.name])

    def _accumulated(self, projection: Accumulated) -> _Synapses:
        """All of Kᵀ V is read once for each block and text. Every row of cores is taken to do alike."""
        inputs = np.full(self.by_round.sum(), self.network[projection.source.population].size)
        spikes, synops = inputs, inputs * self.population.size // projection.heads
        if self.work.levels:
            sent = self.network.code(projection.source).spikes(self.work.on(projection))
            spikes = sent.sum(axis=1)
            for rows, synapses in self.work.accumulated(self.name):
                met = np.count_nonzero(synapses, axis=2).reshape(self.population.steps, -1)
                synops[rows] = np.einsum("tsi,si->ts", sent[rows].reshape(-1, *met.shape), met).ravel()
        elif expected := self.work.expected:
            spikes, synops = expected.spikes(projection), expected.synops(self.name)
        read = self.texts * 8 * accumulated_bytes(self.network, self.name)
        counts = (*map(self._in_blocks, (inputs, spikes, synops)), read, 0 * read)
        return _Synapses(*map(self._evenly, counts))

    def _fixed(self, projection: Dense) -> _Synapses:
        """A row of weights is read once for each block in which its input fires."""
        weights, code = projection.weights, self.network.code(projection.source)
        bits, tokens = self.layout.stored_bits[self.name], self.tokens[:, np.newaxis]
        has_bitmap = weight_bytes(weights, bits) < weights.size * bits / 8
        inputs, fan_out = self._in_rows(np.array([np.ones(weights.shape[1]), weights.fan_out]))
        if self.work.levels:
            fired = self._spikes_in_blocks(self.work.on(projection), code)
            spikes, synops = self._in_rows(fired), self._in_rows(fired * weights.fan_out)
            in_full = self._in_rows(fired > 0) * weights.shape[0]
            read = self._in_rows((fired > 0) * weights.fan_out) if has_bitmap else in_full
        else:
            rate = active = 1.0
            if expected := self.work.expected:
                firing, presence = expected.firing(projection.source), expected.presence(projection)
                presence *= self.work.arriving(projection)[self.order].mean()
                rate, active = presence * firing.rate, presence * firing.active
            spikes, synops, is_read = (
                tokens * rate * inputs,
                tokens * rate * fan_out,
                1 - (1 - active) ** tokens,
            )
            in_full = is_read * inputs * weights.shape[0]
            read = is_read * fan_out if has_bitmap else in_full
        return _Synapses(tokens * inputs, spikes, synops, read * bits, in_full * has_bitmap)

    def _clusters(self, projection: Dense) -> _Synapses:
        """A cluster's part of a row of weights is read once for a block, if a token fires and wakes it."""
        weights, bits = projection.weights, self.layout.stored_bits[self.name]
        fan_out, woken = self.network.cluster_fan_out(self.name), self.work.clusters_awake(self.population)
        sizes = np.diff(self.network.clustered[self.name].edges(self.population.size))
        fired = np.ones((len(woken), weights.shape[1]))
        if self.work.levels:
            fired = self.network.code(projection.source).spikes(self.work.on(projection)).astype(float)
        fired, woken, counts = fired[self.order], woken[self.order], []
        for start, stop in pairwise([*self.starts, len(fired)]):
            met = woken[start:stop].T @ fired[start:stop]
            by_input = (
                fired[start:stop].sum(axis=0),
                (met * fan_out).sum(axis=0),
                fan_out.sum(axis=0, where=met > 0),
            )
            counts.append(self._in_rows(np.array([*by_input, sizes @ (met > 0)])))
        spikes, synops, nonzero, in_full = np.stack(counts, axis=1)
        inputs = self.tokens[:, np.newaxis] * self._in_rows(np.ones((1, weights.shape[1])))
        has_bitmap = weight_bytes(weights, bits) < weights.size * bits / 8
        return _Synapses(
            inputs, spikes, synops, (nonzero if has_bitmap else in_full) * bits, in_full * has_bitmap
        )

    def _written(self, projection: Written) -> _Synapses:
        """Keys or values are read once for a block. Every row of cores is taken to do alike."""
        first, stop = self.timetable.keys(self.population)
        width = self.network[self.network.writer(self.name).population].size * projection.group
        inputs = 0 * stop + width if projection.holds == "keys" else projection.heads * (stop - first)
        spikes, synops = inputs, width * (stop - first)
        read = self._keys_read(self.starts) * width * self.population.steps
        if self.work.levels:
            sent = self.network.code(projection.source).spikes(self.work.on(projection))
            spikes, synops = sent.sum(axis=1), np.empty_like(synops)
            read = read if self.network.band(self.name).block else self._rows_read(projection, sent, width)
            for tokens, met in self._synapses_met(projection, first, stop):
                by_head = sent[tokens].reshape(len(met), projection.heads, -1)[..., : met.shape[2]]
                synops[tokens] = np.einsum("thi,thi->t", by_head, met, dtype=np.int64)
        elif expected := self.work.expected:
            spikes, synops = expected.spikes(projection), expected.synops(self.name)
        bits = read * self.layout.stored_bits[self.name]
        counts = (*map(self._in_blocks, (inputs, spikes, synops)), bits, 0 * bits)
        return _Synapses(*map(self._evenly, counts))

    def _rows_read(self, projection: Written, sent: Array, width: int) -> Array:
        """The synapses that each block reads: the row of each input that fires in it, for each text apart.

        A query's channel has a row with a synapse for each key, and a probability has one value of one head.
        """
        steps, is_apart = self.population.steps, self.rounds.texts > 1
        fired = (sent[self.order] > 0).reshape(-1, steps * sent.shape[1])
        starts = np.arange(len(fired)) * steps if is_apart else self.starts
        rows = np.count_nonzero(np.logical_or.reduceat(fired, starts // steps), axis=1)
        read = rows * (self._keys_read(starts) if projection.holds == "keys" else width // projection.heads)
        return np.asarray(np.add.reduceat(read, self.starts // steps) if is_apart else read)

    def _synapses_met(self, projection: Written, first: Array, stop: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the queries of each block and step, and the `[queries, heads, inputs]` synapses met."""
        steps, by_sample = self.population.steps, list(self.work.written(projection))
        for sample, rows, origin in self.timetable.blocks(self.population):
            written = by_sample[sample][origin * steps : stop[rows.stop - 1] * steps]
            for step in range(steps):
                tokens = slice(rows.start + step, rows.stop, steps)
                nonzero = projection.synapses(written[step::steps] != 0)
                if projection.holds == "values":
                    met = nonzero.sum(axis=2)  # a probability outside the band is zero, and meets none
                    yield tokens, np.broadcast_to(met, (len(stop[tokens]), *met.shape))
                else:
                    before = np.insert(np.cumsum(nonzero.T, axis=0, dtype=np.int32), 0, 0, axis=0)
                    yield (
                        tokens,
                        (before[stop[tokens] - origin] - before[first[tokens] - origin]).swapaxes(1, 2),
                    )

    def _partial_sums(self) -> Stage:
        """Each row passes a neuron's sum on towards its home, as a word, after adding its own part."""
        layout, each = self.layout, self.tokens * self.network.sums(self.name)
        sums = each * self.neurons
        self._count("partial_sum", sums * (layout.rows - 1))
        self._count("program_add", sums * (layout.rows - 1))
        on_core = each * self.in_column
        return Stage(dict.fromkeys(("program_op", "send", "receive"), on_core), sums=sums / layout.columns)

    def _program(self) -> Iterator[Stage]:
        """Yield a stage for each phase of the program, with the reductions that end it."""
        population, cores = self.population, self.layout.cores
        updates, groups = self.tokens * self.neurons, self.tokens * population.groups
        self._count("neuron_update", updates)
        self._count("state_byte", self.texts * self.steps * self.neurons * moved_state_bytes(population))
        for signal in {p.source: None for p in self.network.out_of(self.name)}:
            kept = updates * share_kept(self.network, signal)
            self._count("buffer_byte", kept * buffered_bytes(self.network.code(signal)))
        apart = groups * (self.layout.together(self.name) == 1)  # the groups that lie on several cores
        for phase, work in enumerate(population.program.work):
            per_neuron = work.per_neuron.copy()
            per_neuron["lookup"] += bool(population.bias) and phase == 0
            for unit in per_neuron | work.per_group:
                self._count(f"program_{unit}", updates * per_neuron[unit] + groups * work.per_group[unit])
            steps = (
                self._busiest_updates() * per_neuron.total()
                + np.ceil(groups / cores) * work.per_group.total()
            )
            jobs = dict.fromkeys(("neuron", "neuron_update"), self._busiest_updates()) if phase == 0 else {}
            members = self.neurons / population.groups
            yield self._reducing(jobs | {"program_op": steps}, apart * work.reductions, members)

    def _reducing(self, jobs: dict[str, Array], reductions: Array, members: Array) -> Stage:
        """Combine the values of groups of `members` neurons along rows and columns, and hand them back."""
        sharing = np.minimum(members, self.layout.cores)
        self._count("reduction", 2 * reductions * (sharing - 1))
        on_links = reductions * (sharing > 1) * sharing / self.layout.cores * SUM_BITS / WORD_BITS
        return Stage(jobs, reductions=on_links if reductions.any() else None)

    def _transfer(self, as_bits: bool, tokens: Array) -> Stage:
        """Move the values of so many tokens of each block to or from the host."""
        words = tokens * (
            np.ceil(self.neurons / (WORD_BITS if as_bits else 1)) + cluster_words(self.network, self.name)
        )
        self._count("transfer", words)
        return Stage({"transfer": words})

    def _output(self, readout: HostReadout) -> Stage:
        is_last = (
            np.arange(1, self.population.rows(self.timetable.lengths).sum() + 1) % self.population.steps == 0
        )
        answers = self.tokens if "step" in readout.axes else self._in_blocks(is_last)
        if not self.work.chooses_token or readout is not self.network.readout:
            return self._transfer(isinstance(self.network.code(readout.source), Spike), answers)
        self._count("program_add", answers * self.neurons)
        self._count("transfer", answers)
        return self._reducing(
            {"program_op": self._busiest_updates() * answers / self.tokens, "transfer": answers},
            answers,
            self.neurons,
        )


def _dealt_out(counts: Array, hands: int) -> Array:
    """Sum the columns of `counts` that each of so many hands gets, when they are dealt out in turn."""
    whole = counts.shape[1] // hands * hands
    sums = counts[:, :whole].reshape(len(counts), -1, hands).sum(axis=1, dtype=float)
    sums[:, : counts.shape[1] - whole] += counts[:, whole:]
    return np.asarray(sums)


def _at_once(stages: list[Stage]) -> Stage:
    """One stage with the loads of all these."""
    jobs: dict[str, Array] = {}
    for kind, load in (job for stage in stages for job in stage.jobs.items()):
        jobs[kind] = jobs.get(kind, 0) + load
    on_links = (
        [x for x in loads if x is not None] for loads in zip(*(stage[1:] for stage in stages), strict=True)
    )
    return Stage(jobs, *(np.sum(loads, axis=0) if loads else None for loads in on_links))


def _shifter_rows(code: Code) -> float:
    """What shifting a weight by a spike's power of two costs, in rows of a multiplier.

    All of a window's ticks share a read of the weight, so the sum cannot be doubled between them. We assume
    that each stage of a shifter costs half a row.
    """
    return (code.ticks - 1).bit_length() / 2 if isinstance(code, PowersOfTwo) else 0
