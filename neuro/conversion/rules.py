"""What each ATen operator becomes in the operator graph.

A rule takes the site and the operator's own arguments, of which at least one is `Traced`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from neuro.conversion import attention, embeddings
from neuro.conversion.attention import Scores
from neuro.conversion.embeddings import Ids
from neuro.conversion.graph import Activation, Add, Affine, Embedded, Linear, Node, Norm, Pool, Softmax
from neuro.conversion.traced import Site, Traced, UnsupportedError

# These move numbers without changing them, so they are run on the indices.
LAYOUT = frozenset({
    "_unsafe_view", "chunk", "expand", "expand_as", "flatten", "movedim", "mT", "narrow", "numpy_T",
    "permute", "reshape", "reshape_as", "select", "slice", "split", "split_with_sizes", "squeeze", "swapaxes",
    "t", "transpose", "unbind", "unflatten", "unsqueeze", "view", "view_as",
})  # fmt: skip
IDENTITIES = frozenset({"_to_copy", "alias", "clone", "contiguous", "detach", "dropout", "to", "type_as"})
# These read a shape and no values.
SHAPE_ONLY = frozenset({
    "_assert_tensor_metadata", "full_like", "new_full", "new_ones", "new_zeros", "ones_like", "sym_numel",
    "sym_size", "zeros_like",
})  # fmt: skip


def _activations(x: Any) -> Traced:
    if not isinstance(x, Traced) or isinstance(x.node, Ids | Scores):
        raise UnsupportedError("it can be applied to a token's activations only")
    return x


def _constant(x: Any) -> Any:
    if isinstance(x, Traced):
        raise UnsupportedError("its weights must be fixed")
    return x


def _linear(site: Site, x: Any, weight: Any, bias: Any = None) -> Traced:
    source, rows = _activations(x).as_vectors()
    width = len(_constant(weight))
    bias = torch.zeros(width) if bias is None else _constant(bias).expand(width)
    if weight.ndim != 2:
        raise UnsupportedError("its weights must be one matrix")
    return Traced.of(Linear(site.name, (source,), width, weight, bias), rows)


def _matmul(site: Site, left: Any, right: Any) -> Traced:
    if isinstance(left, Traced) and isinstance(right, Traced):
        return attention.product(site, left, right)
    if isinstance(right, Traced) or right.ndim != 2:
        raise UnsupportedError("fixed weights must be one matrix, on the right")
    return _linear(site, left, right.T)


def _add_product(site: Site, bias: Any, left: Any, right: Any, beta: float = 1, alpha: float = 1) -> Traced:
    return _add(site, _multiply(site, _matmul(site, left, right), alpha), bias, alpha=beta)


def _einsum(site: Site, equation: str, operands: list[Any], path: Any = None) -> Traced:
    """Two operands with one axis summed over, rewritten as a matrix product."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    left, _, right = inputs.partition(",")
    summed = [axis for axis in left if axis not in output]
    shared = [axis for axis in output if axis in left and axis in right]
    rows, columns = (
        [axis for axis in own if axis not in other] for own, other in ((left, right), (right, left))
    )
    plain = (
        arrow and "." not in equation and len(operands) == 2 and all(isinstance(x, Traced) for x in operands)
    )
    if not plain or not len(summed) == len(rows) == len(columns) == 1:
        raise UnsupportedError("it must be a batched matrix product of two activations")

    def arranged(x: Traced, axes: str | list[str], order: str | list[str]) -> Traced:
        return replace(x, index=x.index.permute([axes.index(axis) for axis in order]))

    a, b = (
        arranged(operands[0], left, shared + rows + summed),
        arranged(operands[1], right, shared + summed + columns),
    )
    return arranged(attention.product(site, a, b), shared + rows + columns, output)


def _affine(site: Site, x: Traced, scale: Tensor | None = None, shift: Tensor | None = None) -> Traced:
    width = x.node.width
    scale = torch.ones(width) if scale is None else scale
    shift = torch.zeros(width) if shift is None else shift
    return Traced(Affine(site.name, (x.node,), width, scale, shift), x.index)


def _sum_of(site: Site, a: Node, b: Node) -> Node:
    if isinstance(a, Embedded) and isinstance(b, Embedded):
        return replace(a, terms=a.terms + b.terms)
    return Add(site.name, (a, b), a.width)


def _add(site: Site, x: Any, other: Any, alpha: float = 1) -> Traced:
    if alpha != 1:
        other = _multiply(site, other, alpha) if isinstance(other, Traced) else other * alpha
    if not isinstance(x, Traced):
        x, other = other, x
    if isinstance(x.node, Scores):
        return attention.masked(site, x, other)
    x = _activations(x)
    if not isinstance(other, Traced):
        if not isinstance(x.node, Embedded) and (shift := x.per_channel(other, site.probe)) is not None:
            return _affine(site, x, shift=shift)
        return Traced(_sum_of(site, x.node, embeddings.positions(site, x, torch.as_tensor(other))), x.index)
    if _activations(other).node.width == x.node.width and torch.equal(x.index, other.index):
        return Traced(_sum_of(site, x.node, other.node), x.index)
    (a, rows), (b, other_rows) = x.as_vectors(), other.as_vectors()
    if a.width != b.width or not torch.equal(rows, other_rows):
        raise UnsupportedError("it must add the same channels of the same tokens")
    return Traced.of(_sum_of(site, a, b), rows)


def _subtract(site: Site, x: Any, other: Any, alpha: float = 1) -> Traced:
    return _add(site, x, other, -alpha)


def _multiply(site: Site, x: Any, other: Any) -> Traced:
    if not isinstance(x, Traced):
        x, other = other, x
    if isinstance(x.node, Scores):
        return attention.scaled(x, other)
    if isinstance(other, Traced):
        raise UnsupportedError("two activations cannot be multiplied element by element")
    scale = _activations(x).per_channel(other, site.probe)
    if scale is None:
        raise UnsupportedError("a constant factor must be the same for every token")
    if (scale == 1).all():  # a padding mask, or no change at all
        at_padding = x.spread(torch.as_tensor(other))[~site.probe.is_real(x.rows)]
        return Traced(x.node, x.index, x.zero_at_padding or not at_padding.any())
    if isinstance(x.node, Embedded):
        return Traced(embeddings.scaled(x.node, scale), x.index)
    return _affine(site, x, scale)


def _divide(site: Site, x: Any, divisor: Any, rounding_mode: str | None = None) -> Traced:
    if isinstance(divisor, Traced) or rounding_mode:
        raise UnsupportedError("only plain division by a constant converts")
    if isinstance(x.node, Pool) and not x.node.mean:
        lengths = site.probe.real.sum(dim=1)[x.rows // site.probe.tokens]
        if torch.allclose(x.spread(torch.as_tensor(divisor)).float(), lengths.float()):
            return Traced(replace(x.node, mean=True), x.index)
    return _multiply(site, x, 1 / divisor)


def _masked_fill(site: Site, x: Any, mask: Any, value: Any) -> Traced:
    if isinstance(mask, Traced) or isinstance(value, Traced):
        raise UnsupportedError("it may choose by a padding mask only, between activations and a constant")
    if isinstance(x.node, Scores):
        return attention.masked(site, x, torch.where(mask, value, 0.0))
    if torch.as_tensor(value).any():
        raise UnsupportedError("activations can be masked with zero only")
    return _multiply(site, x, ~mask)


def _where(site: Site, condition: Any, then: Any, otherwise: Any) -> Traced:
    if isinstance(then, Traced) and not isinstance(condition, Traced):
        return _masked_fill(site, then, ~condition, otherwise)
    return _masked_fill(site, otherwise, condition, then)


def _layer_norm(
    site: Site, x: Any, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Traced:
    if len(shape) != 1:
        raise UnsupportedError("it must normalise the channels of one token")
    source, rows = _activations(x).as_vectors()
    normalised = Traced.of(Norm(site.name, (source,), source.width, eps), rows)
    return _affine(site, normalised, _constant(weight), _constant(bias))


def _softmax(site: Site, x: Traced, dim: int, dtype: Any = None) -> Traced:
    if isinstance(x.node, Scores):
        return attention.normalised(site, x, dim)
    source, rows = replace(_activations(x), index=x.index.movedim(dim, -1)).as_vectors()
    result = Traced.of(Softmax(site.name, (source,), source.width), rows)
    return replace(result, index=result.index.movedim(-1, dim))


def _activation(function: str, site: Site, x: Any, approximate: str = "none") -> Traced:
    function += "_tanh" if approximate == "tanh" else ""
    return Traced(Activation(site.name, (_activations(x).node,), x.node.width, function), x.index)


def _sigmoid(site: Site, x: Any) -> Traced:
    """(1 + tanh(x / 2)) / 2."""
    half = torch.full([_activations(x).node.width], 0.5)
    return _affine(site, _activation("tanh", site, _affine(site, x, half)), half, half)


def _pool(
    mean: bool, site: Site, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Traced:
    probe = site.probe
    if dim is None or len(dim) != 1 or x.index.shape[dim[0]] != probe.tokens:
        raise UnsupportedError("it must run over the tokens of a sample")
    along = replace(x, index=x.index.movedim(dim[0], 0))
    first = along[:1]
    tokens = torch.arange(probe.tokens).view(-1, *[1] * (x.index.ndim - 1))
    if not torch.equal(along.rows, first.rows + tokens) or (along.channels != first.channels).any():
        raise UnsupportedError("it must run over the tokens of a sample")
    if not probe.real.all() and (mean or not x.zero_at_padding):
        raise UnsupportedError("it takes in padding; multiply by the mask, sum, and divide by the mask's sum")
    node = Pool(f"{site.name}.pool".lstrip("."), (_activations(x).node,), x.node.width, mean)
    return Traced(node, first.index.movedim(0, dim[0]) if keepdim else first.index[0])


RULES: dict[str, Callable[..., Traced | Tensor]] = {
    "add": _add,
    "addmm": _add_product,
    "baddbmm": _add_product,
    "bmm": _matmul,
    "div": _divide,
    "einsum": _einsum,
    "embedding": embeddings.lookup,
    "eq": embeddings.is_padding,
    "gelu": partial(_activation, "gelu"),
    "gt": embeddings.is_positive,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "masked_fill": _masked_fill,
    "matmul": _matmul,
    "mean": partial(_pool, True),
    "mm": _matmul,
    "mul": _multiply,
    "ne": lambda site, ids, value: ~embeddings.is_padding(site, ids, value),
    "neg": lambda site, x: _multiply(site, x, -1),
    "relu": partial(_activation, "relu"),
    "scaled_dot_product_attention": attention.fused,
    "sigmoid": _sigmoid,
    "softmax": _softmax,
    "sub": _subtract,
    "sum": partial(_pool, False),
    "tanh": partial(_activation, "tanh"),
    "where": _where,
}


def operator_name(target: Any) -> str:
    """`add` for `aten.add.Tensor` and for `aten.add_.Tensor`."""
    name = str(getattr(target, "__name__", target)).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")
