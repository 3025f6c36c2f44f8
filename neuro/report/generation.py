"""What generating text costs, in words and tables."""

from typing import Any

from neuro.report.tables import Table
from neuro.report.verdict import Result, contest, place_in_words
from neuro.report.wording import plural, si, with_span

_UNKNOWN = "Not measured"


def table(generation: Result) -> Table:
    """At the longest context."""

    def row(name: str, device: Result) -> list[str]:
        prefill, decode, loaded = (
            device[phase][-1] for phase in ("prefill", "decode", "decode_at_full_load")
        )
        return [
            name,
            _cell(prefill, "latency", "s"),
            _cell(prefill, "energy", "J"),
            _cell(decode, "energy", "J"),
            _per_second(decode) if decode else _UNKNOWN,
            _cell(loaded, "energy", "J"),
        ]

    rows = [row(f"{chip['title']} × {chip['chips']}", chip) for chip in generation["hardware"].values()]
    rows += [row(f"{gpu['title']} ({gpu['kind']})", gpu) for gpu in generation["baselines"].values()]
    header = [
        "Time to first token",
        "Prefill energy",
        "Energy per token",
        "Tokens per second",
        "Per token, full load",
    ]
    return Table(["Device", *header], rows)


def note(generation: Result) -> str:
    return (
        f"Prefill is of {plural(generation['contexts'][-1], 'token')}. Decoding is of one text alone. At "
        "full load a "
        f"GPU decodes {generation['batch']} texts at once, and a chip as many as its memory for keys and "
        "values holds."
    )


def verdict(generation: Result) -> str:
    """About the first chip and the first GPU."""
    chip = next(iter(generation["hardware"].values()))
    ours = chip["decode"][-1]
    sentence = (
        f"On {place_in_words(chip)} a token takes an estimated {si(ours['energy_j'], 'J')} and "
        f"{si(ours['latency_s'], 's')}"
    )
    gpu = next(iter(generation["baselines"].values()), None)
    if not gpu or not (theirs := gpu["decode"][-1]):
        return f"{sentence}."
    names = {"chip": f"{chip['title']} wins", "gpu": f"{gpu['title']} wins", None: "no clear winner"}
    energy, speed = (
        names[contest(ours[key], ours[span], theirs[key], theirs[span])["winner"]]
        for key, span in (("energy_j", "energy_range_j"), ("latency_s", "latency_range_s"))
    )
    if theirs["energy_j"] is None:
        return (
            f"{sentence}, against {si(theirs['latency_s'], 's')} on one {gpu['title']} (measured; {speed} "
            "on speed)."
        )
    return (
        f"{sentence}, against {si(theirs['energy_j'], 'J')} and {si(theirs['latency_s'], 's')} on one "
        f"{gpu['title']} "
        f"at batch 1 ({gpu['kind']}; {energy} on energy, {speed} on speed)."
    )


def _cell(figures: dict[str, Any] | None, quantity: str, unit: str) -> str:
    return (
        with_span(figures, quantity, unit) if figures and figures[f"{quantity}_{unit.lower()}"] else _UNKNOWN
    )


def _per_second(figures: dict[str, Any]) -> str:
    fast, slow = figures["latency_range_s"]
    value, low, high = (f"{float(f'{1 / seconds:.2g}'):,g}" for seconds in (figures["latency_s"], slow, fast))
    return value if low == high else f"{value} ({low}–{high})"
