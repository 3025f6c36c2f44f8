"""Counts a projection's spikes by tick: at each sender, and through the synapses of each core.

Why it is fast: the neurons that fire in a tick are found 64 at a time, as the bits of one comparison, and a
spike adds to a vector of cores at once.
"""

from typing import NamedTuple

import numpy as np

from neuro.cost.mapping.huffman import Codebook, bit_lengths
from neuro.cost.mapping.pipeline.layout import LANES, Senders
from neuro.engine import emitter
from neuro.engine.emitter import Buffer, Span, Value, emitted
from neuro.engine.pipeline.spikes import spike_mask
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code, PowersOfTwo, Rate

_SCAN = 64


class Growth(NamedTuple):
    """The synapses that inputs gain (1) or lose (-1), and their cores, as `[changes, tokens, inputs]`."""

    added: Array
    cores: Array


def tally(
    levels: Array, code: Code, senders: Senders, table: Array, growth: Growth | None = None
) -> tuple[Array, Array]:
    """Count the spikes, `[tokens, ticks, senders]`, and their rows of a `synapse_table`, by core likewise."""
    spikes = np.zeros((len(levels), code.ticks, senders.number), np.int32)
    synops = np.zeros((len(levels), code.ticks, table.shape[1]), np.int32)
    growth = growth or Growth(np.zeros((0, 0, 0), np.int8), np.zeros((0, 0, 0), np.int64))
    arrays = map(np.ascontiguousarray, (levels, senders.of_neuron, *growth))
    _tally(*arrays, table, spikes, synops, powers_of_two=isinstance(code, PowersOfTwo))
    if isinstance(code, Rate):  # a neuron that has begun to fire goes on to the window's end
        np.cumsum(spikes, axis=1, out=spikes)
        np.cumsum(synops, axis=1, out=synops)
    return spikes, synops


def coded_bits(codebook: Codebook, levels: Array, senders: Senders) -> Array:
    """Count the bits of the coded messages that go to one receiver, as `[tokens, ticks, senders]`."""
    in_use = np.s_[:, : levels.shape[1] // len(codebook.addresses)]
    addresses = codebook.addresses[in_use].ravel()
    sender = senders.of_neuron.reshape(codebook.addresses.shape)[in_use].ravel()
    belongs = np.equal.outer(sender, np.arange(senders.number))
    if codebook.code.kind == "graded":
        lengths = (levels != 0) * addresses + codebook.payloads[bit_lengths(levels)]
        return np.asarray(lengths @ (1.0 * belongs), np.int32)[:, np.newaxis]
    with_sign = (belongs * (addresses[:, np.newaxis] + 1)).astype(np.int32)
    table = np.pad(with_sign, ((0, 0), (0, -senders.number % LANES)))
    _, bits = tally(levels, codebook.code, senders._replace(of_neuron=sender), table)
    return np.ascontiguousarray(bits[..., : senders.number])


@emitted
def _tally(
    code: emitter.Code,
    levels: Buffer,
    sender: Buffer,
    added: Buffer,
    cores: Buffer,
    table: Buffer,
    spikes: Buffer,
    synops: Buffer,
    *,
    powers_of_two: bool,
) -> None:
    """Count every spike of a power of two, or else each neuron's first. The table grows before each token."""
    (tokens, neurons), ticks = levels.shape, spikes.shape[1]

    def count(token: Value, tick: Value, neuron: Value) -> None:
        spikes.at(token, tick)[sender[neuron]] += 1
        for core in code.range(0, table.shape[1], LANES):
            synops.at(token, tick)[Span(core, LANES)] += table.at(neuron)[Span(core, LANES)]

    for token in code.range(0, tokens):
        for change in code.range(0, added.shape[0]):
            for neuron in code.range(0, neurons):
                table.at(neuron)[cores.at(change, token)[neuron]] += added.at(change, token)[neuron]
        for span in code.spans(0, neurons, _SCAN):
            first, level = code.number(span.first), levels.at(token)[span]
            if powers_of_two:
                masks = spike_mask(level)
                for digit in code.ones(masks.reduced("or")):
                    for lane in code.ones((masks >> digit.to(32) & 1).differs(0)):
                        count(token, ticks - 1 - digit, first + lane)
            else:
                for lane in code.ones(level.differs(0)):
                    count(
                        token, (ticks - abs(levels.at(token)[first + lane].to(64))).at_least(0), first + lane
                    )
