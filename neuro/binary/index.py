"""Exhaustive search among packed binary codes.

Why it is fast: distances come from `engine.popcount`, 16 codes and 4 queries at a time. A block of codes
stays in the first cache while all queries pass. Distances are compared in their registers with each query's
worst so far, and nearly all of them end there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from numba import types
from numba.core import cgutils

from neuro.binary import checks, exact
from neuro.engine import popcount, vector
from neuro.engine.popcount import LANES, TILE_ROWS, interleaved
from neuro.engine.threads import parallel_map, thread_count
from neuro.engine.vector import I16, I32, I64, instruction, kernel, trailing_zeros
from neuro.errors import InputError, blame, require_count, require_path
from neuro.network.arrays import Array, Stored
from neuro.network.formats import storage

_WORDS_PER_THREAD = 2**24  # fewer comparisons finish before a new thread would start
ID_BITS = 40  # a candidate is one number: its distance, and below that its id
_NONE_YET = 2**62
_BLOCK_BYTES = 16 * 1024


@dataclass(frozen=True)
class _SavedIndex:
    FORMAT: ClassVar[storage.Format] = storage.Format("search index", 1)

    codes: Stored


class HammingIndex:
    """An index for exact nearest-neighbour search by Hamming distance.

    Codes are uint8 `[count, bytes]`, as `np.packbits` and faiss lay them out. A code's id is its row.
    """

    def __init__(self, codes: Any) -> None:
        codes = checks.codes("codes", codes)
        self._width, self._count = int(codes.shape[1]), 0
        self._panels = interleaved(_as_words(codes[:0]))
        self.add(codes)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<HammingIndex of {self._count:,} codes of {self.bits} bits>"

    @property
    def bits(self) -> int:
        return 8 * self._width

    def add(self, codes: Any) -> None:
        """Copy more codes into the index, where they take the next ids."""
        words = _as_words(checks.codes("codes", codes, self._width))
        whole, count = self._count // LANES, self._count + len(words)
        added = interleaved(np.concatenate([self._words(whole), words]))
        if whole + len(added) > len(self._panels):  # doubling keeps adding one by one in linear time
            grown = np.zeros((max(whole + len(added), 2 * len(self._panels)), *added.shape[1:]), np.uint32)
            grown[:whole] = self._panels[:whole]
            self._panels = grown
        self._panels[whole : whole + len(added)], self._count = added, count

    def search(self, queries: Any, k: int, *, threads: int | None = None) -> tuple[Array, Array]:
        """Find each query's `k` nearest codes, as int32 distances and int64 ids. Lower ids win ties."""
        words = _as_words(checks.codes("queries", queries, self._width))
        self._require_within("k", k)
        panels = self._panels[: -(-self._count // LANES)]
        shares = min(thread_count(threads), 1 + words.size * self._count // _WORDS_PER_THREAD)
        size = -(-len(panels) // shares)

        def among(first: int) -> Array:
            first_id = first * LANES
            return nearest(words, panels[first : first + size], first_id, self._count - first_id, int(k))

        with parallel_map(shares) as spread:
            candidates = np.sort(np.hstack(list(spread(among, range(0, len(panels), size)))), axis=1)[:, :k]
        return (candidates >> ID_BITS).astype(np.int32), candidates & (1 << ID_BITS) - 1

    def rerank(
        self, queries: Any, query_vectors: Any, vectors: Any, k: int, *, candidates: int = 100
    ) -> tuple[Array, Array]:
        """Search by codes, re-rank the hits by their vectors, and return the best `k` cosines and ids.

        Args:
            vectors: The float vector of every code. Only candidates are read, so an `np.memmap` will do.
            candidates: Number of nearest codes to re-rank for each query, or all if the index has fewer.
        """
        self._require_within("k", k)
        require_count("candidates", candidates, least=k)
        ids = self.search(queries, min(candidates, self._count))[1]
        return reranked(ids, query_vectors, vectors, k, self._count)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the index as a safetensors file. An existing file is replaced only if it holds an index."""
        file = require_path("path", path)
        codes = self._words(0).view(np.uint8)[:, : self._width]
        storage.write(file, _SavedIndex(np.ascontiguousarray(codes)))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Load an index from a file that `save` wrote."""
        saved = storage.read(file := require_path("path", path), _SavedIndex)
        with blame(f"{file} is damaged"):
            return cls(saved.codes)

    def _words(self, first_panel: int) -> Array:
        """The stored codes from `first_panel` onwards, as uint32 `[codes, words]`."""
        panels = self._panels[first_panel : -(-self._count // LANES)]
        rows = np.ascontiguousarray(panels.swapaxes(1, 2)).reshape(-1, panels.shape[1])
        return rows[: self._count - first_panel * LANES]

    def _require_within(self, name: str, count: int) -> None:
        require_count(name, count)
        if count > self._count:
            raise InputError(
                f"{name} is {count}, but the index has only {self._count} codes. Lower it, or add more."
            )


def reranked(ids: Array, query_vectors: Any, vectors: Any, k: int, count: int) -> tuple[Array, Array]:
    """The cosines and ids of the best `k` in each row of `ids`, which index the `count` float `vectors`."""
    wanted, vectors = checks.vectors("query_vectors", query_vectors), checks.as_array("vectors", vectors)
    if len(wanted) != len(ids):
        raise InputError(f"There are {len(ids)} queries and {len(wanted)} query_vectors. Give one for each.")
    if vectors.shape != (count, wanted.shape[1]):
        raise InputError(
            f"vectors must have the shape {[count, wanted.shape[1]]}, not {list(vectors.shape)}."
        )
    ids, cosines = np.sort(ids, axis=1), np.empty(ids.shape, np.float32)
    for rows in exact.pieces(len(ids), ids.shape[1] * vectors.shape[1]):
        read = checks.vectors("vectors", vectors[ids[rows].ravel()])
        read = read.reshape(*ids[rows].shape, vectors.shape[1])
        cosines[rows] = np.einsum("qcf,qf->qc", exact.unit(read), exact.unit(wanted[rows]))
    cosines, places = exact.best(cosines, k)
    return cosines, np.take_along_axis(ids, places, axis=1)


def _as_words(codes: Array) -> Array:
    padded = np.zeros((len(codes), codes.shape[1] + -codes.shape[1] % 4), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.uint32)


@kernel
def nearest(queries: Array, panels: Array, first_id: int, count: int, k: int) -> Array:
    """Each query's `k` nearest among the first `count` codes, unordered. Ties go to the earlier code."""
    rows, words = queries.shape
    heaps = np.full((rows, k), _NONE_YET, np.int64)
    worst, distances = np.full(rows, _NONE_YET >> ID_BITS, np.int32), np.empty((TILE_ROWS, LANES), np.int32)
    in_tiles, block = rows - rows % TILE_ROWS, max(_BLOCK_BYTES // (4 * words * LANES), 1)
    for start in range(0, len(panels), block):
        row = 0
        while row < rows:
            for panel in range(start, min(start + block, len(panels))):
                if row < in_tiles:
                    closer = _scan_tile(queries, panels, worst, distances, (row, panel, words))
                else:
                    closer = _scan_row(queries, panels, worst, distances, (row, panel, words))
                while closer:
                    tile_row, lane = divmod(trailing_zeros(closer), LANES)
                    closer &= closer - 1
                    place = panel * LANES + lane
                    if place < count and distances[tile_row, lane] < worst[row + tile_row]:
                        candidate = np.int64(distances[tile_row, lane]) << ID_BITS | first_id + place
                        worst[row + tile_row] = _replace_worst(heaps, row + tile_row, candidate) >> ID_BITS
            row += TILE_ROWS if row < in_tiles else 1
    return heaps


@kernel
def _replace_worst(heaps: Array, row: int, candidate: int) -> int:
    """Put a candidate in place of the top of a row's max-heap, and return the new top."""
    place, size = 0, heaps.shape[1]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heaps[row, child + 1] > heaps[row, child]:
            child += 1
        if heaps[row, child] <= candidate:
            break
        heaps[row, place], place = heaps[row, child], child
    heaps[row, place] = candidate
    return heaps[row, 0]  # type: ignore[no-any-return]


def _scanning(height: int) -> Callable[..., Any]:
    """Make an instruction that sets a bit for each query and code closer than the query's worst so far."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, panel, words = cgutils.unpack_tuple(builder, values[4])
        rows = [builder.add(first, I64(row)) for row in range(height)]

        def at(argument: int, *index: Any) -> Any:
            return vector.address(context, builder, signature.args[argument], values[argument], index)

        def bits_of(word: Any) -> list[list[Any]]:
            codes = vector.load(builder, at(1, panel, word), I32, LANES)
            queries = (popcount.spread(builder, builder.load(at(0, row, word))) for row in rows)
            return [[builder.xor(codes, query)] for query in queries]

        closer = I64(0)
        for tile_row, distances in enumerate(popcount.counts(builder, words, height, bits_of)):
            vector.store(builder, at(3, I64(tile_row)), distances)
            worst = popcount.spread(builder, builder.load(at(2, rows[tile_row])))
            flags = builder.zext(builder.bitcast(builder.icmp_signed("<", distances, worst), I16), I64)
            closer = builder.or_(closer, builder.shl(flags, I64(LANES * tile_row)))
        return closer

    @instruction
    def scan(_typing: Any, queries: Any, panels: Any, worst: Any, distances: Any, place: Any) -> Any:
        return types.int64(queries, panels, worst, distances, place), write

    return scan


_scan_tile, _scan_row = _scanning(TILE_ROWS), _scanning(1)
