"""Counts the spikes that carry levels."""

import numpy as np

from neuro.engine.emitter import ArrayRef, Register, Writer, emitted
from neuro.network.arrays import Array
from neuro.network.pipeline.codes import Code


def spikes_per_neuron(levels: Array, code: Code) -> Array:
    """The number of spikes that each neuron sends, from its levels `[rows, neurons]`."""
    return np.asarray(spikes_in_runs(levels, code, np.array([[0, len(levels)]]))[0])


def spikes_in_runs(levels: Array, code: Code, runs: Array) -> Array:
    """The spikes as int64 `[runs, neurons]`. Each of the `runs` is a first row and the row after the last."""
    spikes = np.zeros(
        (len(runs), levels.shape[1]), np.int32 if len(levels) * code.ticks < 2**31 else np.int64
    )
    _count(np.ascontiguousarray(levels), np.ascontiguousarray(runs), spikes, kind=code.kind)
    return spikes.astype(np.int64)


def spike_mask(levels: Register) -> Register:
    """A mask whose bit k is set if the powers-of-two code of a level has a spike worth ±2^k."""
    return (levels.to(32) * 3 ^ levels) >> 1


@emitted
def _count(code: Writer, levels: ArrayRef, runs: ArrayRef, spikes: ArrayRef, *, kind: str) -> None:
    for run in code.range(0, runs.shape[0]):
        for row in code.range(runs.at(run)[0], runs.at(run)[1]):
            for span in code.spans(0, levels.shape[1], code.cpu.vector_bytes // 4):
                level = levels.at(row)[span].to(32)
                if kind == "ternary":
                    spikes.at(run)[span] += spike_mask(level).intrinsic("ctpop")
                else:
                    spikes.at(run)[span] += abs(level) if kind == "rate" else level.differs(0)
