"""The edges of a graph whose nodes are a sample's tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neuro.network.arrays import Array, Stored

WEIGHT_UNIT = 2.0**-22  # what a step of an edge's weight is worth
MANTISSA_BITS = 8  # of a weight, with its sign. All the edges into one node share an exponent.
_EXPONENT_BITS = 5


@dataclass(frozen=True, eq=False)
class Adjacency:
    """A sparse matrix between the nodes of a graph, with a synapse for each edge.

    Attributes:
        ends: int32 `[2, edges]`: the node that each edge leaves, and the node that it enters.
        weights: int32 `[edges]`, in steps of `WEIGHT_UNIT`.
    """

    nodes: int
    ends: Stored
    weights: Stored

    @property
    def is_valid(self) -> bool:
        """True if the arrays have the right types and shapes, and every edge joins two of the nodes."""
        ends, weights = self.ends, self.weights
        fits = (
            ends.dtype == weights.dtype == np.int32 and ends.shape == (2, weights.size) and weights.ndim == 1
        )
        return bool(fits and weights.size and 0 <= ends.min() <= ends.max() < self.nodes and weights.all())

    @property
    def edge_bits(self) -> int:
        """The room for one edge on a chip: its two ends, and its weight."""
        return 2 * max(self.nodes - 1, 1).bit_length() + MANTISSA_BITS + _EXPONENT_BITS

    @property
    def packed_bytes(self) -> float:
        """The room for all the edges on a chip."""
        return len(self.weights) * self.edge_bits / 8

    @cached_property
    def fan_out(self) -> Array:
        """The number of edges that leave each node."""
        return np.bincount(self.ends[0], minlength=self.nodes)

    @cached_property
    def largest_sum(self) -> int:
        """The largest sum of the weights' magnitudes over the edges into one node."""
        return int(abs(self.matrix).sum(axis=1).max())

    @cached_property
    def matrix(self) -> Any:
        """The weights as an int64 SciPy matrix of `[target, source]`."""
        from scipy import sparse  # slow to import, and only a graph needs it

        return sparse.csr_array((self.weights.astype(np.int64), self.ends[::-1]), (self.nodes, self.nodes))

    def sums(self, levels: Array, steps: int) -> Array:
        """What each node receives. The argument and the result have a row for each sample, node and step."""
        by_node = levels.reshape(-1, self.nodes, steps * levels.shape[1])
        return np.reshape([self.matrix @ sample for sample in by_node], levels.shape)

    def sums_by_part(self, counts: Array, steps: int, part: Array, parts: int) -> Array:
        """Sum counts over the edges into each node, apart for each `part` that their sources lie in.

        `counts` has a row for each sample, node and step. The result has the parts as a further axis.
        """
        by_node = counts.reshape(-1, self.nodes, steps, counts.shape[1])
        sums, (sources, targets) = np.zeros((*by_node.shape, parts), np.int64), self.ends
        np.add.at(
            np.moveaxis(sums, (1, 4), (0, 1)), (targets, part[sources]), by_node.swapaxes(0, 1)[sources]
        )
        return np.reshape(sums, (*counts.shape, parts))

    def most_edges(self, parts: int) -> int:
        """The most edges that leave one of so many even runs of nodes."""
        return int(np.diff(self._edges_before[-(-np.arange(parts + 1) * self.nodes // parts)]).max())

    @cached_property
    def _edges_before(self) -> Array:
        return np.append(0, self.fan_out.cumsum())
