"""Rules for the modules that are taken whole: neurons, and the quantised layers of `neuro.layers`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from neuro.conversion.nodes import Embedded
from neuro.conversion.spiking import libraries, nodes, products
from neuro.conversion.spiking.addresses import ANY_STEP, View
from neuro.conversion.spiking.builder import Builder
from neuro.conversion.tracing.traced import UnsupportedError
from neuro.layers import LIF, BinaryActivation, BinaryEmbedding, QuantisedLinear
from neuro.layers.attention import Attention
from neuro.layers.grid import OnGrid
from neuro.network.host import Lookup

_TIES = 0.002  # the share of a library's spikes that may differ from ours in the last bit of a float


def is_leaf(module: nn.Module) -> bool:
    is_quantised = isinstance(module, QuantisedLinear) and module.weight_bits is not None
    return (
        is_quantised
        or isinstance(module, BinaryActivation | BinaryEmbedding | OnGrid)
        or libraries.is_neuron(module)
    )


@contextmanager
def with_scores(model: nn.Module) -> Iterator[None]:
    """Attention in linear time gives the same numbers the other way round, which a chip takes."""
    linear = [module for module in model.modules() if isinstance(module, Attention) and module.linear]
    try:
        for module in linear:
            module.linear = False
        yield
    finally:
        for module in linear:
            module.linear = True


def lookup(graph: Builder, ids: View, table: Tensor) -> View:
    if not isinstance(ids.node, nodes.Ids):
        raise UnsupportedError("it may look up only the ids that the model is given")
    node = graph.node(Embedded, (), table.shape[1], (Lookup(ids.node.name, table.detach().numpy().copy()),))
    return ids.moved(lambda part: part.unsqueeze(-1)).then(node, channel=torch.arange(node.width))


class Leaves:
    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        self._calls: Counter[nn.Module] = Counter()
        self._made: dict[nn.Module, nodes.Neuron] = {}
        self._states: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def views(self, module: nn.Module, x: View, values: Tensor, outputs: tuple[Tensor, ...]) -> list[View]:
        """One for each output of a call."""
        graph = self._graph
        if isinstance(module, BinaryEmbedding):
            return [lookup(graph, x, module.table())]
        if isinstance(x.node, nodes.Ids | nodes.Mask | nodes.Outer):
            raise UnsupportedError("it must be given a token's activations")
        if isinstance(module, OnGrid):
            return [self._on_grid(x)]
        if isinstance(module, QuantisedLinear):
            levels, gain, offset = (own.detach() for own in module.folded())
            sums = products.linear(
                graph, self._on_grid(x), levels.float(), offset, gain=gain, bits=module.weight_bits
            )
            return [self._on_grid(sums)]
        if isinstance(module, BinaryActivation):
            x, (lowest, edges) = graph.tight(graph.settled(x)), module.stairs()
            return [x.then(graph.node(nodes.Stairs, (x.node,), x.node.width, lowest, tuple(edges)))]
        return self._neuron(module, x, values, outputs)

    def _on_grid(self, x: View) -> View:
        x = self._graph.settled(x)
        return (
            x
            if isinstance(x.node, nodes.OnGrid)
            else x.then(self._graph.node(nodes.OnGrid, (x.node,), x.node.width))
        )

    def _neuron(self, module: Any, x: View, values: Tensor, outputs: tuple[Tensor, ...]) -> list[View]:
        graph, how, on_grid = self._graph, libraries.dynamics(module), getattr(module, "on_grid", False)
        x = graph.tight(graph.of_one_token(self._in_its_step(module, x)))
        x = graph.affine(self._on_grid(x) if on_grid and how.gain != 1 else x, how.gain)
        decay, threshold = (graph.per_channel(x, own) for own in (how.decay, how.threshold))
        fading = None if how.current_decay is None else graph.per_channel(x, how.current_decay)
        options = torch.arange(x.node.width), how.reset, how.strict, how.levels, fading
        neuron = graph.node(
            nodes.Neuron, (x.node,), x.node.width, decay, threshold, *options, on_grid=on_grid
        )
        if not isinstance(module, LIF):
            if self._made.setdefault(module, neuron) is not neuron:
                raise UnsupportedError(
                    "its input differs from call to call, as in a recurrent network. Read that from NIR"
                )
            self._check(module, how, values, outputs[0])
        voltage = graph.again(
            replace(neuron, gives="before" if getattr(module, "reset_delay", True) else "after")
        )
        others = [x.then(nodes.Opaque("", (), x.node.width))] * (len(outputs) - 2) + [x.then(voltage)]
        return [graph.affine(x.then(neuron), how.height), *others][: len(outputs)]

    def _in_its_step(self, neuron: nn.Module, x: View) -> View:
        steps, step = self._graph.steps, torch.tensor(self._calls[neuron])
        self._calls[neuron] += not isinstance(neuron, LIF)
        if libraries.takes_all_steps(neuron):
            step = step * steps + torch.arange(x.shape[0]).view(-1, *[1] * (len(x.shape) - 1))
            if x.along(0) - {"step"} or x.shape[0] != steps:
                raise UnsupportedError(f"its first axis must be the {steps} time steps")
        if step.max() >= steps or not ((x.step == step) | (x.step == ANY_STEP)).all():
            raise UnsupportedError(
                "it must be given each time step once and in order, so it cannot serve two layers, or a "
                "recurrent network, which can be read from NIR"
            )
        return x.then(x.node, step=step)

    def _check(self, module: nn.Module, how: libraries.Dynamics, currents: Tensor, spikes: Tensor) -> None:
        """A subclass or an option may change what a library's neuron does."""
        if not libraries.takes_all_steps(module):
            currents, spikes = currents.unsqueeze(0), spikes.unsqueeze(0)
        for x, fired in zip(currents, spikes, strict=True):
            expected, self._states[module] = how.step(x, self._states.get(module, (0 * x, 0 * x)))
            if (expected != fired).sum() > _TIES * fired.numel():
                raise UnsupportedError("its spikes are not those of its library's usual equations")
