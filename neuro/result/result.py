"""`Result`: the content of `result.json` in format 1, for every kind of run."""

import json
from typing import Any

from pydantic import AliasPath, Field
from pydantic_core import PydanticSerializationError, to_json

from neuro.files.document import Format
from neuro.files.unicode import valid
from neuro.result import costs, network
from neuro.result.parts import PartResult
from neuro.result.record import Record, optional
from neuro.result.repeats import RepeatsResult
from neuro.result.sections import AdaptationResult, GenerationResult, RetrievalResult, TrainingResult
from neuro.result.sparsification import SparsificationResult
from neuro.result.stream import StreamResult
from neuro.result.textbook import TextbookEnergy

FORMAT = 1
# The metrics that are scored against the data, for the source too, and how the verdict says them.
DATA_METRICS = {"accuracy": "{} accuracy", "perplexity": "a perplexity of {}", "auc": "an AUC of {}"}


class ReportedSettings(Record):
    """The few settings of a stored experiment that reports and comparisons look at."""

    description: str | None = None
    data: Any = None
    source: str | None = Field(None, validation_alias=AliasPath("model", "source"))
    revision: str | None = Field(None, validation_alias=AliasPath("model", "revision"))
    training_noise: Any = Field(None, validation_alias=AliasPath("train", "noise"))
    mapping: dict[str, Any] | None = None


class Provenance(Record):
    """What is needed to run the experiment again."""

    versions: dict[str, str] = Field(description="Versions of Python and of the packages that matter.")
    experiment: dict[str, Any] = Field(description="The experiment, with every default filled in.")
    model_revision: str | None = Field(description="Commit that a downloaded model's files came from.")
    seed: int = Field(description="Seed of every random draw.")

    @property
    def settings(self) -> ReportedSettings:
        return ReportedSettings.model_validate(self.experiment)


class WorkShares(Record):
    """The shares of the whole network's work that some layers do."""

    dense_macs: float = Field(description="Share of the source's multiply-accumulates.")
    synops: float = Field(description="Share of the synaptic operations.")
    dynamic_energy: dict[str, float] = Field(description="Share of the energy of events, on each chip.")


class AttentionShares(Record):
    """How much of the work is attention."""

    products: WorkShares = Field(description="Shares of the two products, QKᵀ with the softmax and PV.")
    whole: WorkShares = Field(description="Shares of the products together with the projections.")


class Result(Record):
    """What one run of an experiment found. Costs are means for one sample, and shares are fractions of 1."""

    format: Format = Field(description="Version of this format.")
    name: str = Field(description="Name of the experiment.")
    model: str = Field(description="Name of the model.")
    sketch: network.SketchResult | None = optional("Present if the model was sketched, and not simulated.")
    quality: network.QualityResult = Field(description="How well the network answers.")
    scores: list[network.ReportedScore] = optional(
        "Figures that the model's function reported, in order.", []
    )
    curves: list[network.Curve] = optional("Curves that the model's function reported.", [])
    tables: list[network.ReportedTable] = optional("Tables that the model's function reported.", [])
    activity: network.ActivityResult = Field(description="Counts of spikes and operations.")
    neurobench: network.NeuroBenchResult | None = optional("NeuroBench's metrics. A sketch has none.")
    circuit: network.CircuitResult | None = optional("A circuit's structure. A converted model has none.")
    conversion: network.ConversionResult | None = optional("How the model was converted. A circuit has none.")
    hardware: dict[str, costs.ChipResult] = Field(min_length=1, description="Costs on each chip, by name.")
    baselines: dict[str, costs.BaselineResult] = Field(
        description="Costs on each baseline. A circuit has none."
    )
    baselines_left_out: list[str] = optional("Baselines that a circuit's experiment asked for in vain.", [])
    comparisons: list[costs.ChipAgainstBaseline] = Field(description="Each chip against each baseline.")
    control: costs.ControlResult | None = optional("A converted model against itself without spikes.")
    generation: GenerationResult | None = optional("A language model's costs of writing text.", null=True)
    training: TrainingResult | None = optional("How the model was trained, if the experiment trained it.")
    baseline_model: str | None = optional("Name of the model that the baselines run, if it is another.")
    parts: dict[str, PartResult] = optional(
        "Further networks that the model's function priced, by title.", {}
    )
    adaptation: AdaptationResult | None = optional("Learning on the chip, if the experiment has `adapt`.")
    retrieval: RetrievalResult | None = optional("Search among binary codes, if the experiment asks for it.")
    stream: StreamResult | None = optional("A second of sound in real time, if the experiment has `stream`.")
    sparsification: SparsificationResult | None = optional("The way to a network that `run` has sparsified.")
    timing_s: dict[str, float] = Field(description="Seconds that the simulator spent on each phase.")
    provenance: Provenance = Field(description="Versions, settings and seed.")
    attention: AttentionShares | None = optional("Attention's share of a converted model's work.")
    textbook: TextbookEnergy | None = optional("The operations and the energy as papers count them.")
    repeats: RepeatsResult | None = optional("Figures over all seeds. The other keys are the first seed's.")
    verdict: str = optional("Up to three sentences about the first chip and the first baseline.", "")
    cautions: list[str] = optional("Sentences that a reader must know before trusting the figures.", [])

    @property
    def first_chip(self) -> costs.ChipResult:
        return next(iter(self.hardware.values()))

    @property
    def parameters(self) -> int:
        """The source model's parameters, or the network's where there is no source, with any tables."""
        outside = self.training.tables.parameters if self.training and self.training.tables else 0
        in_network = self.neurobench.ParameterCount if self.neurobench else 0
        return outside + ((self.conversion and self.conversion.parameters) or in_network)

    @property
    def time_steps(self) -> float:
        """The time steps of a converted model, or the mean ticks of a circuit's sample."""
        return self.conversion.steps if self.conversion else self.activity.ticks / self.activity.samples

    @property
    def spikes_already(self) -> bool:
        """True if the model had its own spikes, so that a baseline runs something else."""
        return self.conversion is None or self.conversion.method in ("exact", "rounding")

    @property
    def source_score(self) -> float | None:
        """The source's score against the data. Its agreement with itself is no score."""
        return self.quality.source if self.quality.metric in DATA_METRICS else None

    @property
    def has_cautions(self) -> bool:
        """False for a result of version 0.1.0, which stored no list of cautions."""
        return "cautions" in self.model_fields_set

    def best_batch(self, baseline: str) -> costs.BatchCosts:
        """Return the batch of a baseline that pricing chose to stand against the chips at full load."""
        sizes: dict[str, Any] = {pair.baseline: pair.best_batch for pair in self.comparisons}
        batches = {at.batch: at for at in self.baselines[baseline].batches}
        return batches[sizes[baseline]]

    def baseline_spans(self, baseline: str) -> costs.ComparedCosts:
        """Return a baseline's energy and latency at batch 1, and its energy at its best batch."""
        alone = self.baselines[baseline].batches[0]
        return costs.ComparedCosts(alone.energy, alone.latency, self.best_batch(baseline).energy)

    def to_json(self, indent: int | None = None) -> bytes:
        """Return the bytes of `result.json`, in ASCII. A number that is not finite is written as null."""
        try:
            return self.model_dump_json(indent=indent, exclude_unset=True, ensure_ascii=True).encode()
        except PydanticSerializationError:  # text is mended only if it must be, since looking is slow
            mended = valid(self.model_dump(exclude_unset=True))
            return to_json(mended, indent=indent, ensure_ascii=True, inf_nan_mode="null")

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `result.json`, as a program that reads the file would get it."""
        return dict(json.loads(self.to_json()))
