"""How long a chip's ticks last."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from neuro.cost import draws
from neuro.cost.devices import Chip
from neuro.cost.events import LINKS, TIMED, WHOLE_DEVICE, Unit
from neuro.cost.mesh import Mesh
from neuro.cost.traffic import Totals
from neuro.cost.usage import Peaks, Usage
from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Register, Writer, emitted
from neuro.network.arrays import Array

_CASES_AT_ONCE = 32


class Timing:
    """A global barrier: a tick lasts as long as the busiest unit of any core or link, and then all wait.

    Attributes:
        ns: The nominal time of each kind of job that takes time on this chip's cores.
        units: The kinds of job that each unit of a core does.
    """

    def __init__(self, chip: Chip) -> None:
        self._chip, self._times = chip, chip.time
        given = {name: getattr(chip.time, kind.time_key) for name, kind in TIMED.items()}
        self._ns = {name: ns.value for name, ns in given.items() if ns}
        by_unit = {unit: tuple(name for name in self._ns if TIMED[name].unit is unit) for unit in Unit}
        self._units = [kinds for kinds in by_unit.values() if kinds]
        self.ns = {name: ns for name, ns in self._ns.items() if name not in LINKS}
        self.units = {unit: kinds for unit, kinds in by_unit.items() if self.ns.keys() & kinds}

    def busy_ns(self, loads: Mapping[str, Array]) -> Array:
        """The nominal time that one unit takes for its loads, which are given by kind of job."""
        return np.asarray(sum(load * self.ns[kind] for kind, load in loads.items()))

    def busiest(self, loads: Mapping[str, Array]) -> Peaks:
        """The loads of one unit, at the place along their last axis where it takes longest."""
        if len(loads) == 1:
            return {kind: load.max(axis=-1) for kind, load in loads.items()}
        where = self.busy_ns(loads).argmax(axis=-1)[..., np.newaxis]
        return {kind: np.take_along_axis(load, where, -1)[..., 0] for kind, load in loads.items()}

    def events(self, usage: Usage) -> Totals:
        """The events that keep the cores in step: every core takes part in every tick's barrier."""
        return {(WHOLE_DEVICE, "barrier"): usage.layout.cores * usage.ticks}

    def barrier(self, chips: int) -> dict[str, int]:
        """The keys whose times make up the barrier of so many chips, and how often each counts."""
        if chips == 1:
            return {"barrier_ns": 1}
        corner_to_corner = sum(Mesh.of(self._chip).arranged(chips)) - 1
        further = {"barrier_per_chip_ns": corner_to_corner - 2} if self._times.barrier_per_chip_ns else {}
        return {"multi_chip_barrier_ns": 1} | further

    def barriers(self, usage: Usage) -> Array:
        """How much of that barrier follows each tick."""
        return np.ones(usage.ticks)

    def shortest(self, usage: Usage) -> dict[str, str]:
        """The keys of the times that no tick is shorter than, by the name of what a tick then waits for."""
        return {"clock": "clock_ns"} if self._times.clock_ns else {}

    def seconds(self, usage: Usage, cases: draws.Cases) -> Array:
        """The time of all a run's ticks, in each case."""
        barrier = np.sum([n * cases[f"time.{key}"] for key, n in self.barrier(usage.layout.chips).items()], 0)
        barriers, loads = self.barriers(usage), [usage.peaks[kind] for kind in self._ns]
        times = [cases[f"time.{TIMED[kind].time_key}"] for kind in self._ns]
        sizes = [len(unit) for unit in self._units]
        for key in self.shortest(usage).values():  # one more unit, which is busy for what the barrier leaves
            loads, times = [*loads, np.ones(usage.ticks), barriers], [*times, cases[f"time.{key}"], -barrier]
            sizes.append(2)
        busy = _sum_of_slowest(np.array(loads, float), np.array(times, float), np.cumsum([0, *sizes]))
        return np.asarray((busy + barriers.sum() * barrier) * 1e-9 * cases["model_error.time"])

    def by_constant(self, usage: Usage) -> dict[str, Array]:
        """The seconds with each time alone at its two ends."""
        keys, cases = draws.one_at_a_time(self._chip)
        ends = self.seconds(usage, cases)[1:].reshape(-1, 2)
        return {key: pair for key, pair in zip(keys, ends, strict=True) if "time" in key.split(".")}

    def by_limit(self, usage: Usage) -> dict[str, float]:
        """The nominal seconds, by what each tick waited for."""
        waits: dict[str, float] = {}
        for limit, seconds in self._waits(usage):
            waits[limit] = waits.get(limit, 0) + float(seconds.sum())
        return waits

    def timeline(self, usage: Usage) -> dict[str, Array]:
        """The nominal seconds from a sample's start until each layer starts and ends, summed over samples."""
        if not usage.spans:
            return {}
        elapsed = np.append(0, np.cumsum(sum(seconds for _, seconds in self._waits(usage))))
        began = elapsed[np.min([ticks[0] for ticks in usage.spans.values()], axis=0)]
        return {layer: (elapsed[ticks] - began).sum(axis=1) for layer, ticks in usage.spans.items()}

    def _waits(self, usage: Usage) -> Iterator[tuple[str, Array]]:
        """Yield each thing that ticks wait for, with the nominal seconds that each tick does."""
        peaks, parts = usage.peaks, self.barrier(usage.layout.chips)
        scale = 1e-9 * self._chip.model_error.time.value
        barrier = self.barriers(usage) * sum(n * getattr(self._times, key).value for key, n in parts.items())
        busy = np.array([sum(peaks[kind] * self._ns[kind] for kind in unit) for unit in self._units])
        slowest, length = busy.argmax(axis=0), busy.max(axis=0) + barrier
        for index, unit in enumerate(self._units):
            yield from ((kind, scale * self._ns[kind] * peaks[kind] * (slowest == index)) for kind in unit)
        yield "barrier", scale * barrier
        for limit, key in self.shortest(usage).items():
            longer = np.maximum(getattr(self._times, key).value, length)
            yield limit, scale * (longer - length)
            length = longer


class Handshakes(Timing):
    """No core waits for the whole machine, but only for those that send to it.

    Where the schedule knows how far a tick's messages go, the tick waits for that part of a barrier's round
    trip. Elsewhere a core tells its partners that it is done, and works on while that word travels, so a tick
    lasts at least the round trip of one or two chips. Cores are not taken to run ahead of each other.
    """

    def barriers(self, usage: Usage) -> Array:
        return np.zeros(usage.ticks) if usage.travel is None else usage.travel

    def shortest(self, usage: Usage) -> dict[str, str]:
        round_trip = "barrier_ns" if usage.layout.chips == 1 else "multi_chip_barrier_ns"
        return ({"barrier": round_trip} if usage.travel is None else {}) | super().shortest(usage)


def _sum_of_slowest(loads: Array, times: Array, starts: Array) -> Array:
    """Sum the slowest unit's time over the ticks, in each case.

    `loads` is `[kinds, ticks]` and `times` is `[kinds, cases]`. A unit's kinds start at `starts`.

    Why it is fast: a unit is passed over in a tick where another is slower in every case, and a tick that
    has one unit left only adds to that unit's loads.
    """
    total, summed = np.zeros(times.shape[1]), np.zeros(len(loads))
    extremes, longest = np.array([times.min(axis=1), times.max(axis=1)]), np.empty(len(starts) - 1)
    _add_slowest(loads, times, extremes, starts, longest, summed, total)
    for load, of_kind in zip(summed, times, strict=True):
        total += load * of_kind
    return total


@emitted
def _add_slowest(
    code: Writer,
    loads: ArrayRef,
    times: ArrayRef,
    extremes: ArrayRef,
    starts: ArrayRef,
    longest: ArrayRef,
    summed: ArrayRef,
    total: ArrayRef,
) -> None:
    """Add each tick to the `total` of each case, or to the `summed` loads if one unit is slowest in all."""
    units = longest.shape[0]

    def busy(
        unit: Register, tick: Register, time_of: Callable[[Register], Register], lanes: int = 1
    ) -> Register:
        time = Local(code.number(0.0, lanes=lanes))
        for kind in code.range(starts[unit], starts[unit + 1]):
            time.value += loads.at(kind)[tick] * time_of(kind)
        return time.value

    def slowest(tick: Register, cases: LaneSpan, leader: Register, certain: Register) -> Register:
        time = Local(code.number(0.0, lanes=cases.lanes))
        for unit in code.range(0, units):
            with code.when(unit.equals(leader) | (longest[unit] > certain)):
                of_unit = busy(unit, tick, lambda kind: times.at(kind)[cases], cases.lanes)
                time.value = of_unit.at_least(time.value)
        return time.value

    for tick in code.range(0, loads.shape[1]):
        certain, leader, rivals = (Local(code.number(start)) for start in (-1.0, 0, 0))
        for unit in code.range(0, units):
            shortest, longest[unit] = (busy(unit, tick, extremes.at(end).__getitem__) for end in (0, 1))
            with code.when(shortest > certain.value):
                certain.value, leader.value = shortest, unit
        for unit in code.range(0, units):
            rivals.value += unit.differs(leader.value) & (longest[unit] > certain.value)
        with code.when(rivals.value.equals(0)):
            for kind in code.range(starts[leader.value], starts[leader.value + 1]):
                summed[kind] += loads.at(kind)[tick]
        with code.when(rivals.value > 0):
            for cases in code.spans(0, total.shape[0], _CASES_AT_ONCE):
                total[cases] += slowest(tick, cases, leader.value, certain.value)
