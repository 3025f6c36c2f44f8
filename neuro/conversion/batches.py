"""Calibration data as users give it, made into calls of a model."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from neuro.conversion import copies, isolation
from neuro.conversion.calls import Call
from neuro.conversion.capture.watched.stepping import Stepped
from neuro.errors import InputError
from neuro.memory import require_room
from neuro.network.pipeline.signature import FixedArgument, Signature, is_argument_list, spelling

_LABELS = ("label", "labels", "target", "targets")
_COPIES_OF_THE_DATA = 3  # as given, as tensors, and without padding


def batches_of(model: Any, calibration: Iterable[Any]) -> list[Any]:
    """The batches as a list, without the labels that a `DataLoader` of (x, y) gives."""
    if isinstance(calibration, Mapping | torch.Tensor) or hasattr(calibration, "__array_namespace__"):
        calibration = [calibration]
    if not isinstance(calibration, Iterable) or isinstance(calibration, str):
        raise InputError(f"calibration must be an iterable of batches, not {type(calibration).__name__}.")
    batches, size = [], 0
    for batch in calibration:
        values = tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)
        size += _COPIES_OF_THE_DATA * sum(map(_dense_bytes, values))
        require_room("The calibration data", size, "Give fewer batches: a few thousand tokens will do.")
        batches.append(batch)
    if batches and isinstance(model, nn.Module) and _ends_in_labels(model, batches[0]):
        return [_without_last(batch) for batch in batches]
    return batches


def _dense_bytes(value: Any) -> int:
    return value.numel() * value.itemsize if isinstance(value, torch.Tensor) else getattr(value, "nbytes", 8)


def _without_last(batch: Any) -> Any:
    return batch[0] if len(batch) == 2 and isinstance(batch[0], Mapping) else tuple(batch[:-1])


def _ends_in_labels(model: nn.Module, batch: Any) -> bool:
    """True if a batch's last part is no input: `forward` has no place for it, or cannot take it."""
    if not is_argument_list(batch) or len(batch) < 2:
        return False
    copies.require_convertible(model)
    signature = inspect.signature(model.forward)
    try:
        name, _ = signature.bind_partial(*batch).arguments.popitem()
    except TypeError:
        return True
    if isinstance(batch[0], Mapping) or (signature.parameters[name].default is None and name in _LABELS):
        return True
    if getattr(batch[-1], "ndim", None) not in (1, 2) or batch[-1].shape[1:] not in ((), (1,)):
        return False
    with isolation.exclusive():
        copy = Stepped(copies.private_copy(model, defers=True), 1)
        return not copy.can_run(Call.of(model, batch)) and copy.can_run(Call.of(model, _without_last(batch)))


def calls_of(model: nn.Module, batches: Iterable[Any]) -> list[Call]:
    """Check the calibration batches, and make a call of the model from each."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"model must be a torch.nn.Module or what jax.export.export gives, not {type(model).__name__}."
        )
    copies.require_convertible(model)
    calls = [Call.of(model, batch) for batch in batches]
    if not calls:
        raise InputError("calibration is empty. Give at least one batch of typical inputs.")
    if not all(call.tensors for call in calls):
        raise InputError("A calibration batch holds no tensor. Give a tensor, or a tuple or dict of them.")
    _plain_arguments(calls[0])
    return calls


def _plain_arguments(call: Call) -> dict[str, str]:
    """The spelling of each argument that is no tensor. One that has none, such as a cache, is refused."""
    spellings = {}
    for name in (name for name in call.arguments if name not in call.tensors):
        if (value := spelling(call.arguments[name])) is None:
            raise InputError(
                f"The argument {name} is a {type(call.arguments[name]).__name__}, which a network cannot be "
                "given. Beside tensors, it takes only numbers, flags, text and None, and no state."
            )
        spellings[name] = value
    return spellings


def with_plain_arguments(signature: Signature, model: nn.Module, call: Call) -> Signature:
    """A signature that fixes a call's arguments that are no tensors, and the defaults that it left alone.

    Tracing has taken their values for part of the model.
    """
    parameters = inspect.signature(model.forward).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    constants = [
        FixedArgument(name, spelling(default) or "its default", is_implied=True)
        for name, default in defaults.items()
        if default is not None and name not in call.arguments
    ]
    for name, value in _plain_arguments(call).items():
        is_needed = name in parameters and name not in defaults
        constants.append(FixedArgument(name, value, is_needed or spelling(defaults.get(name)) == value))
    positional = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    order = () if call.positional else tuple(positional)
    return replace(signature, constants=(*constants, *signature.constants), order=order)
