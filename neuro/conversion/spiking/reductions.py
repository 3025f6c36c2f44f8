"""Rules for sums, means and pooling: over time steps, over tokens or over channels."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from neuro.conversion.spiking import nodes
from neuro.conversion.spiking.addresses import MEAN_STEP, View
from neuro.conversion.spiking.builder import Builder
from neuro.conversion.tracing.traced import UnsupportedError, compact

Kind = Literal["sum", "mean", "max"]


def total(kind: Kind, graph: Builder, x: View, axes: Any = None, *_: Any, **__: Any) -> View:
    chosen = sorted(axis % len(x.shape) for axis in ([axes] if isinstance(axes, int) else axes or ()))
    by_part: dict[str, list[int]] = {"step": [], "token": [], "channel": [], "": []}
    for axis in chosen:
        if len(parts := x.along(axis)) > 1 or "sample" in parts or nodes.is_map(x.node):
            raise UnsupportedError("each axis that it works over must be time, tokens or channels alone")
        by_part[next(iter(parts), "")].append(axis)
    if not chosen:
        raise UnsupportedError("it may not work across samples")
    if isinstance(x.node, nodes.Mask):
        return x.first(*chosen).then(graph.node(nodes.Mask, (), 1, x.node.real, counted=kind == "sum"))
    x = graph.affine(x.first(*by_part[""]), prod(x.shape[a] for a in by_part[""]) if kind == "sum" else 1)
    for part, over in (("token", _over_tokens), ("channel", _over_channels), ("step", _over_steps)):
        if own := by_part[part]:
            table = _last(x.full(part), own, getattr(x, part).shape)
            x = over(kind, graph, x.first(*own), table)
    return x


def _last(part: Tensor, axes: list[int], sizes: Sequence[int]) -> Tensor:
    """With a new last axis in place of some, which stay with size 1."""
    own = part[tuple(slice(size) for size in sizes)].unsqueeze(-1)
    kept = [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return own.movedim(axes, list(range(-len(axes), 0))).reshape(*kept, -1)


def _over_steps(kind: Kind, graph: Builder, x: View, steps: Tensor) -> View:
    if kind == "max" or not torch.equal(steps.flatten().sort().values, torch.arange(graph.steps)):
        raise UnsupportedError("over time, only the sum or mean of all steps converts")
    return graph.affine(x.then(x.node, step=MEAN_STEP), graph.steps if kind == "sum" else 1)


def _over_tokens(kind: Kind, graph: Builder, x: View, taps: Tensor) -> View:
    """`taps` has the tokens of each result on its last axis, and -1 for none."""
    window = taps.flatten(0, -2)
    if kind == "max":
        x, window = graph.settled(x), torch.where(window < 0, window.amax(dim=1, keepdim=True), window)
    x, places = graph.tight(x), torch.arange(len(window)).view(taps.shape[:-1])
    is_whole_sample = torch.equal(window.sort().values, torch.arange(graph.count(x.node)).unsqueeze(0))
    if is_whole_sample and kind != "max":
        return x.then(graph.node(nodes.Pooling, (x.node,), x.node.width, kind), token=places)
    takes = "max" if kind == "max" else "sum"
    pooling = graph.node(nodes.Pooling, (x.node,), x.node.width, takes, window.numpy())
    return graph.affine(x.then(pooling, token=places), 1 / window.shape[1] if kind == "mean" else 1)


def _over_channels(kind: Kind, graph: Builder, x: View, channels: Tensor) -> View:
    """As synapses of 0 and 1, which is how a voting layer works."""
    if kind == "max" or channels.min() < 0:
        raise UnsupportedError("over channels, only a sum or a mean converts")
    groups = channels.flatten(0, -2)
    summed = x.then(graph.wired(x.node, groups), channel=torch.arange(len(groups)).view(channels.shape[:-1]))
    return graph.affine(summed, 1 / groups.shape[1] if kind == "mean" else 1)


def windows(
    part: Tensor, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """The windows of the last axes, each on a new last axis, with -1 beyond the edge."""
    count = len(size)
    stride, padding, dilation = ([*own] * (count // len(own)) for own in (stride, padding, dilation))
    found = functional.pad(part, [edge for edge in reversed(padding) for _ in "lr"], value=-1)
    for axis, (taps, step, gap) in enumerate(zip(size, stride, dilation, strict=True), part.ndim - count):
        found = found.unfold(axis, (taps - 1) * gap + 1, step)[..., ::gap]
    return found.flatten(-count)


def _pool(kind: Kind, graph: Builder, x: View, size: Any, stride: Any, padding: Any, dilation: Any) -> View:
    size, parts = [*size] * (2 // len(size)), x.along(-1) | x.along(-2)
    if parts not in ({"token"}, {"channel"}):
        raise UnsupportedError("its windows must lie over the tokens of a feature map")
    (part,) = parts
    own = compact(x.full(part)).expand(*getattr(x, part).shape[:-2], *x.shape[-2:])
    over = _over_tokens if part == "token" else _over_channels
    return over(kind, graph, x.first(-1, -2), windows(own, size, stride or size, padding, dilation))


def max_pool(
    graph: Builder, x: View, size: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), *_: Any
) -> View:
    return _pool("max", graph, x, size, stride, padding, dilation)


def average_pool(
    graph: Builder, x: View, size: Any, stride: Any = (), padding: Any = (0,), *options: Any
) -> View:
    if (any(padding) and options[1:2] == (False,)) or any(options[2:]):
        raise UnsupportedError("it must divide by the whole window")
    return _pool("mean", graph, x, size, stride, padding, (1,))


def adaptive_pool(kind: Kind, graph: Builder, x: View, wanted: Sequence[int]) -> View:
    sizes = [divmod(have, want) for have, want in zip(x.shape[-2:], wanted, strict=True)]
    if any(rest for _, rest in sizes):
        raise UnsupportedError("its windows must all be of one size")
    return _pool(kind, graph, x, [size for size, _ in sizes], (), (0,), (1,))
