"""Reads the files of an experiment's `data` whole, for a function that knows what is in them."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from neuro.errors import InputError, suggestion
from neuro.experiment.data import arrays, records, tables
from neuro.experiment.schema import Experiment
from neuro.network.arrays import Array

_KEYS = {"path", "encoding", "limit"}


class DataFiles:
    """The file or the folder under `data.path`. A `name` is that of a file in the folder.

    Attributes:
        was_read: Whether any file has been asked for.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._spec, self.was_read = experiment, experiment.settings.data, False

    def arrays(self, *wanted: str, name: str = "") -> list[Array]:
        """Return the `wanted` arrays of an `.npz` file, in that order."""
        path = self._file(name)
        if self._spec and self._spec.limit:
            raise self._experiment.error(
                "data.limit", "the model's function reads whole arrays. Remove this."
            )
        return arrays.named(path, wanted)

    def lines(self, name: str = "") -> list[str]:
        """Return the lines of a text file that are not blank, without the spaces at their ends."""
        path = self._file(name)
        assert self._spec
        stripped = (line.strip() for _, line in tables.read_lines(path, self._spec))
        return _some(path, list(islice(filter(None, stripped), self._spec.limit)))

    def records(self, *wanted: str, name: str = "") -> list[Mapping[str, Any]]:
        """Return the objects of a JSON or JSON Lines file. Each must have the `wanted` keys."""
        path, found = self._file(name), []
        assert self._spec
        unit, objects, _ = records.of_json(path, tables.read_text(path, self._spec))
        for number, record in islice(objects, self._spec.limit):
            for key in (key for key in wanted if key not in record):
                raise InputError(f"{path}, {unit} {number} has no {key!r}. {suggestion(key, record)}")
            found.append(record)
        return _some(path, found)

    def _file(self, name: str) -> Path:
        experiment, spec, self.was_read = self._experiment, self._spec, True
        if not (spec and spec.path):
            raise experiment.error("data", "the model's function reads data. Add `data: {path: FILE}`.")
        for key in sorted(spec.model_dump(exclude_defaults=True).keys() - _KEYS):
            raise experiment.error(f"data.{key}", "the model's function reads the data itself. Remove this.")
        given = experiment.document.path_at(("data", "path"), spec.path)
        if not (path := given / name).is_file():
            wanted = f"a folder with the file {name}" if name else "a file"
            raise experiment.error("data.path", f"{given} must be {wanted}. Check the path.")
        return path


def _some(path: Path, entries: list[Any]) -> list[Any]:
    if not entries:
        raise InputError(f"{path} is empty. Give a file with some data.")
    return entries
