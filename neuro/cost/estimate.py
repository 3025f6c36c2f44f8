"""Prices a run on a chip, or its source model on a baseline."""

from dataclasses import replace

import numpy as np

from neuro.cost import draws, gpu
from neuro.cost.chip.model import ChipModel
from neuro.cost.chip.power import joules
from neuro.cost.counting.activations import Activations
from neuro.cost.devices import Chip
from neuro.cost.devices.design.derivation import arithmetic_pj
from neuro.cost.devices.design.schema import ChipDesign
from neuro.cost.devices.gpus import Baseline
from neuro.cost.ledger import Ledger
from neuro.cost.mapping import mapper
from neuro.cost.mapping.mapper import AnyRun
from neuro.cost.mapping.options import MappingOptions
from neuro.cost.sketch.run import Sketch
from neuro.engine.run import PipelineRun
from neuro.engine.threads import thread_count
from neuro.errors import InputError
from neuro.memory import refusing_exhaustion


def on_device(
    run: AnyRun,
    device: Chip | Baseline,
    *,
    batch: int | None,
    runtime: str | None,
    precision: str | None,
    mapping: object,
    guide: AnyRun | None,
    threads: int | None,
) -> Ledger:
    """Price a run with the arguments of `neuro.estimate`, and refuse those of the other kind of device."""
    if isinstance(device, Chip):
        if (batch, runtime, precision) != (None, None, None):
            raise InputError(
                f"batch, runtime and precision are for GPUs, and {device.name} is a chip. Leave them out."
            )
        if guide is not None and isinstance(run, Sketch) != isinstance(guide, Sketch):
            raise InputError("Only a sketch can guide a sketch, and only a run a run. Leave guide out.")
        return on_chip(run, device, thread_count(threads), MappingOptions.of(mapping), guide)
    if not isinstance(run, PipelineRun):
        raise InputError(
            f"{device.name} is a GPU, which is priced on a network's non-spiking source. "
            "This network has none. Choose a chip."
        )
    if mapping is not None or guide is not None:
        raise InputError(f"mapping and guide are for chips, and {device.name} is none. Leave them out.")
    pricer, batch = gpu.pricer(device), 1 if batch is None else batch
    if not isinstance(run, Sketch):
        return pricer.estimate(pricer.workload(run.network), run.lengths, batch, runtime, precision)
    work = pricer.workload(run.answering)
    work = work.decoding() if run.phase == "decode" else work
    return pricer.estimate(work, run.lengths, batch, runtime, precision).of_sketch()


@refusing_exhaustion("Pricing the run", "Use a smaller network, or a shorter run.")
def on_chip(
    run: AnyRun, chip: Chip, threads: int, options: MappingOptions | None = None, guide: AnyRun | None = None
) -> Ledger:
    """Map, count and price a run.

    If the options need a guide and there is none, the run guides itself. Its ledger then adds only to those
    with the same placement.
    """
    options, model, form = options or MappingOptions(), ChipModel(chip), mapper.of(run.network)
    guides_itself = options.needs_guide and guide is None
    layout = form.layout(chip, options, run if guides_itself else guide)
    if isinstance(run, Sketch):
        return _sketch_on_chip(run, layout, model, threads)
    ledger = form.price(layout, run, model, threads)
    return _only_with(ledger, ledger.placement) if guides_itself else ledger


def _sketch_on_chip(sketch: Sketch, layout: mapper.AnyLayout, model: ChipModel, threads: int) -> Ledger:
    """Price one sample of each length, since all those of a length are expected to cost the same."""
    chooses_token, ledgers = sketch.phase != "pass" and model.chip.next_token == "chip", []
    for length, samples in zip(*np.unique_counts(sketch.lengths), strict=True):
        work = replace(sketch.work(np.array([length])), chooses_token=chooses_token)
        ledgers.append(model.price(mapper.usage_of(work, layout, model, threads)).times(int(samples)))
    return sum(ledgers[1:], ledgers[0]).of_sketch()


def _only_with(ledger: Ledger, placement: dict[str, list[int]]) -> Ledger:
    in_stream = ledger.saturated and _only_with(ledger.saturated, placement)
    return replace(ledger, setup=(ledger.setup, placement), saturated=in_stream)


def phase_on_chip(work: Activations, layout: mapper.AnyLayout, chip: Chip, threads: int) -> Ledger:
    """Price a prompt's prefill or some decoding steps, on the cores that the whole network has."""
    model, work = ChipModel(chip), replace(work, chooses_token=chip.next_token == "chip")
    return model.price(mapper.usage_of(work, layout, model, threads))


def reprice(ledger: Ledger, chip: Chip, cases: draws.Cases | None = None) -> Ledger:
    """Bill a chip's ledger at the unit energies of another of the same `shape`. By default they are drawn."""
    cases = cases or draws.drawn(chip)
    return replace(
        ledger,
        device=chip.name,
        joules=joules(ledger.counts, ledger.powered, ledger.on_chip.weight_bits, cases),
        details=replace(ledger.on_chip, area_mm2=ledger.chips * chip.area_mm2.value),
        saturated=ledger.saturated and reprice(ledger.saturated, chip, cases),
    )


def arithmetic_floor_j(ledger: Ledger, design: ChipDesign) -> float:
    """The joules of a sample's additions and multiplications, with no memory, wire, control or leakage."""
    kinds, places, numbers = ledger.counts.by_kind
    unit_pj = arithmetic_pj(design)
    return (
        float(np.bincount(places, numbers) @ [unit_pj.get(kind, 0) for kind in kinds])
        * 1e-12
        / ledger.samples
    )
