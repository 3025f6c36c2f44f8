"""Text files in the encodings that editors and spreadsheets save."""

import codecs
from pathlib import Path
from typing import TextIO

from neuro.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CHUNK_BYTES = 1 << 20


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16, UTF-32 or Windows-1252 text, with every kind of line end read as `\\n`."""
    try:
        return path.open(encoding=_encoding(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
    candidates = [encoding for mark, encoding in _MARKS if head.startswith(mark)][:1]
    if not candidates and head.count(0) > len(head) // 4:
        candidates = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    # Bytes that form a multi-byte UTF-8 character mark a damaged UTF-8 file, not a Windows one.
    if not candidates:
        candidates = ["utf-8", "cp1252"] if head.decode(errors="ignore").isascii() else ["utf-8"]
    lines = []
    for encoding in candidates:
        if (line := _first_bad_line(path, encoding)) is None:
            return encoding
        lines.append(line)
    raise InputError(f"{path}, line {lines[0]}: this is not readable text. Save the file as UTF-8.")


def _first_bad_line(path: Path, encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    strict = codecs.getincrementaldecoder(encoding)()
    line = 1
    with path.open("rb") as file:
        while True:
            chunk = file.read(_CHUNK_BYTES)
            text = decoder.decode(chunk, final=not chunk)
            try:
                strict.decode(chunk, final=not chunk)
            except UnicodeError:
                return line + text.partition("\ufffd")[0].count("\n")
            if "\0" in text:
                return line + text.partition("\0")[0].count("\n")
            if not chunk:
                return None
            line += text.count("\n")
