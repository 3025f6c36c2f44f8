"""Finds norms and activations that are spelt out in arithmetic.

There are too many spellings to list, so a region is recognised by what it computes on test values.
"""

import torch
from torch import Tensor

from neuro.conversion.nodes import CURVES, Activation, Add, Affine, Gather, Mean, Multiply, Node, Norm
from neuro.conversion.passes.rewriting import Readers, Region, regions, rewrite

_ELEMENTWISE = (Activation, Add, Affine, Multiply)
_SAME_CURVE = 5e-5  # the two forms of GELU are ten times as far apart
_SAME_NORM = 1e-3
# Sizes of test values: where epsilon is nothing, where it shows, and where activations lie.
_HUGE, _SMALL, _USUAL = 1e6, 0.03, (0.3, 30.0)


def find_activations(output: Node) -> Node:
    def change(node: Node, _: Readers) -> Node:
        candidates = regions(node, _ELEMENTWISE) if isinstance(node, Multiply) else ()
        return next(filter(None, map(_as_activation, candidates)), node)

    return rewrite(output, change)


def _as_activation(region: Region) -> Node | None:
    near, far = torch.linspace(0, 8, 33), torch.logspace(1, 4, 7)
    last, x = region.nodes[-1], torch.cat([near, far, -near, -far]).double().unsqueeze(1)
    found = region(x.expand(-1, last.width))
    for function, curve in CURVES.items():
        gain = _gain(found, curve(x))
        if torch.allclose(found / gain, curve(x), rtol=_SAME_CURVE / 10, atol=_SAME_CURVE):
            return _times(Activation(last.name, (region.source,), last.width, function, curve), gain)
    return None


def find_norms(output: Node) -> Node:
    def change(node: Node, _: Readers) -> Node:
        candidates = list(regions(node, (*_ELEMENTWISE, Gather, Mean))) if isinstance(node, Multiply) else []
        # The largest comes first, since a LayerNorm ends in an RMSNorm.
        norms = (_as_norm(region, centred) for region in reversed(candidates) for centred in (False, True))
        return next(filter(None, norms), node)

    return rewrite(output, change)


def _as_norm(region: Region, centred: bool) -> Node | None:
    last, means = region.nodes[-1], region.having(Mean)
    if not means or region.source.width != last.width or last.width % (groups := means[0].width):
        return None
    x = 0.5 + torch.randn(8, last.width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def norm(epsilon: float) -> Norm:
        return Norm(last.name, (region.source,), last.width, epsilon, centred, groups)

    def run(node: Node, values: Tensor) -> Tensor:
        return Region(region.source, (node,))(values)

    gain = _gain(region(_HUGE * x), plain := run(norm(0.0), x))
    # Epsilon shrinks a group by √(power / (power + epsilon)).
    group = (_SMALL * x)[0, : last.width // groups]
    power = group.var(correction=0) if centred else group.square().mean()
    kept = region(_SMALL * x)[0, : len(group)].norm() / (gain * plain)[0, : len(group)].norm()
    found = norm(max(float(f"{power * (kept**-2 - 1):.4g}"), 0.0))
    pairs = ((region(size * x), gain * run(found, size * x)) for size in _USUAL)
    matches = found.epsilon <= 1 and all((a - b).norm() <= _SAME_NORM * b.norm() for a, b in pairs)
    return _times(found, gain) if matches else None


def _gain(found: Tensor, expected: Tensor) -> Tensor:
    """The factor for each channel that fits best."""
    return (found * expected).sum(dim=0) / expected.square().sum(dim=0)


def _times(node: Node, gain: Tensor) -> Node:
    return node if torch.allclose(gain, torch.ones_like(gain)) else Affine.of(node.name, node, gain.float())
