"""When everything happens. This is the one statement of the order of events.

Time runs in slots of equal length. In one slot a population takes one token, and the result leaves
in the next slot or waits in a token buffer. The ticks of a slot are:

1. The window. Spikes arrive, and every code ends on the window's last tick. Each tick a receiver
   of powers of two doubles its sum, and then adds what arrives.
2. One tick to combine the partial sums of neurons whose synapses span several cores.
3. The program's first phase. Each round of reductions then takes a tick to come back, and a tick
   for the next phase.

A key and a value that arrive in a window are added to Kᵀ V after it, so that window's query misses them.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from neuro.network.arrays import Array
from neuro.network.pipeline.deltas import lasting
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import Filling, OuterFactor, Population, Projection, Signal
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.tokens import (
    ALL_TOKENS,
    SAME_TOKEN,
    Ends,
    TokenAxis,
    offsets,
    one_step,
    positions,
)

T = TypeVar("T")


class Timetable:
    """The slot in which each population and projection works, for samples that each run alone.

    Arrays have an entry for each of `lengths`.

    In a model that was trained to spike, a token takes a slot for each time step, one after another.
    Below, each of those counts as a token.

    A sample may go on from `past` tokens whose keys and values are in place, as a decoding step does. With
    two sequences, `past` has two columns as `lengths` has. The source sequence of a decoding step is all
    past, so its length is 0 and its populations do not work.

    A chip may take several tokens of a feature map in each slot. `abreast` gives their number for each such
    population. That moves work to other slots, and changes no level.

    Attributes:
        contexts: The number of tokens of each sample, with the `past` ones.
    """

    def __init__(
        self, network: Pipeline, lengths: Array, past: Array | int = 0, abreast: Mapping[str, int] = {}
    ) -> None:
        self.abreast = {p.name: abreast.get(p.name, 1) for p in network.populations}
        self.network, self.lengths, self.contexts = network, lengths, past + lengths
        self.past: Array = self.contexts - lengths
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` works out from these samples, such as their places. It is kept under `key`."""
        if key not in self._derived:
            self._derived[key] = make()
        value: T = self._derived[key]
        return value

    @classmethod
    def of(cls, network: Pipeline, tokens: Tokens) -> "Timetable":
        """The timetable of a batch, which may go on from earlier tokens."""
        past = np.array([tokens.past, tokens.source.past]) if tokens.source else tokens.past
        return cls(network, tokens.lengths, past)

    @classmethod
    def of_steps(cls, network: Pipeline, contexts: Array) -> "Timetable":
        """The timetable of a decoding step at each context, which includes the token that is read."""
        return cls(network, one_step(contexts), contexts - one_step(contexts))

    @cached_property
    def answers(self) -> Array:
        """The rows, among all the target sequences' tokens, that populations which work on one token take."""
        is_last = any(p.tokens.takes == "last" for p in self.network.populations)
        return self.taken(TokenAxis(takes="last" if is_last else "first"))

    def taken(self, tokens: TokenAxis) -> Array:
        """The rows, among all those of its sequence, that a population which works on one token takes."""
        return self.rows_of(offsets(tokens.given(self.lengths)) + tokens.start(self.lengths))

    def rows_of(self, tokens: Array) -> Array:
        """The rows of some tokens, with one for each time step."""
        return np.ravel(np.add.outer(tokens * self.network.steps, np.arange(self.network.steps)))

    @cached_property
    def window(self) -> int:
        """The number of ticks of a slot in which spikes arrive."""
        return max(code.ticks for population in self.network.populations for code in population.outputs)

    @cached_property
    def period(self) -> int:
        """The number of ticks in a slot."""
        return self.window + 2 * max(len(p.program.work) for p in self.network.populations)

    @cached_property
    def start(self) -> dict[str, Array]:
        """The slot in which each population works on its first token."""
        start: dict[str, Array] = {}
        for population in self.network.populations:
            incoming = (p for p in self.network.into(population.name) if not p.is_recurrent)
            ready = [(start[p.source.population] + self._lead(p)) * (self.carried(p) > 0) for p in incoming]
            start[population.name] = np.max([np.zeros(len(self.lengths), np.int64), *ready], axis=0)
        return start

    @cached_property
    def slots(self) -> Array:
        """The number of slots until the last population has finished and the last key is written."""
        filling = (p for p in self.network.projections if isinstance(p, Filling))
        writes = (self.departure(write) + self.carried(write) for write in filling)
        return np.asarray(np.max([*map(self._end, self.network.populations), *writes], axis=0))

    def _ends(self, projection: Projection) -> Ends:
        source, target = self.network[projection.source.population], self.network[projection.target]
        abreast = self.abreast[source.name], self.abreast[target.name]
        return Ends(source.tokens, target.tokens, self.lengths, self.network.steps, abreast)

    def _lead(self, projection: Projection) -> Array | int:
        return projection.reach.lead(self._ends(projection)) + projection.notice

    def _end(self, population: Population) -> Array:
        return np.asarray(self.start[population.name] + self.busy(population))

    def busy(self, population: Population) -> Array:
        """The number of slots in which a population works."""
        rounds = -(-population.tokens.count(self.lengths) // self.abreast[population.name])
        return np.asarray(population.steps * rounds)

    def is_wide(self, projection: Projection) -> bool:
        """True if several tokens share a slot at either end of a projection."""
        return max(self._ends(projection).abreast) > 1

    def has_halo(self, projection: Projection) -> bool:
        """True for a window whose tokens leave once, as soon as they are made, and wait at the target."""
        return projection.reach.resends and self.is_wide(projection)

    def places(self, population: Population) -> Array:
        """The position in its text of each token that a population works on."""

        def places(tokens: TokenAxis) -> Array:
            counts, first = tokens.count(self.lengths), tokens.given(self.past) + tokens.start(self.lengths)
            return np.asarray(positions(counts) + np.repeat(first, counts)).repeat(population.steps)

        return self.derived(("places", population.tokens), lambda: places(population.tokens))

    def awake(self, population: Population, levels: Mapping[Signal, Array]) -> Array:
        """For each token of a population, True unless the population sleeps through it.

        Where there are no levels, the router is taken to be even.
        """
        if population.name in self.network.clustered:
            return np.asarray(self.clusters_awake(population, levels).any(axis=1))
        if (wake := self.network.wakes.get(population.name)) and levels:
            return np.asarray(self.fired_into(wake, levels[wake.source][:, wake.neuron]) != 0)
        if population.name in self.network.chosen:
            return self.evenly_chosen(population.name, population)
        return np.ones(population.rows(self.lengths).sum(), bool)

    def clusters_awake(self, population: Population, levels: Mapping[Signal, Array]) -> Array:
        """Which of a population's clusters work, as `[tokens, clusters]`. Without levels, the first do."""
        wake = self.network.clustered[population.name]
        clusters = np.arange(len(wake.edges(population.size)) - 1)
        if levels:
            return np.asarray(self.fired_into(wake, levels[wake.source][:, wake.neuron + clusters]) != 0)
        return np.tile(clusters < wake.woken, (population.rows(self.lengths).sum(), 1))

    def at_work(self, population: Population, levels: Mapping[Signal, Array]) -> Array:
        """For each token of a population, the number of its neurons in use that do not sleep."""
        if wake := self.network.clustered.get(population.name):
            return np.asarray(self.clusters_awake(population, levels) @ np.diff(wake.edges(population.size)))
        if population.name not in self.network.wakes:
            return self.in_use(population)
        return np.asarray(self.in_use(population) * self.awake(population, levels))

    def stirring(self, levels: Mapping[Signal, Array]) -> dict[str, Array]:
        """For each population that can rest, whether it works on each token of samples that have no past.

        It works on a sample's first token, on one that brings it something new, and until it has settled.
        """
        network, works = self.network, dict[str, Array]()
        for name, settling in network.rests.items():
            is_new = self.places(network[name]) == 0
            for projection in network.into(name):
                if network.code(projection.source).delta:
                    is_new |= levels[projection.source].any(axis=1)
                else:
                    made = works.get(projection.source.population, np.ones_like(is_new))
                    is_new |= lasting(made, network.echo(projection) or 0)
            works[name] = lasting(is_new, settling)
        return works

    def evenly_chosen(self, expert: str, at: Population) -> Array:
        """For each token `at` a population, whether a router that takes experts in turn wakes this one."""
        chosen, experts = self.network.chosen[expert]
        turns = self.places(at) + np.repeat(np.arange(len(self.lengths)), at.rows(self.lengths))
        return np.asarray((self.network.wakes[expert].neuron - chosen * turns) % experts < chosen)

    def sending(self, projection: Projection, levels: Mapping[Signal, Array]) -> Array:
        """For each row that a projection carries, False if it is one token that its source slept through."""
        if projection.reach == SAME_TOKEN and (source := projection.source.population) in self.network.wakes:
            return self.fired_into(projection, self.awake(self.network[source], levels))
        return np.ones(self.carried(projection).sum(), bool)

    def spans(self, population: Population) -> Array:
        """The length of its text at a population, for each token that the population works on."""
        return np.repeat(population.tokens.span(self.contexts), population.rows(self.lengths))

    def keys(self, population: Population) -> tuple[Array, Array]:
        """For each query of a population with written synapses: its first key, and the key after its last."""
        keys = np.repeat(
            self.network.keys(population.name).span(self.contexts), population.rows(self.lengths)
        )
        return self.network.band(population.name).span(self.places(population), keys)

    def blocks(self, population: Population) -> Iterator[tuple[int, slice, int]]:
        """Yield each run of queries whose score neurons stand for the same keys: its sample, rows and origin.

        That is all the queries of a sample, unless attention is within blocks.
        """
        origins = self.network.band(population.name).origin(self.places(population))
        samples = np.repeat(np.arange(len(self.lengths)), population.rows(self.lengths))
        cuts = np.flatnonzero(np.diff(samples) | np.diff(origins)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(samples)]):
            yield int(samples[start]), slice(start, stop), int(origins[start])

    def working(self, population: Population) -> tuple[Array, Array]:
        """For each token of a population: the first working neuron of a group, and the one after the last."""
        if population.per_token:
            origins = self.network.band(population.name).origin(self.places(population))
            first, stop = self.keys(population)
            return first - origins, stop - origins
        first = np.zeros(population.rows(self.lengths).sum(), np.int64)
        return first, first + population.group_size

    def in_use(self, population: Population) -> Array:
        """The number of neurons that work on each token of a population."""

        def neurons() -> Array:
            first, stop = self.working(population)
            return np.asarray(population.groups * (stop - first))

        return self.derived(("in use", population.groups, *self.shape_of(population)), neurons)

    def shape_of(self, population: Population) -> tuple[Hashable, ...]:
        """All that decides which neurons of a population's groups work on which tokens."""
        band = self.network.band(population.name) if population.per_token else None
        return population.tokens, population.keys, population.group_size, band

    def phase_tick(self, phase: int) -> int:
        """The tick, within a slot, of one phase of a program."""
        return self.window + 1 + 2 * phase

    def carried(self, projection: Projection) -> Array:
        """The number of slots in which a projection carries tokens."""
        return projection.reach.carried(self._ends(projection))

    def on(self, projection: Projection, by_token: Array) -> Array:
        """The rows that a projection carries, from a row for each source token. Taps stand side by side."""
        if not projection.reach.resends:
            return self.fired_into(projection, by_token)
        by_sample = by_token.reshape(len(self.lengths), -1, self.network.steps, by_token.shape[1])
        return np.reshape(projection.reach.gather(by_sample), (-1, projection.reach.taps * by_token.shape[1]))

    def fired_into(self, projection: Projection, by_token: Array) -> Array:
        """The rows of the source tokens that a projection sends, each once however many windows hold it."""
        if projection.is_recurrent:
            by_step = by_token.reshape(1, -1, self.network.steps, by_token.shape[1])
            return np.reshape(projection.reach.gather(by_step), by_token.shape)
        if self.network.narrows(projection):
            return np.asarray(by_token[self.taken(self.network[projection.target].tokens)])
        return by_token

    def departure(self, projection: Projection) -> Array:
        """The slot in which a projection carries its first token. The others follow in the slots after."""
        if isinstance(projection, OuterFactor) and projection.target in self.network.running_sums:
            return np.asarray(self.start[projection.target] - self._lead(projection) + 1)  # just in time
        if isinstance(projection, OuterFactor):  # a key waits for its value, or a value for its key
            factors = self.network.factors(projection.target)
            return np.asarray(np.maximum(*(self.start[factor.source.population] for factor in factors)) + 1)
        if projection.reach.streams:
            return self.start[projection.source.population] + 1
        return self.start[projection.target] - projection.notice

    def buffered(self, projection: Projection) -> Array:
        """The most tokens that wait at the source for a projection at one time, in each lane."""
        if self.has_halo(projection):
            return np.zeros(len(self.lengths), np.int64)
        delay = self.departure(projection) - self.start[projection.source.population]
        return projection.reach.held(self._ends(projection), delay)

    def listening(self, population: Population) -> int:
        """The number of ticks, at the end of a window, in which a population's input arrives."""
        codes = (self.network.code(p.source) for p in self.network.inputs(population.name))
        return max((code.ticks for code in codes), default=1)

    def updates(self, population: Population, at_work: Array) -> int:
        """Count a population's updates: one for each neuron `at_work`, whenever it listens or computes."""
        updates = (self.listening(population) + len(population.program.work)) * at_work.sum()
        for pooled in (p for p in self.network.inputs(population.name) if p.reach == ALL_TOKENS):
            # It listens to every token, and the last is counted already if it comes in the working slot.
            carried = self.carried(pooled)
            at_once = self.start[pooled.source.population] + carried == self.start[population.name]
            is_alone = len(self.network.into(population.name)) == 1  # and so is silent in its later steps
            updates += population.size * (carried - (population.steps if is_alone else at_once)).sum()
        return int(updates)

    def interval(self, texts: Array | int = 1) -> Array:
        """The number of slots between two samples when the chip is at full load.

        Tokens follow without a gap, unless written synapses lack room for the next sample's keys
        or values while they still hold this one's. Texts that are being decoded hold theirs all the
        time, so only as many take turns as there is room for, which is `texts`. Synapses that hold Kᵀ V serve
        one sample at a time, and so do a graph's edges.
        """
        longer = self.lengths.reshape(len(self.lengths), -1).max(axis=1)
        entering = self.network.steps * -(-longer // max(self.abreast.values()))
        interval = np.max([entering, *map(self.busy, self.network.populations)], axis=0)
        for write in self.network.writes.values():
            target = self.network[write.target]
            held = (self._end(target) - self.departure(write)) * (self.carried(write) > 0)
            is_crowded = held > self.network.room(self.network.keys(target.name)) * target.steps
            interval = np.maximum(interval, np.where(is_crowded, held, 0))
        keys = (self.network.factors(name)[0] for name in self.network.accumulated)
        for kept in (*keys, *self.network.edges.values()):
            interval = np.maximum(interval, self._end(self.network[kept.target]) - self.departure(kept))
        in_turn = -(-self.slots // texts)
        return np.where(TokenAxis().given(self.past) > 0, np.maximum(interval, in_turn), interval)
