"""Keeps conversions and models' answers on disk, under a hash of everything that they depend on.

Reading it needs no torch.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from platformdirs import user_cache_path
from safetensors import SafetensorError, numpy

from neuro.errors import NeuroError
from neuro.files.atomic import staged
from neuro.network import forms
from neuro.network.arrays import Array
from neuro.network.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from torch import Tensor, nn

MAX_BYTES = 4 * 2**30
_LEAST_BYTES = 2**20  # that an entry counts for, which limits their number
_ENTRY = re.compile(r"(answers-|tokens-)?[0-9a-f]{64}\.safetensors")


def folder() -> Path:
    given = os.environ.get("NEURO_SIM_CACHE")
    return Path(os.path.expanduser(given) if given else user_cache_path("neuro-sim")) / "conversions"  # noqa: PTH111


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
            networks.append(forms.read_pipeline(_used(name)))
            name = _next(name)
    return networks


def store(name: str | None, networks: Sequence[Pipeline]) -> None:
    """Keep some networks, if they have a name."""
    if name and networks:
        store(_next(name), networks[1:])
        _write(name, networks[0].save)


def _next(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def tensors(name: str | None, work: Callable[[], dict[str, "Tensor"]]) -> dict[str, "Tensor"]:
    """The stored result of some work. If there is none, the work is done, and kept if it has a name."""
    from safetensors.torch import load_file, save_file

    if not name:
        return work()
    with suppress(OSError, SafetensorError):
        return load_file(_used(name))
    _write(name, functools.partial(save_file, result := work()))
    return result


def arrays(name: str) -> dict[str, Array] | None:
    """The arrays that were kept under a name, or None if they are absent or damaged."""
    with suppress(OSError, SafetensorError):
        return numpy.load_file(_used(name))
    return None


def keep_arrays(name: str, content: dict[str, Array]) -> None:
    _write(name, functools.partial(numpy.save_file, content))


@functools.cache
def code_digest() -> bytes:
    """A hash of this package's source."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def _used(name: str) -> Path:
    """The path of an entry, which is marked as just used if it is there."""
    path = folder() / f"{name}.safetensors"
    with suppress(OSError):
        os.utime(path)
    return path


def _write(name: str, save: Callable[[Path], object]) -> None:
    """Keep an entry, and drop the least recently used past the limit. A cache may fail to write."""
    with suppress(NeuroError, OSError, SafetensorError):
        with staged(folder()) as scratch:
            save(scratch / f"{name}.safetensors")
        entries, total = (path for path in folder().iterdir() if _ENTRY.fullmatch(path.name)), 0
        for path in sorted(entries, key=lambda path: -path.stat().st_mtime):
            total += max(path.stat().st_size, _LEAST_BYTES)
            if total > MAX_BYTES and path.stem != name:
                path.unlink()
