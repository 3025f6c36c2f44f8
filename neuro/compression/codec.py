"""Codes symbols by the probabilities that a spiking language model gives them.

A decoder must find the very probabilities that the encoder used. The engine's logits are integers, and they
become frequencies by integer arithmetic, so that holds on any machine, back end and number of threads.
"""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator
from decimal import Context, Decimal
from typing import Any

import constriction
import numpy as np
from tokenizers import Tokenizer

from neuro.compression.archive import HASH_BYTES, MAX_WINDOW, Archive
from neuro.compression.vocabulary import BYTE_VALUES, Vocabulary
from neuro.engine.backend import Backend, RunOptions
from neuro.engine.pipeline.decoding import DecodeState, padding_ids
from neuro.engine.threads import MapFunction, parallel_map
from neuro.errors import InputError
from neuro.network.arrays import Array
from neuro.network.features import Feature
from neuro.network.pipeline.host import Tokens
from neuro.network.pipeline.pipeline import Pipeline

# Stored archives depend on all of these.
_FREQUENCY_BITS = 30  # of the likeliest token's frequency
_STEP_BITS = 8  # a frequency halves in 2^8 steps
_GAIN_BITS = 24  # fractional bits of the factor from a logit's level to such steps
_LOG2_E = 1.4426950408889634
_FREQUENCIES = np.array(
    [
        int(Context(prec=30).power(2, Decimal(_FREQUENCY_BITS - step / 2**_STEP_BITS)))
        for step in range(2**_STEP_BITS)
    ]
)

Advance = Callable[[int], None]  # is told of each few bytes that are done


def hash_of(network: Pipeline, vocabulary: Vocabulary) -> bytes:
    """A hash of a network's numbers and of its vocabulary, however they were saved."""
    hashed = hashlib.sha256(repr(vocabulary.pieces).encode())
    tables = (getattr(term, "table", ()) for feed in network.feeds for term in feed.terms)
    weights = (dense.weights.values for dense in network.fixed.values())
    by_neuron = (numbers for p in network.populations for numbers in (p.parameters, p.constants))
    for numbers in map(np.asarray, (*tables, *weights, *by_neuron, network.readout.unit)):
        hashed.update(np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<")).data)
    return hashed.digest()[:HASH_BYTES]


class Codec:
    """Compresses with one network. Long files pass through it in windows, each of which starts afresh.

    Args:
        tokenizer: None for a network whose 256 ids are bytes.
    """

    def __init__(
        self, network: Pipeline, tokenizer: Tokenizer | None, backend: Backend, options: RunOptions
    ) -> None:
        backend.require(network.needs())
        self.network, self._backend, self._options = network, backend, options
        self.vocabulary = Vocabulary(tokenizer, network.features, padding_ids(network))
        self._start = [self.vocabulary.start] * network.signature.widths[0]
        self._gain = round(math.ldexp(network.readout.unit * _LOG2_E, _STEP_BITS + _GAIN_BITS))
        self.window = min(network.max_tokens, MAX_WINDOW)
        self.network_hash = hash_of(network, self.vocabulary)

    def compress(self, data: bytes, advance: Advance = lambda _: None) -> Archive:
        """Code `data`, or keep it as it is where that is shorter."""
        encoder, pieces = constriction.stream.queue.RangeEncoder(), self.vocabulary.pieces
        for ids, predicted in self.windows(data):
            logits = self._logits(self.network, ids)
            for row, symbol in predicted:
                encoder.encode(symbol, self._distribution(logits[row]))
            advance(sum(len(pieces[symbol]) for _, symbol in predicted))
        payload = encoder.get_compressed().astype("<u4").tobytes()
        content = (self.window, payload) if len(payload) < len(data) else (0, data)
        return Archive(self.network_hash, len(data), zlib.crc32(data), *content)

    def decompress(self, archive: Archive, advance: Advance = lambda _: None) -> bytes:
        if archive.network_hash != self.network_hash:
            raise InputError(
                f"it needs the network {archive.network_hash.hex()}, and this network and tokenizer are "
                f"{self.network_hash.hex()}. Name the model that compressed it, or the file that "
                f"compress saved then, which ends in -{archive.network_hash.hex()}.safetensors."
            )
        data = self._decoded(archive, advance) if archive.window else archive.payload
        if (len(data), zlib.crc32(data)) != (archive.size, archive.checksum):
            raise InputError("it does not decode to the bytes that were compressed. Put back a whole copy.")
        return data

    def windows(self, data: bytes) -> Iterator[tuple[list[int], list[tuple[int, int]]]]:
        """Yield the ids that each window reads, and its symbols, each after the row that predicts it."""
        ids, predicted = [*self._start], []
        for symbol in self.vocabulary.symbols(data):
            predicted.append((len(ids) - 1, symbol))
            if fresh := self._extend(ids, symbol, self.window):
                yield ids, predicted
                ids, predicted = fresh, []
        if predicted:
            yield ids, predicted

    def tokens(self, ids: list[int]) -> Tokens:
        """One window as a batch."""
        return Tokens(np.ones((1, len(ids)), bool), {self.network.signature.used[0]: np.array(ids)})

    def _extend(self, ids: list[int], symbol: int, window: int) -> list[int] | None:
        """Add a symbol to a window's ids. If they are full, return the next window's in place of that."""
        if symbol >= self.vocabulary.ids:
            return None
        if len(ids) >= window:
            return [*ids, symbol][-len(self._start) :]
        ids.append(symbol)
        return None

    def _decoded(self, archive: Archive, advance: Advance) -> bytes:
        """Decode until the archive's size is reached, or until its payload turns out to be no code."""
        words = np.frombuffer(archive.payload, "<u4", len(archive.payload) // 4).astype(np.uint32)
        decoder, data = constriction.stream.queue.RangeDecoder(words), bytearray()
        ids, text = [*self._start], DecodeState(self.network.for_next_token)
        with parallel_map(self._options.threads) as spread:
            while len(data) < archive.size:
                if len(ids) > text.length:
                    distribution = self._distribution(self._next_logits(text, ids, spread))
                try:
                    symbol = decoder.decode(distribution)
                except AssertionError:  # the range coder's way to say so
                    break
                if not (piece := self.vocabulary.pieces[symbol]):
                    break
                data += piece
                advance(len(piece))
                if fresh := self._extend(ids, symbol, min(archive.window, self.window)):
                    ids, text = fresh, DecodeState(text.network)
        return bytes(data)

    def _next_logits(self, text: DecodeState, ids: list[int], spread: MapFunction) -> Array:
        """The logits after a window's ids. A back end that keeps no earlier tokens reads them all again."""
        batch = text.extended(np.array(ids[text.length :]))
        if Feature.DECODING not in self._backend.features:
            return np.asarray(self._logits(text.network, ids)[-1])
        return np.asarray(text.network.readout.answers(batch.answer(spread, self._options.threads))[-1])

    def _logits(self, network: Pipeline, ids: list[int]) -> Array:
        run = self._backend.run_pipeline(network, self.tokens(ids), (), 0, self._options)
        return network.readout.answers(run.levels[network.readout.source])

    def _distribution(self, logits: Array) -> Any:
        """The softmax of one row of levels. The coder gives each symbol a probability of at least 2^−24."""
        steps = (int(logits.max()) - logits.astype(np.int64)) * self._gain >> _GAIN_BITS
        halvings = np.minimum(steps >> _STEP_BITS, _FREQUENCY_BITS + 1)
        frequencies = np.zeros(len(logits) + BYTE_VALUES)  # whole numbers, whose sums are exact in any order
        frequencies[: len(logits)] = _FREQUENCIES[steps & (2**_STEP_BITS - 1)] >> halvings
        return constriction.stream.model.Categorical(frequencies, lazy=True, perfect=False)
