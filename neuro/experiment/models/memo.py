"""Remembers what was learned from a pretrained model's files, so that a later run need not load them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from neuro.files import store
from neuro.network.arrays import Array

_LARGEST_ANSWER, _MOST_ANSWERS = 2**20, 256  # in bytes, and in one run. More would crowd out conversions.


class Memo:
    """The cache's entries for one model. A change to its files or settings, or to a library, starts anew."""

    def __init__(self, stamp: object, settings: object) -> None:
        libraries = [version(name) for name in ("numpy", "torch", "transformers")]
        self._identity = _digest(stamp, settings, libraries, store.code_digest())
        self._answers = 0

    def recall(self, *about: object) -> Any:
        """What was noted about something, or None."""
        stored = store.arrays(_digest(self._identity, *about))
        return stored and json.loads(stored["json"].tobytes())

    def note(self, value: object, *about: object) -> None:
        """Keep a value that JSON can hold."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        store.keep_arrays(_digest(self._identity, *about), {"json": text})

    def answer(self, work: Callable[[], Array], *about: object) -> Array:
        """The array that was kept for something. If there is none, the work is done, and kept if small."""
        if stored := store.arrays(name := _digest(self._identity, *about)):
            return stored["answer"]
        if (answer := work()).nbytes <= _LARGEST_ANSWER and self._answers < _MOST_ANSWERS:
            self._answers += 1
            store.keep_arrays(name, {"answer": np.ascontiguousarray(answer)})
        return answer


def _digest(*content: object) -> str:
    return hashlib.sha256(repr(_plain(content)).encode()).hexdigest()


def _plain(value: Any) -> object:
    """Batches and settings as values whose `repr` says all about them."""
    if isinstance(value, Mapping | list | tuple):
        return type(value).__name__, [*map(_plain, value.items() if isinstance(value, Mapping) else value)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return value
