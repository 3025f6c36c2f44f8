"""Checks that a small spiking transformer trains on a device as it does on the CPU.

The first step's loss must agree closely. Later, last bits have changed spikes and the two runs have parted,
so they need only learn about as much.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neuro.experiment.load import load
from neuro.experiment.measuring.checks import Check, NotRunError
from neuro.experiment.schema import Experiment
from neuro.experiment.training import launch
from neuro.progress import Progress

_SAMPLES, _TOKENS, _VOCABULARY = 256, 8, 16
_FIRST_LOSS_TOLERANCE = 0.02
_LEAST_SHARE_OF_THE_FALL = 0.7  # of the loss on the CPU
_LAST_STEPS = 8

_MODEL = f"""
from neuro.layers import SpikingClassifier

def build():
    return SpikingClassifier({_VOCABULARY}, 2, dim=16, depth=1, heads=2, steps=2)
"""
_PLAIN = {"data": "data.npz", "steps": 32, "batch_tokens": 256, "learning_rate": 0.01, "validation": 32}
_DEMANDING = _PLAIN | {
    "teacher": {"source": "model.py:build"},
    "distil": 0.1,
    "synops": 0.1,
    "adversarial": 0.05,
    "prune": {"weights": 0.3, "heads": 0.5, "stages": 2},
}


def checks(device: str, folder: Path) -> Iterator[Check]:
    _write_project(folder)
    yield Check("from labels", partial(_compare, folder / "plain.yaml", device))
    yield Check("with a teacher, penalties and pruning", partial(_compare, folder / "demanding.yaml", device))
    yield Check("in two processes", partial(_compare, folder / "plain.yaml", device, workers=2))


def _write_project(folder: Path) -> None:
    """Write a model, padded samples whose ids are mostly in their class's half, and two experiments."""
    random, half = np.random.default_rng(0), _VOCABULARY // 2
    labels = random.integers(2, size=_SAMPLES)
    is_upper = (labels[:, None] == 1) == (random.random((_SAMPLES, _TOKENS)) < 0.9)
    ids = half * is_upper + random.integers(half, size=is_upper.shape)
    mask = np.arange(_TOKENS) < random.integers(_TOKENS // 2, _TOKENS + 1, size=(_SAMPLES, 1))
    np.savez(folder / "data.npz", input_ids=ids, attention_mask=mask.astype(np.int64), labels=labels)
    (folder / "model.py").write_text(_MODEL, "utf-8")
    for name, recipe in (("plain", _PLAIN), ("demanding", _DEMANDING)):
        model = {"source": "model.py:build", "task": "classification"}
        experiment = {"model": model, "data": "data.npz", "calibration": "data.npz", "train": recipe}
        (folder / f"{name}.yaml").write_text(json.dumps(experiment), "utf-8")


def _compare(file: Path, device: str, workers: int | None = None) -> str:
    if workers and device == "cuda" and (count := torch.cuda.device_count()) < workers:
        raise NotRunError(f"NCCL needs {workers} GPUs, and torch sees {count}")
    expected = _losses(file, file.with_name(f"{file.stem}-expected"), "cpu")
    found = _losses(file, file.with_name(f"{file.stem}-{workers or 1}"), device, workers)
    last, expected_last = (np.mean(losses[-_LAST_STEPS:]) for losses in (found, expected))
    course = (
        f"the loss goes from {found[0]:.4f} to {last:.4f}, "
        f"and on the CPU from {expected[0]:.4f} to {expected_last:.4f}"
    )
    starts_alike = abs(found[0] / expected[0] - 1) <= _FIRST_LOSS_TOLERANCE
    learns_alike = found[0] - last >= _LEAST_SHARE_OF_THE_FALL * (expected[0] - expected_last) > 0
    if not (starts_alike and learns_alike):
        raise AssertionError(course)
    return course


def _losses(file: Path, out: Path, device: str, workers: int | None = None) -> Any:
    """Train an experiment, or read the checkpoint that it left in `out`, and return each step's loss."""
    experiment, progress = Experiment.read(str(file), {"train.device": device}), Progress(visible=False)
    launch.train_in_processes(experiment, out, progress, workers)
    trained = launch.train(load(experiment, progress), out, progress).trained
    assert trained
    return trained.summary.curves["loss"].values
