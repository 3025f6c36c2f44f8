"""The quantiser for a model that spikes already, and the ranges and weights that it is given.

Spikes and their sums stay whole numbers, and travel as they are. Only real numbers are rounded.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from neuro.conversion.graph.graph import Graph, magnitude_key
from neuro.conversion.graph.neurons import ChannelSum, Neuron, RunningSum, Stairs, Traced, is_on_grid
from neuro.conversion.graph.nodes import (
    Affine,
    Aggregated,
    Embedded,
    Linear,
    Mix,
    Node,
    Pool,
    Scores,
    live_nodes,
)
from neuro.conversion.graph.passes.narrowing import drop_unread
from neuro.conversion.lower.counts import Count
from neuro.conversion.lower.lowering import Lowering
from neuro.conversion.lower.populations import FixedPoint, PopulationBuilder, Real
from neuro.conversion.lower.quantiser import (
    LIKE_FLOAT,
    ROUNDED,
    STATE_ROOM,
    Factors,
    LinearFactors,
    Precision,
    QuantisedWeights,
    Quantiser,
    Sent,
)
from neuro.conversion.options import Options
from neuro.conversion.quantise.rounding import MAX_COMPENSATED_INPUTS, InputStats, nearest
from neuro.conversion.quantise.trials import simulate
from neuro.engine.run import PipelineRun
from neuro.errors import InputError
from neuro.layers import grid
from neuro.network.arrays import Array
from neuro.network.formats.packing import WIDE_BITS
from neuro.network.pipeline.codes import STATE, SYNAPSE, Code, Graded, PowersOfTwo, Spike
from neuro.network.pipeline.host import Feed, Lookup, Tokens
from neuro.network.pipeline.parts import Dense, Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import Window
from neuro.network.program.integer import Integer
from neuro.network.program.operators import Bounds

_PAYLOAD_ROOM = 4  # the range of a payload over the largest value seen
_LEAST_ROOM = 3  # above the largest value in calibration, as a factor
_WRITTEN_ROOM = 1.5  # for keys and values of 8 bits, which may clip now and then
_SUM_BITS = 62  # the most that a sum through synapses may take, without its sign
_WIDENINGS = 3
_ROWS_TO_FIT = 2**13


class ExactQuantiser(Quantiser):
    """Sends whole numbers as they are, and real ones in steps that fill their bits.

    Args:
        peaks: The largest magnitude of real keys and values, where runs have shown it.

    Attributes:
        takes_spikes: The host's features are all 0 or 1.
        rounded: The signal that carries each real value, by its node, its bits and its step.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[Node, QuantisedWeights],
        precision: Precision,
        takes_spikes: bool,
        peaks: Mapping[Node, float],
    ) -> None:
        super().__init__(graph, precision)
        self._weights, self.takes_spikes, self._peaks = weights, takes_spikes, peaks
        self._on_grid = set(live_nodes(*filter(is_on_grid, graph.nodes)))
        self._whole: dict[Integer, tuple[Signal, Code]] = {}
        self.rounded: dict[tuple[Node, int, float], Signal] = {}

    def largest(self, node: Node) -> float:
        """The magnitude that capturing saw in a node, or else the most that its inputs allow."""
        if isinstance(node, Scores) and node.softmax:
            return 1.0
        if seen := self.graph.magnitudes.get(magnitude_key(node)):
            return seen
        inputs = sum(map(self.largest, node.inputs)) or 1.0
        if isinstance(node, Affine):
            return float(node.scale.abs().max() * inputs + node.shift.abs().max()) or 1.0
        if isinstance(node, Linear):
            return float((node.weight.abs().sum(dim=1) * inputs + node.bias.abs()).max()) or 1.0
        if isinstance(node, Pool) and node.kind == "sum":
            return inputs * self.graph.max_tokens
        return inputs * self.graph.steps if isinstance(node, RunningSum) else inputs

    def room(self, node: Node) -> float:
        return _PAYLOAD_ROOM

    def unit(self, node: Node, bits: int = STATE.bits, room: int = STATE_ROOM) -> float:
        """The grid's step for what `neuro.layers` read, and for the rest if it fits. Else a power of two."""
        has_room = self._on_grid and 2 * self.largest(node) < STATE.limit * grid.UNIT
        if (node in self._on_grid or has_room) and bits >= STATE.bits:
            return grid.UNIT
        return float(2.0 ** math.ceil(math.log2(room * self.largest(node) / Graded(bits).limit)))

    def feed(self, node: Embedded, population: PopulationBuilder) -> tuple[Feed, FixedPoint]:
        (term, *others), name, levels = node.terms, population.name, population.receive()
        if self.takes_spikes and term.kind == "features" and not others:
            return Feed(name, node.terms, 1.0, "spikes"), FixedPoint(population, levels, 1.0, whole=(0, 1))
        is_ternary = isinstance(term, Lookup) and not others and np.isin(term.table, (-1, 0, 1)).all()
        unit, whole = (1.0, (-1, 1)) if is_ternary else (self.state_unit(node), None)
        return Feed(name, node.terms, unit, "up"), FixedPoint(population, levels, unit, whole=whole)

    def receive(
        self, population: PopulationBuilder, limit: int, step: Real, whole: Bounds | None = None
    ) -> FixedPoint:
        return self.receive_wide(population, limit, step, whole)

    def send(self, node: Node, x: FixedPoint, bits: int | None = None, step: float | None = None) -> Sent:
        """Send whole numbers as they are if they fit in `bits`, and others in steps that fill those bits."""
        bits = bits or self.precision.state
        if x.whole and _fits(x.whole, bits):
            if x.value not in self._whole:
                code = _code_of(x.whole)
                self._whole[x.value] = x.home.send(x.value, code, isinstance(node, Neuron | Stairs)), code
            return Sent(*self._whole[x.value], float(x.scale), whole=x.whole)
        step = step or self.unit(node, bits, STATE_ROOM if bits == self.precision.state else _PAYLOAD_ROOM)
        if (node, bits, step) not in self.rounded:
            self.rounded[node, bits, step] = x.payloads(Graded(bits), step)
        return Sent(self.rounded[node, bits, step], Graded(bits), step)

    def linear(self, layer: Linear, x: FixedPoint) -> tuple[Sent, float, QuantisedWeights]:
        bits, step = (grid.PAYLOAD_BITS, grid.PAYLOAD_UNIT) if layer.bits else (self.precision.payload, None)
        sent = self.send(layer.inputs[0], x, bits, step)
        return sent, float(sent.step), self._weights[layer]

    def edges(self, node: Aggregated, x: FixedPoint) -> Sent:
        return self.send(node.inputs[0], x, grid.PAYLOAD_BITS, grid.PAYLOAD_UNIT)

    def feedback(self, layer: Linear, count: Count) -> tuple[Code, float, QuantisedWeights]:
        (whole, scale), bits = count, self.precision.payload
        if whole and _fits(whole, bits):
            return _code_of(whole), float(scale), self._weights[layer]
        return Graded(bits), self.unit(layer.inputs[0], bits, _PAYLOAD_ROOM), self._weights[layer]

    def scores(self, node: Scores, queries: FixedPoint, keys: FixedPoint) -> Factors:
        return self._factors(node, queries, keys, node.inputs[0].width // node.width)

    def mix(self, node: Mix, scores: FixedPoint, values: FixedPoint) -> Factors:
        return self._factors(node, scores, values, self.graph.most_keys(node.scores))

    def linear_attention(
        self, node: Mix, queries: FixedPoint, keys: FixedPoint, values: FixedPoint
    ) -> LinearFactors:
        asking, key, value = node.operands
        terms = self.graph.most_keys(node.scores) * key.width // node.scores.width
        bits = _bits_of_factors(terms, queries, keys, values)
        q = self.send(asking, queries, min(bits, self.precision.payload))
        k, v = self._written(key, keys, bits), self._written(value, values, bits)
        return LinearFactors(q, k, v, q.step * k.step * v.step)

    def _factors(self, node: Node, first: FixedPoint, second: FixedPoint, terms: int) -> Factors:
        bits = _bits_of_factors(terms, first, second)
        spikes = self.send(node.inputs[0], first, min(bits, self.precision.payload))
        synapses = self._written(node.inputs[1], second, bits)
        return Factors(spikes, synapses, spikes.step * synapses.step)

    def _written(self, node: Node, x: FixedPoint, most_bits: int) -> Sent:
        """Send keys or values. Real ones fill their bits once their peak is known."""
        bits = min(most_bits, self.precision.written)
        if not (peak := self._peaks.get(node)) or _fits(x.whole, bits):
            return self.send(node, x, bits)
        # The bias is added in finer steps, since its rounding error would add up over all keys.
        fine = self.as_state(x, self.state_unit(node))
        return self.send(node, fine, bits, _WRITTEN_ROOM * peak / Graded(bits).limit)


def _reach(whole: Bounds) -> int:
    return max(-whole[0], whole[1])


def _fits(whole: Bounds | None, bits: int) -> bool:
    """True for the range of a count that so many bits hold."""
    return whole is not None and _reach(whole) <= Graded(bits).limit


def _code_of(whole: Bounds) -> Code:
    """The narrowest code for a count in a range."""
    return Graded.reaching(most) if (most := _reach(whole)) > 1 else PowersOfTwo(1) if whole[0] else Spike()


def _bits_of_factors(terms: int, *factors: FixedPoint) -> int:
    """The widest that the real ones among some factors may be, in a sum of so many of their products."""
    counts = [_reach(x.whole) for x in factors if x.whole and _fits(x.whole, SYNAPSE.bits)]
    spare = _SUM_BITS - (terms * math.prod(counts)).bit_length()
    return max(spare // max(len(factors) - len(counts), 1) + 1, SYNAPSE.bits)


def is_exact(graph: Graph) -> bool:
    """True if all of a graph's layers and neurons were trained with the engine's own rounding."""
    layers = (node.bits or isinstance(node, ChannelSum) for node in graph.nodes if isinstance(node, Linear))
    neurons = (is_on_grid(node) for node in graph.nodes if isinstance(node, Neuron | Traced))
    return all(layers) and all(neurons)


def convert(
    graph: Graph, batches: Sequence[Tokens], trials: Sequence[Tokens], options: Options
) -> tuple[Pipeline, Pipeline | None]:
    """Convert a spiking model's graph. If that rounds weights, also give the same network without rounding.

    Args:
        batches: All the calibration data, which gives the range of the input.
        trials: The part of it that is run, to widen the other ranges and to round the weights.
    """
    graph, takes_spikes = _with_input_range(graph, batches)
    graph = replace(graph, output=drop_unread(graph.output))
    layers = [node for node in graph.nodes if isinstance(node, Linear)]
    if options.is_compact and all(layer.bits for layer in layers):
        raise InputError("The model's layers hold their own weight_bits and zeros. Leave both options out.")
    in_float = [layer for layer in layers if not (layer.bits or isinstance(layer, ChannelSum))]
    precision = LIKE_FLOAT if options.bits == WIDE_BITS else ROUNDED

    def lowered(
        weights: Mapping[Node, QuantisedWeights], peaks: Mapping[Node, float] = {}
    ) -> tuple[ExactQuantiser, Lowering]:
        quantiser = ExactQuantiser(graph, weights, precision, takes_spikes, peaks)
        return quantiser, Lowering(quantiser)

    weights: dict[Node, QuantisedWeights] = {layer: _plain(layer, max(options.bits, 8)) for layer in layers}
    (quantiser, lowering), runs, peaks = lowered(weights), list[PipelineRun](), dict[Node, float]()
    for _ in range(0 if is_exact(graph) else _WIDENINGS):  # the samples that were traced may have been quiet
        runs = [simulate(lowering.network, tokens) for tokens in trials]
        peaks = _written_peaks(quantiser, runs)
        if (wider := _wider_ranges(quantiser, runs)) == graph.magnitudes:
            break
        graph = replace(graph, magnitudes=wider)
        quantiser, lowering = lowered(weights)
    if precision == LIKE_FLOAT or not in_float:
        return (lowered(weights, peaks)[1] if peaks else lowering).network, None
    weights |= {layer: _compensated(layer, lowering.dense[layer], runs, options) for layer in in_float}
    unrounded = weights | {layer: _plain(layer, WIDE_BITS) for layer in in_float}
    return lowered(weights, peaks)[1].network, lowered(unrounded, peaks)[1].network


def _with_input_range(graph: Graph, batches: Sequence[Tokens]) -> tuple[Graph, bool]:
    """A graph with the range of its input in all batches, and whether the host's features are all spikes."""
    magnitudes, are_spikes = dict(graph.magnitudes), True
    for tokens in batches:
        for node in (node for node in graph.nodes if isinstance(node, Embedded)):
            values, key = [term.values(tokens) for term in node.terms], magnitude_key(node)
            magnitudes[key] = max(magnitudes.get(key, 0), sum(float(np.abs(x).max()) for x in values))
            are_spikes &= bool(((values[0] == 0) | (values[0] == 1)).all())
    return replace(graph, magnitudes=magnitudes), are_spikes


def _wider_ranges(quantiser: ExactQuantiser, runs: Sequence[PipelineRun]) -> dict[tuple[str, str], float]:
    """Magnitudes that leave room above all that a network has met in some runs."""
    magnitudes = dict(quantiser.graph.magnitudes)
    for run in runs:
        if run.activity.saturations:
            return {key: 8 * size for key, size in quantiser.graph.magnitudes.items()}
        for (node, bits, step), signal in quantiser.rounded.items():
            peak, key = int(np.abs(run.levels[signal]).max()), magnitude_key(node)
            if _LEAST_ROOM * peak > Graded(bits).limit and step * peak > quantiser.largest(node):
                magnitudes[key] = max(magnitudes.get(key, 0), step * peak)
    return magnitudes


def _written_peaks(quantiser: ExactQuantiser, runs: Sequence[PipelineRun]) -> dict[Node, float]:
    """The largest magnitude that each node of real keys or values with 8 bits has had in some runs."""
    return {
        node: step * max(int(np.abs(run.levels[signal]).max()) for run in runs)
        for (node, bits, step), signal in quantiser.rounded.items()
        if bits == SYNAPSE.bits
    }


def _plain(layer: Linear, bits: int) -> QuantisedWeights:
    """The whole-number weights that training has chosen for a layer, or else the nearest ones."""
    bias = layer.bias.double().numpy()
    if isinstance(layer, ChannelSum):
        return QuantisedWeights(layer.weight.to(torch.int8).numpy(), np.ones(layer.width), bias, 8)
    if layer.gain is not None and layer.bits is not None:
        bits = 2 if layer.bits == 1 and not layer.weight.all() else layer.bits  # a pruned layer needs a zero
        return QuantisedWeights(layer.weight.to(torch.int8).numpy(), layer.gain.numpy(), bias, bits)
    return QuantisedWeights(*nearest(layer.weight, bits), bias, bits)


def _compensated(
    layer: Linear, dense: Dense, runs: Sequence[PipelineRun], options: Options
) -> QuantisedWeights:
    """Round and prune a layer so that its other weights make up for each error on its inputs in some runs."""
    plain = _plain(layer, options.bits)
    if layer.groups > 1 or layer.weight.shape[1] > MAX_COMPENSATED_INPUTS:
        return plain
    inputs = np.concatenate([_some_inputs(dense, run, _ROWS_TO_FIT // len(runs) + 1) for run in runs])
    stats = InputStats(torch.from_numpy(inputs).float(), by_importance=not options.prune)
    levels, scale = stats.compact(layer.weight.float(), options.bits, options.prune)
    return plain._replace(levels=levels, scale=scale)


def _some_inputs(dense: Dense, run: PipelineRun, rows: int) -> Array:
    """About this many rows of a layer's inputs. A convolution's would fill the memory, so some are drawn."""
    if isinstance(dense.reach, Window):
        table, each = dense.reach.table, -(-rows // (len(run.lengths) * run.network.steps))
        dense = replace(dense, reach=Window(table[np.random.default_rng(0).permutation(len(table))[:each]]))
    return Timetable(run.network, run.lengths).on(dense, run.levels[dense.source])
