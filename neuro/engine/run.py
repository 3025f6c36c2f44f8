"""What a simulation returns: its output, spikes and counts, which depend on no chip."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TypeVar

import numpy as np

from neuro.errors import NotRecordedError
from neuro.memory import require_room
from neuro.network.arrays import Array
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.parts import Signal, Synaptic
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.readout import HostReadout
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import offsets, positions

T = TypeVar("T")
Levels = dict[Signal, Array]  # each signal's levels in one batch, as `[tokens, neurons]`


@dataclass(frozen=True)
class Counts:
    """The work that a layer or a network did, summed over samples.

    Attributes:
        dense_macs: The source model's multiply-accumulates, without padding and dead work.
        synops: Spikes times the non-zero weights that each passes through, and the additions that
            make Kᵀ V in linear attention.
        spikes: Spikes sent towards synapses, each once however many it reaches.
        neuron_updates: Ticks in which a neuron listens or computes. Resting neurons do not count.
        saturations: Values that were held at the limit of their width, or of an ADC's range.
    """

    dense_macs: int = 0
    synops: int = 0
    spikes: int = 0
    neuron_updates: int = 0
    saturations: int = 0

    @property
    def s(self) -> float:
        """Synaptic operations for each dense multiply-accumulate."""
        return self.synops / self.dense_macs if self.dense_macs else 0.0


@dataclass(frozen=True)
class Activity(Counts):
    """The counts of a whole network, and of each of its `layers`. Activities add."""

    samples: int = 0
    tokens: int = 0
    layers: dict[str, Counts] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, layers: dict[str, Counts], samples: int, tokens: int) -> "Activity":
        return cls(**vars(total(*layers.values())), samples=samples, tokens=tokens, layers=layers)

    def __add__(self, other: "Activity") -> "Activity":
        layers = {
            name: total(self.layers.get(name, Counts()), other.layers.get(name, Counts()))
            for name in self.layers | other.layers
        }
        return Activity.of(layers, self.samples + other.samples, self.tokens + other.tokens)


def total(*counts: Counts) -> Counts:
    """The sum of some counts."""
    return Counts(*map(sum, zip(*(vars(layer).values() for layer in counts), strict=True)))


@dataclass(frozen=True, eq=False)
class Spikes:
    """The spikes that one population sends into synapses, sorted by sample, tick and neuron.

    Each sample's ticks count from its own start. `values` holds signs, or graded payloads.
    """

    samples: Array
    ticks: Array
    neurons: Array
    values: Array
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, events: Array, shape: tuple[int, int, int]) -> "Spikes":
        """Sort events, given as `[4, spikes]` of samples, ticks, neurons and values."""
        samples, ticks, neurons, values = events[:, np.lexsort(events[::-1])]
        return cls(samples, ticks, neurons, values, shape)

    def counts(self) -> Array:
        """How often each neuron fired, as `[batch, neurons]`."""
        _, samples, size = self.shape
        places = self.samples * size + self.neurons
        return np.bincount(places, minlength=samples * size).reshape(samples, size)

    def dense(self) -> Array:
        """The spikes' values as an array of `[ticks, batch, neurons]`."""
        dtype = np.dtype(np.float64 if self.values.dtype.kind == "f" else np.int32)
        require_room(f"An array of {self.shape}", dtype.itemsize * prod(self.shape), "Use ticks and neurons.")
        raster = np.zeros(self.shape, dtype)
        np.add.at(raster, (self.ticks, self.samples, self.neurons), self.values)
        return raster


class Recorded(dict[str, T]):
    """Recordings by name, whose error for a missing one says how to record it."""

    def __missing__(self, name: str) -> T:
        raise NotRecordedError(f"{name!r} was not recorded. Give simulate record=[{name!r}].")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run:
    """One batch's activity, with the `spikes` of each recorded population."""

    activity: Activity
    spikes: dict[str, Spikes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spikes", Recorded(self.spikes))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PipelineRun(Run):
    """The output, levels and counts of one batch on a converted network.

    Attributes:
        output: The model's first output, in its own shape and units.
        later_outputs: Its other outputs, with None for one that conversion left out, or that is read from a
            first token which is padding.
        lengths: The tokens of each sample. An encoder-decoder's are `[batch, 2]`: target, then source.
        levels: `[tokens, neurons]` for every signal. Neurons that stand for tokens are laid out
            for the batch's longest sample.
    """

    network: Pipeline
    output: Array
    lengths: Array
    levels: Levels
    later_outputs: tuple[Array | None, ...] = ()

    @classmethod
    def of(
        cls,
        network: Pipeline,
        tokens: Tokens,
        levels: Levels,
        layers: dict[str, Counts],
        spikes: dict[str, Spikes],
    ) -> "PipelineRun":
        def read(readout: HostReadout) -> Array:
            return readout.output(
                levels[readout.source], tokens.on(network[readout.source.population].tokens)
            )

        return cls(
            network=network,
            output=read(network.readout),
            later_outputs=tuple(
                read(readout) if readout and network.can_answer(readout, tokens) else None
                for readout in network.later_readouts
            ),
            activity=Activity.of(layers, len(tokens.lengths), int(tokens.lengths.sum())),
            lengths=tokens.lengths,
            levels=levels,
            spikes=spikes,
        )

    @property
    def outputs(self) -> tuple[Array | None, ...]:
        """Every output of the model, in its order. One that conversion left out is None."""
        return self.output, *self.later_outputs

    @cached_property
    def awake(self) -> dict[str, Array]:
        """For each population that can sleep or rest, whether it worked on each of its rows of `levels`."""
        timetable = Timetable(self.network, self.lengths)
        woken = {name: timetable.awake(self.network[name], self.levels) for name in self.network.wakes}
        return woken | (timetable.stirring(self.levels) if self.levels else {})

    @cached_property
    def trains(self) -> dict[str, Array]:
        """What each neuron module of a spiking source sent, as `[steps, batch, tokens, neurons]`."""
        return {
            name: np.concatenate([self._by_step(signal) for signal in signals], axis=-1)
            for name, signals in self.network.neurons.items()
        }

    def _by_step(self, signal: Signal) -> Array:
        population, levels = self.network[signal.population], self.levels[signal]
        tokens = population.tokens.count(self.lengths)
        real = np.arange(tokens.max()) < tokens[:, np.newaxis]
        padded = np.zeros((*real.shape, population.steps, levels.shape[1]), levels.dtype)
        padded[real] = levels.reshape(-1, *padded.shape[2:])
        return np.moveaxis(padded, 2, 0)

    def __repr__(self) -> str:
        return f"<Run of {self.activity.samples} samples, S = {self.activity.s:.2f}>"


def sample_rows(lengths: Array) -> Iterator[slice]:
    """Yield each sample's slice of the rows, where the samples stand one after another."""
    for start, length in zip(offsets(lengths).tolist(), lengths.tolist(), strict=True):
        yield slice(start, start + length)


def accumulated_synapses(name: str, levels: Levels, timetable: Timetable) -> Iterator[tuple[slice, Array]]:
    """Yield each sample's rows of queries, with the `[steps × heads, pre, post]` Kᵀ V that they meet.

    Where the sum is causal, each query comes alone.
    """
    network = timetable.network
    projection, (keys, values) = network.accumulated[name], network.factors(name)
    queries, factors = (sample_rows(timetable.carried(each)) for each in (projection, keys))
    steps, places = network.steps, timetable.places(network[name])
    for asking, rows in zip(queries, factors, strict=True):
        k, v = levels[keys.source][rows], levels[values.source][rows]
        if name not in network.running_sums:
            yield asking, projection.synapses(k, v, steps)
            continue
        synapses, added = np.zeros((), np.int64), 0
        for row in range(asking.start, asking.stop, steps):
            new = slice(added, added := (places[row] + 1) * steps)
            synapses = synapses + projection.synapses(k[new], v[new], steps)
            yield slice(row, row + steps), synapses


def spikes_on(projection: Synaptic, levels: Levels, timetable: Timetable, most: int | None = None) -> Array:
    """The spikes that a projection's levels stand for, in the form that `Spikes.of` takes.

    With `most`, only that many of the first neurons are listed. A spike that windows send several times
    is listed once, when it enters their buffer.
    """
    network = timetable.network
    code, source = network.code(projection.source), network[projection.source.population]
    sent = timetable.fired_into(projection, levels[projection.source])
    train = code.train(sent[:, :most]).swapaxes(0, 1)
    rows, ticks, columns = np.nonzero(train)
    carried, first = timetable.carried(projection), timetable.departure(projection)
    if projection.reach.resends:
        carried, first = source.rows(timetable.lengths), timetable.start[source.name] + 1
    samples = np.repeat(np.arange(len(carried)), carried)[rows]
    slots = first[samples] + positions(carried)[rows]
    groups, members = np.divmod(columns, sent.shape[1] // source.groups)
    when = slots * timetable.period + timetable.window - code.ticks + ticks
    neurons = groups * source.group_size + members
    return np.array([samples, when, neurons, train[rows, ticks, columns]])


def recorded(
    network: Pipeline, name: str, levels: Levels, timetable: Timetable, most: int | None = None
) -> Spikes:
    """The spikes of one population, or of its first `most` neurons."""
    events = np.hstack([spikes_on(p, levels, timetable, most) for p in network.spiking(name)])
    ticks = int(timetable.slots.max()) * timetable.period
    return Spikes.of(events, (ticks, len(timetable.lengths), network[name].size))


def dense_macs(network: Pipeline, name: str, lengths: Array) -> int:
    """The source model's multiply-accumulates that one population stands for."""
    return sum(int(product.macs(lengths).sum()) for product in network.products if product.layer == name)
