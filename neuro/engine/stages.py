"""The stage-by-stage schedule: all tokens of a batch pass through one population at a time.

It gives the same levels, spikes and counts as `reference`, which the tests hold it to.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from neuro.engine.compiler import compile_program
from neuro.engine.run import (
    Activity,
    Counts,
    Run,
    dense_macs,
    expand_spikes,
    first_projection,
    levels_on,
    sample_rows,
)
from neuro.engine.synapses import TILE_TOKENS, Panels, spikes_per_neuron
from neuro.engine.threads import parallel_map
from neuro.network.arrays import Array
from neuro.network.host import Tokens, offsets
from neuro.network.network import Network
from neuro.network.parts import Dense, Pooled, Population, Projection, Signal, Synaptic, Write, Written
from neuro.network.timetable import Timetable

_BLOCK_TOKENS = 96  # a block's sums are still in cache when its program reads them


def simulate(network: Network, tokens: Tokens, record: Collection[str], threads: int) -> Run:
    lengths = tokens.lengths
    timetable = Timetable(network, lengths)
    levels: dict[Signal, Array] = {}
    layers: dict[str, Counts] = {}
    with parallel_map(threads) as spread:
        for population in network.populations:
            stage = _Stage(network, population, tokens, levels)
            synops, spikes, saturations = map(
                sum, zip(*spread(stage.run, stage.blocks(threads)), strict=True)
            )
            levels |= stage.outputs
            macs, updates = dense_macs(network, population.name, lengths), timetable.updates(population)
            layers[population.name] = Counts(macs, synops, spikes, int(updates.sum()), saturations)
    recorded = {
        name: expand_spikes(network, projection, levels, lengths)
        for name in record
        if (projection := first_projection(network, name))
    }
    output = network.readout.output(levels[network.readout.source], tokens)
    return Run(
        network, output, Activity.of(layers, len(lengths), int(lengths.sum())), lengths, levels, recorded
    )


class _Block(NamedTuple):
    """Rows that pass through the same synapses. `written` is the rows of their keys or values."""

    rows: slice
    written: slice | None = None


class _Stage:
    """One population's work on a batch. Its blocks touch separate rows, so they can run side by side."""

    def __init__(
        self, network: Network, population: Population, tokens: Tokens, levels: dict[Signal, Array]
    ) -> None:
        self.network, self.population, self.levels = network, population, levels
        self.lengths = tokens.lengths
        self.tokens = population.tokens(self.lengths)
        self.row_lengths = np.repeat(self.lengths, self.tokens)
        self.kernel = compile_program(population.program)
        self.parameters = population.parameters.reshape(
            -1, population.groups, population.size // population.groups
        )
        self.constants = np.array(population.constants, np.int64)

        self.inputs: list[tuple[Projection | None, Array]] = []
        for feed in network.feeds:
            if feed.target == population.name:
                fed = feed.levels(tokens)
                self.inputs.append((None, fed[offsets(self.lengths)] if population.once else fed))
        self.inputs += [(p, self._sent(p)) for p in network.into(population.name) if not isinstance(p, Write)]
        self.synapses = network.synapses(population.name)
        if isinstance(dense := self.synapses, Dense):
            self.panels = network.derived(dense, lambda: Panels.pack(dense.weights.T[np.newaxis]))

        shape = len(self.row_lengths), int(population.in_use(self.lengths).max())
        self.outputs = {
            Signal(population.name, index): np.zeros(shape, np.int16 if code.bits <= 16 else np.int32)
            for index, code in enumerate(population.outputs)
        }
        self.spiking = self._spiking_rows()

    def _sent(self, projection: Projection) -> Array:
        sent = levels_on(self.network, projection, self.levels, self.lengths)
        if isinstance(projection, Pooled):
            return np.add.reduceat(sent, offsets(self.lengths), dtype=np.int64)
        return sent

    def _spiking_rows(self) -> dict[Signal, Array | None]:
        """The outputs that are sent as spikes, each with a mask if only first tokens are."""
        first_tokens = np.zeros(len(self.row_lengths), bool)
        first_tokens[offsets(self.tokens)] = True
        leaving = [p for p in self.network.out_of(self.population.name) if isinstance(p, Synaptic)]
        whole = {p.source for p in leaving if not self.network[p.target].once}
        return {p.source: None if p.source in whole else first_tokens for p in leaving}

    def blocks(self, threads: int) -> list[_Block]:
        if isinstance(self.synapses, Written):
            return list(map(_Block, sample_rows(self.tokens), sample_rows(self.lengths)))
        rows = len(self.row_lengths)
        count = threads * -(-rows // (threads * _BLOCK_TOKENS))
        size = TILE_TOKENS * -(-rows // (count * TILE_TOKENS))
        return [_Block(slice(start, start + size)) for start in range(0, rows, size)]

    def run(self, block: _Block) -> tuple[int, int, int]:
        """Fill the block's rows of the outputs; return its synaptic operations, spikes and saturations."""
        rows, lengths = block.rows, self.row_lengths[block.rows]
        shape = len(lengths), self.population.groups, -1
        inputs, synops = [], 0
        for projection, sent in self.inputs:
            arrived = sent[rows]
            if isinstance(projection, Synaptic):
                arrived, synops = self._through(projection, arrived, block)
            inputs.append(arrived.reshape(shape))
        outputs = tuple(levels[rows].reshape(shape) for levels in self.outputs.values())
        saturations = self.kernel(
            tuple(inputs), outputs, self.parameters, self.constants, lengths, inputs[0].shape[2]
        )
        spikes = 0
        for signal, mask in self.spiking.items():
            levels = self.outputs[signal][rows]
            sent = levels if mask is None else levels[mask[rows]]
            spikes += int(spikes_per_neuron(sent, self.population.outputs[signal.output]).sum())
        return synops, spikes, saturations

    def _through(self, projection: Synaptic, sent: Array, block: _Block) -> tuple[Array, int]:
        if isinstance(projection, Written):
            written = self.levels[self.network.writer(projection.target)][block.written]
            panels = Panels.pack(projection.synapses(written))
        else:
            panels = self.panels
        heads, fan_in = panels.fan_out.shape
        spikes = spikes_per_neuron(sent, self.network.code(projection.source)).reshape(heads, -1)
        synops = int((spikes[:, :fan_in] * panels.fan_out).sum())
        return panels.currents(sent.reshape(len(sent), heads, -1)[..., :fan_in]), synops
