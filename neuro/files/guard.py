"""The guard that every output goes through, so that nothing of the user's is replaced.

A call replaces only what the same kind of call wrote, and never one of its own inputs. A writer calls
`require_replaceable` before it spends any work, and then writes within `writing`, which checks again.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from neuro.errors import InputError, naming_files
from neuro.files.atomic import require_writable, staged


@dataclass(frozen=True)
class OutputFile:
    """A single output file, which may replace an existing file only of the same kind.

    Attributes:
        kind: The kind of file, for messages, as in "a saved network".
        is_one: Tells from its content whether an existing file is of that kind.
        inputs: The files that the call reads.
    """

    path: Path
    kind: str
    is_one: Callable[[Path], bool]
    inputs: Collection[Path] = ()

    def require_replaceable(self) -> None:
        require_writable(self.path.parent)
        with naming_files():
            if os.path.lexists(self.path):
                _require_plain_file(self.path, self.inputs, "Give another name")
                if self.path.stat().st_size and not self.is_one(self.path):  # tempfile makes empty ones
                    raise InputError(
                        f"{self.path} exists and is not {self.kind}. Give another name, or delete it first."
                    )
                if command := _recorded_by(self.path):
                    raise InputError(
                        f"{self.path} is from neuro-sim {command}, and would be lost. Give another name, or "
                        "delete it first."
                    )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch file, which takes the place of `path` once it is whole."""
        self.require_replaceable()
        with staged(self.path.parent) as scratch:
            yield scratch / self.path.name
            self.require_replaceable()


class _Manifest(BaseModel):
    """The SHA-256 digests of what one kind of call wrote in a folder, by each file's name there."""

    format: Literal[1] = 1
    files: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> "_Manifest | None":
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return cls.model_validate_json(path.read_bytes())
        return None


@dataclass(frozen=True)
class OutputFolder:
    """The files that one command writes in a folder, which may also hold a user's files.

    A hidden record in the folder has their digests. A file that differs from it is the user's.

    Attributes:
        kind: The command that writes the files. The record is named after it.
        names: Glob patterns of all the files that this call may write.
        unrecorded: Finds, by their content, the files of this kind in a folder that has no record.
        inputs: The files that the call reads.
    """

    path: Path
    kind: str
    names: Collection[str]
    unrecorded: Callable[[Path], Iterable[Path]]
    inputs: Collection[Path] = ()

    def earlier(self) -> dict[str, str]:
        """The digests of the files that an earlier call wrote and that are still unchanged, by name."""
        with naming_files():
            if (record := _Manifest.read(self._record_path)) is None:
                files = self.unrecorded(self.path) if self.path.is_dir() else ()
                return {self._name(file): _digest(file) for file in files if _is_plain(file)}
            present = [name for name in record.files if _is_below(name) and _is_plain(self.path / name)]
            digests = {name: _digest(self.path / name) for name in present}
            return {name: digest for name, digest in digests.items() if digest in record.files[name]}

    def require_replaceable(self) -> None:
        require_writable(self.path)
        earlier = self.earlier()
        with naming_files():
            for pattern in self.names:
                require_writable((self.path / pattern).parent)
                present = (self.path / pattern).parent.glob(f"*{Path(pattern).suffix}")
                self._require_earlier((file for file in sorted(present) if file.match(pattern)), earlier)

    @contextmanager
    def writing(self, *, amends: bool = False) -> Iterator[Path]:
        """Yield a scratch folder, whose files take the place of all that an earlier call wrote.

        Args:
            amends: Keep the earlier files that are not written again.
        """
        self.require_replaceable()
        stale: list[Path] = []
        with staged(self.path, stale) as scratch:
            yield scratch
            files = [file for file in sorted(scratch.rglob("*")) if file.is_file()]
            new = {file.relative_to(scratch).as_posix(): _digest(file) for file in files}
            earlier = self.earlier()
            self._require_earlier((self.path / name for name in new), earlier)
            if not amends:
                stale += self._removable(earlier.keys() - new.keys())
            # The record moves first and has the old digests too, so a kill between two moves disowns nothing.
            digests = {
                name: sorted({*filter(None, (new.get(name), earlier.get(name)))}) for name in new | earlier
            }
            record = _Manifest(files=digests).model_dump()
            (scratch / self._record_path.name).write_text(json.dumps(record, indent=1) + "\n", "ascii")

    def clear(self) -> None:
        """Remove the files that an earlier call wrote, except those that the user has edited."""
        with naming_files("remove"):
            for file in self._removable(self.earlier()):
                file.unlink(missing_ok=True)

    @property
    def _record_path(self) -> Path:
        return self.path / f".neuro-sim-{self.kind}.json"

    def _name(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def _removable(self, names: Iterable[str]) -> list[Path]:
        return [self.path / name for name in names if not is_among(self.path / name, self.inputs)]

    def _require_earlier(self, files: Iterable[Path], earlier: Collection[str]) -> None:
        for file in filter(os.path.lexists, files):
            _require_plain_file(file, self.inputs, "Choose another folder")
            if self._name(file) not in earlier:
                record = _Manifest.read(self._record_path)
                cause = f"is not from neuro-sim {self.kind}"
                if record and self._name(file) in record.files:
                    cause = f"has changed since {self.kind} wrote it"
                raise InputError(
                    f"{file} {cause}, and would be lost. Choose another folder, or move or delete that file."
                )


def _recorded_by(file: Path) -> str | None:
    """The command that wrote a file, if a record in its folder has the file's present digest."""
    for path in file.parent.glob(".neuro-sim-*.json"):
        digests = record.files.get(file.name) if (record := _Manifest.read(path)) else None
        if digests and _digest(file) in digests:
            return path.stem.removeprefix(".neuro-sim-")
    return None


def require_new(file: Path) -> None:
    """Refuse a place where anything lies already, or that cannot be written."""
    require_writable(file.parent)
    if os.path.lexists(file):
        raise InputError(f"{file} already exists. Give another name, or delete it first.")


def write_new(file: Path, content: bytes, like: Path | None = None) -> None:
    """Write a file whole or not at all, and never in another's place. It has the permissions of `like`."""
    with staged(file.parent) as scratch:
        (scratch / file.name).write_bytes(content)
        if like and like.is_file():
            (scratch / file.name).chmod(like.stat().st_mode & 0o777)
        require_new(file)


def is_among(file: Path, others: Iterable[Path]) -> bool:
    """Whether one of `others` is the same file as `file`, through any link or spelling."""
    return file.exists() and any(other.exists() and file.samefile(other) for other in others)


def head(file: Path, size: int = 512) -> bytes:
    """The first `size` bytes of a file, to recognise its kind, or no bytes if it does not exist."""
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(size)


def _require_plain_file(file: Path, inputs: Iterable[Path], remedy: str) -> None:
    if is_among(file, inputs):
        raise InputError(f"{file} is one of the inputs, and would be replaced. {remedy}.")
    if not _is_plain(file):
        what = "a link" if file.is_symlink() else "a folder" if file.is_dir() else "not an ordinary file"
        raise InputError(f"Cannot write {file}: it is {what}. {remedy}.")
    if not file.stat().st_mode & 0o222:
        raise InputError(f"Cannot write {file}: it is read-only. {remedy}.")


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _is_below(name: str) -> bool:
    """Whether a name stays inside its folder. A record from someone else's folder cannot be trusted to."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
