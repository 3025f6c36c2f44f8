"""Follows activations through reshapes without knowing any model's way of spelling them.

A traced tensor holds, in place of each number, where that number lives in the operator graph: its
sample, token and channel. Views, transposes and slices are simply run on these indices. An
arithmetic operator then reads off what it is applied to.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from neuro.conversion.graph import Activation, Affine, Linear, Node

_CHANNEL_BITS = 32


class UnsupportedError(Exception):
    """This use of an operator has no spiking form. The text says why."""


@dataclass(frozen=True)
class Probe:
    """The made-up batch that a model is traced on. Its first sample has no padding."""

    real: Tensor  # `[samples, tokens]`

    @property
    def tokens(self) -> int:
        return self.real.shape[1]

    @property
    def rows(self) -> Tensor:
        return torch.arange(self.real.numel()).view_as(self.real)

    def is_real(self, rows: Tensor) -> Tensor:
        return self.real.flatten()[rows]


@dataclass(frozen=True)
class Site:
    """Where an operator is applied."""

    name: str
    probe: Probe


@dataclass(frozen=True, eq=False)
class Traced:
    """A view of a node. Each index is a row (sample × tokens + token) above a channel."""

    node: Node
    index: Tensor
    zero_at_padding: bool = False

    @classmethod
    def of(cls, node: Node, rows: Tensor, channels: Tensor | None = None) -> "Traced":
        """The view with a new last axis of channels."""
        channels = torch.arange(node.width) if channels is None else channels
        return cls(node, (rows.unsqueeze(-1) << _CHANNEL_BITS) + channels)

    @property
    def rows(self) -> Tensor:
        return self.index >> _CHANNEL_BITS

    @property
    def channels(self) -> Tensor:
        return self.index & ((1 << _CHANNEL_BITS) - 1)

    def __getitem__(self, key: object) -> "Traced":
        return replace(self, index=self.index[key])  # type: ignore[index]

    def as_vectors(self) -> tuple[Node, Tensor]:
        """The node whose channels run along the last axis, and the row of each such vector."""
        rows, channels = self[..., 0].rows, self[(0,) * (self.index.ndim - 1)].channels
        if self.index.ndim < 2 or not torch.equal(self.index, Traced.of(self.node, rows, channels).index):
            raise UnsupportedError("its last axis must run over the channels of one token")
        return select(self.node, channels), rows

    def per_channel(self, constant: Tensor | float, probe: Probe) -> Tensor | None:
        """A constant as one number for each channel, or None if it differs between real tokens."""
        constant = torch.as_tensor(constant, dtype=torch.float32)
        if constant.numel() == 1:
            return constant.reshape(1).expand(self.node.width)
        real = probe.is_real(self.rows)
        channels, numbers = self.channels[real], self.spread(constant)[real]
        vector = torch.zeros(self.node.width).index_put_((channels,), numbers)
        return vector if torch.equal(vector[channels], numbers) else None

    def spread(self, constant: Tensor) -> Tensor:
        if torch.broadcast_shapes(constant.shape, self.index.shape) != self.index.shape:
            raise UnsupportedError("a constant may not be larger than the activations that it meets")
        return constant.expand(self.index.shape)


def select(node: Node, channels: Tensor, suffix: str = "") -> Node:
    """Some channels of a node, as a node. This is how a fused projection comes apart."""
    if torch.equal(channels, torch.arange(node.width)):
        return node
    width = len(channels)
    if len(channels.unique()) < width:
        raise UnsupportedError("channels are repeated")
    if isinstance(node, Linear):
        return Linear(node.name + suffix, node.inputs, width, node.weight[channels], node.bias[channels])
    if isinstance(node, Affine):
        inputs = (select(node.inputs[0], channels, suffix),)
        return Affine(node.name, inputs, width, node.scale[channels], node.shift[channels])
    if isinstance(node, Activation):
        return Activation(node.name, (select(node.inputs[0], channels, suffix),), width, node.function)
    raise UnsupportedError("only the output of a linear layer can be split or reordered")
