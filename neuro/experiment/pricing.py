"""An experiment's devices, and their ledgers as batches stream past."""

from pathlib import Path
from typing import Any, TypeVar

from neuro.cost import chip, control, devices, mapper, rates, sensitivity
from neuro.cost.devices import Chip
from neuro.cost.devices.gpus import BASELINE_TYPES, Baseline
from neuro.cost.layout import Layout
from neuro.cost.ledger import Ledger
from neuro.cost.load import Load
from neuro.cost.plan import Plan
from neuro.engine.run import PipelineRun
from neuro.engine.ticks.result import CircuitRun
from neuro.errors import InputError
from neuro.experiment import entries
from neuro.experiment.baselines import Baselines
from neuro.experiment.schema import Experiment
from neuro.network.circuit.circuit import Circuit
from neuro.network.pipeline import Pipeline

OUR_CHIP = "transformorphic"

D = TypeVar("D", bound=Chip | Baseline)
K = TypeVar("K")


class Pricing:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.chips = _load(experiment, "hardware", Chip)
        self.baselines = Baselines(_load(experiment, "baselines", *BASELINE_TYPES.values()))
        ours = devices.load(OUR_CHIP)
        assert isinstance(ours, Chip)
        self._ours = ours
        self._on_chips: dict[Chip, Ledger] = {}
        self._control: dict[str, Ledger] = {}
        self._plan = experiment.settings.mapping
        self.guide: mapper.AnyRun | None = None

    def require_fit(self, network: Pipeline | Circuit) -> None:
        """This is where a chip refuses a network."""
        self._plan.notes([population.name for population in network.populations], self._experiment.document)
        for index, description in enumerate(self.chips.values()):
            with self._experiment.document.blame("hardware", index):
                self.layout(network, description)

    def layout(self, network: Pipeline | Circuit, description: Chip) -> Layout:
        return mapper.layout(network, description, self._plan, self.guide)

    def assumes(self, network: Pipeline | Circuit, description: Chip) -> list[str]:
        """The features that a network needs, and that the chip is only assumed to have."""
        needed = mapper.features(network, description, self._plan)
        return [name for name in needed if getattr(description.supports, name).kind == "assumed"]

    def add_circuit(self, run: CircuitRun, samples: int) -> None:
        """It has no source model, so there is neither a GPU nor a control to price."""
        parts = mapper.outline(run.network)
        if self._plan.needs_guide and (not self.guide or mapper.outline(self.guide.network) != parts):
            self.guide = run
        self.require_fit(run.network)
        for target in set(self.chips.values()):
            self._add(target, run, threads=1, samples=samples)

    def add(self, run: PipelineRun, on_tiles: dict[Chip, PipelineRun], threads: int) -> None:
        """An analog chip is priced on its own run. The control and its twin have the default mapping."""
        ledgers = {
            target: self._add(target, on_tiles.get(target, run), threads)
            for target in set(self.chips.values())
        }
        shared = self._plan == Plan() and ledgers.get(self._ours)
        _accumulate(self._control, "spiking", shared or chip.estimate(run, self._ours, threads))
        _accumulate(self._control, "int8", control.estimate(run, self._ours, threads))
        self.baselines.add(run)

    def _add(self, target: Chip, run: mapper.AnyRun, threads: int, samples: int | None = None) -> Ledger:
        ledger = chip.estimate(run, target, threads, self._plan, self.guide)
        ledger = ledger if samples is None else ledger.standing_for(samples)
        _accumulate(self._on_chips, target, ledger)
        return ledger

    def loads(self) -> dict[str, Load]:
        ledgers = {name: self._on_chips[description] for name, description in self.chips.items()}
        return {name: ledger.load for name, ledger in ledgers.items() if ledger.load}

    def summary(self, network: Pipeline) -> dict[str, Any]:
        """The `hardware`, `baselines` and `control` sections of a result."""
        hardware, conversion = self.chip_summary(network), network.conversion
        if conversion and (conversion.weight_bits < 8 or conversion.prune):
            for name, description in self.chips.items():
                cores, uncompacted = control.fewest_cores(network, description)
                hardware[name]["compaction"] = {"cores": cores, "cores_at_8_bits": uncompacted}
        return {
            "hardware": hardware,
            "baselines": self.baselines.summary(),
            "control": {
                **entries.device(self._ours),
                "constants": self._ours.constant_records(),
                **{side: _chip_totals(ledger) for side, ledger in self._control.items()},
            },
        }

    def chip_summary(self, network: Pipeline | Circuit) -> dict[str, Any]:
        return {name: self._chip(description, network) for name, description in self.chips.items()}

    def _chip(self, description: Chip, network: Pipeline | Circuit) -> dict[str, Any]:
        ledger = self._on_chips[description]
        covered = {
            event: name for name, energy in description.energy.priced().items() for event in energy.covers
        }
        return {
            **entries.device(description),
            **_chip_totals(ledger),
            "built": description.built,
            "time_shares": {
                "alone": _time_shares(ledger),
                "saturated": _time_shares(ledger.saturated or ledger),
            },
            "bottleneck": {
                "alone": _bottleneck(ledger),
                "saturated": _bottleneck(ledger.saturated or ledger),
            },
            "sensitivity": {
                "energy": sensitivity.largest(sensitivity.chip_energy(ledger)),
                "latency": sensitivity.largest(sensitivity.chip_latency(ledger)),
            },
            "placement": ledger.placement,
            "area_mm2": ledger.chips * description.area_mm2.value,
            "assumes": self.assumes(network, description),
            "covered_by": covered
            | {row: covered[event] for row, event in chip.PRICED_AS.items() if event in covered},
            "ledger": [row._asdict() for row in ledger.rows],
            "rates": entries.curve(rates.on_chip(ledger, description)),
            "constants": description.constant_records(),
        }


def _accumulate(totals: dict[K, Ledger], key: K, ledger: Ledger) -> None:
    totals[key] = totals[key] + ledger if key in totals else ledger


def _load(experiment: Experiment, section: str, *kinds: type[D]) -> dict[str, D]:
    document, found = experiment.document, {}
    for index, name in enumerate(getattr(experiment.settings, section)):
        with document.blame(section, index):
            description = devices.load(name, document.base((section, index)))
            if not isinstance(description, kinds):
                other = "hardware" if section == "baselines" else "baselines"
                raise InputError(f"{name} is a {description.type}. List it under {other}.")
            if name in getattr(experiment.settings, section)[:index]:
                raise InputError(f"{name} is listed twice. Remove one.")
        stems = [Path(other).stem for other in getattr(experiment.settings, section)]
        found[name if stems.count(Path(name).stem) > 1 else Path(name).stem] = description
    # Figures tell devices apart by name, and a user's copy of a file often keeps the original's.
    titles = [description.name for description in found.values()]
    return {
        key: d.model_copy(update={"name": f"{d.name} ({key})"}) if titles.count(d.name) > 1 else d
        for key, d in found.items()
    }


def _chip_totals(ledger: Ledger) -> dict[str, Any]:
    return {
        **entries.totals(ledger),
        "saturated_energy_j": ledger.saturated_energy_j,
        "saturated_energy_range_j": list((ledger.saturated or ledger).energy_range_j),
        "throughput_per_s": ledger.throughput_per_s,
        "cores": ledger.cores,
        "chips": ledger.chips,
    }


def _bottleneck(ledger: Ledger) -> dict[str, Any] | None:
    found = ledger.bottleneck
    return found._asdict() if found else None


def _time_shares(ledger: Ledger) -> dict[str, float]:
    return {name: seconds / float(ledger.seconds[1]) for name, seconds in ledger.seconds_by_limit.items()}
