"""How well the spiking network answers, beside its source. Sums are kept, so batches stream."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from neuro.experiment.schema import Task
from neuro.network.arrays import Array


class Quality:
    def __init__(self, task: Task) -> None:
        self.task = task
        self._sums: dict[str, float] = defaultdict(float)
        self._rows = 0

    def add(self, spiking: Array, source: Array | None, labels: Array | None) -> None:
        """Outputs have a row for each sample or real token. A saved network has no source."""
        self._rows += len(spiking)
        if self.task == "classification":
            spiking, source = _one_per_class(spiking), None if source is None else _one_per_class(source)
        for name, output in (("spiking", spiking), ("source", source)):
            if labels is not None and output is not None:
                self._sums[name] += int((output.argmax(axis=1) == labels).sum())
        if source is None:
            return
        spiking, source = spiking.astype(np.float64), source.astype(np.float64)
        self._sums["squared_error"] += np.square(spiking - source).sum()
        self._sums["squared_source"] += np.square(source).sum()
        if self.task == "embedding":
            norms = np.linalg.norm(spiking, axis=1) * np.linalg.norm(source, axis=1)
            self._sums["cosine"] += ((spiking * source).sum(axis=1) / np.maximum(norms, 1e-30)).sum()
        elif self.task != "regression":
            log_p, log_q = _log_probabilities(source, source), _log_probabilities(spiking, source)
            self._sums["kl"] += (np.exp(log_p) * (log_p - log_q)).sum()
            self._sums["agreement"] += int((spiking.argmax(axis=1) == source.argmax(axis=1)).sum())

    def summary(self, samples: int) -> dict[str, Any]:
        means = {name: float(total / self._rows) for name, total in self._sums.items()}
        error = (
            math.sqrt(means["squared_error"] / (means["squared_source"] or 1))
            if "squared_error" in means
            else None
        )
        scores: dict[str, tuple[float | None, float | None]] = {
            "accuracy": (means.get("source"), means.get("spiking")),
            "agreement": (1.0, means.get("agreement")),
            "cosine": (1.0, means.get("cosine")),
            "relative_error": (0.0, error),
        }
        metric = next((name for name, (_, spiking) in scores.items() if spiking is not None), None)
        source, spiking = scores[metric] if metric else (None, None)
        return {
            "samples": samples,
            "task": self.task,
            "metric": metric,
            "source": source,
            "spiking": spiking,
            "agreement": means.get("agreement"),
            "kl": means.get("kl"),
            "relative_error": error,
        }


def _one_per_class(output: Array) -> Array:
    """A single logit stands for two classes: itself, against zero."""
    return np.hstack([np.zeros_like(output), output]) if output.shape[1] == 1 else output


def _log_probabilities(output: Array, source: Array) -> Array:
    """From logits, unless the source shows that the model ends in a softmax."""
    if source.min() >= 0 and np.allclose(source.sum(axis=1), 1):
        output = np.log(np.maximum(output, 1e-6))
    return np.asarray(output - np.logaddexp.reduce(output, axis=1, keepdims=True))
