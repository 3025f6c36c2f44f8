"""The matrix products of a graph: their names, roles and dense work, which spikes are compared with."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from neuro.conversion.graph.graph import Graph
from neuro.conversion.graph.neurons import OnGrid
from neuro.conversion.graph.nodes import (
    Add,
    Affine,
    Aggregated,
    Blanked,
    Embedded,
    Linear,
    LinearScores,
    Mix,
    Node,
    Norm,
    Rotary,
    Scores,
)
from neuro.network.arrays import Array
from neuro.network.pipeline.host import Tokens, embed
from neuro.network.pipeline.parts import Accumulated, Projection, Role, Synaptic
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.source import Product

_NOTABLY_PRUNED = 0.1  # rounding alone makes some zeros


def products(graph: Graph) -> tuple[Product, ...]:
    """A graph's products in its order. For a spiking model they are those of one time step."""
    work, names = [], layer_names(graph)
    joined = set()  # the sequences whose tokens in front have joined the others
    for node in graph.nodes:
        tokens = graph.tokens(node)
        prefix = 0 if tokens.sequence in joined else graph.sequence(node).prefix
        if isinstance(node, Blanked):
            joined.add(tokens.sequence)
        elif isinstance(node, Linear):
            shares = graph.layers[node.inputs[0]][0] is not node and node.taps == 1
            inputs, taps = node.weight.shape[1] // node.groups, 1 if tokens.is_single else node.taps
            shape = Product(
                names[node], "linear", inputs, node.width, tokens, shares, prefix=prefix, taps=taps
            )
            gate = graph.gate(node)
            work.append(replace(shape, chosen=(gate.chosen.count, gate.chosen.width)) if gate else shape)
        elif isinstance(node, Aggregated):
            edges = len(node.adjacency.weights)
            work.append(Product(names[node], "edges", node.width, node.width, tokens, nonzero=edges))
        elif isinstance(node, Mix) and node.is_linear:
            _, keys, values = node.operands
            shape = Product(
                names[node],
                "linear attention",
                keys.width,
                values.width,
                band=node.scores.band,
                heads=node.scores.width,
            )
            work += [replace(shape, tokens=graph.tokens(keys)), replace(shape, tokens=tokens)]
        elif isinstance(node, Scores | Mix) and not isinstance(node, LinearScores):
            scores = node.scores if isinstance(node, Mix) else node
            name, width = names[node], node.inputs[1].width * scores.group
            shape = Product(name, "attention", width, width, tokens, band=scores.band, group=scores.group)
            has_own_keys = graph.keys(scores).extent == tokens.extent and not scores.is_cross
            work.append(shape if has_own_keys else replace(shape, keys=graph.keys(scores)))
    return tuple(work)


def named(work: Iterable[Product], projections: Iterable[Projection]) -> tuple[Product, ...]:
    """Name each product after the population that does its work. Projections stand in the same order."""
    synaptic = (projection for projection in projections if isinstance(projection, Synaptic))
    targets = (p.target for p in synaptic for _ in range(2 if isinstance(p, Accumulated) else 1))
    return tuple(replace(product, layer=target) for product, target in zip(work, targets, strict=True))


def with_source_work(network: Pipeline, graph: Graph, work: Sequence[Product]) -> Pipeline:
    """The network of a reduced graph, with its source's `work` as the dense work that S is counted against.

    The work of a layer that was dropped counts at the next population that has synapses.
    """
    populations: dict[tuple[str, str], list[str]] = defaultdict(list)
    for own, done in zip(products(graph), network.products, strict=True):
        populations[own.layer, own.kind].append(done.layer)
    backwards, layer = [], network.readout.source.population
    for product in reversed(work):
        layer = (populations[product.layer, product.kind] or [layer]).pop()
        backwards.append(replace(product, layer=layer))
    return replace(network, products=tuple(reversed(backwards)))


def with_sparse_features(work: Sequence[Product], graph: Graph, batches: Sequence[Tokens]) -> list[Product]:
    """A graph network's products, where those that read its nodes' features say how many are not zero."""
    if not any(product.kind == "edges" for product in work):
        return list(work)
    nonzero, names = dict[str, int](), layer_names(graph)
    for site, layers in graph.layers.items():
        given = site.inputs[0] if isinstance(site, OnGrid) else site
        if isinstance(given, Embedded) and [term.kind for term in given.terms] == ["features"]:
            entries = sum(np.count_nonzero(embed(given.terms, tokens)) for tokens in batches)
            samples = sum(len(tokens.lengths) for tokens in batches)
            nonzero |= {names[layer]: max(round(entries / samples), 1) for layer in layers if layer.taps == 1}
    return [replace(p, nonzero=nonzero.get(p.layer)) if p.kind == "linear" else p for p in work]


def share_of(
    work: Sequence[Product], graph: Graph, lengths: Array, nonzero: Callable[[Linear], int] | None = None
) -> float:
    """A graph's multiply-accumulates over those of some `work`. `nonzero` counts a layer's weights."""
    layers, macs = (node for node in graph.nodes if isinstance(node, Linear)), 0.0
    for product in products(graph):
        density = 1.0
        if nonzero and product.kind == "linear":
            density = nonzero(next(layers)) / (product.inputs * product.outputs)
        macs += density * int(product.macs(lengths).sum())
    return macs / max(sum(int(product.macs(lengths).sum()) for product in work), 1)


def pruned_share(network: Pipeline) -> float:
    """The share of the source's linear weights that are zero or removed, or 0 if rounding explains it."""
    whole = sum(product.inputs * product.outputs for product in network.products if product.kind == "linear")
    kept = sum(dense.weights.nonzero for dense in network.fixed.values())
    return 1 - kept / whole if kept < (1 - _NOTABLY_PRUNED) * whole else 0.0


def layer_names(graph: Graph) -> dict[Node, str]:
    """The name of each product. The parts of a float model's fused layer end in `.q`, `.k` and `.v`."""
    names: dict[Node, str] = {node: node.name or "linear" for node in graph.nodes if isinstance(node, Linear)}
    uses = Counter(names.values())
    if not graph.spikes:
        names |= {node: f"{node.name}.{part}" for node, part in _makers(graph) if uses[names[node]] > 1}
    names |= {node: node.name or "edges" for node in graph.nodes if isinstance(node, Aggregated)}
    names |= {node: f"{node.name}.scores" for node in graph.nodes if isinstance(node, Scores)}
    return names | {node: f"{node.name}.context" for node in graph.nodes if isinstance(node, Mix)}


def layer_roles(graph: Graph) -> dict[Node, Role]:
    """The role of each product. Attention's projections make Q, K and V, or read its output."""
    roles: dict[Node, Role] = defaultdict(lambda: "other")
    roles |= {node: "attention projection" for node, _ in _makers(graph)}
    for node in graph.nodes:
        if isinstance(node, Scores | Mix):
            roles[node] = "attention product"
        elif isinstance(node, Linear):
            source = _origin(graph, node.inputs[0]) if graph.spikes else node.inputs[0]
            if isinstance(source, Mix):
                roles[node] = "attention projection"
    return roles


def unused_name(name: str, taken: Collection[str]) -> str:
    """A name as it is, or with `#2`, `#3` and so on if it is taken."""
    candidates = (f"{name}#{number}" for number in count(2))
    return next(other for other in candidates if other not in taken) if name in taken else name


def _makers(graph: Graph) -> Iterator[tuple[Node, str]]:
    """Yield each linear layer that makes queries, keys or values, with `q`, `k` or `v`."""
    for mix in (node for node in graph.nodes if isinstance(node, Mix)):
        for source, part in zip((*mix.scores.inputs, mix.inputs[1]), "qkv", strict=True):
            if isinstance(maker := _origin(graph, source), Linear):
                yield maker, part


def _origin(graph: Graph, node: Node) -> Node:
    """The node before any scales, norms and rotations. In a spiking model it lies before the neurons too."""
    while isinstance(node, Affine | Norm | Rotary) or (
        graph.spikes and node.inputs and not isinstance(node, Linear | Mix | Scores | Add)
    ):
        node = node.inputs[0]
    return node
