"""Rules for the modules of `neuro.layers`, which are taken whole since they round as the engine does."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from neuro.conversion.capture.watched.builder import WatchedBuilder
from neuro.conversion.graph import neurons
from neuro.conversion.graph.nodes import Aggregated, LinearScores, Mix, Node, Scores, scores_of
from neuro.conversion.graph.passes.rewriting import rewrite
from neuro.conversion.graph.recurrence import Scan
from neuro.conversion.rules import delays, linear
from neuro.conversion.rules.view import ANY_STEP, Inert, Mask, Outer, UnsupportedError, View, activations
from neuro.layers import LIF, BinaryActivation, BinaryEmbedding, GraphAggregation, QuantisedLinear
from neuro.layers.attention import Attention
from neuro.layers.grid import OnGrid
from neuro.layers.recurrence import GatedScan

# An interceptor takes a module, a function that makes the module's own call, and the call's arguments.
Around = Callable[[nn.Module, Callable[[], Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def intercepted(model: nn.Module, around: Around) -> Iterator[None]:
    """Call `around` where our own `forward` starts in each of a model's modules that is taken whole."""
    with with_causal_scores(model), diverted(filter(_is_leaf, model.modules()), around):
        yield


@contextmanager
def diverted(modules: Iterable[nn.Module], around: Around) -> Iterator[None]:
    """Call `around` where our own `forward` starts in some modules of `neuro.layers`.

    What a subclass does around that code is then seen as operators. Other instances run as usual.
    """
    chosen: dict[type, set[int]] = defaultdict(set)
    for module in modules:
        chosen[_own_class(module)].add(id(module))
    methods = {kind: _diverted(kind.forward, ids, around) for kind, ids in chosen.items()}  # type: ignore[attr-defined]
    with ExitStack() as undo:
        for kind, method in methods.items():
            undo.enter_context(patch.object(kind, "forward", method))
        yield


@contextmanager
def with_causal_scores(model: nn.Module) -> Iterator[None]:
    """Make causal linear attention compute its scores, which gives the same and can be followed."""
    switched = list(filter(has_running_sum, model.modules()))
    try:
        for module in switched:
            module.linear = False  # type: ignore[assignment]
        yield
    finally:
        for module in switched:
            module.linear = True  # type: ignore[assignment]


def has_running_sum(module: nn.Module) -> bool:
    return isinstance(module, Attention) and module.linear and module.causal


def with_running_sums(output: Node, paths: Collection[str]) -> Node:
    """A graph in which the causal attention of these modules keeps a running Kᵀ V, and forms no scores."""

    def change(node: Node, _: object) -> Node:
        if isinstance(node, Mix) and node.name in paths and type(scores := node.inputs[0]) is Scores:
            return replace(
                node,
                inputs=(LinearScores(scores.name, scores.inputs, scores.width, scores.band), node.inputs[1]),
            )
        return node

    return rewrite(output, change) if paths else output


def _is_leaf(module: nn.Module) -> bool:
    is_quantised = isinstance(module, QuantisedLinear) and module.weight_bits is not None
    others = LIF, BinaryActivation, BinaryEmbedding, GatedScan, GraphAggregation, OnGrid
    return is_quantised or isinstance(module, others)


def _own_class(module: nn.Module) -> type:
    """The nearest of a module's classes that is ours, and no subclass of the user's."""
    return next(kind for kind in type(module).__mro__ if kind.__module__.startswith("neuro."))


def _diverted(method: Callable[..., Any], ids: set[int], around: Around) -> Callable[..., Any]:
    @wraps(method)
    def diverted(self: nn.Module, *args: Any, **named: Any) -> Any:
        run = partial(method, self, *args, **named)
        return around(self, run, args, named) if id(self) in ids else run()

    return diverted


def view_of(builder: WatchedBuilder, module: nn.Module, x: View, *others: object) -> View:
    """The view of the output of a module that is taken whole."""
    if isinstance(module, BinaryEmbedding):
        return linear.lookup(builder, module.table(), x)
    if isinstance(x.node, Inert | Mask | Outer):
        raise UnsupportedError("it must be given a token's activations")
    if isinstance(module, QuantisedLinear):
        levels, gain, offset = (part.detach() for part in module.folded())
        x = _on_grid(builder, x)
        return _on_grid(
            builder, linear.linear(builder, x, levels.float(), offset, gain=gain, bits=module.weight_bits)
        )
    if isinstance(module, BinaryActivation):
        x, (lowest, edges) = builder.tight(builder.settled(x)), module.stairs()
        return builder.apply(neurons.Stairs, x, lowest, tuple(edges))
    if isinstance(module, GatedScan):
        return _scanned(builder, module, x, *others)
    if isinstance(module, GraphAggregation):
        return _aggregated(builder, module, x)
    if not isinstance(module, LIF):
        return _on_grid(builder, x)
    if others:
        raise UnsupportedError("it must be given all its time steps at once, and no state")
    return _spikes(builder, module, x)


def _on_grid(builder: WatchedBuilder, x: View) -> View:
    x = builder.settled(x)
    return x if isinstance(x.node, neurons.OnGrid) else builder.apply(neurons.OnGrid, x)


def _scanned(builder: WatchedBuilder, module: GatedScan, x: View, forget: Any = None, *_: object) -> View:
    x, forget = _on_grid(builder, builder.tight(x)), builder.tight(activations(forget))
    if not delays.is_sequence(builder, x, -2) or not torch.equal(x.channel, forget.channel):
        raise UnsupportedError("its last two axes must be a sample's tokens and their channels")
    decay = builder.require_per_channel(x, module.decay())
    return x.then(builder.node(Scan, (x.node, forget.node), x.node.width, decay), step=forget.step)


def _aggregated(builder: WatchedBuilder, module: GraphAggregation, x: View) -> View:
    x = _on_grid(builder, builder.tight(x))
    is_in_order = builder.count(x.node) == module.nodes and torch.equal(
        x.token.flatten(), torch.arange(module.nodes)
    )
    if x.along(-2) != {"token"} or not is_in_order or scores_of(x.node):
        raise UnsupportedError(
            "its last axis but one must be all of a sample's nodes, in their order. Give the features as "
            "[batch, nodes, features]"
        )
    return _on_grid(builder, builder.apply(Aggregated, x, module.adjacency()))


def _spikes(builder: WatchedBuilder, module: LIF, x: View) -> View:
    if type(module)._run is not _own_class(module)._run:  # type: ignore[attr-defined]
        raise UnsupportedError("it has a _run of its own. Only what it does around our forward is followed")
    step, how = torch.arange(x.shape[0]).view(-1, *[1] * (x.ndim - 1)), module.conventions
    if (
        x.along(0) - {"step"}
        or len(step) != builder.steps
        or not ((x.step == step) | (x.step == ANY_STEP)).all()
    ):
        raise UnsupportedError(f"its first axis must be the {builder.steps} time steps, in their order")
    x = builder.tight(builder.of_one_token(x.then(x.node, step=step)))
    x = builder.affine(
        _on_grid(builder, x) if module.on_grid and module.input_gain != 1 else x, module.input_gain
    )
    decay, threshold = (builder.require_per_channel(x, numbers) for numbers in module.constants())
    options = how.reset, how.fires_when == ">", how.levels, module.on_grid
    return builder.apply(neurons.Neuron, x, torch.arange(x.node.width), decay, threshold, *options)
