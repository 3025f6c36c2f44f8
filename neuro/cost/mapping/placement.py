"""Chooses each core's slot so that messages cross few links.

A few orders of the cores are laid along the mesh, and the best is annealed. Row-major order is one of
them, so on the traffic that is given, the result is never worse than that.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from neuro.cost.mapping.annealing import FREE, Partners, Slots, annealed, total_length
from neuro.cost.mapping.options import MAX_CHIPS, Constraints
from neuro.cost.mapping.tiling import Tiling, total_cores
from neuro.cost.mesh import Mesh
from neuro.errors import MappingError
from neuro.network.arrays import Array

_WORTH_LEAVING_ROW_MAJOR = 0.98  # a smaller gain may be only an error in the traffic
_MAX_SWEEPS, _FLOWS_READ_PER_CORE = 1000, 40_000  # so that the time is linear in the cores
_MAX_FLOWS, _MAX_PARTNERS = 2**22, 500  # past both, placing would take gigabytes and gain little
_HOT, _COLD = 1.0, 0.01  # the worst move that may be taken, in hops of a mean core's traffic
# A chip link's cost in hops. It is not the chip's own ratio, so that other energies need no other placement.
_CHIP_HOP = 30.0


class Flows(NamedTuple):
    """The bits that some cores send to others."""

    sources: Array
    receivers: Array
    bits: Array


class Pins:
    """The slot and the chip that each core must have, if any. The last core is the host, beside slot 0."""

    def __init__(self, mesh: Mesh, tilings: Mapping[str, Tiling], constraints: Constraints) -> None:
        self.mesh, self.cores = mesh, total_cores(tilings)
        self.slot, self.chip = np.full((2, self.cores), FREE)
        for name, tiling in tilings.items():
            constraint = constraints[name]
            if constraint.cores:
                self._require_free(name, tiling, constraint.cores)
                self.slot[tiling.span] = constraint.cores
                self.chip[tiling.span] = self.slot[tiling.span] // mesh.cores_per_chip
            elif constraint.chip is not None:
                self.chip[tiling.span] = constraint.chip
            taken = np.bincount(self.chip[self.chip != FREE], minlength=1)
            if taken.max() > mesh.cores_per_chip:
                raise MappingError(
                    f"With layer {name!r}, {taken.max():,} cores are pinned to chip {taken.argmax()}, which "
                    f"has {mesh.cores_per_chip:,}. Pin fewer."
                )
        needed = max(-(-self.cores // mesh.cores_per_chip), int(self.chip.max(initial=0)) + 1)
        self.chips = prod(mesh.arranged(needed))

    def _require_free(self, name: str, tiling: Tiling, slots: list[int]) -> None:
        if len(slots) != tiling.cores:
            raise MappingError(
                f"Layer {name!r} takes {tiling.cores:,} cores, and is pinned to {len(slots):,}. "
                "List one for each."
            )
        if max(slots) >= MAX_CHIPS * self.mesh.cores_per_chip:
            raise MappingError(f"Layer {name!r} is pinned to core {max(slots):,}, past {MAX_CHIPS:,} chips.")
        used, uses = np.unique(np.append(self.slot[self.slot != FREE], slots), return_counts=True)
        if uses.max() > 1:
            raise MappingError(
                f"Layer {name!r} is pinned to core {used[uses.argmax()]}, which is taken twice."
            )

    def fill(self, cores: Array, path: Array) -> Array:
        """Each core's slot, where those that are not pinned follow each other along a path of all slots."""
        slots = self.slot.copy()
        for chip in (*np.unique(self.chip[self.chip != FREE]), FREE):
            waiting = cores[(self.chip[cores] == chip) & (slots[cores] == FREE)]
            path = path[~np.isin(path, slots)]
            offered = path if chip == FREE else path[path // self.mesh.cores_per_chip == chip]
            slots[waiting] = offered[: len(waiting)]
        return np.append(slots, 0)

    def gathered(self, slots: Array) -> Array:
        """Move each run of free cores to the free slots nearest the pinned core before it, or after."""
        pinned, slots = np.flatnonzero(self.chip != FREE), slots.copy()
        free = np.setdiff1d(np.arange(self.chips * self.mesh.cores_per_chip), slots[pinned])
        for before, after in pairwise([-1, *pinned, self.cores]):
            if run := list(range(before + 1, after)):
                anchor = slots[before if before >= 0 else after]
                (x, y), (to_x, to_y) = self.mesh.place(free), self.mesh.place(anchor)
                wide, high = self.mesh.columns, self.mesh.rows
                chips_away = abs(x // wide - to_x // wide) + abs(y // high - to_y // high)
                nearest = np.lexsort((abs(x - to_x) + abs(y - to_y), chips_away))[: len(run)]
                slots[run if before >= 0 else run[::-1]], free = free[nearest], np.delete(free, nearest)
        return slots

    def row_major(self) -> Array:
        return self.fill(np.arange(self.cores), np.arange(self.chips * self.mesh.cores_per_chip))


def place(flows: Iterable[Flows], pins: Pins, effort: float = 1.0) -> Array:
    """Choose each core's slot, with a share of the usual `effort`."""
    mesh, row_major, both_ways = pins.mesh, pins.row_major(), _graph(flows, pins.cores + 1)
    every_slot = np.arange(pins.chips * mesh.cores_per_chip)
    columns, rows = mesh.place(every_slot)
    # With the gaps between chips stretched, the cost of any route is its length.
    x, y = (
        at + (_CHIP_HOP - 1.0) * (at // side) for at, side in ((columns, mesh.columns), (rows, mesh.rows))
    )
    graph = Partners(both_ways.indptr.astype(np.int64), both_ways.indices.astype(np.int32), both_ways.data)

    def cost(slots: Array) -> float:
        return total_length(graph, x[slots], y[slots])

    if not cost(row_major):
        return row_major
    start = min(row_major, *_starts(both_ways, pins), key=cost)
    down, along = mesh.arranged(pins.chips)
    slot_at = np.full((along * mesh.columns + 2, down * mesh.rows + 2, mesh.cores_per_router), FREE)
    slot_at[columns + 1, rows + 1, every_slot % mesh.cores_per_chip % mesh.cores_per_router] = every_slot
    sweeps = min(_MAX_SWEEPS, ceil(effort * _FLOWS_READ_PER_CORE * pins.cores / both_ways.nnz))
    heats = np.geomspace(_HOT, _COLD, sweeps) * both_ways.sum() / pins.cores
    slots = Slots(x, y, columns, rows, slot_at, mesh.cores_per_chip)
    best = min(start, annealed(graph, slots, pins.slot, pins.chip, heats, start), key=cost)
    return best if cost(best) < _WORTH_LEAVING_ROW_MAJOR * cost(row_major) else row_major


def _graph(flows: Iterable[Flows], cores: int) -> Any:
    """The traffic between each two cores, both ways. It is left empty where nearly all are partners."""
    kept, room = [Flows(*np.zeros((3, 0), np.int32))], max(_MAX_FLOWS, _MAX_PARTNERS * cores)
    for piece in flows:
        kept.append(piece)
        if (room := room - len(piece.bits)) < 0:
            return sparse.csr_array((cores, cores))
    sources, receivers, bits = map(np.concatenate, zip(*kept, strict=True))
    one_way = sparse.csr_array((bits, (sources, receivers)), (cores, cores), np.float64)
    return one_way + one_way.T


def _starts(flows: Any, pins: Pins) -> Iterator[Array]:
    """Yield placements along a snake: of the cores as numbered, and with neighbours kept close."""
    mesh, among_cores = pins.mesh, flows[: pins.cores, : pins.cores]
    columns, rows = mesh.place(np.arange(mesh.cores_per_chip))
    height = ceil((pins.cores / mesh.cores_per_router) ** 0.5)  # a small network keeps to a square
    snake = np.lexsort((np.where(columns % 2, -rows, rows), columns, rows >= height))
    path = np.add.outer(np.arange(pins.chips) * mesh.cores_per_chip, snake)
    for order in (np.arange(pins.cores), reverse_cuthill_mckee(among_cores, symmetric_mode=True)):
        used = np.arange(mesh.cores_per_chip) < _shares(among_cores, order, pins)[:, np.newaxis]
        yield (slots := pins.fill(order, np.append(path[used], path[~used])))
        if pins.chip.max() != FREE:
            yield pins.gathered(slots)


def _shares(flows: Any, order: Array, pins: Pins) -> Array:
    """How many cores of an order each chip takes, so that the least traffic crosses between them."""
    room = pins.mesh.cores_per_chip
    spare = pins.chips * room - pins.cores
    if spare >= room:
        return np.full(pins.chips, room)
    rank, pairs = np.argsort(order), flows.tocoo()
    opens = np.where(rank[pairs.row] < rank[pairs.col], pairs.data, -pairs.data)
    crossing = np.cumsum(np.bincount(rank[pairs.row], opens, pins.cores))  # the gap after each core
    # For each boundary and each number of slots left empty before it: the least traffic so far.
    lowest = [np.zeros(spare + 1)]
    for chip in range(1, pins.chips):
        lowest.append(np.minimum.accumulate(lowest[-1]) + crossing[chip * room - 1 - np.arange(spare + 1)])
    empty = [spare]
    for totals in lowest[:0:-1]:
        empty.append(int(totals[: empty[-1] + 1].argmin()))
    return np.asarray(room - np.diff([0, *empty[::-1]]))
