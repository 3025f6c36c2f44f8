"""Lays traffic onto a chip's ticks, and finds the load on the busiest core and link of each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from neuro.cost.chip import routers
from neuro.cost.chip.circuit_ticks import CircuitTicks, in_stretches, pace
from neuro.cost.chip.interconnect import Interconnect
from neuro.cost.chip.timing import Timing
from neuro.cost.events import LINKS, TIMED, WORD_BITS
from neuro.cost.mapping.layout import Layout
from neuro.cost.mesh import CHIP_LINKS
from neuro.cost.traffic import (
    CircuitTraffic,
    PipelineTraffic,
    TokenJobs,
    Totals,
    When,
)
from neuro.cost.usage import PEAK_BYTES, Peaks, Usage
from neuro.engine.run import sample_rows
from neuro.engine.threads import MapFunction, parallel_map
from neuro.memory import require_room
from neuro.network.arrays import Array
from neuro.network.pipeline.parts import Population
from neuro.network.pipeline.timetable import Timetable
from neuro.network.pipeline.tokens import offsets, positions

STRETCH = 2**21  # the ticks of a circuit whose peaks are held and timed together
_MAX_CELLS = 2**22


@dataclass(frozen=True)
class Schedule:
    """Resident layers: each keeps its cores for good, and all follow the network's own timetable."""

    interconnect: Interconnect
    timing: Timing

    def run_pipeline(self, layout: Layout, traffic: PipelineTraffic, threads: int) -> Usage:
        """Reduce a pipeline's traffic a layer at a time. Each slot of its timetable is one of the chip's."""
        slots = PipelineSlots(self, layout, traffic)
        with parallel_map(threads) as spread:
            layers = list(spread(slots.reduce, traffic.timetable.network.populations))
            return slots.usage(layers, spread)

    def run_circuit(
        self, layout: Layout, traffic: CircuitTraffic, settle: Callable[[Usage], None] | None = None
    ) -> Usage:
        """Reduce a circuit's traffic some ticks at a time.

        Only a run's first piece waits for the layers to fill. In a later one, or in a stream of samples, the
        ticks by which a layer overhangs the end stand in for those by which it overhung the one before.

        Args:
            settle: Takes the time of each `STRETCH` of a long run but the last, as the usage of no sample.
                Those ticks are then left out of the result, so that memory does not grow with them.
        """
        period, lags = pace(traffic.circuit)
        ticks, filling = traffic.steps * period, 0 if traffic.first_tick else max(lags.values())
        held = period * min(traffic.steps * traffic.samples, STRETCH if settle else inf)
        require_room(
            f"Pricing {ticks * traffic.samples:,} ticks",
            PEAK_BYTES * (len(self.timing.ns) + len(LINKS)) * held,
            "Run in shorter pieces with `resume`, and price each.",
        )
        lengths = [ticks + filling, ticks] if filling else [ticks]  # of a sample alone, and in a stream
        ways = [CircuitTicks(self.interconnect, self.timing, layout, traffic, length) for length in lengths]
        totals: Totals = defaultdict(float)
        for starts_stretch, piece in in_stretches(traffic.pieces, STRETCH):
            if starts_stretch and settle:
                settle(_alone_and_in_stream([_time_of(way) for way in ways]))
            for key, number in piece.totals.items():
                totals[key] += number
            for way in ways:
                way.add(piece)
        return _alone_and_in_stream([_whole_usage(way, totals) for way in ways])


def _alone_and_in_stream(usages: list[Usage]) -> Usage:
    return replace(usages[0], saturated=usages[1]) if usages[1:] else usages[0]


def _time_of(counted: CircuitTicks) -> Usage:
    """Take the peaks that have been counted, as a usage with no sample and no event."""
    idle = {kind: 0 * loads for kind, loads in counted.cores.items()}
    return Usage(counted.layout, 0, {}, _in_turn(counted.take_peaks()), idle, 0 * counted.links)


def _whole_usage(counted: CircuitTicks, totals: Totals) -> Usage:
    layout, traffic = counted.layout, counted.traffic
    swept = {name: int(t.edges[-1]) * counted.length * traffic.samples for name, t in layout.tilings.items()}
    counts = _totals([totals, counted.hops, traffic.totals], swept)
    return Usage(
        layout, traffic.samples, counts, _in_turn(counted.take_peaks()), counted.cores, counted.links
    )


def _totals(parts: Iterable[Totals], swept: dict[str, int]) -> Totals:
    """Sum the events that happened. A resident neuron is swept in every tick, and is idle unless updated."""
    totals: Totals = defaultdict(float)
    for part in parts:
        for key, number in part.items():
            totals[key] += number
    for layer, neuron_ticks in swept.items():
        totals[layer, "idle_neuron"] = neuron_ticks - totals[layer, "neuron_update"]
    return {key: number for key, number in totals.items() if number > 0}


def _in_turn(pieces: Sequence[Peaks]) -> Peaks:
    return {kind: np.concatenate([piece[kind] for piece in pieces]).ravel() for kind in pieces[0]}


def _shares(cores: Array, each: Array | int, width: int) -> Any:
    """`[columns, width]`, with `each` at every one of a column's `cores`. A large matrix is sparse."""
    columns, cores, amounts = np.broadcast_arrays(np.arange(len(cores))[:, np.newaxis], cores, each)
    if len(cores) * width > _MAX_CELLS:
        return sparse.csr_array(
            (amounts.ravel(), (columns.ravel(), cores.ravel())), (len(cores), width), float
        )
    np.add.at(shares := np.zeros((len(cores), width)), (columns, cores), amounts)
    return shares


def _levelled(jobs: TokenJobs) -> TokenJobs:
    """Spread jobs evenly over the rows of each sample."""
    rows = jobs.when.tokens
    means = np.add.reduceat(jobs.counts, offsets(rows), dtype=np.int64) / rows[:, np.newaxis, np.newaxis]
    return jobs._replace(counts=np.rint(means).astype(np.int32).repeat(rows, axis=0))


class ReducedLayer(NamedTuple):
    """What is kept of one layer's traffic.

    Attributes:
        neurons: `[samples, cores]`: the neurons in use.
        jobs: The jobs that take time, by core, each with its total for every core. Of a kind that has a unit
            to itself, only the busiest core is kept.
        sent: When some messages go, their bits by sender, and their `routers.link_tables`.
        words: The total on each link of each chip.
    """

    totals: Totals
    neurons: Array
    jobs: list[tuple[TokenJobs, Array]]
    sent: list[tuple[When, Array, dict[int, tuple[slice, Array]]]]
    words: dict[int, Array]


class PipelineSlots:
    """A pipeline's layers, side by side in the slots of its timetable."""

    def __init__(self, schedule: Schedule, layout: Layout, traffic: PipelineTraffic) -> None:
        self.interconnect, self.timing = schedule.interconnect, schedule.timing
        self.layout, self.traffic, self.timetable = layout, traffic, traffic.timetable

    def reduce(self, population: Population) -> ReducedLayer:
        """Count one layer, and route its messages."""
        name, (totals, neurons, jobs, messages) = population.name, self.traffic.of_layer(population)
        ends, sent, words = [], [], dict[int, Array]()
        for source, fanout, when, events, bits in messages:
            routes = self.interconnect.routes(self.layout, fanout)
            ends += [
                TokenJobs(source, "send", when, events, fanout.sources[:, None], routes.messages[:, None]),
                TokenJobs(name, "receive", when, events, fanout.by_sender),
            ]
            sent.append((when, bits, tables := routers.link_tables(self.layout, fanout, routes)))
            by_sender = bits.sum(axis=(0, 1), dtype=np.int64) * self.traffic.weight(when.tokens) / WORD_BITS
            for chip, (senders, links) in tables.items():
                words[chip] = words.get(chip, 0) + np.einsum("s,sl->l", by_sender[senders], links)
        for by_link in words.values():
            totals[name, "chip_hop"] += by_link[:CHIP_LINKS].sum()
            totals[name, "hop"] += by_link[CHIP_LINKS:].sum()
        timed = [self._by_core(each) for each in (*ends, *jobs) if each.kind in self.timing.ns]
        return ReducedLayer(totals, neurons, timed, sent, words)

    def _by_core(self, jobs: TokenJobs) -> tuple[TokenJobs, Array]:
        counts, tiling = jobs.counts, self.layout.tilings[jobs.layer]
        if jobs.cores is not None:
            shares = _shares(jobs.cores - tiling.first_core, jobs.each, tiling.cores)
            by_row = counts.reshape(-1, counts.shape[2]) @ shares
            counts = by_row.astype(np.int32).reshape(*counts.shape[:2], -1)
        shares_unit = len(self.timing.units[TIMED[jobs.kind].unit]) > 1
        kept = counts if shares_unit else counts.max(axis=2, keepdims=True)
        total = counts.sum(axis=(0, 1), dtype=np.int64) * self.traffic.weight(jobs.when.tokens)
        return TokenJobs(jobs.layer, jobs.kind, jobs.when, kept), total

    def usage(self, layers: list[ReducedLayer], spread: MapFunction) -> Usage:
        """Join the layers, for the samples alone and for each in an unbroken stream of its like."""
        intervals = self.timetable.interval(self.traffic.texts)
        alone, streamed = self.peaks(layers, intervals, spread)
        usage = self.lasting(layers, self.timetable.slots, alone)
        saturated, spans = self.lasting(layers, intervals, streamed), self.spans(self.timetable)
        return replace(usage, saturated=saturated, spans=spans, texts=int(self.traffic.texts.min()))

    def peaks(
        self, layers: list[ReducedLayer], intervals: Array, spread: MapFunction
    ) -> tuple[Sequence[Peaks], Sequence[Peaks]]:
        """Each sample's peaks as `[slots, ticks]`: alone, and in a stream at these intervals."""
        by_sample = self.on_cores(layers, queued=False)
        queued = self.on_cores(layers, queued=True) if self.traffic.awake else by_sample
        on_links, units = self._on_links(layers, intervals, spread), self.timing.units.values()
        alone = [peaks | links for peaks, (links, _) in zip(by_sample, on_links, strict=True)]
        streamed = [
            self.in_stream(peaks, interval, units) | links
            for peaks, interval, (_, links) in zip(queued, intervals.tolist(), on_links, strict=True)
        ]
        return alone, streamed

    def on_cores(self, layers: list[ReducedLayer], queued: bool) -> list[Peaks]:
        """Each sample's peaks on the cores.

        Args:
            queued: Tokens queue before a sleeping layer, as they can in a stream. It then has the same load
                in every slot, so the expert that is chosen most sets the pace.
        """
        sleeping = self.traffic.awake if queued else {}
        all_jobs = [_levelled(jobs) if jobs.layer in sleeping else jobs for x in layers for jobs, _ in x.jobs]
        peaks = self._busiest_cores(all_jobs, self._neurons(layers))
        return [{k: peak[rows] for k, peak in peaks.items()} for rows in sample_rows(self.timetable.slots)]

    def lasting(self, layers: list[ReducedLayer], slots: Array, peaks: Sequence[Peaks]) -> Usage:
        """The usage of samples that last so many slots each."""
        layout, period = self.layout, self.timetable.period
        cores = {kind: np.zeros(layout.cores) for kind in self.timing.ns}
        swept = {name: (slots * period) @ in_use for name, in_use in self._neurons(layers).items()}
        cores["neuron"] += np.concatenate(list(swept.values()))
        for jobs, total in (pair for layer in layers for pair in layer.jobs):
            cores[jobs.kind][layout.tilings[jobs.layer].span] += total
        parts = [*(layer.totals for layer in layers), self.traffic.totals]
        totals = _totals(parts, {name: int(by_core.sum()) for name, by_core in swept.items()})
        return Usage(
            layout, len(slots), totals, _in_turn(peaks), cores, self._links(layers), awake=self.traffic.awake
        )

    def in_stream(self, alone: Peaks, interval: int, units: Iterable[tuple[str, ...]]) -> Peaks:
        """The busiest of the slots that lie a whole interval apart, for each of some units."""
        slots, ticks = alone["neuron"].shape
        streamed: Peaks = {}
        for unit in units:
            padded = np.zeros((len(unit), slots + -slots % interval, ticks), alone[unit[0]].dtype)
            padded[:, :slots] = [alone[kind] for kind in unit]
            at_once = np.moveaxis(padded.reshape(len(unit), -1, interval, ticks), 1, -1)
            streamed |= self.timing.busiest(dict(zip(unit, at_once, strict=True)))
        return streamed

    def _neurons(self, layers: list[ReducedLayer]) -> dict[str, Array]:
        return {name: layer.neurons for name, layer in zip(self.layout.tilings, layers, strict=True)}

    def _links(self, layers: list[ReducedLayer]) -> Array:
        links = np.zeros((self.layout.chips, self.layout.mesh.links_per_chip))
        for chip, words in (pair for layer in layers for pair in layer.words.items()):
            links[chip] += words
        return links

    @staticmethod
    def spans(timetable: Timetable) -> dict[str, Array]:
        """The ticks from the first that brings each layer anything to the end of its last token."""
        spans = {}
        for population in timetable.network.populations:
            start = timetable.start[name := population.name]
            bringing = (p for p in timetable.network.into(name) if timetable.carried(p).any())
            first = np.min([start, *map(timetable.departure, bringing)], axis=0)
            slots = np.array([first, start + timetable.busy(population)])
            spans[name] = (offsets(timetable.slots) + slots) * timetable.period
        return spans

    def _busiest_cores(self, all_jobs: list[TokenJobs], neurons: dict[str, Array]) -> Peaks:
        """The cores' peaks as `[slots, ticks]`. A core belongs to one layer, so layers never add up on it."""
        timing, timetable = self.timing, self.timetable
        peaks = {kind: np.zeros((timetable.slots.sum(), timetable.period), np.int32) for kind in timing.ns}
        fullest = np.max([in_use.max(axis=1) for in_use in neurons.values()], axis=0)
        peaks["neuron"][:] = np.repeat(fullest, timetable.slots)[:, np.newaxis]  # idle ones too
        sharing = defaultdict(list)
        for jobs in all_jobs:
            sharing[jobs.layer, timing.units[TIMED[jobs.kind].unit]].append(jobs)
        for (layer, unit), shared in sharing.items():
            slots, loads = self._side_by_side(unit, shared, neurons[layer])
            busiest, so_far = timing.busiest(loads), {kind: peaks[kind][slots] for kind in unit}
            longer = timing.busy_ns(busiest) > timing.busy_ns(so_far)
            for kind in unit:
                peaks[kind][slots] = np.where(longer, busiest[kind], so_far[kind])
        return peaks

    def _side_by_side(
        self, unit: tuple[str, ...], shared: list[TokenJobs], neurons: Array
    ) -> tuple[Array, Peaks]:
        """The slots in which one unit of a layer's cores works, and its loads as `[slots, ticks, cores]`."""
        starts, whens = offsets(self.timetable.slots), [jobs.when for jobs in shared]
        rows = [np.repeat(starts + when.slots, when.tokens) + positions(when.tokens) for when in whens]
        slots = np.unique(np.concatenate(rows))
        shape = len(slots), self.timetable.period, shared[0].counts.shape[2]
        loads = {kind: np.zeros(shape, np.int32) for kind in unit}
        for jobs, in_slots in zip(shared, rows, strict=True):
            ticks = slice(jobs.when.tick, jobs.when.tick + jobs.counts.shape[1])
            loads[jobs.kind][np.searchsorted(slots, in_slots), ticks] += jobs.counts
        if "neuron" in unit:
            loads["neuron"][:] = neurons[np.searchsorted(starts, slots, side="right") - 1, np.newaxis]
        return slots, loads

    def _on_links(
        self, layers: list[ReducedLayer], intervals: Array, spread: MapFunction
    ) -> list[list[Peaks]]:
        """Each sample's peaks on the shared links: when alone, and when in a stream."""
        ticks, links, by_chip = self.timetable.period, self.layout.mesh.links_per_chip, defaultdict(list)
        for when, bits, tables in (sent for layer in layers for sent in layer.sent):
            runs = np.stack([offsets(when.tokens), when.tokens, when.slots], axis=1)
            for chip, (senders, table) in tables.items():
                by_chip[chip].append((when.tick, runs, np.ascontiguousarray(bits), senders.start, table))
        lengths = np.stack([self.timetable.slots, intervals], axis=1).tolist()
        peaks = [[np.zeros((len(LINKS), slots, ticks), np.int64) for slots in pair] for pair in lengths]
        is_heavy = self._links(layers).max() * WORD_BITS >= 2**31  # no tick has more than the whole run

        def raise_peaks(samples: slice) -> None:
            for crossings in by_chip.values():
                runs = np.array([each[1][samples] for each in crossings])
                firsts = runs[..., 2].min(axis=0)
                spans = (runs[..., 1] + runs[..., 2]).max(axis=0) - firsts
                runs[..., 2] += offsets(spans) - firsts
                loads = np.zeros((spans.sum(), ticks, links), np.int64 if is_heavy else np.int32)
                for (tick, _, *sent), placed in zip(crossings, runs, strict=True):
                    routers.add_bits(loads, tick, placed, *sent)
                for rows, first, pair in zip(
                    sample_rows(spans), firsts.tolist(), peaks[samples], strict=True
                ):
                    routers.raise_link_peaks(loads[rows], first, *pair)

        at_once = max(_MAX_CELLS // (int(self.timetable.slots.max()) * ticks * links), 1)
        list(spread(raise_peaks, [slice(first, first + at_once) for first in range(0, len(peaks), at_once)]))
        return [[dict(zip(LINKS, bits / WORD_BITS, strict=True)) for bits in pair] for pair in peaks]
