"""A pipeline on a chip's cores: who sends to whom, and which synapses each spike meets."""

import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.mapping.huffman import Codebook
from neuro.cost.mapping.layout import Layout
from neuro.cost.mapping.options import MappingOptions
from neuro.cost.mapping.pipeline import text_memory
from neuro.cost.mapping.pipeline.feature_maps import Moves
from neuro.cost.mapping.tiling import Tiling
from neuro.cost.tables import TableBytes
from neuro.cost.traffic import Fanout
from neuro.engine.emitter import ArrayRef, Register, Writer, emitted
from neuro.network.arrays import Array
from neuro.network.pipeline.adjacency import MANTISSA_BITS
from neuro.network.pipeline.parts import Dense, Projection
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import Window

_INPUTS_AT_ONCE = 256
LANES = 16  # the cores that one spike's synaptic operations are added to at a time
_ALONE = np.zeros(1, np.int64)  # the offsets of a sender's receivers, where it has one


class Senders(NamedTuple):
    """A projection's source neurons. Those on one core that have the same receivers are one sender.

    Attributes:
        firsts, sizes: The first neuron of each sender, and its number of neurons.
        picked: The source neuron that each entry of `of_neuron` stands for, unless those are all in order.
    """

    of_neuron: Array
    fanout: Fanout
    firsts: Array
    sizes: Array
    picked: Array | None = None

    @property
    def number(self) -> int:
        return len(self.fanout.sources)


class Shipment(NamedTuple):
    """How a projection's tokens travel between the copies of two layers.

    Attributes:
        senders: The senders of one token, between the first copies.
        moves: Each token's routes, which are pairs of a source's copy and of some cores of a target's copy.
        fanout: The `senders` of every route in turn.
    """

    senders: Senders
    moves: Moves
    fanout: Fanout


class PipelineLayout(Layout):
    """A pipeline on chips of one shape.

    Attributes:
        passes: `Chip.passes`, for a graded spike.
        texts: The number of the longest texts whose keys, values and state have room.
        codebooks: The codes of each projection whose messages are Huffman-coded.
    """

    def __init__(
        self, network: Pipeline, chip: Chip, options: MappingOptions, tilings: Mapping[str, Tiling]
    ) -> None:
        super().__init__(chip, options, tilings, network.products)
        # The network keeps its layouts, and a reference back would keep its weights past their use.
        self.network: Pipeline = weakref.proxy(network)
        self.analog, self.table_bytes = chip.analog, TableBytes.of(network).held
        self.weight_bits = stored_bits(network, chip)
        self.passes, self.texts = chip.passes, options.texts
        self.codebooks: dict[Projection, Codebook] = {}
        self._senders: dict[Projection, Senders] = {}
        self._shipments: dict[Projection, Shipment] = {}
        self._synapse_tables: dict[Dense, Array] = {}

    def texts_in_turn(self, contexts: Array) -> Array:
        """How many texts of each context can be decoded in turn."""
        return text_memory.texts_in_turn(self.network, contexts, self.texts)

    def senders(self, projection: Projection) -> Senders:
        if projection not in self._senders:
            self._senders[projection] = self._new_senders(projection)
        return self._senders[projection]

    def _new_senders(self, projection: Projection) -> Senders:
        source, target = self.tilings[projection.source.population], self.tilings[projection.target]
        if (picks := self.network.broadcasts.get(projection)) is not None:
            return _broadcast(source, *target.picking(picks, every_part=projection.notice > 0))
        neurons = np.tile(np.arange(source.edges[-1]), projection.reach.taps)
        if projection.enters_rows:
            heads, axons = np.divmod(np.arange(len(neurons)), target.block.fan_in)
            firsts = target.core(heads * target.block.fan_out, axons)
            offsets = target.home(target.cuts) - target.first_core
        else:  # a value of Kᵀ V meets keys on every core that has synapses of its neuron
            parts = target.parts if projection in self.network.factors(projection.target) else 1
            firsts, offsets = target.home(neurons), np.arange(parts)
        return self.grouped(source.home(neurons), firsts, offsets)

    def by_axon(self, projection: Projection, levels: Array, timetable: Timetable) -> Array:
        """A projection's levels, with attention's probabilities moved to their places on the ring."""
        source = timetable.network[projection.source.population]
        places = self.tilings[source.name].block.fan_out
        if not source.per_token or levels.shape[1] <= source.groups * places:
            return levels
        first, stop = (edge[:, None, None] for edge in timetable.working(source))
        keys, by_head = (
            first + (np.arange(places) - first) % places,
            levels.reshape(len(levels), source.groups, -1),
        )
        moved = np.take_along_axis(by_head, np.minimum(keys, stop - 1), axis=2) * (keys < stop)
        return np.reshape(moved, (len(levels), -1))

    def shipment(self, projection: Projection) -> Shipment:
        """The routes of a projection that has several tokens in a slot. They are worked out once."""
        if projection not in self._shipments:
            source, target = self.tilings[projection.source.population], self.tilings[projection.target]
            extent = self.network[projection.source.population].tokens.extent or 1
            if isinstance(projection.reach, Window):
                senders, tokens, cores = self._with_halos(projection, projection.reach)
            else:
                senders, tokens = self.senders(projection), np.arange(extent)
                cores = target.strips.copy_of(tokens) * target.cores_of_copy
            ends = source.strips.copy_of(tokens) * source.cores_of_copy * target.cores + cores
            routes, route = np.unique(ends, return_inverse=True)
            moves = Moves(tokens, route, extent, source.strips.abreast)
            fanout = senders.fanout.repeated(*np.divmod(routes, target.cores))
            self._shipments[projection] = Shipment(senders, moves, fanout)
        return self._shipments[projection]

    def _with_halos(self, projection: Projection, window: Window) -> tuple[Senders, Array, Array]:
        """Send a pixel once to each core that has a tap which reads it.

        Returns the senders to the target's homes, and each move's pixel and its cores' offset from those.
        """
        source, target = self.tilings[projection.source.population], self.tilings[projection.target]
        channels = np.arange(source.edges[-1])
        if projection.enters_rows:
            firsts, offsets = np.full_like(channels, target.first_core), target.homes - target.first_core
            of_tap = target.part(np.arange(target.block.fan_in)).reshape(window.taps, -1)
        else:
            firsts, offsets, of_tap = target.home(channels), _ALONE, np.zeros((window.taps, 1), np.int64)
        taps, parts = np.nonzero([np.bincount(each, minlength=target.parts) for each in of_tap])
        copies = target.strips.copy_of(np.arange(len(window.table)))
        is_read = np.zeros((window.table.max() + 2, target.cores), bool)  # the last row lies beyond the edge
        is_read[window.table[:, taps], np.add.outer(copies * target.cores_of_copy, parts)] = True
        pixels, cores = np.nonzero(is_read[:-1])
        return self.grouped(source.home(channels), firsts, offsets), pixels, cores

    def grouped(self, sources: Array, receivers: Array, offsets: Array = _ALONE) -> Senders:
        """Group neurons by their core and their first receiver. All receivers lie at `offsets` from that."""
        _, first, of_neuron, sizes = np.unique_all(sources * self.cores + receivers)
        return Senders(
            of_neuron, Fanout.of(sources[first], np.add.outer(receivers[first], offsets)), first, sizes
        )

    def pieces(self, name: str) -> tuple[Array, Array, Array]:
        """Cut a layer wherever a cluster or a slice ends: the edges, and each piece's cluster and slice."""
        both = self.network.clustered[name].edges(self.network[name].size), self.tilings[name].edges
        edges = np.union1d(*both)
        clusters, slices = (np.searchsorted(each, edges[:-1], side="right") - 1 for each in both)
        return edges, clusters, slices

    def fixed_synapses(self, projection: Dense) -> Array:
        """The `synapse_table` of fixed weights, which is made once."""
        if projection not in self._synapse_tables:
            tiling = self.tilings[projection.target]
            first, *others = (
                synapse_table(tiling, x) for x in np.split(projection.synapses(), projection.sums, axis=2)
            )
            self._synapse_tables[projection] = sum(others, first)
        return self._synapse_tables[projection]


def _broadcast(source: Tiling, neurons: Array, cores: Array) -> Senders:
    """The senders of levels that go from these neurons to these cores, pair by pair.

    Where some neurons reach more cores than others, each pair is a message that no router can copy.
    """
    picked, reached = np.unique(neurons, return_counts=True)
    picked = picked if reached.min() == reached.max() else neurons
    ends = np.column_stack([source.home(picked), cores.reshape(len(picked), -1)])
    distinct, first, of_neuron, sizes = np.unique(ends, True, True, True, axis=0)
    return Senders(of_neuron.ravel(), Fanout.of(distinct[:, 0], distinct[:, 1:]), first, sizes, picked)


def stored_bits(network: Pipeline, chip: Chip) -> dict[str, int]:
    """The width of each layer's weights, keys, values or Kᵀ V on a chip."""
    fixed = {name: chip.stored_bits(dense.weights.bits) for name, dense in network.fixed.items()}
    fixed |= dict.fromkeys(network.edges, chip.stored_bits(MANTISSA_BITS))
    return fixed | {
        name: network.written_state(name).bits for name in (*network.written, *network.accumulated)
    }


def synapse_table(tiling: Tiling, synapses: Array) -> Array:
    """Count the non-zero synapses of each input on each of a population's cores, as `[inputs, cores]`.

    `synapses` is the part in use of `[heads, pre, post]`. Cores are padded to whole vectors.
    """
    heads, inputs, neurons = synapses.shape
    table = np.zeros((heads, inputs, -(-tiling.cores_of_copy // LANES) * LANES), np.int32)
    by_neuron, cuts = np.ascontiguousarray(synapses.swapaxes(1, 2)), np.append(tiling.cuts, neurons)
    _count_synapses(by_neuron, cuts, np.ascontiguousarray(tiling.receivers), tiling.first_core, table)
    return table.reshape(heads * inputs, -1)


@emitted
def _count_synapses(
    code: Writer,
    synapses: ArrayRef,
    cuts: ArrayRef,
    receivers: ArrayRef,
    first_core: Register,
    table: ArrayRef,
) -> None:
    """Count a vector of inputs at a time, from synapses of `[heads, post, pre]`."""
    heads, neurons, inputs = synapses.shape
    for head in code.range(0, heads):
        for piece in code.range(0, cuts.shape[0] - 1):
            for first in code.range(0, inputs, _INPUTS_AT_ONCE):
                counts, stop = code.zeros(_INPUTS_AT_ONCE, 32), inputs.at_most(first + _INPUTS_AT_ONCE)
                for neuron in code.range(cuts[piece], cuts[piece + 1].at_most(neurons)):
                    for span in code.spans(0, stop - first, LANES):
                        counts[span] += synapses.at(head, neuron, first)[span].differs(0)
                for axon in code.range(first, stop):
                    table.at(head, axon)[receivers.at(head, axon)[piece] - first_core] = counts[axon - first]
