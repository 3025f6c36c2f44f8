"""Turns an interconnect's routes into the load that a pipeline puts on every link.

Why it is fast: a pipeline has few senders, and all are busy, so each sender's links are tabulated once.
"""

from typing import Any

import numpy as np

from neuro.cost.mapping.layout import Layout
from neuro.cost.mesh import CHIP_LINKS, EAST, NORTH, SOUTH, WEST, RouterGrid, Routes
from neuro.cost.traffic import Fanout
from neuro.engine.vector import kernel
from neuro.network.arrays import Array

_FEW_CHIPS = 2  # on which a table of all senders is quicker than finding those that cross


def link_tables(layout: Layout, fanout: Fanout, routes: Routes) -> dict[int, tuple[slice, Array]]:
    """Count how often each link carries one event, for each chip that is touched.

    A chip has a run of senders, outside which none reaches it, and a table of `[those senders, links]`.
    """
    if not routes.links:
        grid, mesh = layout.grid, layout.mesh
        senders, sources, receivers = fanout.ends()
        starts = (
            _forks(grid, fanout) if routes.is_tree else np.column_stack([grid.x[sources], grid.y[sources]])
        )
        x, y = (axis[np.append(fanout.sources, receivers)] for axis in (grid.x, grid.y))
        first, last = (int(mesh.chip_at(end(x), end(y))) for end in (np.min, np.max))
        low, high = np.zeros(last + 1 - first, np.int64), np.full(last + 1 - first, len(fanout.sources))
        if last - first > _FEW_CHIPS:
            low, high = _senders_by_chip(layout, fanout, np.arange(first, last + 1))
        ends = np.cumsum(high - low)
        table = np.zeros((ends[-1], mesh.links_per_chip), np.min_scalar_type(fanout.deliveries.max()))
        legs = starts.astype(np.int64), grid.x[receivers], grid.y[receivers]
        _walk(senders, legs, grid.links, first, ends - high, table)
        for chip, rows in enumerate(np.split(table, ends[:-1])):
            if rows.any():
                routes.links[first + chip] = slice(low[chip], high[chip]), rows
    return routes.links


def _forks(grid: RouterGrid, fanout: Fanout) -> Array:
    """Take each sender's receivers from near to far. Each leg starts where it leaves the one before."""
    senders, sources, receivers = fanout.ends()
    dx, dy = grid.x[receivers] - grid.x[sources], grid.y[receivers] - grid.y[sources]
    order = np.lexsort((abs(dy), np.sign(dy), abs(dx), np.sign(dx), senders))
    earlier, later = order[:-1], order[1:]
    same_sender = senders[earlier] == senders[later]
    shares_row = same_sender & (dx[earlier] * dx[later] > 0)
    shares_column = same_sender & (dx[earlier] == dx[later]) & (dy[earlier] * dy[later] > 0)
    forks = np.column_stack([grid.x[sources], grid.y[sources]])
    forks[later] += np.column_stack([dx[earlier] * shares_row, dy[earlier] * shares_column])
    return forks


def _senders_by_chip(layout: Layout, fanout: Fanout, chips: Array) -> tuple[Array, Array]:
    """The first sender whose messages may cross each chip, and the one after the last."""
    corners = []
    for end in (np.minimum, np.maximum):
        x, y = (end(axis[fanout.sources], end.reduce(axis[fanout.by_sender], 1)) for axis in layout.grid[:2])
        corners.append(layout.mesh.chip_at(x, y))
    may_cross = (corners[0] <= chips[:, np.newaxis]) & (chips[:, np.newaxis] <= corners[1])
    low, high = may_cross.argmax(axis=1), len(fanout.sources) - may_cross[:, ::-1].argmax(axis=1)
    return low, np.where(may_cross.any(axis=1), high, low)


@kernel
def _walk(senders: Array, legs: Any, links: Array, first_chip: int, first_rows: Array, table: Array) -> None:
    starts, to_x, to_y = legs
    for leg in range(len(senders)):
        x, y = starts[leg, 0], starts[leg, 1]
        while x != to_x[leg] or y != to_y[leg]:
            dx = np.sign(to_x[leg] - x)
            dy = 0 if dx else np.sign(to_y[leg] - y)
            direction = (EAST if dx > 0 else WEST) if dx else (NORTH if dy > 0 else SOUTH)
            chip, link = divmod(links[direction, min(x, x + dx), min(y, y + dy)], table.shape[1])
            table[first_rows[chip - first_chip] + senders[leg], link] += 1
            x, y = x + dx, y + dy


@kernel
def add_bits(bits: Array, first_tick: int, sent: Array, first_sender: int, links: Array) -> None:
    """Put the bits of the senders that `links` has rows for on those. Early ticks are mostly silent."""
    tokens, ticks, _ = sent.shape
    for token in range(tokens):
        for tick in range(ticks):
            load = bits[token, first_tick + tick]
            for sender in range(len(links)):
                count = sent[token, tick, first_sender + sender]
                if count:
                    for link in range(len(load)):
                        load[link] += count * links[sender, link]


@kernel
def raise_link_peaks(bits: Array, first_slot: int, alone: Array, streamed: Array) -> None:
    """Raise the peaks of hops and chip hops to one chip's `[slots, ticks, links]`.

    In a stream, slots that lie a whole interval apart happen at once, for different samples.
    """
    slots, ticks, links = bits.shape
    interval = streamed.shape[1]
    folded = np.zeros((interval, ticks, links), bits.dtype)
    for slot in range(slots):
        for tick in range(ticks):
            load, total = bits[slot, tick], folded[(first_slot + slot) % interval, tick]
            for link in range(links):
                total[link] += load[link]
    _raise_to(alone, first_slot, bits)
    _raise_to(streamed, 0 * first_slot, folded)


@kernel
def _raise_to(peaks: Array, first_slot: int, bits: Array) -> None:
    for slot in range(bits.shape[0]):
        for tick in range(bits.shape[1]):
            within, between = bits[slot, tick, CHIP_LINKS:], bits[slot, tick, :CHIP_LINKS]
            for resource, load in enumerate((within, between)):
                peak = np.int32(0)
                for link in range(len(load)):
                    peak = max(peak, load[link])
                place = resource, first_slot + slot, tick
                peaks[place] = max(peaks[place], peak)
