"""The evaluation stage: simulates a model, and streams its runs past the sections and into a sink."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from neuro.engine.circuit.result import CircuitRun
from neuro.engine.run import PipelineRun
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.sections.parts import Runs
from neuro.experiment.sections.section import EvalBatch, Section
from neuro.network.arrays import Array
from neuro.progress import Progress

Observer = Callable[[EvalBatch, Any], None]  # is given a batch and its run


class Sink(Protocol):
    """Where runs go to be priced: to the chips' counters, or in a sweep to a spool on disk."""

    def require_fit(self, network: Any) -> None:
        """Refuse a network that a chip cannot hold, before time is spent on simulating it."""

    def observe(self, batch: EvalBatch, run: Any) -> None: ...


@dataclass(frozen=True)
class Evaluation:
    """A finished simulation, without its runs. It knows no chip, so it can be priced on any devices.

    Attributes:
        spec: The model's section of the experiment, with any description filled in.
        parts: The fields of the result that the model fills in itself, under the result's names.
        drawn: The run whose spikes the report draws.
        images: The pictures that the model's function reported, by title.
        revision: The commit that a downloaded model's files came from.
        unused: The sections of the experiment that played no part.
        sections: The sections of the result that watched the runs, by name.
        other_runs: The runs of each further network that a function priced, by its title.
    """

    spec: ModelSpec
    parts: dict[str, Any]
    drawn: PipelineRun | CircuitRun
    images: Mapping[str, Array] = field(default_factory=dict)
    revision: str | None = None
    unused: tuple[str, ...] = ()
    sections: Mapping[str, Section[Any]] = field(default_factory=dict)
    other_runs: Mapping[str, Runs] = field(default_factory=dict)


class Evaluable(Protocol):
    """A network with its inputs: a `ConvertedModel` or a `CircuitModel`."""

    def sections(self) -> Mapping[str, Section[Any]]:
        """Return new sections, each under the name of the result's field that it gives."""

    def simulate(self, check_fit: Callable[[Any], None], observe: Observer, progress: Progress) -> Evaluation:
        """Have the network checked, run it on all its inputs, and hand each run to `observe`."""


def evaluate(model: Evaluable, sink: Sink, progress: Progress) -> Evaluation:
    """Simulate a model once. Memory does not grow with the data, since nothing here keeps the runs."""
    sections = model.sections()

    def observe(batch: EvalBatch, run: Any) -> None:
        for section in sections.values():
            section.observe(batch, run)
        sink.observe(batch, run)

    simulated = model.simulate(sink.require_fit, observe, progress)
    for section in sections.values():
        section.close(progress)
    return replace(simulated, sections=sections)
