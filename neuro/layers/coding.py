"""Encoders, which add the time axis to `[B, ...]`, and the read-out, which takes it away."""

import torch
from torch import Tensor, nn

from neuro.errors import require_choice, require_count
from neuro.layers.neurons import IF
from neuro.layers.shapes import require_layout, token_weights


class DirectEncoder(nn.Module):
    """The same current in every step."""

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
    """Evenly spaced spikes, in the share x of the steps."""

    def __init__(self, steps: int) -> None:
        super().__init__(steps)
        self.neuron = IF(reset="subtract")

    def forward(self, x: Tensor) -> Tensor:
        spikes: Tensor = self.neuron(super().forward(x))
        return spikes


class PoissonEncoder(DirectEncoder):
    """A spike with the chance x in each step. It is the host's work: keep it outside what is converted."""

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        chances = super().forward(x)
        return (torch.rand(chances.shape, generator=generator, device=x.device) < chances).to(x.dtype)


class LatencyEncoder(DirectEncoder):
    """One spike: at once for an x of 1, ever later below that, and none for 0. It too is the host's."""

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        when = torch.arange(self.steps, device=x.device).view(-1, *[1] * (x.ndim - 1))
        return ((((1 - x.clamp(max=1)) * (self.steps - 1)).round() == when) & (x > 0)).to(x.dtype)


class Readout(nn.Module):
    """The `mean`, `sum` or `last` of `[T, B, ...]` over time, and with `pool` the mean over tokens."""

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
