"""What all kinds of data have in common: batches of bounded size, and labels that name a model's classes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from neuro.errors import InputError, suggestion
from neuro.network.arrays import Array

BATCH_TOKENS = 1024
IMAGE_TOKENS = 256  # what an image is taken for when batches are made up


class Batch(NamedTuple):
    inputs: Any
    labels: Array | None


def some(labels: Array | None, samples: Array) -> Array | None:
    return None if labels is None else labels[samples]


def similar_lengths(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Batches of sample numbers, shortest first, so that the source model pads little."""
    chosen: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if chosen and (len(chosen) + 1) * lengths[index] > tokens:
            yield chosen
            chosen = []
        chosen.append(index)
    yield chosen


def class_of(label: str, names: Sequence[str], where: str) -> int:
    """A label is one of the model's own names, in any case, or the number of a class."""
    folded = [name.casefold() for name in names]
    if label.casefold() in folded:
        return folded.index(label.casefold())
    # ImageNet's names are lists, such as "tabby, tabby cat".
    listing = [
        index for index, name in enumerate(folded) if label.casefold().replace("_", " ") in name.split(", ")
    ]
    if len(listing) == 1:
        return listing[0]
    with suppress(ValueError):
        number = float({"false": "0", "true": "1"}.get(label.casefold(), label).replace(",", "."))
        if f"{number:g}" in names:
            return names.index(f"{number:g}")
        if number in range(len(names)):
            return int(number)
    raise InputError(
        f"{where}: the label {label[:40]!r} is not one of the model's, nor a number from 0 to "
        f"{len(names) - 1}. {suggestion(label, names)}"
    )


def classes_of(
    labels: Sequence[str], places: Iterable[str], names: Sequence[str], own_names: Sequence[str] = ()
) -> Array:
    """Labels that are numbers go by a data set's `own_names` for them, if the model has those too."""
    if own_names and {name.casefold() for name in own_names} <= {name.casefold() for name in names}:
        labels = [own_names[int(label)] for label in labels]
    return np.array([class_of(label, names, place) for label, place in zip(labels, places, strict=True)])
