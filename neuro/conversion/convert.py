"""The one driver of a conversion: capture a model's graph, check it, and quantise and lower it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from neuro.conversion import cache, decoders, isolation
from neuro.conversion.batches import calls_of, with_plain_arguments
from neuro.conversion.calls import Call, evaluating, require_finite_weights, source_outputs
from neuro.conversion.capture.exported.examples import exported_arguments
from neuro.conversion.capture.exported.tracer import trace
from neuro.conversion.capture.stablehlo.sources import is_stablehlo, translated
from neuro.conversion.capture.watched.libraries import is_spiking
from neuro.conversion.capture.watched.readings import Reading, watch
from neuro.conversion.capture.watched.stepping import Looped, Stepped, steppings
from neuro.conversion.capture.watched.survey import survey
from neuro.conversion.checks import answers
from neuro.conversion.checks.exported import verified
from neuro.conversion.checks.watched import generalised, require_blind_to_padding
from neuro.conversion.copies import private_copy, with_values
from neuro.conversion.graph.graph import Graph
from neuro.conversion.graph.passes.folding import cut_patches
from neuro.conversion.graph.products import named, products, with_sparse_features
from neuro.conversion.options import Options
from neuro.conversion.quantise import exact, search
from neuro.conversion.rules.custom import Rules
from neuro.conversion.sparsify import pricing
from neuro.errors import InputError, NeuroError
from neuro.network.arrays import Array
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.source import label_names


@dataclass(frozen=True)
class Capture:
    """A model's graph, with the calibration batches that it was captured on.

    Attributes:
        stepped, reading: If the model spikes already, the model with its loop over time, and what the axes
            of its first argument are.
    """

    graph: Graph
    calls: list[Call]
    stepped: Stepped | None = None
    reading: Reading | None = None

    @property
    def tokens(self) -> list[Tokens]:
        """The calibration batches without their padding. One that is too narrow to run still shows ranges."""
        signature = self.graph.signature
        graph = replace(
            self.graph,
            signature=replace(signature, widths=(min(signature.widths[0], 2), signature.widths[1])),
        )
        return [(self.graph if self.stepped else graph).unpad(call.arguments) for call in self.calls]


def convert(
    model: Any,
    batches: Iterable[Any],
    options: Options,
    rules: Mapping[Any, Any] | None = None,
    *,
    cached: bool = True,
    architecture: str | None = None,
    outputs: int | None = None,
    announce: Callable[[str], None] = lambda _: None,
    others: list[Pipeline] | None = None,
    on_cached: Callable[[str], None] = lambda _: None,
) -> Pipeline:
    """Convert a torch or StableHLO model, or fetch the same conversion from the cache.

    Args:
        architecture: Text that fixes everything about the model but its weights. With it, a cached
            conversion is found without capturing the model.
        outputs: How many of a float model's outputs to convert. By default, all.
        announce: Is told of each step as it starts.
        others: Is filled with the other networks that `sparsify` tried on its way.
        on_cached: Is given the name under which the cache keeps them all.
    """
    if is_stablehlo(model):
        if rules:
            raise InputError("rules are for a torch model, not for StableHLO. Leave them out.")
        model = translated(model, batches := list(batches))
    calls, user_rules, labels, key = calls_of(model, batches), Rules(rules), label_names(model), None
    keeps_others = options.sparsify and others is not None

    @functools.cache
    def captured() -> Capture:
        announce("reading the model")
        capture = _capture(model, private, calls, options, user_rules, outputs)
        if capture.stepped and capture.reading:
            require_blind_to_padding(capture.stepped, capture.reading, capture.graph, capture.calls)
        return capture

    with isolation.exclusive():
        private = private_copy(model, defers=True)
        if cached:
            known = architecture and not rules and cache.known_model(private, architecture)
            key = cache.key(known or captured().graph, calls, options, labels, outputs, keeps_others)
        if not (networks := cache.fetch(key)):
            made = _quantised(captured(), options, announce)[: None if keeps_others else 1]
            cache.store(key, networks := [replace(network, labels=labels) for network in made])
    if key:
        on_cached(key)
    if others is not None:
        others += networks[1:]
    return networks[0]


def read(
    model: nn.Module, batches: Iterable[Any], options: Options, rules: Mapping[Any, Any] | None = None
) -> Capture:
    """Capture and check a model's graph, without converting it. Any loop over time runs the model itself."""
    calls = calls_of(model, batches)
    with isolation.exclusive():
        capture = _capture(model, private_copy(model), calls, options, Rules(rules), outputs=1)
    _ = capture.tokens  # a batch that the graph cannot take is refused at once
    return replace(capture, stepped=capture.stepped and capture.stepped.around(model))


def _capture(
    model: nn.Module,
    private: nn.Module,
    calls: list[Call],
    options: Options,
    rules: Rules,
    outputs: int | None,
) -> Capture:
    """Capture a model through its private copy, in the way that suits it."""
    require_finite_weights(private)
    if spikes(private, calls, rules):
        options.require_spiking()
        private = with_values(private)
        example = max(calls, key=_size)
        choices, found = steppings(private, example, options.steps, rules)
        watcher, graph = watch(choices, found, adapted := choices[0].adapted(example), rules)
        graph, whole = generalised(watcher, adapted, graph, options.max_tokens), watcher.stepped
        capture = Capture(graph, list(map(whole.adapted, calls)), whole, watcher.reading)
    else:
        options.require_unspiking()
        example = max(calls, key=_fullness)
        capture = Capture(_exported(model, private, example, options, rules, outputs), calls)
    signature = with_plain_arguments(capture.graph.signature, model, example)
    if signature.source and decoders.writes_text(model):
        signature = replace(signature, start=decoders.start_ids(private_copy(model, defers=True), calls[0]))
    return replace(capture, graph=replace(capture.graph, signature=signature))


def _exported(
    model: nn.Module, private: nn.Module, call: Call, options: Options, rules: Rules, outputs: int | None
) -> Graph:
    """The graph that exporting a model's private copy gives, checked against another copy."""
    arguments = exported_arguments(private, call, rules, outputs=outputs)
    traced = functools.lru_cache(1)(lambda tokens: trace(arguments, tokens, rules.curves))
    return verified(traced, lambda: private_copy(model, defers=True), arguments, options.max_tokens)


def spikes(model: nn.Module, calls: list[Call], rules: Rules) -> bool:
    """True if a model spikes already. One with code of its own is run, since it may spell out its neurons."""
    packages = {type(module).__module__.partition(".")[0] for module in model.modules()}
    has_script = any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())
    if is_spiking(model) or (packages <= {"neuro", "torch", "transformers"} and not has_script):
        return is_spiking(model)
    try:
        return survey(private_copy(model, defers=True), min(calls, key=_size), rules).spikes
    except NeuroError:  # exporting it will say why
        return False


def _size(call: Call) -> tuple[int, int]:
    return len(call.tensors), next(iter(call.tensors.values())).numel()


def _fullness(call: Call) -> tuple[int, int]:
    """How good a call is as an example to export: it should have a mask if any has, and be the longest."""
    return len(call.tensors), max(max(x.shape[:2], default=0) for x in call.tensors.values())


def _quantised(capture: Capture, options: Options, announce: Callable[[str], None]) -> list[Pipeline]:
    """A capture's network, and any others that were tried. Their dense work is the captured graph's."""
    cut = replace(capture, graph=cut_patches(capture.graph))
    graph, tokens, work = cut.graph, cut.tokens, products(capture.graph)
    if options.sparsify:
        return [candidate.network for candidate in pricing.search(graph, work, tokens, options, announce)]
    if not (capture.stepped and capture.reading):
        try:
            network = search.convert(graph, tokens, options, announce)
        except NeuroError:
            if not any(graph.later):
                raise
            network = search.convert(graph.without(graph.outputs[1:]), tokens, options, announce)
        kept = zip(capture.graph.later, network.later_readouts, strict=True)
        work = products(capture.graph.without([output for output, is_kept in kept if output and not is_kept]))
        return [replace(network, products=named(work, network.projections))]

    announce("rounding")
    calls = list(answers.unpadded(capture.stepped, graph, capture.reading, capture.calls))
    trials = [graph.unpad(call.arguments) for call in calls]
    network, unrounded = exact.convert(graph, tokens, trials, options)
    network = replace(network, products=named(with_sparse_features(work, graph, tokens), network.projections))
    conversion = answers.compared(capture.stepped, graph, network, calls)
    if conversion.output_error > answers.SUSPECT_ERROR:
        is_rounded = options.weight_bits is not None
        like_float = (
            exact.convert(graph, tokens, trials, Options(weight_bits=None))[0] if is_rounded else network
        )
        answers.require_same(capture.stepped, graph, like_float, calls[0])
    if unrounded:
        total, added = answers.layer_errors(network, unrounded, trials)
        conversion = replace(conversion, layer_errors=total, own_errors=added)
    return [replace(network, conversion=conversion)]


def cautions(network: Pipeline) -> Iterator[str]:
    """Yield a sentence on each thing that a float model does and its network does not."""
    if missing := [str(index) for index, kept in enumerate(network.later_readouts, start=1) if not kept]:
        yield (
            f"run.outputs will hold None at {', '.join(missing)}, where the model's output has no spiking "
            "form near enough to it. To learn why, convert a model that returns that output first."
        )
    if (fewest := network.signature.widths[0]) > 2 and not network.neurons:
        yield (
            f"The model computes something else on fewer than {fewest} tokens, so the network takes only "
            f"batches that are at least that wide. For the others, convert with max_tokens={fewest - 1}."
        )


def source_output(model: nn.Module, batch: Any, looped: Pipeline | None) -> Array:
    """What a model answers in eval mode, from rest. It is called once for each step of a `looped` network."""
    with evaluating(model, defers=True) as model:
        call = Call.of(model, batch)
        whole = Stepped(Looped(model, looped.steps, bool(looped.signature.time)) if looped else model, 0)
        return whole.run(whole.adapted(call)).numpy()


def all_source_outputs(model: nn.Module, batch: Any) -> list[Array]:
    """Every output of a float model in eval mode."""
    with evaluating(model, defers=True) as model:
        return [output.numpy() for output in source_outputs(model, Call.of(model, batch))]


def with_baseline(network: Pipeline, model: Any, batch: Any) -> Pipeline:
    """A network with the products of the non-spiking model that GPUs are to run."""
    if not isinstance(model, nn.Module):
        raise InputError(f"baseline_model must be a torch.nn.Module, not {type(model).__name__}.")
    if is_spiking(model):
        raise InputError("baseline_model spikes. Give its non-spiking counterpart, or leave it out.")
    if time := network.signature.time:  # it is given one frame
        name, frames = next(iter((call := Call.of(model, batch)).tensors.items()))
        batch = call.arguments | {name: frames.select(time[0], 0)}
    capture = read(model, [batch], Options())
    work = products(capture.graph)
    if network.signature.layout == "batch" and not capture.graph.has_extents:
        extent = int(capture.tokens[0].lengths[0])
        work = tuple(replace(product, tokens=replace(product.tokens, extent=extent)) for product in work)
    return replace(network, baseline=work)
