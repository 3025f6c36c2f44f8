"""Joins the results of an experiment's seeds."""

from collections.abc import Mapping, Sequence
from statistics import mean

from neuro.errors import is_new_warning
from neuro.result.costs import Span
from neuro.result.repeats import RepeatsResult, spreads
from neuro.result.result import Result
from neuro.result.summary import ChipSummary, ResultSummary

_ALL_ALIKE = (
    "Every seed gave the same figures, so their deviation is 0. A seed changes how a model is built, trained "
    "or programmed, and not the weights that are loaded."
)


def with_repeats(seeds: Sequence[Result]) -> Result:
    """Return the first seed's result, with the figures of all the seeds and the cautions of any."""
    first, summaries = seeds[0], list(map(ResultSummary.of, seeds))
    if len(seeds) == 1:
        return first
    repeats = RepeatsResult(
        seeds=[result.provenance.seed for result in seeds],
        hardware={
            name: spreads([each.hardware[name].figures for each in summaries]) for name in first.hardware
        },
        scores=spreads([{score.metric: score.value for score in result.scores} for result in seeds]) or None,
    )
    return first.model_copy(update={"repeats": repeats, "cautions": mean_of(summaries).cautions})


def mean_of(seeds: Sequence[ResultSummary]) -> ResultSummary:
    """Return the summary whose figures, and the ends of whose ranges, are the means over some seeds."""
    first = seeds[0]
    if len(seeds) == 1:
        return first
    hardware = {name: _mean_chip([each.hardware[name] for each in seeds]) for name in first.hardware}
    baselines = {
        name: gpu._replace(costs=_mean_spans([each.baselines[name].costs for each in seeds]))
        for name, gpu in first.baselines.items()
    }
    ratios = {pair: _mean_spans([each.ratios[pair] for each in seeds]) for pair in first.ratios}
    scores = spreads(
        [each.quality.model_dump(include={"source", "spiking"}, exclude_none=True) for each in seeds]
    )
    cautions: list[str] = []
    for caution in (caution for each in seeds for caution in each.cautions):
        cautions += [caution] * is_new_warning(caution, cautions)
    cautions += [_ALL_ALIKE] * (not any(any(chip.deviations.values()) for chip in hardware.values()))
    return first._replace(
        quality=first.quality.model_copy(update={side: score.mean for side, score in scores.items()}),
        hardware=hardware,
        baselines=baselines,
        ratios=ratios,
        cautions=cautions,
        seeds=tuple(seed for each in seeds for seed in each.seeds),
    )


def _mean_chip(seeds: Sequence[ChipSummary]) -> ChipSummary:
    figures = spreads([chip.figures for chip in seeds])
    return seeds[0]._replace(
        figures={name: spread.mean for name, spread in figures.items()},
        deviations={name: spread.deviation or 0 for name, spread in figures.items()},
        costs=_mean_spans([chip.costs for chip in seeds]),
    )


def _mean_spans(seeds: Sequence[Mapping[str, Span]]) -> dict[str, Span]:
    shared = (name for name in seeds[0] if all(name in spans for spans in seeds))
    return {name: Span(*map(mean, zip(*(spans[name] for spans in seeds), strict=True))) for name in shared}
