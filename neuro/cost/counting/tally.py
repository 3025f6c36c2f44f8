"""Counts a projection's spikes by tick: at each sender, and through the synapses of each core.

Why it is fast: the neurons that fire in a tick are found 64 at a time, as the bits of a mask, and their
synapses on a vector of cores are summed in a register.
"""

from typing import NamedTuple

import numpy as np

from neuro.cost.mapping.huffman import Codebook, bit_lengths
from neuro.cost.mapping.pipeline.layout import LANES, Senders
from neuro.engine.emitter import ArrayRef, LaneSpan, Local, Register, Writer, emitted
from neuro.engine.pipeline.spikes import spike_mask
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code, Rate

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
    arrays = map(np.ascontiguousarray, (levels, senders.of_neuron.astype(np.int32), *growth))
    _tally(*arrays, table, spikes, synops, kind=code.kind)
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
    code: Writer,
    levels: ArrayRef,
    sender: ArrayRef,
    added: ArrayRef,
    cores: ArrayRef,
    table: ArrayRef,
    spikes: ArrayRef,
    synops: ArrayRef,
    *,
    kind: str,
) -> None:
    """Count each spike, but of the rate code only a neuron's first. The table grows before each token."""
    (tokens, neurons), ticks = levels.shape, spikes.shape[1]

    def count(
        token: Register, tick: Register, first: Register, fired: Register, is_one_sender: Register
    ) -> None:
        """Count the spikes of the neurons from `first` on, which are the ones of `fired`."""
        with code.when(is_one_sender):
            spikes.at(token, tick)[sender[first]] += fired.intrinsic("ctpop")
        with code.when(~is_one_sender):
            for lane in code.ones(fired):
                spikes.at(token, tick)[sender[first + lane]] += 1
        for core in code.range(0, table.shape[1], LANES):
            total = Local(synops.at(token, tick)[on_cores := LaneSpan(core, LANES)])
            for lane in code.ones(fired):
                total.value += table.at(first + lane)[on_cores]
            synops.at(token, tick)[on_cores] = total.value

    def as_number(flags: Register) -> Register:
        return flags.viewed(flags.lanes).to(64)

    for token in code.range(0, tokens):
        for change in code.range(0, added.shape[0]):
            for neuron in code.range(0, neurons):
                table.at(neuron)[cores.at(change, token)[neuron]] += added.at(change, token)[neuron]
        for span in code.spans(0, neurons, _SCAN):
            first, level = code.number(span.first), levels.at(token)[span]
            is_one_sender = as_number(span.within(sender[span].differs(sender[first]), 0)).equals(0)
            if kind == "rate":
                for lane in code.ones(level.differs(0)):
                    tick = (ticks - abs(levels.at(token)[first + lane])).at_least(0)
                    count(token, tick, first + lane, code.number(1), code.number(1, bits=1))
            else:
                masks = spike_mask(level) if kind == "ternary" else level.differs(0).to(32)
                for digit in code.ones(masks.reduced("or")):
                    fired = as_number((masks & code.number(1, 32) << digit.to(32)).differs(0))
                    count(token, ticks - 1 - digit, first, fired, is_one_sender)
