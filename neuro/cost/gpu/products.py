"""The work that a GPU does in place of a network: its source's products and recurrences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from neuro.network.pipeline.host import Features
from neuro.network.pipeline.parts import Population
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.source import Product

_NARROW_WEIGHTS = (
    2,
    4,
)  # the bits that GPUs have kernels for: BitNet's for ternary weights, and the usual ones


def products_of(network: Pipeline, factored: bool = True) -> tuple[Product, ...]:
    """The products that a GPU runs: the source's, on every frame of the input, less the savings it can use.

    A `baseline_model` shares no saving. Unless `factored`, the two factors of a layer are one product,
    no preview is used, and a graph's features are dense.
    """
    shrunk = _shrunk(network, factored)
    products = network.baseline or tuple(_previewed(network, shrunk) if factored else map(_densified, shrunk))
    readers = _readers_of_frames(network)
    framed = [
        replace(p, inputs=p.inputs * network.steps) if i in readers else p for i, p in enumerate(products)
    ]
    recurrent = () if network.baseline else (p for p in network.populations if p.has_sequence_state)
    return *_with_experts_grouped(framed), *(_recurrence(network, population) for population in recurrent)


def _densified(product: Product) -> Product:
    return replace(product, nonzero=None) if product.kind == "linear" else product


def _shrunk(network: Pipeline, factored: bool) -> Iterator[Product]:
    """The source's products, without those that were dropped, and each as small as it is in the network."""
    if not (network.conversion and network.conversion.sparsity):
        yield from (_compact(network, product) for product in network.products)
        return
    last = {product.layer: index for index, product in enumerate(network.products)}  # others were dropped
    factors, launched = network.fixed.keys() - last.keys(), set[str]()
    for index, product in enumerate(network.products):
        layer, is_pair = (
            product.layer,
            product.kind == "linear attention" and product.layer in network.accumulated,
        )
        if not (is_pair or (index == last[layer] and layer in network.synaptic)):
            continue
        product = product if is_pair else replace(product, tokens=network[layer].tokens)
        if layer not in network.fixed or (down := network.fixed[layer].source.population) not in factors:
            yield _compact(network, product)
            continue
        first, second = (
            _compact(network, replace(product, layer=name, outputs=network[name].size))
            for name in (down, layer)
        )
        if not factored:
            yield replace(second, inputs=first.inputs, weight_bits=None, sparse=False)
            continue
        yield from [first] * (down not in launched)
        yield replace(second, shares_input=down in launched, taps=1)
        launched.add(down)


def _previewed(network: Pipeline, products: Iterator[Product]) -> Iterator[Product]:
    """Put its preview before each layer whose clusters sleep, and take those as experts that it chooses."""
    for product in products:
        if wake := network.clustered.get(product.layer):
            clusters = network.neurons_sent(wake)
            yield replace(product, layer=wake.source.population, outputs=clusters, sparse=False)
            product = replace(product, shares_input=False, chosen=(wake.woken, clusters))
        yield product


def _with_experts_grouped(products: Sequence[Product]) -> Iterator[Product]:
    """Fuse the like products of one router's experts, which a GPU launches together."""
    launched = set[Product]()
    for product in products:
        if not product.chosen:
            launched.clear()
        elif (shape := replace(product, layer="")) in launched:
            product = replace(product, shares_input=True)
        else:
            launched.add(shape)
        yield product


def _recurrence(network: Pipeline, population: Population) -> Product:
    """A layer's work on the state that passes from token to token, fused with any product of that layer.

    A neuron takes a multiply-accumulate for each variable, and one for each product of two values that
    change with the token. Its other multiplications only rescale integers, which a GPU need not do.
    """
    changes, products = list[bool](), 0
    for step in population.program.steps:
        operands = [changes[operand] for operand in step.operands]
        changes.append(step.operator == "input" or any(operands))
        products += step.operator == "multiply" and all(operands)
    variables = sum(state.size for state in population.state if state.lifetime == "sequence")
    state, macs = population.size * variables, population.size * (variables + products)
    return Product(
        population.name, "recurrence", state, macs, population.tokens, population.name in network.synaptic
    )


def _compact(network: Pipeline, product: Product) -> Product:
    """Shrink a product by the heads and neurons that were removed, to weights as few and narrow as ours.

    A layer that is at least half zeros is granted the 2:4 pattern, whatever its own.
    """
    if written := network.written.get(product.layer):
        width = _live_neurons(network, network.writer(product.layer).population) * written.group
        return replace(product, inputs=min(width, product.inputs), outputs=min(width, product.inputs))
    if accumulated := network.accumulated.get(product.layer):
        keys, values = (network[factor.source.population].size for factor in network.factors(product.layer))
        return replace(product, inputs=keys, outputs=values, heads=accumulated.heads)
    if product.layer not in network.fixed:
        return product
    weights = network.fixed[product.layer].weights
    inputs = min(max(int(np.count_nonzero(weights.fan_out)), 1), product.inputs)
    outputs = min(_live_neurons(network, product.layer), product.outputs)
    return replace(
        product,
        inputs=inputs,
        outputs=outputs,
        weight_bits=next((bits for bits in _NARROW_WEIGHTS if weights.bits <= bits), None),
        sparse=2 * weights.nonzero <= inputs * outputs,
    )


def _live_neurons(network: Pipeline, name: str) -> int:
    dense = network.fixed.get(name)
    return max(int(np.count_nonzero(dense.weights.fan_in)), 1) if dense else network[name].size


def _readers_of_frames(network: Pipeline) -> set[int]:
    """The places of the products that read an input with a frame for each time step.

    The GPU runs once, so they take all the frames, stacked as channels.
    """
    terms = [(feed.target, term) for feed in network.feeds for term in feed.terms]
    unmixed = {target for target, term in terms if isinstance(term, Features) and term.by_step}
    if network.baseline:
        later = (i for i, product in enumerate(network.baseline) if i and not product.shares_input)
        return set(range(next(later, len(network.baseline)))) if unmixed else set()
    readers = set[str]()
    for population in network.populations:
        for projection in network.into(population.name):
            if projection.source.population in unmixed and not projection.is_recurrent:
                (readers if projection is network.synapses(population.name) else unmixed).add(population.name)
    return {i for i, p in enumerate(network.products) if p.layer in readers and p.kind == "linear"}
