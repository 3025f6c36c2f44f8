"""Captures a model's operators with `torch.export`."""

import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from neuro.conversion import isolation
from neuro.conversion.calls import Call, is_image, plain_attention, run_source
from neuro.conversion.capture.exported import dataflow, experts
from neuro.conversion.capture.exported.branches import RecordedBranches
from neuro.conversion.capture.exported.repeats import RepeatedBlocks
from neuro.conversion.capture.stablehlo.module import Translated
from neuro.conversion.copies import copy_with, private_copy
from neuro.conversion.deferred import Deferred
from neuro.conversion.rules.custom import Rules, operator_name
from neuro.errors import ConversionError, InputError, first_line

_NO_BRANCHES = (
    "Remove Python branches and loops that depend on the input's values, or give the module a rule."
)


class _Wrapped(nn.Module):
    """Takes a call's tensors as one list, and returns some outputs and the conditions of any `branches`."""

    def __init__(
        self,
        model: nn.Module,
        call: Call,
        rules: Rules,
        outputs: int | None,
        branches: RecordedBranches | None,
    ) -> None:
        super().__init__()
        self.model, self.call, self.rules, self.outputs, self.branches = model, call, rules, outputs, branches

    def forward(self, tensors: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        with self.rules.applied(self.model), self.branches or nullcontext():
            outputs = self.call.outputs(self.model, **dict(zip(self.call.tensors, tensors, strict=True)))
        return outputs[: self.outputs], self.branches.conditions if self.branches else []


def source_path(path: str) -> str:
    """A path inside the exported program as the user's model spells it."""
    return path.partition(".")[2]


def free_axes(tensor: Tensor) -> tuple[int, ...]:
    """The axes that can stand for samples and tokens."""
    if is_image(tensor):
        return (0,)
    if tensor.ndim == 3 and tensor.is_floating_point():
        return 0, 1
    return tuple({0, tensor.ndim - 1}) if tensor.ndim else ()


def export(
    model: nn.Module, call: Call, rules: Rules, shares_blocks: bool = False, outputs: int | None = 1
) -> ExportedProgram:
    """The model's operators, for any number of samples and tokens that it allows.

    Args:
        shares_blocks: Of blocks that are alike, only the first is followed, and the rest get its operators
            and its weights. That is enough for a sketch.
        outputs: How many of the model's outputs to keep, or None for all.
    """
    # A translated module's number of samples will be fixed.
    tensors = {name: x[:2] if isinstance(model, Translated) else x for name, x in call.tensors.items()}
    examples = [_doubled(x, free_axes(x)) for x in tensors.values()]
    if any(x.ndim == 3 and x.shape[1] == 1 for x in tensors.values()):  # one token, or else one channel
        try:
            run_source(
                model, replace(call, arguments=call.arguments | dict(zip(tensors, examples, strict=True)))
            )
        except InputError:
            examples = [_doubled(x, (0,)) for x in tensors.values()]
    # `nn.TransformerEncoder` would branch on its mask's values to learn whether it is causal.
    masks_as_given = patch.object(
        nn.modules.transformer, "_detect_is_causal_mask", lambda _, is_causal=None, *__: bool(is_causal)
    )
    shapes = [dict.fromkeys(free_axes(tensor), Dim.AUTO) for tensor in examples]
    followed, weights = _with_fake_weights(model)

    def exported(branches: RecordedBranches | None) -> ExportedProgram:
        repeats = RepeatedBlocks(followed if shares_blocks else nn.Module())
        wrapped = _Wrapped(followed, call, rules, outputs, branches)
        with (
            plain_attention(),
            masks_as_given,
            repeats.skipped(),
            isolation.silenced(),
        ):  # a failure logs pages
            program = torch.export.export(wrapped, (examples,), dynamic_shapes=(shapes,))
        repeats.fill_in(program.graph)
        return program

    try:
        program = exported(None)
    except Exception as error:  # the user's code can raise anything
        run_source(
            private_copy(model, defers=True), call
        )  # a batch that it cannot take is the likelier cause
        is_branch = isinstance(error, GuardOnDataDependentSymNode)
        given = replace(call, arguments=call.arguments | dict(zip(tensors, examples, strict=True)))
        if not (is_branch and (retried := _along_its_branches(model, given, rules, exported))):
            advice = _NO_BRANCHES
            if is_branch and _routes(model, call):
                advice = f"It takes a topk, as a router does, and {experts.BY_THEIR_TOKENS}."
            raise ConversionError(
                f"torch.export cannot capture {_failing_module(followed, error)} ({first_line(error)}). "
                + advice
            ) from error
        program = retried
    for stored in (program.state_dict, program.constants):
        stored.update({name: weights[id(x)] for name, x in stored.items() if id(x) in weights})
    # Where torch.export inlines a `no_grad` block, the node that it returns forgets its other users.
    for node in program.graph.nodes:
        for operand in node.all_input_nodes:
            operand.users.setdefault(node)
    # Dead operators would seem to read an argument.
    needed = dataflow.needed_for(program.graph, [program.graph.output_node()])
    program.graph.eliminate_dead_code(lambda node: node in needed or node.op == "placeholder")
    return program


def _along_its_branches(
    model: nn.Module, call: Call, rules: Rules, exported: Callable[[RecordedBranches], ExportedProgram]
) -> ExportedProgram | None:
    """The program that branches as the model does on a call, unless a branch depends on its values."""
    branches, copy = RecordedBranches(), private_copy(model, defers=True)
    try:
        with plain_attention(), rules.applied(copy), branches:
            run_source(copy, call)
        branches.replays = True
        program = exported(branches)
    except Exception:  # the first error is the one to report
        return None
    from_arguments = dataflow.reached_by(program.graph, dataflow.user_inputs(program))
    return program if from_arguments.isdisjoint(dataflow.results(program)[1]) else None


def _routes(model: nn.Module, call: Call) -> bool:
    """True if a model takes a `topk`, as the router of a mixture of experts does."""
    with OperatorNames() as seen:
        run_source(private_copy(model, defers=True), call)
    return "topk" in seen.names


class OperatorNames(isolation.OperatorMode):
    """Lists the operators that run within it."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.append(operator_name(func))
        return func(*args, **kwargs or {})


def _with_fake_weights(model: nn.Module) -> tuple[nn.Module, dict[int, Tensor]]:
    """A model with fakes that export takes in place of its deferred weights, and those by a fake's id."""
    weights: dict[int, Tensor] = {}
    if not any(isinstance(x, Deferred) for x in model.parameters()):
        return model, weights
    mode = FakeTensorMode()

    def faked(x: Tensor) -> Tensor:
        if not isinstance(x, Deferred):
            return x.detach()
        with mode:
            weights[id(fake := torch.empty(x.shape))] = x
        return fake

    return copy_with(model, faked), weights


def _doubled(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """An example with two entries on each of these axes that has one, which export would take as fixed."""
    repeats = [2 if axis in axes and size == 1 else 1 for axis, size in enumerate(x.shape)]
    return x.repeat(repeats[0], 1) if x.ndim == 2 and x.is_floating_point() else x.repeat(repeats)


def _failing_module(model: nn.Module, error: Exception) -> str:
    paths = {id(module): path for path, module in model.named_modules()}
    inside = [
        paths.get(id(frame.f_locals.get("self"))) for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return next(filter(None, reversed(inside)), "the model's own forward")
