"""Linear layers that train with the weights which a chip will hold."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from neuro.errors import require_count
from neuro.layers import grid
from neuro.layers.neurons import LIF
from neuro.layers.shapes import require_layout


def levels_of(weight: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """Quantise weights to integer levels and a scale per row. 1 bit gives signs, and 2 give −1, 0 and 1.

    A weight of exactly zero is pruned, and stays zero.
    """
    weight, most = weight.detach(), max(2 ** (bits - 1) - 1, 1)
    if bits > 2:
        scale = torch.maximum(weight.amax(dim=-1, keepdim=True), -weight.amin(dim=-1, keepdim=True)) / most
    else:
        scale = weight.abs().sum(dim=-1, keepdim=True) / (weight != 0).sum(dim=-1, keepdim=True).clamp(min=1)
    scale = torch.where(scale > 0, scale, 1)
    levels = weight.sign() if bits == 1 else (weight / scale).round_()
    return levels.clamp_(-1, 1) if bits == 2 else levels, scale


class _Rounded(torch.autograd.Function):
    """Quantises and rescales weights. The gradient passes straight through, with no copy."""

    @staticmethod
    def forward(_: object, weight: Tensor, bits: int) -> Tensor:
        levels, scale = levels_of(weight, bits)
        return levels.mul_(scale)

    @staticmethod
    def backward(_: object, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def rounded(weight: Tensor, bits: int | None) -> Tensor:
    return weight if bits is None else _Rounded.apply(weight, bits)  # type: ignore[no-untyped-call]


class QuantisedLinear(nn.Linear):
    """A linear layer with weights of `weight_bits`. `norm` adds a BatchNorm, which conversion folds in.

    The layer takes spikes or real numbers of `[..., in_features]`, and gives currents. In eval mode it rounds
    as the engine does. With `weight_bits=None` it is in float throughout. An input of two axes may be a
    sparse tensor.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        norm: bool = False,
        weight_bits: int | None = 8,
    ) -> None:
        require_count("in_features", in_features)
        require_count("out_features", out_features)
        if weight_bits is not None:
            require_count("weight_bits", weight_bits, most=8)
        super().__init__(in_features, out_features, bias and not norm)
        self.weight_bits = weight_bits
        self.norm = nn.BatchNorm1d(out_features) if norm else None

    def forward(self, x: Tensor) -> Tensor:
        require_layout(self, x, "...", self.in_features)
        if self.weight_bits and not self.training:
            levels, gain, offset = self.folded()
            sums = functional.linear(grid.snap_payload(x := x.to_dense()), levels)
            currents = grid.snap(sums * gain, limit=2**52) + offset
            grid.warn_if_lost(self, x, currents)
            return grid.snap(currents).to(self.weight.dtype)
        x = x if x.is_floating_point() else x.to(self.weight.dtype)
        y = functional.linear(x, rounded(self.weight, self.weight_bits), self.bias)
        return self.norm(y.reshape(-1, self.out_features)).view_as(y) if self.norm else y

    def folded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The eval-mode layer as float64 `levels, gain, offset`, for `gain × (levels @ x) + offset`."""
        assert self.weight_bits
        levels, scale = levels_of(self.weight, self.weight_bits)
        gain = scale.double().squeeze(1)
        offset = torch.zeros_like(gain) if self.bias is None else self.bias.double()
        if norm := self.norm:
            assert norm.running_mean is not None
            assert norm.running_var is not None
            factor = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
            gain, offset = gain * factor, (offset - norm.running_mean) * factor + norm.bias
        levels = grid.straight_through(self.weight / scale, levels)
        return levels.double(), grid.snap_gain(gain), grid.snap(offset, limit=grid.VOLTAGE_LIMIT)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, weight_bits={self.weight_bits}"


class BinaryLinear(QuantisedLinear):
    """A linear layer with 1-bit weights: their signs, times each output neuron's mean weight magnitude."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True, *, norm: bool = False) -> None:
        super().__init__(in_features, out_features, bias, norm=norm, weight_bits=1)


class TernaryLinear(QuantisedLinear):
    """A linear layer with weights of −1, 0 or 1, times each output neuron's mean weight magnitude."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True, *, norm: bool = False) -> None:
        super().__init__(in_features, out_features, bias, norm=norm, weight_bits=2)


def copy_neuron(neuron: nn.Module | None) -> nn.Module:
    return LIF() if neuron is None else copy.deepcopy(neuron)


class SpikingLinear(nn.Module):
    """A linear layer, a BatchNorm and neurons: `[T, B, ..., in_features]` to spikes of `out_features`.

    Args:
        neuron: The neuron module, of which the layer keeps a copy. By default `LIF()`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        neuron: nn.Module | None = None,
        norm: bool = True,
        weight_bits: int | None = 8,
    ) -> None:
        super().__init__()
        self.linear = QuantisedLinear(in_features, out_features, bias, norm=norm, weight_bits=weight_bits)
        self.neuron = copy_neuron(neuron)

    def forward(self, x: Tensor) -> Tensor:
        require_layout(self, x, "T", "B", "...", self.linear.in_features)
        spikes: Tensor = self.neuron(self.linear(x))
        return spikes
