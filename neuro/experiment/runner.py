"""Runs an experiment from its file to its report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neuro import api
from neuro.engine import stages
from neuro.engine.heap import return_freed_memory
from neuro.engine.run import Activity
from neuro.engine.threads import thread_count
from neuro.errors import InputError, blame
from neuro.experiment import circuit_runner, generation
from neuro.experiment.adaptation import Adaptation
from neuro.experiment.analog import Ageing
from neuro.experiment.circuit_study import CircuitStudy
from neuro.experiment.clock import Clock
from neuro.experiment.models import ModelSpec
from neuro.experiment.provenance import FORMAT, provenance
from neuro.experiment.quality import Quality
from neuro.experiment.schema import Experiment
from neuro.experiment.study import Study
from neuro.experiment.training import TrainingStudy
from neuro.files.atomic import require_writable
from neuro.network.arrays import Array
from neuro.network.network import Network
from neuro.network.pipeline import Pipeline
from neuro.network.storage import require_replaceable
from neuro.network.timetable import Timetable
from neuro.report.progress import Progress
from neuro.report.verdict import Result, judge


def run(
    experiment: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Run an experiment, write its report, and return the content of `result.json`.

    Args:
        experiment: A YAML file, or a bundled name such as `attn`.
        out: The folder for the results. By default `results/<name of the experiment>`.
        overrides: Values by dotted key, such as `{"data.limit": 32}`, as `--set` gives them.
    """
    read = Experiment.read(experiment if isinstance(experiment, str) else Path(experiment), overrides or {})
    return execute(read, default_folder(read) if out is None else Path(out), Progress(visible=False))


def train(
    experiment: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Train an experiment's model as its `train` section says, and then do as `run` does.

    A checkpoint of the same run in `out` is gone on from.
    """
    read = Experiment.read(experiment if isinstance(experiment, str) else Path(experiment), overrides or {})
    return execute_training(read, default_folder(read) if out is None else Path(out), Progress(visible=False))


def execute_training(experiment: Experiment, out: Path, progress: Progress) -> Result:
    return _convert_and_run(
        TrainingStudy(experiment, ModelSpec(experiment), out, progress), Clock(), out, progress
    )


def _untrained(experiment: Experiment) -> ModelSpec:
    if experiment.settings.train:
        with experiment.document.blame("train"):
            raise InputError(
                "only `neuro-sim train` trains. Use that, or leave it out with --set train=null."
            )
    return ModelSpec(experiment)


def default_folder(experiment: Experiment) -> Path:
    return Path("results") / experiment.name


def execute(experiment: Experiment, out: Path, progress: Progress) -> Result:
    model, clock = _untrained(experiment), Clock()
    if model.is_circuit:
        return circuit_runner.execute(CircuitStudy(experiment, model, clock), out, progress)
    return _convert_and_run(Study(experiment, model), clock, out, progress)


def network_of(experiment: Experiment, out: Path, progress: Progress) -> Network:
    """An experiment's spiking network, if it can be saved as `out`."""
    model = _untrained(experiment)
    study = CircuitStudy(experiment, model, Clock()) if model.is_circuit else Study(experiment, model)
    require_writable(out.parent)
    require_replaceable(out)
    with progress.step("Converting") as step:
        return study.network(step.describe)


def _convert_and_run(study: Study, clock: Clock, out: Path, progress: Progress) -> Result:
    require_writable(out)
    adaptation = Adaptation(study) if study.settings.adapt else None
    with clock.timing("convert"), progress.step("Converting") as step:
        network = study.network(step.describe)
    with clock.timing("cost"):
        study.require_fit(network)
    if adaptation:
        adaptation.require_fit(network)

    totals, first = _Totals(study, network, clock), None
    with progress.step("Simulating and pricing", total=len(study.data)) as step:
        for inputs, labels in study.batches(network):
            first = inputs if first is None else first
            output = totals.add(inputs, None if adaptation else labels)
            if adaptation and labels is not None:
                adaptation.add(output, labels)
            step.advance(totals.activity.samples - step.done)
            del output
            return_freed_memory()
    totals.ageing.finish(progress)
    if adaptation:
        study.findings["adaptation"] = adaptation.finish(network, progress)

    unused, activity = ("calibration", "convert") if study.source.network else (), totals.activity
    result: Result = {
        "format": FORMAT,
        "name": study.experiment.name,
        "model": study.model.title,
        "quality": totals.quality.summary(activity.samples) | {"truncated": study.data.truncated},
        "activity": _activity(activity, network, totals.values),
        "neurobench": study.neurobench.summary(),
        "conversion": _conversion(network),
        **study.pricing.summary(network),
        "generation": totals.generation,
        **study.findings,
        "timing_s": dict(clock.seconds),
        "provenance": provenance(study.experiment, study.model, study.source.revision, unused),
    }
    for name, entry in totals.ageing.summary().items():
        result["hardware"][name] |= entry
    result |= judge(result)
    with progress.step("Writing the report"):
        from neuro.report import analog_figure, folder, network_figures

        tokens = network.unpad(first)
        sample = stages.simulate(
            network, tokens.take(np.array([len(tokens.real) - 1])), (), thread_count(None)
        )
        drawings = network_figures.drawings(result, sample, study.pricing.loads())
        folder.write(out, result, "transformer.html", drawings | analog_figure.drawings(result))
    return result


class _Totals:
    """What is kept of the batches as they stream past.

    Attributes:
        values: How many each layer's neurons have worked out.
        generation: For a language model, from its first batch.
    """

    def __init__(self, study: Study, network: Pipeline, clock: Clock) -> None:
        self._study, self._network, self._clock = study, network, clock
        self.ageing = Ageing(
            study, network, study.settings.analog.ages_s if study.settings.analog else None, clock
        )
        self.quality, self.activity = Quality(study.task(network)), Activity()
        self.values: Counter[str] = Counter()
        self.generation: dict[str, Any] | None = None

    def add(self, inputs: Any, labels: Any) -> Array:
        """Run one batch, whose levels are freed on the way out, and return its output."""
        study, network, clock = self._study, self._network, self._clock
        with clock.timing("simulate"), blame(str(study.data.path)):
            tokens, run = network.unpad(inputs), api.simulate(network, inputs)
        with clock.timing("source"):
            expected = study.source.output(inputs)
        on_tiles = self.ageing.add(inputs, expected, labels)
        with clock.timing("cost"):
            study.pricing.add(run, on_tiles, thread_count(None))
            study.neurobench.add(run)
            if self.quality.task == "language" and not self.generation:
                self.generation = generation.by_context(study.pricing, run, on_tiles)
        self.quality.add_run(run, tokens, expected, labels)
        self.activity += run.activity
        timetable = Timetable(network, run.lengths)
        self.values.update({p.name: int(timetable.in_use(p).sum()) for p in network.populations})
        return run.output


def _activity(activity: Activity, network: Pipeline, values: Mapping[str, int]) -> dict[str, Any]:
    errors, own = (found.layer_errors, found.own_errors) if (found := network.conversion) else ({}, {})
    layers = [
        {
            "layer": name,
            "role": network[name].role,
            "graded": bool(
                (synapses := network.synapses(name)) and network.code(synapses.source).kind == "graded"
            ),
            **asdict(counts),
            "s": counts.s,
            "error": errors.get(name),
            "own_error": own.get(name),
            "clipped": counts.saturations / values[name],
        }
        for name, counts in activity.layers.items()
    ]
    return asdict(activity) | {"s": activity.s, "layers": layers}


def _conversion(network: Pipeline) -> dict[str, Any]:
    measured = asdict(network.conversion) if network.conversion else {}
    ticks = [
        network.code(p.source).ticks for sender in network.populations for p in network.spiking(sender.name)
    ]
    return {key: value for key, value in measured.items() if not key.endswith("_errors")} | {
        "max_tokens": network.max_tokens,
        "steps": network.steps,
        "ticks": {"mean": float(np.mean(ticks or 0)), "most": max(ticks, default=0)},
    }
