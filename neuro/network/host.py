"""What the host feeds a network: embeddings, looked up for each real token."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from neuro.errors import InputError
from neuro.network.arrays import Array, Stored
from neuro.network.codes import CURRENT_LIMIT

if TYPE_CHECKING:
    from neuro.network.signature import Signature


@dataclass(frozen=True)
class Tokens:
    """A batch without its padding: the real tokens of all samples, one after another.

    `real` is `[batch, columns]`, and each of the `arguments` has a row for every real token. While a
    text is decoded, `past` tokens of it have been through the network already.
    """

    real: Array
    arguments: dict[str, Array]
    past: int = 0

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.real.sum(axis=1), dtype=np.int64)

    def take(self, samples: Array) -> "Tokens":
        """Some of the samples, in their own order."""
        chosen = np.isin(np.arange(len(self.real)), samples)
        rows = np.repeat(chosen, self.lengths)
        return Tokens(self.real[chosen], {name: array[rows] for name, array in self.arguments.items()})

    def first(self, count: int) -> "Tokens":
        """No more than this many tokens of each sample."""
        rows = positions(self.lengths) < count
        real = self.real & (self.real.cumsum(axis=1) <= count)
        return Tokens(real, {name: array[rows] for name, array in self.arguments.items()})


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
        index = tokens.past + (
            positions(tokens.lengths) if self.skips_padding else np.nonzero(tokens.real)[1]
        )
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


def scores_tokens(terms: Iterable[Term], signature: "Signature", outputs: int) -> bool:
    """Whether a model takes token ids alone, and has an output for each id."""
    tables = (len(term.table) for term in terms if isinstance(term, Lookup))
    return len(signature.used) == 1 and not signature.prefix and outputs in tables


@dataclass(frozen=True, eq=False)
class Feed:
    """The first input of a population: a sum of terms, in steps of `unit`."""

    target: str
    terms: tuple[Annotated[Term, Field(discriminator="kind")], ...]
    unit: float

    def levels(self, tokens: Tokens) -> Array:
        steps = np.rint(embed(self.terms, tokens).astype(np.float64) / self.unit)
        return np.asarray(np.clip(steps, -CURRENT_LIMIT, CURRENT_LIMIT), dtype=np.int32)
