"""The `neurobench` section of a model that spikes already, counted on the source as the package does."""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from neuro.conversion.calls import first_tensor
from neuro.conversion.copies import private_copy
from neuro.engine.run import PipelineRun
from neuro.experiment.models.source import Source
from neuro.experiment.sections.neurobench import ACS, DENSE, MACS, NeuroBench, PipelineNeuroBench
from neuro.experiment.sections.section import EvalBatch
from neuro.network.pipeline.pipeline import Pipeline
from neuro.progress import Progress
from neuro.result.network import NeuroBenchResult

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_CONNECTIONS = nn.Linear, *_CONVOLUTIONS
_ACTIVATIONS = nn.ReLU, nn.Sigmoid  # which the package counts beside any spiking neurons


class SourceNeuroBench(NeuroBench[PipelineRun]):
    """Counts with hooks on a copy of the source. The converted network's own metrics stand beside these."""

    def __init__(self, source: Source, network: Pipeline) -> None:
        super().__init__()
        self._of_network = PipelineNeuroBench()
        self._sizes = partial(Counter, _sizes(source.module))
        self._voltages: dict[nn.Module, Tensor] = {}  # after each snnTorch neuron's last step in this batch
        self._source: Source | None = replace(source, held=self._hooked(source.module, network), memo=None)

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        assert self._source
        self._of_network.observe(batch, run)
        self._samples += run.activity.samples
        self._source.output(batch.inputs)
        self._voltages.clear()

    def summary(self) -> NeuroBenchResult:
        network = self._of_network.summary()
        beside = {"attention_products": network.attention_products, "network": network}
        return super().summary().model_copy(update=beside)

    def close(self, progress: Progress) -> None:
        super().close(progress)
        self._source = None  # which frees the copy

    def _hooked(self, model: nn.Module, network: Pipeline) -> nn.Module:
        modules: dict[str, Any] = dict((model := private_copy(model)).named_modules())
        kinds = (*_ACTIVATIONS, *(type(modules[path]) for path in network.neurons if path in modules))
        snntorch_neuron: Any = getattr(sys.modules.get("snntorch"), "SpikingNeuron", ())
        for path, module in modules.items():
            is_snntorch = isinstance(module, snntorch_neuron)
            if isinstance(module, _CONNECTIONS):
                module.register_forward_pre_hook(self._count_operations)
            if is_snntorch or isinstance(module, kinds):
                module.register_forward_hook(partial(self._count_spikes, path))
            if is_snntorch and hasattr(module, "mem"):
                module.register_forward_hook(self._count_updates)
        return model

    def _count_operations(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        """Count one call's pairs of input and weight. They are ACs if every input is −1, 0 or 1."""
        for x in inputs[:1]:
            is_active, are_spikes = x != 0, bool(((x == 0) | (x.abs() == 1)).all())
            self._fixed[ACS if are_spikes else MACS] += _pairs(layer, is_active, layer.weight != 0)
            self._fixed[DENSE] += _pairs(layer, torch.ones_like(is_active), torch.ones_like(layer.weight))

    def _count_spikes(self, path: str, _: nn.Module, __: Any, output: Any) -> None:
        spikes = first_tensor(output)
        self._spikes[path] += int(spikes.count_nonzero())
        self._outputs[path] += spikes.numel()

    def _count_updates(self, neuron: Any, *_: Any) -> None:
        """Count every voltage in a neuron module's first step, and those that change in each later one."""
        before, self._voltages[neuron] = self._voltages.get(neuron), neuron.mem
        self._updates += neuron.mem.numel() if before is None else int((before != neuron.mem).sum())


def _pairs(layer: Any, inputs: Tensor, weights: Tensor) -> int:
    """Count the pairs of a marked input and a marked weight that a layer multiplies."""
    if not isinstance(layer, _CONVOLUTIONS):
        return int(inputs.reshape(-1, layer.in_features).sum(0) @ weights.sum(0, dtype=torch.int64))
    # The count is linear in both, so one image and one filter for each group stand for all of them.
    image = inputs.reshape(-1, *inputs.shape[1 - weights.ndim :]).sum(0, keepdim=True, dtype=torch.float64)
    filters = weights.unflatten(0, (layer.groups, -1)).sum(1, dtype=torch.float64)
    return round(float(layer._conv_forward(image, filters, None).sum()))


def _sizes(model: nn.Module) -> Counter[str]:
    weights = [module.weight for module in model.modules() if isinstance(module, _CONNECTIONS)]
    return Counter(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        weights=sum(weight.numel() for weight in weights),
        synapses=sum(int(weight.count_nonzero()) for weight in weights),
        bytes=sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())),
    )
