"""Turns a graph into populations and projections.

Each matrix product starts a population. The elementwise work after it (bias, residual, norm, activation,
neuron, encoding) joins that population's neuron program. A recurrent neuron lies in the population of the
synapses through which it reads itself.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np

from neuro.conversion.graph import neurons, nodes, products
from neuro.conversion.graph.graph import GraphOutput
from neuro.conversion.graph.nodes import Node
from neuro.conversion.graph.recurrence import Carried, Kept
from neuro.conversion.graph.routing import Woken
from neuro.conversion.lower import curves, programs
from neuro.conversion.lower.homes import Homes, Picked
from neuro.conversion.lower.populations import FixedPoint, PopulationBuilder, summed
from neuro.conversion.lower.quantiser import Factors, Quantiser, Sent
from neuro.conversion.lower.traced import TracedNeuron
from neuro.network.pipeline.adjacency import WEIGHT_UNIT
from neuro.network.pipeline.codes import CURRENT_LIMIT, STATE
from neuro.network.pipeline.host import Feed, Positions
from neuro.network.pipeline.parts import (
    Accumulated,
    Dense,
    Direct,
    Edges,
    OuterFactor,
    Write,
    Written,
    sum_limit,
)
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.readout import HostReadout
from neuro.network.pipeline.tokens import (
    ALL_TOKENS,
    SAME_TOKEN,
    STEP_BEFORE,
    AllTokens,
    SameToken,
    Window,
)
from neuro.network.pipeline.weights import Weights
from neuro.network.program import functions
from neuro.network.program.integer import Integer
from neuro.network.program.operators import ELEMENTWISE, Bounds


class Lowering:
    """The network of a quantiser's graph, with that quantiser's steps and weights.

    Attributes:
        received: For a node and the index of an operand, the signal that brings it from another population.
        dense: The projection that holds each linear layer.
    """

    def __init__(self, quantiser: Quantiser) -> None:
        self._quantiser, self._graph = quantiser, (graph := quantiser.graph)
        self._names, self._roles = products.layer_names(graph), products.layer_roles(graph)
        self._homes = homes = Homes(quantiser)
        self._projections, self.received = homes.projections, homes.received
        self._feeds: list[Feed] = []
        self._keeps: dict[Node, Callable[[Integer], Integer]] = {}
        self._loops: dict[Node, TracedNeuron] = {}
        self.dense: dict[nodes.Linear, Dense] = {}

        for node in graph.nodes:
            if not isinstance(node, nodes.LinearScores | neurons.FedBack | neurons.Feedback):
                homes.values[node] = self._lower(node)
        spikes = {
            name: tuple(self._homes.send(n).signal for n in parts) for name, parts in self._neurons().items()
        }
        readout, later = (
            self._readout(graph.outputs[0]),
            [self._readout(x) if x else None for x in graph.later],
        )
        self.network = Pipeline(
            populations=tuple(population.finish() for population in homes.populations),
            projections=tuple(self._projections),
            signature=graph.signature,
            feeds=tuple(self._feeds),
            readout=readout,
            later_readouts=tuple(later),
            max_tokens=self._room(graph.max_tokens, is_source=False),
            max_source_tokens=graph.max_source_tokens and self._room(graph.max_source_tokens, is_source=True),
            products=products.named(products.products(graph), self._projections),
            neurons=spikes,
        )

    def _readout(self, output: GraphOutput) -> HostReadout:
        sent, has_mean = (
            self._homes.send(output.node),
            self._homes.value(output.node).home.size > output.node.width,
        )
        return HostReadout(
            sent.signal, float(sent.step), output.axes, has_mean, self._graph.steps, output.grid
        )

    def _room(self, given: int, is_source: bool) -> int:
        """The most tokens at any layer of one sequence, which padding may make more than were given."""
        own = (node for node in self._graph.nodes if node.is_source == is_source)
        return max(given, *map(self._graph.most_tokens, own))

    def _lower(self, node: Node) -> FixedPoint | Picked:
        match node:
            case nodes.Embedded():
                return self._embedded(node)
            case nodes.Placed():
                return self._placed(node)
            case nodes.Linear():
                return self._linear(node)
            case nodes.Scores():
                return self._scores(node)
            case nodes.Mix():
                return self._linear_attention(node) if node.is_linear else self._mix(node)
            case nodes.Pool():
                return self._pool(node)
            case nodes.Aggregated():
                return self._aggregated(node)
            case nodes.Gather():
                return self._homes.picked(node)
            case nodes.Concat():
                return self._homes.joined(node)
            case Carried():
                return self._carried(node)
            case Kept():
                return self._kept(node)
            case Woken(inputs=(_, source)):  # a population that sleeps sends zeros
                return self._homes.brought(node, self._homes.of(node, [source]), [source])[0]
            case neurons.Traced(inputs=(*_, neurons.Feedback() as layer)):
                if layer not in self._loops:
                    self._loops[layer] = self._recurrent(node, layer)
                return self._loops[layer].sum(node.gives)
        return programs.lower(node, self._quantiser, *self._homes.brought(node, self._homes.of(node)))

    def _embedded(self, node: nodes.Embedded) -> FixedPoint:
        population = self._homes.start(node, "input" if self._graph.spikes else node.name, "input")
        feed, value = self._quantiser.feed(node, population)
        self._feeds.append(feed)
        return value

    def _placed(self, node: nodes.Placed) -> FixedPoint:
        population = self._homes.start(node, f"{node.name}.positions", "input")
        unit = self._quantiser.state_unit(node)
        self._feeds.append(Feed(population.name, (Positions(node.table),), unit, "up"))
        places = FixedPoint(population, population.receive(), unit)
        return programs.add(node, self._quantiser, places, *self._homes.brought(node, population))

    def _linear(self, node: nodes.Linear) -> FixedPoint:
        sent, step, weights = self._quantiser.linear(node, *self._operands(node, node.inputs))
        population = self._homes.start(node, self._names[node], self._roles[node], len(weights.levels))
        self.received[node, 0] = sent
        self.dense[node] = Dense(
            source=sent.signal,
            target=population.name,
            weights=Weights.of(weights.levels, weights.bits),
            reach=SAME_TOKEN if node.window is None else Window(node.window),
        )
        self._projections.append(self.dense[node])
        limit = sum_limit(weights.levels.shape[1], sent.code, weights.bits)
        if sent.code.delta:  # a level has half the range of its changes
            total = population.receive_changes(limit // 2).saturate(CURRENT_LIMIT)
            return FixedPoint(population, total, step).affine(weights.scale, weights.bias)
        if isinstance(node, neurons.ChannelSum):
            whole = summed(sent.whole, int(node.weight.sum(dim=1).max()))
            return self._quantiser.receive(population, limit, step, whole)
        return self._quantiser.receive(population, limit, step).affine(weights.scale, weights.bias)

    def _recurrent(self, node: neurons.Traced, layer: neurons.Feedback) -> TracedNeuron:
        """Start a population that holds a neuron, and the synapses through which it reads its step before."""
        assert node.sends_back
        population = self._homes.start(layer, self._names[layer], self._roles[layer], node.width)
        neuron = TracedNeuron(node, self._quantiser, self._homes.brought(node, population, node.inputs[:-1]))
        code, step, weights = self._quantiser.feedback(layer, neuron.count_of(node.sends_back))
        limit, scales = sum_limit(node.width, code, weights.bits), weights.scale.reshape(-1, node.width)
        neuron.write([self._quantiser.receive(population, limit, step).affine(scale, 0) for scale in scales])
        self.received[layer, 0] = sent = self._quantiser.linear(layer, neuron.sum(node.sends_back))[0]
        assert (sent.code, sent.step) == (code, step)
        self.dense[layer] = Dense(
            source=sent.signal,
            target=population.name,
            weights=Weights.of(weights.levels, weights.bits),
            reach=STEP_BEFORE,
            sums=len(scales),
        )
        self._projections.append(self.dense[layer])
        return neuron

    def _scores(self, node: nodes.Scores) -> FixedPoint:
        factors = self._quantiser.scores(node, *self._operands(node, node.inputs))
        self.received[node, 0], self.received[node, 1] = factors.spikes, factors.synapses
        size = node.width * self._graph.most_keys(node)
        population = self._homes.start(node, self._names[node], self._roles[node], size)
        population.groups, population.keys = node.width, self._graph.keys(node).whole
        sums = self._written(population, node, factors)
        if not node.softmax:
            return sums
        scores = sums.affine(node.scale, 0.0)
        if node.cap:
            ratio = scores.affine(1 / node.cap, 0.0).in_steps(curves.TABLE_STEP).saturate(CURRENT_LIMIT)
            scores = FixedPoint(population, functions.tanh(ratio), node.cap * curves.TABLE_STEP)
        exponent = curves.exponent(scores)
        if node.bias:
            population.bias = replace(
                node.bias, table=np.rint(node.bias.table / curves.EXPONENT_STEP).astype(np.int32)
            )
            exponent += population.receive()
        return FixedPoint(population, functions.softmax(exponent), curves.TABLE_STEP)

    def _mix(self, node: nodes.Mix) -> FixedPoint:
        factors = self._quantiser.mix(node, *self._operands(node, node.inputs))
        operands = self.received[node.scores, 0], self.received[node.scores, 1], factors.synapses
        self.received |= {(node, slot): sent for slot, sent in enumerate(operands)}
        population = self._homes.start(node, self._names[node], self._roles[node])
        return self._written(population, node.scores, factors)

    def _written(self, population: PopulationBuilder, scores: nodes.Scores, factors: Factors) -> FixedPoint:
        """Give a population synapses that each sample writes, and return the sums that it receives."""
        holds: Literal["keys", "values"] = "keys" if population.keys else "values"
        terms = scores.inputs[0].width // scores.width if holds == "keys" else self._graph.most_keys(scores)
        spikes, synapses, target = factors.spikes, factors.synapses, population.name
        self._projections += [
            Write(source=synapses.signal, target=target, reach=scores.band),
            Written(source=spikes.signal, target=target, heads=scores.width, holds=holds, group=scores.group),
        ]
        limit = sum_limit(terms, spikes.code, synapses.code.bits)
        whole = summed(_whole_product(spikes, synapses), terms)
        sums = self._quantiser.receive(population, limit, factors.step, whole)
        return sums if sums.whole else sums.affine(1.0, factors.centre)

    def _linear_attention(self, node: nodes.Mix) -> FixedPoint:
        """Give a population synapses in which each sample sums Kᵀ V, and send the queries through them."""
        factors = self._quantiser.linear_attention(node, *self._operands(node, node.operands))
        sent, heads = (factors.queries, factors.keys, factors.values), node.scores.width
        self.received |= {(node, slot): each for slot, each in enumerate(sent)}
        population = self._homes.start(node, self._names[node], self._roles[node])
        self._projections += [
            OuterFactor(
                source=factors.keys.signal, target=population.name, holds="keys", reach=node.scores.band
            ),
            OuterFactor(
                source=factors.values.signal, target=population.name, holds="values", reach=node.scores.band
            ),
            Accumulated(source=factors.queries.signal, target=population.name, heads=heads),
        ]
        terms = self._graph.most_keys(node.scores) * node.scores.inputs[1].width // heads
        limit, whole = terms * prod(each.code.limit for each in sent), summed(_whole_product(*sent), terms)
        return self._quantiser.receive_wide(population, limit, factors.step, whole)

    def _pool(self, node: nodes.Pool) -> FixedPoint:
        self.received[node, 0] = sent = self._homes.send(source := node.inputs[0])
        population = self._homes.start(node, node.name or node.kind)
        reach, extent = self._reach(node), self._graph.tokens(source).extent
        reduction: Literal["sum", "max"] = "max" if node.kind == "max" else "sum"
        self._projections.append(
            Direct(source=sent.signal, target=population.name, reach=reach, reduction=reduction)
        )
        if node.kind == "mean" and not self._graph.has_extent(node):
            mean = functions.divide(population.receive(), population.program.length())
            spare = 0 if sent.whole else functions.FRACTION
            step = sent.step * 2.0 ** (spare - functions.FRACTION)
            return FixedPoint(population, mean.shift_round(spare).saturate(CURRENT_LIMIT), step)
        terms = self._graph.limit(node) if reach == ALL_TOKENS else reach.taps
        whole = sent.whole if node.kind == "max" else summed(sent.whole, terms)
        step = sent.step / ((extent or 1) if node.kind == "mean" else 1)
        return self._quantiser.receive(population, sent.code.limit * terms, step, whole)

    def _reach(self, node: nodes.Pool) -> SameToken | AllTokens | Window:
        source = self._graph.tokens(node.inputs[0])
        if node.window is not None:
            return Window(node.window)
        if node.kind == "first" and source.extent:
            return Window(np.zeros((1, 1), np.int64))
        return SAME_TOKEN if node.kind == "first" or source.is_single else ALL_TOKENS

    def _aggregated(self, node: nodes.Aggregated) -> FixedPoint:
        """Start a population whose synapses are the edges of a graph."""
        self.received[node, 0] = sent = self._quantiser.edges(node, *self._operands(node, node.inputs))
        population = self._homes.start(node, self._names[node])
        self._projections.append(Edges(source=sent.signal, target=population.name, adjacency=node.adjacency))
        limit = sent.code.limit * node.adjacency.largest_sum
        return self._quantiser.receive_wide(population, limit, sent.step * WEIGHT_UNIT)

    def _carried(self, node: Carried) -> FixedPoint:
        """Begin a recurrence. All that its step reads is brought to the population that keeps its state."""
        home, unit = self._homes.of(node), self._quantiser.unit(node)
        self._homes.brought(node, home)
        self._homes.looping.add(home)
        before, self._keeps[node] = home.variable(STATE.limit, "sequence")
        if (initial := node.step.initial[node.variable].numpy()).any():
            before = home.program.place().if_less(1, home.program.parameter(np.rint(initial / unit)), before)
        return FixedPoint(home, before, unit)

    def _kept(self, node: Kept) -> FixedPoint | Picked:
        """End a recurrence, by giving each of its variables the value that it holds for the next token."""
        for carried, update in node.pairs:
            home = self._homes.value(carried).home
            (value,) = self._homes.brought(node, home, [update])
            self._keeps[carried](value.as_state(self._quantiser.unit(carried)))
            self._homes.looping.discard(home)
        return self._homes.values[node.inputs[0]]

    def _operands(self, node: Node, sources: Sequence[Node]) -> list[FixedPoint]:
        return [self._homes.value(source, node) for source in sources]

    def _neurons(self) -> dict[str, list[Node]]:
        """The nodes of each neuron module, in the order of its channels. A further use is named `#2`."""
        modules: dict[str, dict[int, Node]] = defaultdict(dict)
        for node in (
            node for node in self._graph.nodes if neurons.fires(node) and self._homes.value(node).whole
        ):
            channels = node.channels.tolist() if isinstance(node, neurons.Firing) else range(node.width)
            taken = {name for name, by_channel in modules.items() if by_channel.keys() & channels}
            modules[products.unused_name(node.name, taken)].update(dict.fromkeys(channels, node))
        return {
            name: list(dict.fromkeys(by_channel[channel] for channel in sorted(by_channel)))
            for name, by_channel in modules.items()
        }


def _whole_product(*factors: Sent) -> Bounds | None:
    """The range of a product of signals, if all are counts of spikes."""
    product: Bounds | None = (1, 1)
    for factor in factors:
        product = product and factor.whole and ELEMENTWISE["multiply"].bounds(product, factor.whole)
    return product
