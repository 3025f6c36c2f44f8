"""Cuts a pipeline's populations into pieces that fit a core."""

from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping
from functools import cache
from math import ceil, isqrt
from typing import NamedTuple

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.mapping.options import Constraints, LayerConstraint
from neuro.cost.mapping.pipeline import text_memory
from neuro.cost.mapping.pipeline.feature_maps import ONE_AT_A_TIME, Halo, Plan
from neuro.cost.mapping.tiling import (
    WORD_BYTES,
    MinSplit,
    Strips,
    Tiling,
    even_edges,
    misfit,
    total_cores,
)
from neuro.errors import MappingError
from neuro.network.arrays import Array
from neuro.network.pipeline.parts import Population, Projection
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import SAME_TOKEN, Window

_SPLIT_MUST_SAVE = 1.25  # as a factor in cores, because partial sums cost messages
_SPLITS_TRIED = 32  # from the fewest parts that fit to twice as many


def partition(
    network: Pipeline,
    chip: Chip,
    constraints: Constraints,
    min_splits: Mapping[str, MinSplit],
    plan: Plan = ONE_AT_A_TIME,
    texts: int = 1,
) -> dict[str, Tiling]:
    """Cut each population, and list them in the order that tokens pass through them.

    A layer cut into many slices uses up its source's outgoing axons, which cuts the source finer in
    turn. Splitting by inputs stops that, so it is tried for as long as it pays.
    """
    require_levels(network, chip)
    abreast = {name: strips.abreast for name, strips in plan.items()}
    sharing = set(sharing_axons(network, chip))
    longest = Timetable(network, network.longest, abreast=abreast)

    @cache
    def needs(name: str, strips: Strips) -> _Needs:
        least = min_splits.get(name, MinSplit())
        return _Needs(network[name], chip, longest, constraints[name], least, strips, sharing, texts)

    def tile(name: str, tilings: Mapping[str, Tiling], max_inputs: int) -> Tiling:
        choices = _copies(plan.get(name, Strips()), constraints[name], min_splits.get(name, MinSplit()))
        return _in_fewest_cores((needs(name, strips) for strips in choices), tilings, max_inputs)

    widest = max(text_memory.block_on_chip(network, p.name).fan_in for p in network.populations)
    best: dict[str, Tiling] = {}
    refusals = []
    for halvings in range(max(widest.bit_length(), 1)):
        tilings: dict[str, Tiling] = {}
        try:
            for population in reversed(network.populations):  # a core's outgoing axons depend on its targets
                tilings[population.name] = tile(population.name, tilings, max(widest >> halvings, 1))
        except MappingError as refusal:
            refusals.append(refusal)
            continue
        if best and _SPLIT_MUST_SAVE * total_cores(tilings) >= total_cores(best):
            break
        best = dict(reversed(tilings.items()))
    if not best:
        raise refusals[0]
    return best


def require_levels(network: Pipeline, chip: Chip) -> None:
    """Refuse a network in which a neuron has more different weights than a chip's synapses tell apart."""
    for name, dense in network.fixed.items():
        if chip.capacity.weight_levels and dense.weights.levels > chip.limit("weight_levels"):
            raise misfit(name, chip, "weight_levels", dense.weights.levels, "Choose another chip.")


def sharing_axons(network: Pipeline, chip: Chip) -> list[str]:
    """The layers whose fixed synapses a source's neurons on one core reach by one axon for each core.

    That is every linear layer, where the chip allows it and some have more inputs than a core has outgoing
    axons. With an axon each, such inputs need more slices than their target, which multiplies with depth.
    """
    linear = {name: p.weights.shape[1] for name, p in network.fixed.items() if p.reach == SAME_TOKEN}
    is_allowed = chip.supports.shared_axons and chip.supports.shared_axons.value
    return (
        list(linear) if is_allowed and max(linear.values(), default=0) > chip.limit("core_axons_out") else []
    )


def _copies(strips: Strips, asked: LayerConstraint, least: MinSplit) -> Iterator[Strips]:
    """Yield the ways to copy a layer, from the fewest up. A layer that the user has cut is not copied."""
    fixed = asked.copies or (1 if asked.fixes_slices else None)
    for copies in [fixed] if fixed else (n for n in strips.choices if n >= least.copies):
        yield strips._replace(copies=copies)


def _in_fewest_cores(choices: Iterator["_Needs"], later: Mapping[str, Tiling], max_inputs: int) -> Tiling:
    """Cut a layer in the way that takes the fewest cores. More copies win a tie, as they send less."""
    best, refusals = None, []
    for needs in choices:
        if best and needs.strips.copies > best.cores:
            break
        try:
            tiling = needs.tile(needs.axons_out(later), max_inputs)
        except MappingError as refusal:
            refusals.append(refusal)
            continue
        best = tiling if not best or tiling.cores <= best.cores else best
    if not best:
        raise refusals[-1]
    return best


def _halo(projection: Projection, longest: Timetable, target: Strips) -> Halo:
    """The halo of a window. The network keeps it, since a search asks for each many times."""
    assert isinstance(projection.reach, Window)
    network, source = longest.network, projection.source.population
    delay = int(longest.start[projection.target][0] - longest.start[source][0] - 1)
    key = projection.reach, longest.abreast[source], target, -(-delay // network.steps)
    if key not in (kept := network.derived("halos", dict)):
        kept[key] = Halo.of(*key)
    halo: Halo = kept[key]
    return halo


def level_bytes(bits: int) -> int:
    return -(-bits // 8)


def _buffer_bytes(levels: int, bits: int) -> int:
    """The room for some waiting levels. Plain spikes wait as single bits."""
    return level_bytes(levels) if bits == 1 else levels * level_bytes(bits)


class _AxonsOut(NamedTuple):
    """The outgoing axons that a slice needs for `each` of its neurons, and those that it needs `besides`."""

    each: float
    besides: int


class _Broadcast(NamedTuple):
    """How many `sources` a layer picks, and the fewest neurons in a row that pick the same one."""

    sources: int
    run: int

    @classmethod
    def of(cls, network: Pipeline, projection: Projection) -> "_Broadcast":
        edges = np.flatnonzero(np.diff(network.broadcasts[projection], prepend=-2, append=-2))
        return cls(network.neurons_sent(projection), int(np.diff(edges).min()))

    def axons(self, neurons: int) -> int:
        """The most sources that so many neurons in a row can pick."""
        return min(self.sources, 1 - (1 - neurons) // self.run)


class _Needs:
    """What each neuron of a population takes from its core, and what is asked of its cut.

    A neuron stands for one channel, in all the `lanes` of a copy. Those share its synapses and parameters.

    Attributes:
        halo: That of its synapses' window, if it has one.
        direct_inputs: The axons by which values reach a neuron.
        broadcasts: Those that the neurons of a core may share.
        group: The neurons that are kept on one core if they fit.
        sums: The separate sums that it receives, each through synapses of its own.
        ports: The axons of each row of its synapses. Kᵀ V has one for the queries and one for the keys.
        shared_bytes: The memory that each of its cores needs whatever its neurons.
        weights: The layer's synapses, unless they are written at run time.
        adjacency: The edges of a graph's layer. Each core has those that leave the nodes of its part.
        written_bits: The width of a synapse that is written at run time, for all time steps and texts.
        sharing: The layers whose inputs share axons.
        most_inputs: The most inputs on one core. Where they share axons, a core holds a square block of the
            weights, which takes the fewest messages.
        tile_rows: The rows of a tile, if the layer's synapses are analog.
    """

    def __init__(
        self,
        population: Population,
        chip: Chip,
        longest: Timetable,
        asked: LayerConstraint,
        least: MinSplit,
        strips: Strips,
        sharing: Container[str],
        texts: int,
    ) -> None:
        network, name = longest.network, population.name
        fixed, leaving = network.fixed.get(name), network.out_of(name)
        heads, fan_in, fan_out = self.block = text_memory.block_on_chip(network, name)
        self.name, self.chip, self.constraint, self.min_split = name, chip, asked, least
        self.longest, self.leaving = longest, [p for p in leaving if not p.is_recurrent]
        self.is_recurrent, self.sums = name in network.recurrent, network.sums(name)
        self.strips, self.lanes = strips, int(strips.lanes.max())
        self.group = 1 if fan_in else population.group_size
        self.weights = fixed.weights if fixed else None
        self.adjacency = network.edges[name].adjacency if name in network.edges else None
        self.sharing, self.most_inputs = sharing, max(fan_in, 1)
        if fixed and name in sharing:
            self.most_inputs = isqrt(
                8 * chip.limit("core_synapse_bytes") // chip.stored_bits(fixed.weights.bits)
            )
        self.written_bits = text_memory.synapse_bits(network, name, texts) if fan_in and not fixed else 0

        self.tile_rows = chip.analog.tile_rows.value if chip.analog and fixed else None
        if self.tile_rows:
            rows = -(-fan_in // self.tile_rows)
            if asked.input_shards not in (None, rows):
                raise MappingError(
                    f"Layer {name!r} has {rows} rows of analog tiles. Remove its input_shards."
                )
            self.constraint = asked.model_copy(update={"input_shards": rows})
            self.min_split = MinSplit()  # a narrower tile is read no sooner
        self.constraint.require_within(name, heads * fan_out, max(fan_in, 1))

        direct = [p for p in network.inputs(name) if p is not network.synapses(name)]
        halos = {p: _halo(p, longest, strips) for p in network.into(name) if longest.has_halo(p)}
        self.halo = halos.pop(fixed, None) if fixed else None
        self.ports = 2 if name in network.accumulated else 1
        self.broadcasts = {
            p: _Broadcast.of(network, p) for p in network.into(name) if p in network.broadcasts
        }
        one_each = (p for p in direct if p not in self.broadcasts)
        self.direct_inputs = sum(halos[p].axons_in if p in halos else self.lanes for p in one_each)
        self.direct_inputs += name in network.accumulated

        words = len(network.into(name)) - (name in network.wakes) + self.sums - 1 + len(population.outputs)
        words += text_memory.state_words(population, texts)
        words += (population.steps - 1) * sum(p.reach.streams for p in direct)
        self.shared_bytes = 0
        if population.bias and population.bias.is_relative:
            # A table by distance is as long as a core's keys and all the queries together.
            words += 1
            self.shared_bytes = WORD_BYTES * heads * network.room(population.tokens)
        elif population.bias:
            words += network.room(population.tokens)
        buffers = (_buffer_bytes(int(longest.buffered(p)[0]), network.code(p.source).bits) for p in leaving)
        pooled = (_buffer_bytes(halos[p].held * network.steps, network.code(p.source).bits) for p in halos)
        self.neuron_bytes = self.lanes * (sum(buffers) + WORD_BYTES * words)
        self.neuron_bytes += sum(pooled) + WORD_BYTES * len(population.parameters)

    def axons_out(self, later: Mapping[str, Tiling]) -> _AxonsOut:
        """The pairs of a lane and a core that one neuron reaches in the `later` layers, from their cuts."""
        total, besides, network = 0.0, 0, self.longest.network
        for projection in self.leaving:
            target, lanes = later[projection.target], self.lanes
            if self.longest.has_halo(projection):
                lanes = _halo(projection, self.longest, target.strips).axons_out(self.strips)
            if projection.enters_rows and projection.target in self.sharing:
                total += lanes * target.cores_of_copy / target.block.fan_in
                besides += (
                    2 * lanes * target.slices
                )  # a slice may start and end within one of the target's parts
            elif projection.enters_rows:
                total += lanes * len(target.cuts) * min(projection.reach.taps, target.parts)
            elif projection in (*network.factors(projection.target), network.edges.get(projection.target)):
                total += target.parts  # a value of Kᵀ V goes to every part, and a node's spike to any
            elif (picks := network.broadcasts.get(projection)) is not None:
                pairs = len(target.picking(picks, every_part=projection.notice > 0)[0])
                total += lanes * pairs / self.block.heads / self.block.fan_out
            else:
                total += lanes
        return _AxonsOut(total, besides)

    def tile(self, axons_out: _AxonsOut, max_inputs: int) -> Tiling:
        """Cut the layer into few cores, with at most `max_inputs` of a head's inputs on each."""
        asked = self._edges_asked()
        smallest = 1 if asked is None else int(np.diff(asked).max())
        choices = range(self.constraint.parts or 1, (self.constraint.parts or max(self.block.fan_in, 1)) + 1)
        if excess := self._excess(smallest, choices[-1], axons_out):
            if asked is not None or (self.constraint.parts and not self.tile_rows):
                raise misfit(self.name, self.chip, *excess[0])
            remedy = "Use larger cores, or convert with a lower max_tokens."
            raise misfit(self.name, self.chip, *excess[0], remedy)
        fewest = choices[bisect_left(choices, True, key=lambda p: not self._excess(smallest, p, axons_out))]
        fewest = min(
            max(fewest, -(-self.block.fan_in // min(max_inputs, self.most_inputs)), self.min_split.parts),
            choices[-1],
        )
        options = []
        for parts in range(fewest, min(2 * fewest, choices[-1]) + 1, -(-fewest // _SPLITS_TRIED)):
            edges = self._edges(parts, axons_out) if asked is None else asked
            options.append(Tiling(self.block, edges, parts, rows=self.tile_rows, strips=self.strips))
        return min(options, key=lambda t: t.cores * (1 if t.parts == fewest else _SPLIT_MUST_SAVE))

    def _excess(self, neurons: int, parts: int, axons_out: _AxonsOut) -> list[tuple[str, int]]:
        """What a slice of this many neurons needs beyond a core's limits."""
        axons = min(self.tile_rows, self.block.fan_in) if self.tile_rows else -(-self.block.fan_in // parts)
        bits = self.weights.bits_per_neuron(parts) if self.weights else axons * self.written_bits
        bits = min(bits, axons * self.chip.stored_bits(self.weights.bits)) if self.weights else bits
        in_memory = 0 if self.tile_rows else level_bytes(self.sums * bits)
        # A recurrent neuron also reaches each slice of its own layer.
        leaving = axons_out.each + self.is_recurrent * self.lanes * -(-self.block.fan_out // neurons)
        axons_in, shared_bytes = self.lanes * axons * self.ports, self.shared_bytes
        if self.halo:
            axons_in, shared_bytes = self._with_halo(self.halo, axons)
        if self.adjacency:  # a channel has one axon, and its nodes come one after another
            axons_in = neurons
            shared_bytes += level_bytes(self.adjacency.most_edges(parts) * self.adjacency.edge_bits)
        own_axons = neurons * self.direct_inputs
        own_axons += self.lanes * sum(broadcast.axons(neurons) for broadcast in self.broadcasts.values())
        needs = {
            "core_neurons": neurons * self.lanes,
            "core_synapse_bytes": neurons * in_memory,
            "core_memory_bytes": neurons * (in_memory + self.neuron_bytes) + shared_bytes,
            "core_axons_in": -(-neurons // self.block.fan_out) * axons_in + own_axons,
            "core_axons_out": ceil(neurons * leaving) + axons_out.besides,
            "tile_columns": self.sums * neurons if self.tile_rows else 0,
        }
        return [(name, need) for name, need in needs.items() if need and need > self.chip.limit(name)]

    def _with_halo(self, halo: Halo, rows: int) -> tuple[int, int]:
        """The axons and the bytes of buffer that a core needs for the pixels which so many rows read."""
        network = self.longest.network
        source, tokens = network.fixed[self.name].source, network[self.name].tokens.extent or 1
        channels = network[source.population].size
        held = min(halo.held, tokens * (-(-rows // channels) + 1))  # its rows may start within a tap
        axons = max(rows, min(halo.axons_in * channels, self.lanes * rows))
        return axons, _buffer_bytes(held * network.steps * channels, network.code(source).bits)

    def _edges(self, parts: int, axons_out: _AxonsOut) -> Array:
        """The edges of slices that are as even and as few as they can be."""
        heads, _, fan_out = self.block
        sizes = range(1, -(-heads * fan_out // self.min_split.slices) + 1)
        most = bisect_left(sizes, True, key=lambda neurons: bool(self._excess(neurons, parts, axons_out)))
        if most >= fan_out:
            return even_edges(heads, -(-heads // (most // fan_out))) * fan_out
        whole = self.group if most >= self.group else 1
        return self._in_each_head(
            whole * even_edges(fan_out // whole, -(-fan_out // (most - most % whole)))[:-1]
        )

    def _edges_asked(self) -> Array | None:
        (heads, _, fan_out), slices, block = self.block, self.constraint.slices, self.constraint.block
        if slices and slices <= heads:
            return even_edges(heads, slices) * fan_out
        if slices and not slices % heads:
            return self._in_each_head(even_edges(fan_out, slices // heads)[:-1])
        if block and len(block) > 1:
            raise MappingError(f"Layer {self.name!r} has no shape, so its block is one number, not {block}.")
        if block and (heads == 1 or block[0] < fan_out):
            return self._in_each_head(np.arange(0, fan_out, min(block[0], fan_out)))
        if block and not block[0] % fan_out:
            return np.append(np.arange(0, heads, min(block[0] // fan_out, heads)) * fan_out, heads * fan_out)
        if slices or block:
            raise MappingError(
                f"Layer {self.name!r} has {heads} heads of {fan_out:,} neurons, and each shard must be whole "
                "heads or a piece of one. Give a multiple of the heads as its shards, or fewer."
            )
        return None

    def _in_each_head(self, starts: Array) -> Array:
        heads, _, fan_out = self.block
        return np.append(np.add.outer(np.arange(heads) * fan_out, starts), heads * fan_out)
