"""Small or sparse weights, packed: in a network's file, and in a core's memory.

Both use the same two forms. Every weight takes `bits`, or else a bitmap marks those that are not zero
and only they take `bits`.
"""

from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from neuro.network.arrays import Array, fetch, stash

WIDE_BITS = 24  # weights that were not rounded are int32, with as many bits as a float32


def bits_of(weights: Array) -> int:
    """The width that holds them all, with the sign."""
    return max(int(weights.max(initial=0)), -1 - int(weights.min(initial=0))).bit_length() + 1


def packed_bits(weights: int, nonzero: int, bits: int) -> int:
    """In the smaller form."""
    return min(weights * bits, weights + nonzero * bits)


def _pack(weights: Array, info: SerializationInfo) -> Any:
    if weights.dtype != np.int8:
        return stash(weights, info)
    bits, nonzero = bits_of(weights), weights != 0
    is_sparse = packed_bits(weights.size, int(nonzero.sum()), bits) < weights.size * bits
    if bits == 8 and not is_sparse:
        return stash(weights, info)
    values = (weights[nonzero] if is_sparse else weights.ravel()).view(np.uint8)
    planes = np.array([np.packbits(values & (1 << bit)) for bit in range(bits)])
    return {
        "shape": weights.shape,
        "bit_planes": stash(planes, info),
        "nonzero": stash(np.packbits(nonzero), info) if is_sparse else None,
    }


def _unpack(stored: Any, info: ValidationInfo) -> Array:
    if not isinstance(stored, dict):
        return fetch(stored, info)
    shape, planes = stored.get("shape"), fetch(stored.get("bit_planes"), info)
    bitmap = fetch(stored["nonzero"], info) if stored.get("nonzero") else None
    if not (isinstance(shape, list) and all(isinstance(size, int) and size > 0 for size in shape)):
        raise ValueError(f"packed weights cannot have the shape {shape}")
    count = prod(shape)
    if bitmap is not None:
        nonzero = _flags(bitmap, count).view(bool)
        count = int(nonzero.sum())
    if planes.ndim != 2 or not 0 < len(planes) <= 8:
        raise ValueError("packed weights need one to eight planes of bits")
    unsigned = np.bitwise_or.reduce([_flags(plane, count) << bit for bit, plane in enumerate(planes)])
    spare = 8 - len(planes)
    values = (unsigned << spare).view(np.int8) >> spare  # which spreads the sign
    if bitmap is None:
        return np.asarray(values.reshape(shape))
    weights = np.zeros(shape, np.int8)
    weights[nonzero.reshape(shape)] = values
    return weights


def _flags(packed: Array, count: int) -> Array:
    if packed.dtype != np.uint8 or packed.shape != (-(-count // 8),):
        raise ValueError(f"{count} bits are not packed in {packed.dtype} {packed.shape}")
    return np.unpackbits(packed, count=count)


Packed = Annotated[Array, PlainValidator(_unpack), PlainSerializer(_pack)]
