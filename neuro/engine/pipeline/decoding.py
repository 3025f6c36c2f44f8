"""Takes a text through a causal network piece by piece, with its keys, values and state held in between."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from neuro.engine.pipeline.memory import TextMemory
from neuro.engine.pipeline.native import ForwardBatch
from neuro.engine.pipeline.sampling import Sampling
from neuro.engine.pipeline.saturation import caution_of
from neuro.engine.threads import parallel_map
from neuro.errors import InputError, warn
from neuro.network.arrays import Array
from neuro.network.pipeline.host import Lookup, Tokens
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.signature import to_numpy
from neuro.network.pipeline.tokens import TokenAxis


class DecodeState:
    """One text so far. However it is cut, its levels are those of one pass.

    An encoder-decoder also needs the text's `source` sequence, which goes through the encoder once, with the
    first piece.
    """

    def __init__(self, network: Pipeline, seed: int = 0, source: Tokens | None = None) -> None:
        self.network, self.seed, self.length, self.memory = network, seed, 0, TextMemory()
        self._source = source

    def extended(self, ids: Array) -> ForwardBatch:
        """A batch that adds these tokens to the text. It must be run before the next batch is made."""
        arguments = {self.network.signature.used[0]: ids}
        tokens = Tokens(np.ones((1, len(ids)), bool), arguments, self.length, self._source)
        if self._source and not self.length:
            self._source = Tokens(np.ones((1, 0), bool), {}, past=int(self._source.lengths[0]))
        self.length += len(ids)
        return ForwardBatch(self.network, tokens, self.seed, self.memory)


def checked_input(
    network: Pipeline, given: Any, start: object, new_tokens: int
) -> tuple[Array, Tokens | None]:
    """The ids that a text starts with, and its source sequence if the network takes one."""
    if not network.signature.source:
        if start is not None:
            raise InputError("start is for an encoder-decoder. Put those ids at the end of the prompt.")
        return _checked_ids(network, "prompt", given, new_tokens), None
    if start is None and not network.signature.start:
        raise InputError("The network has no stored ids to start its decoder from. Give start=[...].")
    ids = _checked_ids(network, "start", network.signature.start if start is None else start, new_tokens)
    return ids, _checked_source(network, given)


def _checked_ids(network: Pipeline, name: str, given: object, new_tokens: int) -> Array:
    ids = to_numpy(name, given)
    if not ids.size or ids.ndim > 2 or ids.shape[:-1] not in ((), (1,)):
        raise InputError(
            f"{name} must be the token ids of one text, and at least one, not of shape {ids.shape}."
        )
    if ids.size < (fewest := network.signature.widths[0]):
        raise InputError(f"{name} must have {fewest} tokens or more, since the model treats fewer apart.")
    if ids.size + new_tokens - 1 > network.max_tokens:  # the last new token is never read
        raise InputError(
            f"{ids.size} tokens of {name} and {new_tokens} new ones do not fit the network's memory for "
            f"{network.max_tokens}. Ask for fewer, or convert with a larger max_tokens if the model allows."
        )
    if padding := padding_ids(network) & {*ids.ravel().tolist()}:
        raise InputError(f"{name} holds {min(padding)}, which the model reads as padding. Leave it out.")
    return ids.ravel()


def _checked_source(network: Pipeline, given: Any) -> Tokens:
    """One source sequence, from the encoder's input or a dict of arguments, with or without a batch axis."""
    signature = network.signature.source
    assert signature
    main, terms = signature.used[0], (term for feed in network.feeds for term in feed.terms)
    named = given if isinstance(given, Mapping) else {main: given}
    arrays = {name: to_numpy(name, value) for name, value in named.items() if value is not None}
    is_ids = any(isinstance(term, Lookup) and term.argument == main for term in terms)
    rank = len(signature.patches.shape) if signature.patches else 1 if is_ids else 2
    if main in arrays and arrays[main].ndim == rank:
        axis = int(signature.layout == "token, batch")
        arrays = {name: np.expand_dims(x, axis * (name in signature.used)) for name, x in arrays.items()}
    source = signature.unpad(arrays)
    if len(source.real) != 1:
        raise InputError(f"{main} has {len(source.real)} samples, but generate takes one at a time.")
    network.require_fit(source, TokenAxis(sequence="source"))
    return source


def stop_ids(network: Pipeline, stop: Any) -> set[int]:
    given = list(stop) if isinstance(stop, Iterator | Set) else [] if stop is None else stop
    return {*to_numpy("stop", given).ravel().tolist(), *padding_ids(network)}


def padding_ids(network: Pipeline) -> set[int]:
    """The ids that the model reads as padding."""
    marks = network.signature.padding, network.signature.pad_id
    return {mark.value for mark in marks if mark and mark.argument in network.signature.used}


def generate(
    text: DecodeState, ids: Array, count: int, sampling: Sampling, stop: set[int], threads: int
) -> Iterator[int]:
    """Add `ids` to a text, and yield up to `count` tokens that follow. A token in `stop` is the last."""
    random, is_warned = np.random.default_rng(text.seed), False
    with parallel_map(threads) as spread:
        for _ in range(count):
            batch = text.extended(ids)
            logits = text.network.readout.rows(batch.answer(spread, threads))[-1]
            if not is_warned and (caution := caution_of(batch.timetable, batch.saturations, {})):
                is_warned = True
                warn(caution, stacklevel=2)
            yield (token := sampling.draw(logits, random))
            if token in stop:
                return
            ids = np.array([token])
