"""Forward calibration: what each node's values look like on the calibration data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from neuro.conversion.graph import Attention, Graph, Linear, Node
from neuro.errors import ConversionError
from neuro.network.arrays import Array
from neuro.network.host import Tokens, positions


@dataclass(frozen=True)
class Spread:
    """Statistics for each channel of a node.

    The centre (a median) and the mean squares leave out each sample's first token, whose values
    can dwarf the others. The extremes include it.
    """

    low: Array
    high: Array
    centre: Array
    square: Array
    square_about_centre: Array

    @property
    def magnitude(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def reach(self) -> Array:
        """The farthest that a value lies from the centre."""
        return np.asarray(np.maximum(self.centre - self.low, self.high - self.centre))


def calibrate(graph: Graph, batches: Sequence[Tokens]) -> tuple[dict[Node, Spread], Array]:
    """The spread of every node, and the float output."""
    later = torch.from_numpy(positions(np.concatenate([tokens.lengths for tokens in batches])) > 0)
    centred = {
        source for node in graph.nodes if isinstance(node, Linear | Attention) for source in node.inputs
    }
    spreads = {}
    for node, values in graph.evaluate(batches):
        low, high = values.amin(dim=0), values.amax(dim=0)
        if not (low.isfinite() & high.isfinite()).all():
            raise ConversionError(
                f"{node.name or 'The model'} gives NaN or infinity in calibration. Check its weights."
            )
        centre = square = about_centre = torch.zeros(node.width)
        if node in centred:
            usual = values[later] if node not in graph.once and later.any() else values
            centre = usual.T.contiguous().median(dim=1).values
            square, about_centre = usual.square().mean(dim=0), (usual - centre).square().mean(dim=0)
        spreads[node] = Spread(*(x.double().numpy() for x in (low, high, centre, square, about_centre)))
    return spreads, values.numpy()
