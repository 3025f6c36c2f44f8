"""Keeps conversions on disk, under a hash of everything that they depend on."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from neuro.conversion.graph import Graph
from neuro.errors import NeuroError
from neuro.network import storage
from neuro.network.pipeline import Pipeline

MAX_BYTES = 4 * 2**30


def folder() -> Path:
    return Path(os.environ.get("NEURO_SIM_CACHE") or user_cache_path("neuro-sim")) / "conversions"


def key(*content: object) -> str:
    """A hash of the content, and of the code that converts and runs it."""
    package = Path(__file__).parent.parent
    files = (
        file
        for part in ("conversion", "engine", "network")
        for file in sorted((package / part).rglob("*.py"))
    )
    return digest(hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest(), *content)


def digest(*content: object) -> str:
    """A hash of the content alone."""
    _absorb(hashed := hashlib.sha256(), content)
    return hashed.hexdigest()


def _absorb(digest: "hashlib._Hash", value: object) -> None:
    digest.update(f"<{type(value).__name__}>".encode())
    if isinstance(value, Tensor | np.ndarray):
        array = np.ascontiguousarray(value.detach().numpy() if isinstance(value, Tensor) else value)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    elif isinstance(value, Graph):
        place = {node: index for index, node in enumerate(value.nodes)}
        nodes = [(type(n).__name__, vars(n) | {"inputs": [place[x] for x in n.inputs]}) for n in value.nodes]
        _absorb(digest, (nodes, value.signature, value.axes, value.max_tokens, value.answers_at))
    elif dataclasses.is_dataclass(value):
        _absorb(digest, [getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        digest.update(str(len(value)).encode())
        for item in value.items() if isinstance(value, Mapping) else value:
            _absorb(digest, item)
    elif callable(value):  # an activation's curve, which is known by its values
        _absorb(digest, value(torch.linspace(-20, 20, 801)))
    else:
        digest.update(repr(value).encode())


def fetch(name: str) -> Pipeline | None:
    """The stored network, or None if it is absent or damaged."""
    path = folder() / f"{name}.safetensors"
    try:
        network = storage.read(path, Pipeline)
    except (NeuroError, OSError):
        return None
    with suppress(OSError):
        path.touch()
    return network


def store(name: str, network: Pipeline) -> None:
    """Keep a network, and drop the least recently used past the limit. A cache may fail to write."""
    with suppress(NeuroError, OSError):
        network.save(folder() / f"{name}.safetensors")
        total = 0
        for path in sorted(folder().glob("*.safetensors"), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > MAX_BYTES and path.stem != name:
                path.unlink()
