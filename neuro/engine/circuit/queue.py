"""The spikes under way in a projection with delays: a wheel with one list for each coming tick.

A spike costs one entry for each of its source's axons, and a tick in which nothing is due costs nothing.
Lists keep their order, so sums are always taken in the same one. A list is a chain of pages, so it is read
without waiting for a link at each entry. `heads` has each list's first page, and `tails` its next free entry.
"""

from typing import Any

import numpy as np

from neuro.engine.circuit.addresses import indices, kernel, longs, reals, shorts, subroutine
from neuro.network.arrays import Array

PAGE = 32  # entries. Page 0 is never used, so 0 means none.


def wheel(longest_delay: int, entries: int, has_payloads: bool) -> dict[str, Any]:
    """The fields of a `WIRE` for an empty queue that can hold so many entries."""
    slots = 1 << longest_delay.bit_length()
    pages = 1 + entries // PAGE + min(slots, entries)
    return {
        "slots": slots,
        "heads": np.zeros(slots, np.int64),
        "tails": np.zeros(slots, np.int64),
        "links": np.empty(pages, np.int64),
        "queued": np.empty(pages * PAGE, np.int32),
        "queued_payloads": np.empty(pages * PAGE) if has_payloads else None,
    }


@subroutine
def send(wire: Any, first: int, end: int, tick: int, payload: float) -> None:
    """Queue a spike on each of the axons from `first` to `end`."""
    learned, fixed, last_slot = wire.learned_delays, shorts(wire.delays), wire.slots - 1
    tails, queued, payloads = longs(wire.tails), indices(wire.queued), wire.queued_payloads
    for axon in range(first, end):
        delay = np.int64(np.rint(reals(learned)[axon])) if learned else np.int64(fixed[axon])
        entry = _next_entry(wire, tails, (tick + delay) & last_slot)
        queued[entry] = axon
        if payloads:
            reals(payloads)[entry] = payload
    wire.waiting += end - first


@subroutine
def _next_entry(wire: Any, tails: Any, slot: int) -> Any:
    """Lengthen a slot's list by one entry, and return that."""
    entry = tails[slot]
    if entry % PAGE == 0:
        links, page = longs(wire.links), wire.free
        if page:
            wire.free = links[page]
        else:
            page = wire.used = wire.used + 1
        if entry:
            links[entry // PAGE - 1] = page
        else:
            longs(wire.heads)[slot] = page
        entry = page * PAGE
    tails[slot] = entry + 1
    return entry


@subroutine
def pop(wire: Any, tick: int, count: Any) -> Any:
    """Move the spikes due in a tick to the arrivals, after the first `count`. Return their new count.

    The arrivals need room for a `PAGE` more.
    """
    links, slot = longs(wire.links), tick & (wire.slots - 1)
    page, tail = longs(wire.heads)[slot], longs(wire.tails)[slot]
    arrived, arrived_payloads = indices(wire.arrived), reals(wire.arrived_payloads)
    queued, payloads = indices(wire.queued), wire.queued_payloads
    while page:
        first, is_last = page * PAGE, page == (tail - 1) // PAGE
        length = tail - first if is_last else PAGE
        for place in range(PAGE):  # all of it, since the end of a shorter loop could not be predicted
            arrived[count + place] = queued[first + place]
        for place in range(PAGE):
            arrived_payloads[count + place] = reals(payloads)[first + place] if payloads else 1.0
        count += length
        wire.waiting -= length
        following = 0 if is_last else links[page]
        links[page], wire.free, page = wire.free, page, following
    longs(wire.heads)[slot] = longs(wire.tails)[slot] = 0
    return count


@kernel
def fill(wires: Array, index: int, due: Array, axons: Array, payloads: Array) -> None:
    wire = wires[index]
    for spike in range(len(due)):
        entry = _next_entry(wire, longs(wire.tails), due[spike] & (wire.slots - 1))
        indices(wire.queued)[entry] = axons[spike]
        if wire.queued_payloads:
            reals(wire.queued_payloads)[entry] = payloads[spike]
    wire.waiting += len(due)


@kernel
def drain(wires: Array, index: int, tick: int, due: Array) -> None:
    """Move all spikes to the arrivals, and say when each is due."""
    count = np.int64(0)
    while wires[index].waiting:
        first, count = count, pop(wires[index], tick, count)
        for spike in range(first, count):
            due[spike] = tick
        tick += 1
