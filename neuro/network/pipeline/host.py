"""What the host feeds a network: embeddings, looked up for each real token."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from neuro.errors import InputError
from neuro.network.arrays import Array, Stored
from neuro.network.pipeline.codes import CURRENT_LIMIT
from neuro.network.pipeline.tokens import TokenAxis, positions


@dataclass(frozen=True)
class Tokens:
    """A batch without its padding: the real tokens of all samples, one after another.

    `real` is `[batch, columns]`, and each of the `arguments` has a row for every real token. While a
    text is decoded, `past` tokens of it have been through the network already. For an encoder-decoder
    these are the target sequences, and `source` has the source sequences of the same samples.
    """

    real: Array
    arguments: dict[str, Array]
    past: int = 0
    source: "Tokens | None" = None

    @cached_property
    def lengths(self) -> Array:
        """The number of real tokens in each sample, or `[batch, 2]` with those of its source sequence."""
        own = np.asarray(self.real.sum(axis=1), dtype=np.int64)
        return np.stack([own, self.source.lengths], axis=1) if self.source else own

    def on(self, axis: TokenAxis) -> "Tokens":
        """The batch of the one sequence that a layer works on."""
        if self.source is None:
            return self
        return self.source if axis.is_source else replace(self, source=None)

    def take(self, samples: Array) -> "Tokens":
        """A batch of the samples with these indices, in the order that they have here."""
        chosen = np.isin(np.arange(len(self.real)), samples)
        rows = np.repeat(chosen, self.real.sum(axis=1))
        arguments = {name: array[rows] for name, array in self.arguments.items()}
        return Tokens(self.real[chosen], arguments, source=self.source and self.source.take(samples))

    def first(self, count: int) -> "Tokens":
        """A batch of the first `count` tokens of each sample. A source sequence stays whole."""
        rows = positions(self.real.sum(axis=1)) < count
        real = self.real & (self.real.cumsum(axis=1) <= count)
        return Tokens(real, {name: array[rows] for name, array in self.arguments.items()}, source=self.source)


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
        places = positions(tokens.lengths) if self.skips_padding else np.nonzero(tokens.real)[1]
        index = tokens.past + places
        if index.max() >= len(self.table):
            raise InputError(
                f"A token stands in column {index.max()}, but the model has {len(self.table)} positions. "
                "Pad on the right."
            )
        return np.asarray(self.table[index])


@dataclass(frozen=True, eq=False)
class Features:
    """An argument that already holds a vector for each token, times a gain for each channel.

    If it is `by_step`, it holds one for each of the token's time steps.
    """

    argument: str
    gain: Stored
    by_step: bool = False
    kind: Literal["features"] = "features"

    def given(self, tokens: Tokens) -> Array:
        features = tokens.arguments[self.argument]
        if (shape := features.shape[1 + self.by_step :]) != self.gain.shape:
            given = shape[0] if len(shape) == 1 else shape
            raise InputError(f"{self.argument} has {given} features; the model takes {len(self.gain)}.")
        return features

    def values(self, tokens: Tokens) -> Array:
        if not np.isfinite(features := self.given(tokens)).all():
            raise InputError(f"{self.argument} holds NaN or infinity. Remove or replace those values.")
        return np.asarray(np.multiply(features, self.gain, dtype=np.result_type(np.float32, self.gain)))


Term = Lookup | Positions | Features


def embed(terms: tuple[Term, ...], tokens: Tokens) -> Array:
    """The sum of a feed's terms, with a row for each real token."""
    return np.asarray(sum(term.values(tokens) for term in terms))


@dataclass(frozen=True, eq=False)
class Feed:
    """The first input of a population: a sum of terms, in steps of `unit`.

    Attributes:
        rounding: Ties go to the `even` level, or `up` as in neuron programs. `spikes` must be 0 or 1.
    """

    target: str
    terms: tuple[Annotated[Term, Field(discriminator="kind")], ...]
    unit: float
    rounding: Literal["even", "up", "spikes"] = "even"

    def levels(self, tokens: Tokens, steps: int = 1) -> Array:
        """The levels that the host sends, with a row for each token and time step."""
        levels = self._spikes(tokens) if self.rounding == "spikes" else self._rounded(tokens)
        by_step = levels if levels.shape[1] == steps else levels.repeat(steps, axis=1)
        return by_step.reshape(-1, levels.shape[2])

    def _rounded(self, tokens: Tokens) -> Array:
        first, *others = (_by_step(term.values(tokens)) for term in self.terms)
        exact = np.divide(sum(others, start=first), self.unit, dtype=np.float64, order="C")
        if self.rounding == "even":
            np.rint(exact, out=exact)
        else:
            np.floor(np.add(exact, 0.5, out=exact), out=exact)
        return np.asarray(np.clip(exact, -CURRENT_LIMIT, CURRENT_LIMIT, out=exact), dtype=np.int32)

    def _spikes(self, tokens: Tokens) -> Array:
        (term,) = self.terms
        assert isinstance(term, Features)
        given = _by_step(term.given(tokens))
        if np.count_nonzero(fired := given == 1) != np.count_nonzero(given != 0):
            raise InputError(
                f"{term.argument} holds {given[given != fired][0]:g}, but calibration showed only spikes "
                "of 0 and 1. Give spikes, or calibrate on data like this."
            )
        return np.asarray(np.ascontiguousarray(fired).view(np.uint8).astype(np.int16))


def _by_step(values: Array) -> Array:
    """Give values the shape `[tokens, steps, width]`, with one step if they are the same in all."""
    return values if values.ndim == 3 else values[:, np.newaxis]
