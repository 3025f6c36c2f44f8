"""The inner loop of every bit-packed kernel: rows of words against a panel of 16 columns.

Why it is fast: a panel holds its columns word by word, so one load serves 16 of them and no count is summed
across lanes. Each word of the panel meets several rows while it is in a register. Where the CPU counts bits
in 32-bit lanes, that is one instruction. Elsewhere the counts stay in bytes, which a small table in a
register gives, and are widened only once in 15 words.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from neuro.engine import vector
from neuro.engine.cpu import target
from neuro.engine.vector import I8, I32, I64
from neuro.network.arrays import Array

LANES, WORD_BITS, TILE_ROWS = 16, 32, 4
_SAFE_WORDS = 15  # each adds up to 16 to a byte

_WORDS, _BYTES = ir.VectorType(I32, LANES), ir.VectorType(I8, 4 * LANES)


def interleaved(words: Array) -> Array:
    """Rearrange `[..., columns, words]` as `[..., panels, words, 16]`. Spare columns are zero."""
    *outer, columns, width = words.shape
    padded = np.zeros((*outer, columns + -columns % LANES, width), np.uint32)
    padded[..., :columns, :] = words
    panels = padded.reshape(*outer, padded.shape[-2] // LANES, LANES, width)
    return np.ascontiguousarray(panels.swapaxes(-1, -2))


def spread(builder: Any, number: Any) -> Any:
    """Write the code that copies a 32-bit number to every lane."""
    return vector.broadcast(builder, number, LANES)


def counts(
    builder: Any, words: Any, rows: int, bits_of: Callable[[Any], Sequence[Sequence[Any]]]
) -> list[Any]:
    """Write the code that counts the ones in each lane of each row. `bits_of(word)` gives the vectors."""
    in_lanes = target().has("avx512vpopcntdq")
    totals = _zeros(builder, _WORDS, rows)
    if in_lanes:
        _add_ones(builder, totals, _WORDS, (I64(0), words), bits_of)
    else:
        with cgutils.for_range_slice(builder, I64(0), words, I64(_SAFE_WORDS)) as (first, _):
            last = builder.add(first, I64(_SAFE_WORDS))
            last = builder.select(builder.icmp_signed("<", last, words), last, words)
            _add_ones(builder, in_bytes := _zeros(builder, _BYTES, rows), _BYTES, (first, last), bits_of)
            for total, partial_total in zip(totals, in_bytes, strict=True):
                vector.add_to(builder, total, _widened(builder, builder.load(partial_total)))
    return [builder.load(total) for total in totals]


def _zeros(builder: Any, kind: Any, count: int) -> list[Any]:
    return [cgutils.alloca_once_value(builder, kind(None)) for _ in range(count)]


def _add_ones(
    builder: Any, totals: list[Any], kind: Any, span: tuple[Any, Any], bits_of: Callable[[Any], Any]
) -> None:
    with cgutils.for_range(builder, span[1], start=span[0]) as loop:
        for total, vectors in zip(totals, bits_of(loop.index), strict=True):
            for bits in vectors:
                vector.add_to(builder, total, vector.call(builder, "ctpop", builder.bitcast(bits, kind)))


def _widened(builder: Any, in_bytes: Any) -> Any:
    """The sum of each lane's four bytes."""
    sums = builder.bitcast(in_bytes, _WORDS)
    for shift, mask in ((8, 0x00FF00FF), (16, 0x0000FFFF)):
        halves = sums, builder.lshr(sums, vector.splat(I32, shift, LANES))
        sums = builder.add(*(builder.and_(half, vector.splat(I32, mask, LANES)) for half in halves))
    return sums
