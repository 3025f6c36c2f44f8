"""The `quality` section: how well the spiking network answers, beside its source."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from neuro.engine.run import PipelineRun
from neuro.experiment.models.source import Source
from neuro.experiment.schema import Task
from neuro.experiment.sections.section import EvalBatch, UnpricedSection
from neuro.network.answers import NO_ANSWER, answers, auc
from neuro.network.arrays import Array
from neuro.network.pipeline.pipeline import Pipeline
from neuro.network.pipeline.tokens import TokenAxis, offsets, positions
from neuro.result.network import QualityResult, ShortPrompts

SHORT_PROMPT = 16
_SPANS, _LONGEST_ANSWER = "question-answering", 30
_NUMBERS_AT_ONCE = 2**20
_MAX_SURPRISE = 700.0  # in nats, where a float ends


class Quality(UnpricedSection[PipelineRun]):
    """Sums the scores of a task as batches stream past. `truncated` texts were cut short beforehand."""

    def __init__(self, task: Task, truncated: int = 0) -> None:
        self.task, self._truncated = task, truncated
        self._sums: dict[str, float] = defaultdict(float)
        self._samples = self._rows = 0
        self._ranked: dict[str, list[tuple[Array, Array]]] = defaultdict(list)  # scores and labels
        self._short_prompts = Quality("tokens") if task == "language" else None

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        self._score(batch, run.network, np.stack(run.outputs[:2]) if self.task == _SPANS else run.output)  # type: ignore[arg-type]

    def _score(self, batch: EvalBatch, network: Pipeline, output: Array) -> None:
        tokens, labels = network.unpad(batch.inputs).on(TokenAxis()), batch.labels
        self._samples += len(tokens.real)
        if self.task == _SPANS:
            self._add_spans(output, batch.expected, tokens.real)
            return
        given = network.readout.as_rows(output, tokens)
        expected = None if batch.expected is None else network.readout.as_rows(batch.expected, tokens)
        places, following = positions(tokens.lengths), None
        if self.task == "spotting":  # a clip's answer is the mean of its frames' scores
            given, expected = (
                _means(given, tokens.lengths),
                None if expected is None else _means(expected, tokens.lengths),
            )
        elif self._short_prompts:
            ids = tokens.arguments[network.signature.used[0]]
            following = np.where(np.roll(places, -1) > 0, np.roll(ids, -1), -1)
        elif (
            self.task == "seq2seq"
        ):  # what follows the first of several start ids is not the model's to write
            steps = places >= len(network.signature.start) - 1
            given, expected, labels = given[steps], None if expected is None else expected[steps], None
            if isinstance(batch.inputs, dict) and "labels" in batch.inputs:
                following = batch.inputs["labels"][tokens.real][steps]
        at_once = max(_NUMBERS_AT_ONCE // given.shape[1], 1)
        for rows in (slice(start, start + at_once) for start in range(0, len(given), at_once)):
            spiking, source = given[rows], None if expected is None else expected[rows]
            self.add(spiking, source, None if labels is None else labels[rows])
            if following is not None:
                self._predict(spiking, source, following[rows])
            if self._short_prompts and (short := places[rows] < SHORT_PROMPT).any() and source is not None:
                self._short_prompts.add(spiking[short], source[short], None)

    def _add_spans(self, spiking: Array, source: Array | None, real: Array) -> None:
        """Score `[2, batch, token]` logits of an answer's start and end. The KL is the mean of the two."""
        self._rows += len(real)
        if source is None:
            return
        for sample, kept in enumerate(real):
            given, expected = (logits[:, sample, kept].astype(np.float64) for logits in (spiking, source))
            log_p, log_q = _log_probabilities(expected, expected), _log_probabilities(given, expected)
            self._sums["kl"] += (np.exp(log_p) * (log_p - log_q)).sum() / 2
            self._sums["agreement"] += _best_span(*given) == _best_span(*expected)
            self._sums["squared_error"] += np.square(given - expected).sum()
            self._sums["squared_source"] += np.square(expected).sum()

    def _predict(self, spiking: Array, source: Array | None, following: Array) -> None:
        """Add the surprise at the `following` tokens, where -1 marks the end of a sample."""
        known = np.flatnonzero(following >= 0)
        self._sums["predicted"] += len(known)
        for name, output in (("spiking", spiking), ("source", source)):
            if output is not None:
                log_p = _log_probabilities(output, output)[known, following[known]]
                self._sums[f"{name}_surprise"] -= log_p.sum(dtype=float)

    def add(self, spiking: Array, source: Array | None, labels: Array | None) -> None:
        """Score outputs that have a row for each sample or real token. A saved network has no source."""
        self._rows += len(spiking)
        if self.task in ("classification", "ranking"):
            spiking, source = _one_per_class(spiking), None if source is None else _one_per_class(source)
        for name, output in (("spiking", spiking), ("source", source)):
            if labels is not None and output is not None:
                self._sums[name] += int((answers(output) == labels).sum())
                if self.task == "ranking":
                    self._ranked[name].append((output[:, 1] - output[:, 0], labels))
        given = answers(spiking)
        if labels is not None or self.task not in ("embedding", "regression"):
            self._sums["ties"] += int((given == NO_ANSWER).sum())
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
            self._sums["agreement"] += int(((given == answers(source)) & (given != NO_ANSWER)).sum())

    def summary(self) -> QualityResult:
        """Return the scores so far. The main metric is the first of the list that is known."""
        means = {name: float(total / self._rows) for name, total in self._sums.items()}
        squared = means.get("squared_error")
        error = None if squared is None else math.sqrt(squared / (means["squared_source"] or 1))
        scores: dict[str, tuple[float | None, float | None]] = {
            "perplexity": (self._perplexity("source"), self._perplexity("spiking")),
            "auc": (self._auc("source"), self._auc("spiking")),
            "accuracy": (means.get("source"), means.get("spiking")),
            "agreement": (1.0, means.get("agreement")),
            "cosine": (1.0, means.get("cosine")),
            "relative_error": (0.0, error),
        }
        metric = next((name for name, (_, spiking) in scores.items() if spiking is not None), None)
        source, spiking = scores[metric] if metric else (None, None)
        result = QualityResult(
            samples=self._samples,
            task=self.task,
            metric=metric,
            source=source,
            spiking=spiking,
            agreement=means.get("agreement"),
            ties=means.get("ties"),
            kl=means.get("kl"),
            relative_error=error,
            auc=spiking if metric == "auc" else None,
            truncated=self._truncated,
        )
        if not self._short_prompts:
            return result
        # A causal model answers a window's first tokens just as it would a prompt of only those.
        short = self._short_prompts.summary()
        prompts = ShortPrompts(tokens=SHORT_PROMPT, agreement=short.agreement, kl=short.kl)
        return result.model_copy(update={"short_prompts": prompts if short.metric else None})

    def _auc(self, name: str) -> float | None:
        ranked = self._ranked[name]
        return auc(*map(np.concatenate, zip(*ranked, strict=True))) if ranked else None

    def _perplexity(self, name: str) -> float | None:
        surprise, count = self._sums.get(f"{name}_surprise"), self._sums.get("predicted")
        return math.exp(min(surprise / count, _MAX_SURPRISE)) if surprise is not None and count else None


class Int8Quality(Quality):
    """Scores the control: the source model in int8 without spikes, calibrated on a `typical` batch."""

    def __init__(self, task: Task, source: Source, typical: Any) -> None:
        super().__init__(task)
        self._source, self._typical = source, typical

    def observe(self, batch: EvalBatch, run: PipelineRun) -> None:
        about = "int8", self._typical, batch.inputs
        self._score(batch, run.network, self._source.remembered(lambda: self._in_int8(batch.inputs), *about))

    def _in_int8(self, inputs: Any) -> Array:
        from neuro.experiment.models.int8 import in_int8

        with in_int8(self._calibration):
            return self._source.forward(inputs)

    @cached_property
    def _calibration(self) -> Any:
        from neuro.experiment.models.int8 import calibrating

        with calibrating() as calibration:
            self._source.forward(self._typical)
        return calibration


def _means(rows: Array, lengths: Array) -> Array:
    """Return the mean of each sample's rows."""
    return np.asarray(np.add.reduceat(rows, offsets(lengths)) / lengths[:, np.newaxis])


def _best_span(starts: Array, ends: Array) -> int:
    """Return a number for the span whose two logits have the largest sum, of those that are not too long."""
    after = np.pad(ends, (0, _LONGEST_ANSWER - 1), constant_values=-np.inf)
    return int(
        (starts[:, np.newaxis] + np.lib.stride_tricks.sliding_window_view(after, _LONGEST_ANSWER)).argmax()
    )


def _one_per_class(output: Array) -> Array:
    """Return a logit for each class. A single logit stands for two classes: itself, against zero."""
    return np.hstack([np.zeros_like(output), output]) if output.shape[1] == 1 else output


def _log_probabilities(output: Array, source: Array) -> Array:
    """Return log-probabilities from logits, or from probabilities if the source ends in a softmax."""
    if source.min() >= 0 and np.allclose(source.sum(axis=1), 1):
        output = np.log(np.maximum(output, 1e-6))
    below_peak = output - output.max(axis=1, keepdims=True)
    return np.asarray(below_peak - np.log(np.exp(below_peak).sum(axis=1, keepdims=True)))
