"""Sums through the synapses that a sample fills itself: written keys and values, and the causal Kᵀ V."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from neuro.engine.pipeline.bits import BitPanels
from neuro.engine.pipeline.memory import TextMemory
from neuro.engine.pipeline.packing import PANEL
from neuro.engine.pipeline.synapses import Panels, WidePanels
from neuro.engine.run import Levels, sample_rows
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import SYNAPSE
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import offsets

_ROWS_TOGETHER = 384  # of short samples, which take one call of a kernel


class KeysRead(NamedTuple):
    """The keys or values that some queries read, which are those of a head's scores `first` to `stop`.

    Attributes:
        held: The keys or values in panels, or their levels as `[tokens, width]`.
        tokens: For levels, those that each sample reads, as `[samples, stop - first]`.
        samples: For levels, each sample's first query, and then the number of queries.
    """

    held: Array | Panels | WidePanels
    first: int
    stop: int
    tokens: Array | None = None
    samples: Array | None = None


class _Reading(NamedTuple):
    """Rows of one sample's queries, whose scores `first` to `stop` are of the tokens from `token` on."""

    rows: slice
    first: int
    stop: int
    token: int


class WrittenSynapses:
    """One population's keys or values. Queries meet only those that they read, so work follows the band."""

    def __init__(self, network: Pipeline, name: str) -> None:
        self.population, self.projection = network[name], network.written[name].over(network.steps)
        self.writer, self.band, self.tokens = network.writer(name), network.band(name), network.keys(name)
        self.head_size = self.population.size // network.written[name].heads
        self.room = network.room(self.tokens)
        self.forgets = bool(self.band.block) or self.band.span(self.room - 1, self.room)[0] > 0
        self.in_bits = all(
            network.code(signal).limit == 1 for signal in (self.projection.source, self.writer)
        )
        is_wide = network.code(self.writer).bits > SYNAPSE.bits
        self.kept_as: type[Panels | WidePanels] = WidePanels if is_wide else Panels

    def blocks(
        self,
        timetable: Timetable,
        levels: Levels,
        memory: TextMemory | None,
        cut: Callable[[slice], Iterable[slice]],
    ) -> Iterator[tuple[slice, KeysRead]]:
        """Yield the rows of queries, in the pieces that `cut` makes of them, each with what it reads."""
        name, new = self.population.name, self.tokens.span(timetable.lengths)
        past = int(self.tokens.given(timetable.past)[0])
        if memory and not self.forgets:
            if new[0]:
                self._append(memory, levels[self.writer].reshape(new[0], -1), past)
            stop = timetable.keys(self.population)[1]
            for rows in cut(slice(0, len(stop))):
                yield rows, KeysRead(memory.written[name], 0, int(stop[rows][-1]))
            return
        written, starts = levels[self.writer].reshape(new.sum(), -1), offsets(new)
        if memory:
            recent, end = memory.recent.get(name, written[:0]), past + new[0]
            written, starts = np.concatenate([recent, written]), starts + len(recent) - past
            memory.recent[name] = written[starts[0] + self.band.span(end, end + 1)[0] :].copy()
        kind = "readings", self.population.tokens, self.tokens, self.band, self.in_bits, int(starts[0])
        for rows, read in timetable.derived(kind, lambda: self._readings(timetable, starts, cut)):
            yield rows, read._replace(held=written)

    def _readings(
        self, timetable: Timetable, starts: Array, cut: Callable[[slice], Iterable[slice]]
    ) -> list[tuple[slice, KeysRead]]:
        """The pieces of queries, in which short samples go together. As yet they hold no keys."""
        (first, stop), pieces = timetable.keys(self.population), list[list[_Reading]]()
        for sample, queries, origin in timetable.blocks(self.population):
            for rows in cut(queries):
                low, high = int(first[rows.start]), int(stop[rows.stop - 1])
                reading = _Reading(rows, low - origin, high - origin, int(starts[sample]) + low)
                if not (pieces and rows == queries and self._can_join(pieces[-1][0], reading)):
                    pieces.append([])
                pieces[-1].append(reading)
        return [self._joined(piece) for piece in pieces]

    def _can_join(self, leader: _Reading, reading: _Reading) -> bool:
        """Whether a whole sample can join a piece, in which all get the room of the one with most keys."""
        is_short = (
            reading.rows.stop - leader.rows.start <= _ROWS_TOGETHER
            and max(leader.stop, reading.stop) <= PANEL
        )
        return is_short and leader.first == reading.first == 0 and not self.in_bits

    def _joined(self, piece: list[_Reading]) -> tuple[slice, KeysRead]:
        """Join readings. A sample with fewer keys than the others repeats its last, which is never used."""
        rows, first = slice(piece[0].rows.start, piece[-1].rows.stop), piece[0].first
        counts, firsts = np.array([(each.stop - first, each.token) for each in piece]).T[..., np.newaxis]
        tokens = firsts + np.minimum(np.arange(counts.max()), counts - 1)
        samples = (
            np.array([*(each.rows.start for each in piece), rows.stop]) - rows.start
        ) // self.population.steps
        return rows, KeysRead(np.empty(0), first, first + int(counts.max()), tokens, samples)

    def _append(self, memory: TextMemory, written: Array, past: int) -> None:
        synapses, name = self.projection.distinct(written), self.population.name
        (heads, inputs, neurons), holds_keys = synapses.shape, self.projection.holds == "keys"
        if name not in memory.written:
            shape = (inputs, self.room) if holds_keys else (self.room, neurons)
            memory.written[name] = self.kept_as.empty(heads, *shape)
        memory.written[name].write(synapses, *((0, past) if holds_keys else (past, 0)))

    def sums(self, levels: Array, read: KeysRead) -> Array:
        """The sums of some rows of levels. The scores of keys that are not read may hold anything."""
        held, first, stop, tokens, samples = read
        by_head = levels.reshape(len(levels) // self.population.steps, self.projection.heads, -1)
        holds_keys = self.projection.holds == "keys"
        sent, neurons = (by_head, stop - first) if holds_keys else (by_head[..., first:stop], self.head_size)
        if not isinstance(held, np.ndarray):
            sums = held.padded_currents(sent, neurons)
        elif self.in_bits:
            sums = BitPanels.pack(self.projection.distinct(held[tokens])[0]).padded_currents(sent, neurons)
        else:
            sums = self.kept_as.pack(self.projection.distinct(held[tokens])).padded_currents(
                sent, neurons, samples
            )
        if not holds_keys:
            return np.ascontiguousarray(sums[..., :neurons])
        if not first:
            return sums
        in_place = np.empty((*sums.shape[:2], stop), sums.dtype)
        in_place[..., first:] = sums[..., : stop - first]
        return in_place


def through_running_sum(
    name: str, timetable: Timetable, levels: Levels, memory: TextMemory | None = None
) -> tuple[Array, Array]:
    """Pass a population's queries through its causal Kᵀ V.

    Returns the sums, `[rows, neurons]`, and the non-zero synapses that each input met, `[rows, inputs]`.
    """
    network, projection = timetable.network, timetable.network.running_sums[name]
    heads, tokens = network.steps * projection.heads, network[name].tokens
    sent = timetable.on(projection, levels[projection.source])
    queries, keys, values = (
        np.ascontiguousarray(x, np.int32).reshape(len(x) // network.steps, heads, -1)
        for x in (sent, *(levels[factor.source] for factor in network.factors(name)))
    )
    sums, fan_out = np.zeros((len(queries), *values.shape[1:]), np.int64), np.empty_like(queries)
    asking, adding = (sample_rows(axis.count(timetable.lengths)) for axis in (tokens, tokens.whole))
    for rows, added, skipped in zip(asking, adding, tokens.start(timetable.lengths), strict=True):
        synapses = np.zeros((*keys.shape[1:], values.shape[2]), np.int64)
        if memory:
            synapses = memory.sums.setdefault(name, synapses)
        _add_and_pass(keys[added], values[added], synapses, queries[rows], skipped, sums[rows], fan_out[rows])
    return sums.reshape(len(sent), -1), fan_out.reshape(sent.shape)


@kernel
def _add_and_pass(
    keys: Array, values: Array, synapses: Array, queries: Array, skipped: int, sums: Array, fan_out: Array
) -> None:
    """Add each token's key times its value to the synapses. The first `skipped` tokens have no query."""
    tokens, heads, inputs = keys.shape
    for head in range(heads):
        for token in range(tokens):
            value, row = values[token, head], token - skipped
            for axon in range(inputs):
                weights, key = synapses[head, axon], np.int64(keys[token, head, axon])
                for neuron in range(len(weights)):
                    weights[neuron] += key * value[neuron]
                if 0 <= row < len(queries):
                    total, level, nonzero = sums[row, head], queries[row, head, axon], 0
                    for neuron in range(len(weights)):
                        total[neuron] += level * weights[neuron]
                        nonzero += weights[neuron] != 0
                    fan_out[row, head, axon] = nonzero
