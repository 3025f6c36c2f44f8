"""A training run's state on disk. With it, the run goes on to just the result that it would have had."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from neuro.errors import InputError
from neuro.network import storage
from neuro.network.arrays import Stored


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Random draws and the order of batches follow from the step, so they need no state.

    Attributes:
        fingerprint: Of the model before training, the data and the recipe.
        history: Each curve, as steps and values.
    """

    FORMAT: ClassVar[storage.Format] = storage.Format("training run", 1)

    fingerprint: str
    steps: int
    seconds: float
    history: dict[str, list[tuple[int, float]]]
    learner: dict[str, Stored]
    masks: dict[str, Stored]
    optimiser: dict[int, dict[str, Stored]]

    @classmethod
    def find(cls, path: Path, fingerprint: str) -> "Checkpoint | None":
        if not path.exists():
            return None
        found = storage.read(path, cls)
        if found.fingerprint != fingerprint:
            raise InputError(
                f"{path} is from a run with another model, data or recipe. Give another --out, or delete it."
            )
        return found


def as_arrays(tensors: dict[str, Tensor]) -> dict[str, Stored]:
    return {name: tensor.detach().reshape(-1).numpy() for name, tensor in tensors.items()}


def as_tensors(arrays: dict[str, Stored], like: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).view(like[name].shape) for name, array in arrays.items()}
