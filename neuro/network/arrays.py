"""Array types. A `Stored` field goes into a network's file as a tensor, with its name in the JSON."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

LINE_BYTES = 64  # of a cache line

Array = NDArray[Any]

_OF_NUMPY = np.ndarray, np.generic, int, float


def namespace(*values: Any) -> Any:
    """The array library of some values: NumPy, or JAX if one is its array."""
    for value in values:
        if not isinstance(value, _OF_NUMPY):
            return value.__array_namespace__()
    return np


def stash(array: Array, info: SerializationInfo) -> str:
    tensors: Any = info.context
    name = f"tensor.{len(tensors)}"
    tensors[name] = np.ascontiguousarray(array)
    return name


def fetch(name: object, info: ValidationInfo) -> Array:
    tensors: Any = info.context
    if not isinstance(name, str) or name not in tensors:
        raise ValueError(f"the tensor {name!r} is missing")
    return np.asarray(tensors[name])


Stored = Annotated[Array, PlainValidator(fetch), PlainSerializer(stash)]

# Marks for a field that is left out of the files that do not use it.
IF_GIVEN = Field(exclude_if=lambda value: value is None)
IF_ANY = Field(exclude_if=lambda values: not values)
