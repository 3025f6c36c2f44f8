"""Checks the operator graph against the model that it was traced from.

Tracing cannot see everything: random numbers, writes into slices, and branches or constants that
depend on the length all export without complaint.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from torch import nn

from neuro.conversion.export import Call, run_source
from neuro.conversion.graph import Graph
from neuro.errors import ConversionError, InputError
from neuro.network.arrays import Array
from neuro.network.readout import as_rows

_TOLERANCE = 1e-3  # relative to the output's RMS
_SAMPLES_WHEN_CUT = 4


def verify(graph: Graph, model: nn.Module, example: Call, expected: Array) -> None:
    """On an example whose output is `expected`, and on shorter copies of it."""
    tokens = _compare(graph, example, expected)
    for length in {2, max(tokens // 2, 2)} if tokens > 2 else ():
        shorter = _cut(graph, example, length)
        with suppress(InputError):  # the model takes one length only, or the cut left nothing but padding
            _compare(graph, shorter, run_source(model, shorter).numpy())


def _compare(graph: Graph, call: Call, expected: Array) -> int:
    """Return the call's number of token columns, if the graph gives the expected output."""
    tokens = graph.unpad(call.arguments)
    found = next(value.numpy() for node, value in graph.evaluate([tokens]) if node is graph.output)
    expected = as_rows(expected, graph.axes, tokens)
    if found.shape != expected.shape or np.linalg.norm(found - expected) > _TOLERANCE * np.linalg.norm(
        expected
    ):
        raise ConversionError(
            f"On {tokens.real.shape[1]} tokens, the model computes something that its exported operators do "
            "not show. Remove random numbers, writes into slices of activations, and branches or constants "
            "that change with the length."
        )
    return int(tokens.real.shape[1])


def _cut(graph: Graph, call: Call, length: int) -> Call:
    signature, cut = graph.signature, {}
    samples, tokens = slice(_SAMPLES_WHEN_CUT), slice(length)
    for name, tensor in call.tensors.items():
        if name in signature.used:
            cut[name] = tensor[(samples, tokens) if signature.layout == "batch, token" else (tokens, samples)]
        elif tensor.ndim > 1:
            cut[name] = tensor[samples][..., tokens]
    return replace(call, arguments=call.arguments | {name: x.contiguous() for name, x in cut.items()})
