"""Exact sums of levels through int8 synapses, by whichever kernel their densities make the fastest.

Doubling a sum each tick while signed spikes arrive gives the integer product of levels and weights, so this
path takes that product at once. Levels are cut into digits of a byte, and each digit takes one of three ways:

| Where | The kernel | Its time follows |
|---|---|---|
| Most digits are zero, as nearly all higher ones are | lists each token's events | the spikes |
| Most weights are zero | lists each neuron's synapses, with tokens in place of neurons | the weights |
| Neither | multiplies all | the size |
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuro.engine.cpu import target
from neuro.engine.pipeline import packing
from neuro.engine.pipeline.digits import Digits, cut_lowest
from neuro.engine.pipeline.multipliers import multiplier_of
from neuro.engine.pipeline.packing import PANEL
from neuro.engine.pipeline.products import multiply, multiply_listed
from neuro.network.arrays import Array
from neuro.network.pipeline.weights import Weights

_FEWEST_TO_TURN = 16  # tokens, since they are padded to a whole panel
_TURNING_COST = 40  # of a level or a sum that is transposed, in products of a dense tile


@dataclass(frozen=True)
class Panels:
    """int8 weights in the order that the kernels read: `[samples, heads, panels, inputs, 64 neurons]`."""

    weights: Array
    neurons: int
    offset: int

    @classmethod
    def empty(cls, heads: int, inputs: int, neurons: int, samples: int = 1) -> "Panels":
        offset = multiplier_of(target()).offset
        return cls(packing.panels(samples, heads, inputs, neurons, offset), neurons, offset)

    @classmethod
    def pack(cls, synapses: Array) -> "Panels":
        """Pack weights of `[heads, pre, post]`, or several samples' of `[samples, heads, pre, post]`."""
        panels = cls.empty(*synapses.shape[-3:], *synapses.shape[:-3])
        panels.write(synapses, 0, 0)
        return panels

    def write(self, synapses: Array, first_input: int, first_neuron: int) -> None:
        """Put weights, in the form that `pack` takes, into a part of the panels."""
        packing.write(synapses, self.weights, first_input, first_neuron, self.offset)

    def currents(self, levels: Array, samples: Array | None = None) -> Array:
        """The sums `[tokens, heads, post]` of levels `[tokens, heads, pre]`."""
        return np.ascontiguousarray(self.padded_currents(levels, self.neurons, samples)[..., : self.neurons])

    def padded_currents(self, levels: Array, neurons: int, samples: Array | None = None) -> Array:
        """The sums of the first `neurons` neurons, followed by some spare ones. They are int32 if that fits.

        Levels may stop short of the last inputs, and several heads may share one head's weights. With the
        weights of several samples, `samples` has the first token of each, and then the number of tokens.
        """
        levels = levels if levels.strides[2] == levels.itemsize else np.ascontiguousarray(levels)
        samples = np.array([0, len(levels)]) if samples is None else samples
        digits = Digits.room(*levels.shape)
        for dtype in (np.int32, np.int64) if levels.itemsize <= 2 else (np.int64,):
            sums = _room_for_sums(levels, neurons, dtype)
            if multiply(levels, 0, *digits, self.weights, self.offset, samples, sums) < 2**31:
                break
        return sums


class FixedSynapses:
    """A layer's int8 weights. The lists of a pruned layer are made when a batch first takes them."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._multiplier = weights, multiplier_of(target())

    def padded_currents(self, levels: Array, neurons: int) -> Array:
        """The sums `[tokens, 1, post]`, with some spare neurons, of levels `[tokens, 1, pre]`."""
        tokens, _, inputs = levels.shape
        cost = (tokens + -tokens % PANEL) * self._pruned_cost if tokens >= _FEWEST_TO_TURN else math.inf
        if cost < tokens * inputs and (sums := self._by_neuron(levels, neurons, cost)) is not None:
            return sums
        return self._panels.padded_currents(levels, neurons)

    def _by_neuron(self, levels: Array, neurons: int, cost: float) -> Array | None:
        """Swap the roles: the lowest digits become panels, and a neuron's synapses its events.

        Returns None if listing the spikes costs less, or if the sums need more than 32 bits.
        """
        (tokens, _, inputs), levels, multiplier = levels.shape, np.ascontiguousarray(levels), self._multiplier
        digits, offset = Digits.room(*levels.shape), multiplier.offset >> (8 - multiplier.digit_bits)
        if multiplier.list_cost * cut_lowest(levels, *digits, width=multiplier.digit_bits) < cost:
            return None
        panels = packing.panels(1, 1, inputs, tokens, offset)
        packing.write(digits.values[..., :inputs].transpose(1, 2, 0), panels, 0, 0, offset)
        turned = np.empty((self._weights.shape[0], 1, tokens + -tokens % PANEL), np.int32)
        multiply_listed(*self._synapses, panels, offset, np.array([0, len(turned)]), turned)
        sums = _room_for_sums(levels, neurons, np.int32)
        packing.write(
            turned[..., :tokens].transpose(1, 2, 0),
            sums.reshape(1, 1, tokens, -1, PANEL).swapaxes(2, 3),
            0,
            0,
            0,
        )
        higher = self._panels.weights, self._panels.offset, np.array([0, tokens]), sums
        return sums if multiply(levels, 1, *digits, *higher) < 2**31 else None

    @cached_property
    def _pruned_cost(self) -> float:
        """The time for a token and a neuron when the synapses are listed, in products of a dense tile."""
        neurons, inputs = self._weights.shape
        return self._multiplier.list_cost * self._weights.nonzero / neurons + _TURNING_COST * (
            1 + inputs / neurons
        )

    @cached_property
    def _panels(self) -> Panels:
        return Panels.pack(self._weights.values.T[np.newaxis])

    @cached_property
    def _synapses(self) -> Digits:
        return Digits.listed(self._weights.values[:, np.newaxis])


def _room_for_sums(levels: Array, neurons: int, dtype: type[np.integer]) -> Array:
    shape = *levels.shape[:2], neurons + -neurons % PANEL
    return packing.aligned(shape, dtype) if len(levels) > 1 else np.empty(shape, dtype)


@dataclass(frozen=True)
class WidePanels:
    """Weights of more than 8 bits, as a sum of signed bytes. Its methods are those of `Panels`."""

    planes: list[Panels]

    @classmethod
    def empty(cls, heads: int, inputs: int, neurons: int, samples: int = 1) -> "WidePanels":
        return cls([Panels.empty(heads, inputs, neurons, samples)])

    @classmethod
    def pack(cls, synapses: Array) -> "WidePanels":
        panels = cls.empty(*synapses.shape[-3:], *synapses.shape[:-3])
        panels.write(synapses, 0, 0)
        return panels

    def write(self, synapses: Array, first_input: int, first_neuron: int) -> None:
        """Put weights into a part that is still empty, and add the planes that they need."""
        left, byte, (samples, heads, _, inputs, _) = (
            synapses.astype(np.int64),
            0,
            self.planes[0].weights.shape,
        )
        while left.any():
            if byte == len(self.planes):
                self.planes.append(Panels.empty(heads, inputs, self.planes[0].neurons, samples))
            self.planes[byte].write(low := left.astype(np.int8), first_input, first_neuron)
            left, byte = (left - low) >> 8, byte + 1

    def currents(self, levels: Array, samples: Array | None = None) -> Array:
        neurons = self.planes[0].neurons
        return np.ascontiguousarray(self.padded_currents(levels, neurons, samples)[..., :neurons])

    def padded_currents(self, levels: Array, neurons: int, samples: Array | None = None) -> Array:
        by_byte = (plane.padded_currents(levels, neurons, samples) for plane in self.planes)
        return np.asarray(sum(sums.astype(np.int64) << 8 * byte for byte, sums in enumerate(by_byte)))
