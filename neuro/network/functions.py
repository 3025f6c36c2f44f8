"""The non-linear parts of a transformer as integer neuron programs.

Each uses a small table with linear interpolation. A number with `n` fractional bits stands for
that integer divided by 2^n.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from neuro.network.arrays import Array
from neuro.network.operators import MAX_SHIFT
from neuro.network.tracing import Value

FRACTION = 14  # fractional bits of tables, and of what goes into and out of the activations
NORM_FRACTION = 20  # fractional bits of `normalise`'s result
_BETWEEN = 8  # bits of position between two entries of a table
_GAIN_BITS = 16


def rescale(x: Value, gain: Array, offset: Array) -> Value:
    """`gain * x + offset` for real numbers per neuron, as a 16-bit multiplier, a shift and a bias."""
    if np.any(gain != 1):
        shift = np.clip(_GAIN_BITS - 1 - np.frexp(gain)[1], 0, MAX_SHIFT - 1)
        x = (x * x.trace.parameter(np.rint(np.ldexp(gain, shift)))).shift_round(x.trace.parameter(shift))
    return x + x.trace.parameter(np.rint(offset)) if np.any(offset) else x


def _interpolate(function: Callable[[float], float], x: Value, *, end: int, segments: int) -> Value:
    """`function` on [0, end), held at its last value beyond. `end` and `segments` are powers of two."""
    table = [round(function(end * i / segments) * 2**FRACTION) for i in range(segments + 1)]
    spare_bits = FRACTION - _BETWEEN - int(math.log2(segments / end))
    position = (x.shift_round(spare_bits) if spare_bits else x).at_most((segments << _BETWEEN) - 1)
    segment = position >> _BETWEEN
    slopes = [after - before for before, after in pairwise(table)]
    rise = segment.lookup(slopes) * (position & ((1 << _BETWEEN) - 1))
    return segment.lookup(table[:-1]) + rise.shift_round(_BETWEEN)


def gelu(x: Value) -> Value:
    """GELU(x) = ReLU(x) − |x| Φ(−|x|)."""
    return x.at_least(0) - _interpolate(lambda a: a * math.erfc(a / 2**0.5) / 2, abs(x), end=4, segments=32)


def gelu_tanh(x: Value) -> Value:
    """GELU with Φ approximated through tanh, as some models were trained."""

    def dip(a: float) -> float:
        return a * (1 - math.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))) / 2

    return x.at_least(0) - _interpolate(dip, abs(x), end=4, segments=32)


def tanh(x: Value) -> Value:
    magnitude = _interpolate(math.tanh, abs(x), end=4, segments=64)
    return x.if_less(0, -magnitude, magnitude)


def divide(x: Value, divisor: Value) -> Value:
    """x / divisor with 14 fractional bits, for a divisor from 1 to 2^47."""
    divisor = divisor.at_least(1)
    exponent = divisor.bit_length() - 1
    above_one = ((divisor << FRACTION) >> exponent) & (2**FRACTION - 1)  # divisor = 2^exponent (1 + this)
    return (x * _interpolate(lambda a: 1 / (1 + a), above_one, end=1, segments=32)).shift_round(exponent)


def softmax(x: Value) -> Value:
    """2^x / Σ 2^x over a group. The caller folds log2(e) into the scale of x."""
    below_peak = (x.peak() - x).at_least(0)
    mantissa = _interpolate(lambda a: 2**-a, below_peak & (2**FRACTION - 1), end=1, segments=32)
    # Six more bits, so that the many small terms of a long sequence still reach the sum.
    power = (mantissa << 6).shift_round((below_peak >> FRACTION).at_most(31))
    return divide(power, power.sum())


def normalise(x: Value, size: int, epsilon: int) -> Value:
    """d / √(Σ d² + epsilon) with d = x − mean(x), for a 24-bit x. LayerNorm is √size times this."""
    mean_bits = 21 + size.bit_length()
    mean = (x.sum() * x.trace.constant(round(2**mean_bits / size))).shift_round(x.trace.constant(mean_bits))
    deviation = x - mean
    squares = ((deviation * deviation).sum() + x.trace.constant(epsilon)).at_least(2**FRACTION)
    exponent = (squares.bit_length() - 1) >> 1  # squares = 4^exponent × a number in [1, 4)
    above_one = ((squares >> ((exponent << 1) - FRACTION)) - 2**FRACTION).at_least(0)
    root = _interpolate(lambda a: (1 + a) ** -0.5, above_one, end=4, segments=64)
    return (deviation * root).shift_round(exponent - (NORM_FRACTION - FRACTION)).saturate(2**22)
