"""The `parts` section: what the further networks of an experiment's function cost."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from neuro.cost import estimate, gpu
from neuro.cost.devices import Chip, Gpu
from neuro.engine.threads import thread_count
from neuro.errors import InputError
from neuro.experiment.pricing.costs import costs_of, entries_of, updates_j
from neuro.experiment.pricing.devices import Devices
from neuro.result.costs import Costs
from neuro.result.parts import PartCosts, PartResult

Runs = Sequence[tuple[Any, int]]  # of one network, each with the samples that it stands for


def priced_parts(parts: Mapping[str, Runs], devices: Devices) -> dict[str, PartResult]:
    """Price each part on every chip, with the default mapping, and a converted one on every modelled GPU."""
    results = {}
    for title, runs in parts.items():
        if not (samples := sum(count for _, count in runs)):
            raise InputError(
                f"Every run of the part {title!r} was priced with samples=0. Count at least one."
            )
        has_source = bool(runs[0][0].activity.tokens)
        results[title] = PartResult(
            samples=samples,
            hardware=devices.on_chips(partial(_on_chip, runs)),
            baselines=devices.on_gpus(partial(_on_gpu, runs)) if has_source else {},
        )
    return results


def _on_chip(runs: Runs, chip: Chip) -> PartCosts:
    ledgers = (estimate.on_chip(run, chip, thread_count(None)).standing_for(count) for run, count in runs)
    ledger = sum(ledgers, next(ledgers))
    return PartCosts(
        **costs_of(ledger),
        updates_j=updates_j(ledger),
        cores=ledger.cores,
        chips=ledger.chips,
        ledger=entries_of(ledger),
    )


def _on_gpu(runs: Runs, description: Gpu) -> Costs:
    pricer, lengths = gpu.pricer(description), np.concatenate([run.lengths for run, _ in runs])
    return Costs(**costs_of(pricer.estimate(pricer.workload(runs[0][0].network), lengths)))
