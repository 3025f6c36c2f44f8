"""Times an experiment's source model, and writes the file of that measurement."""

import hashlib
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from neuro.cost.devices.gpus import Measurement
from neuro.errors import InputError
from neuro.experiment import data
from neuro.experiment.inputs import prepared
from neuro.experiment.measuring.plan import TimingPlan
from neuro.experiment.models.source import load_module
from neuro.experiment.models.spec import ModelSpec
from neuro.experiment.schema import Experiment
from neuro.files.document import MAX_BYTES
from neuro.files.guard import OutputFile, head
from neuro.files.unicode import valid

if TYPE_CHECKING:
    from neuro.experiment.measuring.source import Samples

_SEAL = b"# SHA-256 of the lines below, as measured: "


def measure(
    experiment: Experiment, plan: TimingPlan, out: Path, announce: Callable[[str], None]
) -> Measurement:
    """Time the experiment's source model, and write the result to `out`."""
    model = ModelSpec.of(experiment)
    if not model.is_torch:
        problem = "only a non-spiking source can be measured. Name a torch model, with its calibration."
        raise experiment.error("model.source", problem)
    if model.model.layers:
        raise experiment.error("model.layers", "only a whole model can be measured. Remove layers.")
    output = output_file(out)
    output.require_replaceable()
    dataset = data.read_section(experiment, "data")
    announce("loading the model")
    source = load_module(model, experiment.settings.seed)
    if source.task == "seq2seq":
        raise experiment.error("model.source", "an encoder-decoder cannot be measured. Use a modelled GPU.")
    (dataset,), _ = prepared([dataset], model, source, experiment.settings.convert.max_tokens)
    if source.max_tokens and max(plan.lengths, default=0) > source.max_tokens:
        raise InputError(f"--lengths: the model takes {source.max_tokens} tokens, not {max(plan.lengths)}.")
    if plan.decode and not getattr(source.module, "can_generate", bool)():
        raise InputError(f"--decode: {model.title} is not a Hugging Face language model. Leave it out.")
    with warnings.catch_warnings(action="ignore"):
        from neuro.experiment.measuring.source import Samples

        return record(model.title, source.module, Samples.of(dataset, source), plan, output, announce)


def output_file(path: Path) -> OutputFile:
    """A measurement's file, which replaces only an earlier measurement that nobody has edited."""
    return OutputFile(path, "a measurement as measure wrote it", _is_as_measured)


def record(
    title: str,
    module: Any,
    samples: "Samples",
    plan: TimingPlan,
    output: OutputFile,
    announce: Callable[[str], None],
) -> Measurement:
    """Time a torch module on some samples, and write the result to `output`."""
    from neuro.experiment.measuring.machine import time_model

    content = valid(time_model(title, module, samples, plan, announce))
    measurement = Measurement.model_validate(content)
    _write(content, output)
    return measurement


def _write(content: dict[str, Any], output: OutputFile) -> None:
    """Write a measurement's file, with one line for each timing."""
    timings = [CommentedMap(timing) for timing in content["timings"]]
    for timing in timings:
        timing.fa.set_flow_style()
    writer = YAML()
    writer.width = 140
    writer.dump(content | {"timings": timings}, body := io.BytesIO())
    with output.writing() as file:
        file.write_bytes(_sealed(body.getvalue()))


def _sealed(body: bytes) -> bytes:
    return _SEAL + hashlib.sha256(body).hexdigest().encode() + b"\n" + body


def _is_as_measured(path: Path) -> bool:
    """Return whether `measure` wrote a file and nobody edited it. Version 0.1.0 signed it, with no seal."""
    content = head(path, MAX_BYTES)
    if _SEAL in content:
        return content == _sealed(content.partition(b"\n")[2])
    return bool(re.match(rb"format: 1\s+type: measurement\s.*?Timed on .*?\(neuro-sim\s", content, re.DOTALL))
