"""The models that a GPU's constants are fitted to. Their weights are random, so nothing is downloaded."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf

from neuro.conversion.calls import Call
from neuro.cost import devices
from neuro.cost.devices.gpus import Measurement
from neuro.experiment.measuring import measurement, meters
from neuro.experiment.measuring.checks import Check, NotRunError
from neuro.experiment.measuring.plan import TimingPlan
from neuro.experiment.measuring.source import Samples

_SECONDS = 0.9  # at each shape, in which NVML's counter moves often enough
_TOKEN_IDS = 1000, 30_000  # ordinary words in every vocabulary below


class StandardModel(NamedTuple):
    """A function that builds a model, and the shapes to time it at."""

    build: Callable[[], Any]
    lengths: tuple[int, ...]
    batches: tuple[int, ...]
    decodes: bool = False


def _distilbert() -> Any:
    return hf.DistilBertForSequenceClassification(hf.DistilBertConfig())


def _bert_base() -> Any:
    return hf.BertForSequenceClassification(hf.BertConfig())


def _gpt2() -> Any:
    return hf.GPT2LMHeadModel(hf.GPT2Config())


def _wide_decoder() -> Any:
    """Six Llama blocks, whose decode steps wait for memory as those of a large model do."""
    return hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=6, num_key_value_heads=8))


MODELS = {
    "distilbert": StandardModel(_distilbert, (8, 16, 32, 128, 512), (1, 8, 64, 512)),
    "bert-base": StandardModel(_bert_base, (32, 128, 512), (1, 8, 64, 256)),
    "gpt2": StandardModel(_gpt2, (32, 128, 1024), (1, 8, 64), decodes=True),
    "wide-decoder": StandardModel(_wide_decoder, (128, 1024), (1, 8, 64), decodes=True),
}


def checks(part: str, device: str, folder: Path, deadline: float) -> Iterator[Check]:
    """Measure the model of a part, such as `gpt2` or `gpt2-compiled`, into a file in `folder`."""
    name, file = part.removesuffix("-compiled"), folder / f"{part}.yaml"
    model, compiles = MODELS[name], name != part
    plan = TimingPlan(device, lengths=model.lengths, batches=model.batches, seconds=_SECONDS)
    plan = replace(plan, decode=model.decodes, compiles=compiles, deadline=deadline)
    plan = replace(plan, note="The weights and the tokens are random.")
    if compiles:
        plan = replace(plan, runtimes=("fused",))
    yield Check("timings", partial(_time, name, plan, file))
    yield Check("energy", partial(_energy, file))


def _time(name: str, plan: TimingPlan, file: Path) -> str:
    torch.manual_seed(0)
    ids = torch.randint(*_TOKEN_IDS, (8, 128))
    with torch.device(plan.device or "cpu"):
        module = MODELS[name].build()
    samples = Samples(Call({"input_ids": ids}, positional=0), plan.lengths)
    measured = measurement.record(name, module, samples, plan, measurement.output_file(file), print)
    if " failed (" in (fused := measured.methods["fused"]):
        raise AssertionError(f"{file.name} has slower timings than it should: {fused}")
    planned = len(plan.runtimes) * (1 + plan.decode) * len(plan.lengths) * len(plan.batches)
    return f"{file.name} has {len(measured.timings)} of {planned} shapes"


def _energy(file: Path) -> str:
    """Check that a measurement has powers, and that its meter noticed the work."""
    if not file.exists():
        raise NotRunError("nothing was timed")
    measured = devices.load(file)
    assert isinstance(measured, Measurement)
    if measured.idle_w is None:
        raise NotRunError(measured.description.partition(meters.UNMETERED)[2].partition(". ")[0])
    idle_w, most_w = measured.idle_w.value, max(timing.power_w or 0 for timing in measured.timings)
    if most_w <= idle_w:
        raise AssertionError(f"work draws at most {most_w:g} W, and rest {idle_w:g} W. Is the GPU shared?")
    return f"{idle_w:g} W at rest, and up to {most_w:g} W at work"
