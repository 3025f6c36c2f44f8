"""Chooses the step of the spike codes, by running candidates on the calibration data."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from neuro.conversion.graph import Graph
from neuro.conversion.lowering import Lowering
from neuro.engine import stages
from neuro.engine.threads import thread_count
from neuro.network.arrays import Array
from neuro.network.host import Tokens, offsets
from neuro.network.pipeline import Pipeline

LARGEST_ALPHA = 0.18
ERROR_BUDGET = 0.055
_SMALLEST_ALPHA = LARGEST_ALPHA / 32
_NEAR_ENOUGH = 1.05
_CAUTION = 0.6  # the power of the excess error by which a step shrinks
_LONGEST_STRIDE = 4
_TOKENS_FOR_LAYERS = 512


def largest_alpha(error_at: Callable[[float], float]) -> float:
    """The coarsest step, at most 0.18 of a site's RMS, whose output error is within the budget.

    The error is nearly proportional to the step, but noisy. So the search comes down from above, a
    little less far each time than proportion says, and then bisects its last stride to within 5%.
    Where rounding the weights alone breaks the budget, it takes the coarsest step that is as good as any.
    """
    fine, failed = LARGEST_ALPHA, {}
    while (error := error_at(fine)) > ERROR_BUDGET:
        failed[fine] = error
        fine /= min(max((error / ERROR_BUDGET) ** _CAUTION, _NEAR_ENOUGH ** len(failed)), _LONGEST_STRIDE)
        if fine < _SMALLEST_ALPHA:
            return max(alpha for alpha in failed if failed[alpha] <= _NEAR_ENOUGH * min(failed.values()))
    coarse = min(failed, default=fine)
    while fine < coarse / _NEAR_ENOUGH:
        middle = math.sqrt(fine * coarse)
        coarse, fine = (coarse, middle) if error_at(middle) <= ERROR_BUDGET else (middle, fine)
    return fine


def output_error(network: Pipeline, batches: Sequence[Tokens], expected: Array) -> float:
    """The relative RMS error, with each row's mean removed, since softmax ignores it."""
    readout = network.readout
    runs = (stages.simulate(network, tokens, (), thread_count(None)) for tokens in batches)
    found = np.concatenate([run.levels[readout.source] for run in runs]) * readout.unit
    if expected.shape[1] > 1:
        found, expected = (x - x.mean(axis=1, keepdims=True) for x in (found, expected))
    return _ratio(np.square(found - expected).sum(), np.square(expected).sum())


def layer_errors(graph: Graph, lowering: Lowering, batches: Sequence[Tokens]) -> dict[str, float]:
    """The relative RMS error of what each population sends, on the first batches."""
    squares: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    observers = defaultdict(list)
    for name, (node, sent) in lowering.observed.items():
        observers[node].append((name, sent))
    for tokens, before in zip(batches, offsets(np.array([t.lengths.sum() for t in batches])), strict=True):
        if before >= _TOKENS_FOR_LAYERS:
            break
        levels = stages.simulate(lowering.network, tokens, (), thread_count(None)).levels
        for node, value in graph.evaluate([tokens]):
            for name, sent in observers[node]:
                expected, found = value.numpy(), levels[sent.signal] * sent.step + sent.centre
                squares[name] += np.square(found - expected).sum(), np.square(expected).sum()
    return {p.name: _ratio(*squares[p.name]) for p in lowering.network.populations if p.name in squares}


def _ratio(error: float, signal: float) -> float:
    return math.sqrt(error / signal) if signal else math.sqrt(error)
