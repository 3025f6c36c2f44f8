"""The `adapt` section: a plastic read-out learns on the chip from a converted model's embeddings."""

from dataclasses import replace

import numpy as np

from neuro import api
from neuro.cost import gpu
from neuro.cost.devices import Chip, Gpu
from neuro.engine.circuit.result import CircuitRun
from neuro.engine.run import PipelineRun
from neuro.errors import InputError, blame, suggestion
from neuro.experiment import data
from neuro.experiment.data import Dataset, Texts
from neuro.experiment.data.labels import canonical
from neuro.experiment.inputs import Inputs, prepared
from neuro.experiment.pricing.costs import costs_of, entries_of, per_tick, updates_j, vector_products
from neuro.experiment.pricing.devices import Devices
from neuro.experiment.schema import Adapt, Experiment
from neuro.experiment.sections.section import EvalBatch, Section
from neuro.network.arrays import Array
from neuro.network.pipeline.pipeline import Pipeline
from neuro.progress import Progress
from neuro.result.sections import AdaptationAccuracy, AdaptationCosts, AdaptationCurve, AdaptationResult
from neuro.training.readout import PlasticReadout

_PIECES = 10  # of each task, after each of which the read-out is scored
_TYPICAL_SAMPLES = 128


def read_stream(experiment: Experiment, scored: Dataset) -> Texts:
    """Read the texts to learn from, and check that their labels are classes that cover the scored data's."""
    stream = data.read_section(experiment, "adapt", "data")
    with experiment.document.blame("adapt", "data"):
        are_texts = isinstance(stream, Texts) and isinstance(scored, Texts)
        if not (are_texts and data.has_labels(stream) and data.has_labels(scored)):
            raise InputError("both the stream and the experiment's data must be labelled texts.")
        assert isinstance(stream, Texts)
        classes = _classes(stream)
        if not 2 <= len(classes) <= len(stream) // 2:
            raise InputError(f"its {len(stream)} texts have {len(classes)} labels, which are no classes.")
    numbered(scored, stream)
    return stream


def numbered(texts: Dataset, stream: Texts) -> Texts:
    """Return texts labelled with the read-out's classes: the stream's labels, whatever they start from."""
    assert isinstance(texts, Texts)
    numbers = {label: number for number, label in enumerate(_classes(stream))}
    for example in texts.examples:
        if canonical(example.label) not in numbers:
            raise InputError(
                f"{texts.place(example)}: no text of the stream has the label {example.label!r}. "
                f"{suggestion(example.label, numbers)}"
            )
    return replace(texts, labels=np.array([numbers[canonical(example.label)] for example in texts.examples]))


def _classes(stream: Texts) -> list[str]:
    return sorted({canonical(example.label) for example in stream.examples})


class Adaptation(Section[PipelineRun]):
    """Teaches a read-out the stream's labels, and then those labels each moved to the next class.

    The read-out is scored on the experiment's own data, and never learns from it.
    """

    def __init__(self, settings: Adapt, inputs: Inputs, network: Pipeline) -> None:
        assert inputs.data.stream
        self._settings, self._inputs, self._network = settings, inputs, network
        self._stream, self._classes = inputs.data.stream, len(_classes(inputs.data.stream))
        self._scored: list[Array] = []
        self._runs: list[CircuitRun] = []  # the read-out's, as it learns

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        self._scored.append(run.output)

    def close(self, progress: Progress) -> None:
        batches = numbered(self._inputs.data.scored, self._stream).batches()  # in the order of the runs
        truth = np.concatenate([batch.labels for batch in batches])
        self._learned = self._learn(*self._embedded(progress), np.concatenate(self._scored), truth)

    def finish(self, devices: Devices) -> AdaptationResult:
        priced = {"hardware": devices.on_chips(self._on_chip), "baselines": devices.on_gpus(self._on_gpu)}
        return self._learned.model_copy(update=priced)

    def _embedded(self, progress: Progress) -> tuple[Array, Array]:
        """Return the network's embedding of each text of the stream, and its class."""
        spec, source, batches = self._inputs.spec, self._inputs.source, []
        texts = numbered(self._stream, self._stream)
        (stream,), _ = prepared([texts], spec, source, self._network.max_tokens)
        with progress.step("Embedding the stream", total=len(stream)) as step, blame(str(stream.path)):
            for inputs, labels in stream.batches():
                batches.append((api.simulate(self._network, source.arguments(inputs)).output, labels))
                step.advance(len(batches[-1][0]))
        features, labels = map(np.concatenate, zip(*batches, strict=True))
        return features, labels

    def _learn(self, features: Array, labels: Array, scored: Array, truth: Array) -> AdaptationResult:
        """Teach the read-out both tasks, and return its scores, as yet without any device."""
        settings, classes, seed = self._settings, self._classes, self._inputs.experiment.settings.seed
        random = np.random.default_rng(seed)
        typical = features[random.permutation(len(features))[:_TYPICAL_SAMPLES]]
        readout = PlasticReadout.of(typical, classes, settings.learning_rate, settings.weight_bits)
        runs = self._runs
        seen, online, held_out, accuracy = [], [], [], {}

        def score(shift: int) -> float:
            return float(np.mean(readout.classify(scored, runs[-1]) == (truth + shift) % classes))

        for shift, task in enumerate(("first_task", "second_task")):
            if runs:
                accuracy["at_change"] = score(shift)
            order = np.concatenate([random.permutation(len(labels)) for _ in range(settings.passes)])
            for piece in np.array_split(order, min(_PIECES, len(order))):
                wanted = (labels[piece] + shift) % classes
                run, given = readout.learn(features[piece], wanted, runs[-1] if runs else None, seed)
                runs.append(run)
                seen.append(sum(earlier.steps for earlier in runs))
                online.append(float(np.mean(given == wanted)))
                held_out.append(score(shift))
            accuracy[task] = held_out[-1]
        return AdaptationResult(
            stream=len(self._stream),
            passes=settings.passes,
            weight_bits=settings.weight_bits,
            accuracy=AdaptationAccuracy(**accuracy),
            curve=AdaptationCurve(samples=seen, online=online, held_out=held_out),
            hardware={},
            baselines={},
        )

    def _on_chip(self, description: Chip) -> AdaptationCosts:
        ledger = per_tick(self._runs, description)
        return AdaptationCosts(
            **costs_of(ledger), updates_j=updates_j(ledger), cores=ledger.cores, ledger=entries_of(ledger)
        )

    def _on_gpu(self, description: Gpu) -> AdaptationCosts:
        """Price each sample's scores, and the outer product that updates the weights before the next."""
        work = vector_products(("scores", "update"), self._scored[0].shape[1], self._classes)
        ledger = gpu.pricer(description).estimate(*work)
        updates = sum(row.energy_j for row in ledger.rows if row.layer == "update")
        return AdaptationCosts(**costs_of(ledger), updates_j=updates)
