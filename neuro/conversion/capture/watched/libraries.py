"""Knows how SpikingJelly, snnTorch, Norse and sinabs keep their neurons' state, without importing them.

What a neuron computes is not listed here, since it is traced.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from neuro.layers import LIF, BinaryActivation, GraphAggregation, QuantisedLinear

PACKAGES = ("neuro", "norse", "sinabs", "snntorch", "spikingjelly")
# The Python modules that hold each library's neurons, or their base classes.
_NEURONS = (
    "norse.torch.module.snn",
    "sinabs.layers.stateful_layer",
    "snntorch._neurons",
    "spikingjelly.activation_based.neuron",
    "spikingjelly.clock_driven.neuron",
)
_RESETS = ("reset", "reset_mem", "reset_state", "reset_states")


def _kinds(module: nn.Module, package: str) -> set[str]:
    """The names of the classes of a package that a module is an instance of."""
    return {kind.__name__ for kind in type(module).__mro__ if kind.__module__.partition(".")[0] == package}


def is_neuron(module: nn.Module) -> bool:
    """True for a neuron of one of the four libraries."""
    return any(kind.__module__.startswith(_NEURONS) for kind in type(module).__mro__)


def is_spiking(model: nn.Module) -> bool:
    """True if a model's classes show that it spikes already. Only a run can find hand-written neurons."""
    ours = LIF, BinaryActivation, GraphAggregation, QuantisedLinear
    return any(is_neuron(m) or isinstance(m, ours) for m in model.modules())


def takes_one_step(neuron: nn.Module) -> bool:
    """True if a library's neuron is called once for each time step."""
    if jelly := _kinds(neuron, "spikingjelly"):
        return getattr(neuron, "step_mode", "s") == "s" and not any("MultiStep" in name for name in jelly)
    snntorch = _kinds(neuron, "snntorch")
    is_cell = any(name.endswith("Cell") for name in _kinds(neuron, "norse"))
    return is_cell or ("SpikingNeuron" in snntorch and "StateLeaky" not in snntorch)


@contextmanager
def at_rest(model: nn.Module) -> Iterator[None]:
    """Start a model's neurons from rest, and give them back their own state afterwards.

    A module in eval mode gets back all its attributes, so state that has no reset starts as it was given.
    """
    with ExitStack() as undo:
        resets = {m: _reset_of(m) for m in model.modules() if not isinstance(m, ScriptModule)}
        for module, reset in resets.items():
            if reset or not module.training:
                undo.callback(_snapshot(module, copies=bool(reset)))
            if not module.training and is_neuron(module) and getattr(module, "backend", None) == "cupy":
                module.backend = "torch"  # type: ignore[assignment]  # CuPy's kernels bypass torch
        for reset in filter(None, resets.values()):
            reset()
        # `snntorch.utils.reset` clears every neuron on this list, which a copy of one never joins.
        if neurons := [module for module in resets if "SpikingNeuron" in _kinds(module, "snntorch")]:
            base = sys.modules["snntorch"].SpikingNeuron
            undo.callback(setattr, base, "instances", base.instances)
            base.instances = neurons
        yield


def _reset_of(module: nn.Module) -> Callable[[], object] | None:
    """The method that brings a module's state to rest. Where there are weights, it might draw them anew."""
    if "StatefulLayer" in _kinds(module, "sinabs"):  # its reset keeps the shape, and so a batch's size
        return lambda: module._buffers.update(
            {name: x.new_zeros(0) for name, x in module._buffers.items() if x is not None}
        )
    methods = [method for name in _RESETS if inspect.ismethod(method := getattr(module, name, None))]
    is_safe = (
        _kinds(module, "spikingjelly") or is_neuron(module) or all(p.ndim < 2 for p in module.parameters())
    )
    return next((method for method in methods if is_safe and not inspect.signature(method).parameters), None)


def _snapshot(module: nn.Module, copies: bool) -> Callable[[], None]:
    """Return what restores a module's attributes. With `copies`, it gets copies of its tensors till then."""
    tables: list[dict[str, Any]] = [vars(module), module._buffers, vars(module).get("_memories", {})]
    saved = list(map(dict, tables))
    for table in tables if copies else ():
        table.update({name: x.detach().clone() for name, x in table.items() if isinstance(x, Tensor)})
    return partial(_restore, tables, saved)


def _restore(tables: list[dict[str, Any]], saved: list[dict[str, Any]]) -> None:
    for table, before in zip(tables, saved, strict=True):
        table.clear()
        table.update(before)
