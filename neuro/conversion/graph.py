"""The operator graph: a float model with layout, masks and padding gone.

Every node gives `width` channels for each token. Values are `[tokens, width]`, with the samples of
a batch one after another.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.host import Signature, Term, Tokens, embed, offsets
from neuro.network.readout import Axes


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    inputs: tuple["Node", ...]
    width: int

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Embedded(Node):
    """What the host supplies."""

    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Linear(Node):
    weight: Tensor
    bias: Tensor

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        return functional.linear(inputs[0], self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """A scale and a shift for each channel."""

    scale: Tensor
    shift: Tensor

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        return inputs[0] * self.scale + self.shift


@dataclass(frozen=True, eq=False)
class Add(Node):
    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        return inputs[0] + inputs[1]


@dataclass(frozen=True, eq=False)
class Norm(Node):
    """LayerNorm without its scale and shift."""

    epsilon: float

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        return functional.layer_norm(inputs[0], [self.width], eps=self.epsilon)


@dataclass(frozen=True, eq=False)
class Softmax(Node):
    """Over a token's channels, as at the end of a classifier."""

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        return inputs[0].softmax(dim=1)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


@dataclass(frozen=True, eq=False)
class Activation(Node):
    function: str

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        return _ACTIVATIONS[self.function](inputs[0])


@dataclass(frozen=True, eq=False)
class Attention(Node):
    """softmax(scale Q Kᵀ) V over a sample's real tokens. The inputs are Q, K and V."""

    heads: int
    scale: float

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        queries, keys, values = (
            x.unflatten(1, (self.heads, -1))
            .transpose(0, 1)
            .split(lengths.tolist() if len(x) == lengths.sum() else 1, dim=1)
            for x in inputs
        )
        attend = partial(functional.scaled_dot_product_attention, scale=self.scale)
        return torch.cat(list(map(attend, queries, keys, values)), dim=1).transpose(0, 1).flatten(1)


@dataclass(frozen=True, eq=False)
class Pool(Node):
    """The sum or mean over a sample's real tokens. It takes the place of the first token."""

    mean: bool

    def evaluate(self, inputs: list[Tensor], lengths: Array) -> Tensor:
        samples = inputs[0].split(lengths.tolist())
        return torch.stack([x.mean(dim=0) if self.mean else x.sum(dim=0) for x in samples])


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that can be evaluated, ending with the output.

    Attributes:
        once: The nodes that are needed for each sample's first token only.
        axes: Those of the model's output.
    """

    nodes: tuple[Node, ...]
    once: frozenset[Node]
    signature: Signature
    axes: Axes
    max_tokens: int

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    def unpad(self, batch: object) -> Tokens:
        tokens = self.signature.unpad(batch)
        if tokens.lengths.max() > self.max_tokens:
            raise InputError(
                f"A calibration sample has {tokens.lengths.max()} tokens, but max_tokens is "
                f"{self.max_tokens}. Shorten it or raise max_tokens."
            )
        return tokens

    def evaluate(self, batches: Sequence[Tokens]) -> Iterator[tuple[Node, Tensor]]:
        """Each node's value on all the batches. A value is dropped after its last use."""
        lengths = np.concatenate([tokens.lengths for tokens in batches])
        first = torch.from_numpy(offsets(lengths))
        uses_left = Counter(source for node in self.nodes for source in node.inputs)
        values: dict[Node, Tensor] = {}
        for node in self.nodes:
            if isinstance(node, Embedded):
                value = torch.from_numpy(np.concatenate([embed(node.terms, tokens) for tokens in batches]))
                values[node] = value[first] if node in self.once else value
            else:
                inputs = [
                    values[source][first] if narrow and source not in self.once else values[source]
                    for source, narrow in reads_first_only(node, node in self.once)
                ]
                values[node] = node.evaluate(inputs, lengths)
            yield node, values[node]
            for source in node.inputs:
                uses_left[source] -= 1
                if not uses_left[source]:
                    del values[source]


def reads_first_only(node: Node, once: bool) -> list[tuple[Node, bool]]:
    """Each input of a node, and whether the node reads no more than its first token."""
    across_tokens = {Attention: (1, 2), Pool: (0,)}.get(type(node), ())
    return [(source, once and slot not in across_tokens) for slot, source in enumerate(node.inputs)]
