"""Samples that are stored as NumPy arrays, in an `.npz` or `.npy` file."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from neuro.errors import InputError, suggestion
from neuro.experiment.data.batches import BATCH_TOKENS, IMAGE_TOKENS, Batch, similar_lengths, some
from neuro.experiment.data.labels import Labelling
from neuro.experiment.failures import quoting
from neuro.experiment.schema import Data
from neuro.memory import require_room
from neuro.network.arrays import Array
from neuro.network.network import Network

_BYTES_AT_ONCE = 2**20
_MAX_LABEL_BYTES = 2**24  # that are read beyond the limit, to see how labels are numbered


@dataclass
class Arrays:
    """A data set of the model's arguments as named arrays, with samples along the first axis."""

    path: Path
    spec: Data
    inputs: dict[str, Array]
    written_labels: Array | None
    labels: Array | None = None
    truncated: int = 0
    every_label: Callable[[], Iterable[str]] = tuple

    @classmethod
    def read(cls, path: Path, spec: Data) -> "Arrays":
        spec.refuse_keys_of_text(f"{path} holds arrays")
        stored = _headers(path)
        sizes = {name: array.shape[0] for name, array in stored.items()}
        if len(set(sizes.values())) != 1 or 0 in sizes.values():
            raise InputError(f"{path}: every array needs the same number of samples, and some, not {sizes}.")
        usual = (name for name in stored if name.lower() in ("label", "labels", "y"))
        label = str(spec.label or next(usual, ""))
        if label and label not in stored:
            raise InputError(f"{path} has no array {label!r}. {suggestion(label, stored)}")
        size = sum(array.nbytes(spec.limit) for array in stored.values())
        remedy = "Give it a lower limit." if spec.limit else "Give it a limit."
        require_room(f"The samples of {path}", size, remedy)
        arrays = {name: np.ascontiguousarray(_read_array(path, name, spec.limit)) for name in stored}
        labels = arrays.pop(label, None)
        arrays = {name: _numbers(path, name, array) for name, array in arrays.items()}
        if not arrays:
            raise InputError(f"{path} holds labels only. Add the model's inputs.")

        def every_label() -> Iterator[str]:
            return _as_text(_read_array(path, label, _MAX_LABEL_BYTES // max(stored[label].nbytes(1), 1) + 1))

        return cls(path, spec, arrays, labels, every_label=every_label)

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def prepare(self, tokenizer: Any, max_tokens: int) -> None:
        """Do nothing, since arrays need no tokenizer and the network checks their length."""

    def match_labels(self, names: Sequence[str]) -> None:
        if self.written_labels is not None:
            labelling = Labelling(str(self.path), self.spec, self.every_label)
            written = [*_as_text(self.written_labels)]
            self.labels = labelling.match(written, lambda n: f"{self.path}, sample {n}", names)

    def take(self, samples: Array) -> "Arrays":
        inputs = {name: array[samples] for name, array in self.inputs.items()}
        return replace(self, inputs=inputs, labels=some(self.labels, samples))

    def batches(self, tokens: int = BATCH_TOKENS) -> Iterator[Batch]:
        first = next(iter(self.inputs.values()))
        is_vector = first.ndim == 1 or (first.ndim == 2 and first.dtype.kind == "f")
        length = 1 if is_vector else IMAGE_TOKENS if first.ndim >= 4 else first.shape[1]
        for chosen in similar_lengths([length] * len(self), tokens):
            inputs = {name: array[chosen] for name, array in self.inputs.items()}
            yield Batch(inputs if len(inputs) > 1 else first[chosen], some(self.labels, chosen))


def _as_text(labels: Array) -> Iterator[str]:
    """Each sample's label as a table would hold it. A one-hot vector has spaces between its numbers."""
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="replace")
    elif labels.dtype.kind == "b" and labels.size > len(labels):
        labels = labels.astype(np.uint8)
    return (" ".join(map(str, row.tolist())) for row in labels.reshape(len(labels), -1))


def named(path: Path, names: Sequence[str]) -> list[Array]:
    """Read some arrays of numbers from a file whole, whatever their shapes."""
    stored = _headers(path)
    for name in (name for name in names if name not in stored):
        raise InputError(f"{path} has no array {name!r}. {suggestion(name, stored)}")
    require_room(f"The arrays of {path}", sum(stored[name].nbytes(None) for name in names), "Give fewer.")
    return [_numbers(path, name, _read_array(path, name, None)) for name in names]


def _numbers(path: Path, name: str, array: Array) -> Array:
    """An array in this machine's byte order, if it holds only numbers."""
    if array.dtype.kind not in "biuf" or np.isnan(array.min(initial=0)):
        raise InputError(f"{path}: {name} must hold numbers, and no NaN. Correct it.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def batch_for(network: Network, path: Path) -> Any:
    """Read all of a file's samples as one batch for `simulate`. In the file, samples come before ticks."""
    inputs = Arrays.read(path, Data(path=str(path))).inputs
    if network.takes_ticks_first:
        inputs = {name: array.swapaxes(0, 1) if array.ndim > 2 else array for name, array in inputs.items()}
    return inputs if len(inputs) > 1 else next(iter(inputs.values()))


class _ArrayHeader(NamedTuple):
    """The shape, order and dtype in a stored array's header. Samples lie along the first axis."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]

    def nbytes(self, limit: int | None) -> int:
        return min(self.shape[0], limit or self.shape[0]) * math.prod(self.shape[1:]) * self.dtype.itemsize


def _headers(path: Path) -> dict[str, _ArrayHeader]:
    """The header of each array in a file, by name. The one array of an `.npy` file is called `x`."""
    if path.suffix.lower() == ".npy":
        names = ["x"]
    else:
        with _read_errors(path), zipfile.ZipFile(path) as archive:
            names = [member.removesuffix(".npy") for member in archive.namelist()]
    described = {}
    for name in names:
        with _opened(path, name) as (_, stored):
            described[name] = stored
    return described


def _read_array(path: Path, name: str, limit: int | None) -> Array:
    """Read the first `limit` samples of one named array in a file, without unpacking the rest."""
    with _opened(path, name) as (file, stored):
        (samples, *rest), size = stored.shape, stored.dtype.itemsize
        count = min(samples, limit or samples)
        if not stored.is_fortran:
            return _fill(np.empty((count, *rest), stored.dtype), file)
        # Here the samples vary fastest, so each element of a sample has a run of its own.
        runs = np.empty((math.prod(rest), count), stored.dtype)
        at_once = _BYTES_AT_ONCE // max(samples * size, 1)
        for first in range(0, len(runs), at_once or 1):
            if at_once:
                block = runs[first : first + at_once]
                block[:] = _fill(np.empty((len(block), samples), stored.dtype), file)[:, :count]
            else:
                _fill(runs[first], file)
                for left in range((samples - count) * size, 0, -_BYTES_AT_ONCE):
                    file.read(min(left, _BYTES_AT_ONCE))
        return runs.reshape(*rest[::-1], count).T


def _fill(array: Array, file: IO[bytes]) -> Array:
    flat = array.reshape(-1).view(np.uint8)
    for start in range(0, len(flat), _BYTES_AT_ONCE):
        block = flat[start : start + _BYTES_AT_ONCE]
        if len(content := file.read(len(block))) < len(block):
            raise EOFError("an array is cut short")
        block[:] = np.frombuffer(content, np.uint8)
    return array


@contextmanager
def _opened(path: Path, name: str) -> Iterator[tuple[IO[bytes], _ArrayHeader]]:
    """Open a stored array, and yield its file, positioned at the data, and its header."""
    with _read_errors(path), ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if path.suffix.lower() != ".npy":
            file = stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(f"{name}.npy"))
        is_first = npy.read_magic(file) == (1, 0)  # type: ignore[no-untyped-call]
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)  # type: ignore[no-untyped-call]
        if dtype.hasobject:
            raise ValueError(f"{name} holds Python objects, which are never unpickled")
        yield file, _ArrayHeader(shape or (1,), is_fortran, dtype)


def _read_errors(path: Path) -> AbstractContextManager[None]:
    kinds = OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error
    return quoting(f"{path} cannot be read", "Save plain arrays of numbers with numpy.savez.", *kinds)
