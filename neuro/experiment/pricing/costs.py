"""The one way from ledgers to the costs and the comparisons that a result holds."""

from collections.abc import Iterable, Mapping
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from neuro.cost import draws, estimate, gpu, rates
from neuro.cost.devices import Chip, Device
from neuro.cost.ledger import Ledger
from neuro.engine.circuit.result import CircuitRun
from neuro.network.arrays import Array
from neuro.network.pipeline.source import Product
from neuro.network.pipeline.tokens import TokenAxis
from neuro.result.costs import ChipAgainstBaseline, LedgerEntry, RateCosts

Fields = dict[str, Any]  # some of a record's fields, which that record validates

_ENTRIES = TypeAdapter(list[LedgerEntry])


class CostDraws(NamedTuple):
    """The three costs that devices are compared by, each as its nominal value followed by its draws."""

    energy: Array
    latency: Array
    saturated_energy: Array

    @classmethod
    def of(cls, alone: Ledger, at_full_load: Ledger) -> "CostDraws":
        return cls(alone.energy_cases, alone.latency_cases, at_full_load.energy_cases)

    def against(self, other: "CostDraws", sides: tuple[str, str] = ("chip", "gpu")) -> Fields:
        """Compare each cost with another device's, draw by draw."""
        pairs = zip(self._fields, self, other, strict=True)
        return {name: draws.contest(a, b, sides) for name, a, b in pairs}


def compare(chips: Mapping[str, CostDraws], gpus: Mapping[str, CostDraws]) -> list[ChipAgainstBaseline]:
    """Compare every chip with every baseline."""
    return [
        ChipAgainstBaseline(hardware=chip_name, baseline=gpu_name, **ours.against(theirs))
        for chip_name, ours in chips.items()
        for gpu_name, theirs in gpus.items()
    ]


def per_tick(runs: Iterable[CircuitRun], description: Chip) -> Ledger:
    """Price the runs of a circuit that takes one sample in each tick."""
    first, *later = (estimate.on_chip(run, description, threads=1).standing_for(run.steps) for run in runs)
    return sum(later, first)


def vector_products(names: Iterable[str], inputs: int, outputs: int) -> tuple[gpu.Workload, Array]:
    """Return a GPU's work and its one sample's length, for products of a vector with a matrix."""
    products = [Product(name, "linear", inputs, outputs, TokenAxis(takes="first")) for name in names]
    return gpu.Workload(products), np.ones(1, np.int64)


def costs_of(ledger: Ledger) -> Fields:
    """Return a ledger's energy and latency, as the fields of `Costs`."""
    return costs_from(ledger.energy_cases, ledger.latency_cases)


def costs_from(energy: Array, latency: Array) -> Fields:
    """Summarise drawn costs. An energy that was not measured is NaN in a ledger, and null in a result."""
    is_known = not isnan(energy[0])
    return {
        "energy_j": float(energy[0]) if is_known else None,
        "energy_range_j": draws.interval(energy) if is_known else None,
        "latency_s": float(latency[0]),
        "latency_range_s": draws.interval(latency),
    }


def updates_j(ledger: Ledger) -> float:
    """Return the energy that a chip's ledger has for learning."""
    return sum(row.energy_j for row in ledger.rows if row.event in ("weight_update", "trace_update"))


def entries_of(ledger: Ledger) -> list[LedgerEntry]:
    return _ENTRIES.validate_python(ledger.rows, from_attributes=True)


def by_rate(points: Iterable[rates.OperatingPoint]) -> list[RateCosts]:
    return [RateCosts(rate_per_s=p.rate_per_s, **costs_from(p.energy_j, p.latency_s)) for p in points]


def described(device: Device) -> Fields:
    """Return what a result says of any device: its name, its description, its process and its constants."""
    return {
        "title": device.name,
        "description": device.description,
        "process_nm": device.process_nm.value if device.process_nm else None,
        "constants": device.constant_records(),
    }
