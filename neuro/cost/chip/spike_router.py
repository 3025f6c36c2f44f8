"""Turns an interconnect's routes into the load that a circuit's spikes put on every link.

Why it is fast: a route is made of straight runs, so only their ends are marked, with the bits that join a
line of links and those that leave it. One running sum for each tick then turns the marks into loads.
"""

from typing import Any

import numpy as np

from neuro.cost.events import WORD_BITS
from neuro.cost.mapping.layout import Layout
from neuro.cost.mesh import EAST, NORTH, SOUTH, WEST, Routes
from neuro.cost.traffic import SpikeMessages
from neuro.engine.circuit.addresses import longs, prefetch, prefetch_bytes, subroutine
from neuro.engine.circuit.trains import SpikeTrain
from neuro.engine.vector import kernel
from neuro.network.arrays import Array

ROWS_AHEAD = 4  # in events
_ENTRIES_AHEAD = 128


class SpikeRouter:
    """The messages of a circuit in some ticks.

    Attributes:
        sent, received: `[ticks, cores and the host]`: the messages that leave and reach each core. The latter
            stay zero without `counts_received`.
    """

    def __init__(self, layout: Layout, ticks: int, counts_received: bool) -> None:
        self._layout, self._grid, self._counts_received = layout, layout.grid, counts_received
        self.sent, self.received = np.zeros((2, ticks, layout.cores + 1), np.int64)
        self._marks = np.zeros((ticks, *self._grid.links.shape), np.int64)

    def send(
        self, ticks: slice, events: SpikeTrain, messages: SpikeMessages, routes: Routes
    ) -> tuple[float, float]:
        """Route the messages of some events. Return their words on links within chips and between them."""
        fanout, grid = messages.fanout, self._grid
        within, between = _send(
            events[:2],
            (fanout.sources, fanout.starts, fanout.receivers, fanout.first_core),
            messages.bits,
            (routes.messages, routes.is_tree),
            (self.sent[ticks], self.received[ticks], self._counts_received),
            (grid.x, grid.y, grid.chip_x, grid.chip_y),
            self._marks[ticks],
        )
        return within / WORD_BITS, between / WORD_BITS

    def links(self) -> tuple[Array, Array, Array]:
        """The most words on a link within a chip and between chips in each tick, and each link's total."""
        borders = self._grid.borders.ravel()
        shared, totals = np.zeros(borders.max() + 1, np.int64), np.zeros(len(borders), np.int64)
        within, between = (
            _sum_marks(self._marks, borders, np.flatnonzero(borders >= 0), shared, totals) / WORD_BITS
        )
        links = self._layout.chips * self._layout.mesh.links_per_chip
        by_link = np.bincount(self._grid.links.ravel(), totals / WORD_BITS, links)
        return within, between, by_link[:links].reshape(self._layout.chips, -1)


@subroutine
def fetch_row(senders: Array, event: int, starts: Array, entries: Array) -> None:
    """Prefetch an event's row of a table, if there is such an event, and the start of a later one's."""
    _fetch_entry(senders, event + ROWS_AHEAD, starts)
    if event < len(senders):
        first, end = starts[senders[event]], starts[senders[event] + 1]
        size = entries.itemsize * min(end - first, _ENTRIES_AHEAD)
        prefetch_bytes(np.int64(entries.ctypes.data) + entries.itemsize * first, size)


@subroutine
def _fetch_entry(senders: Array, event: int, by_sender: Array) -> None:
    if event < len(senders):
        prefetch(np.int64(by_sender.ctypes.data) + by_sender.strides[0] * senders[event])


@kernel
def _send(
    events: Any, fanout: Any, bits: Array, routes: Any, ends: Any, mesh: Any, marks: Array
) -> tuple[int, int]:
    (tick_starts, senders), (sources, starts, cores, first_core) = events, fanout
    (messages, is_tree), (sent, received, counts_received) = routes, ends
    xs, ys, chip_x, chip_y = mesh
    targets = xs[first_core:].view(np.uint64), ys[first_core:].view(np.uint64), chip_x, chip_y
    reach = np.zeros(2 * len(chip_x), np.int64)
    hops = crossings = 0
    for tick in range(len(tick_starts) - 1):
        arrived, now = received[tick, first_core:], marks[tick]
        for event in range(tick_starts[tick], tick_starts[tick + 1]):
            fetch_row(senders, event + ROWS_AHEAD, starts, cores)
            _fetch_entry(senders, event + ROWS_AHEAD, sources)
            _fetch_entry(senders, event + ROWS_AHEAD, messages)
            sender = senders[event]
            source, row = sources[sender], (np.uint64(starts[sender]), np.uint64(starts[sender + 1]))
            router = np.uint64(xs[source]), np.uint64(ys[source])
            sent[tick, source] += messages[sender]
            if counts_received:
                for entry in range(*row):
                    arrived[cores[entry]] += 1
            if is_tree:
                length, crossed = _mark_tree(now, router, targets, cores, row, bits[0], reach)
            else:
                length, crossed = _mark_each(now, router, targets, cores, row, bits)
            hops, crossings = hops + length, crossings + crossed
    return hops - crossings, crossings


@subroutine
def _mark_each(
    marks: Array, router: Any, targets: Any, cores: Array, row: Any, bits: Array
) -> tuple[int, int]:
    """Mark a message to each of some cores. Return the bits on all links, and on those between chips."""
    (x, y), (xs, ys, chip_x, chip_y), varies = router, targets, np.uint64(len(bits) > 1)
    east, west, north, south = _planes(marks)
    for entry in range(*row):
        to_x, to_y, size = xs[cores[entry]], ys[cores[entry]], bits[entry * varies]
        along, across = west if to_x < x else east, south if to_y < y else north
        column = to_x * np.uint64(marks.shape[2])
        along[column + y] -= size
        across[column + y] += size
        across[column + to_y] -= size
    from_chip_x, from_chip_y = chip_x[x], chip_y[y]
    hops = crossings = sent = westward = 0
    for entry in range(*row):
        to_x, to_y, size = xs[cores[entry]], ys[cores[entry]], bits[entry * varies]
        sent += size
        westward += size * (to_x < x)
        hops += size * (abs(np.int64(to_x - x)) + abs(np.int64(to_y - y)))
        crossings += size * (abs(chip_x[to_x] - from_chip_x) + abs(chip_y[to_y] - from_chip_y))
    marks[WEST, x, y] += westward
    marks[EAST, x, y] += sent - westward
    return hops, crossings


@subroutine
def _mark_tree(
    marks: Array, router: Any, targets: Any, cores: Array, row: Any, size: int, reach: Any
) -> tuple[Any, Any]:
    """Mark one message to all its cores. Each adds the part of its column that no earlier one has taken.

    Return the bits on all links, and on those between chips. `reach` is room for how far the message goes to
    the north and south in each column, and is left zero.
    """
    (x, y), (xs, ys, chip_x, chip_y), (_, _, north, south) = router, targets, _planes(marks)
    leftmost = rightmost = x
    hops = crossings = 0
    for entry in range(*row):
        to_x, rise = xs[cores[entry]], np.int64(ys[cores[entry]] - y)
        leftmost, rightmost = min(leftmost, to_x), max(rightmost, to_x)
        across, sign = (south, -1) if rise < 0 else (north, 1)
        way, column = to_x + to_x + np.uint64(rise < 0), to_x * np.uint64(marks.shape[2])
        further = max(abs(rise) - reach[way], 0)
        start = y + np.uint64(sign * reach[way])
        end = start + np.uint64(sign * further)
        reach[way] += further
        across[column + start] += size
        across[column + end] -= size
        hops, crossings = hops + further, crossings + abs(chip_y[end] - chip_y[start])
    for entry in range(*row):
        northward = xs[cores[entry]] * np.uint64(2)
        reach[northward] = reach[northward + np.uint64(1)] = 0
    marks[WEST, x, y] += size
    marks[WEST, leftmost, y] -= size
    marks[EAST, x, y] += size
    marks[EAST, rightmost, y] -= size
    along, chips_along = np.int64(rightmost - leftmost), chip_x[rightmost] - chip_x[leftmost]
    return size * (hops + along), size * (crossings + chips_along)


@subroutine
def _planes(marks: Array) -> tuple[Any, Any, Any, Any]:
    """Flat pointers to a tick's marks to the east, west, north and south."""
    start, gap = np.int64(marks.ctypes.data), marks.strides[0]
    return (
        longs(start + EAST * gap),
        longs(start + WEST * gap),
        longs(start + NORTH * gap),
        longs(start + SOUTH * gap),
    )


@kernel
def _sum_marks(marks: Array, borders: Array, crossing: Array, shared: Array, totals: Array) -> Array:
    """Add each link's bits to `totals`, and return the most within a chip and between chips in each tick.

    Marks are summed towards the east and north, so those of the other two directions are met end first. The
    links in `crossing` add up on their `borders`, for which `shared` is room.
    """
    ticks, _, width, height = marks.shape
    peaks, cells = np.zeros((2, ticks), np.int64), width * height
    for tick in range(ticks):
        loads = longs(np.int64(marks[tick].ctypes.data))
        for direction in range(4):
            # A line's marks sum to zero, so a sum along columns can run on from one to the next.
            gap = np.uint64(height if direction < NORTH else 1)
            plane = np.uint64(direction * cells)
            for first in range(gap):
                load = 0
                for cell in range(plane + first, plane + np.uint64(cells), gap):
                    load += loads[cell]
                    loads[cell] = abs(load)
        for link in range(len(totals)):
            totals[link] += loads[link]
        within = between = 0
        for link in crossing:
            shared[borders[link]] += loads[link]
            between, loads[link] = max(between, shared[borders[link]]), 0
        for link in crossing:
            shared[borders[link]] = 0
        for link in range(len(totals)):
            within = max(within, loads[link])
        peaks[0, tick], peaks[1, tick] = within, between
    return peaks
