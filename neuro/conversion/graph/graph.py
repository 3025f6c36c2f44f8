"""The graph of a model, and its evaluation in float."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from neuro.conversion.graph.nodes import (
    Aggregated,
    Embedded,
    Linear,
    Mix,
    Node,
    Rotary,
    Rows,
    Scores,
    Together,
    count_tokens,
    live_nodes,
    window_of,
)
from neuro.conversion.graph.recurrence import Stateful
from neuro.conversion.graph.routing import Routing, gates
from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.pipeline.host import Term, Tokens, embed
from neuro.network.pipeline.readout import Axes
from neuro.network.pipeline.signature import SequenceSignature, Signature
from neuro.network.pipeline.tokens import TokenAxis, Window, offsets, positions

# A tap is given a node, the index of an operand and that operand's value. It returns the value to use.
Tap = Callable[[Node, int, Tensor], Tensor]

# The largest magnitude that was seen in nodes, by `magnitude_key`.
Magnitudes = Mapping[tuple[str, str], float]


def magnitude_key(node: Node) -> tuple[str, str]:
    """The name and kind of a node, which stay the same when a pass replaces it."""
    return node.name, type(node).__name__


@dataclass(frozen=True, eq=False)
class GraphOutput:
    """One tensor that a model returns: its node, and its `axes` and `grid` as a `Graph` describes them."""

    node: Node
    axes: Axes
    grid: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    """The nodes that a model's outputs depend on. Any other work is dead, and is left out.

    Attributes:
        axes: What each axis of the model's first output runs over.
        grid: The axes that the output's tokens form, such as height and width, where they are fixed.
        answers_at: The token that the output is for, unless it is for all.
        spikes: The model spikes already, over `steps` time steps.
        magnitudes: What capturing saw of a spiking model's values, which cannot be evaluated in float.
        later: The model's outputs after its first, with None for one that does not convert.
        max_source_tokens: For an encoder-decoder, the longest source sequence. `max_tokens` is the target's.
    """

    output: Node
    signature: Signature
    axes: Axes
    max_tokens: int
    grid: tuple[int, ...] = ()
    answers_at: Literal["first", "last"] = "first"
    spikes: bool = False
    steps: int = 1
    magnitudes: Magnitudes = field(default_factory=dict)
    later: tuple[GraphOutput | None, ...] = ()
    max_source_tokens: int | None = None

    @property
    def outputs(self) -> list[GraphOutput]:
        """The outputs that convert, in the model's order."""
        return [GraphOutput(self.output, self.axes, self.grid), *filter(None, self.later)]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node after its inputs, and an encoder's before its decoder's."""
        return tuple(sorted(live_nodes(*self._together.inputs), key=lambda node: not node.is_source))

    @cached_property
    def _together(self) -> Together:
        return Together("", tuple(output.node for output in self.outputs), 0)

    @cached_property
    def unread_output(self) -> Node | None:
        """The first output, or None if a node reads it."""
        return None if any(self.output in node.inputs for node in self.nodes) else self.output

    def rewritten(self, apply: Callable[[Node], Node]) -> "Graph":
        """The graph after a pass, which takes a node and returns one with the same values."""
        if not any(self.later):
            return replace(self, output=apply(self.output))
        nodes = iter(apply(self._together).inputs)
        return replace(
            self, output=next(nodes), later=tuple(x and replace(x, node=next(nodes)) for x in self.later)
        )

    def without(self, dropped: Collection[GraphOutput]) -> "Graph":
        """The graph with None in place of some later outputs."""
        return (
            replace(self, later=tuple(None if x in dropped else x for x in self.later)) if dropped else self
        )

    def sequence(self, node: Node) -> SequenceSignature:
        """How the sequence that a node works on is read."""
        return (node.is_source and self.signature.source) or self.signature

    def limit(self, node: Node) -> int:
        """The most tokens that a sample can bring in the sequence that a node works on."""
        return (node.is_source and self.max_source_tokens) or self.max_tokens

    def has_extent(self, node: Node) -> bool:
        """True if the sequence that a node works on has a fixed number of tokens."""
        return self.sequence(node).length is not None if node.is_source else self.has_extents

    @cached_property
    def evaluated(self) -> tuple[Node, ...]:
        """The nodes that `evaluate` gives values for: all but attention's scores."""
        return tuple(node for node in self.nodes if not isinstance(node, Scores))

    @cached_property
    def layers(self) -> dict[Node, list[Linear]]:
        """The linear layers that read each site. A site is a node that is the input of any."""
        layers: dict[Node, list[Linear]] = {}
        for layer in (node for node in self.nodes if isinstance(node, Linear)):
            layers.setdefault(layer.inputs[0], []).append(layer)
        return layers

    @property
    def terms(self) -> list[Term]:
        """The embeddings, positions and features that the host supplies."""
        return [term for node in self.nodes if isinstance(node, Embedded) for term in node.terms]

    @property
    def has_windows(self) -> bool:
        """True if a node reads tokens by their numbers, through a window or along edges."""
        return any(window_of(node) is not None or isinstance(node, Aggregated) for node in self.nodes)

    @property
    def has_extents(self) -> bool:
        """True if each node has its own, fixed number of tokens, as the feature maps of a CNN do."""
        return self.signature.length is not None or (self.spikes and self.signature.layout == "batch")

    @property
    def is_causal(self) -> bool:
        """True if the model has attention or a recurrence, and reads no later tokens of its target."""
        on_target = (node for node in self.nodes if not any(x.is_source for x in node.inputs))
        mixers = (node for node in on_target if isinstance(node, Scores | Stateful))
        return {isinstance(node, Stateful) or node.band.is_causal for node in mixers} == {True}

    @property
    def is_language_model(self) -> bool:
        """True if the model gives next-token logits at every position."""
        fed = (node for node in self.nodes if isinstance(node, Embedded) and not node.is_source)
        scores_ids = self.signature.scores_tokens((x for node in fed for x in node.terms), self.output.width)
        return scores_ids and "token" in self.axes and (self.spikes or self.is_causal)

    def ends_in_vocabulary(self, layers: list[Linear]) -> bool:
        """True if the layers of a site are just a language model's head, whose logits only the host reads."""
        return layers == [self.unread_output] and self.is_language_model

    def tokens(self, node: Node) -> TokenAxis:
        """The tokens that a node works on."""
        return self._token_axes[node]

    def takes_changes(self, layer: Linear) -> bool:
        """True if a layer reads each token of its input once and in order, so that changes can be summed."""
        site = layer.inputs[0]
        if any(self.gate(node) or node in self.once for node in (site, layer)):
            return False
        return self.most_tokens(layer) > 1 and (layer.window is None or Window(layer.window).follows_source)

    def gate(self, node: Node) -> Routing | None:
        """The choice of a router that a node is needed for, or None if every token needs it."""
        return self._gates.get(node)

    @cached_property
    def _gates(self) -> dict[Node, Routing]:
        return gates((*self.nodes, self._together))

    def most_tokens(self, node: Node) -> int:
        """The most tokens that a sample can have at a node."""
        return self.tokens(node).extent or self.limit(node)

    def keys(self, scores: Scores) -> TokenAxis:
        """The tokens of the keys that some scores are for."""
        return self.tokens(scores.inputs[1])

    def most_keys(self, scores: Scores) -> int:
        """The most keys that a sample can have for some scores."""
        return scores.band.most_keys(self.most_tokens(scores.inputs[1]))

    @cached_property
    def once(self) -> frozenset[Node]:
        """The nodes that work on one token of each sample."""
        return frozenset(node for node in self.nodes if self.tokens(node).is_single)

    @cached_property
    def _token_axes(self) -> dict[Node, TokenAxis]:
        """Each node's tokens. One will do where the rest are dead work, as in a classifier's head."""
        needed_whole = {output.node for output in self.outputs if "token" in output.axes}
        needed_whole |= {node for node in self.nodes if isinstance(node, Stateful)}
        for node in reversed(self.nodes):
            for slot, source in enumerate(node.inputs):
                if node in needed_whole or (node.spans_tokens and slot == len(node.inputs) - 1):
                    needed_whole.add(source)
        axes = {}
        for node in self.nodes:
            count, is_fixed = count_tokens(node, self.limit(node)), self.has_extent(node)
            axis = TokenAxis(sequence="source" if node.is_source else "target")
            if count is None or node not in needed_whole or (is_fixed and count == 1):
                axes[node] = replace(axis, takes=self.answers_at)
            else:
                axes[node] = replace(axis, extent=count if is_fixed else None)
        return axes

    def places(self, node: Node, lengths: Array) -> Array:
        """The position in its sample that each row of a node's value stands for."""
        axis = self.tokens(node)
        return axis.start(lengths) if axis.is_single else positions(axis.span(lengths))

    def at_answers(self, node: Node, value: Tensor, lengths: Array) -> Tensor:
        """The rows that a node which works on one token of each sample takes from a value for all tokens."""
        axis = self.tokens(node)
        return value[torch.from_numpy(offsets(axis.given(lengths)) + axis.start(lengths))]

    def is_padded(self, site: Node) -> bool:
        """True if a layer reads beyond the edge of a feature map, where silence must stand for zero."""
        return any(layer.window is not None and layer.window.min() < 0 for layer in self.layers.get(site, ()))

    def unpad(self, batch: object) -> Tokens:
        """Check a calibration batch against the graph, and keep its real tokens."""
        tokens = self.signature.unpad(batch)
        limits = self.max_tokens, self.max_source_tokens
        for longest, most in zip(np.atleast_1d(tokens.lengths.max(axis=0)), limits, strict=False):
            if most and longest > most:
                raise InputError(
                    f"A calibration sample has {longest} tokens, but max_tokens is {most}. Shorten it or "
                    "raise max_tokens."
                )
        return tokens

    def answers(self, batches: Sequence[Tokens]) -> list[Tensor]:
        """The value of each of the `outputs` on all the batches."""
        wanted = self._together.inputs
        values = {node: value for node, value in self.evaluate(batches) if node in wanted}
        return [values[node] for node in wanted]

    def answer(self, batches: Sequence[Tokens], tap: Tap | None = None) -> Tensor:
        """The first output's value on all the batches."""
        return next(value for node, value in self.evaluate(batches, tap) if node is self.output)

    def evaluate(
        self,
        batches: Sequence[Tokens],
        tap: Tap | None = None,
        staggered: bool = False,
        instead: Callable[[Node], Node] = lambda node: node,
        skipped: Node | None = None,
    ) -> Iterator[tuple[Node, Tensor]]:
        """Yield each node with its value on all the batches. A value is dropped after its last use.

        Args:
            staggered: Rotary positions start ever later from sample to sample. Scores stay the same, and
                queries and keys show what they will be in a longer text.
            instead: May swap a node for another, just before its turn.
            skipped: A node to leave out, which no other reads.
        """
        lengths = np.concatenate([tokens.lengths for tokens in batches])
        evaluated = [node for node in self.evaluated if node is not skipped]
        uses_left = Counter(source for node in evaluated for source in node.operands)
        values: dict[Node, Tensor] = {}

        def read(node: Node, slot: int, source: Node) -> Tensor:
            value = tap(node, slot, values[source]) if tap else values[source]
            spans = slot > 0 if isinstance(node, Mix) else node.spans_tokens
            narrows = node in self.once and source not in self.once and not spans
            return self.at_answers(node, value, lengths) if narrows else value

        for node in evaluated:
            axis = self.tokens(node)
            if isinstance(node, Embedded):
                value = torch.from_numpy(np.concatenate([embed(node.terms, x.on(axis)) for x in batches]))
                values[node] = self.at_answers(node, value, lengths) if node in self.once else value
            else:
                inputs = [read(node, slot, source) for slot, source in enumerate(node.operands)]
                places, last = self.places(node, lengths), node.inputs[-1]
                if isinstance(node, Rotary):
                    starts = np.linspace(0, staggered, len(lengths)) * (
                        self.limit(node) - axis.given(lengths)
                    )
                    places = places + np.repeat(starts.astype(np.int64), axis.count(lengths))
                asking = axis.count(lengths).tolist() if last.is_source != node.is_source else None
                rows = Rows(self.tokens(last).count(lengths).tolist(), torch.from_numpy(places), asking)
                values[node] = instead(node).evaluate(inputs, rows)
            yield node, values[node]
            for source in node.operands:
                uses_left[source] -= 1
                if not uses_left[source]:
                    del values[source]
