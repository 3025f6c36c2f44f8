"""The rules for pairs of channels that are read as complex numbers, as some rotary positions are."""

from dataclasses import dataclass
from typing import Any

import torch

from neuro.conversion.tracing import arithmetic, products
from neuro.conversion.tracing.traced import Inert, Site, Traced, UnsupportedError, activations, fixed


@dataclass(frozen=True, eq=False, repr=False)
class Complex(Inert):
    """`pairs` has the real and imaginary parts along its last axis."""

    pairs: Traced


def from_pairs(site: Site, pairs: Any) -> Traced:
    return activations(pairs)[..., 0].then(Complex(site.name, (pairs.node,), pairs.node.width, pairs))


def to_pairs(site: Site, x: Traced) -> Traced:
    if not isinstance(x.node, Complex) or not all(map(torch.equal, x.indices, x.node.pairs[..., 0].indices)):
        raise UnsupportedError("complex numbers can only be multiplied by constants")
    return x.node.pairs


def multiply(site: Site, x: Any, other: Any) -> Traced:
    """Any product. Only that of a complex activation is worked out here."""
    if isinstance(other, Traced) and isinstance(other.node, Complex):
        x, other = other, x
    if not (isinstance(x, Traced) and isinstance(x.node, Complex)):
        return arithmetic.multiply(site, x, other)
    pairs, factor = to_pairs(site, x), torch.as_tensor(fixed(other), dtype=torch.complex64)

    def part(of_real: torch.Tensor, of_imaginary: torch.Tensor) -> Traced:
        first = arithmetic.multiply(site, pairs[..., 0], of_real)
        return arithmetic.add(site, first, arithmetic.multiply(site, pairs[..., 1], of_imaginary))

    return from_pairs(
        site, products.stack(site, [part(factor.real, -factor.imag), part(factor.imag, factor.real)], -1)
    )
