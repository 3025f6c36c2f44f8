"""The cache's folder: entries that are named by a hash, of which the least recently used make room."""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from platformdirs import user_cache_path
from safetensors import SafetensorError, numpy

from neuro.errors import NeuroError
from neuro.files.atomic import staged

MAX_BYTES = 4 * 2**30
_LEAST_BYTES = 2**20  # that an entry counts for, which limits their number
_ENTRY = re.compile(r"(answers-|tokens-)?[0-9a-f]{64}\.safetensors")


def folder() -> Path:
    given = os.environ.get("NEURO_SIM_CACHE")
    return Path(os.path.expanduser(given) if given else user_cache_path("neuro-sim")) / "conversions"  # noqa: PTH111


def arrays(name: str) -> dict[str, NDArray[Any]] | None:
    """The arrays that were kept under a name, or None if they are absent or damaged."""
    with suppress(OSError, SafetensorError):
        return numpy.load_file(used(name))
    return None


def keep_arrays(name: str, content: dict[str, NDArray[Any]]) -> None:
    write(name, functools.partial(numpy.save_file, content))


@functools.cache
def code_digest() -> bytes:
    """A hash of this package's source."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def used(name: str) -> Path:
    """The path of an entry, which is marked as just used if it is there."""
    path = folder() / f"{name}.safetensors"
    with suppress(OSError):
        os.utime(path)
    return path


def write(name: str, save: Callable[[Path], object]) -> None:
    """Keep an entry, and drop the least recently used past the limit. A cache may fail to write."""
    with suppress(NeuroError, OSError, SafetensorError):
        with staged(folder()) as scratch:
            save(scratch / f"{name}.safetensors")
        entries, total = (path for path in folder().iterdir() if _ENTRY.fullmatch(path.name)), 0
        for path in sorted(entries, key=lambda path: -path.stat().st_mtime):
            total += max(path.stat().st_size, _LEAST_BYTES)
            if total > MAX_BYTES and path.stem != name:
                path.unlink()
