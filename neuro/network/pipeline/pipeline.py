"""A converted transformer: populations that tokens pass through, stage by stage."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.features import Feature, Need
from neuro.network.formats.pipeline import PipelineRecord
from neuro.network.network import Network
from neuro.network.pipeline import checks, deltas
from neuro.network.pipeline.codes import STATE, Code
from neuro.network.pipeline.host import Feed, Tokens
from neuro.network.pipeline.parts import (
    Accumulated,
    Dense,
    Direct,
    Edges,
    Filling,
    OuterFactor,
    Population,
    Projection,
    Signal,
    Synaptic,
    Wake,
    Write,
    Written,
)
from neuro.network.pipeline.preview import Preview, lifted
from neuro.network.pipeline.readout import HostReadout
from neuro.network.pipeline.signature import Signature
from neuro.network.pipeline.source import Conversion, Product
from neuro.network.pipeline.state import State
from neuro.network.pipeline.tokens import SAME_TOKEN, Band, SequenceName, TokenAxis
from neuro.network.pipeline.weights import Weights


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pipeline(Network):
    """Populations and the projections between them, with the host's work at either end.

    Populations stand in an order in which every projection points forward, but for the recurrent ones. A
    program's inputs are its population's feed, if it has one, then the sums of its projections that neither
    fill synapses nor wake it, and then its bias.

    Attributes:
        max_tokens: The longest sample. Synapses for keys and values, and token buffers, are sized for it.
            State that lasts a sequence takes the same room at any length.
        max_source_tokens: For an encoder-decoder, the longest source sequence. `max_tokens` is the target's.
        later_readouts: The model's outputs after its first, with None for one that was left out.
        products: The source model's matrix products: the dense work that spikes are compared with.
        baseline: The matrix products of the non-spiking model that GPUs run, if that is another model.
        neurons: The signals that hold the spikes of each of the source's own neuron modules.
        labels: The names of the output's classes, where the source has them.
        conversion: The step size and the error of each layer.
        row_bytes: What the host reads for each token from tables that lie outside the network.
        table_bytes: The size of the tables that lie outside the network.
        preview: What picks the clusters of words that the `greedy` network scores. This one scores them all.
    """

    RECORD: ClassVar[type[PipelineRecord]] = PipelineRecord

    populations: tuple[Population, ...]
    projections: tuple[Projection, ...]
    signature: Signature
    feeds: tuple[Feed, ...]
    readout: HostReadout
    max_tokens: int
    products: tuple[Product, ...] = ()
    labels: tuple[str, ...] = ()
    conversion: Conversion | None = None
    baseline: tuple[Product, ...] = ()
    neurons: dict[str, tuple[Signal, ...]] = field(default_factory=dict)
    row_bytes: int = 0
    table_bytes: int = 0
    later_readouts: tuple[HostReadout | None, ...] = ()
    max_source_tokens: int | None = None
    preview: Preview | None = None

    def __post_init__(self) -> None:
        if bool(self.signature.source) != ((self.max_source_tokens or 0) > 0):
            raise InputError("A source sequence needs both a signature and max_source_tokens.")
        checks.check(
            self.populations, self.projections, self.feeds, self.readouts, self.neurons, self.longest
        )
        if self.signature.prefix >= self.max_tokens:
            raise InputError(f"A prefix of {self.signature.prefix} tokens leaves no room for a sample.")
        if self.preview:
            if not self.has_plain_head:
                raise InputError("A preview needs a last layer that only scores each word.")
            self.preview.require_fit(self.features)

    def __repr__(self) -> str:
        neurons = sum(population.size for population in self.populations)
        return f"<Network of {len(self.populations)} populations, {neurons:,} neurons>"

    def __getitem__(self, name: str) -> Population:
        return self._by_name[name]

    def needs(self) -> Iterator[Need]:
        yield Need(Feature.PIPELINES, "a converted transformer")
        for name in self.accumulated:
            yield Need(Feature.LINEAR_ATTENTION, f"the sum Kᵀ V in {name!r}")
        for name in self.recurrent:
            yield Need(Feature.RECURRENCE, f"the recurrent layer {name!r}")
        for name in self.running_sums:
            yield Need(Feature.RUNNING_SUMS, f"the causal sum Kᵀ V in {name!r}")
        for name in (p.name for p in self.populations if p.has_sequence_state):
            yield Need(Feature.SEQUENCE_STATE, f"the state that {name!r} keeps from token to token")
        for name in (p.target for p in self.projections if isinstance(p, Direct) and p.picks is not None):
            yield Need(Feature.PICKS, f"the neurons that {name!r} picks from its source")
        for name in (name for name in self.writes if self.band(name).block):
            yield Need(Feature.BLOCKS, f"the attention within blocks of {name!r}")
        for name in self.wakes:
            yield Need(Feature.SLEEPING, f"the sleep of {name!r}")
        for name in self.edges:
            yield Need(Feature.EDGES, f"the edges of the graph in {name!r}")
        if self.signature.source:
            yield Need(Feature.TWO_SEQUENCES, "the two sequences of an encoder-decoder")

    @property
    def readouts(self) -> list[HostReadout]:
        """Every output that the host reads, in the model's order."""
        return [readout for readout in (self.readout, *self.later_readouts) if readout]

    @property
    def longest(self) -> Array:
        """The `lengths` of a batch whose one sample is as long as the network allows."""
        both = self.max_tokens, self.max_source_tokens
        return np.array([both if self.max_source_tokens else self.max_tokens])

    def room(self, tokens: TokenAxis) -> int:
        """The most tokens that a sample can have on an axis."""
        return int(tokens.span(self.longest)[0])

    @property
    def takes_ticks_first(self) -> bool:
        return self.signature.time is not None and self.signature.time[0] == 0

    def code(self, signal: Signal) -> Code:
        """The code in which a signal is sent."""
        return self[signal.population].outputs[signal.output]

    def into(self, name: str) -> list[Projection]:
        """The projections that end at a population."""
        return self._ends[name][0]

    def out_of(self, name: str) -> list[Projection]:
        """The projections that start at a population."""
        return self._ends[name][1]

    def inputs(self, name: str) -> list[Projection]:
        """The projections that give a population's program an input. Others fill synapses or wake it."""
        return [p for p in self.into(name) if not isinstance(p, Filling | Wake)]

    @cached_property
    def wakes(self) -> dict[str, Wake]:
        """The projections that wake sleeping populations, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Wake)}

    @cached_property
    def clustered(self) -> dict[str, Wake]:
        """Those of `wakes` that wake their target cluster by cluster."""
        return {name: wake for name, wake in self.wakes.items() if wake.cluster}

    def cluster_fan_out(self, name: str) -> Array:
        """The non-zero weights from each input to each cluster of a population, as `[clusters, inputs]`."""
        weights, edges = self.fixed[name].weights, self.clustered[name].edges(self[name].size)
        return self.derived(("fan-out of clusters", name), lambda: weights.fan_out_within(edges))

    @property
    def has_plain_head(self) -> bool:
        """True if the network generates, and each word's score comes from that word's own sum alone."""
        head = self[name := self.readout.source.population]
        return (
            self.generates
            and [(type(p), p.reach) for p in self.into(name)] == [(Dense, SAME_TOKEN)]
            and head.outputs == (STATE,)
            and head.steps == head.groups == len(head.program.work) == 1
            and not (head.state or head.reads_position or self.out_of(name))
            and all(feed.target != name for feed in self.feeds)
            and all(later.source.population != name for later in self.readouts[1:])
        )

    @cached_property
    def greedy(self) -> "Pipeline":
        """This network as it runs when only the best word is wanted. Without a `preview`, that is itself.

        It scores only the clusters of words that the preview wakes. Those logits differ from this network's
        by one number for each token, and the others are lower than any that is scored.
        """
        if not self.preview:
            return self
        head, places = self.readout.source.population, np.argsort(self.preview.order).astype(np.int32)
        populations, projections = self.preview.parts(lifted(self[head]), self.fixed[head])
        return replace(
            self,
            populations=(*(p for p in self.populations if p.name != head), *populations),
            projections=(*(p for p in self.projections if p.target != head), *projections),
            readout=replace(self.readout, has_mean=False, places=places),
            preview=None,
        )

    @cached_property
    def sends_deltas(self) -> bool:
        """True if any signal is sent as its change from one token to the next."""
        return any(code.delta for population in self.populations for code in population.outputs)

    @cached_property
    def without_deltas(self) -> "Pipeline":
        """This network with whole graded levels of the same steps in place of any changes."""
        if not self.sends_deltas:
            return self
        plain = (deltas.without_deltas(p, self._first_variable(p)) for p in self.populations)
        return replace(self, populations=tuple(plain))

    @cached_property
    def rests(self) -> dict[str, int]:
        """The populations that rest while nothing new reaches them, with the tokens that each settles in."""
        if not self.sends_deltas or self.signature.source:
            return {}
        fed, rests = {feed.target for feed in self.feeds}, {}
        for p in (p for p in self.populations if p.name not in fed and not p.tokens.is_single):
            if None not in map(self.echo, self.into(p.name)):
                rests[p.name] = deltas.settling(p, self._first_variable(p))
        return {name: tokens for name, tokens in rests.items() if tokens is not None}

    def echo(self, projection: Projection) -> int | None:
        """For how many later tokens a change at its source reaches a projection's target, if that ends."""
        return deltas.echo(projection, self[projection.source.population])

    def _first_variable(self, population: Population) -> int:
        """The place of the first state variable among a program's inputs."""
        feeds = sum(feed.target == population.name for feed in self.feeds)
        return feeds + len(self.inputs(population.name)) + bool(population.bias)

    @cached_property
    def chosen(self) -> dict[str, tuple[int, int]]:
        """`(k, experts)` for each sleeping population whose router gives every token to k of so many."""
        routed = (
            (self.wakes[p.layer], p.chosen) for p in self.products if p.chosen and p.layer in self.wakes
        )
        by_router = {wake.source: chosen for wake, chosen in routed}
        return {name: by_router[wake.source] for name, wake in self.wakes.items() if wake.source in by_router}

    @cached_property
    def broadcasts(self) -> dict[Projection, Array]:
        """For each projection that picks or wakes: the source neuron of each target neuron, or -1."""
        picks: dict[Projection, Array] = {
            p: p.picks for p in self.projections if isinstance(p, Direct) and p.picks is not None
        }
        picks.update((p, p.picks(self[name].size)) for name, p in self.wakes.items())
        return picks

    def neurons_sent(self, projection: Projection) -> int:
        """The number of source neurons whose levels a projection carries for each token."""
        return self._picked.get(projection, self[projection.source.population].size)

    @cached_property
    def _picked(self) -> dict[Projection, int]:
        return {p: int(np.count_nonzero(np.bincount(picks + 1)[1:])) for p, picks in self.broadcasts.items()}

    def synapses(self, name: str) -> Synaptic | None:
        """The projection that reaches a population through synapses. It has at most one."""
        return self.synaptic.get(name)

    @cached_property
    def fixed(self) -> dict[str, Dense]:
        """The projections through fixed synapses, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Dense)}

    @cached_property
    def recurrent(self) -> dict[str, Dense]:
        """The fixed synapses through which a population reads its own step before, by its name."""
        return {name: dense for name, dense in self.fixed.items() if dense.is_recurrent}

    def sums(self, name: str) -> int:
        """The number of separate sums that each neuron of a population gets from its synapses."""
        return self.fixed[name].sums if name in self.fixed else 1

    @cached_property
    def written(self) -> dict[str, Written]:
        """The projections through synapses that hold keys or values, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Written)}

    @cached_property
    def writes(self) -> dict[str, Write]:
        """The projections that write keys or values into synapses, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Write)}

    @cached_property
    def accumulated(self) -> dict[str, Accumulated]:
        """The projections through synapses that hold Kᵀ V, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Accumulated)}

    @cached_property
    def edges(self) -> dict[str, Edges]:
        """The projections along the edges of a graph, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Edges)}

    @cached_property
    def running_sums(self) -> dict[str, Accumulated]:
        """Those of `accumulated` in which a query meets only the tokens up to its own."""
        return {name: p for name, p in self.accumulated.items() if self.factors(name)[0].reach.is_causal}

    @cached_property
    def has_running_state(self) -> bool:
        """True if the network sums up the tokens so far in state of a fixed size, as a recurrence does."""
        return bool(self.running_sums) or any(p.has_sequence_state for p in self.populations)

    def factors(self, name: str) -> list[OuterFactor]:
        """The projections that bring keys, and then values, to a population's Kᵀ V, if it has one."""
        return sorted((p for p in self.into(name) if isinstance(p, OuterFactor)), key=lambda p: p.holds)

    @cached_property
    def synaptic(self) -> dict[str, Synaptic]:
        """The projections through synapses of any kind, by their target's name."""
        return {p.target: p for p in self.projections if isinstance(p, Synaptic)}

    def writer(self, name: str) -> Signal:
        """The signal that fills a population's written synapses."""
        return self.writes[name].source

    def keys(self, name: str) -> TokenAxis:
        """The tokens whose keys or values a population's written synapses hold."""
        return self[self.writer(name).population].tokens

    def band(self, name: str) -> Band:
        """The keys or values that each query reads in a population's written synapses."""
        return self.writes[name].reach

    def fan_in(self, name: str) -> int:
        """The number of synapses that reach each neuron of a population."""
        if attending := self.written.get(name) or self.accumulated.get(name):
            return self[attending.source.population].size // attending.heads
        return self.fixed[name].weights.shape[1] if name in self.fixed else 0

    def written_state(self, name: str) -> State:
        """The keys, values or entries of Kᵀ V that each neuron of a population holds in its synapses."""
        shape = self.steps, self.fan_in(name)
        if name in self.written:
            code = self.code(self.writer(name))
            return State(code.limit, code.bits, shape, "sequence")
        keys, values = (factor.source for factor in self.factors(name))
        tokens = self.room(self[keys.population].tokens)
        limit = tokens * self.code(keys).limit * self.code(values).limit
        has_sign = max(self.code(keys).bits, self.code(values).bits) > 1
        return State(limit, limit.bit_length() + has_sign, shape, "sequence")

    def narrows(self, projection: Projection) -> bool:
        """True if a projection carries only one of its source's tokens."""
        source, target = self[projection.source.population], self[projection.target]
        return projection.reach.narrows(source.tokens, target.tokens)

    def spiking(self, name: str) -> list[Synaptic]:
        """For each output that a population sends as spikes, the projection that carries the most of them."""
        fullest: dict[Signal, Synaptic] = {}
        leaving = sorted(self.out_of(name), key=lambda p: (self.narrows(p), p.is_recurrent, p.reach.resends))
        for projection in leaving:
            if isinstance(projection, Synaptic):
                fullest.setdefault(projection.source, projection)
        return list(fullest.values())

    def unpad(self, batch: Any) -> Tokens:
        """Check a batch against this network, and keep its real tokens."""
        tokens = self.signature.unpad(batch)
        self.require_fit(tokens, TokenAxis())
        if tokens.source:
            self.require_fit(tokens, TokenAxis(sequence="source"))
        return tokens

    def require_fit(self, batch: Tokens, axis: TokenAxis) -> None:
        """Refuse a batch in which one sequence is too long, or lacks the token that gives an answer."""
        tokens, most = batch.on(axis), self.room(axis)
        if tokens.lengths.max() > most:
            raise InputError(
                f"Sample {tokens.lengths.argmax()} has {tokens.lengths.max()} {'source ' * axis.is_source}"
                f"tokens; the network takes {most}. Shorten it, or convert with a larger max_tokens if the "
                "model allows. Taking len() of its tokens, in place of size(), holds a model to its "
                "calibration's length."
            )
        if axis.sequence in self._read_at_first_column[self.readout.source] and not tokens.real[:, 0].all():
            raise InputError(
                f"Sample {tokens.real[:, 0].argmin()} starts with padding, but the model reads its answer "
                "from the first token. Pad on the right."
            )

    def can_answer(self, readout: HostReadout, batch: Tokens) -> bool:
        """False if an output is read from the first token, and some sample has padding there."""
        sequences = self._read_at_first_column[readout.source]
        return all(batch.on(TokenAxis(sequence=name)).real[:, 0].all() for name in sequences)

    def fed(self, feed: Feed, batch: Tokens) -> Array:
        """A feed's levels, with a row for each token and step."""
        tokens = batch.on(axis := self[feed.target].tokens)
        if axis.extent and axis.extent != tokens.real.shape[1]:  # positions alone
            tokens = Tokens(np.ones((len(tokens.real), axis.extent), bool), {})
        return feed.levels(tokens, self.steps)

    @property
    def answered(self) -> TokenAxis:
        """The tokens that the output is for. Every population that works on one token takes the same one."""
        return self[self.readout.source.population].tokens

    @property
    def steps(self) -> int:
        """The time steps of a model that was trained to spike, or else 1."""
        return self.readout.steps

    @property
    def on_gpu(self) -> tuple[Product, ...]:
        """The products that a GPU runs: the baseline model's, or else the source's for one time step."""
        return self.baseline or self.products

    @property
    def features(self) -> int:
        """Number of output features per token."""
        return self[self.readout.source.population].size - self.readout.has_mean

    @cached_property
    def reads_ahead(self) -> list[str]:
        """The populations of the target sequence that read a later token, a window or all tokens at once."""
        within = (p for p in self.projections if not self[p.source.population].tokens.is_source)
        return [
            p.target
            for p in within
            if (not p.reach.is_causal if isinstance(p, Filling) else p.reach.streams or p.reach.resends)
        ]

    @cached_property
    def generates(self) -> bool:
        """True if the network scores each token that may come next, and no token reads a later one."""
        on_target = {p.name for p in self.populations if not p.tokens.is_source}
        terms = (term for feed in self.feeds if feed.target in on_target for term in feed.terms)
        within = [p for p in self.projections if p.source.population in on_target]
        return (
            (any(isinstance(p, Filling) for p in within) or self.has_running_state)
            and not self.reads_ahead
            and not self.signature.length
            and "step" not in self.readout.axes
            and self.readout.source.population in on_target
            and all(p.tokens.takes != "first" for p in self.populations)
            and self.signature.scores_tokens(terms, self.features)
        )

    @property
    def is_language_model(self) -> bool:
        """True if the network gives next-token logits at every position of its one sequence."""
        return self.generates and "token" in self.readout.axes and not self.signature.source

    @cached_property
    def for_next_token(self) -> "Pipeline":
        """This causal network, without the work that only the answers before the last one need."""
        needed = {p.name for p in self.populations if p.has_sequence_state or p.tokens.is_source}
        for population in reversed(self.populations):
            if any(isinstance(p, Filling) or p.target in needed for p in self.out_of(population.name)):
                needed.add(population.name)
        populations = (
            p if p.name in needed else replace(p, tokens=replace(p.tokens, takes="last"))
            for p in self.populations
        )
        # Kᵀ V takes every token. It is the first of a layer's two products of linear attention.
        sums = {p.layer: i for i, p in [*enumerate(self.products)][::-1] if p.kind == "linear attention"}
        products = (
            p if p.layer in needed or sums.get(p.layer) == i else p.for_last_token()
            for i, p in enumerate(self.products)
        )
        answers_all = self.readout.source.population in needed  # as a head that sums up changes must
        return replace(
            self,
            populations=tuple(populations),
            readout=self.readout if answers_all else replace(self.readout, axes=("batch", "feature")),
            later_readouts=(),
            baseline=_for_last_token(self.baseline),
            products=tuple(products),
        )

    def for_first_output(self) -> "Pipeline":
        """This network without its later outputs, and without the populations that only they need."""
        if not self.later_readouts:
            return self
        needed = self._needed_for(self.readout)
        return replace(
            self,
            populations=tuple(p for p in self.populations if p.name in needed),
            projections=tuple(p for p in self.projections if p.target in needed),
            feeds=tuple(feed for feed in self.feeds if feed.target in needed),
            products=tuple(p for p in self.products if p.layer in needed),
            neurons={k: v for k, v in self.neurons.items() if all(s.population in needed for s in v)},
            later_readouts=(),
        )

    def without_values(self, bits: int | None = None) -> "Pipeline":
        """This network with the shapes of its weights alone, at their own width or at `bits`."""
        shapes: dict[Projection, Projection] = {
            dense: replace(dense, weights=Weights(dense.weights.shape, bits or dense.weights.bits))
            for dense in self.fixed.values()
        }
        return replace(self, projections=tuple(shapes.get(p, p) for p in self.projections), preview=None)

    def _write(self, path: Path) -> None:
        self.RECORD.of({each.name: getattr(self, each.name) for each in fields(self)}).write(path)

    @cached_property
    def _ends(self) -> dict[str, tuple[list[Projection], list[Projection]]]:
        """The projections into each population, and those out of it."""
        ends: dict[str, tuple[list[Projection], list[Projection]]] = {
            name: ([], []) for name in self._by_name
        }
        for projection in self.projections:
            ends[projection.target][0].append(projection)
            ends[projection.source.population][1].append(projection)
        return ends

    @cached_property
    def _by_name(self) -> dict[str, Population]:
        return {population.name: population for population in self.populations}

    @cached_property
    def _read_at_first_column(self) -> dict[Signal, set[SequenceName]]:
        """For each output, the sequences whose first token a population takes alone on the way to it."""
        names = [feed.target for feed in self.feeds] + [p.target for p in self.projections if self.narrows(p)]
        first = {name for name in names if self[name].tokens.takes == "first"}
        return {
            readout.source: {self[name].tokens.sequence for name in first & self._needed_for(readout)}
            for readout in self.readouts
        }

    def _needed_for(self, readout: HostReadout) -> set[str]:
        """The populations that an output depends on."""
        needed = {readout.source.population}
        for population in reversed(self.populations):
            if any(p.target in needed for p in self.out_of(population.name)):
                needed.add(population.name)
        return needed


def _for_last_token(products: tuple[Product, ...]) -> tuple[Product, ...]:
    """A language model's products for a prompt: from the last attention on, for its last token alone.

    A model without attention mixes its tokens in ways that no product shows, so only its head is spared.
    """
    attending = (index - 1 for index, p in enumerate(products) if p.kind == "attention")
    first = max(attending, default=len(products) - 1)
    return tuple(p.for_last_token() if i >= first else p for i, p in enumerate(products))
