"""Checks the operator graph against the model that it was traced from.

Tracing cannot see everything: random numbers, writes into slices, and branches or constants that
depend on the length all export without complaint. A user's rule may be wrong, too.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from torch import nn

from neuro.conversion.export import Call, is_image, run_source
from neuro.conversion.graph import Graph
from neuro.errors import ConversionError, InputError
from neuro.network.readout import as_rows

_TOLERANCE = 1e-3  # relative to the output's RMS
_MOST_TOKENS = 512
_SAMPLES_WHEN_CUT = 4


def verify(graph: Graph, model: nn.Module, example: Call) -> None:
    """On the first samples of an example, and on shorter copies of them."""
    columns = graph.unpad(example.arguments).real.shape[1] - graph.signature.prefix
    _compare(graph, model, _cut(graph, example, max(_MOST_TOKENS // columns, 2), None))
    for length in {2, max(columns // 2, 2)} if columns > 2 and not graph.signature.patches else ():
        with suppress(InputError):  # the model takes one length only, or the cut left nothing but padding
            _compare(graph, model, _cut(graph, example, _SAMPLES_WHEN_CUT, length))


def _compare(graph: Graph, model: nn.Module, call: Call) -> None:
    expected, tokens = run_source(model, call).numpy(), graph.unpad(call.arguments)
    found, expected = graph.answer([tokens]).numpy(), as_rows(expected, graph.axes, tokens)
    if not np.isfinite(expected).all():
        raise ConversionError(
            "The model gives NaN or infinity in calibration. Check its weights. If its masks hold -inf, "
            "pad on the right."
        )
    limit = _TOLERANCE * np.linalg.norm(expected)
    if found.shape != expected.shape or not np.linalg.norm(found - expected) <= limit:
        raise ConversionError(
            f"On {tokens.real.shape[1]} tokens, the model computes something that its exported operators do "
            "not show. Remove random numbers, writes into slices of activations, and branches or constants "
            "that change with the length. If you gave rules, check them."
        )


def _cut(graph: Graph, call: Call, count: int, length: int | None) -> Call:
    signature, cut = graph.signature, {}
    samples, tokens = slice(count), slice(length)
    for name, tensor in call.tensors.items():
        if name in signature.used:
            cut[name] = tensor[(tokens, samples) if signature.layout == "token, batch" else (samples, tokens)]
        elif tensor.ndim > 1:
            cut[name] = tensor[samples] if is_image(tensor) else tensor[samples][..., tokens]
    return replace(call, arguments=call.arguments | {name: x.contiguous() for name, x in cut.items()})
