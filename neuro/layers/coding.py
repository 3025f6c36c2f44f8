"""Encoders, which add the time axis to `[B, ...]`, and the read-out, which takes it away."""

import torch
from torch import Tensor, nn

from neuro.errors import require_choice, require_count
from neuro.layers.neurons import IF
from neuro.layers.shapes import require_layout, token_weights


class DirectEncoder(nn.Module):
    """An encoder that repeats its input as the current of each of `steps` time steps."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        require_count("steps", steps)
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        require_layout(self, x, "B", "...")
        return x.expand(self.steps, *x.shape)

    def extra_repr(self) -> str:
        return f"steps={self.steps}"


class RateEncoder(DirectEncoder):
    """An encoder that turns a value x from 0 to 1 into evenly spaced spikes, in that share of the steps."""

    def __init__(self, steps: int) -> None:
        super().__init__(steps)
        self.neuron = IF(reset="subtract")

    def forward(self, x: Tensor) -> Tensor:
        spikes: Tensor = self.neuron(super().forward(x))
        return spikes


class PoissonEncoder(DirectEncoder):
    """An encoder that spikes with probability x in each step. Apply it outside the model to convert."""

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        chances = super().forward(x)
        # A generator draws only on its own device.
        device = generator.device if generator else x.device
        draws = torch.rand(chances.shape, generator=generator, device=device)
        return (draws.to(x.device) < chances).to(x.dtype)


class LatencyEncoder(DirectEncoder):
    """An encoder that spikes once: in the first step for x = 1, later for less, and never for 0.

    It is the host's work, so apply it outside the model to convert.
    """

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        when = torch.arange(self.steps, device=x.device).view(-1, *[1] * (x.ndim - 1))
        return ((((1 - x.clamp(max=1)) * (self.steps - 1)).round() == when) & (x > 0)).to(x.dtype)


class Readout(nn.Module):
    """Reduces `[T, B, ...]` over time by `mean`, `sum` or `last`. `pool` also averages over tokens."""

    def __init__(self, over_time: str = "mean", *, pool: bool = False) -> None:
        super().__init__()
        require_choice("over_time", over_time, ("mean", "sum", "last"))
        self.over_time, self.pool = over_time, pool

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        require_layout(self, x, "T", "B", *(("tokens", "width") if self.pool else ("...",)))
        x = x[-1] if self.over_time == "last" else x.mean(dim=0) if self.over_time == "mean" else x.sum(dim=0)
        if not self.pool:
            return x
        if mask is None:
            return x.mean(dim=1)
        real = token_weights(self, mask, x)
        return (x * real).sum(dim=1) / real.sum(dim=1)
