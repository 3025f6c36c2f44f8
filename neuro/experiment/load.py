"""The first stage: reads an experiment's model and data. Whatever is quick to check comes first."""

from dataclasses import replace

import numpy as np

from neuro.errors import InputError
from neuro.experiment import data, spotting
from neuro.experiment.circuits import CircuitModel
from neuro.experiment.data import ratings
from neuro.experiment.inputs import Datasets, Inputs, labelled, main_spec, prepared
from neuro.experiment.models.source import Source, load_source
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.models.targets import Targets
from neuro.experiment.schema import Experiment
from neuro.experiment.sections import adapt, retrieval
from neuro.experiment.sketched import SketchInputs
from neuro.progress import Progress

_RATINGS_TO_CALIBRATE_ON = 256


def load(experiment: Experiment, progress: Progress) -> Inputs | CircuitModel | SketchInputs:
    """Load an experiment's model, and check its data against it."""
    spec = main_spec(experiment)
    if experiment.settings.sketch:
        return SketchInputs(experiment, spec, _load_sibling(experiment, progress))
    if spec.is_circuit:
        return CircuitModel.of(experiment, spec)
    datasets = read_datasets(experiment, spec)
    baseline = ModelSpec.of(experiment, "baseline_model") if experiment.settings.baseline_model else None
    with progress.timing("convert"), progress.step("Loading the model"):
        if experiment.settings.stream:
            source = spotting.load_spotter(experiment, spec, datasets)
        else:
            source = load_source(spec, experiment.settings.seed)
        source = replace(source, task="ranking") if experiment.settings.ratings else source
        return replace(checked_inputs(experiment, spec, source, datasets), baseline=baseline)


def _load_sibling(experiment: Experiment, progress: Progress) -> Inputs | None:
    like = load(sibling, progress) if (sibling := experiment.sibling()) else None
    if not isinstance(like, Inputs | None):
        raise experiment.error(
            "sketch.like", "this experiment runs a circuit. Name one that converts a model."
        )
    return like


def read_datasets(experiment: Experiment, spec: ModelSpec) -> Datasets:
    """Read and check the data of a model that is not a circuit. This imports neither torch nor a model."""
    settings = experiment.settings
    if settings.ratings:
        datasets = _read_ratings(experiment)
    elif settings.stream:
        datasets = spotting.read_clips(experiment)
    else:
        datasets = Datasets(
            scored=data.read_section(experiment, "data"),
            calibration=None if spec.kind == "network" else data.read_section(experiment, "calibration"),
            training=data.read_section(experiment, "train", "data") if settings.train else None,
        )
    if settings.simulate:
        raise experiment.error("simulate", "a converted network sets its own ticks. Remove simulate.")
    if settings.adapt:
        datasets = replace(datasets, stream=adapt.read_stream(experiment, datasets.scored))
    if settings.retrieval:
        with experiment.document.blame("retrieval"):
            datasets = replace(datasets, scored=retrieval.searchable(datasets.scored, settings.retrieval))
    return datasets


def checked_inputs(
    experiment: Experiment, spec: ModelSpec, source: Source, datasets: Datasets, max_tokens: int | None = None
) -> Inputs:
    """Check the data against a loaded model. `max_tokens` applies unless the experiment sets its own."""
    settings = experiment.settings
    wanted = settings.convert.max_tokens or max_tokens
    given = [dataset for dataset in (datasets.scored, datasets.calibration) if dataset]
    (scored, *calibration), max_tokens = prepared(given, spec, source, wanted)
    if (
        source.task in ("classification", "spotting")
        and len(source.labels) > 1
        and not (source.blocks or settings.adapt)
    ):
        scored = labelled(scored, source.labels, len(source.labels))  # to fail before the conversion
    wanted = wanted or (max_tokens if isinstance(scored, data.Windows) else None)
    datasets = replace(datasets, scored=scored, calibration=calibration[0] if calibration else None)
    options = replace(settings.convert.options(), max_tokens=wanted)
    if source.task == "seq2seq" and not source.blocks:
        first = source.arguments(next((datasets.calibration or scored).batches()).inputs)
        source = replace(source, targets=Targets.of(source.module, source.network, first, wanted))
    return Inputs(experiment, spec, source, datasets, options, max_tokens)


def _read_ratings(experiment: Experiment) -> Datasets:
    """Split a recommender's one file of ratings into samples to score, to calibrate on and to learn from."""
    document, spec, given = experiment.document, experiment.settings.ratings, experiment.settings.data
    assert spec
    if not (given and given.path) or given.text or given.label or given.length:
        problem = "a recommender takes `data: {path: FILE}`. Name its columns under ratings."
        raise experiment.error("data", problem)
    path = document.path_at(("data", "path"), given.path)
    for key in (("train", "data"), ("calibration",)):
        other = experiment.section(*key)
        if other and document.path_at((*key, "path"), other.path or "").resolve() != path.resolve():
            with document.blame(*key):
                raise InputError("a recommender takes all it needs from data. Give the file as data.path.")
    with document.blame("data", "path"):
        training, scored = ratings.split(ratings.read(path, spec, given), spec, path, given)
    spread = np.linspace(0, len(training) - 1, min(_RATINGS_TO_CALIBRATE_ON, len(training)), dtype=np.int64)
    return Datasets(scored, training.take(spread), training)
