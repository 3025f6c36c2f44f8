"""Prices a run on a chip."""

import numpy as np

from neuro.cost.devices import Chip
from neuro.cost.ledger import WHOLE_DEVICE, Ledger
from neuro.cost.mapping import Mapping
from neuro.cost.peaks import RESOURCES
from neuro.cost.usage import Usage, measure
from neuro.engine.run import Run
from neuro.network.arrays import Array

# These have rows of their own in a ledger, at the cost of any other message.
PRICED_AS = {"partial_sum": "message", "reduction": "message"}


def estimate(run: Run, chip: Chip, threads: int) -> Ledger:
    return price(measure(Mapping.of(run.network, chip), run.levels, run.lengths, threads), chip)


def price(usage: Usage, chip: Chip) -> Ledger:
    """Count times unit cost. An event that an all-in constant covers keeps its count and costs nothing."""
    mapping, seconds = usage.mapping, _seconds(usage, chip)
    joules = {event: energy.span * 1e-12 for event, energy in chip.energy.priced().items()}
    counts: dict[tuple[str, str], float] = dict(usage.counts)
    energies = {
        (layer, event): count * joules.get(PRICED_AS.get(event, event), np.zeros(3))
        for (layer, event), count in counts.items()
    }
    counts[WHOLE_DEVICE, "static"] = mapping.chips * float(seconds[1])  # in chip-seconds
    energies[WHOLE_DEVICE, "static"] = mapping.chips * seconds * chip.energy.static_mw.span * 1e-3
    saturated = price(usage.saturated, chip) if usage.saturated else None
    return Ledger(
        chip.name,
        usage.samples,
        counts,
        energies,
        seconds,
        cores=mapping.cores,
        chips=mapping.chips,
        saturated=saturated,
    )


def _seconds(usage: Usage, chip: Chip) -> Array:
    """A tick lasts as long as its busiest core or link, plus the barrier."""
    unit_times = np.array([getattr(chip.time, f"{resource}_ns").span for resource in RESOURCES])
    busy = [(usage.peaks * times[:, np.newaxis]).max(axis=0).sum() for times in unit_times.T]
    barrier = chip.time.barrier_ns if usage.mapping.chips == 1 else chip.time.multi_chip_barrier_ns
    return np.asarray((busy + usage.peaks.shape[1] * barrier.span) * 1e-9)
