"""What a run uses of a chip: events by layer, and the busiest core and link in every tick.

Usage holds no unit costs, so any set of them prices it at once.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from neuro.cost.events import LayerEvents, Traffic
from neuro.cost.ledger import WHOLE_DEVICE
from neuro.cost.mapping import Mapping
from neuro.cost.mesh import CHIP_LINKS
from neuro.engine.threads import parallel_map
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.host import offsets
from neuro.network.parts import Signal
from neuro.network.timetable import Timetable

# What can hold up a tick. A chip gives the time of each as `<resource>_ns`.
RESOURCES = ("synop", "synapse_write", "neuron", "program_op", "hop", "chip_hop")


@dataclass(frozen=True, eq=False)
class Usage:
    """Totals over samples.

    Attributes:
        counts: For each layer and kind of event.
        peaks: `[resources, ticks]`: the load on the busiest core or link, with the samples' ticks
            one after another.
        core_synops: For each core.
        saturated: The same samples, each in an unbroken stream of its like. Its ticks are those
            between one sample and the next.
    """

    mapping: Mapping
    samples: int
    counts: dict[tuple[str, str], int]
    peaks: Array
    core_synops: Array
    saturated: "Usage | None" = None


def measure(mapping: Mapping, levels: dict[Signal, Array], lengths: Array, threads: int) -> Usage:
    timetable = Timetable(mapping.network, lengths)
    with parallel_map(threads) as spread:
        layers = list(
            spread(lambda p: LayerEvents(mapping, p, timetable, levels), mapping.network.populations)
        )
        alone, streamed = zip(*spread(_Peaks(layers, timetable).of_sample, range(len(lengths))), strict=True)
    core_synops = np.concatenate([layer.core_synops for layer in layers])

    def usage(slots: Array, peaks: tuple[Array, ...], saturated: Usage | None = None) -> Usage:
        counts = _counts(mapping, layers, lengths, slots * timetable.period)
        joined = np.concatenate(peaks, axis=1).reshape(len(RESOURCES), -1)
        return Usage(mapping, len(lengths), counts, joined, core_synops, saturated)

    return usage(timetable.slots, alone, usage(timetable.interval(), streamed))


def _counts(
    mapping: Mapping, layers: list[LayerEvents], lengths: Array, ticks: Array
) -> dict[tuple[str, str], int]:
    fired: dict[Signal, int] = {}
    for layer in layers:  # a spike is fired once, however many layers it reaches
        fired |= {signal: max(spikes, fired.get(signal, 0)) for signal, spikes in layer.spikes.items()}
    counts = {}
    for layer in layers:
        name = layer.population.name
        own = layer.counts + Counter(
            spike=sum(spikes for signal, spikes in fired.items() if signal.population == name),
            idle_neuron=int(layer.population.in_use(lengths) @ ticks) - layer.counts["neuron_update"],
        )
        counts |= {(name, event): count for event, count in own.items()}
    return counts | {(WHOLE_DEVICE, "barrier"): mapping.cores * int(ticks.sum())}


class _Peaks:
    """Lays the layers' events side by side in time. Cores belong to one layer, but links are shared."""

    def __init__(self, layers: list[LayerEvents], timetable: Timetable) -> None:
        self.timetable, self.interval = timetable, timetable.interval()
        self.links = layers[0].mapping.mesh.links_per_chip
        self.loads = [(load, offsets(load.when.tokens)) for layer in layers for load in layer.loads]
        self.neurons = np.max([layer.in_use.max(axis=1) for layer in layers], axis=0)
        self.traffic: dict[int, list[tuple[Traffic, Array]]] = defaultdict(list)
        for traffic in (traffic for layer in layers for traffic in layer.traffic):
            for chip in traffic.routes.links:
                self.traffic[chip].append((traffic, offsets(traffic.when.tokens)))

    def of_sample(self, sample: int) -> tuple[Array, Array]:
        """`[resources, slots, ticks]` for the sample alone, and in a stream."""
        interval = int(self.interval[sample])
        alone = np.zeros((len(RESOURCES), self.timetable.slots[sample], self.timetable.period), np.int32)
        alone[RESOURCES.index("neuron")] = self.neurons[sample]  # a core sweeps its idle neurons too
        for (resource, (slots, tokens, tick), counts), rows in self.loads:
            own = counts[rows[sample] :][: tokens[sample]]
            span = alone[RESOURCES.index(resource), slots[sample] :, tick:][: len(own), : own.shape[1]]
            np.maximum(span, own, out=span)
        padding = (0, 0), (0, -alone.shape[1] % interval), (0, 0)
        streamed = np.pad(alone, padding).reshape(len(RESOURCES), -1, interval, alone.shape[2]).max(axis=1)

        for chip, crossing in self.traffic.items():
            first = min(traffic.when.slots[sample] for traffic, _ in crossing)
            end = max(traffic.when.slots[sample] + traffic.when.tokens[sample] for traffic, _ in crossing)
            words = np.zeros((end - first, self.timetable.period, self.links), np.int32)
            for (routes, (slots, tokens, tick), sent), rows in crossing:
                own = sent[rows[sample] : rows[sample] + tokens[sample]]
                _add_words(words[slots[sample] - first :], tick, own, routes.links[chip])
            _raise_link_peaks(words, first, alone[-2:], streamed[-2:])
        return alone, streamed


@kernel
def _add_words(words: Array, first_tick: int, sent: Array, links: Array) -> None:
    """Put each sender's words on its links. The early ticks of a window are nearly silent, and are skipped."""
    tokens, ticks, senders = sent.shape
    for token in range(tokens):
        for tick in range(ticks):
            load = words[token, first_tick + tick]
            for sender in range(senders):
                count = sent[token, tick, sender]
                if count:
                    for link in range(len(load)):
                        load[link] += count * links[sender, link]


@kernel
def _raise_link_peaks(words: Array, first_slot: int, alone: Array, streamed: Array) -> None:
    """Raise the peaks of hops and chip hops to one chip's `[slots, ticks, links]`.

    In a stream, slots that lie a whole interval apart happen at once, for different samples.
    """
    slots, ticks, links = words.shape
    interval = streamed.shape[1]
    folded = np.zeros((interval, ticks, links), np.int32)
    for slot in range(slots):
        for tick in range(ticks):
            load, total = words[slot, tick], folded[(first_slot + slot) % interval, tick]
            for link in range(links):
                total[link] += load[link]
    for table, first, peaks in ((words, first_slot, alone), (folded, 0, streamed)):
        for slot in range(len(table)):
            for tick in range(ticks):
                within, between = table[slot, tick, CHIP_LINKS:], table[slot, tick, :CHIP_LINKS]
                for resource, load in enumerate((within, between)):
                    peak = peaks[resource, first + slot, tick]
                    for link in range(len(load)):
                        peak = max(peak, load[link])
                    peaks[resource, first + slot, tick] = peak
