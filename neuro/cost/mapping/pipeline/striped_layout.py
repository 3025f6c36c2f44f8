"""A pipeline whose layers take turns on one rectangle of cores, each spread over all of them."""

import weakref
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.mapping.layout import Occupancy
from neuro.cost.mapping.options import MappingOptions
from neuro.cost.mapping.pipeline import text_memory
from neuro.cost.mapping.pipeline.layout import stored_bits
from neuro.cost.mapping.pipeline.partition import level_bytes
from neuro.cost.mapping.tiling import WORD_BYTES
from neuro.cost.mesh import Mesh
from neuro.cost.tables import TableBytes
from neuro.network.formats.packing import packed_bits
from neuro.network.pipeline.codes import Code
from neuro.network.pipeline.parts import Projection, Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.tokens import SAME_TOKEN
from neuro.network.pipeline.weights import Weights

CHUNK_TOKENS = 1024  # of a long prompt, which pass through all the layers before the next ones enter


class Rectangle(NamedTuple):
    """The routers that are used on each chip, the cores of each router, and the rows and columns of chips."""

    rows: int
    columns: int
    cores_per_router: int
    chips_down: int = 1
    chips_along: int = 1

    @property
    def chips(self) -> int:
        return self.chips_down * self.chips_along

    @property
    def cores(self) -> int:
        return self.chips * self.rows * self.columns * self.cores_per_router


class Footprint(NamedTuple):
    """The bytes that a striped network needs, and the neurons of its largest layer.

    Attributes:
        written: The keys and values. Those of a model that generates all last, and others take turns.
        buffers: The neurons' parameters and state, Kᵀ V, which lasts as keys do, and the most activations
            that wait at one time.
    """

    weights: float
    written: float
    buffers: float
    neurons: int

    @classmethod
    def of(cls, network: Pipeline, chip: Chip, texts: int = 1) -> "Footprint":
        def held(layers: dict[str, float]) -> float:
            lasting = {name for name in layers if network.generates and not network[name].tokens.is_source}
            in_turn = (size for name, size in layers.items() if name not in lasting)
            return sum(size for name, size in layers.items() if name in lasting) + max(in_turn, default=0)

        bits, neurons = stored_bits(network, chip), _neurons(network)
        weights = sum(weight_bytes(dense.weights, bits[name]) for name, dense in network.fixed.items())
        weights += sum(edges.adjacency.packed_bytes for edges in network.edges.values())
        written = {
            n: text_memory.written_bytes(network, n, texts) / p.group for n, p in network.written.items()
        }
        accumulated = {name: text_memory.written_bytes(network, name, texts) for name in network.accumulated}
        words = sum(
            neurons[p.name] * (len(p.parameters) + text_memory.state_words(p, texts))
            + (p.bias.table.size if p.bias else 0)
            + (p.name in network.rests) * neurons[p.name] * texts * sum(not x.delta for x in p.outputs)
            for p in network.populations
        )
        buffers = (
            WORD_BYTES * words + held(accumulated) + _most_waiting(network, chip.token_block or 1, texts)
        )
        return cls(weights, held(written), buffers, max(neurons.values()))

    def overflow(self, chip: Chip, cores: int) -> float | None:
        """The bytes of synapses that so many cores have no room for, or None if even the rest is too much."""
        spare = cores * chip.limit("core_memory_bytes") - self.buffers
        if spare < 0 or self.neurons > cores * chip.limit("core_neurons"):
            return None
        return max(self.weights + self.written - min(spare, cores * chip.limit("core_synapse_bytes")), 0)


def weight_bytes(weights: Weights, bits: int) -> float:
    """The room for a matrix whose weights are stored in so many bits, with a bitmap if that is smaller."""
    return packed_bits(weights.size, weights.nonzero, bits) / 8


def accumulated_bytes(network: Pipeline, name: str) -> float:
    """The room for a layer's Kᵀ V, with all its heads and time steps."""
    state = network.written_state(name)
    return network[name].size * state.size * state.bits / 8


def buffered_bytes(code: Code) -> float:
    """The room for one level that waits. A plain spike waits as a bit."""
    return level_bytes(code.bits) if code.bits > 1 else 1 / 8


def chunk_tokens(network: Pipeline, token_block: int) -> int | None:
    """The most tokens of a sample that pass through the layers together, if a longer one can be cut."""
    is_cut = network.generates and not network.signature.source
    return CHUNK_TOKENS + -CHUNK_TOKENS % token_block if is_cut else None


def share_kept(network: Pipeline, signal: Signal) -> float:
    """The share of a signal's neurons whose levels some later layer reads."""
    readers = (p for p in network.out_of(signal.population) if p.source == signal)
    return min(sum(map(network.neurons_sent, readers)) / network[signal.population].size, 1)


def _neurons(network: Pipeline) -> dict[str, int]:
    return {p.name: text_memory.neurons_on_chip(network, p.name) for p in network.populations}


def _most_waiting(network: Pipeline, token_block: int, texts: int) -> float:
    """The most bytes of activations that have been made and are still needed, for the longest sample.

    Attention's scores are taken to be used up a block of tokens at a time.
    """
    longest, changes = network.longest, [0.0] * (len(network.populations) + 1)
    longest, neurons = np.minimum(longest, chunk_tokens(network, token_block) or longest), _neurons(network)
    turn = {population.name: index for index, population in enumerate(network.populations)}
    last_use: dict[Signal, int] = {}
    for projection in network.projections:
        last_use[projection.source] = max(last_use.get(projection.source, 0), turn[projection.target])
    for signal, last in last_use.items():
        population = network[signal.population]
        rows = max(int(population.rows(longest)[0]), texts * population.steps)
        rows = min(rows, token_block * population.steps) if population.per_token else rows
        size = (
            rows
            * neurons[population.name]
            * share_kept(network, signal)
            * buffered_bytes(network.code(signal))
        )
        changes[turn[population.name]] += size
        changes[last + 1] -= size
    return max(accumulate(changes))


class Broadcast(NamedTuple):
    """How one token's levels get to neurons on other cores, without synapses.

    Attributes:
        levels: Those that leave their core.
        rows, deliveries: The rows of cores and the cores that they reach, summed over the levels.
    """

    levels: int = 0
    rows: int = 0
    deliveries: int = 0


@lru_cache(maxsize=64)
def _broadcast(picks: bytes, together: tuple[int, int], cores: int, rows: int) -> Broadcast:
    """Follow int64 `picks` between layers that keep so many neurons `together` on a core."""
    sources = np.frombuffer(picks, np.int64)
    receivers = np.arange(len(sources)) // together[1] % cores
    leaves = (sources >= 0) & (sources // together[0] % cores != receivers)
    _, reached = np.unique_counts(np.unique((sources * cores + receivers)[leaves]) // cores)
    return Broadcast(len(reached), int(np.minimum(reached, rows).sum()), int(reached.sum()))


class StripedLayout(Occupancy):
    """A pipeline on a rectangle of routers.

    A layer's inputs are dealt out to the rows in turn, and its neurons to the columns of cores. So a spike
    goes along one row, and a neuron's partial sums along one column. Equally numbered neurons of all layers
    share a core, so a residual connection sends nothing.

    Attributes:
        rows, columns: The routers of the rectangle, over all its chips.
        passes: `Chip.passes`, for a graded spike.
        texts: The number of texts whose keys, values and state have room.
        chunk: The most tokens of a sample that pass through the layers together, or None for all.
        stored_bits: The width of each layer's weights.
        streamed: The share of each layer's synapses that lies in DRAM. Keys and values go there last.
    """

    def __init__(
        self, network: Pipeline, chip: Chip, options: MappingOptions, rectangle: Rectangle, needs: Footprint
    ) -> None:
        self.network: Pipeline = weakref.proxy(network)  # it keeps its layouts
        self.mesh, self.rectangle, self.token_block = Mesh.of(chip), rectangle, chip.token_block or 1
        self.chips, self.cores = rectangle.chips, rectangle.cores
        self.rows, self.columns = (
            rectangle.rows * rectangle.chips_down,
            rectangle.columns * rectangle.chips_along,
        )
        self.passes, self.texts, self.chunk = (
            chip.passes,
            options.texts,
            chunk_tokens(network, self.token_block),
        )
        self.identity = network.products, options.model_dump_json()
        self.table_bytes, self.stored_bits = TableBytes.of(network).held, stored_bits(network, chip)
        # An operation reads no weight of its own: tokens share the reads, which are counted apart.
        self.weight_bits = dict.fromkeys(network.synaptic, 0)

        overflow = needs.overflow(chip, self.cores) or 0
        of_weights = min(overflow, needs.weights)
        self.streamed = dict.fromkeys(
            (*network.fixed, *network.edges), of_weights and of_weights / needs.weights
        )
        self.streamed |= dict.fromkeys(network.accumulated, 0.0)
        self.streamed |= dict.fromkeys(network.written, (overflow - of_weights) / (needs.written or 1))

        chips, rows, columns, cores = np.indices((self.chips, *rectangle[:3])).reshape(4, -1)
        routers = rows * self.mesh.columns + columns
        self.slots = chips * self.mesh.cores_per_chip + routers * self.mesh.cores_per_router + cores

    @property
    def cores_in_row(self) -> int:
        return self.cores // self.rows

    def together(self, name: str) -> int:
        """The neurons in a row that share a core: a whole group of a layer with many small ones, or else one.

        Only a layer that has no synapses, and that picks its inputs, can be dealt out by groups.
        """
        population, into = self.network[name], self.network.into(name)
        is_free = name not in self.network.synaptic and any(p in self.network.broadcasts for p in into)
        return population.group_size if is_free and population.groups >= population.group_size else 1

    def broadcast(self, projection: Projection) -> Broadcast:
        """What a projection sends between cores, apart from spikes, keys and values."""
        if projection is self.network.clustered.get(projection.target):  # each lies in one column of cores
            clusters = self.network.neurons_sent(projection)
            return Broadcast(clusters, clusters * self.rows, clusters * self.rows)
        picks = self.network.broadcasts.get(projection)
        together = self.together(projection.source.population), self.together(projection.target)
        if picks is None:
            is_direct = projection.reach == SAME_TOKEN and not projection.enters_rows
            if not is_direct or together[0] == together[1]:
                return Broadcast()
            picks = np.arange(self.network[projection.target].size)
        return _broadcast(picks.astype(np.int64).tobytes(), together, self.cores, self.rows)

    @property
    def placement(self) -> dict[str, list[int]]:
        return dict.fromkeys(
            (population.name for population in self.network.populations), self.slots.tolist()
        )
