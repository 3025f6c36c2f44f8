"""Prices a run on a chip."""

import numpy as np

from neuro.cost.circuit import usage as circuit_usage
from neuro.cost.circuit.mapping import CircuitMapping
from neuro.cost.devices import Chip
from neuro.cost.layout import Layout
from neuro.cost.ledger import WHOLE_DEVICE, Ledger
from neuro.cost.mapping import Mapping
from neuro.cost.peaks import RESOURCES
from neuro.cost.usage import Usage, measure
from neuro.engine.run import PipelineRun
from neuro.engine.ticks.result import CircuitRun
from neuro.network.arrays import Array
from neuro.network.circuit.circuit import Circuit
from neuro.network.pipeline import Pipeline

# These have rows of their own in a ledger, at the cost of any other message.
PRICED_AS = {"partial_sum": "message", "reduction": "message"}


def layout(network: Pipeline | Circuit, chip: Chip) -> Layout:
    """This is where a chip refuses a network."""
    return Mapping.of(network, chip) if isinstance(network, Pipeline) else CircuitMapping.of(network, chip)


def estimate(run: PipelineRun | CircuitRun, chip: Chip, threads: int) -> Ledger:
    if isinstance(run, CircuitRun):
        return price(circuit_usage.measure(CircuitMapping.of(run.network, chip), run), chip)
    return price(measure(Mapping.of(run.network, chip), run.levels, run.lengths, threads), chip)


def price(usage: Usage, chip: Chip) -> Ledger:
    """Count times unit cost. An event that an all-in constant covers keeps its count and costs nothing."""
    mapping, by_limit = usage.mapping, _seconds(usage, chip)
    seconds = np.sum(list(by_limit.values()), axis=0)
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
        setup=(chip, mapping.identity),
        seconds_by_limit={name: float(span[1]) for name, span in by_limit.items()},
        cores=mapping.cores,
        chips=mapping.chips,
        saturated=saturated,
    )


def _seconds(usage: Usage, chip: Chip) -> dict[str, Array]:
    """A tick lasts as long as its busiest core or link, plus the barrier. Its time goes to that resource."""
    unit_ns = np.array([getattr(chip.time, f"{resource}_ns").span for resource in RESOURCES])
    waited = []
    for case in unit_ns.T:
        busy = usage.peaks * case[:, np.newaxis]
        waited.append(np.bincount(busy.argmax(axis=0), busy.max(axis=0), len(RESOURCES)))
    barrier = chip.time.barrier_ns if usage.mapping.chips == 1 else chip.time.multi_chip_barrier_ns
    nanoseconds = [*np.transpose(waited), usage.peaks.shape[1] * barrier.span]
    return {name: span * 1e-9 for name, span in zip((*RESOURCES, "barrier"), nanoseconds, strict=True)}
