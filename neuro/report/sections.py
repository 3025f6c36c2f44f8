"""Tables and sentences for the sections that only some results have, from analog tiles to generation."""

from collections.abc import Iterator

from neuro.report.greedy import greedy_note
from neuro.report.summary import COST_TITLES, contests, gpu_name, on_gpus
from neuro.report.table import Table
from neuro.result.costs import ChipResult, Costs, Span
from neuro.result.network import AnalogQuality, Curve, QualityResult
from neuro.result.result import DATA_METRICS, Result
from neuro.result.sections import AdaptationResult, GenerationResult, RetrievalResult, TrainingResult
from neuro.wording import NOT_MEASURED, duration, metric_name, percent, plural, score, si, with_span

CODERS = {
    "signs": "Signs",
    "random": "Random projection",
    "rotation": "Learned rotation",
    "autoencoder": "Autoencoder",
    "hybrid": "Hybrid",
}
_GENERATION_NOTE = (
    "Figures are for one text alone. At full load a GPU takes its best batch, and a chip as many texts as "
    "its memory for keys and values holds, or one if its layers are striped."
)
_TRAINING_CURVES = {
    "loss": "Loss",
    "s": "S of linear layers",
    "accuracy": "Held-out accuracy",
    "auc": "Held-out AUC",
    "held-out loss": "Held-out loss",
}
_WINNERS = {"chip": "the chip wins", "gpu": "the GPU wins", None: "no clear winner"}


def analog_measures(result: Result) -> dict[str, str]:
    """Return the fields of a quality that are shown against age, with their titles, if any chip ages."""
    quality = result.quality
    if not quality.metric or not any(chip.quality_by_age for chip in result.hardware.values()):
        return {}
    has_agreement = quality.agreement is not None and quality.metric != "agreement"
    return {"spiking": metric_name(quality.metric)} | ({"agreement": "Agreement"} if has_agreement else {})


def by_age(chip: ChipResult) -> list[AnalogQuality]:
    return sorted(chip.quality_by_age or (), key=lambda quality: quality.age_s)


def analog_table(result: Result) -> Table:
    """Tabulate the quality of each analog chip at each age. A result without one gets no rows."""
    columns, digital = analog_measures(result), result.quality
    if not (columns and (metric := digital.metric)):
        return Table([], [])
    if digital.relative_error is not None and metric != "relative_error":
        columns |= {"relative_error": "Output error"}
    qualities: list[tuple[str, QualityResult]] = [("Digital synapses", digital)]
    if metric in DATA_METRICS and digital.source is not None:
        of_source = {"spiking": digital.source, "agreement": 1, "relative_error": 0}
        qualities.insert(0, ("Source", digital.model_copy(update=of_source)))
    for chip in result.hardware.values():
        qualities += [(f"{chip.title} at {duration(aged.age_s)}", aged) for aged in by_age(chip)]
    rows = [
        [name, *(score(metric if key == "spiking" else key, getattr(quality, key)) for key in columns)]
        for name, quality in qualities
    ]
    return Table(["Weights", *columns.values()], rows)


def training_sentences(training: TrainingResult) -> Iterator[str]:
    tables, teacher = training.tables, f", from the teacher {training.teacher}" if training.teacher else ""
    yield (
        f"It was trained for {plural(training.steps, 'step')} ({training.epochs:.3g} times through "
        f"{plural(training.samples, 'sample')}{teacher}), in {duration(training.seconds)}."
    )
    if tables or training.workers > 1:
        workers = plural(training.workers, "worker")
        yield f"In {training.mode} mode, {workers} took {training.samples_per_s:,.0f} samples a second."
    if tables:
        yield f"The tables hold {tables.parameters:,} parameters in {plural(len(tables.servers), 'shard')}."
    for what, lag in (("Rows", tables.staleness if tables else None), ("Dense weights", training.staleness)):
        if lag and lag.most:
            yield (
                f"{what} were {lag.mean:.1f} steps stale on average, and at most {lag.most}, "
                f"under a bound of {training.staleness_bound}."
            )


def training_curves(training: TrainingResult) -> dict[str, Curve]:
    """Return the curves of training, by the names of their figures."""
    curves = {}
    for name, curve in training.curves.items():
        title, figure = _TRAINING_CURVES[name], f"training_{name.replace(' ', '_')}"
        lines = {title: [curve.values]}
        curves[figure] = Curve(title=title, x_label="Step", y_label=title, x=curve.steps, lines=lines)
    return curves


def adaptation_curve(adaptation: AdaptationResult) -> Curve:
    curve = adaptation.curve
    lines = {"On the stream": [curve.online], "On the scored data": [curve.held_out]}
    return Curve(title="", x_label="Samples seen", y_label="Accuracy", x=[*curve.samples], lines=lines)


def adaptation_sentence(adaptation: AdaptationResult) -> str:
    first, changed, second = (percent(accuracy) for _, accuracy in adaptation.accuracy)
    passes = "one pass" if adaptation.passes == 1 else f"{adaptation.passes} passes"
    return (
        f"A read-out with {adaptation.weight_bits}-bit weights learns on the chip to {first} in {passes} "
        f"over {plural(adaptation.stream, 'text')}, falls to {changed} when the labels change, "
        f"and recovers to {second}."
    )


def adaptation_table(adaptation: AdaptationResult, result: Result) -> Table:
    """Tabulate what one sample of the stream costs the encoder and the learning read-out, on each device."""
    chips, gpus = result.hardware, result.baselines
    on_chips = [(chips[name].title, chips[name], costs) for name, costs in adaptation.hardware.items()]
    on_gpus = [(gpus[key].title, gpus[key].batches[0], costs) for key, costs in adaptation.baselines.items()]
    rows = []
    for title, encoder, costs in (*on_chips, *on_gpus):
        learning = with_span(costs.energy, "J"), si(costs.updates_j, "J"), si(costs.latency_s, "s")
        rows.append([title, _joules(encoder), *learning])
    header = ["For one sample on", "Encoder", "Read-out that learns", "Its updates alone", "Its time"]
    return Table(header, rows)


def reported_tables(result: Result) -> list[Table]:
    return [Table(each.header, each.rows, each.title, each.note) for each in result.tables]


def part_tables(result: Result) -> Iterator[Table]:
    """Tabulate what one sample costs each further network, on each device."""
    for title, part in result.parts.items():
        learns, rows = any(chip.updates_j for chip in part.hardware.values()), []
        for name, chip in part.hardware.items():
            device = f"{result.hardware[name].title} × {chip.chips}"
            rows.append([device, *_alone(chip), *[si(chip.updates_j, "J")] * learns])
        rows += [[gpu_name(result.baselines[name], 1), *_alone(gpu)] for name, gpu in part.baselines.items()]
        yield Table([title, *COST_TITLES[:2], *["Its updates alone"] * learns], rows)


def _alone(costs: Costs) -> tuple[str, str]:
    return with_span(costs.energy, "J"), with_span(costs.latency, "s")


def retrieval_tables(retrieval: RetrievalResult, result: Result) -> list[Table]:
    """Tabulate each coder's recall after re-ranking, and what a query costs on each device."""
    widths = sorted({point.bits for point in retrieval.recall})
    recalls: dict[str, dict[int, str]] = {}
    for point in retrieval.recall:
        recalls.setdefault(CODERS[point.coder], {})[point.bits] = f"{point.reranked:.3f}"
    by_coder = [[name, *(cells.get(bits, "") for bits in widths)] for name, cells in recalls.items()]

    def row(device: str, searched: str, costs: Costs) -> list[str]:
        return [device, searched, with_span(costs.energy, "J"), si(costs.latency_s, "s")]

    by_device = []
    for name, searches in retrieval.hardware.items():
        title = result.hardware[name].title
        by_device += [row(f"{title} × {search.chips}", f"{search.bits} bits", search) for search in searches]
    for name, gpu in retrieval.baselines.items():
        title = result.baselines[name].title
        by_device += [row(f"{title}, batch {batch.batch}", "floats", batch) for batch in gpu.batches]
    return [
        Table(["Recall, re-ranked", *(f"{bits} bits" for bits in widths)], by_coder),
        Table(["One query on", "Searches", "Energy", "Time"], by_device),
    ]


def retrieval_sentences(retrieval: RetrievalResult, result: Result) -> Iterator[str]:
    """Yield what the widest codes find, and what they cost on the first chip against the first GPU."""
    if not retrieval.recall:
        yield "No coder gives codes of these widths."
        return
    best = max(retrieval.recall, key=lambda point: (point.bits, point.reranked))
    of_source = "" if best.of_source is None else f", and {best.of_source:.3f} of the source model's"
    yield (
        f"For {retrieval.queries:,} held-out queries among {plural(retrieval.corpus, 'sample')}, codes of "
        f"{best.bits} bits ({CODERS[best.coder].lower()}) find {best.reranked:.3f} of the network's "
        f"own float top {retrieval.top} after re-ranking {retrieval.candidates}{of_source}."
    )
    for pair in retrieval.comparisons[:1]:
        chip, widest = result.hardware[pair.hardware], retrieval.hardware[pair.hardware][-1]
        batches = retrieval.baselines[pair.baseline].batches
        alone, loaded = (
            f"{_joules(batch)} at batch {batch.batch} ({_WINNERS[contest.winner]})"
            for batch, contest in zip(batches, (pair.energy, pair.saturated_energy), strict=True)
        )
        yield (
            f"Searching {widest.bits} bits takes {chip.title} an estimated {_joules(widest)} a query, and "
            f"floats take one {result.baselines[pair.baseline].title} {alone} or {loaded}. "
            f"Embedding the query takes that chip {_joules(chip)}."
        )


def _joules(costs: Costs) -> str:
    return NOT_MEASURED if costs.energy_j is None else si(costs.energy_j, "J")


def generation_note(generation: GenerationResult) -> str:
    """Return what the costs of generation assume, and what any preview of the words gives."""
    return f"{_GENERATION_NOTE} {greedy_note(generation.greedy)}" if generation.greedy else _GENERATION_NOTE


def generation_tables(generation: GenerationResult) -> list[Table]:
    """Tabulate the costs of prefill and of decoding at the longest context, and who wins a token."""
    prefill, decode = [], []
    for device in (*generation.hardware.values(), *generation.baselines.values()):
        prompt, alone, loaded = device.prefill[-1], device.decode[-1], device.decode_at_full_load[-1]
        gpus = [device.gpus.get(phase, [1])[-1] for phase in ("prefill", "decode", "decode_at_full_load")]
        reader, name = (
            f"{device.title} × {device.chips}" if device.chips else gpu_name(device, n) for n in gpus[:2]
        )
        prefill.append([reader, with_span(prompt.latency if prompt else None, "s"), _energy(prompt)])
        texts = (
            f" with {plural(device.batches[-1] or 0, 'text')}{on_gpus(gpus[2])}"
            if loaded and loaded.energy
            else ""
        )
        speed = _per_second(alone.latency) if alone else NOT_MEASURED
        decode.append([name, _energy(alone), speed, _energy(loaded) + texts])
    energy, at_full_load = "Energy per token", "Energy per token, full load"
    titles, length = (energy, "Time per token", at_full_load), plural(generation.contexts[-1], "token")
    return [
        Table([f"Prefill of {length}", "Time to first token", "Energy"], prefill),
        Table(["Decoding", energy, "Tokens per second", at_full_load], decode),
        contests(generation.comparisons, generation.hardware, generation.baselines, titles),
    ]


def _energy(costs: Costs | None) -> str:
    return with_span(costs.energy if costs else None, "J")


def _per_second(latency: Span) -> str:
    high, value, low = (f"{float(f'{1 / seconds:.2g}'):,g}" for seconds in latency)
    return value if low == high else f"{value} ({low}–{high})"
