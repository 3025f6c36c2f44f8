"""Turns a calibrated operator graph into populations and projections.

Each matrix product starts a population. The elementwise work after it (bias, residual, norm,
activation, encoding) joins that population's neuron program.
"""

import math
from functools import cached_property

import numpy as np

from neuro.conversion import graph as ops
from neuro.conversion.calibration import Spread
from neuro.conversion.drafts import Draft, Fixed, Real, Sent
from neuro.conversion.graph import Graph, Node
from neuro.network import functions
from neuro.network.arrays import Array
from neuro.network.codes import CURRENT_LIMIT, STATE, SYNAPSE, Code, Graded, PowersOfTwo
from neuro.network.host import Feed
from neuro.network.parts import Dense, Direct, Pooled, Projection, Role, Write, Written
from neuro.network.pipeline import Pipeline
from neuro.network.readout import Readout
from neuro.network.source import Product

CODES: dict[str, type[Code]] = {"binary": PowersOfTwo, "graded": Graded}

# Room above the largest calibrated value, as a factor.
_STATE_ROOM = 16
_LEVEL_ROOM = 2
_KEY_ROOM = 2.2
_VALUE_ROOM = 1.25

_MAX_LEVEL = 2**20
_PROBABILITY_LEVELS = 4096
_QUERY_FINENESS = 4  # an error in Q is multiplied by K and then exponentiated
_TABLE_STEP = 2.0**-functions.FRACTION
_TABLES = {"gelu": functions.gelu, "gelu_tanh": functions.gelu_tanh, "tanh": functions.tanh}


class Weights:
    """A linear layer's int8 synapses, which do not depend on the step of its input."""

    def __init__(self, node: ops.Linear, centre: Array) -> None:
        weight = node.weight.numpy()
        self.scale = _positive(np.abs(weight).max(axis=1)) / SYNAPSE.limit
        self.levels = np.rint(weight / self.scale[:, np.newaxis].astype(np.float32)).astype(np.int8)
        self.bias = node.bias.double().numpy() + weight.astype(np.float64) @ centre


def quantise_weights(graph: Graph, spreads: dict[Node, Spread]) -> dict[Node, Weights]:
    return {n: Weights(n, spreads[n.inputs[0]].centre) for n in graph.nodes if isinstance(n, ops.Linear)}


class Lowering:
    """One network, for one spike code and one step: `alpha` times each site's RMS.

    Sites that send once for a sample take a step that is `once_fineness` times finer.

    Attributes:
        observed: For each population, a node that it computes and the signal that carries it.
    """

    def __init__(
        self,
        graph: Graph,
        spreads: dict[Node, Spread],
        weights: dict[Node, Weights],
        code: str,
        alpha: float,
        once_fineness: int,
    ) -> None:
        self._graph, self._spreads, self._weights = graph, spreads, weights
        self._code, self._alpha, self._once_fineness = CODES[code], alpha, once_fineness
        self._drafts: list[Draft] = []
        self._projections: list[Projection] = []
        self._feeds: list[Feed] = []
        self._products: list[Product] = []
        self._values: dict[Node, Fixed] = {}
        self._spikes: dict[Node, Sent] = {}
        self._states: dict[Node, Sent] = {}
        self.observed: dict[str, tuple[Node, Sent]] = {}

        for node in graph.nodes:
            self._values[node] = self._lower(node)
        output = self._state(graph.output)
        self.network = Pipeline(
            populations=tuple(draft.finish() for draft in self._drafts),
            projections=tuple(self._projections),
            signature=graph.signature,
            feeds=tuple(self._feeds),
            readout=Readout(output.signal, self._unit(graph.output), graph.axes),
            max_tokens=graph.max_tokens,
            products=tuple(self._products),
        )

    def _lower(self, node: Node) -> Fixed:
        match node:
            case ops.Embedded():
                draft = self._draft(node, node.name, "input")
                self._feeds.append(Feed(draft.name, node.terms, self._unit(node)))
                return Fixed(draft, draft.receive().saturate(STATE.limit), self._unit(node))
            case ops.Linear():
                return self._linear(node)
            case ops.Attention():
                return self._attention(node)
            case ops.Pool():
                return self._pool(node)
        inputs = self._gather(node)
        x = inputs[0]
        match node:
            case ops.Affine():
                return x.affine(node.scale.double().numpy(), node.shift.double().numpy())
            case ops.Add():
                unit = self._unit(node)
                return Fixed(
                    x.home, (x.in_steps(unit) + inputs[1].in_steps(unit)).saturate(STATE.limit), unit
                )
            case ops.Norm():
                unit = max(self._unit(node.inputs[0]), math.sqrt(node.epsilon * node.width) / 2**30)
                epsilon = round(node.epsilon * node.width / unit**2)
                value = functions.normalise(x.in_steps(unit).saturate(STATE.limit), node.width, epsilon)
                return Fixed(x.home, value, math.sqrt(node.width) / 2**functions.NORM_FRACTION)
            case ops.Softmax():
                return self._softmax(x)
            case ops.Activation(function="relu"):
                unit = self._unit(node.inputs[0])
                return Fixed(x.home, x.in_steps(unit).at_least(0).saturate(STATE.limit), unit)
            case ops.Activation():
                value = _TABLES[node.function](x.in_steps(_TABLE_STEP).saturate(CURRENT_LIMIT))
                return Fixed(x.home, value, _TABLE_STEP)
        raise TypeError(f"{type(node).__name__} has no lowering")

    def _linear(self, node: ops.Linear) -> Fixed:
        source, weights = node.inputs[0], self._weights[node]
        shares_input = source in self._spikes
        sent = self._centred_spikes(source)
        draft = self._draft(
            node, node.name or "linear", "attention projection" if node in self._around_attention else "other"
        )
        self._projections.append(Dense(source=sent.signal, target=draft.name, weights=weights.levels))
        self._products.append(
            Product(draft.name, "linear", source.width, node.width, draft.once, shares_input)
        )
        return Fixed(draft, draft.receive_current(), weights.scale * sent.step, weights.bias)

    def _attention(self, node: ops.Attention) -> Fixed:
        """Centring K shifts a query's scores equally, and V's centre comes back because P sums to 1."""
        query, key, value = node.inputs
        heads, max_tokens = node.heads, self._graph.max_tokens

        def per_head(channels: Array) -> Array:
            return channels.reshape(heads, -1)

        spread = self._spreads[query]
        rms, largest = np.sqrt(per_head(spread.square).mean(axis=1)), per_head(spread.magnitude).max(axis=1)
        query_step, code = self._step(rms / _QUERY_FINENESS, largest)
        queries = self._send(query, code, np.repeat(query_step, query.width // heads), 0.0, spikes=True)
        key_step = _KEY_ROOM * per_head(self._synapse_reach(key)).max(axis=1) / SYNAPSE.limit
        keys = self._into_synapses(key, np.repeat(key_step, key.width // heads))
        value_step = _VALUE_ROOM * self._synapse_reach(value) / SYNAPSE.limit
        values = self._into_synapses(value, value_step)

        scores = self._draft(node, f"{node.name}.scores", "attention product", size=heads * max_tokens)
        scores.groups, scores.per_token = heads, True
        logits = Fixed(
            scores, scores.receive_current(), np.repeat(node.scale * query_step * key_step, max_tokens)
        )
        probabilities = self._softmax(logits).spikes(
            self._code.reaching(_PROBABILITY_LEVELS), 1 / _PROBABILITY_LEVELS
        )
        context = self._draft(node, f"{node.name}.context", "attention product")
        self._projections += [
            Write(source=keys.signal, target=scores.name),
            Written(source=queries.signal, target=scores.name, heads=heads, holds="keys"),
            Write(source=values.signal, target=context.name),
            Written(source=probabilities, target=context.name, heads=heads, holds="values"),
        ]
        self._products += [
            Product(draft.name, "attention", width, width, draft.once)
            for draft, width in ((scores, key.width), (context, value.width))
        ]
        return Fixed(context, context.receive_current(), value_step / _PROBABILITY_LEVELS, values.centre)

    def _softmax(self, x: Fixed) -> Fixed:
        exponent = x.in_steps(_TABLE_STEP * math.log(2)).saturate(CURRENT_LIMIT)
        return Fixed(x.home, functions.softmax(exponent), _TABLE_STEP)

    def _pool(self, node: ops.Pool) -> Fixed:
        sent = self._state(node.inputs[0])
        draft = self._draft(node, node.name)
        self._projections.append(Pooled(source=sent.signal, target=draft.name))
        total = draft.receive()
        if node.mean:
            total = functions.divide(total, draft.trace.length()).shift_round(functions.FRACTION)
        return Fixed(draft, total.saturate(CURRENT_LIMIT), sent.step)

    def _gather(self, node: Node) -> list[Fixed]:
        """Bring the inputs of an elementwise node into the population that is ready last."""
        home = max((self._values[source].home for source in node.inputs), key=self._drafts.index)
        if home.once != (node in self._graph.once):
            home = self._draft(node, node.name or "first")
        inputs = []
        for source in node.inputs:
            if (value := self._values[source]).home is not home:
                sent = self._state(source)
                self._projections.append(Direct(source=sent.signal, target=home.name))
                value = Fixed(home, home.receive(), sent.step)
            inputs.append(value)
        return inputs

    def _draft(self, node: Node, name: str, role: Role = "other", size: int | None = None) -> Draft:
        """A new population, with a neuron for each of a node's channels unless `size` says otherwise."""
        name = stem = name.lstrip(".")
        repeats = 1
        while any(draft.name == name for draft in self._drafts):
            repeats += 1
            name = f"{stem}#{repeats}"
        self._drafts.append(Draft(name, size or node.width, node in self._graph.once, role))
        return self._drafts[-1]

    def _send(self, node: Node, code: Code, step: Real, centre: Real, spikes: bool = False) -> Sent:
        value = self._values[node]
        sent = Sent((value.spikes if spikes else value.payloads)(code, step, centre), step, centre)
        self.observed.setdefault(value.home.name, (node, sent))
        return sent

    def _into_synapses(self, node: Node, step: Array) -> Sent:
        return self._send(
            node, SYNAPSE, step, self._values[node].exact_centre(step, self._spreads[node].centre)
        )

    def _state(self, node: Node) -> Sent:
        if node not in self._states:
            self._states[node] = self._send(node, STATE, self._unit(node), 0.0)
        return self._states[node]

    def _centred_spikes(self, node: Node) -> Sent:
        if node not in self._spikes:
            spread = self._spreads[node]
            rms = np.sqrt(spread.square_about_centre.mean())
            # Values that never varied in calibration, as in one sample, are scaled by their size.
            reach = spread.reach.max() if rms > 0 else spread.magnitude.max()
            fineness = self._once_fineness if node in self._graph.once else 1
            step, code = self._step((rms or np.sqrt(spread.square.mean())) / fineness, reach)
            self._spikes[node] = self._send(node, code, step, spread.centre, spikes=True)
        return self._spikes[node]

    def _step(self, rms: Array, reach: Array) -> tuple[Array, Code]:
        """The step for a site, and the shortest code that has room for its values."""
        step = _positive(np.maximum(self._alpha * rms, _LEVEL_ROOM * reach / _MAX_LEVEL))
        return step, self._code.reaching(math.ceil(np.max(_LEVEL_ROOM * reach / step)))

    def _synapse_reach(self, node: Node) -> Array:
        spread = self._spreads[node]
        return _positive(np.maximum(spread.reach, spread.magnitude.max() / 1024))

    def _unit(self, node: Node) -> float:
        """The step of a node's value as 24-bit state: a power of two."""
        largest = float(_positive(self._spreads[node].magnitude.max()))
        return float(2.0 ** math.ceil(math.log2(_STATE_ROOM * largest / STATE.limit)))

    @cached_property
    def _around_attention(self) -> set[Node]:
        """The nodes that make Q, K and V, and those that read attention's output."""
        found = {n for n in self._graph.nodes if any(isinstance(x, ops.Attention) for x in n.inputs)}
        for node in reversed(self._graph.nodes):
            if isinstance(node, ops.Attention) or (node in found and isinstance(node, ops.Affine)):
                found.update(node.inputs)
        return found


def _positive(scales: Array) -> Array:
    """Any scale will do for values that are all zero."""
    scales = np.asarray(scales, np.float64)
    return np.where(scales > 0, scales, scales.max() or 1.0)
