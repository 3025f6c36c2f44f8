"""Turns an interconnect's routes into the load that a pipeline puts on every link.

Why it is fast: a pipeline has few senders, and all are busy, so each sender's links are tabulated once.
"""

import numpy as np

from neuro.cost.mapping.layout import Layout
from neuro.cost.mesh import CHIP_LINKS, EAST, NORTH, SOUTH, WEST, RouterGrid, Routes
from neuro.cost.traffic import Fanout
from neuro.engine.emitter import ArrayRef, Local, Reduction, Register, Writer, emitted
from neuro.network.arrays import Array

_LANES = 16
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
        legs = np.ascontiguousarray(np.column_stack([starts, grid.x[receivers], grid.y[receivers]]), np.int64)
        _walk(np.ascontiguousarray(senders), legs, grid.links, first, ends - high, table)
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


@emitted
def _walk(
    code: Writer,
    senders: ArrayRef,
    legs: ArrayRef,
    links: ArrayRef,
    first_chip: Register,
    first_rows: ArrayRef,
    table: ArrayRef,
) -> None:
    """Count the links of each leg, which runs along its row and then along its last column."""
    for leg in code.range(0, senders.shape[0]):
        x, y, to_x, to_y = (legs.at(leg)[column] for column in range(4))
        for is_along, start, end, ways in ((True, x, to_x, (EAST, WEST)), (False, y, to_y, (NORTH, SOUTH))):
            for place in code.range(start.at_most(end), start.at_least(end)):
                link = links.at((end > start).choose(*ways), *((place, y) if is_along else (to_x, place)))[0]
                row = first_rows[link // table.shape[1] - first_chip] + senders[leg]
                table.at(row)[link % table.shape[1]] += 1


@emitted
def add_bits(
    code: Writer,
    loads: ArrayRef,
    first_tick: Register,
    runs: ArrayRef,
    sent: ArrayRef,
    first_sender: Register,
    links: ArrayRef,
) -> None:
    """Add the `[rows, ticks, senders]` bits of the senders that `links` has rows for to a chip's loads.

    `loads` is `[slots, ticks, links]`. Each of the `runs` has a first row, a number of rows and a first slot.
    """
    for run in code.range(0, runs.shape[0]):
        first_row, rows, first_slot = (runs.at(run)[column] for column in range(3))
        for row in code.range(0, rows):
            for tick in code.range(0, sent.shape[1]):
                load = loads.at(first_slot + row, first_tick + tick)
                bits = sent.at(first_row + row, tick, first_sender)
                for span in code.spans(0, links.shape[1], 4 * _LANES if code.cpu.has("avx512bw") else _LANES):
                    total = Local(load[span])
                    for sender in code.range(0, links.shape[0]):
                        total.value += links.at(sender)[span].to(loads.bits) * bits[sender].to(loads.bits)
                    load[span] = total.value


def raise_link_peaks(bits: Array, first_slot: int, alone: Array, streamed: Array) -> None:
    """Raise the peaks of hops and chip hops to one chip's `[slots, ticks, links]`.

    In a stream, slots that lie a whole interval apart happen at once, for different samples.
    """
    interval = streamed.shape[1]
    folded = np.zeros((interval, *bits.shape[1:]), bits.dtype)
    for start in range(-(first_slot % interval), len(bits), interval):
        part = bits[max(start, 0) : start + interval]
        folded[max(-start, 0) :][: len(part)] += part
    _raise_to(alone, first_slot, bits)
    _raise_to(streamed, 0, folded)


@emitted
def _raise_to(code: Writer, peaks: ArrayRef, first_slot: Register, bits: ArrayRef) -> None:
    within, between = (CHIP_LINKS, bits.shape[2]), (0, code.number(CHIP_LINKS))
    for slot in code.range(0, bits.shape[0]):
        for tick in code.range(0, bits.shape[1]):
            for resource, (first, stop) in enumerate((within, between)):
                peak = Reduction(code, _LANES, bits.bits, is_peak=True)
                so_far = peaks.at(resource, first_slot + slot)
                for span in code.spans(first, stop, _LANES):
                    peak.take(bits.at(slot, tick)[span], span)
                so_far[tick] = so_far[tick].at_least(peak.value)
