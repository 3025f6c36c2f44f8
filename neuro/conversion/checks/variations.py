"""Batches that are made from an example, to try a source model on what its calibration did not show."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from neuro.conversion.calls import Call, mask_like
from neuro.conversion.sequences import own_arguments
from neuro.errors import InputError, gathered_warnings
from neuro.network.pipeline.readout import Axes, as_rows
from neuro.network.pipeline.signature import FixedArgument, MaskKind, Signature, shape_spelling

_SAME = 1e-3  # relative to the output's RMS
_MAX_PAD_IDS = 3
_MARKS: dict[MaskKind, tuple[float, float]] = {
    "boolean": (True, False),
    "integer": (1, 0),
    "float": (1.0, 0.0),
    "additive": (torch.finfo().min, 0.0),
}


def first_samples(signature: Signature, call: Call, count: int) -> Call:
    """A call with only its first `count` samples."""
    axis = int(signature.layout == "token, batch")
    samples = call.tensors[signature.used[0]].shape[axis]
    cut = {}
    for name, x in call.tensors.items():
        along = axis if name in signature.used else 0
        if x.shape[along] == samples:
            cut[name] = x.narrow(along, 0, min(count, samples)).contiguous()
    return replace(call, arguments=call.arguments | cut)


def resampled(
    signature: Signature, call: Call, count: int, width: int, padded: bool = False, real: int = 0
) -> Call:
    """Draw `count` samples of `width` tokens from the real tokens of a call, or from its whole images.

    Args:
        padded: The last sample is half padding, if the model takes any.
        real: If given, every sample has this many real tokens.
    """
    generator, shape = torch.Generator().manual_seed(width), call.tensors[signature.used[0]].shape
    if signature.layout == "batch":
        chosen = torch.randint(shape[0], (count,), generator=generator)
        drawn = {name: x[chosen] for name, x in call.tensors.items() if x.shape[:1] == shape[:1]}
        return replace(call, arguments=call.arguments | drawn)

    def batch_first(x: Tensor) -> Tensor:
        return x.transpose(0, 1).contiguous() if signature.layout == "token, batch" else x

    places = torch.from_numpy(signature.unpad(call.arguments).real[:, signature.prefix :]).nonzero()
    samples, tokens = places[torch.randint(len(places), (count, width), generator=generator)].unbind(-1)
    lengths = torch.full((count, 1), real or width)
    if padded and signature.padding:
        lengths[-1] = (width + 1) // 2
    is_real = torch.arange(width) < lengths
    is_real = is_real.flip(1) if signature.pads == "left" else is_real

    drawn = {}
    for name, x in call.tensors.items():
        if signature.padding and name == signature.padding.argument and name not in signature.used:
            drawn[name] = mask_like(x, is_real, signature.padding)
        elif x.shape[:2] == shape[:2]:
            values = batch_first(x)[samples, tokens]
            for mark in filter(None, (signature.padding, signature.pad_id)):
                values = values.masked_fill(~is_real, mark.value) if mark.argument == name else values
            drawn[name] = batch_first(values)
    return replace(call, arguments=call.arguments | drawn)


def with_argument_limits(
    signature: Signature,
    axes: Axes,
    call: Call,
    answer: Callable[[Call], Tensor],
    pad_ids: Iterable[int],
    whole: Signature | None = None,
) -> Signature:
    """A signature that refuses the forms of its other arguments which the source would notice.

    Args:
        axes: The axes of the source's output.
        call: A batch with padding, if the model takes any.
        answer: Runs the source.
        pad_ids: The ids that the source may take for padding when it is given no mask.
        whole: An encoder-decoder's signature, of which `signature` is one sequence.
    """
    answered: list[tuple[Call, Tensor]] = []

    def differ(plain: Call, other: Call) -> bool:
        try:
            with gathered_warnings():  # of made-up batches, and so no caution for the user
                changed, tokens = answer(other), (whole or signature).unpad(plain.arguments)
                if not (answered and answered[0][0] is plain):
                    answered[:] = [(plain, answer(plain))]
        except InputError:  # the source has no answer that the network could get wrong
            return False
        if changed.shape != (expected := answered[0][1]).shape:
            return True
        if not tokens.real.all():
            expected, changed = (
                torch.from_numpy(as_rows(y.numpy(), axes, tokens)) for y in (expected, changed)
            )
        return not (changed - expected).norm() <= _SAME * expected.norm()

    own = own_arguments(signature, call) if whole else call
    optional = {name: x for name, x in own.tensors.items() if name not in signature.used}
    unpadded, other_masks = call, []
    if (padding := signature.padding) and (name := padding.argument) in optional:
        mask = optional[name]
        marked = {kind: _with(call, name, torch.where(mask != 0, *marks)) for kind, marks in _MARKS.items()}
        other_masks = [kind for kind, other in marked.items() if differ(call, other)]
        # Without a mask a network takes every token as real, so the source must do the same.
        all_real = torch.ones(len(mask), mask.shape[-1], dtype=torch.bool)
        unpadded = _with(call, name, mask_like(mask, all_real, padding))
    ids = [name for name in signature.used if not call.tensors[name].is_floating_point()]
    plain = [unpadded, *(_ending_in(signature, unpadded, name, id_) for name in ids[:1] for id_ in pad_ids)]
    required = [
        name
        for name in optional
        if any(differ(x, _without(x, name)) or differ(x, _with(x, name, None)) for x in plain)
    ]
    as_bytes = {name: (50 * call.tensors[name].abs()).clamp(max=255).byte() for name in signature.used}
    floats = [
        name
        for name, x in as_bytes.items()
        if name not in ids and differ(_with(call, name, x.float()), _with(call, name, x))
    ]
    shapes = [
        FixedArgument(name, shape_spelling(x), is_implied=name not in required)
        for name, x in optional.items()
        if name != (padding and padding.argument)
        and any(differ(call, _with(call, name, torch.cat([x, x], axis))) for axis in range(x.ndim))
    ]
    return replace(
        signature,
        constants=(*signature.constants, *shapes),
        floats=tuple(floats),
        required=tuple(required),
        other_masks=tuple(other_masks),
    )


def likely_pad_ids(model: nn.Module, signature: Signature, call: Call) -> set[int]:
    """The ids that may mean padding: zero, any that a call's mask hides, and any that the model so names."""
    ids = call.tensors[signature.used[0]]
    if ids.is_floating_point() or ids.ndim != 2 or not signature.padding:
        return set()
    real = torch.from_numpy(signature.unpad(call.arguments).real[:, signature.prefix :])
    hidden = (ids.T if signature.layout == "token, batch" else ids)[~real].unique()[:_MAX_PAD_IDS]
    holders = [holder for module in model.modules() for holder in (module, getattr(module, "config", None))]
    attributes = (item for holder in holders for item in getattr(holder, "__dict__", {}).items())
    return {0, *hidden.tolist(), *(x for name, x in attributes if "pad" in name.lower() and type(x) is int)}


def _ending_in(signature: Signature, call: Call, name: str, last_id: int) -> Call:
    ids, axis = call.tensors[name], int(signature.layout != "token, batch")
    return _with(call, name, ids.index_fill(axis, torch.tensor(ids.shape[axis] - 1), last_id))


def _with(call: Call, name: str, value: Tensor | None) -> Call:
    return replace(call, arguments=call.arguments | {name: value})


def _without(call: Call, name: str) -> Call:
    others = {other: value for other, value in call.arguments.items() if other != name}
    return Call(others, min(call.positional, list(call.arguments).index(name)))
