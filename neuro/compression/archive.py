"""The file that `compress` writes.

| Bytes | Content, with numbers in little-endian order |
|---|---|
| 3, 1 | `NSZ`, and the version of the format |
| 8 | The hash of the network and its vocabulary |
| 4, 4 | The size of the original, and its CRC-32 |
| 2 | The tokens in a window, or 0 if the payload is the original itself |
| any | The payload: the range coder's words of 32 bits |
| 4 | The CRC-32 of all that comes before |
"""

import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from neuro.errors import InputError

SUFFIX = ".nsz"
VERSION = 1
HASH_BYTES = 8
MAX_BYTES = 16 * 2**20  # of an original, which would take hours to decode
MAX_WINDOW = 1024

_MAGIC = b"NSZ"
_HEADER, _CHECKSUM = struct.Struct(f"<3sB{HASH_BYTES}sIIH"), struct.Struct("<I")
FRAME_BYTES = _HEADER.size + _CHECKSUM.size


class Archive(NamedTuple):
    """A compressed file, with what it takes to check that it has come back whole."""

    network_hash: bytes
    size: int
    checksum: int
    window: int
    payload: bytes

    def to_bytes(self) -> bytes:
        body = _HEADER.pack(_MAGIC, VERSION, *self[:-1]) + self.payload
        return body + _CHECKSUM.pack(zlib.crc32(body))

    @classmethod
    def read(cls, path: Path) -> "Archive":
        content = read_file(path, MAX_BYTES + FRAME_BYTES)
        if not content.startswith(_MAGIC):
            raise InputError(f"{path} is not from neuro-sim compress, or its start is damaged.")
        body, end = content[: -_CHECKSUM.size], content[-_CHECKSUM.size :]
        if len(content) < FRAME_BYTES or end != _CHECKSUM.pack(zlib.crc32(body)):
            raise InputError(f"{path} is damaged or cut short: its checksum is wrong. Put back a whole copy.")
        _, version, *fields = _HEADER.unpack_from(body)
        if version != VERSION:
            raise InputError(f"{path} has format {version}; this release reads {VERSION}. Upgrade neuro-sim.")
        archive = cls._make([*fields, body[_HEADER.size :]])
        if archive.size > MAX_BYTES or archive.window > MAX_WINDOW:
            raise InputError(f"{path} is damaged: no archive has its sizes. Put back a whole copy.")
        return archive


def read_file(path: Path, most: int = MAX_BYTES) -> bytes:
    """A file's bytes, if it has at most so many."""
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > most:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB. Split it.")
    return content
