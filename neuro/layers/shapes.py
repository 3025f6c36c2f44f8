"""Checks of what a layer is given."""

from torch import Tensor

from neuro.errors import InputError


def require_layout(layer: object, x: object, *axes: str | int) -> None:
    """A number is an axis of just that size, and `...` any number of axes."""
    named = [axis for axis in axes if axis != "..."]
    fits = isinstance(x, Tensor) and (x.ndim == len(axes) or ("..." in axes and x.ndim >= len(named)))
    if (
        isinstance(x, Tensor)
        and fits
        and axes[-1] in (x.shape[-1], str(axes[-1]))
        and (axes[0] != "T" or len(x))
    ):
        return
    found = list(x.shape) if isinstance(x, Tensor) else f"a {type(x).__name__}"
    hint = " T is the time steps, which an encoder such as DirectEncoder adds." * (
        axes[0] == "T" and not fits
    )
    raise InputError(f"{type(layer).__name__} takes [{', '.join(map(str, axes))}], not {found}.{hint}")


def token_weights(layer: object, mask: Tensor, x: Tensor) -> Tensor:
    """A mask of `[B, tokens]` as 1 for real tokens and 0 for padding, to multiply x by."""
    if not isinstance(mask, Tensor) or mask.shape != x.shape[-3:-1]:
        found = list(mask.shape) if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise InputError(
            f"{type(layer).__name__} takes a mask of [B, tokens], here {list(x.shape[-3:-1])}, not {found}."
        )
    return (mask != 0).to(x.dtype).unsqueeze(-1)
