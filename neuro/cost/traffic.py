"""What a run sends and does, by sender, tick and core, before a chip gives it any route or time.

Ticks are the network's own. A pipeline's traffic is dense, so it is held as counts for each token and tick. A
circuit's is sparse, so it is held as lists of spikes. Either is counted a piece at a time, as it is consumed.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neuro.engine.circuit.trains import SpikeTrain
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.pipeline.parts import Population
from neuro.network.pipeline.timetable import Timetable

# Totals by layer and event, in the order of a ledger's rows. Hops and idle neurons depend on the chip, so a
# counter gives them zeros that hold their places.
Totals = dict[tuple[str, str], float]


@dataclass(frozen=True, eq=False)
class Fanout:
    """The cores that an event of each sender is delivered to.

    Attributes:
        sources: Each sender's core.
        starts: Sender s has the entries of `receivers` from `starts[s]` to `starts[s + 1]`.
        receivers: The core of each delivery, counted from `first_core`.
        alike: Whether all the receivers of one event get the same bits.
    """

    sources: Array
    starts: Array
    receivers: Array
    first_core: int = 0
    alike: bool = True

    @classmethod
    def of(cls, sources: Array, receivers: Array) -> "Fanout":
        """Make a fan-out from `[senders, receivers]` cores, where all senders have as many receivers."""
        return cls(sources, receivers.shape[1] * np.arange(len(sources) + 1), receivers.ravel())

    def repeated(self, sources: Array, receivers: Array) -> "Fanout":
        """These senders once for each pair of offsets: one for their cores, and one for their receivers."""
        moved = np.add.outer(receivers, self.by_sender).reshape(len(receivers) * len(self.sources), -1)
        return Fanout.of(np.add.outer(sources, self.sources).ravel(), moved)

    @cached_property
    def deliveries(self) -> Array:
        """The number of receivers of each sender."""
        return np.diff(self.starts)

    def ends(self) -> tuple[Array, Array, Array]:
        """The sender of each delivery, the core that it leaves, and the core that it reaches."""
        senders = np.repeat(np.arange(len(self.sources)), self.deliveries)
        return senders, self.sources[senders], self.first_core + self.receivers.astype(np.int64)

    @property
    def by_sender(self) -> Array:
        """The cores as `[senders, receivers]`, if all senders have as many receivers."""
        return self.first_core + self.receivers.reshape(len(self.sources), -1)


class When(NamedTuple):
    """Where rows of counts fall in time: each sample's first slot and number of rows, and the first tick."""

    slots: Array
    tokens: Array
    tick: int


class TokenJobs(NamedTuple):
    """Jobs of one kind on the cores of a pipeline's layer.

    Attributes:
        counts: `[rows, ticks, columns]`.
        cores: `[columns, any]`: the cores that each column falls on. By default, each is a core.
        each: The number of jobs that one count stands for, or `[columns, 1]` such numbers.
    """

    layer: str
    kind: str
    when: When
    counts: Array
    cores: Array | None = None
    each: Array | int = 1


class TokenMessages(NamedTuple):
    """The `events` that senders in the layer `source` send, and their `bits`, as `[rows, ticks, senders]`."""

    source: str
    fanout: Fanout
    when: When
    events: Array
    bits: Array


class LayerTraffic(NamedTuple):
    """The traffic into one layer of a pipeline and within it. `neurons` in use is `[samples, cores]`."""

    totals: Totals
    neurons: Array
    jobs: list[TokenJobs]
    messages: list[TokenMessages]


class PipelineTraffic(NamedTuple):
    """A pipeline's run. `of_layer` counts one layer, and `totals` has what happens beside the chips.

    Attributes:
        weight: How often a row counts in a total, given the number of such rows in each sample.
        texts: How many texts like each sample can be decoded in turn.
        awake: The share of its tokens for which each sleeping layer works.
    """

    timetable: Timetable
    of_layer: Callable[[Population], LayerTraffic]
    totals: Totals
    weight: Callable[[Array], float]
    texts: Array
    awake: dict[str, float]


class Stage(NamedTuple):
    """One step of a striped layer. Each array has an entry for each block of tokens.

    Attributes:
        jobs: The load of each kind of job on the busiest core.
        spikes: `[blocks, rows]`: the words that go to every core of a row.
        sums: The words of each column's neurons, each of which gathers a part from every row.
        reductions: The words that cross every link, each way.
    """

    jobs: dict[str, Array]
    spikes: Array | None = None
    sums: Array | None = None
    reductions: Array | None = None


class StripedLayer(NamedTuple):
    """The traffic of a layer that is spread over all the cores.

    Attributes:
        blocks: The number of blocks of tokens in each round, which is one pass through all the layers.
        gathering: What is done once in each round, before its blocks pass through the `stages`.
        in_turn: A block starts only when the one before has passed all stages, as a recurrent layer's must.
    """

    name: str
    totals: Totals
    blocks: Array
    gathering: Stage | None
    stages: list[Stage]
    in_turn: bool = False

    @property
    def gap(self) -> int:
        """The number of ticks from the start of one block to that of the next."""
        return len(self.stages) if self.in_turn else 1

    @property
    def ticks(self) -> Array:
        """The number of ticks that the layer takes in each round."""
        passing = ((self.blocks - 1) * self.gap + len(self.stages)) * (self.blocks > 0)
        return np.asarray(bool(self.gathering) + passing)


class StripedTraffic(NamedTuple):
    """A striped pipeline's run of some `samples`. `totals` has what happens beside the chips."""

    samples: int
    layers: Iterable[StripedLayer]
    totals: Totals


class SpikeJobs(NamedTuple):
    """The jobs of one kind that an event of each sender makes on the cores of a circuit's layer.

    Attributes:
        starts, cores, amounts: The rows of a sparse table of senders by cores, counted from `first_core`.
        totals: The sum of each row.
    """

    kind: str
    first_core: int
    starts: Array
    cores: Array
    amounts: Array
    totals: Array

    @classmethod
    def at_receivers(cls, kind: str, fanout: Fanout) -> "SpikeJobs":
        """Make one job for each delivery of a fan-out."""
        ones = np.ones(len(fanout.receivers), np.int32)
        return cls(kind, fanout.first_core, fanout.starts, fanout.receivers, ones, fanout.deliveries)


class SpikeMessages(NamedTuple):
    """What an event of each sender sends to the layer `target`. `bits` is for each delivery, or for all."""

    target: str
    fanout: Fanout
    bits: Array


class Trigger(NamedTuple):
    """Some events in a circuit, such as a population's spikes, and the jobs and messages that each causes.

    Attributes:
        population: The population or input in whose ticks the events happen.
        in_unison: Whether each event stands for one of every sender.
        entering, leaving: The words that each event puts on the link from the host, and on that to it.
    """

    population: str
    events: SpikeTrain
    jobs: Sequence[SpikeJobs] = ()
    messages: Sequence[SpikeMessages] = ()
    in_unison: bool = False
    entering: int = 0
    leaving: int = 0


class CircuitPiece(NamedTuple):
    """Some ticks of one sample of a circuit, from its tick `first` on. The last has the sample's `totals`."""

    first: int
    steps: int
    triggers: list[Trigger]
    totals: Totals

    def between(self, first: int, end: int) -> "CircuitPiece":
        if (first, end) == (0, self.steps):
            return self
        triggers = [trigger._replace(events=trigger.events.between(first, end)) for trigger in self.triggers]
        return CircuitPiece(
            self.first + first, end - first, triggers, self.totals if end == self.steps else {}
        )


class CircuitTraffic(NamedTuple):
    """A circuit's run of some `samples`, each of `steps` ticks from `first_tick` on.

    Attributes:
        pieces: The ticks of one sample after another, in order.
        totals: The events of the neurons, which a run keeps only for all its samples together.
        operations: The program steps that a neuron of each population takes in a tick.
    """

    circuit: Circuit
    samples: int
    steps: int
    first_tick: int
    pieces: Iterable[CircuitPiece]
    totals: Totals
    operations: dict[str, int]
