"""Counts a spiking model's synaptic operations while it runs in torch, as the engine will count them.

Each product gives the share of its multiplications in which neither side is zero. The model's graph gives the
dense work that those shares are of, since a chip runs every live product in every time step, whatever the
model's own loops.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neuro.conversion.calls import Call, first_tensor
from neuro.conversion.capture.watched.stepping import Stepped
from neuro.conversion.graph.graph import Graph
from neuro.conversion.graph.neurons import ChannelSum, OnGrid, RunningSum, fires
from neuro.conversion.graph.nodes import (
    Affine,
    Aggregated,
    Linear,
    LinearScores,
    Mix,
    Node,
    Scores,
    live_nodes,
)
from neuro.conversion.graph.passes.narrowing import drop_unread
from neuro.conversion.graph.passes.rewriting import rewrite
from neuro.conversion.graph.products import products
from neuro.layers import GraphAggregation, QuantisedLinear, grid
from neuro.layers.linear import levels_of
from neuro.network.pipeline.tokens import FULL, TokenAxis

_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
_PRODUCTS = frozenset({"linear", "conv1d", "conv2d", "conv3d", "matmul", "mm", "bmm", "addmm", "einsum"})
# A chip takes a mean over time after these, and after the product that follows them.
_LINEAR = frozenset(
    {"mean", "sum", "avg_pool2d", "adaptive_avg_pool2d", "mul", "__rmul__", "div", "dropout", "to", "float"}
    | {"view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"}
    | {"__getitem__", "__get__"}  # indexing, and properties such as mT
)


class SynopCounter(TorchFunctionMode):
    """Counts a forward pass's synaptic operations per dense MAC. With no graph, all that runs is counted.

    Args:
        weight_bits: What conversion will round float weights to. Weights that become zero are no work.
    """

    def __init__(self, whole: Stepped, graph: Graph | None, weight_bits: int) -> None:
        self._steps, self._graph, self._weight_bits = whole.steps, graph, weight_bits
        modules = {whole.path(name): module for name, module in whole.model.named_modules()}
        self._layers = {path: module for path, module in modules.items() if isinstance(module, _LAYERS)}
        self._edges = {path: x for path, x in modules.items() if isinstance(x, GraphAggregation)}
        nodes = [*product_nodes(graph)] if graph else []
        self._products = [*zip(map(self._group, nodes), products(graph) if graph else (), strict=True)]
        self._once = {group for group, product in self._products if product.tokens.is_single}
        self._unequal_sides = [{p.tokens.extent or 1, p.keys.extent} for _, p in self._products if p.keys]
        bands = {node.band for node in nodes if isinstance(node, Scores)}
        self._band = bands.pop() if len(bands) == 1 else FULL
        self._senders = {  # of the products that read one neuron module's spikes
            self._group(node): modules[name] for node in nodes if (name := _sender(node)) in modules
        }
        self._senders.pop(Linear, None)
        self._paused = False

    @contextmanager
    def counting(self, call: Call, with_gradient: bool) -> Iterator[None]:
        self._with_gradient, self._real = with_gradient, self._real_tokens(call)
        self._is_padded = not self._real.all()
        self._work: dict[object, list[tuple[Tensor, float]]] = defaultdict(list)
        self._running: tuple[str, Tensor | None] | None = None  # a layer's path, and its input
        self._spikes: dict[nn.Module, list[Tensor]] = {neuron: [] for neuron in self._senders.values()}
        self._fan_outs: dict[Tensor, Tensor] = {}
        self._by_step: dict[Tensor, Callable[[int], Tensor]] = {}  # each step's term in a mean over time
        self._first: tuple[Tensor, Tensor] | None = None  # the factors of attention's first product
        self._from_first: set[Tensor] = set()
        with ExitStack() as hooks:
            for path, layer in self._layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._enter, path)))
                hooks.enter_context(layer.register_forward_hook(self._leave))
            for path, edges in self._edges.items():
                hooks.enter_context(edges.register_forward_pre_hook(partial(self._over_edges, path)))
            for neuron in self._spikes:
                hooks.enter_context(neuron.register_forward_hook(self._keep))
            with self:
                yield
        for group, neuron in self._senders.items():
            if isinstance(group, ChannelSum):  # a sum over channels, as by a voting layer
                self._work[group] = [(self._events(x).sum(), x.numel()) for x in self._spikes[neuron]]
        for held in (self._fan_outs, self._by_step, self._from_first, self._spikes):
            held.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop counting within this block, for products that are not the model's."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def result(self, device: torch.device) -> tuple[Tensor, int]:
        """The last pass's synaptic operations in each product per dense MAC, and its dense MACs."""
        done = {group: sum(macs for _, macs in work) for group, work in self._work.items()}
        lengths = self._real.sum(dim=1).numpy()
        dense = [(group, int(product.macs(lengths).sum())) for group, product in self._products]
        dense = dense or [(group, round(macs / self._steps)) for group, macs in done.items()]
        synops, total = torch.zeros(len(dense), device=device), sum(macs for _, macs in dense)
        for index, (group, macs) in enumerate(dense):
            # A sum of real numbers was not watched, and is as good as dense.
            share = sum(count for count, _ in self._work[group]) / done[group] if done.get(group) else 1.0
            synops[index] = share * macs
        self._work.clear()
        return self._steps * synops / max(total, 1), total

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs := kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in _PRODUCTS and not self._paused:
            self._count(name, function, [*args], kwargs, result)
        elif name in _LINEAR and args and isinstance(result, Tensor):
            self._follow(name, function, args, kwargs, result)
        return result

    def _enter(self, path: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._running = path, next(iter(inputs), None)

    def _leave(self, *_: object) -> None:
        self._running = None

    def _keep(self, neuron: nn.Module, _: object, output: Any) -> None:
        self._spikes[neuron].append(first_tensor(output))

    def _group(self, node: Node) -> object:
        """The key that matches a node with its products: its module, or one key for all that have none."""
        if isinstance(node, ChannelSum):
            return node
        if isinstance(node, Aggregated):
            return node.name
        if not isinstance(node, Linear):
            return Scores
        return node.name if node.name in self._layers else Linear

    def _real_tokens(self, call: Call) -> Tensor:
        """A `[samples, tokens]` mask that is false at padding. A sample of a fixed size is one token."""
        if self._graph is None:
            return torch.ones(1, 1, dtype=torch.bool)
        signature, tensors = self._graph.signature, call.tensors
        sizes = np.delete(next(iter(tensors.values())).shape, signature.time[0] if signature.time else [])
        if (padding := signature.padding) and padding.argument in tensors:
            return torch.from_numpy(padding.real(tensors[padding.argument].numpy()))
        return torch.ones(sizes[0], sizes[1] if signature.layout == "batch, token" else 1, dtype=torch.bool)

    def _follow(self, name: str, function: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        x, *others = args
        if not isinstance(x, Tensor):
            return
        if self._from_first and any(isinstance(arg, Tensor) and arg in self._from_first for arg in args):
            self._from_first.add(result)
        if term := self._by_step.get(x):
            self._by_step[result] = (
                term if name == "dropout" else lambda t: function(term(t), *others, **kwargs)
            )
        elif name in ("mean", "sum") and x.ndim > 1 and len(x) == self._steps:
            axes = others[0] if others else kwargs.get("dim", kwargs.get("axis"))
            if 0 in np.ravel(axes):
                self._by_step[result] = lambda t: function(x[t : t + 1], *others, **kwargs)

    def _count(self, name: str, function: Any, args: list[Any], kwargs: dict[str, Any], y: Tensor) -> None:
        if name == "linear" or name.startswith("conv"):
            given = dict(zip(("input", "weight"), args, strict=False)) | kwargs
            x, weight = given["input"], given["weight"]
            how = {key: value for key, value in kwargs.items() if key not in ("input", "weight", "bias")}
            slide = None if name == "linear" else lambda *factors: function(*factors, None, *args[3:], **how)
            self._through_weights(x, weight, y.numel(), slide)
            return
        a, b = _as_matrices(*args) if name == "einsum" else (*args[name == "addmm" :], *kwargs.values())[:2]
        if a.is_sparse:  # a graph's edges, which `_over_edges` has counted
            return
        if isinstance(a, nn.Parameter) or a.ndim == 2 < b.ndim:
            self._through_weights(b.mT, a, y.numel())
        elif b.ndim <= 2:
            self._through_weights(a, b.reshape(len(b), -1).T, y.numel())
        elif self._first is None:
            self._first, self._from_first = (a, b), {y}
        else:
            self._attend(*self._first, a, b)
            self._first, self._from_first = None, set()

    def _through_weights(self, x: Tensor, weight: Tensor, outputs: int, slide: Any = None) -> None:
        """Count a linear layer, or a convolution that can `slide` other weights over other inputs."""
        group, given = self._running or (Linear, None)
        layer = self._layers[group] if isinstance(group, str) else None
        is_rounded = isinstance(layer, QuantisedLinear) and layer.weight_bits is not None
        if weight not in self._fan_outs:
            levels = weight.detach() if is_rounded else levels_of(weight.flatten(1), self._weight_bits)[0]
            groups = x.shape[1 - weight.ndim] // weight.shape[1]
            synapses = levels.sign().abs_().reshape(groups, -1, *weight.shape[1:])
            self._fan_outs[weight] = synapses.sum(dim=1).float()
        fan_out = self._fan_outs[weight]
        real = None if group in self._once else self._mask(x, -1 if slide else -2)
        terms = self._each_step(group, given if is_rounded and given is not None else x) or [x]
        for inputs in accumulate(terms) if is_rounded else terms:  # to round a mean, a chip sums it first
            events = self._events(inputs)
            events = events if real is None else events * real.to(events)
            synops = slide(events, fan_out) if slide else events.reshape(-1, x.shape[-1]).sum(dim=0) * fan_out
            macs = outputs * prod(weight.shape[1:]) * (1 if real is None else float(real.float().mean()))
            self._work[group].append((synops.sum(), macs))

    def _over_edges(self, path: str, edges: Any, inputs: tuple[Tensor, ...]) -> None:
        """Count one operation for each edge that a value crosses."""
        for x in inputs:
            leaving = edges.ends[0, edges.weights != 0].bincount(minlength=edges.nodes)
            macs = x.numel() / edges.nodes * int(leaving.sum())
            self._work[path].append(((self._events(x).sum(dim=-1) * leaving).sum(), macs))

    def _each_step(self, group: object, x: Tensor) -> list[Tensor]:
        """What a product's input was in each step, if it is a sum or a mean over them."""
        if term := self._by_step.get(x):
            return [term(step) for step in range(self._steps)]
        spikes = self._spikes[self._senders[group]] if group in self._senders else []
        is_sum = len(spikes) == self._steps and spikes[0].numel() == x.numel() and not self._work[group]
        is_sum = is_sum and not any(x.data_ptr() == step.data_ptr() for step in spikes)
        return [step.reshape(x.shape) for step in spikes] if is_sum else []

    def _attend(self, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> None:
        """Count attention's products a @ b and c @ d in their own order: (Q Kᵀ) V or Q (Kᵀ V)."""
        tokens = {self._real.shape[1], *(product.tokens.extent for _, product in self._products)}
        if (sides := {a.shape[-2], b.shape[-1]}) in self._unequal_sides:
            scores, value = (c, d) if {*c.shape[-2:]} == sides else (d.mT, c.mT)
            self._attend_by_scores(a, b.mT, scores, value)  # the count is the same with Q and K swapped
        elif d not in self._from_first and a.shape[-1] in tokens and c.shape[-1] not in tokens:
            self._attend_linearly(d.mT, b, a.mT, c.mT)
        elif d not in self._from_first:
            self._attend_by_scores(a, b.mT, c, d)
        elif a.shape[-1] not in tokens and d.shape[-1] in tokens:
            self._attend_by_scores(a, b.mT, d.mT, c.mT)
        else:
            self._attend_linearly(c, a.mT, b, d)

    def _real_rows(self, x: Tensor) -> Tensor:
        """A factor for `[..., tokens, size]` that is 0 at padding, and else 1."""
        real = self._mask(x, -2)
        return torch.ones(x.shape[-2], 1) if real is None else real.float()

    def _attend_linearly(self, query: Tensor, key: Tensor, value: Tensor, summed: Tensor) -> None:
        """Count the additions that make Kᵀ V, which is `summed`, and the queries' way through it."""
        tokens = sum(float(self._real_rows(x).expand(*x.shape[:-1], 1).sum()) for x in (query, key))
        query, key, value = (self._events(x) * self._real_rows(x).to(x.device) for x in (query, key, value))
        additions = (key.sum(dim=-1) * value.sum(dim=-1)).sum()
        met = (query.sum(dim=-2) * self._events(summed.clamp(-1, 1)).sum(dim=-1)).sum()
        self._work[Scores].append((additions + met, tokens * key.shape[-1] * value.shape[-1]))

    def _attend_by_scores(self, query: Tensor, key: Tensor, scores: Tensor, value: Tensor) -> None:
        real = self._real_rows(query)
        lengths = real.sum(dim=-2, keepdim=True).expand(*query.shape[:-2], 1, 1)
        pairs = self._band.pairs(TokenAxis(), lengths.long().numpy()).sum() * key.shape[-2] / query.shape[-2]
        query, key, scores, value = map(self._events, (query, key, scores.clamp(-1, 1), value))
        if self._is_padded:
            query, key, scores, value = (x * real.to(x) for x in (query, key, scores, value))
        synops = (query * self._keys_met(key)).sum() + (scores.sum(dim=-2) * value.sum(dim=-1)).sum()
        self._work[Scores].append((synops, float(pairs) * (query.shape[-1] + value.shape[-1])))

    def _keys_met(self, key: Tensor) -> Tensor:
        """The sum of the `[..., tokens, size]` keys in each query's band."""
        if self._band == FULL:
            return key.sum(dim=-2, keepdim=True)
        first, stop = self._band.span(np.arange(key.shape[-2]), key.shape[-2])
        totals = nn.functional.pad(key.cumsum(dim=-2), (0, 0, 1, 0))
        return totals[..., stop, :] - totals[..., first, :]

    def _events(self, x: Tensor) -> Tensor:
        """A tensor of 1 where `x` is not zero, and so sends a spike, with the gradient of its magnitude."""
        events = x.detach().sign().abs_().float()
        return grid.straight_through(x.abs().float(), events) if self._with_gradient else events

    def _mask(self, x: Tensor, token_axis: int) -> Tensor | None:
        """A mask that is false at a tensor's padding, or None. Samples may come before or after time."""
        samples, tokens = self._real.shape
        if not self._is_padded:
            return None
        if x.ndim == 2 and not len(x) % self._real.numel():
            return self._real.flatten().repeat(len(x) // self._real.numel()).unsqueeze(1)
        if x.ndim < 3 or x.shape[token_axis] != tokens:
            return None
        axis = int(x.ndim > 3 and x.shape[:2] == (self._steps, samples))
        if x.shape[axis] % samples:
            return None
        shape = [1] * x.ndim
        shape[axis], shape[token_axis] = x.shape[axis], tokens
        return self._real.repeat(x.shape[axis] // samples, 1).view(shape)


def product_nodes(graph: Graph) -> Iterator[Node]:
    """Yield the node of each of a graph's `products`. Linear attention has both of its own in one node."""
    for node in graph.nodes:
        if isinstance(node, Mix) and node.is_linear:
            yield from (node, node)
        elif isinstance(node, Linear | Aggregated | Scores | Mix) and not isinstance(node, LinearScores):
            yield node


def _sender(node: Node) -> str | None:
    """The path of the neurons whose spikes a linear layer reads, scaled or as they are."""
    source = node.inputs[0]
    while isinstance(source, OnGrid | RunningSum) or (isinstance(source, Affine) and not source.shift.any()):
        source = source.inputs[0]
    return source.name if fires(source) and isinstance(node, Linear) else None


def _as_matrices(equation: str, *operands: Any) -> tuple[Tensor, Tensor]:
    """The two factors of an einsum, as those of a matmul."""
    a, b = operands if len(operands) == 2 else operands[0]
    inputs, _, output = equation.replace(" ", "").partition("->")
    left, right = (
        axes.replace("...", "0123456789"[: x.ndim - len(axes) + 3])
        for axes, x in zip(inputs.split(","), (a, b), strict=True)
    )
    summed = [axis for axis in left if axis in right and axis.isalpha() and axis not in output]
    shared = [axis for axis in left if axis in right and axis not in summed]
    rows, columns = ([axis for axis in axes if axis not in summed + shared] for axes in (left, right))
    a = a.permute([left.index(axis) for axis in shared + rows + summed]).flatten(-len(summed))
    b = b.permute([right.index(axis) for axis in shared + summed + columns])
    return a, b.reshape(*b.shape[: len(shared)], a.shape[-1], -1)


def unread_rows(graph: Graph, layers: Mapping[str, Any]) -> dict[str, Tensor]:
    """The neurons that conversion would drop as nothing reads them, in some layers by their paths."""

    def numbered(node: Node, _: object) -> Node:
        return replace(node, bias=torch.arange(node.width)) if isinstance(node, Linear) else node

    output, width = rewrite(graph.output, numbered), None
    while width != (width := sum(node.width for node in live_nodes(output))):
        output = drop_unread(output)
    kept = {node.name: node.bias for node in live_nodes(output) if isinstance(node, Linear)}
    whole = [node for node in graph.nodes if isinstance(node, Linear) and node.name in layers]
    uses, unread = Counter(node.name for node in whole), {}
    for node in whole:
        layer = layers[node.name]
        weight = layer.folded()[0] if node.bits else layer.weight.flatten(1)
        # A fused layer comes apart into several nodes, whose rows need not be in its order.
        signs = weight.sign().sum(dim=1).float()
        if uses[node.name] == 1 and torch.equal(node.weight.sign().sum(dim=1), signs):
            unread[node.name] = ~torch.isin(torch.arange(node.width), kept[node.name])
    return unread
