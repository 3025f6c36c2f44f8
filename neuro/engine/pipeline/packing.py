"""Lays a matrix out in panels of 64 columns, in which each row of bytes is one cache line."""

from math import prod

import numpy as np

from neuro.engine.emitter import ArrayRef, LaneSpan, Register, Writer, emitted
from neuro.engine.pipeline.multipliers import STEP
from neuro.network.arrays import LINE_BYTES, Array

PANEL = 64


def aligned(shape: tuple[int, ...], dtype: type[np.integer]) -> Array:
    """An empty array that starts on a cache line."""
    room = np.empty(prod(shape) * np.dtype(dtype).itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % LINE_BYTES)


def panels(samples: int, heads: int, rows: int, columns: int, fill: int) -> Array:
    """Bytes of `[samples, heads, panels, rows, 64]` that all hold `fill`, with rows for whole steps."""
    room = aligned((samples, heads, -(-columns // PANEL), rows + -rows % STEP, PANEL), np.int8)
    room.view(np.uint8).fill(fill)
    return room


def write(matrices: Array, into: Array, first_row: int, first_column: int, offset: int) -> None:
    """Put matrices of `[heads, rows, columns]`, with or without samples, into panels, plus `offset`."""
    by_sample = matrices if matrices.ndim == 4 else matrices[np.newaxis]
    is_turned = by_sample.strides[2] == by_sample.itemsize
    source = by_sample.swapaxes(2, 3) if is_turned else by_sample
    source = source if source.strides[3] == source.itemsize else np.ascontiguousarray(source)
    _write(source, into, first_row, first_column, offset, is_turned=is_turned)


@emitted
def _write(
    code: Writer,
    source: ArrayRef,
    target: ArrayRef,
    first_row: Register,
    first_column: Register,
    offset: Register,
    *,
    is_turned: bool,
) -> None:
    """Copy square tiles as vectors, and the edges singly. If `is_turned`, the source is transposed."""
    (samples, heads, *size), side = source.shape, 16 if target.bits == 8 else 8
    rows, columns = reversed(size) if is_turned else size

    def copy_tile(matrix: ArrayRef, into: ArrayRef, origin: Register, top: Register, left: Register) -> None:
        bottom, right = rows.at_most(top + side), columns.at_most(origin + PANEL).at_most(left + side)
        with code.when(is_whole := ((bottom - top) * (right - left)).equals(side * side)):
            for step, vector in enumerate(_tile(matrix, top, left, side, target.bits, is_turned)):
                into.at(first_row + top + step)[LaneSpan(left - origin, side)] = vector + offset.to(
                    target.bits
                )
        with code.when(~is_whole):
            for row in code.range(top, bottom):
                for column in code.range(left, right):
                    number = (matrix.at(column, row) if is_turned else matrix.at(row, column))[0]
                    into.at(first_row + row)[column - origin] = number + offset

    for sample in code.range(0, samples):
        for head in code.range(0, heads):
            for panel in code.range(first_column // PANEL, (first_column + columns + PANEL - 1) // PANEL):
                origin = panel * PANEL - first_column  # the matrix's column at the panel's left edge
                for top in code.range(0, rows, side):
                    for left in code.range(origin.at_least(0), columns.at_most(origin + PANEL), side):
                        copy_tile(source.at(sample, head), target.at(sample, head, panel), origin, top, left)


def _tile(
    matrix: ArrayRef, top: Register, left: Register, side: int, bits: int, is_turned: bool
) -> list[Register]:
    """The rows of a square tile. Interleaving its two halves again and again transposes it."""
    corners = ((left + each, top) if is_turned else (top + each, left) for each in range(side))
    vectors, half = [matrix.at(*corner)[LaneSpan(0, side)].to(bits) for corner in corners], side // 2
    zips = [[first + lane // 2 + lane % 2 * side for lane in range(side)] for first in (0, half)]
    for _ in range(side.bit_length() - 1 if is_turned else 0):
        vectors = [
            vectors[each].shuffled(lanes, vectors[each + half]) for each in range(half) for lanes in zips
        ]
    return vectors
