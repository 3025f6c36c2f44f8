"""Recognises attention, whether it is one operator or is spelt as products around a softmax."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from neuro.conversion.graph import Attention, Node
from neuro.conversion.traced import Probe, Site, Traced, UnsupportedError, select
from neuro.network.host import HIDDEN


@dataclass(frozen=True, eq=False)
class Scores(Node):
    """Attention in the making: scale Q Kᵀ. A query's channels are head × tokens + key."""

    heads: int
    scale: float = 1.0
    masked: bool = False
    normalised: bool = False


def fused(
    site: Site,
    query: Traced,
    key: Traced,
    value: Traced,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Traced:
    if not all(isinstance(part, Traced) for part in (query, key, value)) or isinstance(attn_mask, Traced):
        raise UnsupportedError("queries, keys and values must be activations, and the mask must not be")
    if is_causal or dropout_p:
        raise UnsupportedError("attention must be bidirectional, and without dropout in eval mode")
    node, heads, rows = _scores(site, query, key)
    if attn_mask is not None:
        keeps = attn_mask if attn_mask.dtype == torch.bool else _keeps(attn_mask)
        _require_padding_mask(keeps, rows.unsqueeze(-1), key[..., 0].rows.unsqueeze(-2), site.probe)
    scale = 1 / math.sqrt(query.index.shape[-1]) if scale is None else scale
    node = replace(node, scale=scale, masked=attn_mask is not None)
    return _mix(site, node, heads, rows, value)


def product(site: Site, left: Traced, right: Traced) -> Traced:
    """A matrix product of two activations: queries by keys, or probabilities by values."""
    node, tokens = left.node, site.probe.tokens
    if not isinstance(node, Scores):
        node, heads, rows = _scores(site, left, replace(right, index=right.index.mT))
        return Traced.of(node, rows, heads[..., None, None] * tokens + torch.arange(tokens))
    if not node.normalised:
        raise UnsupportedError("attention scores must pass through a softmax")
    _require_keys_along(left, -1, site.probe)
    return _mix(site, node, left[..., 0, 0].channels // tokens, left[..., 0].rows, right)


def scaled(scores: Traced, factor: Any) -> Traced:
    node = _before_softmax(scores)
    if isinstance(factor, Traced) or torch.as_tensor(factor).numel() != 1 or factor <= 0:
        raise UnsupportedError("attention scores can be scaled by one positive number only")
    return Traced(replace(node, scale=node.scale * float(factor)), scores.index)


def masked(site: Site, scores: Traced, bias: Any) -> Traced:
    """Scores plus an additive mask."""
    node = _before_softmax(scores)
    if isinstance(bias, Traced):
        raise UnsupportedError("only a padding mask can be added to attention scores")
    rows, tokens = scores.rows, site.probe.tokens
    keeps = scores.spread(_keeps(torch.as_tensor(bias)))
    _require_padding_mask(keeps, rows, rows - rows % tokens + scores.channels % tokens, site.probe)
    return Traced(replace(node, masked=True), scores.index)


def normalised(site: Site, scores: Traced, dim: int) -> Traced:
    _require_keys_along(scores, dim, site.probe)
    return Traced(replace(_before_softmax(scores), normalised=True), scores.index)


def _before_softmax(scores: Traced) -> Scores:
    if not isinstance(scores.node, Scores) or scores.node.normalised:
        raise UnsupportedError("attention probabilities can only be multiplied by values")
    return scores.node


def _keeps(bias: Tensor) -> Tensor:
    if not ((bias == 0) | (bias <= HIDDEN)).all():
        raise UnsupportedError(f"only a padding mask of 0 and at most {HIDDEN:g} can be added, not a bias")
    return bias == 0


def _require_padding_mask(keeps: Tensor, queries: Tensor, keys: Tensor, probe: Probe) -> None:
    if not ((keeps == probe.is_real(keys)) | ~probe.is_real(queries)).all():
        raise UnsupportedError("its mask must hide padding and nothing else, so it cannot be causal or local")


def _require_keys_along(scores: Traced, dim: int, probe: Probe) -> None:
    index = scores.index.movedim(dim, -1)
    if index.shape[-1] != probe.tokens or not torch.equal(index, index[..., :1] + torch.arange(probe.tokens)):
        raise UnsupportedError("it must run over all the keys of one query")


def _by_head(x: Traced, probe: Probe, *, every_token: bool) -> tuple[Tensor, Tensor]:
    """The rows `[..., tokens]` and channels `[..., size]` of `[..., tokens, size]`, which is checked."""
    rows, channels = x[..., 0].rows, x[..., 0, :].channels
    in_order = rows[..., :1] // probe.tokens * probe.tokens + torch.arange(rows.shape[-1])
    whole = rows.shape[-1] == probe.tokens or (rows.shape[-1] == 1 and not every_token)
    regular = torch.equal(x.index, Traced.of(x.node, in_order, channels.unsqueeze(-2)).index)
    if isinstance(x.node, Scores) or not whole or not regular:
        raise UnsupportedError("a product of two activations must be attention over the tokens of one sample")
    return rows, channels


def _join_heads(x: Traced, channels: Tensor, heads: Tensor, suffix: str) -> Node:
    """The node that has each head's channels side by side."""
    table = torch.zeros(int(heads.max()) + 1, channels.shape[-1], dtype=torch.long)
    table[heads] = channels
    if not torch.equal(table[heads], channels):
        raise UnsupportedError("a head must use the same channels in every sample")
    return select(x.node, table.flatten(), suffix)


def _same_samples(a: Tensor, b: Tensor, probe: Probe) -> None:
    if not torch.equal(a[..., 0] // probe.tokens, b[..., 0] // probe.tokens):
        raise UnsupportedError("queries, keys and values must have the same samples and heads")


def _scores(site: Site, query: Traced, key: Traced) -> tuple[Scores, Tensor, Tensor]:
    """The scores' node, the head of each matrix in the batch, and the rows of its queries."""
    rows, query_channels = _by_head(query, site.probe, every_token=False)
    key_rows, key_channels = _by_head(key, site.probe, every_token=True)
    _same_samples(rows, key_rows, site.probe)
    starts, heads = query_channels[..., 0].unique(return_inverse=True)
    inputs = _join_heads(query, query_channels, heads, ".q"), _join_heads(key, key_channels, heads, ".k")
    return Scores(site.name, inputs, len(starts) * site.probe.tokens, len(starts)), heads, rows


def _mix(site: Site, scores: Scores, heads: Tensor, rows: Tensor, value: Traced) -> Traced:
    value_rows, channels = _by_head(value, site.probe, every_token=True)
    _same_samples(rows, value_rows, site.probe)
    if not scores.masked and not site.probe.real.all():
        raise UnsupportedError("the model takes a padding mask, but this attention does not use it")
    values, size = _join_heads(value, channels, heads, ".v"), channels.shape[-1]
    node = Attention(site.name, (*scores.inputs, values), values.width, scores.heads, scores.scale)
    return Traced.of(node, rows, heads[..., None, None] * size + torch.arange(size))
