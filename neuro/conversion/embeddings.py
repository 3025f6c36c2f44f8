"""The rules for what the host does: token ids, embedding tables and positions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neuro.conversion.graph import Embedded, Node
from neuro.conversion.traced import Site, Traced, UnsupportedError
from neuro.network.host import Features, Lookup, Positions, Term


@dataclass(frozen=True, eq=False)
class Ids(Node):
    """An argument of whole numbers, one for each token. `padding` is the id that marks it, if any."""

    padding: int | None = None


class TooLongError(Exception):
    """The probe runs past a table of positions, by `excess` tokens."""

    def __init__(self, excess: int) -> None:
        self.excess = excess


def lookup(site: Site, weight: Any, indices: Any, *_: Any, **__: Any) -> Traced:
    if isinstance(weight, Traced) or not isinstance(indices.node, Ids):
        raise UnsupportedError("an embedding must be a fixed table, indexed by an argument")
    term = Lookup(indices.node.name, weight.numpy())
    return Traced.of(Embedded("embeddings", (), weight.shape[1], (term,)), indices.rows)


def is_padding(site: Site, ids: Any, value: Any) -> Tensor:
    """`ids == value`, for a model that finds its padding by itself."""
    if not isinstance(ids.node, Ids) or not isinstance(value, int) or value != ids.node.padding:
        raise UnsupportedError("only token ids can be compared, and only with the padding id")
    return ~site.probe.is_real(ids.rows)


def is_positive(site: Site, ids: Any, value: Any) -> Tensor:
    """`ids > 0`, which is `ids != 0` since no id is negative."""
    return ~is_padding(site, ids, value if isinstance(value, int) and value == 0 else None)


def scaled(node: Embedded, scale: Tensor) -> Embedded:
    def times(term: Term) -> Term:
        if isinstance(term, Features):
            return replace(term, gain=term.gain * scale.numpy())
        return replace(term, table=term.table * scale.numpy())

    return replace(node, terms=tuple(map(times, node.terms)))


def positions(site: Site, x: Traced, constant: Tensor) -> Embedded:
    """A constant that is added to `x` and depends on a token's place alone, as a table."""
    probe, rows, channels = site.probe, x.rows, x.channels
    numbers, real = x.spread(constant.float()), probe.is_real(rows)
    table = torch.zeros(probe.tokens, x.node.width)
    first_sample = rows < probe.tokens
    table[rows[first_sample], channels[first_sample]] = numbers[first_sample]
    rank = (probe.real.cumsum(dim=1) - 1).flatten()[rows]
    for skips_padding, place in ((True, rank), (False, rows % probe.tokens)):
        if torch.equal(table[place, channels][real], numbers[real]):
            return Embedded("positions", (), x.node.width, (Positions(table.numpy(), skips_padding),))
    raise UnsupportedError("an added constant may depend on a token's position, but on nothing else")


def features(argument: str, width: int) -> Embedded:
    return Embedded(argument, (), width, (Features(argument, np.ones(width, np.float32)),))
