"""Populations, and the projections between them.

A population is one token wide, and tokens pass through it one after another.
"""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np

from neuro.network.arrays import IF_GIVEN, Array, Stored
from neuro.network.pipeline.adjacency import Adjacency
from neuro.network.pipeline.codes import Code
from neuro.network.pipeline.state import State
from neuro.network.pipeline.tokens import (
    FULL,
    SAME_TOKEN,
    STEP_BEFORE,
    AllTokens,
    Band,
    Reach,
    SameToken,
    StepBefore,
    TokenAxis,
    Window,
)
from neuro.network.pipeline.weights import Weights
from neuro.network.program.program import Program

Role = Literal["input", "attention projection", "attention product", "other"]


class Signal(NamedTuple):
    """One output of a population."""

    population: str
    output: int


@dataclass(frozen=True, eq=False)
class Bias:
    """What each head adds to a score, from the places of its query and key.

    The table is int32 `[heads, queries, keys]`. Where only their distance matters it is
    `[heads, 2 × tokens − 1]`, with the query's own token in the middle.

    Attributes:
        block: For attention within blocks of this many tokens, the table is `[heads, queries, block]`, and
            its keys count from the first token of the query's block.
    """

    table: Stored
    block: Annotated[int | None, IF_GIVEN] = None

    @property
    def is_relative(self) -> bool:
        return self.table.ndim == 2

    def at(self, queries: Array, keys: int, band: Band = FULL) -> Array:
        """The bias as `[queries, heads, keys]`, for queries at these places and the first `keys` keys.

        The keys count from the band's origin. Entries for keys that a query cannot read mean nothing.
        """
        rows, last = queries[:, np.newaxis], self.table.shape[-1] - 1
        if self.is_relative:
            by_head = self.table[:, np.minimum(band.origin(rows) - rows + last // 2 + np.arange(keys), last)]
        elif band.block != self.block:
            places = band.origin(rows) + np.arange(keys)
            by_head = self.table[:, rows, places % self.block if self.block else np.minimum(places, last)]
        else:
            by_head = self.table[:, queries, :keys]
        return np.ascontiguousarray(by_head.swapaxes(0, 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Population:
    """Neurons that run one program.

    Attributes:
        outputs: The code of each of the program's outputs.
        parameters: int32 `[parameters, size]`.
        tokens: The tokens that the population works on.
        groups: Reductions work within each of this many equal runs of neurons.
        keys: For attention scores, the tokens of the keys. Each group has a neuron for every one of them,
            or for every one of a block, and a query uses only the neurons of the keys that it reads.
        bias: What is added to attention scores, as the program's last input.
        steps: The time steps of a model that was trained to spike. A token takes a slot for each.
        state: The variables that a neuron keeps. They are the program's last inputs and its last outputs. One
            that lasts a token passes from step to step. One that lasts the sequence passes from each step of
            a token to the same step of the next token.
    """

    name: str
    size: int
    program: Program
    outputs: tuple[Code, ...]
    parameters: Array
    constants: tuple[int, ...] = ()
    tokens: TokenAxis = field(default_factory=TokenAxis)
    groups: int = 1
    keys: TokenAxis | None = None
    bias: Bias | None = None
    role: Role = "other"
    steps: int = 1
    state: tuple[State, ...] = ()

    @property
    def per_token(self) -> bool:
        """True for attention scores, whose neurons stand for the tokens of their keys."""
        return self.keys is not None

    @property
    def has_sequence_state(self) -> bool:
        """True if a variable of the program passes from token to token."""
        return any(state.lifetime == "sequence" for state in self.state)

    @property
    def reads_position(self) -> bool:
        """True if the results depend on a token's place, or on the length of its sample."""
        in_program = any(step.operator in ("position", "length") for step in self.program.steps)
        return in_program or bool(self.bias and not self.bias.is_relative)

    @property
    def group_size(self) -> int:
        """The number of neurons in each group."""
        return self.size // self.groups

    def rows(self, lengths: Array) -> Array:
        """The number of slots that the population works in for each sample: its tokens times its steps."""
        return self.steps * self.tokens.count(lengths)

    def in_use(self, lengths: Array) -> Array:
        """The number of neurons that a sample of each length uses for any of its tokens."""
        if self.keys:
            return np.asarray(self.groups * np.minimum(self.keys.span(lengths), self.group_size))
        return np.full_like(self.tokens.given(lengths), self.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """Carries one output of a population to a later population, or back to its own next time step.

    Attributes:
        reach: The source tokens that each of the target's tokens reads.
        notice: The number of slots by which a token arrives before the target works on it.
    """

    notice: ClassVar[int] = 0

    source: Signal
    target: str
    reach: Reach = SAME_TOKEN

    @property
    def is_recurrent(self) -> bool:
        """True if the projection leads from a population back to itself."""
        return self.reach == STEP_BEFORE

    @property
    def enters_rows(self) -> bool:
        """True if each source neuron has a row of the target's synapses, as a spike or a key of Kᵀ V has."""
        return isinstance(self, Dense | Written | Accumulated) or (
            isinstance(self, OuterFactor) and self.holds == "keys"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Projection):
    """Fixed synapses. With a `Window` they are a convolution, and each tap has inputs of its own.

    Attributes:
        sums: The separate sums that each neuron receives, such as the four gates of an LSTM. The rows of
            the weights run over the neurons of one sum after another. Only a recurrent layer has several.
    """

    weights: Weights
    reach: SameToken | StepBefore | Window = SAME_TOKEN
    sums: int = 1

    def synapses(self) -> Array:
        """The weights as `[heads, pre, post]`, with one head."""
        return self.weights.values.T[np.newaxis]


@dataclass(frozen=True, eq=False, kw_only=True)
class Written(Projection):
    """Synapses that a `Write` fills anew for each sample, one block for each head.

    With `keys`, token t becomes the synapses of neuron t of each head. With `values`, it becomes
    the synapses that leave input t of each head. Where `group` heads share their keys and values,
    each gets a copy.
    """

    heads: int
    holds: Literal["keys", "values"]
    group: int = 1
    reach: SameToken = SAME_TOKEN

    def over(self, steps: int) -> "Written":
        """This projection with the time steps of one token as more heads, since each has its own blocks."""
        return replace(self, heads=self.heads * steps)

    def synapses(self, written: Array) -> Array:
        """`[heads, pre, post]` weights, from one sample's keys or values, `[tokens, width]`."""
        return np.repeat(self.distinct(written), self.group, axis=0)

    def distinct(self, written: Array) -> Array:
        """`[..., heads / group, pre, post]` weights without the copies, from `[..., tokens, width]`."""
        by_head = written.reshape(*written.shape[:-1], self.heads // self.group, -1).swapaxes(-3, -2)
        return by_head.swapaxes(-2, -1) if self.holds == "keys" else by_head


@dataclass(frozen=True, eq=False, kw_only=True)
class Write(Projection):
    """Stores every token's levels in the target's `Written` synapses, of which a query reads a band.

    Its source may have other tokens than its target, as the source sequence of cross-attention is. Each
    query then reads them all.
    """

    reach: Band = FULL


@dataclass(frozen=True, eq=False, kw_only=True)
class Accumulated(Projection):
    """Synapses that hold Kᵀ V, so that queries pass through them in linear attention.

    They start each sample at zero, with one block for each head and time step. Two `OuterFactor` projections
    bring each token's key and value, and their outer product is added to the block.
    """

    heads: int
    reach: SameToken = SAME_TOKEN

    def synapses(self, keys: Array, values: Array, steps: int = 1) -> Array:
        """The int64 weights `[steps × heads, pre, post]`, from one sample's rows of keys and of values."""
        # float64 has a fast product, and is exact for sums of up to 2^23 pairs of 16 bits.
        exact = np.float64 if max(keys.itemsize, values.itemsize) <= 2 else np.int64
        k, v = (x.reshape(len(x) // steps, steps * self.heads, -1).astype(exact) for x in (keys, values))
        return np.asarray(k.transpose(1, 2, 0) @ v.transpose(1, 0, 2), np.int64)

    def additions(self, keys: Array, values: Array) -> Array:
        """For each row of keys and values, the synapses that it changes: its products that are not zero."""
        k, v = (np.count_nonzero(x.reshape(len(x), self.heads, -1), axis=2) for x in (keys, values))
        return np.asarray((k * v).sum(axis=1))


@dataclass(frozen=True, eq=False, kw_only=True)
class OuterFactor(Projection):
    """Brings each token's key or value to the target's `Accumulated` synapses. The two travel together.

    Attributes:
        reach: The tokens whose products are in the synapses when a query passes: all of them, or with
            `CAUSAL` those up to the query's own.
    """

    holds: Literal["keys", "values"]
    reach: Band = FULL


@dataclass(frozen=True, eq=False, kw_only=True)
class Edges(Projection):
    """Sparse synapses between tokens, which are the nodes of a graph. All the channels share them.

    Each node's spikes leave once, and wait at the target until the last node's have come. Each neuron then
    takes the nodes in turn, and adds up its counterpart's spikes over the edges into that node.
    """

    adjacency: Adjacency
    reach: Band = FULL


@dataclass(frozen=True, eq=False, kw_only=True)
class Direct(Projection):
    """Hands each neuron's level to its counterpart, as a residual connection or a pooling layer does.

    Attributes:
        reduction: How the counterpart combines the levels of the tokens that it reads.
        picks: For each of the target's neurons, the source neuron that it receives, or -1 for none. A
            source neuron may be picked any number of times. By default each neuron receives its counterpart.
    """

    reach: SameToken | AllTokens | Window = SAME_TOKEN
    reduction: Literal["sum", "max"] = "sum"
    picks: Array | None = None

    def reduce(self, by_tap: Any) -> Any:
        """What the target's neurons receive, from the `[..., taps × neurons]` levels that are sent."""
        if self.picks is not None:
            picked = by_tap.take(np.maximum(self.picks, 0), axis=-1)
            return picked if self.picks.min() >= 0 else picked * (self.picks >= 0)
        if not self.reach.resends:
            return by_tap
        taps = by_tap.reshape(*by_tap.shape[:-1], self.reach.taps, -1)
        return taps.sum(axis=-2, dtype=np.int64) if self.reduction == "sum" else taps.max(axis=-2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Wake(Projection):
    """Lets its target work only on the tokens for which one source `neuron` is not zero, as a router does.

    On any other token the target sleeps. It receives nothing, computes nothing and sends nothing, so its
    outputs read as zero. The level comes a slot before the token's spikes, and the program never sees it.

    Attributes:
        cluster: The target's neurons wake in runs of so many. The first run has `neuron`, and each later one
            the source's next. Spikes reach a sleeping cluster's core, which does not read its synapses.
        woken: The number of clusters that a typical token wakes. Costs that follow no run take the first.
    """

    notice = 1

    neuron: int
    reach: SameToken = SAME_TOKEN
    cluster: int | None = None
    woken: int = 1

    def edges(self, size: int) -> Array:
        """The first neuron of each cluster in a target of this size, and then the size."""
        return np.append(np.arange(0, size, self.cluster or size), size)

    def picks(self, size: int) -> Array:
        """The source neuron that wakes each neuron of a target of this size."""
        return (
            self.neuron + np.arange(size) // self.cluster
            if self.cluster
            else np.broadcast_to(self.neuron, size)
        )


Synaptic = Dense | Written | Accumulated | Edges
Filling = Write | OuterFactor  # they change synapses, and give the target's program no input


def sum_limit(inputs: int, code: Code, bits: int = 8) -> int:
    """The largest magnitude that this many synapses can deliver."""
    return inputs * code.limit << (max(bits, 8) - 1)
