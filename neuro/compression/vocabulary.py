"""Cuts any bytes into a language model's tokens, so that joining them gives those bytes again."""

import re
from collections.abc import Collection, Iterator

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import ByteLevel

BYTE_VALUES = 256
_AT_ONCE = 2**16  # bytes that a tokenizer is given
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's name for a byte that has no other token


class Vocabulary:
    """The bytes that each symbol stands for. A model's ids are followed by a symbol for each single byte.

    Those last symbols serve for bytes that have no token. The model neither scores nor reads them.

    Args:
        tokenizer: One that neither cuts nor pads its text, or None if the ids are the bytes themselves.
        unusable: The ids that the model cannot read, such as that of its padding.
    """

    def __init__(self, tokenizer: Tokenizer | None, ids: int, unusable: Collection[int] = ()) -> None:
        singles = [bytes([value]) for value in range(BYTE_VALUES)]
        named = dict(enumerate(singles) if tokenizer is None else _pieces(tokenizer))
        self.tokenizer, self.ids = tokenizer, ids
        self.pieces = [b"" if each in unusable else named.get(each, b"") for each in range(ids)] + singles
        first = {piece: symbol for symbol, piece in reversed([*enumerate(self.pieces)])}
        self._of_byte = [first[single] for single in singles]

    @property
    def start(self) -> int:
        """The id that stands before a file's first token: that of a line's end, if there is one."""
        line_end = self._of_byte[ord("\n")]
        return line_end if line_end < self.ids else next((n for n in range(self.ids) if self.pieces[n]), 0)

    def symbols(self, data: bytes) -> Iterator[int]:
        """Yield the symbols whose pieces join to `data`."""
        for first in range(0, len(data), _AT_ONCE):
            part, done = data[first : first + _AT_ONCE], 0
            for token, end in self._tokens(part):
                if token < self.ids and (piece := self.pieces[token]) and part.startswith(piece, done):
                    yield token
                    done += len(piece)
                elif end > done:  # the tokenizer has changed this text, or it is no text
                    yield from map(self._of_byte.__getitem__, part[done:end])
                    done = end
            yield from map(self._of_byte.__getitem__, part[done:])

    def _tokens(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yield the tokenizer's ids, each with the byte after its last character."""
        if self.tokenizer is None:
            return
        valid = data.decode(errors="surrogateescape").encode(errors="replace")  # with ? for each stray byte
        starts = np.append(np.flatnonzero(np.frombuffer(valid, np.uint8) >> 6 != 0b10), len(valid))
        found = self.tokenizer.encode(valid.decode(), add_special_tokens=False)
        for token, (_, end) in zip(found.ids, found.offsets, strict=True):
            yield token, int(starts[end])


def _pieces(tokenizer: Tokenizer) -> Iterator[tuple[int, bytes]]:
    """Yield each of a tokenizer's ids, with the bytes that it stands for."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    is_byte_level = isinstance(tokenizer.decoder, ByteLevel)
    byte_of = {character: value for value, character in bytes_to_unicode().items() if is_byte_level}
    for name, token in tokenizer.get_vocab().items():
        if byte_of.keys() >= set(name):
            yield token, bytes(map(byte_of.__getitem__, name))
        elif single := _ONE_BYTE.fullmatch(name):
            yield token, bytes.fromhex(single[1])
        else:
            yield token, name.replace("▁", " ").encode()
