"""Works out what a model's arguments are: token ids, feature vectors or a padding mask."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

from neuro.conversion.embeddings import Ids, features
from neuro.conversion.export import Call
from neuro.conversion.rules import IDENTITIES, LAYOUT, SHAPE_ONLY, operator_name
from neuro.conversion.traced import Probe, Traced
from neuro.errors import ConversionError
from neuro.network.host import Padding, Signature


@dataclass(frozen=True)
class Arguments:
    """The tensors of an example call, with the placeholder of each in the exported program."""

    program: ExportedProgram
    call: Call

    @property
    def placeholders(self) -> dict[str, fx.Node]:
        inputs = self.program.graph_signature.user_inputs
        nodes = [node for node in self.program.graph.find_nodes(op="placeholder") if node.name in inputs]
        return dict(zip(self.call.tensors, nodes, strict=True))

    def readings(self) -> Iterator[Signature]:
        """Each way to read the arguments, likeliest first. Tracing shows which is right."""
        examples = self.call.tensors
        readers = {name: list(_readers(node)) for name, node in self.placeholders.items()}
        live = [name for name in examples if readers[name]]
        ids = [
            name for name in live if any(operator_name(node.target) == "embedding" for node in readers[name])
        ]
        floats = [name for name in live if examples[name].is_floating_point()]
        data = ids + [
            name for name in floats if examples[name].ndim == 3 and not examples[name].isneginf().any()
        ]
        if not data and floats and examples[floats[0]].ndim == 2 and len(floats) == len(live):
            yield Signature(tuple(self.call.arguments), tuple(floats), "batch")
            return
        masks = [name for name in live if name not in data]
        if not data or len(masks) > 1 or any(examples[name].ndim != 2 for name in ids):
            raise self._unreadable()

        paddings: list[Padding | None] = [
            Padding(name, 0, marks) for name in masks for marks in self._marks(name)
        ]
        if not masks:
            paddings = [next((found for name in ids for found in _padding_ids(name, readers[name])), None)]
        layouts: list[Literal["batch, token", "token, batch"]] = ["batch, token", "token, batch"]
        shape = examples[data[0]].shape[:2]
        for mask in (examples[name] for name in masks):
            sizes = (*mask.shape[:1], *mask.shape[-1:]) if mask.numel() == shape.numel() else None
            layouts = [
                layout
                for layout, wanted in zip(layouts, (shape, shape[::-1]), strict=True)
                if sizes == wanted
            ]
        if not layouts or not paddings:
            raise self._unreadable()
        for layout in layouts:
            for padding in paddings:
                yield Signature(tuple(self.call.arguments), tuple(data), layout, padding)

    def _marks(self, name: str) -> list[Literal["padding", "tokens"]]:
        """What a zero in a mask can mean, given that no sample is all padding."""
        zeros = torch.atleast_2d(self.call.tensors[name] == 0).flatten(1)
        meanings: dict[Literal["padding", "tokens"], Tensor] = {"padding": ~zeros, "tokens": zeros}
        return [marks for marks, real in meanings.items() if real.any(dim=1).all()]

    def _unreadable(self) -> ConversionError:
        found = ", ".join(f"{name} {list(x.shape)}" for name, x in self.call.tensors.items())
        return ConversionError(
            f"The model's arguments ({found}) must be token ids [batch, token] or features "
            "[batch, token, channel], with at most one padding mask [batch, token] "
            "that leaves each sample a token."
        )

    def limit(self, signature: Signature, axis: Literal["batch", "token"]) -> int | None:
        """The most samples or tokens that the exported program allows, if it sets a limit."""
        order = signature.layout.split(", ")
        if axis not in order:
            return 1
        limits = []
        for name in signature.used:
            size = self.placeholders[name].meta["val"].shape[order.index(axis)]
            if _is_fixed(size):
                limits.append(int(size))
            elif (allowed := self.program.range_constraints.get(size.node.expr)) and allowed.upper.is_Integer:
                limits.append(int(allowed.upper))
        return min(limits, default=None)

    def probe(self, signature: Signature, tokens: int) -> tuple[Probe, dict[fx.Node, Any]]:
        """A batch whose last sample has padding in the middle and at the end, and its arguments."""
        samples = (
            self.placeholders[signature.used[0]].meta["val"].shape[int(signature.layout == "token, batch")]
        )
        real = torch.ones(int(samples) if _is_fixed(samples) else 2, tokens, dtype=torch.bool)
        if signature.padding and tokens > 1:
            real[-1, [1, -1]] = False
        probe = Probe(real)
        rows = {"batch, token": probe.rows, "token, batch": probe.rows.T, "batch": probe.rows[:, 0]}[
            signature.layout
        ]

        padding, values = signature.padding, {}
        for name, example in self.call.tensors.items():
            value: Any = example
            if name in signature.used and example.is_floating_point():
                value = Traced.of(features(name, example.shape[-1]), rows)
            elif name in signature.used:
                pad_id = padding.value if padding and padding.argument == name else None
                value = Traced.of(Ids(name, (), 1, pad_id), rows)[..., 0]
            elif padding and name == padding.argument:
                value = _mask_like(example, real, padding)
            elif example.shape[:2] == self.call.tensors[signature.used[0]].shape[:2]:
                value = example.new_zeros(*rows.shape, *example.shape[2:])  # only its shape is read
            values[self.placeholders[name]] = value
        return probe, values


def _is_fixed(size: Any) -> bool:
    """Whether export tied an axis to the example's size, as `len(x)` does."""
    return isinstance(size, int) or bool(size.node.expr.is_Integer)


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    """The operators that read a node's values, looking through layout."""
    for user in node.users:
        name = operator_name(user.target)
        if name in LAYOUT | IDENTITIES | {"getitem"}:
            yield from _readers(user)
        elif name not in SHAPE_ONLY:
            yield user


def _padding_ids(name: str, readers: list[fx.Node]) -> Iterator[Padding]:
    """A model without a mask may find its padding by comparing ids with a number."""
    for node in readers:
        if operator_name(node.target) in ("eq", "ne", "gt") and isinstance(node.args[1], int):
            yield Padding(name, node.args[1], "padding")


def _mask_like(example: Tensor, real: Tensor, padding: Padding) -> Tensor:
    mask = (real if padding.marks == "padding" else ~real).to(example.dtype)
    if padding.marks == "tokens" and example.is_floating_point() and example.max() <= 0:
        mask = torch.where(real, 0.0, -torch.inf)  # additive
    return mask.view(len(real), *example.shape[1:-1], -1)
