"""A converted network's hardware design and test vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neuro.engine.pipeline import native
from neuro.engine.run import sample_rows
from neuro.errors import InputError
from neuro.interop.verilog.design import (
    SPIKE_CHANCE,
    BenchVector,
    HardwareDesign,
    Layer,
    Port,
    Stream,
    refusal,
)
from neuro.network.arrays import Array
from neuro.network.features import Feature
from neuro.network.formats.packing import is_ternary
from neuro.network.pipeline.codes import CURRENT_LIMIT
from neuro.network.pipeline.host import Features, Lookup, Tokens
from neuro.network.pipeline.parts import Accumulated, Population, Projection, Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.programmed import Programmed
from neuro.network.pipeline.tokens import Band, TokenAxis, Window
from neuro.network.program.operators import REDUCTIONS
from neuro.network.program.program import Program, Step

DEFAULT_TOKENS = 16
_NOT_BUILT = (
    Feature.SEQUENCE_STATE,
    Feature.PICKS,
    Feature.EDGES,
    Feature.SLEEPING,
    Feature.TWO_SEQUENCES,
)


def design_and_vectors(
    network: Pipeline, batch: Any, max_tokens: int | None, samples: int | None
) -> tuple[HardwareDesign, list[BenchVector]]:
    """A converted network's hardware design, and test vectors from `batch` or from random samples."""
    if isinstance(network, Programmed):
        raise InputError(f"The network is programmed onto {network.device}. Export the converted one.")
    network = network.for_first_output()
    for feature, part, _ in network.needs():
        if feature in _NOT_BUILT:
            raise InputError(f"Verilog cannot express {part}. Save the network in its own format.")
    tokens = None if batch is None else network.unpad(batch)
    design = design_of(network, _buffer_tokens(network, tokens, max_tokens))
    tokens = tokens or _random_tokens(network, samples or design.default_samples, design.max_tokens)
    return design, _vectors(network, tokens)


def design_of(network: Pipeline, max_tokens: int) -> HardwareDesign:
    fed, layers = dict[str, Layer](), dict[str, Layer]()
    for feed in network.feeds:
        bounds = (0, 1) if feed.rounding == "spikes" else (-CURRENT_LIMIT, CURRENT_LIMIT)
        fed[feed.target] = Layer.fed(f"{feed.target} (fed)", network[feed.target].size, bounds)

    def stream(signal: Signal) -> Stream:
        return layers[signal.population].outputs[signal.output]

    for population in network.populations:
        _require_circuit(network, population)
        ports = [Port("level", fed[population.name].outputs[0])] if population.name in fed else []
        for projection in network.inputs(population.name):
            if isinstance(projection, Accumulated):
                factors = network.factors(population.name)
                keys, values = (_ternary(p.target, p.holds, stream(p.source)) for p in factors)
                queries = Port("keys", stream(projection.source), written=keys, heads=projection.heads)
                scores = _scores(population, queries, factors[0].reach, max_tokens)
                layers[scores.name] = scores
                ports.append(Port("values", scores.outputs[0], written=values, heads=projection.heads))
            else:
                ports.append(_port(network, projection, stream))
        band = network.band(population.name) if population.per_token else None
        layers[population.name] = _layer(population, band, ports, max_tokens)
    units = [*(feed.unit for feed in network.feeds), network.readout.unit]
    in_order, output = [*fed.values(), *layers.values()], stream(network.readout.source)
    return HardwareDesign(in_order, output, max_tokens, network.steps, units)


def _require_circuit(network: Pipeline, population: Population) -> None:
    if (name := population.name) in network.recurrent:
        raise refusal(
            name, "it is recurrent, and no layer is built to read its own output. Export to StableHLO."
        )
    tables = (p.reach.table for p in network.into(name) if isinstance(p.reach, Window))
    if not all(population.tokens.is_single and table.size == 1 and table.min() >= 0 for table in tables):
        raise refusal(
            name,
            "it reads several tokens or pixels at once, as a convolution does. Use linear layers and means.",
        )
    if (dense := network.fixed.get(name)) and not is_ternary(dense.weights.values):
        raise refusal(
            name,
            f"its weights have {dense.weights.bits} bits, and only −1, 0 and 1 are built. Train it as a "
            "BinaryLinear or TernaryLinear, or with weight_bits=1 or 2.",
        )
    if any(step.operator in REDUCTIONS for step in population.program.steps):
        raise refusal(name, "it sums over its neurons, as a norm or a softmax does. Use neuro.layers' own.")
    if population.per_token and network.band(name).is_local:
        raise refusal(name, "its attention is local. Use full or causal attention.")
    if population.bias:
        raise refusal(name, "its scores have a bias by position. Leave that out.")


def _port(network: Pipeline, projection: Projection, stream: Callable[[Signal], Stream]) -> Port:
    name, reach, source = projection.target, projection.reach, stream(projection.source)
    token = int(reach.table.item()) if isinstance(reach, Window) else None
    if projection is not network.synapses(name):
        return Port("pooled" if reach.streams else "level", source, token=token)
    if name in network.fixed:
        return Port("weights", source, network.fixed[name].weights.values, token=token)
    synapses = network.written[name]
    written = _ternary(name, synapses.holds, stream(network.writer(name)))
    return Port(synapses.holds, source, written=written, heads=synapses.heads, group=synapses.group)


def _ternary(name: str, holds: str, written: Stream) -> Stream:
    """Require a layer's keys or values to be −1, 0 or 1."""
    if written.reach > 1:
        raise refusal(
            name,
            f"its {holds} reach {written.reach}, and only −1, 0 and 1 are built. Use "
            "SpikingAttention, BinaryAttention or TernaryAttention.",
        )
    return written


def _scores(context: Population, port: Port, band: Band, max_tokens: int) -> Layer:
    """A layer of Q Kᵀ for linear attention. The circuits multiply only by −1, 0 and 1, which Kᵀ V exceeds."""
    layer = Layer(
        name=f"{context.name} (scores)",
        size=port.heads * max_tokens,
        groups=port.heads,
        tokens=TokenAxis(takes=context.tokens.takes),
        band=band,
        ports=[port],
        program=Program((Step("input", value=0),), (0,)),
    )
    layer.measure(max_tokens, context.steps)
    return layer


def _layer(population: Population, band: Band | None, ports: list[Port], max_tokens: int) -> Layer:
    groups, parameters = population.groups, population.parameters
    if population.per_token:
        parameters = parameters.reshape(-1, groups, population.size // groups)[..., :max_tokens]
    size = groups * max_tokens if population.per_token else population.size
    layer = Layer(
        name=population.name,
        size=size,
        groups=groups,
        tokens=TokenAxis(takes=population.tokens.takes),
        band=band,
        ports=ports,
        program=population.program,
        parameters=list(parameters.reshape(-1, size)),
        constants=population.constants,
        memory=[(-state.limit, state.limit) for state in population.state],
    )
    layer.measure(max_tokens, population.steps)
    return layer


def fixed_tokens(network: Pipeline) -> int | None:
    """Number of tokens in every sample of a network, or None if samples may differ in length."""
    signature = network.signature
    if extent := next((p.tokens.extent for p in network.populations if p.tokens.extent), None):
        return extent
    if signature.layout == "batch":
        return signature.prefix + (len(signature.patches.pixels) if signature.patches else 1)
    return signature.length and signature.prefix + signature.length


def _random_tokens(network: Pipeline, samples: int, max_tokens: int) -> Tokens:
    """Random samples of all lengths, with uniform ids, normal features or random spikes."""
    random, lengths = np.random.default_rng(0), np.full(samples, max_tokens)
    if not fixed_tokens(network):
        lengths[1:] = random.integers(1, max_tokens + 1, samples - 1)
    rows, arguments = int(lengths.sum()), dict[str, Array]()
    for feed, term in ((each, term) for each in network.feeds for term in each.terms):
        if isinstance(term, Lookup):
            ids = arguments.get(term.argument, random.integers(2**31, size=rows))
            arguments[term.argument] = ids % len(term.table)
        elif isinstance(term, Features) and (term.argument not in arguments or feed.rounding == "spikes"):
            shape = rows, *[network.steps] * term.by_step, len(term.gain)
            if feed.rounding == "spikes":
                arguments[term.argument] = random.random(shape) < SPIKE_CHANCE
            else:
                arguments[term.argument] = random.normal(size=shape)
    return Tokens(np.arange(max_tokens) < lengths[:, np.newaxis], arguments)


def _vectors(network: Pipeline, tokens: Tokens) -> list[BenchVector]:
    answering = network[network.readout.source.population]
    lengths, levels = answering.tokens.span(tokens.lengths), native.ForwardBatch(network, tokens).answer()
    fed = [network.fed(feed, tokens) for feed in network.feeds]
    rows = zip(sample_rows(network.steps * lengths), sample_rows(answering.rows(lengths)), strict=True)
    return [
        BenchVector(int(length), np.concatenate([x[given].ravel() for x in fed]), levels[answers].ravel())
        for length, (given, answers) in zip(lengths, rows, strict=True)
    ]


def _buffer_tokens(network: Pipeline, tokens: Tokens | None, wanted: Any) -> int:
    """Number of tokens that the design's buffers hold: `wanted` if that is given and possible."""
    longest = int(tokens.lengths.max()) if tokens else 0
    if (fixed := fixed_tokens(network)) and wanted not in (None, fixed):
        raise InputError(
            f"max_tokens is {wanted}, but every sample of this network has {fixed}. Leave it out."
        )
    if wanted is not None and not longest <= wanted <= network.max_tokens:
        raise InputError(
            f"max_tokens is {wanted}, and must lie from {max(longest, 1)} to {network.max_tokens}."
        )
    return int(fixed or wanted or longest or min(DEFAULT_TOKENS, network.max_tokens))
