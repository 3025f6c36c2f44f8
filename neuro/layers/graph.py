"""Layers that pass values along the edges of a fixed graph. Conversion makes a synapse of each edge."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuro.errors import InputError, require_choice, require_count
from neuro.layers import grid
from neuro.layers.linear import QuantisedLinear
from neuro.layers.shapes import require_layout
from neuro.network.pipeline.adjacency import MANTISSA_BITS, WEIGHT_UNIT, Adjacency

_MAX_NODES = 2**31 - 1


class GraphAggregation(nn.Module):
    """Gives each node of `[..., nodes, channels]` a weighted sum over the nodes whose edges lead to it.

    Args:
        edges: Whole numbers of `[2, edges]`: the node that each edge leaves, and the node that it enters.
            An edge that is listed twice counts once.
        normalise: An edge from j to i weighs 1 / √(dᵢ dⱼ) if `symmetric`, 1 / dᵢ if `mean`, and 1 if `sum`.
            A node's degree d is the number of edges into it.
        directed: If false, every edge also leads the other way.
        self_loops: Whether each node also has an edge to itself.
        quantised: Whether the weights, and in eval mode the values, are rounded as the engine rounds them.
    """

    ends: Tensor
    weights: Tensor

    def __init__(
        self,
        edges: Any,
        nodes: int,
        *,
        normalise: str = "symmetric",
        directed: bool = False,
        self_loops: bool = True,
        quantised: bool = True,
    ) -> None:
        super().__init__()
        require_count("nodes", nodes, least=2, most=_MAX_NODES)
        require_choice("normalise", normalise, ("symmetric", "mean", "sum"))
        self.nodes, self.quantised = int(nodes), quantised
        given = _checked(edges, self.nodes)
        loops = torch.arange(self.nodes if self_loops else 0).expand(2, -1)
        sources, targets = torch.cat([given, loops, *[given.flip(0)] * (not directed)], dim=1)
        if not len(pairs := (targets * self.nodes + sources).unique()):
            raise InputError("The graph has no edges. Give some, or keep self_loops.")
        sources, targets = pairs % self.nodes, pairs // self.nodes
        degree = targets.bincount(minlength=self.nodes).clamp(min=1).double()
        of_target, of_source = {"symmetric": (-0.5, -0.5), "mean": (-1, 0), "sum": (0, 0)}[normalise]
        weights = degree[targets] ** of_target * degree[sources] ** of_source
        # The graph is no part of the state dict, so that trained weights load into a model of another graph.
        self.register_buffer("ends", torch.stack([sources, targets]), persistent=False)
        self.register_buffer("weights", weights.float(), persistent=False)
        if quantised:
            self.weights = self._rounded_weights()

    def forward(self, x: Tensor) -> Tensor:
        require_layout(self, x, "...", "nodes", "channels")
        if x.shape[-2] != self.nodes:
            raise InputError(
                f"The graph has {self.nodes} nodes, on the last axis but one of {list(x.shape)}."
            )
        x = x.to_dense()
        dtype = x.dtype if x.is_floating_point() else self.weights.dtype
        on_grid = self.quantised and not self.training
        values = grid.snap_payload(x) if on_grid else x.to(torch.promote_types(dtype, torch.float32))
        by_node, shape = values.movedim(-2, 0), (self.nodes, self.nodes)
        matrix = torch.sparse_coo_tensor(
            self.ends.flip(0), self.weights.to(values.dtype), shape, is_coalesced=True, check_invariants=False
        )
        sums = torch.mm(matrix, by_node.flatten(1)).view(by_node.shape).movedim(0, -2).contiguous()
        if on_grid:
            grid.warn_if_lost(self, x, sums)
        currents: Tensor = grid.snap(sums) if on_grid else sums
        return currents.to(dtype)

    def adjacency(self) -> Adjacency:
        """The edges with their weights as whole numbers, as a chip holds them."""
        levels = (self._rounded_weights().double() / WEIGHT_UNIT).int().cpu()
        return Adjacency(
            self.nodes, self.ends.cpu()[:, levels != 0].int().numpy(), levels[levels != 0].numpy()
        )

    def _rounded_weights(self) -> Tensor:
        """Round each weight to a mantissa, under an exponent that suits the largest weight into its node."""
        targets, weights, steps = self.ends[1], self.weights.float(), 2 ** (MANTISSA_BITS - 1)
        largest = weights.new_zeros(self.nodes).scatter_reduce(0, targets, weights, "amax")
        step = (torch.exp2(torch.frexp(largest)[1].float()) / steps).clamp(min=WEIGHT_UNIT)[targets]
        return torch.round(weights / step).clamp(max=steps - 1).mul(step)

    def extra_repr(self) -> str:
        return f"nodes={self.nodes}, edges={len(self.weights)}"


def _checked(edges: Any, nodes: int) -> Tensor:
    try:
        ends = (edges if isinstance(edges, Tensor) else torch.from_numpy(np.array(edges))).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"edges must be an array of [2, edges], not a {type(edges).__name__}.") from None
    if ends.ndim != 2 or len(ends) != 2:
        hint = " Transpose it." * (ends.shape[1:] == (2,))
        raise InputError(f"edges must have the shape [2, edges], not {list(ends.shape)}.{hint}")
    if ends.numel() and (ends.is_floating_point() or ends.dtype == torch.bool):
        raise InputError(f"edges must hold the numbers of nodes, and not {ends.dtype}.")
    ends = ends.long()
    if len(outside := ends[(ends < 0) | (ends >= nodes)]):
        raise InputError(f"edges holds the node {int(outside[0])}, but the nodes are 0 to {nodes - 1}.")
    return ends


class GraphConvolution(nn.Module):
    """The graph convolution of Kipf and Welling: a linear layer at each node, then sums over the edges.

    It takes spikes or real numbers of `[..., nodes, in_features]`, and gives currents.

    Args:
        neuron: A neuron or a binary activation, of which the layer keeps a copy after its weights, so that
            the edges carry spikes. By default they carry the currents, as graded spikes.
        hops: How many times the values cross the edges.
        weight_bits: The width of the linear layer's weights. With None, the layer is in float throughout.
        graph: Options of `GraphAggregation`.
    """

    def __init__(
        self,
        edges: Any,
        nodes: int,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        neuron: nn.Module | None = None,
        hops: int = 1,
        weight_bits: int | None = 1,
        **graph: Any,
    ) -> None:
        super().__init__()
        require_count("hops", hops)
        self.linear = QuantisedLinear(in_features, out_features, bias, weight_bits=weight_bits)
        self.neuron = nn.Identity() if neuron is None else copy.deepcopy(neuron)
        graph.setdefault("quantised", weight_bits is not None)
        hop = GraphAggregation(edges, nodes, **graph)
        self.hops = nn.Sequential(*(copy.deepcopy(hop) for _ in range(hops)))

    def forward(self, x: Tensor) -> Tensor:
        currents: Tensor = self.hops(self.neuron(self.linear(x)))
        return currents
