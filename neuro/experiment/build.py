"""The build stage: converts a loaded model to a spiking network, and works out the network's task."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from neuro.conversion import cache
from neuro.errors import InputError, warn
from neuro.experiment import data, outputs
from neuro.experiment.circuits import CircuitModel
from neuro.experiment.converted import ConvertedModel
from neuro.experiment.data import Dataset
from neuro.experiment.inputs import Inputs, labelled, prepared
from neuro.experiment.models.source import load_module, task_shown_by
from neuro.experiment.schema import Task
from neuro.experiment.sketched import SketchedModel, SketchInputs
from neuro.network.pipeline.pipeline import Pipeline
from neuro.progress import Progress

_ROW_NUMBER_BYTES = 4  # an embedding table holds float32


def build(
    inputs: Inputs | CircuitModel | SketchInputs, progress: Progress
) -> ConvertedModel | CircuitModel | SketchedModel:
    """Convert a model, and save the network if it was trained. A circuit needs no conversion."""
    if isinstance(inputs, CircuitModel):
        return inputs
    if isinstance(inputs, SketchInputs):
        with progress.timing("convert"), progress.step("Sketching") as step:
            return SketchedModel.of(
                inputs, convert(inputs.like, step.describe).first_run() if inputs.like else None
            )
    with progress.timing("convert"), progress.step("Converting") as step:
        model = convert(inputs, step.describe)
    if inputs.trained:
        module = None if inputs.trained.convert else inputs.source.module
        outputs.save_trained(inputs.experiment, inputs.trained.folder, model.network, module)
    return model


def convert(inputs: Inputs, announce: Callable[[str], None]) -> ConvertedModel:
    """Return a model's spiking network, with the scored data fitted to its length and its classes."""
    source, tried = inputs.source, list[Pipeline]()
    network = source.network or _converted(inputs, announce, tried)
    if inputs.options.steps and not source.network:
        source = replace(source, looped=network)
    network = _with_baseline(network, inputs)
    if network.signature.layout == "token, batch":
        problem = "The model takes tokens on its first axis, but data has samples there"
        raise InputError(f"{problem}. Use batch_first=True.")
    if (time := network.signature.time) and time[0] == 0 and not source.time_first:
        problem = "The model takes time steps first, but data has samples there"
        remedy = "Give time_first=True" if inputs.spec.kind == "module" else "Set model.time_first"
        raise InputError(f"{problem}. {remedy}.")
    task = _task(inputs, network)
    tried = [replace(other, labels=network.labels, baseline=network.baseline) for other in tried]
    datasets = replace(inputs.data, scored=_scored_data(inputs, network, task))
    return ConvertedModel(replace(inputs, source=source, data=datasets), network, task, tried)


def _converted(inputs: Inputs, announce: Callable[[str], None], tried: list[Pipeline]) -> Pipeline:
    source, trained = inputs.source, inputs.trained
    if trained and trained.convert:
        return replace(trained.convert(), labels=source.labels)
    calibration, memo = inputs.calibration(), source.memo
    about = "conversion", calibration, inputs.options
    if memo and (stored := cache.fetch(memo.recall(*about))):
        network, tried[:] = stored[0], stored[1:]
    else:
        from neuro.conversion import convert

        module = source.module
        with inputs.experiment.document.blame("model", "source"):
            network = convert.convert(
                module,
                calibration,
                inputs.options,
                rules=source.rules,
                architecture=source.architecture,
                outputs=2 if source.task == "question-answering" else 1,
                announce=announce,
                others=tried,
                on_cached=lambda name: memo.note(name, *about) if memo else None,
            )
    if tables := trained and trained.summary.tables:
        row_bytes, table_bytes = _ROW_NUMBER_BYTES * tables.width, _ROW_NUMBER_BYTES * tables.parameters
        network = replace(network, row_bytes=row_bytes, table_bytes=table_bytes)
    return replace(network, labels=network.labels or source.labels)


def _with_baseline(network: Pipeline, inputs: Inputs) -> Pipeline:
    """Give the network the products of the model that GPUs are to run, if that is another one."""
    if inputs.baseline is None:
        return network
    from neuro.conversion import convert

    baseline = load_module(inputs.baseline, inputs.experiment.settings.seed)
    first = next(inputs.typical())
    with inputs.experiment.document.blame("baseline_model", "source"):
        return convert.with_baseline(network, baseline.module, baseline.arguments(first))


def _task(inputs: Inputs, network: Pipeline) -> Task:
    """Return the task that the model names, if its output suits it, or else the one that its output shows."""
    named, by_token = inputs.source.task, "token" in network.readout.axes
    if inputs.source.blocks:
        return "embedding"
    refusal = partial(inputs.experiment.error, "model.task")
    if named == "language" and not network.is_language_model:
        raise refusal("a language model takes token ids, has causal attention and answers for every token.")
    if named == "seq2seq" and task_shown_by(network) != named:
        raise refusal("seq2seq needs an encoder, and a causal decoder that scores every id at each token.")
    if named == "question-answering" and task_shown_by(network) != named:
        raise refusal(
            "to answer questions, a model gives the logits of a start and an end as [batch, token]."
        )
    if named == "ranking" and (by_token or network.features > 2):
        raise refusal("to rank, a model gives each sample one score, or two logits.")
    if named == "spotting" and network.readout.axes != ("batch", "token", "feature"):
        raise refusal("to spot words, a model gives scores as [batch, frame, class].")
    if named == "spotting" and len(network.labels) not in (0, network.features):
        words = len(network.labels) - 1
        raise refusal(
            f"the model has {network.features} scores, and needs {words} for words and one for none."
        )
    if named == "classification" and by_token:
        raise refusal("the model answers for every token, so its task is tokens or embedding.")
    if network.generates and by_token:
        return named or ("seq2seq" if network.signature.source else "language")
    return named or ("regression" if network.features == 1 else "embedding" if by_token else "classification")


def _scored_data(inputs: Inputs, network: Pipeline, task: Task) -> Dataset:
    """Return the scored data within the network's length, with its labels matched if the task uses them."""
    scored, source = inputs.data.scored, inputs.source
    if (most := network.max_source_tokens or network.max_tokens) < inputs.max_tokens and isinstance(
        scored, data.Texts
    ):
        (scored,), _ = prepared([scored], inputs.spec, source, most)
    if inputs.experiment.settings.adapt:  # the labels are the read-out's, and not the model's
        return scored
    if task in ("classification", "ranking", "spotting"):
        return labelled(scored, network.labels, network.features)
    if task == "seq2seq" and data.has_labels(scored):
        warn(f"The labels of {scored.path} were not used. For target texts, add their column under `text`.")
    elif task != "question-answering" and network.features == 1 and data.has_labels(scored):
        warn(
            f"The labels of {scored.path} were not used, since a model with one output is compared "
            "with its source. If that output is the logit of a class, set model.task to classification."
        )
    elif data.has_labels(scored) and source.task != "embedding" and not source.blocks:
        warn(
            f"The labels of {scored.path} were not used, since the model's task is {task}, which is "
            "scored without them. Accuracy needs a model that gives each sample one class."
        )
    return scored
