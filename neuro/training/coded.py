"""Fine-tunes an ordinary transformer through the spike code that conversion will give it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neuro.conversion.graph.graph import Graph, magnitude_key
from neuro.conversion.graph.nodes import (
    Activation,
    Add,
    Affine,
    Embedded,
    Linear,
    Mix,
    Multiply,
    Node,
    Norm,
    Rotary,
)
from neuro.conversion.graph.passes.rewriting import Readers, changed
from neuro.conversion.graph.products import products
from neuro.conversion.options import Options
from neuro.conversion.quantise.calibrated import CalibratedQuantiser
from neuro.conversion.quantise.emulation import levels_and_spikes
from neuro.conversion.quantise.search import require_changes
from neuro.conversion.quantise.tuned import Trainable, Tuned, measured, untrained
from neuro.errors import InputError
from neuro.layers.grid import straight_through
from neuro.layers.linear import levels_of, rounded
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Graded
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.tokens import offsets
from neuro.training import attention
from neuro.training.deltas import delta_coded
from neuro.training.learner import ForwardPass, Learner, Perturbation, Prunable
from neuro.training.noise import DeviceNoise
from neuro.training.synops import product_nodes

_LARGE_LAYER = 2**16  # weights; the products of a smaller one take less time than rounding their factors


def coded(u: Tensor, code: str) -> tuple[Tensor, Tensor]:
    """Quantise `u`, in steps, with a spike code. Returns its levels and spike counts, both with gradients."""
    levels, spikes = levels_and_spikes(u.detach(), "graded" if code == "delta" else code)
    if not u.requires_grad:
        return levels, spikes
    if code in ("graded", "delta"):
        smooth = torch.sigmoid(u.abs() - Graded.SILENT_STEPS)
    else:
        smooth = torch.log1p(2 * u.abs()) / 2 if code == "binary" else u.abs()
    return straight_through(u, levels), straight_through(smooth, spikes)


def require_tunable(graph: Graph, options: Options) -> None:
    if graph.signature.source:
        raise InputError("an encoder-decoder cannot be fine-tuned through its spikes. Remove train.")
    if graph.has_windows:
        raise InputError("A float model with convolutions or pooling windows cannot be fine-tuned.")
    if any(map(graph.gate, graph.nodes)):
        raise InputError("A mixture of experts cannot be fine-tuned.")
    if options.code == "delta":
        require_changes(graph)


class _QuickLinear(Trainable):
    """A linear layer that multiplies in the dtype of its weights, and may get a device's noise."""

    _: KW_ONLY
    noise: DeviceNoise | None = None

    def sums(self, x: Tensor) -> Tensor:
        sums = functional.linear(x.to(self.weight.dtype), self.weight) + self.bias
        return sums + self.noise.error(x, self.weight.float()) if self.noise else sums


class _Sent(NamedTuple):
    """A site's values less their centres, what the code makes of them, and the spikes that this takes."""

    centred: Tensor
    decoded: Tensor
    spikes: Tensor


class CodedLearner(Learner):
    """Fine-tunes a float model through its spike code: linear weights, biases and each channel's step.

    Args:
        source: The model that is distilled from, and whose products S is counted against.
        start: The graph that learns, with its first steps. By default it is the source.
    """

    DEFAULT_LEARNING_RATE = 1e-4
    STEP_RATE = 0.02  # a step's logarithm must move by whole units, where a weight moves by hundredths
    HIDDEN_WEIGHT = 3.0  # in the loss, of the residual stream's relative squared error

    def __init__(
        self,
        source: Graph,
        calibration: Sequence[Tokens],
        options: Options,
        noise: DeviceNoise | None,
        start: Tuned | None = None,
    ) -> None:
        super().__init__()
        require_tunable(source, options)
        self._start = start = start or untrained(source, calibration, options)
        self._graph = graph = start.graph
        self._source, self._options, self._noise, self._products = source, options, noise, products(source)
        self._sites = {site: index for index, site in enumerate(graph.layers)}
        self._linears = {node: index for index, node in enumerate(chain(*graph.layers.values()))}
        self._quantiser = CalibratedQuantiser(graph, measured(start, calibration, options), start.alpha)
        self._centres = {site: torch.from_numpy(start.centres[site]).float() for site in self._sites}
        self.log_steps = nn.ParameterList(torch.from_numpy(start.steps[x]).log().float() for x in self._sites)
        self.weights = nn.ParameterList(node.weight.clone() for node in self._linears)
        self.biases = nn.ParameterList(n.bias + n.weight @ self._centres[n.inputs[0]] for n in self._linears)
        self._compared = _residual_stream(graph, source)
        self._as_teacher = {node: _quickened(node, source) for node in source.evaluated}
        self._before: tuple[Any, Tensor, dict[Node, Tensor]] | None = None

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self.weights), "peak": rate},
            {"params": list(self.biases), "peak": rate, "weight_decay": 0.0},
            {"params": list(self.log_steps), "peak": self.STEP_RATE, "weight_decay": 0.0},
        ]

    def untrained_output(self, inputs: Any) -> Tensor:
        return self._untrained(inputs)[0]

    def outcome(self, inputs: Any, perturb: Perturbation | None = None) -> ForwardPass:
        hidden = self._untrained(inputs)[1] if self.training else {}
        tokens, attended = self._graph.unpad(inputs), dict[Mix, list[Tensor]]()
        output, sent = self._run([tokens], perturb, attended)
        lengths, errors = tokens.lengths, []
        answers = offsets(lengths) + (lengths - 1) * (self._graph.answers_at == "last")
        synops: dict[Node, Tensor] = {}
        for mix, factors in attended.items():
            synops[mix.scores], synops[mix] = both = self._attention_synops(mix, factors, lengths)
            synops[mix] = both.mean() if mix.is_linear else synops[mix]  # it stands for both its products
        macs = sum(int(product.macs(lengths).sum()) for product in self._products)
        for site, (centred, _, spikes) in sent.items():
            for layer in self._graph.layers[site]:
                narrows = layer in self._graph.once and site not in self._graph.once
                synops[layer] = (spikes[answers] if narrows else spikes).sum(dim=0) @ self._fan_out(layer)
            if site in hidden:
                error = self.HIDDEN_WEIGHT * functional.mse_loss(
                    self._as_compared(site, centred), hidden[site]
                )
                rows = centred.new_tensor(len(centred))
                errors.append(torch.stack([error, hidden[site].square().mean(), rows]))
        hidden_errors = torch.stack(errors, dim=1) if errors else None
        by_product = torch.stack([synops[node] for node in product_nodes(self._graph)])
        return ForwardPass(output, by_product / max(macs, 1), macs, hidden_errors)

    def prunable(self) -> dict[str, Prunable]:
        """The layers that may be pruned: all but the last, whose errors nothing could make up for."""
        readers, layers = Counter(x for node in self._graph.nodes for x in node.inputs), {}
        for node, index in self._linears.items():
            site, layer = node.inputs[0], Prunable(self.weights[index])
            if makers := makers_of(site, readers):
                weights = tuple(self.weights[self._linears[maker]] for maker in makers.layers)
                layer = Prunable(
                    layer.weight, "heads" if isinstance(site, Mix) else "neurons", makers.units, weights
                )
            if node is not self._graph.output:
                layers[str(index)] = layer
        return layers

    def inputs_seen(self, batches: Sequence[Any]) -> dict[str, Tensor]:
        sent = self._run([self._graph.unpad(inputs) for inputs in batches])[1]
        return {str(index): sent[node.inputs[0]].decoded for node, index in self._linears.items()}

    def tuned(self) -> Tuned:
        """The graph with the weights learned, and the steps and centres that they were learned for."""
        steps, centres = dict[Node, Array](), dict[Node, Array]()

        def learned(old: Node, node: Node, _: Readers) -> Node:
            if not (isinstance(old, Linear) and isinstance(node, Linear)):
                return node
            site, weight = old.inputs[0], self._weight(old).detach()
            steps[node.inputs[0]] = self.log_steps[self._sites[site]].detach().double().exp().numpy()
            centres[node.inputs[0]] = self._centres[site].double().numpy()
            bias = self.biases[self._linears[old]].detach() - weight @ self._centres[site]
            return replace(node, weight=weight, bias=bias)

        return self._start._replace(graph=changed(self._graph, learned), steps=steps, centres=centres)

    @torch.no_grad()
    def _fan_out(self, layer: Linear) -> Tensor:
        """The number of each input's weights that are not rounded to zero."""
        step = self.log_steps[self._sites[layer.inputs[0]]].exp()
        levels, _ = levels_of(self._matrix(layer) * step, self._options.bits)
        return levels.sign_().abs_().sum(dim=0)

    def _attention_synops(self, node: Mix, inputs: list[Tensor], lengths: Array) -> Tensor:
        """The operations of attention's two products, without the unread heads that conversion drops."""
        heads = attention.synops_by_head(node, inputs, lengths.tolist(), self._quantiser)
        readers = self._graph.layers.get(node, ())
        if len(readers) == 1 and node.scores.group == 1:
            heads = heads[:, self._fan_out(readers[0]).view(node.scores.width, -1).any(dim=1)]
        return heads.sum(dim=1)

    def _matrix(self, layer: Linear, dtype: torch.dtype = torch.float32) -> Tensor:
        """A layer's weights as they have been learned."""
        weight: Tensor = self.weights[self._linears[layer]]
        return weight.to(dtype)

    def _weight(self, layer: Linear, dtype: torch.dtype = torch.float32) -> Tensor:
        """A layer's weights, rounded with the steps folded in. Eight bits cost too little to train for."""
        if (bits := self._options.weight_bits) == 8:
            return self._matrix(layer, dtype)
        step: Tensor = self.log_steps[self._sites[layer.inputs[0]]].detach().exp()
        return (rounded(self._matrix(layer) * step, bits) / step).to(dtype)

    def _as_compared(self, node: Node, centred: Tensor) -> Tensor:
        """What of a hidden state is to be like the source's."""
        return centred

    def _run(
        self,
        batches: Sequence[Tokens],
        perturb: Perturbation | None = None,
        attended: dict[Mix, list[Tensor]] | None = None,
    ) -> tuple[Tensor, dict[Node, _Sent]]:
        """Run the graph. Returns the output, and what each site sends.

        `attended` is filled with each attention's queries, keys and values.
        """
        sent: dict[Node, _Sent] = {}
        perturbed: dict[Node, Tensor] = {}

        def through_code(node: Node, slot: int, values: Tensor) -> Tensor:
            source = node.operands[slot]
            if perturb and isinstance(source, Embedded) and (source in perturbed or not perturbed):
                values = perturbed[source] = perturbed[source] if perturbed else perturb(values)
            if attended is not None and isinstance(node, Mix):
                attended.setdefault(node, []).append(values.detach())
            if node in self._linears and source not in sent:
                centred, step = values - self._centres[source], self.log_steps[self._sites[source]].exp()
                if self._options.code == "delta" and all(
                    map(self._graph.takes_changes, self._graph.layers[source])
                ):
                    lengths = np.concatenate([tokens.lengths for tokens in batches])
                    level, rate = delta_coded(centred / step, self._graph.places(source, lengths) == 0)
                    spikes = rate.expand_as(level)
                else:
                    level, spikes = coded(centred / step, self._options.code)
                sent[source] = _Sent(centred, level * step, spikes)
            return sent[source].decoded if node in self._linears else values

        def as_learned(node: Node) -> Node:
            if not isinstance(node, Linear):
                return _quickened(node, self._graph)
            weight, bias = self._weight(node, _quickest(node, self._graph)), self.biases[self._linears[node]]
            noise = self._noise if self.training else None
            return _QuickLinear(node.name, node.inputs, node.width, weight, bias, noise=noise)

        values = self._graph.evaluate(batches, through_code, instead=as_learned)
        return next(value for node, value in values if node is self._graph.output), sent

    def _untrained(self, inputs: Any) -> tuple[Tensor, dict[Node, Tensor]]:
        """The source's output and residual stream for a batch, cached for the last one."""
        if self._before is None or self._before[0] is not inputs:
            hidden, ours = dict[Node, Tensor](), {theirs: node for node, theirs in self._compared.items()}
            tokens = self._source.unpad(inputs)
            with torch.no_grad():
                for theirs, values in self._source.evaluate([tokens], instead=self._as_teacher.__getitem__):
                    if node := ours.get(theirs):
                        hidden[node] = self._as_compared(node, values - self._centres[node])
            self._before = inputs, values, hidden
        return self._before[1:]


def _quickest(layer: Linear, graph: Graph) -> torch.dtype:
    """bfloat16 for a large layer on a processor that multiplies in it. Logits need all of float32."""
    is_quicker = layer.weight.numel() >= _LARGE_LAYER and torch.cpu._is_avx512_bf16_supported()
    is_last = all(site.depth < layer.depth for site in graph.layers)
    return torch.bfloat16 if is_quicker and not is_last else torch.float32


def _quickened(node: Node, graph: Graph) -> Node:
    """A node that gives nearly the same values in less time."""
    if isinstance(node, Linear):
        return _QuickLinear(
            node.name, node.inputs, node.width, node.weight.to(_quickest(node, graph)), node.bias
        )
    return attention.BatchedMix.of(node) if isinstance(node, Mix) else node


def _residual_stream(graph: Graph, source: Graph) -> dict[Node, Node]:
    """The norms and scales that a graph's layers read, each with the source's node that it stands for."""
    sites = [site for site in graph.layers if isinstance(site, Norm | Affine)]
    if graph is source:
        return {site: site for site in sites}

    def by_name(own: Graph) -> dict[object, Node]:
        named = [((magnitude_key(x), x.width, own.tokens(x)), x) for x in own.layers]
        uses = Counter(key for key, _ in named)
        return {key: node for key, node in named if uses[key] == 1}

    theirs = by_name(source)
    return {node: theirs[key] for key, node in by_name(graph).items() if node in sites and key in theirs}


class Makers(NamedTuple):
    """The linear layers that produce a site of so many neurons or heads, with a row for each channel."""

    layers: list[Linear]
    units: int


def makers_of(site: Node, readers: Readers) -> Makers | None:
    """The layers that produce a hidden layer or attention's output, if they serve nothing else."""
    layers = _makers(site, readers) if isinstance(site, Activation | Mix | Multiply) else None
    return Makers(layers, site.scores.width if isinstance(site, Mix) else site.width) if layers else None


def _makers(node: Node, readers: Counter[Node]) -> list[Linear] | None:
    """The linear layers that produce a node, if each of its channels has its own rows in them, or None."""
    keeps_channels = isinstance(node, Activation | Add | Affine | Linear | Mix | Multiply | Rotary)
    if readers[node] > 1 or not keeps_channels:
        return None
    if isinstance(node, Linear):
        return [node]
    behind = [_makers(x, readers) if x.width == node.width else None for x in node.operands]
    return [layer for layers in behind for layer in layers or ()] if all(behind) else None
