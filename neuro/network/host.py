"""What the host does before a network: drop padding and look up embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from neuro.errors import InputError, suggestion
from neuro.network.arrays import Array, Stored
from neuro.network.codes import CURRENT_LIMIT

HIDDEN = -1e3  # an additive mask at or below this leaves nothing of a score


@dataclass(frozen=True)
class Tokens:
    """A batch without its padding: the real tokens of all samples, one after another.

    `real` is `[batch, columns]`, and each of the `arguments` has a row for every real token.
    """

    real: Array
    arguments: dict[str, Array]

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.real.sum(axis=1), dtype=np.int64)


def offsets(lengths: Array) -> Array:
    """The row at which each sample starts."""
    return np.asarray(np.cumsum(lengths) - lengths)


def positions(lengths: Array) -> Array:
    """For each row, its token's place in its sample."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(offsets(lengths), lengths))


@dataclass(frozen=True, eq=False)
class Lookup:
    """An embedding table, indexed by an argument."""

    argument: str
    table: Stored
    kind: Literal["lookup"] = "lookup"

    def values(self, tokens: Tokens) -> Array:
        ids = tokens.arguments[self.argument]
        if ids.dtype.kind not in "iu" or ids.ndim != 1:
            raise InputError(f"{self.argument} must be whole numbers, one for each token; it is {ids.dtype}.")
        if (outside := ids[(ids < 0) | (ids >= len(self.table))]).size:
            raise InputError(
                f"{self.argument} holds {outside[0]}, but the model's table has ids 0 to "
                f"{len(self.table) - 1}. Use the model's own tokenizer."
            )
        return np.asarray(self.table[ids])


@dataclass(frozen=True, eq=False)
class Positions:
    """An embedding table, indexed by a token's column or by the number of real tokens before it."""

    table: Stored
    skips_padding: bool = False
    kind: Literal["positions"] = "positions"

    def values(self, tokens: Tokens) -> Array:
        index = positions(tokens.lengths) if self.skips_padding else np.nonzero(tokens.real)[1]
        if index.max() >= len(self.table):
            raise InputError(
                f"A token stands in column {index.max()}, but the model has {len(self.table)} positions. "
                "Pad on the right."
            )
        return np.asarray(self.table[index])


@dataclass(frozen=True, eq=False)
class Features:
    """An argument that already holds a vector for each token, times a gain for each channel."""

    argument: str
    gain: Stored
    kind: Literal["features"] = "features"

    def values(self, tokens: Tokens) -> Array:
        features = tokens.arguments[self.argument]
        if features.shape[1:] != self.gain.shape:
            found = features.shape[1] if features.ndim == 2 else features.shape[1:]
            raise InputError(f"{self.argument} has {found} features; the model takes {len(self.gain)}.")
        if not np.isfinite(features).all():
            raise InputError(f"{self.argument} holds NaN or infinity. Remove or replace those values.")
        return np.asarray(features.astype(np.float32) * self.gain)


Term = Lookup | Positions | Features


def embed(terms: tuple[Term, ...], tokens: Tokens) -> Array:
    return np.asarray(sum(term.values(tokens) for term in terms))


@dataclass(frozen=True, eq=False)
class Feed:
    """The first input of a population: a sum of terms, in steps of `unit`."""

    target: str
    terms: tuple[Annotated[Term, Field(discriminator="kind")], ...]
    unit: float

    def levels(self, tokens: Tokens) -> Array:
        steps = np.rint(embed(self.terms, tokens).astype(np.float64) / self.unit)
        return np.asarray(np.clip(steps, -CURRENT_LIMIT, CURRENT_LIMIT), dtype=np.int32)


@dataclass(frozen=True)
class Padding:
    """Tells real tokens from padding by comparing an argument with a value."""

    argument: str
    value: int
    marks: Literal["padding", "tokens"]


@dataclass(frozen=True)
class Signature:
    """The arguments of the source model.

    Attributes:
        names: Those it was converted with, in the order that a tuple gives them.
        used: Those that embeddings or features come from.
        layout: Their leading axes. With `batch` alone, a sample is one token.
    """

    names: tuple[str, ...]
    used: tuple[str, ...]
    layout: Literal["batch, token", "token, batch", "batch"] = "batch, token"
    padding: Padding | None = None

    def unpad(self, batch: Any) -> Tokens:
        """Check a batch (an array, tuple or dict) and keep its real tokens."""
        given = self._by_name(batch)
        arrays = {name: self._batch_first(name, to_numpy(name, given[name])) for name in self.used}
        shape = arrays[self.used[0]].shape[:2]
        for name, array in arrays.items():
            if array.shape[:2] != shape:
                raise InputError(
                    f"{name} has {array.shape[:2]} samples and tokens, but {self.used[0]} has {shape}."
                )
        if 0 in shape:
            raise InputError(f"The batch is empty: it has {shape[0]} samples of {shape[1]} tokens.")
        real = self._real(given, arrays, shape)
        if not real.any(axis=1).all():
            raise InputError(f"Sample {real.any(axis=1).argmin()} is all padding. Check its mask.")
        return Tokens(real, {name: array[real] for name, array in arrays.items()})

    def _by_name(self, batch: Any) -> dict[str, Any]:
        if isinstance(batch, Mapping):
            given = {name: value for name, value in batch.items() if name != "labels"}
        else:
            values = batch if is_argument_list(batch) else (batch,)
            if len(values) > len(self.names):
                raise InputError(f"The batch has {len(values)} parts; the network takes {self.names}.")
            given = dict(zip(self.names, values, strict=False))
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := sorted(given.keys() - self.names):
            name = unknown[0]
            raise InputError(
                f"The network was converted without {name!r}; to use it, add it to the calibration "
                f"batches. {suggestion(name, self.names)}"
            )
        for name in self.used:
            if name not in given:
                raise InputError(f"The batch has no {name!r}, which the network needs.")
        return given

    def _batch_first(self, name: str, array: Array) -> Array:
        if array.ndim < 2:
            raise InputError(f"{name} has shape {array.shape}; it must start with [{self.layout}, ...].")
        if self.layout == "batch":
            return array[:, np.newaxis]
        return array.swapaxes(0, 1) if self.layout == "token, batch" else array

    def _real(self, given: dict[str, Any], arrays: dict[str, Array], shape: tuple[int, ...]) -> Array:
        if self.padding is None or (name := self.padding.argument) not in given:
            return np.ones(shape, dtype=bool)
        mask = arrays[name] if name in arrays else to_numpy(name, given[name])
        if mask.shape[:1] + mask.shape[-1:] != shape or mask.size != shape[0] * shape[1]:
            raise InputError(
                f"{name} has shape {mask.shape}; a padding mask must be [batch, token], {shape}."
            )
        if name not in arrays and (odd := mask[(mask != 0) & (mask != 1) & ~(mask <= HIDDEN)]).size:
            raise InputError(
                f"{name} holds {odd[0]}, but a padding mask holds 0 and 1, or 0 and a large negative number."
            )
        return np.asarray((mask.reshape(shape) == self.padding.value) == (self.padding.marks == "tokens"))


def is_argument_list(batch: object) -> bool:
    """Whether a batch holds several arguments, as opposed to being one in nested lists."""
    return isinstance(batch, tuple) or (isinstance(batch, list) and any(hasattr(x, "shape") for x in batch))


def to_numpy(name: str, value: Any) -> Array:
    """An array from an array, nested lists or a torch tensor, without importing torch."""
    if hasattr(value, "detach"):
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Pad them and give a mask.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {array.dtype}. Tokenize text first.")
    return array
