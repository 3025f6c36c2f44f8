"""Keeps conversions and models' answers on disk, under a hash of everything that they depend on.

Reading it needs no torch.
"""

import functools
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError

from neuro.errors import NeuroError
from neuro.files.store import code_digest, used, write
from neuro.network import forms
from neuro.network.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from torch import Tensor, nn


def key(*content: object) -> str | None:
    """A hash of the content and of the code that works on it, or None if some content cannot be read."""
    import torch

    from neuro.conversion.digests import OpaqueError, digest

    try:
        return digest(code_digest(), str(torch.__version__), np.__version__, *content)
    except OpaqueError:
        return None


def known_model(model: "nn.Module", architecture: str) -> object:
    """The content for a key of a model whose `architecture` fixes everything but its tensors."""
    return architecture, model.state_dict(), dict(model.named_buffers())


def fetch(name: str | None) -> list[Pipeline]:
    """The stored networks, up to the first that is absent or damaged."""
    networks: list[Pipeline] = []
    with suppress(NeuroError, OSError):
        while name:
            networks.append(forms.read_pipeline(used(name)))
            name = _next(name)
    return networks


def store(name: str | None, networks: Sequence[Pipeline]) -> None:
    """Keep some networks, if they have a name."""
    if name and networks:
        store(_next(name), networks[1:])
        write(name, networks[0].save)


def _next(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def tensors(name: str | None, work: Callable[[], dict[str, "Tensor"]]) -> dict[str, "Tensor"]:
    """The stored result of some work. If there is none, the work is done, and kept if it has a name."""
    from safetensors.torch import load_file, save_file

    if not name:
        return work()
    with suppress(OSError, SafetensorError):
        return load_file(used(name))
    write(name, functools.partial(save_file, result := work()))
    return result
