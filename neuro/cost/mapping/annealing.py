"""Shortens a placement's routes by swapping cores at random.

Why it is fast: a core is only tried next to itself or a partner, and only its own flows are measured again.
"""

from typing import Any, NamedTuple

import numpy as np

from neuro.engine.emitter import ArrayRef, Local, Register, Writer, emitted
from neuro.network.arrays import Array

FREE = -1
_FACTOR, _MODULUS = 48271, 2**31 - 1  # of the "minimal standard" generator of random numbers


class Partners(NamedTuple):
    """The `traffic` between each core and its `partners`, which lie between two `starts`."""

    starts: Any
    partners: Any
    traffic: Any


class Slots(NamedTuple):
    """Each slot's place, such that the cost of any route is its length, and its router's column and row.

    Attributes:
        on_router: The slots of `[column + 1, row + 1]`, with a border of `FREE`.
    """

    x: Any
    y: Any
    columns: Any
    rows: Any
    on_router: Any
    per_chip: Any


def total_length(graph: Partners, x: Array, y: Array) -> float:
    """The distance that all traffic goes, both ways, where the cores are at these places."""
    _total_length(*graph, x, y, total := np.zeros(1))
    return float(total[0])


def annealed(
    graph: Partners, slots: Slots, pinned_slots: Array, pinned_chips: Array, heats: Array, start: Array
) -> Array:
    """Each core's slot after a sweep at each heat, which is the worst move that may be taken."""
    placed, holders = start.copy(), np.full(len(slots.x), FREE)
    holders[start[:-1]] = np.arange(len(start) - 1)
    _anneal(
        pinned_slots, pinned_chips, heats, placed, holders, slots.x[start], slots.y[start], *graph, *slots
    )
    return placed


def _length(graph: Partners, core: Register, x: ArrayRef, y: ArrayRef) -> Register:
    """The distance that all a core's traffic goes."""
    total = Local(core.code.number(0.0))
    for flow in core.code.range(graph.starts[core], graph.starts[core + 1]):
        partner = graph.partners[flow]
        total.value += graph.traffic[flow] * (abs(x[core] - x[partner]) + abs(y[core] - y[partner]))
    return total.value


@emitted
def _total_length(
    code: Writer,
    starts: ArrayRef,
    partners: ArrayRef,
    traffic: ArrayRef,
    x: ArrayRef,
    y: ArrayRef,
    total: ArrayRef,
) -> None:
    for core in code.range(0, x.shape[0]):
        total[0] += _length(Partners(starts, partners, traffic), core, x, y)


@emitted
def _anneal(
    code: Writer,
    pinned_slots: ArrayRef,
    pinned_chips: ArrayRef,
    heats: ArrayRef,
    placed: ArrayRef,
    holders: ArrayRef,
    x: ArrayRef,
    y: ArrayRef,
    *rest: Any,
) -> None:
    graph, slots, state = Partners(*rest[:3]), Slots(*rest[3:]), Local(code.number(1))

    def drawn() -> Register:
        state.value = state.value * _FACTOR % _MODULUS
        return state.value

    def candidate(core: Register) -> Register:
        """A slot on or beside the router of the core or of one of its partners."""
        draw, ways, first = drawn(), slots.on_router.shape[2] * 9, graph.starts[core]
        flows, step, near = graph.starts[core + 1] - first, draw % ways, Local(placed[core])
        with code.when((pick := draw // ways % (flows * 2 + 1)) < flows):
            near.value = placed[graph.partners[first + pick]]
        router = slots.on_router.at(
            slots.columns[near.value] + step % 3, slots.rows[near.value] + step // 3 % 3
        )
        found: Register = router[step // 9]
        return found

    def moved(core: Register, slot: Register) -> Register:
        """Move a core, and return how much longer its traffic has become."""
        before = _length(graph, core, x, y)
        x[core], y[core] = slots.x[slot], slots.y[slot]
        return _length(graph, core, x, y) - before

    def try_swap(core: Register, new: Register, heat: Register) -> None:
        old, other = placed[core], holders[new]
        mate, leaves = (
            other.equals(FREE).choose(core, other),
            (old // slots.per_chip).differs(new // slots.per_chip),
        )
        slot_is_pinned, chip_is_pinned = (
            pins[core].at_least(pins[mate]) > FREE for pins in (pinned_slots, pinned_chips)
        )
        is_elsewhere = slots.x[new].differs(x[core]) | slots.y[new].differs(y[core])
        with code.when(is_elsewhere & ~slot_is_pinned & ~(leaves & chip_is_pinned)):
            change = Local(moved(core, new))
            with code.when(other.differs(FREE)):
                change.value += moved(other, old)
            swaps = change.value < heat * drawn() / _MODULUS
            for each, holder, slot in (
                (mate, other, swaps.choose(old, new)),
                (core, core, swaps.choose(new, old)),
            ):
                placed[each], holders[slot], x[each], y[each] = slot, holder, slots.x[slot], slots.y[slot]

    for sweep in code.range(0, heats.shape[0]):
        for core in code.range(0, placed.shape[0] - 1):
            with code.when((new := candidate(core)).differs(FREE)):
                try_swap(core, new, heats[sweep])
