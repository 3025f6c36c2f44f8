"""The nodes of a graph: a model's operators, with layout, masks and padding gone.

Every node gives `width` channels for each token. In float, its value is `[tokens, width]`, with the samples
of a batch one after another.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, dataclass_transform

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neuro.network.arrays import Array
from neuro.network.pipeline.adjacency import Adjacency
from neuro.network.pipeline.host import Term
from neuro.network.pipeline.parts import Bias
from neuro.network.pipeline.tokens import FULL, Band

Curve = Callable[[Tensor], Tensor]

# The curves that have neuron programs. Any other curve becomes a table.
CURVES: dict[str, Curve] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


class Rows(NamedTuple):
    """The batch that a node is evaluated on.

    Attributes:
        lengths: The number of tokens that the node's last input has in each sample.
        places: The position in its sample that each row of the node's value stands for.
        asking: The number of the node's own rows in each sample, if its last input has another sequence.
    """

    lengths: list[int]
    places: Tensor
    asking: list[int] | None = None


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class _Frozen:
    """Makes each subclass a frozen dataclass that is compared by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)


class Node(_Frozen):
    """One operator of a model. Its `name` is the path of the module that it came from.

    Attributes:
        is_source: It works on an encoder-decoder's source sequence. A node with inputs follows its first.
    """

    name: str
    inputs: tuple["Node", ...]
    width: int
    depth: int = field(init=False, repr=False)
    is_source: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.inputs:
            object.__setattr__(self, "is_source", self.inputs[0].is_source)
        object.__setattr__(self, "depth", 1 + max((source.depth for source in self.inputs), default=0))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def operands(self) -> tuple["Node", ...]:
        """The nodes whose values `evaluate` takes."""
        return self.inputs

    @property
    def spans_tokens(self) -> bool:
        """True if one token of the node reads other tokens of its last input, as a query reads keys."""
        return isinstance(self, Pool | Aggregated | Scores | Mix) or window_of(self) is not None

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        """Compute the node's value in float. The nodes that only spiking models have cannot."""
        raise NotImplementedError


class Embedded(Node):
    """The sum of terms that the host supplies: embeddings, positions or features."""

    terms: tuple[Term, ...]


class Placed(Node):
    """Adds a constant for each token and channel, which the host supplies."""

    table: Array

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0] + torch.from_numpy(self.table)[rows.places]


class Linear(Node):
    """A linear layer, or with a window a convolution.

    Attributes:
        window: `[tokens, taps]`: the input's tokens that each token reads, or -1 beyond the edge. The columns
            of `weight` run over the channels of one tap after another.
        groups: The groups of a convolution. Weights between groups are zeros, and count as no work.
        gain, bits: If given, `weight` holds whole numbers that training has chosen, and `gain` their worth.
    """

    weight: Tensor
    bias: Tensor
    window: Array | None = None
    groups: int = 1
    gain: Tensor | None = None
    bits: int | None = None

    @property
    def taps(self) -> int:
        """The number of tokens that one output reads."""
        return 1 if self.window is None else self.window.shape[1]

    def columns(self, x: Tensor, samples: int) -> Tensor:
        """Arrange the input's values as the columns of `weight` meet them."""
        return x if self.window is None else _windows(x, self.window, samples).flatten(1)

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return functional.linear(self.columns(inputs[0], len(rows.lengths)), self.weight, self.bias)


class Pool(Node):
    """Reduces the tokens of each window to one, or with no window all the real tokens of a sample."""

    kind: Literal["sum", "mean", "max", "first"]
    window: Array | None = None

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        if self.window is not None:
            taps = _windows(inputs[0], self.window, len(rows.lengths))
            return taps.amax(dim=1) if self.kind == "max" else taps.sum(dim=1)
        reduce = {"sum": torch.sum, "mean": torch.mean, "first": partial(torch.select, index=0)}[self.kind]
        return torch.stack([reduce(x, dim=0) for x in inputs[0].split(rows.lengths)])  # type: ignore[operator]


class Aggregated(Node):
    """Gives each token, which is a node of a graph, a weighted sum over the edges into it."""

    adjacency: Adjacency


def _windows(x: Tensor, window: Array, samples: int) -> Tensor:
    """Gather `[tokens, taps, channels]` from a node's value, with zeros beyond the edge."""
    padded = functional.pad(x.unflatten(0, (samples, -1)), (0, 0, 0, 1))
    return padded[:, torch.from_numpy(window)].flatten(0, 1)


class Affine(Node):
    """A scale and a shift for each channel."""

    scale: Tensor
    shift: Tensor

    @classmethod
    def of(
        cls, name: str, source: Node, scale: Tensor | float = 1.0, shift: Tensor | float = 0.0
    ) -> "Affine":
        scale, shift = (torch.as_tensor(x, dtype=torch.float32).expand(source.width) for x in (scale, shift))
        return cls(name, (source,), source.width, scale, shift)

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0] * self.scale + self.shift


class Add(Node):
    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0] + inputs[1]


class Multiply(Node):
    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0] * inputs[1]


class Quotient(Node):
    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0] / inputs[1]


class Reduced(Node):
    """Gives each channel the mean or the largest value of its group of channels."""

    kind: Literal["mean", "max"]
    groups: int

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        by_group, reduce = (
            inputs[0].unflatten(1, (self.groups, -1)),
            torch.mean if self.kind == "mean" else torch.amax,
        )
        return reduce(by_group, dim=2, keepdim=True).expand_as(by_group).flatten(1)


class Norm(Node):
    """LayerNorm if `centred`, and else RMSNorm, of each group of channels. It has no gain."""

    epsilon: float
    centred: bool = True
    groups: int = 1

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        normalise = functional.layer_norm if self.centred else functional.rms_norm
        by_group = inputs[0].unflatten(1, (self.groups, -1))
        return torch.flatten(normalise(by_group, [self.width // self.groups], eps=self.epsilon), 1)


class Softmax(Node):
    """A softmax over a token's channels, as at the end of a classifier."""

    log: bool = False

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0].log_softmax(dim=1) if self.log else inputs[0].softmax(dim=1)


class Activation(Node):
    """Applies one function of one number to every channel."""

    function: str
    curve: Curve

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return self.curve(inputs[0])


class Rotary(Node):
    """Rotary positions: x cos φ + partner sin φ, where φ is `turns` times the position.

    Neighbouring channels are partners.
    """

    turns: Tensor

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        x, angle = inputs[0], 2 * torch.pi * torch.outer(rows.places.double(), self.turns)
        partner = x.unflatten(1, (-1, 2)).flip(2).flatten(1)
        return torch.addcmul(x * angle.cos().to(x.dtype), partner, angle.sin().to(x.dtype))


class Blanked(Node):
    """Zeroes the first tokens of a sample, such as those whose place a class token takes."""

    tokens: int

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0].masked_fill((rows.places < self.tokens).unsqueeze(1), 0)


class Scores(Node):
    """The first product of attention: Q Kᵀ in each of `width` heads, for the keys in a query's `band`.

    With `softmax`, the value is softmax(scale Q Kᵀ + bias). A `cap` first limits each scaled score x to
    cap × tanh(x / cap).
    """

    band: Band = FULL
    softmax: bool = False
    scale: float = 1.0
    bias: Bias | None = None
    cap: float | None = None

    @property
    def group(self) -> int:
        """The number of heads that share one head's keys and values."""
        return self.inputs[0].width // self.inputs[1].width

    @property
    def is_cross(self) -> bool:
        """True for cross-attention, whose keys are of another sequence than its queries."""
        return self.inputs[1].is_source != self.is_source

    @property
    def ignores_shifts(self) -> bool:
        """True if adding one number to all the scores of a query changes nothing."""
        return self.softmax and not self.cap

    def transposed(self) -> "Scores":
        """These scores with the queries as the keys, and the keys as the queries."""
        return replace(
            self,
            inputs=self.inputs[::-1],
            band=replace(self.band, before=self.band.after, after=self.band.before),
        )

    def by_head(self, channels: Array) -> Array:
        """Arrange a number for each channel of the keys or values as `[heads, size]`."""
        return np.repeat(channels.reshape(self.width // self.group, -1), self.group, axis=0)

    def additive_mask(self, places: Tensor, keys: int) -> Tensor:
        """The mask plus the bias, for queries at these places. It broadcasts to `[heads, queries, keys]`."""
        if self.band == FULL:
            mask = torch.zeros(1, keys)
        else:
            mask = torch.where(torch.from_numpy(self.band.mask(places.numpy(), keys)), 0.0, -torch.inf)
        if not self.bias:
            return mask
        return mask + torch.from_numpy(self.bias.at(places.numpy(), keys)).transpose(0, 1)

    def within_blocks(self) -> Tensor:
        """The bias of attention within blocks. It broadcasts to `[blocks, heads, queries, keys]`."""
        if not self.bias:
            return torch.zeros(1, 1)
        heads, _, block = self.bias.table.shape
        return torch.from_numpy(self.bias.table).reshape(heads, -1, block, block).transpose(0, 1)


class LinearScores(Scores):
    """The scores of linear attention. They are never formed, because the model takes Q (Kᵀ V)."""


class Mix(Node):
    """The second product of attention: the scores, or what neurons have made of them, times the values."""

    @property
    def scores(self) -> Scores:
        """The product of queries and keys that the first input comes from."""
        scores = scores_of(self.inputs[0])
        assert scores
        return scores

    @property
    def is_linear(self) -> bool:
        """True for Q (Kᵀ V), whose work grows linearly with the tokens."""
        return isinstance(self.inputs[0], LinearScores)

    @property
    def operands(self) -> tuple[Node, ...]:
        """The queries, keys and values, since the scores would fill the memory."""
        return *self.scores.inputs, self.inputs[1]

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        heads, group = self.scores.width, self.scores.group
        asking = rows.lengths if len(inputs[0]) == sum(rows.lengths) else len(inputs[0]) // len(rows.lengths)
        queries = inputs[0].unflatten(1, (heads, -1)).split(asking := rows.asking or asking)
        keys, values = (x.unflatten(1, (heads // group, -1)).split(rows.lengths) for x in inputs[1:])
        return torch.cat(list(map(self._attend, queries, keys, values, rows.places.split(asking))))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, places: Tensor) -> Tensor:
        scores, block = self.scores, self.scores.band.block
        if self.is_linear and scores.band == FULL:
            return torch.einsum("qhk,hkv->qhv", query, torch.einsum("thk,thv->hkv", key, value)).flatten(1)
        added = scores.within_blocks() if block else scores.additive_mask(places, len(key))
        query, key, value = (
            x.unflatten(0, (-1, block or len(x))).transpose(1, 2) for x in (query, key, value)
        )
        if scores.softmax and not scores.cap:
            mixed = functional.scaled_dot_product_attention(
                query, key, value, added, scale=scores.scale, enable_gqa=True
            )
        else:
            key, value = (x.repeat_interleave(scores.group, dim=1) for x in (key, value))
            products = query @ key.mT
            if scores.cap:
                mixed = (scores.cap * torch.tanh(products * scores.scale / scores.cap) + added).softmax(
                    -1
                ) @ value
            else:
                mixed = (products * added.isfinite()) @ value
        return mixed.transpose(1, 2).flatten(0, 1).flatten(1)


class Gather(Node):
    """Picks some channels of its input, in any order and as often as needed."""

    channels: Tensor

    @classmethod
    def of(cls, name: str, source: Node, channels: Tensor) -> Node:
        is_whole = torch.equal(channels, torch.arange(source.width))
        return source if is_whole else cls(name, (source,), len(channels), channels)

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0][:, self.channels]


class Concat(Node):
    """Joins the channels of its inputs."""

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return torch.cat(inputs, dim=1)


# The nodes below have no spiking form. Rules make them, and the passes must take them out.


class Together(Node):
    """Reads all of a model's outputs, so that a pass takes them as one."""


class Mean(Node):
    """The mean of each of `width` groups of channels."""

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0].reshape(len(inputs[0]), self.width, -1).mean(dim=2)


class Modulated(Node):
    """Multiplies by a factor for each position and channel."""

    table: Tensor

    def evaluate(self, inputs: list[Tensor], rows: Rows) -> Tensor:
        return inputs[0] * self.table[rows.places]


def live_nodes(*outputs: Node) -> tuple[Node, ...]:
    """The nodes that some outputs depend on, each after its inputs. A softmax comes just before its mix."""
    ordered: dict[Node, None] = {}
    pending = list(reversed(outputs))
    while pending:
        node = pending[-1]
        sources = (
            (*node.operands, *node.inputs) if isinstance(node, Mix) and node.scores.softmax else node.inputs
        )
        if missing := [source for source in sources if source not in ordered]:
            pending.append(missing[0])
        else:
            ordered[pending.pop()] = None
    return tuple(ordered)


def unscaled(node: Node) -> Node:
    """The node before any scales and shifts."""
    while isinstance(node, Affine):
        node = node.inputs[0]
    return node


def window_of(node: Node) -> Array | None:
    """The window of a convolution or a pooling node, if the node has one."""
    return node.window if isinstance(node, Linear | Pool) else None


def count_tokens(node: Node, of_input: int) -> int | None:
    """The tokens that a node has if the model's input has `of_input`, or None if it sums up a sample."""
    while (window := window_of(node)) is None and not isinstance(node, Pool):
        if not node.inputs:
            return of_input
        node = node.inputs[0]
    return None if window is None or len(window) == 1 else len(window)


def scores_of(node: Node) -> Scores | None:
    """The scores that a node is made from, if it has a value for each head and key as they do."""
    while node.inputs and not isinstance(node, Scores | Mix | Linear):
        node = node.inputs[0]
    return node if isinstance(node, Scores) else None
