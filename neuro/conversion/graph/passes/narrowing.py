"""Cuts nodes down to some of their channels, and drops the neurons and heads that pruning leaves unread."""

from collections.abc import Callable
from dataclasses import fields, replace

import torch
from torch import Tensor

from neuro.conversion.graph import nodes
from neuro.conversion.graph.neurons import Firing, OnGrid, RunningSum, Stairs, Traced, Transposed, Varying
from neuro.conversion.graph.nodes import Node, live_nodes
from neuro.conversion.graph.passes.rewriting import Readers, rewrite
from neuro.conversion.graph.recurrence import Delayed, Scan


def of_heads(heads: Tensor, size: int) -> Tensor:
    """The channels of some heads, each of this size."""
    return (heads.unsqueeze(1) * size + torch.arange(size)).flatten()


def narrowed(
    node: Node,
    channels: Tensor,
    may_cut: Callable[[Node], bool] = lambda _: True,
    make: Callable[[Node], Node] = lambda node: node,
) -> Node | None:
    """A node with only these channels, cut back to the layers that make them, or None if it cannot be.

    `make` is given each new node, and returns the one to use.
    """
    known: dict[tuple[Node, bytes], Node | None] = {}

    def cut(node: Node, channels: Tensor) -> Node | None:
        if (key := (node, channels.numpy().tobytes())) not in known:
            known[key] = cut_anew(node, channels)
        return known[key]

    def cut_anew(node: Node, channels: Tensor) -> Node | None:
        if len(channels) == node.width and torch.equal(channels, torch.arange(node.width)):
            return node
        if isinstance(node, nodes.Gather):
            return cut(node.inputs[0], node.channels[channels])
        if isinstance(node, nodes.Concat) and may_cut(node):
            for part in node.inputs:
                if channels.min() >= 0 and channels.max() < part.width:
                    return cut(part, channels)
                channels = channels - part.width
            return None
        if isinstance(node, nodes.Reduced):
            group = torch.arange(node.width) // (node.width // node.groups)
            return node if torch.equal(group[channels], group) else None
        if not may_cut(node) or (needed := _channels_needed(node, channels)) is None:
            return None
        inputs = [cut(x, own) for x, own in zip(node.inputs, needed, strict=True)]
        return make(with_channels(node, tuple(filter(None, inputs)), channels)) if all(inputs) else None

    result = cut(node, channels.long())
    known.clear()  # the two functions refer to each other, so they would keep it
    return result


def with_channels(node: Node, inputs: tuple[Node, ...], channels: Tensor) -> Node:
    """A node with some of its channels, on inputs that are cut already."""
    values = {field.name: getattr(node, field.name) for field in fields(node)}
    cut: dict[str, object] = {name: x[channels] for name, x in values.items() if isinstance(x, Tensor)}
    if isinstance(node, nodes.Scores) and node.bias:
        cut["bias"] = replace(node.bias, table=node.bias.table[channels.numpy()])
    if isinstance(node, nodes.Placed):
        cut["table"] = node.table[:, channels.numpy()]
    if isinstance(node, nodes.Embedded):
        tables = (term for term in node.terms if term.kind != "features")
        cut["terms"] = tuple(replace(term, table=term.table[:, channels]) for term in tables)
    return replace(node, inputs=inputs, width=len(channels), **cut)  # type: ignore[arg-type]


def _channels_needed(node: Node, channels: Tensor) -> list[Tensor] | None:
    """The channels of each input that some channels of a node need, or None if the node cannot be cut."""
    match node:
        case nodes.Embedded() if all(term.kind != "features" for term in node.terms):
            return []
        case nodes.Linear():
            return [torch.arange(node.inputs[0].width)]
        case nodes.Activation() | nodes.Add() | nodes.Affine() | nodes.Blanked() | nodes.Multiply():
            return [channels] * len(node.inputs)
        case nodes.Aggregated() | nodes.Placed() | nodes.Pool() | nodes.Rotary() | Delayed():
            return [channels]
        case Scan():
            return [channels] * 2
        case (
            Firing() | OnGrid() | RunningSum() | Stairs() | Traced(sends_back=None) | Transposed() | Varying()
        ):
            return [channels] * len(node.inputs)
        case nodes.Norm() if len(channels) == node.width:  # only their order within each group may change
            in_order = channels.view(node.groups, -1).sort().values.flatten()
            return [channels] if torch.equal(in_order, torch.arange(node.width)) else None
        case nodes.Scores(group=1):
            return [of_heads(channels, source.width // node.width) for source in node.inputs]
        case nodes.Mix() if node.width == node.inputs[1].width:
            size = node.width // node.inputs[0].width
            heads = channels[::size] // size
            return [heads, channels] if torch.equal(of_heads(heads, size), channels) else None
    return None


def drop_unread(output: Node, moved: Callable[[Node, Tensor], None] = lambda *_: None) -> Node:
    """Drop the channels that no weight reads. `moved` is told of each site and the channels it keeps."""
    originals = iter(live_nodes(output))

    def drop(node: Node, readers: Readers) -> Node:
        original = next(originals)
        if not isinstance(node, nodes.Linear):
            return node

        def may_cut(x: Node) -> bool:
            return readers[x] == 1 and not isinstance(x, nodes.Embedded)

        site = node.inputs[0]
        taps = node.weight.unflatten(1, (-1, site.width))
        read = taps.any(dim=0).any(dim=0)
        # Attention loses only whole heads, so a head that is partly read stays.
        for size in (size for size in range(1, site.width) if not site.width % size):
            kept = of_heads(read.view(-1, size).any(dim=1).nonzero().squeeze(1), size)
            if 0 < len(kept) < site.width and (cut := narrowed(site, kept, may_cut)):
                moved(original.inputs[0], kept)
                return replace(node, inputs=(cut,), weight=taps[..., kept].flatten(1))
        moved(original.inputs[0], torch.arange(site.width))
        return node

    return rewrite(output, drop)
