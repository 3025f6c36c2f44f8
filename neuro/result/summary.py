"""The few figures of a result that comparisons need, so that thousands of results fit in memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from neuro.errors import first_line
from neuro.result.cautions import cautions
from neuro.result.costs import BaselineResult, ChipResult, Span
from neuro.result.measures import CHIP_MEASURES, COSTS
from neuro.result.network import QualityResult
from neuro.result.record import damaged, read
from neuro.result.result import ReportedSettings, Result
from neuro.result.sections import GenerationResult

_OLDER_COSTS = (
    "Its costs are from version 0.1.0, which had other constants, and ranges from their extremes. Run it "
    "again before comparing it with later results."
)
_UNREAD: Any = Field(None, validation_alias="a key that no file has")


class _ChipTotals(ChipResult):
    ledger: Any = _UNREAD
    placement: Any = _UNREAD
    rates: Any = _UNREAD
    constants: Any = _UNREAD


class _BaselineTotals(BaselineResult):
    rates: Any = _UNREAD
    constants: Any = _UNREAD


class _ResultTotals(Result):
    """A result without the long lists that no summary needs, which reads several times as fast."""

    hardware: dict[str, _ChipTotals] = Field(min_length=1)  # type: ignore[assignment]
    baselines: dict[str, _BaselineTotals]  # type: ignore[assignment]
    control: Any = _UNREAD
    training: Any = _UNREAD
    tables: Any = _UNREAD
    parts: Any = _UNREAD
    adaptation: Any = _UNREAD
    retrieval: Any = _UNREAD
    stream: Any = _UNREAD


class ChipSummary(NamedTuple):
    """A result on one chip.

    Attributes:
        figures: The scores, S, nominal costs and sizes, by measure. An analog chip has its own scores.
        costs: The three compared costs with their ranges.
        deviations: Where the figures are means over seeds, their standard deviations.
    """

    title: str
    built: bool
    assumes: list[str]
    is_analog: bool
    figures: dict[str, float]
    costs: dict[str, Span]
    deviations: Mapping[str, float] = {}

    @classmethod
    def of(cls, chip: ChipResult, result: Result) -> "ChipSummary":
        quality = chip.quality or result.quality
        main = {quality.metric: quality.spiking} if quality.metric else {}
        others = {"agreement": quality.agreement, "kl": quality.kl, "relative_error": quality.relative_error}
        scores = main | others | main | {"s": result.activity.s}  # the main score has the first column
        figures = {name: value for name, value in scores.items() if value is not None}
        figures |= {name: getattr(chip, name) for name in CHIP_MEASURES}
        if (textbook := result.textbook) and textbook.synops is not None:
            figures |= {"parameters": result.parameters, "time_steps": result.time_steps}
            figures |= {"textbook_synops": textbook.synops, "textbook_energy_j": textbook.spiking_j}
        return cls(chip.title, chip.built, chip.assumes, bool(chip.quality), figures, _positive(*chip.spans))


class GpuSummary(NamedTuple):
    """A result on one baseline. `costs` has those of the three compared costs that are known."""

    title: str
    kind: str
    best_batch: int
    costs: dict[str, Span]

    @property
    def figures(self) -> dict[str, float]:
        return {name: span.value for name, span in self.costs.items()}


class ResultSummary(NamedTuple):
    """What a comparison keeps of one result.

    Attributes:
        ratios: For each chip and baseline by name, the ratio of each compared cost as it was drawn.
        revision: The commit that the model's files came from.
        seeds: The result's seed, or all those of an experiment with `repeats` or of a mean.
        tokens: For a sketch that generates, each device's figures for a new token at the longest context.
    """

    model: str
    baseline_model: str | None
    quality: QualityResult
    hardware: dict[str, ChipSummary]
    baselines: dict[str, GpuSummary]
    ratios: dict[tuple[str, str], dict[str, Span]]
    settings: ReportedSettings
    revision: str | None
    cautions: list[str]
    seeds: tuple[int, ...]
    is_sketch: bool = False
    tokens: Mapping[str, dict[str, float | None]] = {}

    @classmethod
    def of(cls, result: Result) -> "ResultSummary":
        """Summarise a result. If it has no cautions stored, they are worked out from its figures."""
        baselines = {}
        for name, gpu in result.baselines.items():
            costs = _positive(*result.baseline_spans(name))
            baselines[name] = GpuSummary(gpu.title, gpu.kind, result.best_batch(name).batch, costs)
        ratios = {
            (pair.hardware, pair.baseline): _positive(*(contest.span for contest in pair.contests))
            for pair in result.comparisons
        }
        return cls(
            model=result.model,
            baseline_model=result.baseline_model,
            quality=result.quality,
            hardware={name: ChipSummary.of(chip, result) for name, chip in result.hardware.items()},
            baselines=baselines,
            ratios=ratios,
            settings=result.provenance.settings,
            revision=result.provenance.model_revision,
            cautions=result.cautions if result.has_cautions else [_OLDER_COSTS, *cautions(result)],
            seeds=tuple(result.repeats.seeds) if result.repeats else (result.provenance.seed,),
            is_sketch=bool(result.sketch),
            tokens=_token_figures(result.generation) if result.sketch and result.generation else {},
        )

    @classmethod
    def read(cls, path: Path) -> "ResultSummary":
        totals = read(path, _ResultTotals)
        result = totals if totals.has_cautions else read(path, Result)
        try:
            return cls.of(result)
        except (LookupError, ValueError, ArithmeticError) as error:
            raise damaged(path, first_line(error)) from None

    @property
    def first_chip(self) -> str:
        return next(iter(self.hardware))

    def ratio(self, chip: str, gpu: GpuSummary, cost: str) -> Span | None:
        """Return a chip's cost over a GPU's: as it was drawn, if this result has the GPU at those costs."""
        for (chip_name, gpu_name), ratios in self.ratios.items():
            if chip_name == chip and self.baselines.get(gpu_name) == gpu:
                return ratios.get(cost)
        ours, theirs = self.hardware[chip].costs.get(cost), gpu.costs.get(cost)
        return ours / theirs if ours and theirs else None


def _token_figures(generation: GenerationResult) -> dict[str, dict[str, float | None]]:
    figures = {}
    for name, device in (generation.hardware | generation.baselines).items():
        if (alone := device.decode[-1]) and (loaded := device.decode_at_full_load[-1]):
            together = 1 if name in generation.hardware else device.batches[-1] or 1  # a chip's take turns
            figures[name] = {
                "token_energy_j": alone.energy_j,
                "tokens_per_s": 1 / alone.latency_s,
                "saturated_token_energy_j": loaded.energy_j,
                "saturated_tokens_per_s": together / loaded.latency_s,
            }
    return figures


def _positive(*spans: Span | None) -> dict[str, Span]:
    """Name the three compared costs. One that is unknown or 0 has no ratio or logarithm, and is left out."""
    return {
        name: Span(span.low or span.value, span.value, span.high or span.value)
        for name, span in zip(COSTS, spans, strict=True)
        if span and span.value
    }
