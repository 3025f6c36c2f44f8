"""A circuit's result in words and tables, which the terminal and the web page share."""

from neuro.report import tables
from neuro.report.tables import Table
from neuro.report.verdict import Result, cost_in_words, place_in_words
from neuro.report.wording import percent, plural, si, with_span

_SHARES = ("accuracy", "success")  # the endings of scores that are shown as percentages
_FEW_OPERATIONS_FOR_A_NEURON = 1.0


def size(result: Result) -> str:
    activity = result["activity"]
    return f"{plural(activity['samples'], 'sample')}, {plural(activity['ticks'], 'tick')} of {si(result['circuit']['dt'], 's', 3)}"


def _score(score: Result) -> str:
    return percent(score["value"]) if score["metric"].lower().endswith(_SHARES) else f"{score['value']:.4g}"


def _rate(result: Result, names: list[str]) -> float:
    """The mean of some populations' neurons, in hertz."""
    spikes = sum(layer["spikes"] for layer in result["activity"]["layers"] if layer["layer"] in names)
    neurons = sum(part["size"] for part in result["circuit"]["populations"] if part["name"] in names)
    return float(spikes / (neurons * result["activity"]["ticks"] * result["circuit"]["dt"]))


def _on_chip(result: Result) -> list[Result]:
    return [part for part in result["circuit"]["populations"] if part["model"]]


def headline(result: Result) -> list[tuple[str, str, str]]:
    neurons, activity = _on_chip(result), result["activity"]
    rate = _rate(result, [part["name"] for part in neurons])
    return [
        *((score["metric"], _score(score), score["note"]) for score in result["scores"]),
        (
            "Firing rate",
            si(rate, "Hz", 3),
            f"mean of {plural(sum(part['size'] for part in neurons), 'neuron')}",
        ),
        ("Synaptic operations", si(activity["synops"] / activity["samples"], digits=3), "in a sample"),
    ]


def cautions(result: Result) -> list[str]:
    found = []
    if not _rate(result, [part["name"] for part in _on_chip(result)]):
        found.append("No neuron fired. Check the inputs, the weights and dt.")
    if result["baselines_left_out"]:
        found.append(
            "The baselines are left out: a GPU is priced on a network's non-spiking source, and this one has none."
        )
    for chip in result["hardware"].values():
        if (
            "neuron_update" in chip["covered_by"]
            and 0 < (ratio := tables.sweep_ratio(chip)) < _FEW_OPERATIONS_FOR_A_NEURON
        ):
            found.append(
                f"{chip['title']} pays for neurons through its synaptic operations, and this run has only {ratio:.2g} "
                "of those for each neuron and tick. Its dynamic energy is probably too low."
            )
    return found


def costs(result: Result) -> list[Table]:
    simulated = result["activity"]["ticks"] * result["circuit"]["dt"] / result["activity"]["samples"]
    rows = [
        [
            f"{chip['title']} × {chip['chips']}",
            with_span(chip, "energy", "J"),
            with_span(chip, "latency", "s"),
            f"{simulated / chip['latency_s']:,.3g}×"
            if simulated < 1e3 * chip["latency_s"]
            else f"{simulated / chip['latency_s']:,.0f}×",
        ]
        for chip in result["hardware"].values()
    ]
    return [Table(["Device", "Energy, one sample", "Time, one sample", "Speed over real time"], rows)]


def populations(result: Result) -> Table:
    ticks, layers = (
        result["activity"]["ticks"],
        {layer["layer"]: layer for layer in result["activity"]["layers"]},
    )
    rows = [
        [
            part["name"],
            part["model"] or "Input",
            f"{part['size']:,}",
            si(_rate(result, [part["name"]]), "Hz", 3),
            percent(1 - layers[part["name"]]["neuron_updates"] / (part["size"] * ticks))
            if part["model"]
            else "",
        ]
        for part in result["circuit"]["populations"]
    ]
    return Table(["Population", "Model", "Neurons", "Firing rate", "Time at rest"], rows)


def projections(result: Result) -> Table:
    rows = [
        [
            part["name"],
            f"{part['source']} → {part['target']}",
            f"{part['synapses']:,}",
            plural(part["longest_delay"], "tick") if part["longest_delay"] else "",
            f"{part['rule']}, {'in fixed point' if part['limited'] else 'in float'}" if part["rule"] else "",
        ]
        for part in result["circuit"]["projections"]
    ]
    return Table(["Projection", "Ends", "Synapses", "Longest delay", "Learns by"], rows)


def sentence(result: Result) -> str:
    """About the first score and the first chip."""
    chip, activity, neurons = next(iter(result["hardware"].values())), result["activity"], _on_chip(result)
    if result["scores"]:
        finding = f"scores {_score(result['scores'][0])} ({result['quality']['metric']})"
    else:
        finding = f"fires at {si(_rate(result, [part['name'] for part in neurons]), 'Hz')}"
    return (
        f"With {plural(sum(part['size'] for part in neurons), 'neuron')}, {result['model']} {finding}, and on "
        f"{place_in_words(chip)} one sample of {plural(round(activity['ticks'] / activity['samples']), 'tick')} "
        f"takes an estimated {cost_in_words(chip)}."
    )
