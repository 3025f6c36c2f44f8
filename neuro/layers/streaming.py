"""Runs any model of these layers on a few time steps at a time."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from neuro.layers.neurons import LIF


def stream(
    model: nn.Module, *inputs: Any, state: Mapping[str, Tensor] | None = None, **named: Any
) -> tuple[Any, dict[str, Tensor]]:
    """Call a model with its neurons where `state` left them. Returns its output, and their new state."""
    paths: dict[nn.Module, str] = {
        module: path for path, module in model.named_modules() if isinstance(module, LIF)
    }
    calls: Counter[nn.Module] = Counter()
    after: dict[str, Tensor] = {}

    def key(neuron: nn.Module) -> str:
        return paths[neuron] + (f"#{calls[neuron]}" if calls[neuron] > 1 else "")

    def resume(neuron: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        calls[neuron] += 1
        return args, kwargs | {"state": (state or {}).get(key(neuron)), "return_state": True}

    def keep(neuron: nn.Module, _: Any, output: tuple[Tensor, Tensor]) -> Tensor:
        spikes, after[key(neuron)] = output
        return spikes

    with ExitStack() as hooks:
        for neuron in paths:
            hooks.enter_context(neuron.register_forward_pre_hook(resume, with_kwargs=True))
            hooks.enter_context(neuron.register_forward_hook(keep, prepend=True))
        return model(*inputs, **named), after
