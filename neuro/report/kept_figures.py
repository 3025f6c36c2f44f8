"""Keeps a report's figures in the cache, so that a run which gives the same result draws them only once."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import matplotlib
import numpy as np
from pydantic import BaseModel

from neuro.engine.run import Run
from neuro.files import store
from neuro.report.figures.style import Drawing
from neuro.result.result import Result

_SUFFIXES = ".png", ".pdf"


class KeptFigures:
    """The cache's entry for the drawings that are functions of plain data, under a hash of both."""

    def __init__(self, drawings: Mapping[str, Drawing], fonts: list[str]) -> None:
        described = {name: _described(draw) for name, draw in drawings.items()}
        self._files = [name + suffix for name in described if described[name] for suffix in _SUFFIXES]
        self._name = hashlib.sha256(
            repr((described, fonts, matplotlib.__version__, store.code_digest())).encode()
        ).hexdigest()

    def restore(self, folder: Path) -> None:
        """Write the figures that an earlier run has kept, if any did."""
        stored = store.arrays(self._name) or {}
        for file in self._files if stored.keys() == {*self._files} else ():
            (folder / file).write_bytes(stored[file].tobytes())

    def keep(self, folder: Path) -> None:
        with suppress(OSError):
            store.keep_arrays(
                self._name, {file: np.fromfile(folder / file, np.uint8) for file in self._files}
            )


class _Describer(pickle.Pickler):
    """Writes a drawing's function and arguments, to be hashed, without the simulator's own times."""

    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, Run):
            raise pickle.PicklingError("a run holds its whole network")
        if isinstance(value, Result):
            return value.model_copy(update={"timing_s": {}}).to_json().decode()
        return value.model_dump_json() if isinstance(value, BaseModel) else None


def _described(draw: Drawing) -> str | None:
    """A hash of all that a drawing is given, or None if it is a closure or is given a run."""
    with suppress(pickle.PicklingError, AttributeError, TypeError, ValueError):
        _Describer(written := io.BytesIO()).dump(draw)
        return hashlib.sha256(written.getvalue()).hexdigest()
    return None
