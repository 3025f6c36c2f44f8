"""What comes first in every view of a result: its size, its headline figures and its costs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from neuro import wording
from neuro.report.table import Table
from neuro.result.costs import BaselineResult, ChipAgainstBaseline, ChipResult, Contests, ControlResult, Span
from neuro.result.measures import COSTS, MEASURES, measure
from neuro.result.repeats import RepeatsResult
from neuro.result.result import Result
from neuro.result.sections import GenerationCosts

COST_TITLES = [MEASURES[cost].title for cost in COSTS]
COST_UNITS = [MEASURES[cost].unit for cost in COSTS]


class Headline(NamedTuple):
    """One of the few figures that a report shows large."""

    name: str
    value: str
    note: str


def size(result: Result) -> str:
    """Say how much was simulated or sketched."""
    length = wording.plural(result.activity.tokens, "token")
    if result.circuit:
        length = f"{wording.plural(result.activity.ticks, 'tick')} of {wording.si(result.circuit.dt, 's', 3)}"
    return (
        f"{'a sketch of ' * bool(result.sketch)}{wording.plural(result.activity.samples, 'sample')}, {length}"
    )


def headlines(result: Result) -> Iterator[Headline]:
    """Yield the figures of quality that a result has, and then those of activity."""
    quality, activity = result.quality, result.activity
    over_seeds = (result.repeats and result.repeats.scores) or {}
    for metric, value, note in ((each.metric, each.value, each.note) for each in result.scores):
        spread = over_seeds.get(metric)
        figures = (spread.mean, spread.deviation) if spread else (value, None)
        yield Headline(metric, wording.reported_score(metric, *figures), note)
    if quality.metric and quality.spiking is not None and not result.scores:
        note = wording.plural(quality.samples, "sample")
        if result.source_score is not None:
            note = f"source {wording.score(quality.metric, result.source_score)}"
        if any(chip.quality for chip in result.hardware.values()):
            note += "; with digital synapses"
        score = wording.score(quality.metric, quality.spiking)
        yield Headline(wording.metric_name(quality.metric), score, note)
    if quality.agreement is not None and quality.metric != "agreement":
        yield Headline("Agreement", wording.percent(quality.agreement), f"with the source{_kl(quality.kl)}")
    if adaptation := result.adaptation:
        note = f"on the chip; {wording.percent(adaptation.accuracy.second_task)} after the task changed"
        yield Headline("Learned", wording.percent(adaptation.accuracy.first_task), note)
    if (short := quality.short_prompts) and short.agreement is not None:
        note = f"agreement on the first {short.tokens} tokens{_kl(short.kl)}"
        yield Headline("Short prompts", wording.percent(short.agreement), note)
    if circuit := result.circuit:
        note = f"mean of {wording.plural(circuit.neurons, 'neuron')}"
        yield Headline("Firing rate", wording.hertz(circuit.firing_rate(activity)), note)
        synops = activity.synops / activity.samples
        yield Headline("Synaptic operations", wording.si(synops, digits=3), "in a sample")
    if activity.s is not None:
        name = "Expected S" if result.sketch else "S"
        yield Headline(name, wording.sparsity(activity.s), "synaptic operations per dense MAC")
    if (attention := result.attention) and attention.whole.synops:
        note = f"of synaptic operations; its two products, {wording.percent(attention.products.synops)}"
        yield Headline("Attention", wording.percent(attention.whole.synops), note)


def _kl(nats: float | None) -> str:
    return "" if nats is None else f"; KL {nats:.2g}"


def cost_tables(result: Result) -> list[Table]:
    """Return what a sample costs on each device, and each chip against each baseline."""
    return [_devices(result), contests(result.comparisons, result.hardware, result.baselines, COST_TITLES)]


def _devices(result: Result) -> Table:
    """Tabulate each device's costs. A circuit has no full load, and shows its speed-up over real time."""
    header, rows = ["Device" + " (a sketch)" * bool(result.sketch), *COST_TITLES], []
    for chip in result.hardware.values():
        energy, latency, last = map(wording.with_span, chip.spans, COST_UNITS)
        if result.circuit:
            simulated_s = result.time_steps * result.circuit.dt
            header[-1], last = "Speed-up", f"{wording.factor(simulated_s / chip.latency_s)}×"
        rows.append([f"{chip.title} × {chip.chips}", energy, latency, last])
    for name, gpu in result.baselines.items():
        energy, latency, at_full_load = map(wording.with_span, result.baseline_spans(name), COST_UNITS)
        best = result.best_batch(name)
        batch = f" at batch {best.batch}{on_gpus(best.gpus)}" if gpu.has_energy else ""
        rows.append([gpu_name(gpu, gpu.batches[0].gpus), energy, latency, at_full_load + batch])
    return Table(header, rows)


def gpu_name(gpu: BaselineResult | GenerationCosts, gpus: int | None) -> str:
    """Name a baseline, with what its figures rest on, and how many it takes if that is more than one."""
    return f"{gpu.title}{f' × {gpus}' * ((gpus or 1) > 1)} ({gpu.kind})"


def on_gpus(gpus: int | None) -> str:
    return f" on {gpus} GPUs" * ((gpus or 1) > 1)


def first_seed(repeats: RepeatsResult) -> str:
    """Say which figures are over all of an experiment's seeds."""
    return (
        f"Figures with ± are means and standard deviations over {len(repeats.seeds)} seeds. The verdict "
        f"and the ledgers are those of seed {repeats.seeds[0]}."
    )


def repeats_table(result: Result, repeats: RepeatsResult) -> Table:
    """Tabulate the score and the costs on each chip, over all the seeds."""
    names = [
        name for name in (result.quality.metric, *COSTS) if name in next(iter(repeats.hardware.values()))
    ]
    rows = [
        [
            result.hardware[chip].title,
            *(measure(n).worded(figures[n].mean, figures[n].deviation) for n in names),
        ]
        for chip, figures in repeats.hardware.items()
    ]
    return Table([f"Over {len(repeats.seeds)} seeds", *(measure(name).title for name in names)], rows)


def contests(
    pairs: Sequence[ChipAgainstBaseline],
    chips: Mapping[str, ChipResult | GenerationCosts],
    gpus: Mapping[str, BaselineResult | GenerationCosts],
    titles: Sequence[str],
) -> Table:
    """Tabulate who wins each of the three costs, which have these `titles`, and by how much."""
    rows = []
    for pair in pairs:
        chip, gpu = chips[pair.hardware], gpus[pair.baseline]
        rows.append([f"{chip.title} ÷ {gpu.title}", *_outcomes(pair, chip="Chip", gpu=gpu.processor)])
    return Table(["Chip ÷ baseline", *titles], rows)


def _outcomes(pair: Contests, **sides: str) -> Iterator[str]:
    """Yield a cell for each cost, with the winner by its name in `sides`, and the ratio."""
    for contest in pair.contests:
        if contest.probability is None:
            yield wording.NOT_MEASURED
            continue
        winner = f"{sides[contest.winner]} wins" if contest.winner else "No clear winner"
        yield f"{winner}\n{wording.factor_with_span(contest.span)}" if contest.span else winner


def attribution(result: Result) -> str:
    """Say how much of a chip's lead or lag in energy is due to its silicon, and how much to its spikes."""
    control = result.control
    if not (control and control.comparison and (spikes := control.comparison.energy.span)):
        return ""
    twin = f"{control.title}'s dense twin, which runs int8 without spikes,"
    if not (control.baseline and control.silicon and (silicon := control.silicon.energy.span)):
        return f"Against {twin} spikes take {_times(spikes)} the energy."
    lead = f"{_times(silicon)} more"
    if silicon.value < 1:
        lead = f"{_times(Span(*(1 / end for end in reversed(silicon))))} less"
    return (
        f"The silicon's part: {twin} takes {lead} energy for one sample than the "
        f"{result.baselines[control.baseline].title}. The spikes' part: with them, the chip takes "
        f"{_times(spikes)} the energy of its twin."
    )


def _times(ratio: Span) -> str:
    low, value, high = map(wording.factor, ratio)
    return f"{value} times" if low == high else f"{value} times ({low}–{high})"


def control_table(result: Result, control: ControlResult) -> Table:
    """Tabulate the costs and the scores with and without spikes on the same silicon, and their ratios."""
    sides = {"With spikes": control.spiking, "Int8, no spikes": control.int8}
    rows = [[name, *map(wording.with_span, costs.spans, COST_UNITS)] for name, costs in sides.items()]
    if control.silicon and control.baseline:
        gpu = result.baselines[control.baseline]
        rows.append(
            [f"The silicon: int8 ÷ {gpu.title}", *_outcomes(control.silicon, chip="Chip", gpu=gpu.processor)]
        )
    if control.comparison:
        rows.append(
            ["The spikes: spikes ÷ int8", *_outcomes(control.comparison, spiking="Spiking", int8="Int8")]
        )
    header = [f"On {control.title}", *COST_TITLES]
    if (int8 := control.int8_quality) and int8.metric:
        scores = [wording.score(int8.metric, side.spiking or 0) for side in (result.quality, int8)]
        header.append(wording.metric_name(int8.metric))
        rows = [[*row, score] for row, score in zip_longest(rows, scores, fillvalue="")]
    return Table(header, rows)
