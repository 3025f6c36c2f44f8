"""Turns an exported program into the operator graph, by running it on a probe batch.

Whatever does not depend on the activations (masks, positions, folded weights) is simply computed.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from neuro.conversion import passes
from neuro.conversion.arguments import Arguments
from neuro.conversion.attention import Scores
from neuro.conversion.embeddings import Ids, TooLongError
from neuro.conversion.export import source_path
from neuro.conversion.graph import Graph
from neuro.conversion.rules import IDENTITIES, LAYOUT, RULES, SHAPE_ONLY, operator_name
from neuro.conversion.traced import Probe, Site, Traced, UnsupportedError
from neuro.errors import ConversionError, InputError, first_line
from neuro.network.host import Signature
from neuro.network.readout import USUAL_ORDER, Axes, Axis
from neuro.network.source import USUAL_MAX_TOKENS

_PROBLEMS_LISTED = 10
# Indices need not lie in memory as the activations did, so a view of them may have to copy.
_COPYING: dict[Any, Any] = {
    torch.ops.aten.view.default: torch.ops.aten.reshape.default,
    torch.ops.aten._unsafe_view.default: torch.ops.aten.reshape.default,
    torch.ops.aten.view_as.default: torch.ops.aten.reshape_as.default,
}


@dataclass(frozen=True)
class _Failed:
    """Stands in for a value that has no spiking form. It is an error only if the output needs it."""

    problems: tuple[str, ...]


def trace(arguments: Arguments, max_tokens: int | None) -> Graph:
    """The graph for samples of up to `max_tokens`; by default 512, or what the model or example sets."""
    failures = []
    for signature in arguments.readings():
        example = arguments.call.tensors[signature.used[0]]
        longest = example.shape[int(signature.layout == "batch, token")]
        wanted = max_tokens or max(USUAL_MAX_TOKENS, longest)
        tokens = min(wanted, arguments.limit(signature, "token") or wanted)
        try:
            outcome = _trace(arguments, signature, tokens)
        except TooLongError as error:
            tokens -= error.excess
            outcome = _trace(arguments, signature, tokens)
        if isinstance(outcome, Graph):
            if max_tokens and tokens < max_tokens:
                raise InputError(
                    f"max_tokens is {max_tokens}, but the model takes at most {tokens}. Lower it."
                )
            return outcome
        failures.append(outcome.problems)
    problems = min(failures, key=len)
    more = [f"and {len(problems) - _PROBLEMS_LISTED} more"] if len(problems) > _PROBLEMS_LISTED else []
    raise ConversionError(
        "The model has operators with no spiking form:\n"
        + "".join(f"  {problem}\n" for problem in [*problems[:_PROBLEMS_LISTED], *more])
        + "Replace them. Encoders convert: linear layers, attention that is not causal, softmax, LayerNorm, "
        "GELU, ReLU, tanh, sigmoid, residuals, and sums or means over tokens."
    )


def _trace(arguments: Arguments, signature: Signature, tokens: int) -> Graph | _Failed:
    probe, values = arguments.probe(signature, tokens)
    with torch.no_grad():
        interpreter = _Interpreter(arguments.program, probe)
        *_, result = interpreter.run(initial_env=values, enable_io_processing=False)
    if isinstance(result, _Failed):
        return result
    try:
        if not isinstance(result, Traced) or isinstance(result.node, Ids | Scores):
            raise UnsupportedError("it must be activations that depend on the input")
        result, axes = _output_axes(result, probe)
        output, _ = result.as_vectors()
    except UnsupportedError as reason:
        return _Failed((f"the first output: {reason}",))
    nodes = passes.live_nodes(output)
    return Graph(nodes, passes.first_token_only(nodes, "token" not in axes), signature, axes, tokens)


def _runs_over(x: Traced, axis: int, probe: Probe) -> Axis:
    if x.index.shape[axis] == 1:
        return "one"
    first, second = x.index.movedim(axis, -1)[(0,) * (x.index.ndim - 1)][:2]
    row, next_row = (int(replace(x, index=index).rows) for index in (first, second))
    if row == next_row:
        return "feature"
    return "token" if row // probe.tokens == next_row // probe.tokens else "batch"


def _output_axes(x: Traced, probe: Probe) -> tuple[Traced, Axes]:
    """The output as `[batch, token, feature]`, and what each of its own axes runs over."""
    axes = [_runs_over(x, axis, probe) for axis in range(x.index.ndim)]
    if len(probe.real) == 1 and "one" in axes:
        axes[axes.index("one")] = "batch"
    order = [axes.index(name) for name in USUAL_ORDER if name in axes]
    order += [axis for axis in range(len(axes)) if axis not in order]
    rows = probe.rows if "token" in axes else probe.rows[:, :1]
    if x.index.numel() % rows.numel() == 0:
        x = replace(x, index=x.index.permute(order).reshape(*rows.shape, -1))
    if x.index.ndim != 3 or not torch.equal(x[..., 0].rows, rows) or axes.count("feature") > 1:
        raise UnsupportedError(
            "it must hold one vector for every token, or for the first token of each sample"
        )
    return x, tuple(axes)


class _Interpreter(fx.Interpreter):
    def __init__(self, program: torch.export.ExportedProgram, probe: Probe) -> None:
        super().__init__(program.graph_module)
        self.extra_traceback = False
        self.probe = probe
        stored = {**program.state_dict, **program.constants}
        specs = program.graph_signature.input_specs
        self.paths = {spec.arg.name: spec.target for spec in specs if spec.target is not None}
        self.stored = {name: stored[path] for name, path in self.paths.items()}

    def run_node(self, n: fx.Node) -> Any:
        if n.op == "placeholder":
            stored = self.stored[n.name]
            return stored.detach() if isinstance(stored, Tensor) else stored
        if n.op != "call_function":
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        name, operands = operator_name(n.target), tree_leaves((args, kwargs))
        inherited = [problem for x in operands if isinstance(x, _Failed) for problem in x.problems]
        try:
            if inherited and not _is_known(n, name):
                raise UnsupportedError  # so that one message lists every such operator
            if not inherited:
                run = self._apply if any(isinstance(x, Traced) for x in operands) else self._fold
                return run(n, name, args, kwargs)
        except UnsupportedError as reason:
            module = _module_path(n) or "the model's own forward"
            inherited.append(f"{name} in {module}: {reason}".removesuffix(": "))
        return _Failed(tuple(dict.fromkeys(inherited)))

    def _fold(self, n: fx.Node, name: str, args: Any, kwargs: Any) -> Any:
        if name == "embedding" and 0 < (excess := int(args[1].max()) + 1 - len(args[0])) < self.probe.tokens:
            raise TooLongError(excess)
        try:
            return self.call_function(n.target, args, kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            raise UnsupportedError(self._fails_at_length(error)) from error

    def _apply(self, n: fx.Node, name: str, args: Any, kwargs: Any) -> Any:
        x = args[0]
        if n.target is operator.getitem:
            return x[args[1]]
        if name in IDENTITIES:
            if isinstance(x, Traced) and _dtype(n).is_floating_point != _dtype(n.args[0]).is_floating_point:
                raise UnsupportedError("it changes between whole and real numbers")
            return x if isinstance(x, Traced) else x.to(_dtype(n))
        try:
            if name in LAYOUT or name in SHAPE_ONLY:
                return self._on_indices(n, name, args, kwargs)
            if name not in RULES:
                raise UnsupportedError
            return RULES[name](Site(self._layer_name(n, name), self.probe), *args, **kwargs)
        except (RuntimeError, IndexError) as error:
            raise UnsupportedError(self._fails_at_length(error)) from error

    def _on_indices(self, n: fx.Node, name: str, args: Any, kwargs: Any) -> Any:
        x, plain = args[0], tree_map_only(Traced, lambda traced: traced.index, args)
        target = _COPYING.get(n.target, n.target)
        if not isinstance(x, Traced):
            return self.call_function(target, plain, kwargs)
        if name in SHAPE_ONLY:
            stand_in = torch.zeros((), dtype=_dtype(n.args[0])).expand(x.index.shape)
            return self.call_function(target, (stand_in, *plain[1:]), kwargs)
        return tree_map_only(
            Tensor, lambda index: replace(x, index=index), self.call_function(target, plain, kwargs)
        )

    def _fails_at_length(self, error: Exception) -> str:
        return f"it fails on {self.probe.tokens} tokens ({first_line(error)}); a lower max_tokens may help"

    def _layer_name(self, n: fx.Node, name: str) -> str:
        """A linear layer is named after its weights, and anything else after its module."""
        if name == "linear" and (path := self.paths.get(getattr(n.args[1], "name", ""))):
            return source_path(path).removesuffix("weight").rstrip("._")
        return _module_path(n)


def _is_known(node: fx.Node, name: str) -> bool:
    """Whether it has a rule, or is plain Python such as arithmetic on sizes."""
    return name in {*RULES, *LAYOUT, *IDENTITIES, *SHAPE_ONLY} or not hasattr(node.target, "namespace")


def _dtype(node: Any) -> torch.dtype:
    dtype: torch.dtype = node.meta["val"].dtype
    return dtype


def _module_path(node: fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return source_path(stack[-1][0]) if stack else ""
