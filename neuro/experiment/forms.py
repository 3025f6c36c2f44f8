"""How the runs of each form of network become a result, where only the first run shows which form it is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from neuro.cost.mapping import mapper
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.run import PipelineRun
from neuro.experiment.converted import PipelineCounters, conversion_of
from neuro.experiment.counters import Counters, DeviceCounts
from neuro.experiment.pricing.devices import Devices
from neuro.experiment.sections.activity import CircuitActivity, PipelineActivity
from neuro.experiment.sections.neurobench import CircuitNeuroBench, PipelineNeuroBench
from neuro.experiment.sections.section import EvalBatch, Section, one_sample
from neuro.experiment.sections.textbook import CircuitTextbook, PipelineTextbook
from neuro.network.circuit.circuit import Circuit
from neuro.network.network import Network
from neuro.network.pipeline.pipeline import Pipeline
from neuro.progress import Progress
from neuro.result.network import CircuitPopulation, CircuitProjection, CircuitResult
from neuro.result.record import Record

SECTIONS = ("activity", "neurobench", "textbook")


class _CircuitForm:
    """What a result needs of a circuit's runs.

    Attributes:
        unused: The sections of an experiment that mean nothing for this form.
    """

    unused: tuple[str, ...] = ("baselines",)

    def counted(self, run: CircuitRun) -> CircuitRun:
        """The run without what no count needs."""
        return replace(run, states={}, stopped_at=CircuitRun.stopped_at)

    def sections(self, network: Circuit) -> tuple[Section[Any], ...]:
        """New sections, in the order of `SECTIONS`."""
        return CircuitActivity(), CircuitNeuroBench(), CircuitTextbook()

    def counters(
        self, first: CircuitRun, devices: Devices, known: DeviceCounts | None, progress: Progress
    ) -> Counters:
        return _CircuitCounters(devices, known, progress)

    def described(self, network: Circuit) -> dict[str, Any]:
        """The fields of the result that describe the network."""
        return {"circuit": _structure(network)}

    def drawn(self, run: CircuitRun) -> CircuitRun:
        """The part of a run whose spikes a report draws."""
        return run

    def final(self, run: CircuitRun) -> Network:
        """The network as a run has left it."""
        return run.frozen()


class _PipelineForm:
    """The same for a converted network's runs. The first guides any mapping that needs it."""

    unused: tuple[str, ...] = ()

    def counted(self, run: PipelineRun) -> PipelineRun:
        return run

    def sections(self, network: Pipeline) -> tuple[Section[Any], ...]:
        return PipelineActivity(network), PipelineNeuroBench(), PipelineTextbook(network)

    def counters(
        self, first: PipelineRun, devices: Devices, known: DeviceCounts | None, progress: Progress
    ) -> Counters:
        return PipelineCounters(
            devices, known, progress, lambda _: first if devices.mapping.needs_guide else None
        )

    def described(self, network: Pipeline) -> dict[str, Any]:
        baseline = "the baseline_model of its conversion" if network.baseline else None
        return {"conversion": conversion_of(network, None), "baseline_model": baseline, "generation": None}

    def drawn(self, run: PipelineRun) -> PipelineRun:
        return one_sample(run, -1)

    def final(self, run: PipelineRun) -> Network:
        return run.network


FORMS: Mapping[type, Any] = {CircuitRun: _CircuitForm(), PipelineRun: _PipelineForm()}


class SectionOfForm(Section[Any]):
    """One of `SECTIONS`, for whichever form the runs turn out to have."""

    def __init__(self, name: str) -> None:
        self._place, self._made = SECTIONS.index(name), list[Section[Any]]()

    def observe(self, batch: EvalBatch, run: Any) -> None:
        self._made = self._made or [FORMS[type(run)].sections(run.network)[self._place]]
        self._made[0].observe(batch, run)

    def close(self, progress: Progress) -> None:
        self._made[0].close(progress)

    def finish(self, devices: Devices) -> Record:
        return self._made[0].finish(devices)


class CountersOfForm(Counters):
    """The counters for whichever form the runs turn out to have. With no run, the counts are all known."""

    def __init__(self, devices: Devices, known: DeviceCounts | None, progress: Progress) -> None:
        super().__init__(devices, known, progress)
        self._arguments = devices, known, progress
        self._made: Counters | None = None

    def observe(self, batch: EvalBatch, run: Any) -> None:
        self._made = self._made or FORMS[type(run)].counters(run, *self._arguments)
        self._made.observe(batch, run)

    def finish(self) -> DeviceCounts:
        return self._made.finish() if self._made else super().finish()


class _CircuitCounters(Counters):
    """Counts a circuit's runs. A function may build on its circuit between them."""

    def observe(self, batch: EvalBatch, run: CircuitRun) -> None:
        if self._devices.mapping.needs_guide:
            parts = mapper.of(run.network).outline()
            if not self._guide or mapper.of(self._guide.network).outline() != parts:
                self._guide = run
        self.require_fit(run.network)
        with self._progress.timing("cost"):
            for name in self.uncounted:
                self._add(name, run, threads=1, samples=batch.samples)


def _structure(network: Circuit) -> CircuitResult:
    models = {population.name: population.model for population in network.populations}
    return CircuitResult(
        dt=network.dt,
        populations=[
            CircuitPopulation(name=name, model=models.get(name), size=source.size)
            for name, source in network.sources.items()
        ],
        projections=[
            CircuitProjection(
                name=projection.name,
                source=projection.source,
                target=projection.target,
                synapses=projection.wiring.synapses,
                longest_delay=projection.longest_delay,
                rule=projection.plasticity.rule if projection.plasticity else None,
                limited=bool(projection.plasticity and projection.plasticity.limited),
            )
            for projection in network.projections
        ],
    )
