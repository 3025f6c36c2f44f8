"""Runs candidate networks on some of the calibration data, through the real engine."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neuro.conversion.graph import Graph
from neuro.conversion.nodes import Softmax
from neuro.engine import stages
from neuro.engine.run import Activity
from neuro.engine.threads import thread_count
from neuro.network.host import Tokens, offsets
from neuro.network.pipeline import Pipeline
from neuro.network.readout import as_rows

_BATCH_TOKENS = 512
# A sample that gives one answer says less than one that gives an answer for every token.
_TOKENS_BY_TOKEN, _TOKENS_BY_SAMPLE = 2048, 8192
_NUMBERS_AT_ONCE = 2**20
_LEAST_SHARE = 1e-6


class Score(NamedTuple):
    """`error` is the relative RMS error with each row's mean removed, since softmax ignores that."""

    error: float
    kl: float
    s: float


class Trials:
    """Samples spread evenly over the calibration data, in small batches, with the source's answers."""

    def __init__(self, graph: Graph, batches: Sequence[Tokens]) -> None:
        most = _TOKENS_BY_TOKEN if "token" in graph.axes else _TOKENS_BY_SAMPLE
        self.batches = list(in_small_batches(batches, most))
        self.expected = graph.answer(self.batches)
        self._are_shares = isinstance(graph.output, Softmax) and not graph.output.log

    def score(self, network: Pipeline) -> Score:
        sums, activity, done = torch.zeros(3, dtype=torch.float64), Activity(), 0
        for tokens in self.batches:
            run = stages.simulate(network, tokens, (), thread_count(None))
            activity += run.activity
            output = torch.from_numpy(as_rows(run.output, network.readout.axes, tokens))
            for rows in output.split(max(_NUMBERS_AT_ONCE // network.features, 1)):
                sums += self._sums(rows, self.expected[done : done + len(rows)])
                done += len(rows)
        error, signal, divergence = sums.tolist()
        return Score(relative(error, signal), max(divergence / done, 0.0), activity.s)

    def _sums(self, found: Tensor, expected: Tensor) -> Tensor:
        source, spiking = self._log_shares(expected), self._log_shares(found)
        if expected.shape[1] > 1:
            found, expected = (x - x.mean(dim=1, keepdim=True) for x in (found, expected))
        parts = (found - expected).square(), expected.square(), source.exp() * (source - spiking)
        return torch.stack([part.sum() for part in parts])

    def _log_shares(self, output: Tensor) -> Tensor:
        if self._are_shares:
            output = output.clamp(min=_LEAST_SHARE).log()
        if output.shape[1] == 1:  # one logit stands for two classes
            output = torch.cat([torch.zeros_like(output), output], dim=1)
        return output.log_softmax(dim=1)


def in_small_batches(batches: Sequence[Tokens], most_tokens: int) -> Iterator[Tokens]:
    """Evenly spaced samples, with about this many tokens in all."""
    lengths = np.concatenate([tokens.lengths for tokens in batches])
    count = int(np.clip(round(most_tokens / lengths.mean()), 1, len(lengths)))
    chosen = np.arange(count) * len(lengths) // count
    for tokens, first in zip(batches, offsets(np.array([len(t.lengths) for t in batches])), strict=True):
        own = chosen[(chosen >= first) & (chosen < first + len(tokens.lengths))] - first
        group = offsets(tokens.lengths[own]) // _BATCH_TOKENS
        yield from (tokens.take(own[group == number]) for number in np.unique(group))


def relative(squared_error: float, squared_signal: float) -> float:
    return float(np.sqrt(squared_error / (squared_signal or 1)))
