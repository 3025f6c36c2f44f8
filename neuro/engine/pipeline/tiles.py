"""Reads analog tiles: plainly in NumPy, which defines a read, and fast, with the same result.

For inputs x, a column's current is Σ x (kept × weight + error), plus Gaussian noise whose variance is
Σ x² variance and the output's own. The ADC rounds and clips it. The rest is digital.

A read's noise is keyed by both seeds, the layer, the token's place and levels, the tile, the tick
and the column. Its levels stand for the sample, whose place in a batch must not matter.
"""

from functools import cache, cached_property

import numpy as np

from neuro.engine.circuit.draws import Streams, at_tick, uniform
from neuro.engine.pipeline.synapses import Panels
from neuro.engine.vector import kernel
from neuro.network.arrays import Array
from neuro.network.pipeline.crossbar import Drive, by_tile, drives
from neuro.network.pipeline.parts import Dense, sum_limit
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.programmed import Programmed

_QUANTILES = 1 << 16


@cache
def _normal() -> Array:
    """Evenly spaced normal quantiles out to ±4.3, in float32 so that no library's last bit shows."""
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES), np.float32)


class Tiles:
    """The analog tiles of one projection. A read gives int64 `[tokens, post]` sums and a count of clips."""

    def __init__(self, network: Programmed, projection: Dense) -> None:
        self.periphery, self.crossbar = network.periphery, network.crossbars[projection.target]
        self.projection, self.code, self.seed = projection, network.code(projection.source), network.seed
        self.limit = sum_limit(projection.weights.shape[1], self.code)

    @classmethod
    def of(cls, network: Pipeline, name: str) -> "Tiles | None":
        """The tiles that hold a population's synapses, or None if it has none or they are digital."""
        if isinstance(network, Programmed) and name in network.fixed:
            return network.derived(("tiles", name), lambda: cls(network, network.fixed[name]))
        return None

    def read_plainly(self, levels: Array, places: Array, seed: int) -> tuple[Array, int]:
        bar, periphery, most = self.crossbar, self.periphery, self.periphery.adc_limit
        weights, errors, variances = self._matrices()
        columns = np.arange(weights.shape[2])
        sums, clipped = np.zeros((len(levels), len(columns))), 0
        for drive, keys in self._reads(levels, places, seed):
            for token, tile in np.argwhere(drive.span):
                x = drive.values[token, tile].astype(np.int64)
                full = drive.span[token, tile] * bar.full_scale[tile]
                floor, step = periphery.output_noise * full, periphery.adc_range / most * full
                with np.errstate(over="ignore"):
                    draws = _normal()[(uniform(keys[tile, token], columns, 0) * _QUANTILES).astype(int)]
                spread = np.sqrt((x * x) @ variances[tile] * bar.variance_unit[tile] + floor * floor)
                mean = x @ weights[tile] * bar.kept[tile] + x @ errors[tile] * bar.error_unit[tile]
                number = np.rint((mean + draws * spread) / step)
                clipped += int(np.count_nonzero(np.abs(number) > most))
                scale = step * bar.gain[tile] * drive.worth[token, tile]
                sums[token] += np.rint(np.clip(number, -most, most) * scale)
        return self._held(sums), clipped

    def read(self, levels: Array, places: Array, seed: int) -> tuple[Array, int]:
        bar, periphery = self.crossbar, self.periphery
        by_column = bar.kept, bar.error_unit, bar.variance_unit, bar.full_scale, bar.gain
        sums, clipped = np.zeros((len(levels), bar.gain.shape[1])), 0
        for drive, keys in self._reads(levels, places, seed):
            for tile, (weights, errors, variances) in enumerate(self._panels):
                if not len(tokens := np.flatnonzero(drive.span[:, tile])):
                    continue
                x = drive.values[tokens, tile : tile + 1]
                squares = x * x if periphery.dac_bits <= 8 else np.square(x, dtype=np.int32)
                clipped += _digitise(
                    tuple(
                        panels.currents(sent).astype(np.int64, copy=False)
                        for panels, sent in ((weights, x), (errors, x), (variances, squares))
                    ),
                    (tokens, drive.span[tokens, tile], drive.worth[tokens, tile], keys[tile, tokens]),
                    tuple(field[tile] for field in by_column),
                    (float(periphery.output_noise), float(periphery.adc_range), float(periphery.adc_limit)),
                    _normal(),
                    sums,
                )
        return self._held(sums), clipped

    @cached_property
    def _panels(self) -> list[list[Panels]]:
        """For each row of tiles, its weights, errors and variances, packed for the kernels."""
        by_row = zip(*self._matrices(), strict=True)
        return [[Panels.pack(matrix[np.newaxis]) for matrix in matrices] for matrices in by_row]

    def _matrices(self) -> list[Array]:
        """Weights, errors and variances, each as `[row tiles, rows, post]`."""
        by_neuron = self.projection.weights.values, self.crossbar.errors.T, self.crossbar.variances.T
        return [by_tile(matrix, self.periphery.rows).transpose(1, 2, 0) for matrix in by_neuron]

    def _reads(self, levels: Array, places: Array, seed: int) -> list[tuple[Drive, Array]]:
        """Each drive, with the keys of its noise as `[row tiles, tokens]`."""
        layer = Streams(self.seed, int(seed)).key(self.projection.target, "read")
        tiles = np.arange(len(self.crossbar.gain))[:, np.newaxis]
        with np.errstate(over="ignore"):
            factors = at_tick(layer, np.arange(levels.shape[1])) | np.uint64(1)
            tokens = at_tick(at_tick(levels.astype(np.uint64) @ factors, places), layer)
            reads = drives(levels, self.code, self.periphery.rows, self.periphery.dac_bits)
            return [(drive, at_tick(at_tick(tokens, index), tiles)) for index, drive in enumerate(reads)]

    def _held(self, sums: Array) -> Array:
        """Clip sums to the range that the neurons' program was proved for, which noise could leave."""
        return np.asarray(np.clip(sums, -self.limit, self.limit, out=sums).astype(np.int64))


@kernel
def _digitise(
    products: tuple[Array, ...],
    by_token: tuple[Array, ...],
    by_column: tuple[Array, ...],
    periphery: tuple[float, float, float],
    normal: Array,
    sums: Array,
) -> int:
    """Add one row of tiles to `sums`, and return how many ADCs clipped.

    Why it is fast: a column's devices add up to one Gaussian, so a read takes one draw a column and
    not one a device, and that draw is a hash and a look-up. The draws have a loop of their own, which
    leaves the roots and divisions free to run in vectors.
    """
    weights, errors, variances = products
    tokens, spans, worths, keys = by_token
    kept, error_unit, variance_unit, full_scale, gain = by_column
    output_noise, adc_range, most = periphery
    draws, clipped = np.empty(len(gain), np.float32), 0
    for row, token in enumerate(tokens):
        span, worth, key, total = spans[row], worths[row], keys[row], sums[token]
        weight, error, variance = weights[row, 0], errors[row, 0], variances[row, 0]
        for column in range(len(gain)):
            draws[column] = normal[np.uint32(uniform(key, column, 0) * _QUANTILES)]
        for column in range(len(gain)):
            full = span * full_scale[column]
            floor, step = output_noise * full, adc_range / most * full
            spread = np.sqrt(variance[column] * variance_unit[column] + floor * floor)
            mean = weight[column] * kept[column] + error[column] * error_unit[column]
            number = np.rint(np.divide(mean + draws[column] * spread, step))
            clipped += abs(number) > most
            total[column] += np.rint(min(max(number, -most), most) * (step * gain[column] * worth))
    return clipped
