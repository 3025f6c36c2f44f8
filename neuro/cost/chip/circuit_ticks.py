"""Lays a circuit's spikes onto a chip's ticks as they come, and finds the busiest core and link of each.

Why it is fast: a spike reads one row of a table and never its synapses, and rows are fetched ahead. Only
the kinds of job that spikes cause have a table of ticks by cores, and that is small enough for the cache.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from neuro.cost.chip.interconnect import Interconnect
from neuro.cost.chip.spike_router import ROWS_AHEAD, SpikeRouter, fetch_row
from neuro.cost.chip.timing import Timing
from neuro.cost.events import LINKS
from neuro.cost.mapping.layout import Layout
from neuro.cost.traffic import CircuitPiece, CircuitTraffic, Totals, Trigger
from neuro.cost.usage import Peaks
from neuro.engine.circuit.trains import SpikeTrain
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit

_CELLS_AT_ONCE = 2**17  # of a table of ticks by cores or links, so that all such tables stay in the cache


class Pace(NamedTuple):
    """When a circuit's populations step: each takes its tick t in the chip's tick t * period + lag."""

    period: int
    lags: dict[str, int]


def pace(circuit: Circuit) -> Pace:
    """The quickest pace at which a chip can run a circuit.

    A spike always takes a tick on a chip, so the target of a same-tick projection runs one behind.
    Only where such projections lie on a loop must each tick be stretched over several of the chip's.
    """
    return circuit.derived("pace", partial(_quickest_pace, circuit))


def _quickest_pace(circuit: Circuit) -> Pace:
    inputs = {source.name for source in circuit.inputs}  # the host can send early
    ticks_taken = {
        p: (0 if p.learns_delays else int(p.wiring.delays.min(initial=p.longest_delay))) + 1 - p.same_tick
        for p in circuit.projections
        if p.source not in inputs
    }
    for period in count(1):
        lags = dict.fromkeys(circuit.sources, 0)
        for _ in lags:
            before = dict(lags)
            for p, ticks in ticks_taken.items():
                lags[p.target] = max(lags[p.target], lags[p.source] + 1 - period * ticks)
            if lags == before:
                return Pace(period, lags)
    raise AssertionError("unreachable, since same-tick projections form no loop")


def in_stretches(pieces: Iterable[CircuitPiece], stretch: int) -> Iterator[tuple[bool, CircuitPiece]]:
    """Cut pieces after every `stretch` ticks, and say of each whether it follows such a cut."""
    done = 0
    for piece in pieces:
        first = 0
        while first < piece.steps:
            end = min(piece.steps, first + stretch - done % stretch)
            yield done > 0 and done % stretch == 0, piece.between(first, end)
            done, first = done + end - first, end


class CircuitTicks:
    """A circuit's samples one after another, each on `length` of the chip's ticks.

    Events that a lag takes past a sample's end fall on its first ticks, which are therefore counted last.

    Attributes:
        hops: The words on links, by the layer that they go to.
        cores, links: The load of each kind of job on each core, and the words on each link, in all ticks.
    """

    def __init__(
        self, interconnect: Interconnect, timing: Timing, layout: Layout, traffic: CircuitTraffic, length: int
    ) -> None:
        self.layout, self.traffic, self.length = layout, traffic, length
        self._interconnect, self._timing, self._pace = interconnect, timing, pace(traffic.circuit)
        self.hops: Totals = defaultdict(float)
        self.cores = {kind: np.zeros(layout.cores) for kind in timing.ns}
        self.links = np.zeros((layout.chips, layout.mesh.links_per_chip))
        self._steady = self._steady_loads()
        self._window = max(_CELLS_AT_ONCE // max(layout.cores, layout.grid.links.size), 1)
        wraps = length == traffic.steps * self._pace.period
        self._head = self._counted = min(max(self._pace.lags.values()), length) if wraps else 0
        self._waiting: list[tuple[int, Trigger]] = []  # with the tick of the chip at which each starts
        self._peaks: list[Peaks] = []
        self._sample_starts = 0  # among the peaks

    def add(self, piece: CircuitPiece) -> None:
        """Take a sample's next piece, and count the ticks that no later one can reach."""
        period, lags = self._pace
        for trigger in piece.triggers:
            self._wait(piece.first * period + lags[trigger.population], trigger)
        if piece.first + piece.steps < self.traffic.steps:
            end = max((piece.first + piece.steps) * period, self._counted)
            self._peaks += self._count(self._counted, end)
            self._waiting = [
                (at, t) for at, t in self._waiting if at < self._head or at + t.events.steps > end
            ]
            self._counted = end
            return
        self._peaks.extend(self._count(self._counted, self.length))
        self._peaks[self._sample_starts : self._sample_starts] = self._count(0, self._head)
        self._waiting, self._counted, self._sample_starts = [], self._head, len(self._peaks)

    def take_peaks(self) -> list[Peaks]:
        """Hand over the peaks that have been counted since the last call."""
        peaks, self._peaks, self._sample_starts = self._peaks, [], 0
        return peaks

    def _wait(self, first: int, trigger: Trigger) -> None:
        """Put events on the chip's ticks from `first` on, and go round from the sample's end to its start."""
        starts, neurons, _ = trigger.events
        if not len(neurons):
            return
        events = SpikeTrain(np.append(0, starts[1:].repeat(self._pace.period)), neurons, None)
        first %= self.length
        if (room := self.length - first) < events.steps:
            self._waiting.append((0, trigger._replace(events=events.between(room, events.steps))))
            events = events.between(0, room)
        self._waiting.append((first, trigger._replace(events=events)))

    def _count(self, first: int, end: int) -> list[Peaks]:
        return [self._count_window(at, min(at + self._window, end)) for at in range(first, end, self._window)]

    def _count_window(self, first: int, end: int) -> Peaks:
        ticks, timed = end - first, self._timing.ns
        router = SpikeRouter(self.layout, ticks, counts_received="receive" in timed)
        loads = {"send": router.sent[:, :-1], "receive": router.received[:, :-1]}
        transfers = np.zeros((2, ticks), np.int64)
        for at, trigger in self._waiting:
            low, high = max(first, at), min(end, at + trigger.events.steps)
            if low >= high:
                continue
            events, rows = trigger.events.between(low - at, high - at), slice(low - first, high - first)
            if trigger.entering or trigger.leaving:
                transfers[:, rows] += np.outer([trigger.entering, trigger.leaving], np.diff(events.starts))
            for jobs in (jobs for jobs in trigger.jobs if jobs.kind in timed):
                if jobs.kind not in loads:
                    loads[jobs.kind] = self._steady[jobs.kind].repeat(ticks, axis=0)
                on_cores = loads[jobs.kind][rows]
                _add_rows(events[:2], jobs.starts, jobs.cores, jobs.amounts, jobs.first_core, on_cores)
            for messages in trigger.messages:
                sent = _of_all(events, len(messages.fanout.sources)) if trigger.in_unison else events
                routes = self._interconnect.routes(self.layout, messages.fanout)
                for link, words in zip(LINKS, router.send(rows, sent, messages, routes), strict=True):
                    self.hops[messages.target, link] += words
        loads["transfer"] = transfers.max(axis=0)[:, np.newaxis]  # it is billed to the first core
        *on_links, by_link = router.links()
        self.links += by_link
        return dict(zip(LINKS, on_links, strict=True)) | self._busiest_cores(loads, ticks)

    def _busiest_cores(self, changing: dict[str, Array], ticks: int) -> Peaks:
        """Find each unit's peaks, and add its loads to the totals. A steady load is one row for all ticks."""
        peaks = {kind: np.zeros(ticks, np.int64) for kind in self._timing.ns}
        for unit in self._timing.units.values():
            loads = {kind: changing.get(kind, self._steady[kind]) for kind in unit}
            at_work = {kind: load for kind, load in loads.items() if kind in changing or load.any()}
            takes_time = any(self._timing.ns[kind] for kind in at_work)
            for kind, peak in self._timing.busiest(at_work if takes_time else loads).items():
                peaks[kind][:] = peak
            for kind, load in at_work.items():
                self.cores[kind][: load.shape[1]] += load.sum(axis=0) * (ticks // len(load))
        return peaks

    def _steady_loads(self) -> dict[str, Array]:
        """Each core's jobs in any tick. A neuron takes time even at rest, and updates are spread evenly."""
        loads = {kind: np.zeros((1, self.layout.cores), np.int64) for kind in self._timing.ns}
        for name, tiling in self.layout.tilings.items():
            neuron_ticks = int(tiling.edges[-1]) * self.length * self.traffic.samples
            awake = self.traffic.totals[name, "neuron_update"] / neuron_ticks
            each = {"neuron": 1, "neuron_update": awake, "program_op": self.traffic.operations[name]}
            for kind in each.keys() & loads.keys():
                loads[kind][0, tiling.homes] = np.rint(each[kind] * np.diff(tiling.edges))
        return loads


def _of_all(events: SpikeTrain, senders: int) -> SpikeTrain:
    """Replace each event by one of every sender."""
    everyone = np.tile(np.arange(senders, dtype=np.int32), len(events.neurons))
    return SpikeTrain(events.starts * senders, everyone, None)


@kernel
def _add_rows(
    events: Any, starts: Array, cores: Array, amounts: Array, first_core: int, loads: Array
) -> None:
    """Add each event's row of a table to the loads."""
    tick_starts, senders = events
    for tick in range(len(tick_starts) - 1):
        load = loads[tick, first_core:]
        for event in range(tick_starts[tick], tick_starts[tick + 1]):
            fetch_row(senders, event + ROWS_AHEAD, starts, cores)
            fetch_row(senders, event + ROWS_AHEAD, starts, amounts)
            for entry in range(np.uint64(starts[senders[event]]), np.uint64(starts[senders[event] + 1])):
                load[cores[entry]] += amounts[entry]
