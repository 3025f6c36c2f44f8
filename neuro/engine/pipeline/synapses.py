"""Exact sums of levels through int8 synapses, by whichever kernel their densities make the fastest.

Doubling a sum each tick while signed spikes arrive gives the integer product of levels and weights, so this
path takes that product at once. Levels are cut into digits of a byte, and each digit takes one of three ways:

| Where | The kernel | Its time follows |
|---|---|---|
| Most digits are zero, as nearly all higher ones are | lists each token's events | the spikes |
| Most weights are zero | lists each neuron's synapses, with tokens in place of neurons | the weights |
| Neither | multiplies all | the size |
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neuro.engine.cpu import target
from neuro.engine.pipeline import packing
from neuro.engine.pipeline.multipliers import STEP, multiplier_of, tile_rows
from neuro.engine.pipeline.packing import PANEL
from neuro.engine.pipeline.products import Digits, ListedDigits, Weighted
from neuro.network.arrays import Array
from neuro.network.pipeline.weights import Weights

_LARGEST_WEIGHT = 128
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
        planes, sums = _digits_and_room(levels, neurons)
        for digits in planes:
            self.add(digits, sums, samples)
        return sums

    def add(self, digits: Digits, sums: Array, samples: Array | None = None) -> None:
        """Add one digit's products to the sums. The lowest digit's overwrite them."""
        samples = np.array([0, len(sums)]) if samples is None else samples
        is_sparse = _listed_cost(digits) < _dense_cost(digits)
        (digits.listed() if is_sparse else digits).multiply(
            Weighted(self.weights, self.offset, samples), sums
        )


class FixedSynapses:
    """A layer's int8 weights. Each way of storing them is made when a batch first takes it."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def padded_currents(self, levels: Array, neurons: int) -> Array:
        """The sums `[tokens, 1, post]`, with some spare neurons, of levels `[tokens, 1, pre]`."""
        (lowest, *higher), sums = _digits_and_room(levels, neurons)
        if sums.dtype == np.int32 and self._pruned_cost(len(levels)) < min(
            _listed_cost(lowest), _dense_cost(lowest)
        ):
            self._by_neuron(lowest, sums)
        else:
            self._panels.add(lowest, sums)
        for digits in higher:
            self._panels.add(digits, sums)
        return sums

    def _pruned_cost(self, tokens: int) -> float:
        """The time for each neuron when its synapses are listed, in products of a dense tile."""
        neurons, inputs = self._weights.shape
        listed = multiplier_of(target()).list_cost * self._weights.nonzero / neurons
        return (tokens + -tokens % PANEL) * (listed + _TURNING_COST * (1 + inputs / neurons))

    def _by_neuron(self, digits: Digits, sums: Array) -> None:
        """Swap the roles: the tokens' digits become panels, and a neuron's synapses its events."""
        multiplier, tokens, neurons = multiplier_of(target()), len(sums), self._weights.shape[0]
        offset = multiplier.offset >> (8 - multiplier.digit_bits)
        panels = packing.panels(1, 1, digits.inputs, tokens, offset)
        packing.write(digits.values[..., : digits.inputs].transpose(1, 2, 0), panels, 0, 0, offset)
        turned = np.empty((neurons, 1, tokens + -tokens % PANEL), np.int32)
        self._synapses.multiply(Weighted(panels, offset, np.array([0, neurons])), turned)
        in_panels = sums.reshape(1, 1, tokens, -1, PANEL).swapaxes(2, 3)
        packing.write(turned[..., :tokens].transpose(1, 2, 0), in_panels, 0, 0, 0)

    @cached_property
    def _panels(self) -> Panels:
        return Panels.pack(self._weights.values.T[np.newaxis])

    @cached_property
    def _synapses(self) -> ListedDigits:
        return next(Digits.of(self._weights.values[:, np.newaxis], 8)).listed()


def _digits_and_room(levels: Array, neurons: int) -> tuple[list[Digits], Array]:
    """The digits of some levels, and an array that is wide enough for their sums."""
    planes = list(Digits.of(levels, multiplier_of(target()).digit_bits))
    fits = _LARGEST_WEIGHT * sum(digits.heaviest << digits.shift for digits in planes) < 2**31
    return planes, packing.aligned(
        (*levels.shape[:2], neurons + -neurons % PANEL), np.int32 if fits else np.int64
    )


def _dense_cost(digits: Digits) -> float:
    """The products that each neuron takes in dense tiles."""
    rows, heads = digits.totals.shape
    return float((rows + -rows % tile_rows(target())) * heads * (digits.inputs + -digits.inputs % STEP))


def _listed_cost(digits: Digits) -> float:
    return multiplier_of(target()).list_cost * digits.events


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
