"""The whole conversion, from a module and its calibration batches to a network."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from neuro.conversion import cache, export, steps
from neuro.conversion.arguments import Arguments
from neuro.conversion.calibration import calibrate
from neuro.conversion.export import Call
from neuro.conversion.graph import Graph
from neuro.conversion.lowering import CODES, Lowering, quantise_weights
from neuro.conversion.tracer import trace
from neuro.conversion.verification import verify
from neuro.errors import InputError, require_choice, require_count
from neuro.network.pipeline import Pipeline
from neuro.network.source import Conversion, label_names

# Sites that send once for a sample cost little, so they get a finer step. It is applied after the
# search: the error budget was set for one step everywhere, and would spend the gain on coarser steps.
_ONCE_FINENESS = 4


@dataclass(frozen=True)
class Options:
    code: str = "binary"
    weight_bits: int = 8
    alpha: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        require_choice("code", self.code, CODES)
        if self.weight_bits != 8:
            raise InputError(f"weight_bits must be 8, not {self.weight_bits!r}.")
        if self.alpha is not None and not (isinstance(self.alpha, int | float) and 0 < self.alpha <= 4):
            raise InputError(f"alpha must be a number above 0 and at most 4, not {self.alpha!r}.")
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens)


def convert(
    model: nn.Module,
    calibration: Iterable[Any],
    options: Options,
    *,
    cached: bool = True,
    architecture: str | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> Pipeline:
    """Convert a model, or fetch the same conversion from the cache.

    Args:
        architecture: Text that fixes everything about the model but its weights. With it, a cached
            conversion is found without exporting the model.
        announce: Is told of each step as it starts.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    calls = _calls(model, calibration)
    with export.evaluating(model) as model:
        export.require_finite_weights(model)
        graph = functools.cache(lambda: _capture(model, calls, options.max_tokens, announce))
        labels = label_names(model)
        if cached:
            content = (architecture, model.state_dict()) if architecture else graph()
            key = cache.key(content, calls, options, labels)
            if network := cache.fetch(key):
                return network
        network = replace(_calibrated(graph(), calls, options, announce), labels=labels)
    if cached:
        cache.store(key, network)
    return network


def _calls(model: nn.Module, calibration: Iterable[Any]) -> list[Call]:
    if isinstance(calibration, Mapping | torch.Tensor | np.ndarray):
        calibration = [calibration]
    if not isinstance(calibration, Iterable) or isinstance(calibration, str):
        raise InputError(f"calibration must be an iterable of batches, not {type(calibration).__name__}.")
    calls = [Call.of(model, batch) for batch in calibration]
    if not calls:
        raise InputError("calibration is empty. Give at least one batch of typical inputs.")
    if not all(call.tensors for call in calls):
        raise InputError("A calibration batch holds no tensor. Give a tensor, or a tuple or dict of them.")
    return calls


def _capture(
    model: nn.Module, calls: list[Call], max_tokens: int | None, announce: Callable[[str], None]
) -> Graph:
    """The operator graph, checked against the source on the longest batch."""
    announce("reading the model")
    example = max(calls, key=lambda call: max(max(x.shape[:2], default=0) for x in call.tensors.values()))
    expected = export.run_source(model, example).numpy()
    graph = trace(Arguments(export.export(model, example), example), max_tokens)
    verify(graph, model, example, expected)
    return graph


def _calibrated(
    graph: Graph, calls: list[Call], options: Options, announce: Callable[[str], None]
) -> Pipeline:
    announce("calibrating")
    batches = [graph.unpad(call.arguments) for call in calls]
    spreads, expected = calibrate(graph, batches)
    weights = quantise_weights(graph, spreads)

    def error_at(alpha: float) -> float:
        announce(f"trying a step of {alpha:.3f} RMS")
        candidate = Lowering(graph, spreads, weights, options.code, alpha, once_fineness=1)
        return steps.output_error(candidate.network, batches, expected)

    alpha = options.alpha or steps.largest_alpha(error_at)
    announce("measuring each layer's error")
    fineness = _ONCE_FINENESS if graph.max_tokens > 1 else 1
    lowering = Lowering(graph, spreads, weights, options.code, alpha, fineness)
    conversion = Conversion(
        code=options.code,
        alpha=alpha,
        samples=sum(len(tokens.lengths) for tokens in batches),
        output_error=steps.output_error(lowering.network, batches, expected),
        error_budget=steps.ERROR_BUDGET,
        layer_errors=steps.layer_errors(graph, lowering, batches),
    )
    return replace(lowering.network, conversion=conversion)
