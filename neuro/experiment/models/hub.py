"""The files of a model, in a folder or on the Hugging Face hub. What is downloaded once needs no network."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging import CRITICAL
from pathlib import Path
from typing import Any, NamedTuple

from neuro.errors import InputError, first_line


class UnreachableError(InputError):
    """A file is not in the cache, and the hub cannot say whether the model has one."""


class Repository(NamedTuple):
    """A model's folder, or its name and revision on the hub."""

    location: str
    revision: str | None

    @property
    def commit(self) -> str | None:
        """The commit on the hub that the downloaded files belong to."""
        from transformers.utils.hub import extract_commit_hash

        return extract_commit_hash(file.as_posix(), None) if (file := self._config()) else None

    @property
    def stamp(self) -> object:
        """A value that changes with the model's files, without reading them, or None if they are absent."""
        if not (config := self._config()):
            return None
        if not Path(self.location).is_dir():
            return str(config)  # the path names the commit
        stats = (
            (str(file.resolve()), file.stat()) for file in sorted(config.parent.rglob("*")) if file.is_file()
        )
        return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]

    def _config(self) -> Path | None:
        return self.cached("config.json") or self.cached("modules.json")

    def cached(self, name: str) -> Path | None:
        """Return one of the model's files, if it is on this machine."""
        with suppress(UnreachableError):
            return self.file(name, download=False)
        return None

    def file(self, name: str, download: bool = True) -> Path | None:
        """Return one of the model's files, or None if the model is known to have none of that name."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

        if (folder := Path(self.location)).is_dir():
            return folder / name if (folder / name).is_file() else None
        try:
            if (known := try_to_load_from_cache(self.location, name, revision=self.revision)) is not None:
                return Path(known) if isinstance(known, str) else None
            revision = (download and self.commit) or self.revision  # all files come from one commit
            with quiet():
                path = hf_hub_download(self.location, name, revision=revision, local_files_only=not download)
        except RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub's client and its HTTP library each have their own
            response = getattr(error.__cause__, "response", None)
            if isinstance(error, LocalEntryNotFoundError) and getattr(response, "status_code", 0) == 404:
                return None  # a mirror of the hub says so without the hub's error code
            raise UnreachableError(
                f"{name} of {self.location} is not downloaded, and cannot be had ({first_line(error)})."
            ) from error
        return Path(path)


def read_weights(file: Path) -> Any:
    """Read a file of safetensors, or one of torch's without unpickling more than tensors."""
    import torch
    from safetensors.torch import load_file

    return load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the logs, warnings and progress bars of transformers and the hub's client."""
    from huggingface_hub import logging as hub_logging
    from transformers.utils import logging

    levels, bars = (logging.get_verbosity(), hub_logging.get_verbosity()), logging.is_progress_bar_enabled()
    logging.set_verbosity(CRITICAL)
    hub_logging.set_verbosity(CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        try:
            logging.disable_progress_bar()
            yield
        finally:
            logging.set_verbosity(levels[0])
            hub_logging.set_verbosity(levels[1])
            if bars:
                logging.enable_progress_bar()
