"""The tables that the terminal and the web page share, as plain text."""

from collections import Counter
from typing import NamedTuple

from neuro.report.verdict import Result, best_batch
from neuro.report.wording import EVENTS, LIMITS, factor, percent, plural, score, si, with_span

_COSTS = ("Energy, one sample", "Latency, one sample", "Energy, full load")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def headline(result: Result) -> list[tuple[str, str, str]]:
    """The few figures that come first, each with its name and a note."""
    quality, activity = result["quality"], result["activity"]
    figures = []
    if metric := quality["metric"]:
        compared = metric == "accuracy" and quality["source"] is not None
        note = f"source {percent(quality['source'])}" if compared else plural(quality["samples"], "sample")
        figures.append((metric.replace("_", " ").capitalize(), score(metric, quality["spiking"]), note))
    if quality["agreement"] is not None and metric != "agreement":
        figures.append(
            ("Agreement", percent(quality["agreement"]), f"with the source; KL {quality['kl']:.2g}")
        )
    figures.append(("S", f"{activity['s']:.2f}", "synaptic operations per dense MAC"))
    whole, products = (result["attention"][part]["synops"] for part in ("whole", "products"))
    if whole:
        note = f"of synaptic operations; its two products, {percent(products)}"
        figures.append(("Attention", percent(whole), note))
    return figures


def cautions(result: Result) -> list[str]:
    """What a reader must know before trusting the figures."""
    conversion, activity, found = result["conversion"], result["activity"], []
    if conversion.get("output_error", 0) > conversion.get("error_budget", 1):
        found.append(
            f"The output's error on calibration data is {percent(conversion['output_error'])}, "
            f"above the usual budget of {percent(conversion['error_budget'])}."
        )
    if cut := result["quality"]["truncated"]:
        found.append(f"{plural(cut, 'text')} had to be cut short, for the source too.")
    if activity["saturations"] > 10 * activity["tokens"]:
        worst = max(activity["layers"], key=lambda layer: layer["saturations"])["layer"]
        found.append(
            f"{activity['saturations']:,} values saturated, most in {worst}. "
            "Calibrate on more data, or on data more like this."
        )
    return found


def _chip_costs(chip: Result) -> list[str]:
    return [
        with_span(chip, "energy", "J"),
        with_span(chip, "latency", "s"),
        with_span(chip, "saturated_energy", "J"),
    ]


def costs(result: Result) -> Table:
    rows = [
        [f"{chip['title']} × {chip['chips']}", *_chip_costs(chip)] for chip in result["hardware"].values()
    ]
    for gpu in result["baselines"].values():
        single, best = gpu["batches"][0], best_batch(gpu["batches"])
        full = f"{with_span(best, 'energy', 'J')} at batch {best['batch']}"
        rows.append(
            [
                f"{gpu['title']} ({gpu['kind']})",
                with_span(single, "energy", "J"),
                with_span(single, "latency", "s"),
                full,
            ]
        )
    return Table(["Device", *_COSTS], rows)


def contests(result: Result) -> Table:
    def cell(contest: Result) -> str:
        winner = {"chip": "Chip wins", "gpu": "GPU wins", None: "No clear winner"}[contest["winner"]]
        if not contest["ratio_range"]:
            return winner
        low, high = map(factor, contest["ratio_range"])
        return f"{winner}\n{factor(contest['ratio'])}× ({low}–{high})"

    chips, gpus = result["hardware"], result["baselines"]
    rows = [
        [
            f"{chips[pair['hardware']]['title']} ÷ {gpus[pair['baseline']]['title']}",
            *(cell(pair[key]) for key in ("energy", "latency", "saturated_energy")),
        ]
        for pair in result["comparisons"]
    ]
    return Table(["Chip ÷ GPU", *_COSTS], rows)


def silicon(result: Result) -> Table:
    rows = [
        [
            chip["title"],
            *(f"{chip[key]:,}" for key in ("chips", "cores")),
            f"{chip['area_mm2']:,g} mm²",
            f"{chip['process_nm']:g} nm",
            f"{si(chip['throughput_per_s'], digits=3)}/s",
        ]
        for chip in result["hardware"].values()
    ]
    return Table(["Chip", "Chips", "Cores", "Area", "Process", "Throughput"], rows)


def time_shares(result: Result) -> Table:
    columns = {
        f"{chip['title']}, {name}": chip["time_shares"][key]
        for chip in result["hardware"].values()
        for key, name in (("alone", "one sample"), ("saturated", "full load"))
    }
    rows = [
        [name, *(percent(shares[limit]) for shares in columns.values())] for limit, name in LIMITS.items()
    ]
    return Table(["Time spent waiting for", *columns], rows)


def sweep_ratio(chip: Result) -> float:
    """Synaptic operations for each neuron that is swept, idle or not."""
    counts = by_event(chip, "count")
    return counts["synop"] / (counts["neuron_update"] + counts["idle_neuron"])


def control(result: Result) -> Table:
    rows = [
        [name, *_chip_costs(side)]
        for name, side in (
            ("With spikes", result["control"]["spiking"]),
            ("Int8, no spikes", result["control"]["int8"]),
        )
    ]
    return Table(
        [f"On {result['control']['title']}", *_COSTS],
        rows,
    )


def attention(result: Result) -> Table:
    parts = result["attention"]["products"], result["attention"]["whole"]
    rows = [
        [name, *(percent(part[key]) for part in parts)]
        for name, key in (("Dense MACs", "dense_macs"), ("Synaptic operations", "synops"))
    ]
    rows += [
        [f"Dynamic energy on {chip['title']}", *(percent(part["dynamic_energy"][name]) for part in parts)]
        for name, chip in result["hardware"].items()
    ]
    return Table(["Share of", "Products", "With projections"], rows)


def by_event(chip: Result, column: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for row in chip["ledger"]:
        totals[row["event"]] += row[column]
    return totals


def ledger(chip: Result) -> Table:
    counts, energies, rows = by_event(chip, "count"), by_event(chip, "energy_j"), []
    for event in (event for event in EVENTS if counts[event]):
        count, energy = counts[event], energies[event]
        if event in chip["covered_by"]:
            rows.append(
                [
                    EVENTS[event],
                    si(count, digits=3),
                    "covered",
                    "",
                    "",
                ]
            )
            continue
        units = ("s", "W") if event == "static" else ("", "J")
        share = percent(energy / (chip["energy_j"] or 1))
        rows.append(
            [
                EVENTS[event],
                si(count, units[0], 3),
                si(energy / count, units[1], 3),
                si(energy, "J", 3),
                share,
            ]
        )
    return Table(
        ["Event", "Count", "Unit cost", "Energy", "Share"],
        [*rows, ["Total", "", "", si(chip["energy_j"], "J", 3), "100%"]],
    )


def constants(device: Result) -> Table:
    def row(constant: Result) -> list[str]:
        value = constant["value"]
        shown = ("yes" if value else "no") if isinstance(value, bool) else f"{value:,g}"
        ends = "–".join(f"{end:,g}" for end in constant.get("range") or ())
        covers = f" Covers: {', '.join(constant['covers'])}." if constant.get("covers") else ""
        return [constant["key"], shown, ends, constant["kind"], constant["source"] + covers]

    return Table(["Constant", "Value", "Range", "Kind", "Source"], list(map(row, device["constants"])))
