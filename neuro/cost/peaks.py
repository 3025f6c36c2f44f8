"""Lays the layers' events side by side in time, to find the busiest core and link of every tick."""

from collections import defaultdict
from functools import partial

import numpy as np

from neuro.cost.events import LayerEvents, Traffic
from neuro.cost.mesh import CHIP_LINKS
from neuro.engine.run import sample_rows
from neuro.engine.threads import Mapper
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.host import offsets, positions
from neuro.network.timetable import Timetable

# What can hold up a tick: a core's units, then the links. A chip gives each a time, `<resource>_ns`.
RESOURCES = ("synop", "synapse_write", "neuron", "program_op", "hop", "chip_hop")
_LINKS = slice(RESOURCES.index("hop"), None)

Crossings = dict[int, list[tuple[Traffic, Array]]]  # for each chip: its traffic, and each sample's first row


def busiest(layers: list[LayerEvents], timetable: Timetable, spread: Mapper) -> tuple[Array, Array]:
    """`[resources, ticks]` for the samples alone, and for each in an unbroken stream of its like."""
    crossings: Crossings = defaultdict(list)
    for traffic in (traffic for layer in layers for traffic in layer.traffic):
        for chip in traffic.routes.links:
            crossings[chip].append((traffic, offsets(traffic.when.tokens)))
    alone = _busiest_cores(layers, timetable)
    own_slots = [alone[:, slots] for slots in sample_rows(timetable.slots)]
    finish = partial(_finish_sample, crossings, layers[0].mapping.mesh.links_per_chip)
    streamed = spread(finish, range(len(own_slots)), own_slots, timetable.interval().tolist())
    joined = np.concatenate(list(streamed), axis=1)
    return alone.reshape(len(RESOURCES), -1), joined.reshape(len(RESOURCES), -1)


def _busiest_cores(layers: list[LayerEvents], timetable: Timetable) -> Array:
    """`[resources, slots, ticks]`. A core belongs to one layer, so layers never add up on it."""
    peaks = np.zeros((len(RESOURCES), timetable.slots.sum(), timetable.period), np.int32)
    neurons = np.max([layer.in_use.max(axis=1) for layer in layers], axis=0)
    peaks[RESOURCES.index("neuron")] = np.repeat(neurons, timetable.slots)[:, np.newaxis]  # idle ones too
    starts = offsets(timetable.slots)
    for resource, when, counts in (load for layer in layers for load in layer.loads):
        slots = np.repeat(starts + when.slots, when.tokens) + positions(when.tokens)
        place = RESOURCES.index(resource), slots, slice(when.tick, when.tick + counts.shape[1])
        peaks[place] = np.maximum(peaks[place], counts)
    return peaks


def _finish_sample(crossings: Crossings, links: int, sample: int, alone: Array, interval: int) -> Array:
    """Add the links, which layers share, to a sample's peaks. Return its peaks in a stream."""
    resources, slots, ticks = alone.shape
    padded = np.zeros((resources, slots + -slots % interval, ticks), np.int32)
    padded[:, :slots] = alone
    streamed: Array = padded.reshape(resources, -1, interval, ticks).max(axis=1)
    for chip, crossing in crossings.items():
        spans = [
            (int(traffic.when.slots[sample]), int(traffic.when.tokens[sample])) for traffic, _ in crossing
        ]
        first, end = min(spans)[0], max(map(sum, spans))
        words = np.zeros((end - first, ticks, links), np.int32)
        for (traffic, rows), (slot, tokens) in zip(crossing, spans, strict=True):
            sent = traffic.words[rows[sample] :][:tokens]
            _add_words(words[slot - first :], traffic.when.tick, sent, traffic.routes.links[chip])
        _raise_link_peaks(words, first, alone[_LINKS], streamed[_LINKS])
    return streamed


@kernel
def _add_words(words: Array, first_tick: int, sent: Array, links: Array) -> None:
    """Put each sender's words on its links. A window's early ticks are mostly silent."""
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
    _raise_to(alone[:, first_slot:], words)
    _raise_to(streamed, folded)


@kernel
def _raise_to(peaks: Array, words: Array) -> None:
    for slot in range(words.shape[0]):
        for tick in range(words.shape[1]):
            within, between = words[slot, tick, CHIP_LINKS:], words[slot, tick, :CHIP_LINKS]
            for resource, load in enumerate((within, between)):
                peak = peaks[resource, slot, tick]
                for link in range(len(load)):
                    peak = max(peak, load[link])
                peaks[resource, slot, tick] = peak
