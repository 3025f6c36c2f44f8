"""What generating text costs, in words and tables."""

from typing import Any

from neuro.report.tables import Table
from neuro.report.verdict import Result, contest, place_in_words
from neuro.report.wording import plural, si, with_span

_UNKNOWN = "Not measured"


def tables(generation: Result) -> list[Table]:
    """Prefill and decoding, at the longest context."""
    devices = [(f"{chip['title']} × {chip['chips']}", chip) for chip in generation["hardware"].values()]
    devices += [(f"{gpu['title']} ({gpu['kind']})", gpu) for gpu in generation["baselines"].values()]
    prefill, decode = [], []
    for name, device in devices:
        prompt, alone, loaded = (device[phase][-1] for phase in ("prefill", "decode", "decode_at_full_load"))
        prefill.append([name, _cell(prompt, "latency", "s"), _cell(prompt, "energy", "J")])
        speed = _per_second(alone) if alone else _UNKNOWN
        decode.append([name, _cell(alone, "energy", "J"), speed, _cell(loaded, "energy", "J")])
    return [
        Table(
            [f"Prefill of {plural(generation['contexts'][-1], 'token')}", "Time to first token", "Energy"],
            prefill,
        ),
        Table(["Decoding", "Energy per token", "Tokens per second", "Energy per token, full load"], decode),
    ]


def note(generation: Result) -> str:
    return (
        f"Figures are for one text alone. At full load a GPU decodes {generation['batch']} texts at once, "
        "and a chip as many as its memory for keys and values holds."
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
