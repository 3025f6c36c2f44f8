"""How the host reads a network's answer, and gives it the source model's shape."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neuro.network.arrays import Array
from neuro.network.host import Tokens
from neuro.network.parts import Signal

Axis = Literal["batch", "token", "feature", "one"]
Axes = tuple[Axis, ...]

USUAL_ORDER: Axes = ("batch", "token", "feature")


@dataclass(frozen=True)
class Readout:
    """The signal that is the model's output, in steps of `unit`, and the axes that the model gives it.

    Attributes:
        has_mean: The last neuron holds what all the outputs have in common, and the others hold the rest.
    """

    source: Signal
    unit: float
    axes: Axes
    has_mean: bool = False

    def rows(self, levels: Array) -> Array:
        """`[rows, features]` in the model's units."""
        whole = levels[:, :-1] + levels[:, -1:] if self.has_mean else levels
        return np.asarray(np.multiply(whole, self.unit, dtype=np.float32))

    def output(self, levels: Array, tokens: Tokens) -> Array:
        """The output in the model's own shape and units. Padding reads as zero."""
        rows = self.rows(levels)
        if "token" in self.axes and tokens.real.all():
            padded = rows.reshape(*tokens.real.shape, -1)
        elif "token" in self.axes:
            padded = np.zeros((*tokens.real.shape, rows.shape[1]), np.float32)
            padded[tokens.real] = rows
        else:
            padded = rows[:, np.newaxis]
        shape = [1 if axis == "one" else padded.shape[USUAL_ORDER.index(axis)] for axis in self.axes]
        return np.ascontiguousarray(padded.transpose(_order(self.axes))).reshape(shape)


def as_rows(output: Array, axes: Axes, tokens: Tokens) -> Array:
    """A model's output with a row for each real token, or for each sample."""
    sizes = [output.shape[axes.index(axis)] if axis in axes else 1 for axis in USUAL_ORDER]
    padded = output.reshape([sizes[axis] for axis in _order(axes)]).transpose(np.argsort(_order(axes)))
    if "token" not in axes or tokens.real.all():
        return padded.reshape(-1, sizes[-1])
    return np.asarray(padded[tokens.real])


def _order(axes: Axes) -> list[int]:
    """Where the model's axes stand in the usual order. Those that it lacks come last."""
    present = [USUAL_ORDER.index(axis) for axis in axes if axis != "one"]
    return present + [axis for axis in range(3) if axis not in present]
