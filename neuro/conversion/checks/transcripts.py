"""Lists what a call of a spiking model does. That is far cheaper than a trace, and shows when one is due."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from neuro.conversion.calls import Call
from neuro.conversion.capture.watched import leaves
from neuro.conversion.capture.watched.stepping import Stepped
from neuro.conversion.isolation import OperatorMode
from neuro.conversion.rules.custom import operator_name
from neuro.conversion.rules.view import compact
from neuro.layers.recurrence import GatedScan


class Transcript(NamedTuple):
    """What one call does.

    Attributes:
        operators: Its arithmetic, with its weights and plain numbers.
        sizes: The size of each such operator's result.
        constants: A summary of each mask, table or index that meets the activations.
    """

    operators: list[object]
    sizes: list[int]
    constants: list[object]

    def is_scaled(self, other: "Transcript", size: int, other_size: int) -> bool:
        """True if another call did the same arithmetic, when an axis of this `size` had `other_size`."""
        return self.operators == other.operators and all(
            any(here * other_size**power == there * size**power for power in (0, 1, 2))
            for here, there in zip(self.sizes, other.sizes, strict=True)
        )


def transcribe(stepped: Stepped, call: Call) -> Transcript | None:
    """The transcript of a call, or None if the model cannot take it."""
    scans = (module for module in stepped.model.modules() if isinstance(module, GatedScan))
    with _Listener(call) as listener, leaves.diverted(scans, listener.whole):
        return listener.transcript if stepped.can_run(call) else None


class _Listener(OperatorMode):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.transcript = Transcript([], [], [])
        self._from_input = WeakSet(x.untyped_storage() for x in call.tensors.values())

    def whole(self, module: nn.Module, run: Callable[[], Any], *_: Any) -> Any:
        """Note a module as one operator. Its own would come once for each token, and differ at any length."""
        with _disable_current_modes():
            result = run()
        self.transcript.operators.append(id(module))
        self._from_input.add(result.untyped_storage())
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands, result = tree_leaves((args, kwargs)), func(*args, **kwargs or {})
        name, (operators, sizes, constants) = operator_name(func), self.transcript
        operators.extend(id(x) for x in operands if isinstance(x, nn.Parameter))
        if name in ("fill", "zero") or (torch.Tag.pointwise in func.tags and name != "clone"):
            operators.append((func, [_number(x) for x in operands]))
            sizes.append(result.numel() if isinstance(result, Tensor) else 1)
        tensors = [x for x in operands if isinstance(x, Tensor)]
        fixed = [x for x in tensors if x.untyped_storage() not in self._from_input]
        if len(fixed) < len(tensors):
            self._from_input.update(x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor))
            if name in ("tril", "triu"):  # its mask is implied
                fixed.append(func(torch.ones(result.shape[-2:]), *args[1:], **kwargs or {}))
            constants.extend(_summary(x) for x in fixed if x.numel() and not isinstance(x, nn.Parameter))
        return result


def _number(operand: object) -> object:
    return (None if operand.ndim else operand.item()) if isinstance(operand, Tensor) else operand


def _summary(constant: Tensor) -> object:
    """A constant's shape and sum, which are the same at any length if it is causal or ignores the token."""
    x = compact(constant, 2)
    if x.shape[-2] == x.shape[-1]:
        earlier = torch.ones(x.shape[-2:], dtype=torch.bool).tril()
        if torch.equal(x, torch.where(earlier, x[..., :1, :1], x[..., :1, -1:])):
            x = x[..., :2, :2]
    return x.shape, x.sum().item()
