"""Checks that every layer of `neuro.layers` gives the same outputs and gradients on a device as on the CPU.

They run in float64. In float32 the order of a sum can move a voltage over its threshold, and that one spike
would change all that follows.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from neuro import layers
from neuro.experiment.measuring.checks import Check
from neuro.layers.dynamics import RESETS, SURROGATES

_STEPS, _BATCH, _TOKENS, _WIDTH, _VOCABULARY = 4, 3, 7, 16, 20
_TOLERANCE = 1e-8  # of the largest value

Case = tuple[nn.Module, tuple[Tensor, ...]]


class _SeededPoisson(layers.PoissonEncoder):
    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return super().forward(x, torch.Generator().manual_seed(0))


def _currents() -> Tensor:
    return 0.5 + torch.randn(_STEPS, _BATCH, _TOKENS, _WIDTH, dtype=torch.float64)


def _spikes() -> Tensor:
    return (_currents() > 0.7).double()


def _mask() -> Tensor:
    return torch.arange(_TOKENS) < torch.tensor([[_TOKENS], [_TOKENS - 2], [3]])


def _ids() -> Tensor:
    return torch.randint(_VOCABULARY, (_BATCH, _TOKENS))


def _neurons() -> Iterator[Case]:
    for surrogate in SURROGATES:
        for reset in RESETS:
            neuron = layers.LIF(0.7, reset=reset, surrogate=surrogate, learn_decay=True, learn_threshold=True)
            yield neuron, (_currents(),)
    by_channel = torch.linspace(0.3, 0.9, _WIDTH)
    yield layers.LIF(by_channel, by_channel, input_gain=0.7, detach_reset=False), (_currents(),)
    yield layers.IF(fires_when=">"), (_currents(),)
    yield layers.IntegerNeuron(learn_threshold=True), (3 * _currents(),)
    yield layers.BinaryActivation(), (_currents(),)
    yield layers.TernaryActivation(), (_currents(),)


def _encoders() -> Iterator[Case]:
    for encoder in (layers.DirectEncoder, layers.RateEncoder, layers.LatencyEncoder, _SeededPoisson):
        yield encoder(_STEPS), (_currents()[0].sigmoid(),)
    yield layers.Readout(pool=True), (_currents(), _mask())


def _linear_layers() -> Iterator[Case]:
    for linear in (layers.QuantisedLinear, layers.BinaryLinear, layers.TernaryLinear, layers.SpikingLinear):
        yield linear(_WIDTH, 9), (_currents(),)
    for embedding in (layers.BinaryEmbedding, layers.TernaryEmbedding):
        yield embedding(_VOCABULARY, _WIDTH), (_ids(),)
    yield layers.SpikingMLP(_WIDTH), (_spikes(),)
    edges = torch.randint(_TOKENS, (2, 12))
    yield layers.GraphAggregation(edges, _TOKENS), (_currents(),)
    yield layers.GraphConvolution(edges, _TOKENS, _WIDTH, 9), (_spikes(),)


def _token_mixers() -> Iterator[Case]:
    for causal in (False, True):
        for linear in (False, True):
            yield layers.SpikingAttention(_WIDTH, 2, causal=causal, linear=linear), (_spikes(), _mask())
    yield layers.SpikingAttention(_WIDTH, 2, binary_scores=True), (_spikes(),)
    yield layers.BinaryAttention(_WIDTH, 2), (_currents(), _mask())
    yield layers.TernaryAttention(_WIDTH, 2), (_currents(), _mask())
    yield layers.SpikingRecurrence(_WIDTH), (_spikes(),)


def _whole_models() -> Iterator[Case]:
    yield layers.SpikingTransformerBlock(_WIDTH, 2, shortcut="spikes"), (_spikes(), _mask())
    yield layers.SpikingClassifier(_VOCABULARY, 3, _WIDTH), (_ids(), _mask())
    yield layers.SpikingLanguageModel(_VOCABULARY, _WIDTH), (_ids(),)


GROUPS = {
    "neurons": _neurons,
    "encoders": _encoders,
    "linear layers": _linear_layers,
    "attention and recurrence": _token_mixers,
    "whole models": _whole_models,
}


def checks(device: str, _folder: Path) -> Iterator[Check]:
    for name, cases in GROUPS.items():
        yield Check(name, partial(_compare, cases, device))


def _compare(cases: Callable[[], Iterator[Case]], device: str) -> str:
    torch.manual_seed(0)
    count, worst = 0, 0.0
    for layer, inputs in cases():
        _unsettle(layer.double())
        for mode in ("train", "eval"):
            layer.train(mode == "train")
            expected, found = _results(layer, inputs, "cpu"), _results(layer, inputs, device)
            for kind, wanted in expected.items():
                error = float((found[kind] - wanted).abs().max() / wanted.abs().max().clamp(min=1e-30))
                if not error <= _TOLERANCE:
                    which = f"{type(layer).__name__} in {mode} mode"
                    raise AssertionError(f"the {kind} of {which} are off by {error:.1e} of the largest")
                worst = max(worst, error)
        count += 1
    return f"outputs and gradients of {count} layers agree within {worst:.0e}"


@torch.no_grad()
def _unsettle(layer: nn.Module) -> None:
    """Move every parameter a little. A new norm's zero bias leaves values exactly on a sign's edge."""
    for parameter in layer.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    for norm in layer.modules():
        if isinstance(norm, nn.BatchNorm1d) and norm.running_var is not None:
            norm.running_var.fill_(0.1)  # so that neurons fire in eval mode too


def _results(layer: nn.Module, inputs: tuple[Tensor, ...], device: str) -> dict[str, Tensor]:
    """The outputs of a copy of a layer on a device, and any gradients of its input and its parameters."""
    layer = copy.deepcopy(layer).to(device)
    first, *others = (x.to(device, copy=True) for x in inputs)
    outputs = layer(first.requires_grad_(first.is_floating_point()), *others)
    results = {"outputs": outputs.detach().cpu()}
    if outputs.requires_grad:
        weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
        (outputs * weights.to(outputs)).sum().backward()
        gradients = [x.grad.flatten().cpu() for x in (first, *layer.parameters()) if x.grad is not None]
        results["gradients"] = torch.cat(gradients)
    return results
