"""`ConvertedModel`: a converted network with its data, and how it is simulated and counted."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from neuro import api
from neuro.cost import control, estimate
from neuro.cost.devices.gpus import Measurement
from neuro.cost.gpu import measured
from neuro.cost.ledger import Ledger
from neuro.cost.mapping.options import MappingOptions
from neuro.engine.run import PipelineRun
from neuro.engine.threads import thread_count
from neuro.errors import blame
from neuro.experiment.counters import Counters, DeviceCounts
from neuro.experiment.evaluate import Evaluation, Observer
from neuro.experiment.inputs import Inputs
from neuro.experiment.pricing.baselines import SourceWork
from neuro.experiment.pricing.chips import ChipCounts
from neuro.experiment.pricing.control import Control, bundled_chip
from neuro.experiment.pricing.devices import Devices
from neuro.experiment.schema import Task
from neuro.experiment.sections.activity import PipelineActivity
from neuro.experiment.sections.adapt import Adaptation
from neuro.experiment.sections.generation import Generation
from neuro.experiment.sections.neurobench import PipelineNeuroBench
from neuro.experiment.sections.quality import Int8Quality, Quality
from neuro.experiment.sections.retrieval import Retrieval
from neuro.experiment.sections.section import EvalBatch, Section, one_sample
from neuro.experiment.sections.stream import RealTime
from neuro.experiment.sections.textbook import PipelineTextbook
from neuro.memory import return_freed_memory
from neuro.network.arrays import Array
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.programmed import Programmed
from neuro.progress import Progress
from neuro.result.costs import Compaction
from neuro.result.network import AnalogQuality, CodeTicks, ConversionResult


@dataclass(frozen=True)
class ConvertedModel:
    """A spiking network from a conversion or from a saved file, with the inputs to run it on.

    Attributes:
        tried: The other networks that sparsifying the model gave on its way.
    """

    inputs: Inputs
    network: Pipeline
    task: Task
    tried: Sequence[Pipeline] = ()

    def basic_sections(self) -> dict[str, Section[Any]]:
        """The sections that no result can do without."""
        quality = Quality(self.task, self.inputs.data.scored.truncated)
        return {"quality": quality, "activity": PipelineActivity(self.network)}

    def sections(self) -> dict[str, Section[Any]]:
        inputs, network, experiment = self.inputs, self.network, self.inputs.experiment
        for name in filter(experiment.section, ("adapt", "retrieval")):
            if network.readout.axes != ("batch", "feature"):
                raise experiment.error(
                    name, "the model must give one vector for each text. Set model.pooling."
                )
        sections = self.basic_sections()
        sections |= {"neurobench": PipelineNeuroBench(), "textbook": PipelineTextbook(network)}
        if network.neurons and inputs.source.is_whole_module:
            from neuro.experiment.sections.neurobench_source import SourceNeuroBench

            sections["neurobench"] = SourceNeuroBench(inputs.source, network)
        conversion = network.conversion
        has_all_weights = (
            conversion and conversion.weight_bits == 8 and not (conversion.prune or conversion.sparsity)
        )
        if has_all_weights and inputs.source.held is not None and not (network.neurons or inputs.trained):
            typical = inputs.source.arguments(next(inputs.typical()))
            sections["control"] = Int8Quality(self.task, inputs.source, typical)
        if self.task in ("language", "seq2seq"):
            sections["generation"] = Generation(network, self.guide)
        if adapt := experiment.settings.adapt:
            sections["adaptation"] = Adaptation(adapt, inputs, network)
        if retrieval := experiment.settings.retrieval:
            sections["retrieval"] = Retrieval(retrieval, experiment)
        if stream := experiment.settings.stream:
            sections["stream"] = RealTime(stream, inputs, network)
        return sections

    def counters(self, devices: Devices, progress: Progress, known: DeviceCounts | None = None) -> Counters:
        """Return counters for the devices, apart from those whose counts are `known` already."""
        self._require_measured_alike(devices)
        return PipelineCounters(devices, known, progress, self.guide, self)

    def simulate(self, check_fit: Callable[[Any], None], observe: Observer, progress: Progress) -> Evaluation:
        check_fit(self.network)
        drawn = self.run_batches(self.network, observe, "Simulating and pricing", progress)
        inputs = self.inputs
        parts = {
            "conversion": conversion_of(self.network, inputs.source.parameters),
            "training": inputs.trained.summary if inputs.trained else None,
            "baseline_model": inputs.baseline.title if inputs.baseline else None,
            "generation": None,  # a language model's section takes this place
        }
        unused = ("calibration", "convert") if inputs.source.network else ()
        return Evaluation(inputs.spec, parts, drawn, revision=inputs.source.revision, unused=unused)

    def run_batches(
        self, network: Pipeline, observe: Observer, title: str, progress: Progress
    ) -> PipelineRun:
        """Hand `observe` a network's run on each batch of the scored data. Return one sample's, to draw."""
        inputs, drawn = self.inputs, None
        with progress.step(title, total=len(inputs.data.scored)) as step:
            for arguments, labels in inputs.batches(network):
                with progress.timing("simulate"), blame(str(inputs.data.scored.path)):
                    run = self.run(network, arguments)
                with progress.timing("source"):
                    expected = inputs.source.output(arguments)
                observe(EvalBatch(arguments, labels, expected), run)
                drawn = drawn or one_sample(run, -1)
                step.advance(run.activity.samples)
                del run, expected  # before the next batch's are made
                return_freed_memory()
        assert drawn
        return drawn

    def run(self, network: Pipeline, arguments: Any) -> PipelineRun:
        """Simulate the network, or its copy on analog tiles, with the experiment's back end."""
        return api.simulate(network, arguments, **self.inputs.experiment.settings.engine)

    def first_run(self) -> PipelineRun:
        """Simulate the first batch of the scored data."""
        return self.run(self.network, next(self.inputs.batches(self.network)).inputs)

    def final_network(self, progress: Progress) -> Pipeline:
        """Return the network that `neuro-sim convert` saves."""
        return self.network

    def guide(self, devices: Devices) -> PipelineRun | None:
        """Return a run for the mapper to learn the activity from, if the devices' mapping needs one."""
        return self._typical_run if devices.mapping.needs_guide else None

    @cached_property
    def _typical_run(self) -> PipelineRun:
        """The run of a batch that is kept apart from the scored data, if there is one."""
        return self.run(self.network, self.inputs.source.arguments(next(self.inputs.typical())))

    @cached_property
    def _lengths(self) -> Array:
        network, inputs = self.network, self.inputs
        with blame(str(inputs.data.scored.path)):
            return np.concatenate([network.unpad(x).lengths for x, _ in inputs.batches(network)])

    def _require_measured_alike(self, devices: Devices) -> None:
        """Refuse a measured baseline that timed another model, or that does not cover the data's lengths."""
        for index, baseline in enumerate(devices.baselines.values()):
            if isinstance(baseline, Measurement):
                lengths, runtime = self._lengths, measured.best_runtime(baseline)
                with devices.experiment.document.blame("baselines", index):
                    measured.require_alike(self.network.on_gpu, lengths, baseline, runtime)


def conversion_of(network: Pipeline, parameters: int | None) -> ConversionResult:
    """Describe how a network was converted from a source of so many parameters."""
    return ConversionResult(
        **(asdict(network.conversion) if network.conversion else {}),
        parameters=parameters,
        max_tokens=network.max_tokens,
        steps=network.steps,
        ticks=code_ticks(network),
    )


def code_ticks(network: Pipeline) -> CodeTicks:
    """Sum up the lengths of a network's spike codes."""
    spiking = (projection for p in network.populations for projection in network.spiking(p.name))
    ticks = [network.code(projection.source).ticks for projection in spiking]
    return CodeTicks(mean=float(np.mean(ticks or 0)), most=max(ticks, default=0))


class PipelineCounters(Counters):
    """Counts a converted network's runs and, unless they are known, its source's work and its control.

    An analog chip computes other levels, so it is counted on its own run of each batch of the `model`.
    """

    def __init__(
        self,
        devices: Devices,
        known: DeviceCounts | None,
        progress: Progress,
        guide: Callable[[Devices], PipelineRun | None],
        model: ConvertedModel | None = None,
    ) -> None:
        super().__init__(devices, known, progress)
        with progress.timing("cost"):
            self._guide = guide(devices)
        self._is_known, self._on_bundled = bool(known), list[Ledger]()
        self._lengths: Counter[Any] = Counter()  # a pair of lengths for an encoder-decoder
        analog = [name for name in self.uncounted if devices.chips[name].analog]
        self._drifts = (
            {name: _DriftScorer(model, devices, name, progress) for name in analog} if model else {}
        )

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        self.require_fit(run.network)
        on_tiles = {name: drift.observe(batch) for name, drift in self._drifts.items()}
        chips, threads = self._devices.chips, thread_count(None)
        with self._progress.timing("cost"):
            ledgers = {chips[n].shape: self._add(n, on_tiles.get(n, run), threads) for n in self.uncounted}
            if not self._is_known:
                chip, is_default = bundled_chip(), self._devices.mapping == MappingOptions()
                ledger = (is_default and ledgers.get(chip.shape)) or estimate.on_chip(run, chip, threads)
                self._on_bundled = [sum(self._on_bundled, ledger)]
                self._lengths.update(tuple(n) if isinstance(n, list) else n for n in run.lengths.tolist())

    def finish(self) -> DeviceCounts:
        counts, network = super().finish(), self._network
        if self._is_known:
            return counts
        without_spikes = Control(network, self._lengths, ChipCounts(self._on_bundled[0], ()))
        return replace(counts, source=SourceWork(network, self._lengths), control=without_spikes)

    def _counted(self, name: str) -> ChipCounts:
        counts, conversion = super()._counted(name), self._network.conversion
        if name in self._drifts:
            counts = replace(counts, quality_by_age=self._drifts[name].finish())
        if conversion and (conversion.weight_bits < 8 or conversion.prune):
            cores, at_8_bits = control.fewest_cores(self._network, self._devices.chips[name])
            counts = replace(counts, compaction=Compaction(cores=cores, cores_at_8_bits=at_8_bits))
        return counts


class _DriftScorer:
    """Scores a network on one analog chip's tiles, as their conductances drift with age.

    The runs of the first age are also priced. The other ages follow one at a time, so memory does not grow
    with their number.
    """

    def __init__(self, model: ConvertedModel, devices: Devices, chip: str, progress: Progress) -> None:
        self._model, self._devices, self._chip, self._progress = model, devices, chip, progress
        truncated = model.inputs.data.scored.truncated
        self._qualities = {age: Quality(model.task, truncated) for age in devices.ages_s}
        self._saturations: Counter[float] = Counter()
        self._programmed: Programmed | None = None

    def observe(self, batch: EvalBatch) -> PipelineRun:
        """Score a batch at the first age, and return its run on the tiles."""
        age_s = self._devices.ages_s[0]
        self._programmed = self._programmed or self._program(age_s)
        with self._progress.timing("simulate"):
            run = self._model.run(self._programmed, batch.inputs)
        self._score(age_s, batch, run)
        return run

    def finish(self) -> list[AnalogQuality]:
        """Score all the data at the other ages, and return the quality at each age."""
        self._programmed = None
        name, ages = self._devices.chips[self._chip].name, self._devices.ages_s
        for number, age_s in enumerate(ages[1:], start=2):
            title = f"{name} at age {number} of {len(ages)}"
            self._model.run_batches(self._program(age_s), partial(self._score, age_s), title, self._progress)
        scores = {age: part.summary().model_dump(exclude_unset=True) for age, part in self._qualities.items()}
        return [AnalogQuality(**scores[age], age_s=age, saturations=self._saturations[age]) for age in ages]

    def _program(self, age_s: float) -> Programmed:
        with self._progress.timing("program"):
            return self._devices.program(self._model.network, self._chip, age_s)

    def _score(self, age_s: float, batch: EvalBatch, run: PipelineRun) -> None:
        self._qualities[age_s].observe(batch, run)
        self._saturations[age_s] += run.activity.saturations
