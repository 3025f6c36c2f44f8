"""What follows from a result's figures: who wins and by how much, and the sentences that say so."""

from collections.abc import Iterable, Mapping

from neuro.errors import is_new_warning
from neuro.result.cautions import cautions
from neuro.result.compression import ByteCosts
from neuro.result.costs import BaselineResult, ChipResult, Contest, Contests, Costs, Span
from neuro.result.network import CircuitResult, QualityResult
from neuro.result.result import DATA_METRICS, AttentionShares, Result, WorkShares
from neuro.result.sections import GenerationCosts, GenerationResult
from neuro.result.stream import StreamResult
from neuro.wording import duration, factor, hertz, listed, plural, reported_score, score, with_span

# The features that a chip may be assumed to have, as a sentence names them.
FEATURES = {
    "graded_spikes": "graded spikes",
    "synapse_writes": "run-time synapse writes",
    "neuron_programs": "our neuron programs",
    "learning": "this learning rule",
    "coded_messages": "Huffman-coded messages",
    "shared_axons": "axons that a core's neurons share",
}


def judge(result: Result, warnings: Iterable[str] = ()) -> Result:
    """Complete a result with the keys that follow from the others, and add its run's warnings as cautions."""
    sentences = cautions(result)
    for warning in warnings:
        if is_new_warning(warning, sentences):
            sentences.append(warning)
    derived: dict[str, object] = {"cautions": sentences}
    if result.circuit:
        derived.update(verdict=_circuit_verdict(result, result.circuit))
    else:
        derived.update(attention=_attention(result), verdict=_verdict(result))
    if textbook := result.textbook:
        causes = {name: textbook.causes_on(chip, result.activity) for name, chip in result.hardware.items()}
        derived.update(textbook=textbook.model_copy(update={"causes": causes}))
    return result.model_copy(update=derived)


def _attention(result: Result) -> AttentionShares:
    layers = result.activity.layers
    energies = {name: chip.energy_by_layer() for name, chip in result.hardware.items()}

    def shares(*roles: str) -> WorkShares:
        names = {layer.layer for layer in layers if layer.role in roles}
        return WorkShares(
            dense_macs=_share({layer.layer: layer.dense_macs for layer in layers}, names),
            synops=_share({layer.layer: layer.synops for layer in layers}, names),
            dynamic_energy={chip: _share(by_layer, names) for chip, by_layer in energies.items()},
        )

    products = "attention product"
    return AttentionShares(products=shares(products), whole=shares(products, "attention projection"))


def _share(by_layer: Mapping[str, float], names: set[str]) -> float:
    return sum(amount for name, amount in by_layer.items() if name in names) / (sum(by_layer.values()) or 1)


def _verdict(result: Result) -> str:
    """Return a converted model's verdict, which is about the first chip and the first baseline."""
    chip = result.first_chip
    if result.scores:
        main = result.scores[0]
        quality = f"at a score of {reported_score(main.metric, main.value)} ({main.metric})"
    else:
        quality = _quality(chip.quality or result.quality)
    if quality and chip.quality:
        quality += f" on analog tiles after {duration(chip.quality.age_s)}"
    rests_on = basis(chip, quality, is_sketch=bool(result.sketch))
    if result.stream and result.stream.baselines:
        return f"{_in_real_time(result.stream, result)} {rests_on}"
    if not result.comparisons:
        return f"{_cost(chip.title, 'One sample', chip)} {rests_on}"
    pair = result.comparisons[0]
    running = f" running {result.baseline_model}" if result.baseline_model else ""
    outcome = winners(pair, chip.title, result.baselines[pair.baseline], "sample", running)
    return f"{outcome} {rests_on}"


def _in_real_time(stream: StreamResult, result: Result) -> str:
    """Say who takes less energy for a second of speech, and for one of silence."""
    (name, gpu), chip = next(iter(stream.baselines.items())), next(iter(stream.hardware.values()))
    speech, silence = stream.against_baselines[name][:2]
    names = {"chip": chip.title, "gpu": f"the {gpu.title}"}
    in_full = names | {"gpu": f"the {gpu.title} ({result.baselines[name].kind})"}
    standby = (
        f"idle power is {int(100 * gpu.standby_j / gpu.seconds[0].energy_j)}% or more of the GPU's energy"
    )
    second = _capital(f"{_outcome(silence, names, 'in silence')}, and {standby}.")
    return f"{_first_sentence(speech, in_full, 'energy', 'second of speech')} {second}"


def _circuit_verdict(result: Result, circuit: CircuitResult) -> str:
    """Return a circuit's verdict, which is about its first score and the first chip."""
    chip, activity = result.first_chip, result.activity
    if result.scores:
        main = result.scores[0]
        finding = f"scores {reported_score(main.metric, main.value)} ({result.quality.metric})"
    else:
        finding = f"fires at {hertz(circuit.firing_rate(activity))}"
    ticks = plural(round(result.time_steps), "tick")
    cost = _cost(chip.title, f"One sample of {ticks}", chip)
    return f"With {plural(circuit.neurons, 'neuron')}, {result.model} {finding}. {cost} {basis(chip)}"


def generation_verdict(generation: GenerationResult) -> str:
    """Return the verdict on a new token, for the first chip and the first baseline that decodes."""
    chip = next(iter(generation.hardware.values()))
    if not generation.comparisons:
        token = chip.decode[-1]
        assert token
        return f"{_cost(chip.title, 'A token', token)} {basis(chip)}"
    pair = generation.comparisons[0]
    return f"{winners(pair, chip.title, generation.baselines[pair.baseline], 'token')} {basis(chip)}"


def _quality(quality: QualityResult) -> str:
    """Word what the network scores, to follow "The estimate is for 4 chips"."""
    if (metric := quality.metric) is None or quality.spiking is None:
        return ""
    value = score(metric, quality.spiking)
    if metric in DATA_METRICS:
        source = "" if quality.source is None else f" (source: {score(metric, quality.source)})"
        return f"at {DATA_METRICS[metric].format(value)}{source}"
    return {
        "agreement": f"at {value} agreement with the source",
        "cosine": f"at a cosine of {value} with the source",
        "relative_error": f"within {value} (RMS) of the source",
    }[metric]


def winners(
    pair: Contests, chip: str, gpu: BaselineResult | GenerationCosts, unit: str, running: str = ""
) -> str:
    """Say who takes less energy for one `unit` alone, and then who wins the other two costs."""
    names = {"chip": chip, "gpu": f"the {gpu.title}"}
    in_full = names | {"gpu": f"the {gpu.title} ({gpu.kind}){running}"}
    if pair.energy.probability is None:
        first = _first_sentence(pair.latency, in_full, "latency", unit)
        return f"{first} The energy of {names['gpu']} was not measured."
    second = _outcome(pair.saturated_energy, names, "on energy at full load")
    if (winner := pair.latency.winner) and winner == pair.saturated_energy.winner:
        second = second.removeprefix(f"{names[winner]} wins ")
    others = f"{_outcome(pair.latency, names, 'on latency')}, and {second}."
    return f"{_first_sentence(pair.energy, in_full, 'energy', unit)} {_capital(others)}"


def _first_sentence(contest: Contest, names: dict[str, str], cost: str, unit: str) -> str:
    if not (lead := _lead(contest)):
        return _capital(f"{_outcome(contest, names, f'on {cost}')} for one {unit}.")
    low, value, high = map(factor, lead)
    times = f"{value} times ({low}–{high})"
    chip, gpu = names["chip"], names["gpu"]
    if contest.winner is None:
        return f"No clear winner on {cost} for one {unit}: {chip} takes {times} that of {gpu}."
    loser = gpu if contest.winner == "chip" else chip
    return _capital(f"{names[contest.winner]} wins on {cost} for one {unit}, by {times} over {loser}.")


def _outcome(contest: Contest, names: dict[str, str], cost: str) -> str:
    if contest.winner is None:
        return f"neither clearly wins {cost}"
    margin = f" by {factor(lead.value)} times" if (lead := _lead(contest)) else ""
    return f"{names[contest.winner]} wins {cost}{margin}"


def _lead(contest: Contest) -> Span | None:
    """Return a contest's ratio, inverted if the chip wins, or None if one side costs nothing."""
    if not (ratio := contest.span) or not ratio.value:
        return None
    return Span(1 / ratio.high, 1 / ratio.value, 1 / ratio.low) if contest.winner == "chip" else ratio


def _capital(sentence: str) -> str:
    """Capitalise a sentence, unless it starts with a device's own name."""
    return sentence.capitalize()[0] + sentence[1:] if sentence.startswith(("the ", "neither ")) else sentence


def _cost(chip: str, work: str, costs: Costs) -> str:
    """Say what some work takes on a chip, for where there is no baseline."""
    energy, latency = with_span(costs.energy, "J"), with_span(costs.latency, "s")
    return f"{work} takes {chip} an estimated {energy} and {latency}."


def basis(chip: ChipResult | GenerationCosts | ByteCosts, quality: str = "", is_sketch: bool = False) -> str:
    """Say what a chip's figures stand for: how many chips, at what quality, on which assumptions."""
    chips = plural(chip.chips, "chip") + ("" if chip.built else " (a proposal, never built)")
    assumed = f", and assumes {listed([FEATURES[name] for name in chip.assumes])}" if chip.assumes else ""
    kind = "a sketch, with no simulation or accuracy, " * is_sketch
    return f"The estimate is {kind}for {chips}{f' {quality}' if quality else ''}{assumed}."
