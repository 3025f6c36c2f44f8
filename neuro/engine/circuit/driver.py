"""Takes a batch through a circuit, sample by sample and chunk by chunk, on any back end."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neuro.engine.circuit.checkpoint import Checkpoint
from neuro.engine.circuit.draws import Streams
from neuro.engine.circuit.feeds import Feeds
from neuro.engine.circuit.recording import OUTPUT, RECORD_LESS, Recording
from neuro.engine.circuit.replay import Checksums, Replay, drop_all_but_ending, ending, joined
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.circuit.state import CircuitState
from neuro.engine.circuit.tick_range import Advance, AdvanceAll, TickRange, TickRangeResult
from neuro.engine.circuit.trains import SpikeTrain, Trains
from neuro.engine.run import Activity, Counts, Recorded, Spikes
from neuro.engine.threads import parallel_map
from neuro.errors import InputError, blame
from neuro.memory import has_room, refusing_exhaustion, require_room
from neuro.network.circuit.circuit import Circuit

# Spikes that nobody asked for are kept so that the run can be priced. One with more is replayed for that.
MAX_KEPT_BYTES = 2**29

# The bytes that a run takes for each of these.
_PART = 1500  # the Python objects of one input, population or projection, in one sample
_FIRING_NEURON = 24  # its place in the log of a tick, and in the train that is copied from that
_AXON = 32  # its arrivals, and its place in the tables of a projection
_LEARNING_SYNAPSE = 32  # its place in the table by target, while that is made
_HELD_SPIKE, _QUEUED_SPIKE = 20, 84  # under way: between two chunks, and during one, which can treble them
_RECORDED_SPIKE = 48  # in a train and in `Spikes`, and while one becomes the other

# Results do not depend on where chunks end. They are kept short, for Ctrl-C and for memory.
_FIRST_CHUNK_WORK, _LONGEST_CHUNK, _CHUNK_SECONDS = 2**25, 2**16, 0.2

_SMALL = 2**24  # bytes. To ask the system whether they are free would take longer than a short run.

_OUT_OF_MEMORY = "The run", "Use fewer neurons or samples, or run in pieces with `resume`."


@dataclass
class _Sample:
    state: CircuitState
    streams: Streams
    pieces: deque[Trains] = field(default_factory=deque)  # all, or as many of the last as a replay keeps
    recorded: list[Trains] = field(default_factory=list)
    checksums: Checksums = field(default_factory=Checksums)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    under_way: int = 0


class _Chunk(NamedTuple):
    """What one sample did in a chunk of ticks: the spikes of all sources, and the neurons' updates."""

    first_tick: int
    trains: Trains
    updates: dict[str, int]

    @classmethod
    def of(cls, asked: TickRange, done: TickRangeResult) -> "_Chunk":
        fed = {name: train.between(0, done.steps) for name, train in asked.inputs.items()}
        return cls(asked.first_tick, fed | done.trains, done.updates)


class _Engine(NamedTuple):
    """A back end's way to advance samples. If it is not `resumable`, it gets their ticks all at once."""

    advance: AdvanceAll
    threads: int
    resumable: bool


class CircuitDriver:
    """One run of a circuit. Making it checks every argument, so nothing is refused after work is spent."""

    @refusing_exhaustion(*_OUT_OF_MEMORY)
    def __init__(
        self,
        circuit: Circuit,
        batch: Any,
        steps: int | None,
        record: Any,
        every: int,
        seed: int | None,
        resume: Checkpoint | None,
    ) -> None:
        if not circuit.populations:
            raise InputError("The network has no population. Add one with `population`.")
        self.circuit, self.first_tick = circuit.snapshot(), resume.tick if resume else 0
        self.seed = int(seed if seed is not None else resume.seed if resume else 0)
        self.feeds = Feeds(self.circuit, batch, steps, len(resume.samples) if resume else None)
        _require_room_to_run(self.circuit, self.feeds.samples)
        self.recording = Recording(self.circuit, record, every, self.first_tick, self.feeds)
        with blame("The checkpoint cannot be resumed"):
            self.resumed = resume.states_for(self.circuit) if resume else None
            self.earlier_spikes = resume.last_spikes_for(self.circuit) if resume else {}
        never = {name: np.full(circuit.sources[name].size, -1) for name in _causes_in_epochs(circuit)}
        self.last_spikes = {name: self.earlier_spikes.get(name, never[name]).copy() for name in never}
        _require_whole_epochs(self.circuit, self.feeds)
        given = dict(batch) if isinstance(batch, Mapping) else batch
        self._again = partial(CircuitDriver, self.circuit, given, self.feeds.steps, (), 1, self.seed, resume)
        self.interrupted = False
        self.asked_for = {*self.recording.spikes, self.circuit.readout}
        self.kept: Counter[str] = Counter()
        self._keeps_all = True

    @refusing_exhaustion(*_OUT_OF_MEMORY)
    def run(self, advance: Advance, threads: int, resumable: bool = True) -> CircuitRun:
        """Run each sample with `advance`. If it is not `resumable`, it gets a sample's ticks all at once."""
        circuit, count = self.circuit, self.feeds.samples
        engine = _Engine(partial(_alone, advance), threads, resumable)

        def sample(number: int, threads: int, learned: CircuitState | None = None) -> _Sample:
            return self._advanced(engine._replace(threads=threads), [self._sample(number, learned)])[0]

        samples: list[_Sample] = []
        if count >= threads > 1 and not circuit.learns:
            with parallel_map(threads) as spread:
                try:
                    samples += spread(sample, range(count), [1] * count)
                except BaseException:
                    self.interrupted = True  # so that the other threads end with their chunk
                    raise
        for number in range(len(samples), count):
            samples.append(sample(number, threads, samples[-1].state if samples else None))
            if circuit.learns and number:
                samples[-2].state = CircuitState({}, {})  # only the last is needed, and traces take room
        return self._result(samples, engine)

    @refusing_exhaustion(*_OUT_OF_MEMORY)
    def run_together(self, advance: AdvanceAll) -> CircuitRun:
        """Run the batch with an `advance` that takes all its samples at once."""
        samples = [self._sample(number) for number in range(self.feeds.samples)]
        engine = _Engine(advance, threads=1, resumable=True)
        return self._result(self._advanced(engine, samples), engine)

    def replay(self, engine: _Engine) -> Iterator[Iterator[Trains]]:
        """Yield each sample's spikes chunk by chunk, and keep none. A sample must be read before the next."""
        learned = None
        for number in range(self.feeds.samples):
            sample = self._sample(number, learned)
            yield (chunk.trains for (chunk,) in self._chunks(engine, [sample]))
            learned = sample.state

    def _sample(self, number: int, learned: CircuitState | None = None) -> _Sample:
        state = self.resumed[number] if self.resumed else CircuitState.fresh(self.circuit, learned)
        return _Sample(state, Streams(self.seed, number))

    def _advanced(self, engine: _Engine, samples: list[_Sample]) -> list[_Sample]:
        for chunks in self._chunks(engine, samples):
            for sample, (first_tick, trains, updates) in zip(samples, chunks, strict=True):
                self._count(sample, trains, updates)
                self._keep(sample, trains)
                for name, last in self.last_spikes.items():
                    last[trains[name].neurons] = first_tick + trains[name].ticks.astype(np.int64)
        for sample in samples:
            self._require_finite(sample.state)
        return samples

    def _chunks(self, engine: _Engine, samples: list[_Sample]) -> Iterator[list[_Chunk]]:
        """Advance samples to the end of the run, and yield each chunk of them all."""
        circuit, steps, done = self.circuit, self.feeds.steps, 0
        neurons = len(samples) * sum(source.size for source in circuit.sources.values())
        length = max(_FIRST_CHUNK_WORK // neurons, 1)
        while done < steps and not self.interrupted:
            began = time.perf_counter()
            length = min(length, _LONGEST_CHUNK, steps - done) if engine.resumable else steps
            asked = [self._tick_range(sample.streams, done, length, engine.threads) for sample in samples]
            outcomes = engine.advance(circuit, [sample.state for sample in samples], asked)
            done += (taken := outcomes[0].steps)
            length = int(taken * min(_CHUNK_SECONDS / (time.perf_counter() - began + 1e-9), 8)) + 1
            yield list(map(_Chunk.of, asked, outcomes))

    def _tick_range(self, streams: Streams, done: int, length: int, threads: int) -> TickRange:
        tick, probes = self.first_tick + done, self.recording.probes(streams.sample, done)
        inputs = self.feeds.trains(streams, done, tick, length)
        return TickRange(tick, length, streams, inputs, probes, threads)

    def _keep(self, sample: _Sample, trains: Trains) -> None:
        """Keep the spikes that were asked for, and the others for as long as they are few."""
        for name, train in trains.items():
            if name in self.asked_for:
                self.kept["recorded"] += _RECORDED_SPIKE * len(train.neurons) + train.starts.nbytes
            else:
                self.kept["other"] += train.nbytes
        _require_room("The spikes recorded so far", self.kept["recorded"], RECORD_LESS)
        if self._keeps_all and not _can_keep(self.kept["other"]):
            self._keeps_all = False
        sample.recorded.append({name: train for name, train in trains.items() if name in self.asked_for})
        sample.pieces.append(trains)
        sample.checksums.add(trains)
        if self._keeps_all:
            return
        if sample.streams.sample == self.feeds.samples - 1:
            drop_all_but_ending(sample.pieces)
        else:
            sample.pieces.clear()

    def _count(self, sample: _Sample, trains: Trains, updates: dict[str, int]) -> None:
        for projection in self.circuit.projections:
            fan_outs = projection.wiring.fan_out.take(trains[projection.source].neurons)
            synops = int(fan_outs.sum(dtype=np.int64))
            sample.counts[projection.target, "synops"] += synops
            sample.counts[projection.name, "synops"] += synops
        for name, train in trains.items():
            sample.counts[name, "spikes"] += len(train.neurons)
            sample.counts[name, "neuron_updates"] += updates.get(name, 0)
        before, sample.under_way = sample.under_way, sum(len(w.due) for w in sample.state.wires.values())
        self.kept["under way"] += sample.under_way - before
        _require_room(
            f"The {self.kept['under way']:,} spikes that wait for their delays",
            _QUEUED_SPIKE * sample.under_way + _HELD_SPIKE * self.kept["under way"],
            "Use shorter delays, lower rates or a smaller batch.",
        )

    def _require_finite(self, state: CircuitState) -> None:
        for population in self.circuit.populations:
            finite = np.isfinite(state.cells[population.name].values).all(axis=1)
            if not finite.all():
                raise InputError(
                    f"Population {population.name!r}: {list(population.initial)[finite.argmin()]} became "
                    "NaN or infinite. Check the model's equations and the weights, or shorten dt."
                )

    def _result(self, samples: list[_Sample], engine: _Engine) -> CircuitRun:
        circuit, total = self.circuit, Counter[tuple[str, str]]()
        trains = []  # all of each sample's, or else those that were asked for
        for sample in samples:
            total.update(sample.counts)
            trains.append(joined(sample.pieces if self._keeps_all else sample.recorded))
            sample.recorded.clear()
            if self._keeps_all:
                sample.pieces.clear()
        layers = {
            name: Counts(**{count: total[name, count] for count in ("synops", "spikes", "neuron_updates")})
            for name in circuit.sources
        }
        spikes = {
            name: _as_spikes([by_name[name] for by_name in trains], source.size)
            for name, source in circuit.sources.items()
            if name in self.asked_for
        }
        states = self.recording.states()
        return CircuitRun(
            network=circuit,
            activity=Activity.of(layers, len(samples), tokens=0),
            spikes={name: spikes[name] for name in self.recording.spikes},
            steps=self.feeds.steps,
            first_tick=self.first_tick,
            readout=states.pop(OUTPUT, spikes.get(circuit.readout or "")),
            states=Recorded(states),
            trains=trains if self._keeps_all else self._replay(samples, engine),
            synops={projection.name: total[projection.name, "synops"] for projection in circuit.projections},
            learned={name: w.variables for name, w in samples[-1].state.wires.items() if w.variables},
            earlier_spikes=self.earlier_spikes,
            stopped_at=self._stopped_at(samples, engine.resumable),
        )

    def _replay(self, samples: list[_Sample], engine: _Engine) -> Replay:
        checksums = [sample.checksums for sample in samples]
        return Replay(partial(_replayed, self._again, engine), checksums, ending(joined(samples[-1].pieces)))

    def _stopped_at(self, samples: list[_Sample], resumable: bool) -> Checkpoint | str:
        """A checkpoint, or why there is none."""
        if not resumable:
            return "This back end cannot hand over its spikes under way. Use the native one to resume."
        if self.circuit.learns and len(samples) > 1:
            return "Samples that learn run one after another, so their batch cannot go on. Use a batch of 1."
        end = self.first_tick + self.feeds.steps
        return Checkpoint.of(self.circuit, end, self.seed, [s.state for s in samples], self.last_spikes)


def _alone(
    advance: Advance, circuit: Circuit, states: list[CircuitState], chunks: list[TickRange]
) -> list[TickRangeResult]:
    return [advance(circuit, states[0], chunks[0])]


def _replayed(again: Callable[[], CircuitDriver], engine: _Engine) -> Iterator[Iterator[Trains]]:
    return again().replay(engine)


def _as_spikes(trains: list[SpikeTrain], size: int) -> Spikes:
    """The spikes of a population of `size` neurons in a batch, from its train in each sample."""
    samples = np.repeat(np.arange(len(trains)), [len(train.neurons) for train in trains])
    ticks = np.concatenate([train.ticks for train in trains], dtype=np.int64)
    neurons = np.concatenate([train.neurons for train in trains], dtype=np.int64)
    graded = trains[0].values is not None
    values = np.concatenate([train.payloads for train in trains]) if graded else np.ones(len(ticks), np.int32)
    return Spikes(samples, ticks, neurons, values, (trains[0].steps, len(trains), size))


def _can_keep(size: int) -> bool:
    """Whether so many bytes of spikes may be kept. They are copied once, at the end."""
    return size <= MAX_KEPT_BYTES and (2 * size <= _SMALL or has_room(2 * size))


def _require_room(what: str, size: int, remedy: str) -> None:
    if size > _SMALL:
        require_room(what, size, remedy)


def _require_room_to_run(circuit: Circuit, samples: int) -> None:
    """Refuse a run whose state would not fit in memory, before its first tick."""
    state = 8 * sum(population.size * len(population.initial) for population in circuit.populations)
    work = sum(_FIRING_NEURON * source.size for source in circuit.sources.values())
    work += sum(8 * population.formula.parameters.size for population in circuit.populations)
    for projection in circuit.projections:
        work += _AXON * len(projection.wiring.sources)
        if rule := projection.plasticity:
            work += _LEARNING_SYNAPSE * projection.wiring.synapses
            state += sum(projection.count(v.home) * (8 if v.tau is None else 16) for v in rule.variables)
    _require_room(f"The state of {circuit.neurons:,} neurons and their synapses", state + work, "Use fewer.")
    held = min(samples, 2) if circuit.learns else samples  # samples that learn take turns
    size = work + held * state + samples * _PART * len(circuit.names)
    _require_room(f"The state of {samples:,} samples", size, "Use a smaller batch.")


def _causes_in_epochs(circuit: Circuit) -> list[str]:
    """The sources whose spikes make a rule update synapses at the end of an epoch of several ticks."""
    rules = ((p, p.plasticity) for p in circuit.projections if p.plasticity and p.plasticity.epoch > 1)
    names = (name for p, rule in rules for name in (p.source, p.target, rule.modulator) if name)
    return list(dict.fromkeys(names))


def _require_whole_epochs(circuit: Circuit, feeds: Feeds) -> None:
    for projection in circuit.projections:
        if projection.plasticity and feeds.samples > 1 and feeds.steps % projection.plasticity.epoch:
            raise InputError(
                f"Projection {projection.name!r} learns in epochs of {projection.plasticity.epoch} ticks, so "
                f"samples of {feeds.steps} would lose their last changes. Make steps a multiple of the epoch."
            )
