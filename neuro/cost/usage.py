"""What a run uses of a chip: events by layer, and the busiest core and link in every tick.

Usage holds no unit costs, so any set of them prices it at once.
"""

from collections import Counter
from dataclasses import dataclass

from neuro.cost.events import LayerEvents
from neuro.cost.layout import Layout
from neuro.cost.ledger import WHOLE_DEVICE
from neuro.cost.mapping import Mapping
from neuro.cost.peaks import busiest
from neuro.engine.threads import parallel_map
from neuro.network.arrays import Array
from neuro.network.parts import Signal
from neuro.network.timetable import Timetable


@dataclass(frozen=True, eq=False)
class Usage:
    """Totals over samples.

    Attributes:
        counts: For each layer and kind of event.
        peaks: `[resources, ticks]`: the load on the busiest core or link, with the samples' ticks
            one after another.
        saturated: The same samples, each in an unbroken stream of its like. Its ticks are those
            between one sample and the next.
    """

    mapping: Layout
    samples: int
    counts: dict[tuple[str, str], int]
    peaks: Array
    saturated: "Usage | None" = None


def measure(mapping: Mapping, levels: dict[Signal, Array], lengths: Array, threads: int) -> Usage:
    timetable = Timetable(mapping.network, lengths)
    with parallel_map(threads) as spread:
        layers = list(
            spread(lambda p: LayerEvents(mapping, p, timetable, levels), mapping.network.populations)
        )
        alone, streamed = busiest(layers, timetable, spread)

    def usage(slots: Array, peaks: Array, saturated: Usage | None = None) -> Usage:
        counts = _counts(mapping, layers, lengths, slots * timetable.period)
        return Usage(mapping, len(lengths), counts, peaks, saturated)

    return usage(timetable.slots, alone, usage(timetable.interval(), streamed))


def _counts(
    mapping: Mapping, layers: list[LayerEvents], lengths: Array, ticks: Array
) -> dict[tuple[str, str], int]:
    arrived = {projection: spikes for layer in layers for projection, spikes in layer.spikes.items()}
    counts: dict[tuple[str, str], int] = {}
    for layer in layers:
        name = layer.population.name
        own = layer.counts + Counter(
            spike=sum(arrived[projection] for projection in mapping.network.spiking(name)),
            idle_neuron=int(layer.population.in_use(lengths) @ ticks) - layer.counts["neuron_update"],
        )
        counts |= {(name, event): count for event, count in own.items()}
    return counts | {(WHOLE_DEVICE, "barrier"): mapping.cores * int(ticks.sum())}
