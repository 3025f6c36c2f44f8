"""The whole conversion of a model that spikes already."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from neuro.conversion import export
from neuro.conversion.converter import calls_of
from neuro.conversion.export import Call
from neuro.conversion.nodes import Embedded
from neuro.conversion.options import Options
from neuro.conversion.passes.narrowing import drop_unread
from neuro.conversion.products import named, pruned_share
from neuro.conversion.spiking import nodes, weights
from neuro.conversion.spiking.capture import Reading, capture
from neuro.conversion.spiking.graph import SpikingGraph
from neuro.conversion.spiking.lowering import Lowering
from neuro.conversion.spiking.signals import LIKE_FLOAT, ROUNDED
from neuro.conversion.spiking.stepping import Stepped, stepped
from neuro.conversion.trials import relative
from neuro.engine import stages
from neuro.engine.run import Activity, PipelineRun
from neuro.engine.threads import thread_count
from neuro.errors import ConversionError, InputError
from neuro.network.packing import WIDE_BITS
from neuro.network.parts import Dense
from neuro.network.pipeline import Pipeline
from neuro.network.source import Conversion, label_names
from neuro.network.timetable import Timetable

_MOST_ROWS = 2**16  # of calibration data that is run, as tokens times steps
_PADDING_TOLERANCE = 0.02
_SUSPECT_ERROR, _EXACT_ERROR = 0.1, 1e-3
_WIDENINGS = 3


def read(model: nn.Module, calibration: Iterable[Any], options: Options) -> tuple[Stepped, SpikingGraph]:
    """The model with its loop over time, and its graph."""
    with export.evaluating(model) as evaluated:
        whole, graph, _, _ = _read(evaluated, calibration, options)
    return whole, graph


def convert(model: nn.Module, calibration: Iterable[Any], options: Options) -> Pipeline:
    with export.evaluating(model) as model:
        whole, source, reading, calls = _read(model, calibration, options)
        graph, takes_spikes = _with_input_range(source.with_patches_cut(), calls)
        graph = replace(graph, output=drop_unread(graph.output, nodes.needs))
        some = list(_unpadded(graph, reading, calls))
        network = _lowered(graph, takes_spikes, options, some)
        for _ in range(0 if graph.is_exact else _WIDENINGS):  # the two samples traced may have been quiet
            if not any(_run(network, call).activity.saturations for call in some):
                break
            graph = replace(graph, largest={key: 8 * size for key, size in graph.largest.items()})
            network = _lowered(graph, takes_spikes, options, some)
        _require_blind_to_padding(whole, network, reading, calls)
        network = replace(network, products=named(source.products(), network.projections))
        conversion = _compared(whole, network, some, graph.is_exact)
        if conversion.output_error > _SUSPECT_ERROR:
            _require_same_answers(
                whole, _lowered(graph, takes_spikes, Options(weight_bits=None), some), some[0]
            )
        return replace(network, conversion=conversion, labels=label_names(model))


def _lowered(graph: SpikingGraph, takes_spikes: bool, options: Options, calls: Sequence[Call]) -> Pipeline:
    layers = [node for node in graph.nodes if isinstance(node, nodes.Synapses)]
    if options.is_compact and all(layer.bits for layer in layers):
        raise InputError("The model's layers hold their own weight_bits and zeros. Leave both options out.")
    plain = {layer: weights.plainly(layer, max(options.bits, 8)) for layer in layers}
    lowering = Lowering(graph, plain, LIKE_FLOAT if options.bits == WIDE_BITS else ROUNDED, takes_spikes)
    if not options.is_compact:
        return lowering.network
    runs = [_run(lowering.network, call) for call in calls]
    compact = {
        layer: weights.compensated(layer, _inputs(own, runs), options.bits, options.prune)
        for layer, own in lowering.projections.items()
    }
    return Lowering(graph, compact, ROUNDED, takes_spikes).network


def _require_same_answers(whole: Stepped, network: Pipeline, call: Call) -> None:
    """With float weights kept. A tie that breaks the other way can change one answer, but not most."""
    tokens = network.unpad(call.arguments)
    expected, found = (
        network.readout.as_rows(y, tokens) for y in (whole.run(call).numpy(), _run(network, call).output)
    )
    if (
        np.median(
            np.linalg.norm(found - expected, axis=1) - _SUSPECT_ERROR * np.linalg.norm(expected, axis=1)
        )
        > 0
    ):
        raise ConversionError(
            "The model computes something that its operators do not show. Remove random numbers, state "
            "outside its neurons and work in NumPy, and keep the currents of neuro.layers within ±128."
        )


def _read(
    model: nn.Module, calibration: Iterable[Any], options: Options
) -> tuple[Stepped, SpikingGraph, Reading, list[Call]]:
    options.require_spiking()
    export.require_finite_weights(model)
    calls = calls_of(model, calibration)
    example = max(calls, key=lambda call: next(iter(call.tensors.values())).numel())
    whole = stepped(model, example, options.steps)
    return whole, *capture(whole, whole.own(example), options.max_tokens), list(map(whole.own, calls))


def _with_input_range(graph: SpikingGraph, calls: Sequence[Call]) -> tuple[SpikingGraph, bool]:
    """Tracing saw two samples. Also says whether all the host's features are spikes."""
    largest, are_spikes = dict(graph.largest), True
    for tokens in (graph.signature.unpad(call.arguments) for call in calls):
        if tokens.lengths.max() > graph.max_tokens:
            raise InputError(
                f"A calibration sample has {tokens.lengths.max()} tokens, but max_tokens is "
                f"{graph.max_tokens}. Shorten it or raise max_tokens."
            )
        for node in (node for node in graph.nodes if isinstance(node, Embedded)):
            values, key = [term.values(tokens) for term in node.terms], (node.name, Embedded)
            largest[key] = max(largest.get(key, 0), sum(float(np.abs(own).max()) for own in values))
            are_spikes &= bool(((values[0] == 0) | (values[0] == 1)).all())
    return replace(graph, largest=largest), are_spikes


def _unpadded(graph: SpikingGraph, reading: Reading, calls: Sequence[Call]) -> Iterator[Call]:
    """Some of the batches, each cut to its shortest sample, so that the source's rates hold no padding."""
    rows = 0
    for call in calls:
        tokens = graph.signature.unpad(call.arguments)
        yield reading.cut(call, None, None if tokens.real.all() else int(tokens.lengths.min()))
        if (rows := rows + int(tokens.lengths.sum()) * graph.steps) >= _MOST_ROWS:
            return


def _run(network: Pipeline, call: Call) -> PipelineRun:
    return stages.simulate(network, network.unpad(call.arguments), (), thread_count(None))


def _inputs(projection: Dense, runs: Sequence[PipelineRun]) -> Any:
    sent = (Timetable(run.network, run.lengths).on(projection, run.levels[projection.source]) for run in runs)
    return np.concatenate(list(sent))


def _require_blind_to_padding(
    whole: Stepped, network: Pipeline, reading: Reading, calls: Sequence[Call]
) -> None:
    """Padding never enters a network, so it must not change the source's answer."""
    for call in calls:
        if (tokens := network.unpad(call.arguments)).real.all():
            continue
        sample = int(tokens.lengths.argmin())
        padded = reading.cut(call, 1, first=sample)
        answers = [
            network.readout.as_rows(whole.run(own).numpy(), network.unpad(own.arguments))
            for own in (padded, reading.cut(padded, None, int(tokens.lengths[sample])))
        ]
        if np.linalg.norm(answers[0] - answers[1]) > _PADDING_TOLERANCE * np.linalg.norm(answers[1]):
            raise ConversionError(
                "The model's answer changes with the padding of its batch, and a network takes none. Mask "
                "the keys, the values and any mean over tokens, or convert it without a mask."
            )
        return


def _compared(whole: Stepped, network: Pipeline, calls: Sequence[Call], is_exact: bool) -> Conversion:
    """Each neuron module's rate and the output, in the source and in the network."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    error, signal, activity = 0.0, 0.0, Activity()

    def count(path: str, side: str, spikes: Any) -> None:
        sums[path].update({side: float(abs(spikes).sum()), f"{side} count": int(np.prod(spikes.shape))})

    with ExitStack() as hooks:
        for name, module in whole.model.named_modules():
            if (path := whole.path(name)) in network.neurons:
                hooks.enter_context(
                    module.register_forward_hook(
                        lambda _, __, y, path=path: count(path, "source", export.first_tensor(y))
                    )
                )
        for call in calls:
            expected, run = whole.run(call).numpy(), _run(network, call)
            for path, train in run.trains.items():
                count(path.partition("#")[0], "network", train)
            error, signal = error + np.square(run.output - expected).sum(), signal + np.square(expected).sum()
            activity += run.activity
    is_exact &= not error > _EXACT_ERROR**2 * signal and all(
        own["source"] == own["network"] or own["source count"] != own["network count"]
        for own in sums.values()
    )
    rates = {
        path: (
            None if is_exact else own["source"] / own["source count"],
            own["network"] / own["network count"],
        )
        for path, own in sums.items()
    }
    fixed = [projection for projection in network.projections if isinstance(projection, Dense)]
    return Conversion(
        code="native",
        alpha=None,
        samples=activity.samples,
        output_error=relative(error, signal),
        error_budget=None,
        layer_errors={},
        method="exact" if is_exact else "rounding",
        weight_bits=max(fixed, key=lambda projection: projection.weights.size).bits if fixed else 8,
        prune=pruned_share(network),
        s=activity.s,
        firing_rates={path: rates[path] for path in network.neurons if path in rates},
    )
