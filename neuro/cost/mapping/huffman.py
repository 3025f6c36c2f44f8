"""Huffman-coded spike messages: how long each is.

A message keeps the part of its address that routers read. The rest names an axon of the receiving
core, and is coded by that core's own table. A payload is sent as the code of its length in bits,
and then that many bits, whose first is the sign.
"""

from dataclasses import dataclass

import numpy as np

from neuro.cost.devices.chips import Capacity
from neuro.engine.pipeline.spikes import spikes_per_neuron
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code


@dataclass(frozen=True, eq=False)
class Codebook:
    """The Huffman codes of the messages of one projection in a pipeline.

    Attributes:
        addresses: `[heads, inputs]`: the bits of each source's address, with the header.
        payloads: The bits of a payload of each length, with its code.
    """

    code: Code
    addresses: Array
    payloads: Array

    @classmethod
    def fitted(cls, levels: Array, code: Code, tables: Array, capacity: Capacity) -> "Codebook":
        """Fit codes to some levels. `tables`, `[heads, inputs]`, is equal for sources with the same cores."""
        seen = np.zeros(tables.shape, np.int64)
        by_head = spikes_per_neuron(levels, code).reshape(len(seen), -1)
        seen[:, : by_head.shape[1]] = by_head
        addresses = header_bits(capacity) + code_lengths(seen.ravel(), tables.ravel()).reshape(seen.shape)
        lengths = np.bincount(bit_lengths(levels).ravel(), minlength=code.bits)[1:]
        coded = code_lengths(lengths, 0 * lengths) + np.arange(1, len(lengths) + 1)
        return cls(code, addresses, np.append(0, coded))

    @property
    def symbols(self) -> int:
        """The number of symbols that a receiver decodes in each message."""
        return 2 if self.code.kind == "graded" else 1


def bit_lengths(levels: Array) -> Array:
    return np.asarray(np.frexp(levels)[1])


def header_bits(capacity: Capacity) -> int:
    """The number of address bits that stay plain, and one that tells a coded message from any other."""
    return max(capacity.address_bits.value - (capacity.core_axons_in.value - 1).bit_length(), 0) + 1


def code_lengths(counts: Array, tables: Array) -> Array:
    """The length of each symbol's code, from how often it was seen and the table that it belongs to.

    Each is taken to have been seen once more, so that those which were never seen have a code too.
    """
    order = np.lexsort((counts, tables))
    edges = np.append(np.flatnonzero(np.diff(tables[order], prepend=-1)), len(order))
    lengths = np.empty(len(order), np.int32)
    lengths[order] = _depths(counts[order] + 1.0, edges)
    return lengths


@kernel
def _depths(weights: Array, edges: Array) -> Array:
    """Each leaf's depth in its tree. Weights rise, as do merged pairs, so two queues replace a heap."""
    depths = np.empty(len(weights), np.int32)
    for table in range(len(edges) - 1):
        first, leaves = edges[table], edges[table + 1] - edges[table]
        nodes, parent = np.zeros(2 * leaves - 1), np.zeros(2 * leaves - 1, np.int64)
        for leaf in range(leaves):
            nodes[leaf] = weights[first + leaf]
        leaf, merged = 0, leaves
        for node in range(leaves, len(nodes)):
            for _ in range(2):
                if leaf < leaves and (merged == node or nodes[leaf] <= nodes[merged]):
                    child, leaf = leaf, leaf + 1
                else:
                    child, merged = merged, merged + 1
                nodes[node], parent[child] = nodes[node] + nodes[child], node
        depth = np.zeros(len(nodes), np.int32)
        for node in range(len(nodes) - 2, -1, -1):
            depth[node] = depth[parent[node]] + 1
        for leaf in range(leaves):
            depths[first + leaf] = depth[leaf]
    return depths
