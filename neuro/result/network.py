"""The parts of a result that describe the network and its simulation, and that depend on no device."""

from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from neuro.result.record import Record, optional

_CIRCUIT_QUALITY_KEYS = ("samples", "metric", "spiking", "ties")


class ShortPrompts(Record):
    """How closely a language model follows its source on the first tokens of each window."""

    tokens: int = Field(description="Number of tokens that were scored at the start of each window.")
    agreement: float | None = Field(description="Share of those tokens with the source's answer.")
    kl: float | None = Field(description="Mean KL divergence from the source on them, in nats.")


class QualityResult(Record):
    """How well the spiking network answers, beside its source model."""

    samples: int = Field(description="Number of samples that were scored.")
    task: str | None = optional("A converted model's task, such as classification or language.")
    metric: str | None = Field(description="Name of the main score, such as accuracy. Null if unscored.")
    source: float | None = Field(description="The source model's main score.")
    spiking: float | None = Field(description="The spiking network's main score.")
    agreement: float | None = Field(description="Share of the answers that equal the source's.")
    ties: float | None = optional("Share of the answers whose top scores tie, and so are wrong.", null=True)
    kl: float | None = Field(description="Mean KL divergence from the source's output, in nats.")
    relative_error: float | None = optional("RMS error of the output, over the source's RMS.", null=True)
    auc: float | None = optional("Area under the ROC curve, for a model that ranks.")
    short_prompts: ShortPrompts | None = optional("A language model's quality on short prompts.", null=True)
    truncated: int = optional("Number of texts that were cut short.", 0)

    @model_serializer(mode="wrap")
    def _in_stored_order(self, serialise: SerializerFunctionWrapHandler) -> Any:
        """Without a task, as for a circuit, format 1 puts the scores that need a source last."""
        keys = serialise(self)
        return keys if self.task else {key: keys[key] for key in _CIRCUIT_QUALITY_KEYS if key in keys} | keys


class AnalogQuality(QualityResult):
    """How well the network answers on analog tiles, some time after they were programmed."""

    age_s: float = Field(description="Time since programming, in seconds.")
    saturations: int = Field(description="Number of values that were held at a limit, an ADC's included.")


class _Counts(Record):
    dense_macs: int = Field(description="The source's multiply-accumulates, without padding or dead work.")
    synops: int = Field(description="Synaptic operations: spikes times the non-zero weights that they pass.")
    spikes: int = Field(description="Spikes sent, each counted once however many synapses it reaches.")
    neuron_updates: int = Field(description="Ticks in which a neuron listens or computes, over all neurons.")
    saturations: int = Field(description="Number of values that were held at a limit.")


class _LayerIdentity(Record):
    layer: str = Field(description="Name of the layer or population.")
    role: str = optional(
        "One of input, convolution, attention projection, attention product, other.", "other"
    )
    graded: bool = optional("True if the spikes that reach the layer carry a payload.", False)


class LayerActivity(_Counts, _LayerIdentity):
    """One layer's totals over all samples. A circuit's layers have only a name and the counts."""

    s: float = optional("Synaptic operations per dense multiply-accumulate.", 0.0)
    error: float | None = optional("Relative RMS error of the layer's output in calibration.", null=True)
    own_error: float | None = optional("The part of that error that the layer itself adds.", null=True)
    clipped: float = optional("Share of the layer's values that were held at a limit.", 0.0)


class ActivityResult(_Counts):
    """The whole network's totals over all samples."""

    samples: int = Field(description="Number of samples.")
    tokens: int = Field(description="Number of tokens without padding. A circuit has 0.")
    layers: list[LayerActivity] = Field(description="Totals of each layer, in the network's order.")
    ticks: int = optional("A circuit's ticks, over all samples.", 0)
    s: float | None = Field(description="Synaptic operations per dense MAC. Null for a circuit.")
    saturated: bool = optional("True if some batch saturated enough values to cause a warning.", False)


class CodeTicks(Record):
    """The length of the spike codes, over all the places where activations are coded."""

    mean: float = Field(description="Mean length, in ticks.")
    most: int = Field(description="Greatest length, in ticks.")


class SparsityResult(Record):
    """What sparsify did. Each `after` is a share of the source's multiply-accumulates, in calibration."""

    price: float = Field(description="Squared error of the output that a synaptic operation was worth.")
    after_dropping: float = Field(description="Work left without the dropped layers, neurons and heads.")
    after_factoring: float = Field(description="Work left after factoring too.")
    after_pruning: float = Field(description="Work left after pruning too. Thresholds then give S.")
    shift: float | None = Field(
        description="Share of a classifier's probability that moves, on spliced samples."
    )
    max_shift: float | None = Field(description="Limit on that share, unless KL or S had one.")


class ConversionResult(Record):
    """How the model was converted. A network with no record of that has only the last three keys."""

    code: str | None = optional("Spike code, such as binary. A model that spikes already has native.")
    alpha: float | None = optional("Step of the code, as a share of the coded values' RMS.", null=True)
    samples: int = optional("Number of calibration samples.", 0)
    output_error: float = optional("Relative RMS error of the output in calibration.", 0.0)
    error_budget: float | None = optional("Limit on output_error, unless KL or S had one.", null=True)
    method: str | None = optional("How the steps were chosen, such as forward, training or exact.")
    weight_bits: int = optional("Width of a weight, in bits.", 8)
    prune: float = optional("Share of the weights that were pruned.", 0.0)
    kl: float | None = optional("KL divergence from the source in calibration, in nats.", null=True)
    max_kl: float | None = optional("Limit on that KL divergence, in nats.", null=True)
    s: float | None = optional("Synaptic operations per dense MAC in calibration.", null=True)
    target_s: float | None = optional("The S that calibration aimed for.", null=True)
    firing_rates: dict[str, tuple[float | None, float]] = optional(
        "Mean output per time step of each neuron module of a spiking model, before and after its weights "
        "were rounded. The first is null where the two are equal by construction.",
        {},
    )
    held_out: int | None = optional("Calibration samples kept out of the fit, to measure on.", null=True)
    sparsity: SparsityResult | None = optional("What sparsify did, if it was asked for.")
    parameters: int | None = optional("Number of the source model's parameters, if it ran whole.")
    max_tokens: int = Field(description="Most tokens that a sample may have.")
    steps: int = Field(description="Time steps for each token.")
    ticks: CodeTicks = Field(description="Length of the spike codes.")


class SketchResult(Record):
    """Where a sketch's firing rates come from. Its counts are expected from those, not simulated."""

    s: float | None = Field(description="The S that was stated, for layers that borrow no rates.")
    like: str | None = Field(description="Name of the model whose run lent its rates.")

    @property
    def rates(self) -> str:
        """The source of the rates, in words."""
        sources = [f"the firing rates of {self.like}"] * bool(self.like) + [f"a stated S of {self.s}"] * bool(
            self.s
        )
        return ", or else ".join(sources)


class CircuitPopulation(Record):
    """A group of neurons in a circuit, or one of its inputs."""

    name: str = Field(description="Name of the population.")
    model: str | None = Field(description="Neuron model, such as LIF. Null for an input.")
    size: int = Field(description="Number of neurons.")


class CircuitProjection(Record):
    """The synapses from one population of a circuit to another."""

    name: str = Field(description="Name of the projection.")
    source: str = Field(description="Name of the population that sends.")
    target: str = Field(description="Name of the population that receives.")
    synapses: int = Field(description="Number of synapses.")
    longest_delay: int = Field(description="Longest delay of a synapse, in ticks.")
    rule: str | None = Field(description="Learning rule, or null for fixed weights.")
    limited: bool = Field(description="True if the projection learns in a chip's fixed point.")


class CircuitResult(Record):
    """The structure of a circuit."""

    dt: float = Field(description="Length of a tick, in seconds.")
    populations: list[CircuitPopulation] = Field(description="The inputs and the populations.")
    projections: list[CircuitProjection] = Field(description="The synapses between them.")

    @property
    def on_chip(self) -> list[CircuitPopulation]:
        """The populations that are not inputs."""
        return [population for population in self.populations if population.model]

    @property
    def neurons(self) -> int:
        """Number of neurons, without the inputs."""
        return sum(population.size for population in self.on_chip)

    def firing_rate(self, activity: ActivityResult, population: CircuitPopulation | None = None) -> float:
        """Return the mean rate in hertz of one population's neurons, or by default of all but the inputs."""
        sizes = {part.name: part.size for part in ([population] if population else self.on_chip)}
        spikes = sum(layer.spikes for layer in activity.layers if layer.layer in sizes)
        return spikes / (sum(sizes.values()) * activity.ticks * self.dt)


class ReportedScore(Record):
    """A figure that an experiment's function reported."""

    metric: str = Field(description="Name of the figure.")
    value: float = Field(description="Value of the figure. An accuracy or a success is a share of 1.")
    note: str = Field(description="Remark to show beside the value.")


class ReportedTable(Record):
    """Rows of text that an experiment's function reported."""

    title: str = Field(description="Title of the table.")
    header: list[str] = Field(description="Names of the columns.")
    rows: list[list[str]] = Field(description="Cells of each row.")
    note: str = Field(description="Remark to show under the table.")


class Curve(Record):
    """Named lines over one axis, as an experiment's function reported them."""

    title: str = Field(description="Title of the figure.")
    x_label: str = Field(description="Label of the horizontal axis.")
    y_label: str = Field(description="Label of the vertical axis.")
    x: list[float] = Field(description="Places on the horizontal axis.")
    lines: dict[str, list[list[float]]] = Field(description="Values of each line, as [repeats, places].")


class OperationCounts(Record):
    """Operations for one sample, under NeuroBench's names."""

    Effective_MACs: float = Field(description="Graded spikes through non-zero weights.")
    Effective_ACs: float = Field(description="Plain or signed spikes through non-zero weights.")
    Dense: float = Field(description="Every weight, in every tick that could carry a spike.")


class NeuroBenchResult(Record):
    """NeuroBench's complexity metrics: of the source if that spikes already, and else of the network."""

    Footprint: int = Field(
        description="Bytes of the parameters and the state, at the widths that they are held in."
    )
    ParameterCount: int = Field(description="Weights, zero or not, and the entries of other arrays.")
    ConnectionSparsity: float = Field(description="Share of the weights that are zero.")
    ActivationSparsity: float = Field(description="Share of the chances to fire that neurons do not take.")
    ActivationSparsityByLayer: dict[str, float] = Field(description="Activation sparsity of each layer.")
    MembraneUpdates: float = Field(description="Steps of neurons for one sample.")
    SynapticOperations: OperationCounts = Field(description="Operations through fixed weights.")
    attention_products: OperationCounts | None = Field(description="Operations of QKᵀ and PV, if any.")
    network: "NeuroBenchResult | None" = optional("The network's metrics, where the others are the source's.")
