"""The policy that a lowering takes: which step and code each signal has, and which weights each layer."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from neuro.conversion.graph.graph import Graph
from neuro.conversion.graph.nodes import Aggregated, Embedded, Linear, Mix, Node, Scores
from neuro.conversion.lower.counts import Count
from neuro.conversion.lower.populations import FixedPoint, PopulationBuilder, Real
from neuro.layers import grid
from neuro.network.arrays import Array
from neuro.network.formats.packing import WIDE_BITS
from neuro.network.pipeline.codes import MAX_BITS, MAX_SPIKE_BITS, STATE, SYNAPSE, Code, Graded
from neuro.network.pipeline.host import Feed
from neuro.network.pipeline.parts import Signal
from neuro.network.program.operators import Bounds

STATE_ROOM = 16  # the range of state over the largest value seen
WIDEST_SUM = 36  # bits that leave room for a multiplier


class Precision(NamedTuple):
    """The bits of real numbers: between neurons, into synapses, of gains and decays, and in synapses."""

    state: int
    payload: int
    gain: int
    written: int

    @property
    def kept_limit(self) -> int:
        """The largest magnitude of a neuron's voltage, which has room for the inputs of many steps."""
        return (1 << min(self.state + 7, WIDEST_SUM)) - 1

    def unit(self, reach: float) -> float:
        """The power of two that is the step of state whose magnitude stays within `reach`."""
        return 2.0 ** math.ceil(math.log2(reach) + 1 - self.state)


ROUNDED = Precision(STATE.bits, grid.PAYLOAD_BITS, 16, SYNAPSE.bits)
LIKE_FLOAT = Precision(MAX_BITS, MAX_SPIKE_BITS, 24, WIDE_BITS)


class Sent(NamedTuple):
    """A signal whose levels stand for `level × step + centre`. Counts of spikes have a `whole` range."""

    signal: Signal
    code: Code
    step: Real
    centre: Real = 0.0
    whole: Bounds | None = None


class QuantisedWeights(NamedTuple):
    """A linear layer as whole numbers of `bits`. Its weights are `scale × levels`."""

    levels: Array
    scale: Array
    bias: Array
    bits: int


class Factors(NamedTuple):
    """The two factors of an attention product. A sum of their levels stands for `sum × step + centre`."""

    spikes: Sent
    synapses: Sent
    step: Real
    centre: Real = 0.0


class LinearFactors(NamedTuple):
    """The three factors of linear attention. A sum of their levels' products stands for `sum × step`."""

    queries: Sent
    keys: Sent
    values: Sent
    step: Real


class Quantiser(ABC):
    """Chooses the numbers of one network. It remembers what it has sent, so it serves one lowering only."""

    def __init__(self, graph: Graph, precision: Precision = ROUNDED) -> None:
        self.graph, self.precision = graph, precision

    @abstractmethod
    def largest(self, node: Node) -> float:
        """The largest magnitude that a node is known to reach."""

    @abstractmethod
    def room(self, node: Node) -> float:
        """The range of a code or table that holds a node's value, over its `largest`."""

    @abstractmethod
    def unit(self, node: Node, bits: int = STATE.bits) -> float:
        """The step of a node's value as state of this many bits. It is a power of two."""

    @abstractmethod
    def feed(self, node: Embedded, population: PopulationBuilder) -> tuple[Feed, FixedPoint]:
        """How the host supplies a node to a population, and the value that arrives."""

    @abstractmethod
    def receive(
        self, population: PopulationBuilder, limit: int, step: Real, whole: Bounds | None = None
    ) -> FixedPoint:
        """Take a population's next input, a sum that can reach `limit`, with room for a multiplier."""

    @abstractmethod
    def send(self, node: Node, x: FixedPoint) -> Sent:
        """Send a node's value straight to other neurons, or to the host."""

    @abstractmethod
    def linear(self, layer: Linear, x: FixedPoint) -> tuple[Sent, float, QuantisedWeights]:
        """Send a layer's input. Returns that signal, a level's worth to the weights, and the weights."""

    @abstractmethod
    def scores(self, node: Scores, queries: FixedPoint, keys: FixedPoint) -> Factors:
        """Send queries as spikes, and keys into synapses."""

    @abstractmethod
    def mix(self, node: Mix, scores: FixedPoint, values: FixedPoint) -> Factors:
        """Send scores as spikes, and values into synapses."""

    @abstractmethod
    def linear_attention(
        self, node: Mix, queries: FixedPoint, keys: FixedPoint, values: FixedPoint
    ) -> LinearFactors:
        """Send queries as spikes, and keys and values to the synapses that sum their products."""

    def feedback(self, layer: Linear, count: Count) -> tuple[Code, float, QuantisedWeights]:
        """What `linear` will give for a recurrent layer, whose input has yet to be made, with its code."""
        raise NotImplementedError("only a model that spikes already has recurrent layers")

    def edges(self, node: Aggregated, x: FixedPoint) -> Sent:
        """Send the values that are to cross the edges of a graph."""
        raise NotImplementedError("only a model that spikes already has a graph's edges")

    def receive_wide(
        self, population: PopulationBuilder, limit: int, step: Real, whole: Bounds | None = None
    ) -> FixedPoint:
        """Take a population's next input without clipping it. A very wide sum loses its lowest bits."""
        if spare := max(limit.bit_length() - WIDEST_SUM, 0):
            return FixedPoint(population, population.receive().shift_round(spare), step * 2**spare)
        return FixedPoint(population, population.receive(), step, whole=whole)

    def state_unit(self, node: Node) -> float:
        """The step of a node's value as state of the network's precision."""
        return self.unit(node, self.precision.state)

    def as_state(self, x: FixedPoint, unit: float) -> FixedPoint:
        """Round a value to steps of `unit`, and hold it within the width of state."""
        code = STATE if unit == grid.UNIT else Graded(self.precision.state)
        return FixedPoint(x.home, x.in_steps(unit).saturate(code.limit), unit)
