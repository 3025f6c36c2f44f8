"""The levels that are to be priced: a whole run, or one phase of generating a text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neuro.cost.counting.expected import Expectation
from neuro.cost.events import WORD_BITS
from neuro.cost.sketch.firing import FiringRate
from neuro.engine.run import PipelineRun, accumulated_synapses, sample_rows
from neuro.network.arrays import Array
from neuro.network.pipeline.parts import Population, Projection, Signal, Written
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import TokenAxis, with_source


@dataclass(frozen=True, eq=False)
class Activations:
    """The levels of each signal, with a row for every token that the timetable gives its population.

    Attributes:
        text: The levels of one whole text, if the samples are pieces of it.
        chooses_token: Whether the chip finds the largest of each answer's logits, and sends only its place.
        firing: For a sketch, which has no levels, what each signal is expected to send.
        stretch: The tokens that each token stands for, if the samples are excerpts of a longer one.
        decodes: Whether each sample is one step of decoding.
    """

    timetable: Timetable
    levels: dict[Signal, Array]
    text: dict[Signal, Array] | None = None
    chooses_token: bool = False
    firing: Mapping[Signal, FiringRate] | None = None
    stretch: float = 1.0
    decodes: bool = False

    @classmethod
    def of(cls, run: PipelineRun) -> "Activations":
        return cls(Timetable(run.network, run.lengths), run.levels)

    @classmethod
    def prefill(cls, run: PipelineRun, tokens: int) -> "Activations":
        """The first tokens of a run's first sample, as a prompt of which only the last answer is wanted."""
        timetable = Timetable(run.network.for_next_token, with_source(np.array([tokens]), run.lengths))
        return cls(timetable, _cut(run.levels, timetable), run.levels)

    @classmethod
    def decode(cls, run: PipelineRun, places: Array) -> "Activations":
        """The tokens at these places of a run's first sample, each alone, with all before it in memory."""
        timetable = Timetable.of_steps(run.network, with_source(places + 1, run.lengths))
        return cls(timetable, _cut(run.levels, timetable), run.levels, decodes=True)

    @classmethod
    def pieces(cls, run: PipelineRun, starts: Array, tokens: int) -> "Activations":
        """So many tokens from each of these places of a run's only sample, with all before them in memory."""
        timetable = Timetable(run.network, np.full_like(starts, tokens), starts)
        return cls(timetable, _cut(run.levels, timetable), run.levels, decodes=tokens == 1)

    def of_several_texts(self, texts: int) -> "Activations":
        """Each decoding step for so many texts. In a simulated text, earlier tokens stand for the others."""
        contexts = self.timetable.contexts.repeat(texts, axis=0)
        if self.text:
            of_target = TokenAxis().given(contexts)
            of_target -= np.arange(len(contexts)) % texts % of_target
        timetable = Timetable.of_steps(self.timetable.network, contexts)
        return replace(self, timetable=timetable, levels=_cut(self.text or {}, timetable))

    @cached_property
    def expected(self) -> Expectation | None:
        """The counts that stand in for tallies of the levels, if this is a sketch's work."""
        return None if self.firing is None else Expectation(self.timetable, self.firing)

    def weight(self, rows: Array) -> float:
        """The rows that each stands for, where the samples have so many. A single token stands for itself."""
        return self.stretch if rows.max() > self.timetable.network.steps else 1.0

    def awake(self, population: Population) -> Array:
        """For each row of a population, True unless it sleeps or rests through that token."""
        if population.name in self._stirring:
            return self._stirring[population.name]
        return self.timetable.awake(population, self.levels)

    def at_work(self, population: Population) -> Array:
        """For each row of a population, the number of its neurons in use that neither sleep nor rest."""
        return np.asarray(self.timetable.at_work(population, self.levels) * self.awake(population))

    def clusters_awake(self, population: Population) -> Array:
        """Which of a population's clusters work, as floats `[rows, clusters]`."""
        return self.timetable.clusters_awake(population, self.levels).astype(float)

    @cached_property
    def _stirring(self) -> dict[str, Array]:
        """The rows on which the populations that can rest do work. In a piece, that depends on its past."""
        timetable, network = self.timetable, self.timetable.network
        if not (self.text and network.rests):
            return timetable.stirring(self.levels) if self.levels else {}
        whole = Timetable(network, np.array([max(map(len, self.text.values()))])).stirring(self.text)
        return {name: works[timetable.places(network[name])] for name, works in whole.items()}

    def arriving(self, projection: Projection) -> Array:
        """For each row of a projection, True unless one of its ends sleeps, or its target rests."""
        network, sending = self.timetable.network, self.timetable.sending(projection, self.levels)
        return (
            sending & self.awake(network[projection.target])
            if projection.target in network.wakes or projection.target in network.rests
            else sending
        )

    def on(self, projection: Projection) -> Array:
        """The levels that a projection carries."""
        return self.timetable.on(projection, self.levels[projection.source])

    def nonzero(self, projection: Projection) -> Array:
        """Which of the levels that a projection carries are not zero. Where there are none, all count."""
        if self.levels:
            return np.asarray(self.on(projection) != 0)
        rows, network = self.timetable.carried(projection).sum(), self.timetable.network
        return np.ones((rows, network.neurons_sent(projection)), bool)

    def fired(self, projection: Projection, sent: int) -> int:
        """The spikes that were fired for a projection that `sent` so many.

        Windows send some again, and a sleeping target is sent none.
        """
        network = self.timetable.network
        if not projection.reach.resends and projection.target not in network.wakes:
            return sent
        if self.expected:
            return round(self.expected.fired(projection))
        levels = self.timetable.fired_into(projection, self.levels[projection.source])
        return int(network.code(projection.source).spikes(levels).sum())

    def written(self, projection: Written) -> Iterator[Array]:
        """The keys or values that each sample meets."""
        return self._so_far(self.timetable.network.writer(projection.target))

    def accumulated(self, name: str) -> Iterator[tuple[slice, Array]]:
        """Yield runs of a layer's queries, each with the Kᵀ V that it meets."""
        network = self.timetable.network
        if not self.decodes:
            return accumulated_synapses(name, self.levels, self.timetable)
        keys, values = (self._so_far(factor.source) for factor in network.factors(name))
        sums = (
            network.accumulated[name].synapses(k, v, network.steps) for k, v in zip(keys, values, strict=True)
        )
        return zip(sample_rows(network[name].rows(self.timetable.lengths)), sums, strict=True)

    def _so_far(self, signal: Signal) -> Iterator[Array]:
        """A signal's levels in each sample, with those of the sample's past."""
        population = self.timetable.network[signal.population]
        if self.text:
            return (self.text[signal][:rows] for rows in population.rows(self.timetable.contexts))
        return (self.levels[signal][rows] for rows in sample_rows(population.rows(self.timetable.lengths)))


def cluster_words(network: Pipeline, name: str) -> int:
    """The words that tell the host which clusters a population's outputs come from, with a bit for each."""
    wake = network.clustered.get(name)
    return -(-(len(wake.edges(network[name].size)) - 1) // WORD_BITS) if wake else 0


def _cut(text: dict[Signal, Array], timetable: Timetable) -> dict[Signal, Array]:
    """Cut pieces out of a text's levels. In a causal network a token's are the same however it is cut."""
    network, levels = timetable.network, {}
    for signal, whole in text.items():
        places = timetable.places(network[signal.population])
        levels[signal] = whole[timetable.rows_of(places[:: network.steps])]
    return levels
