"""A network's file: safetensors, with everything but the arrays as JSON in its metadata."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from neuro.errors import InputError, first_line
from neuro.files.atomic import staged
from neuro.network.arrays import Array

FORMAT = 1
_FORMAT_KEY = "neuro-sim.format"
_NETWORK_KEY = "neuro-sim.network"

T = TypeVar("T")


def write(path: Path, network: object) -> None:
    tensors: dict[str, Array] = {}
    description = TypeAdapter(type(network)).dump_json(network, context=tensors).decode()
    with staged(path.parent) as scratch:
        file = scratch / path.name
        try:
            file.touch()
            usual_mode = file.stat().st_mode  # safetensors would leave the file private
            save_file(tensors, file, {_FORMAT_KEY: str(FORMAT), _NETWORK_KEY: description})
        except SafetensorError as error:
            raise InputError(f"Cannot write {path} ({first_line(error)}). Choose another place.") from error
        file.chmod(usual_mode)


def read(path: Path, kind: type[T]) -> T:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} is not a saved network, or is damaged ({first_line(error)}). Save it again."
        ) from error
    try:
        return TypeAdapter(kind).validate_json(metadata[_NETWORK_KEY], context=tensors)
    except ValidationError as error:
        problem = error.errors()[0]
        detail = " ".join([".".join(map(str, problem["loc"])), problem["msg"]]).strip()
        raise InputError(f"{path} is damaged ({detail}). Save it again.") from None


def require_replaceable(path: Path) -> None:
    """Refuse to save over a file that is not itself a saved network."""
    with suppress(SafetensorError, OSError), safe_open(path, framework="numpy") as file:
        if _FORMAT_KEY in (file.metadata() or {}):
            return
    if path.exists():
        raise InputError(f"{path} exists and is not a saved network. Give another name, or delete it first.")


def _check_format(path: Path, metadata: dict[str, str]) -> None:
    if _FORMAT_KEY not in metadata or _NETWORK_KEY not in metadata:
        raise InputError(f"{path} holds tensors but no network. Convert the model, then save the result.")
    if metadata[_FORMAT_KEY] != str(FORMAT):
        raise InputError(
            f"{path} has format {metadata[_FORMAT_KEY]}; this release reads {FORMAT}. Upgrade neuro-sim."
        )
