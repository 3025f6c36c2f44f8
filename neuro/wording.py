"""Turns numbers and names into text for a reader."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby

NOT_MEASURED = "Not measured"

_PREFIXES = {-5: "f", -4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T", 5: "P"}
_SECONDS = {"year": 365 * 86_400, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def si(value: float, unit: str = "", digits: int = 2) -> str:
    """Word a quantity with an SI prefix: `0.0314, "J"` becomes `31 mJ`."""
    rounded, power = _rounded(value, digits)
    return f"{rounded:g} {_PREFIXES[power]}{unit}".rstrip()


def si_with_deviation(mean: float, deviation: float, unit: str) -> str:
    """Word a mean in three digits, or up to two more if its deviation needs them, as in `31.4 ± 0.2 mJ`."""
    rounded, power = _rounded(mean, 3)
    mean, deviation, least = mean / 1000**power, deviation / 1000**power, 3 - len(str(int(abs(rounded))))
    places = max(next((n for n in range(least, least + 3) if round(deviation, n)), least), 0)
    return f"{mean:.{places}f} ± {deviation:.{places}f} {_PREFIXES[power]}{unit}".rstrip()


def _rounded(value: float, digits: int) -> tuple[float, int]:
    """Round a value to significant digits, and split it into a factor and a power of 1,000."""
    rounded = float(f"{value:.{digits - 1}e}")
    power = min(max(math.floor(math.log10(abs(rounded)) / 3), -5), 5) if rounded else 0
    return float(f"{rounded / 1000**power:g}"), power


def span(ends: Sequence[float], unit: str) -> str:
    """Word a range, as in `20–45 mJ`."""
    (low, _, low_unit), (high, _, high_unit) = (si(end, unit).partition(" ") for end in ends)
    return f"{low}–{high} {high_unit}" if low_unit == high_unit else f"{low} {low_unit}–{high} {high_unit}"


def with_span(estimate: tuple[float, float, float] | None, unit: str) -> str:
    """Word a value between its low and high ends, as in `31 mJ (20–45 mJ)`. A narrow range is left out."""
    if estimate is None:
        return NOT_MEASURED
    low, value, high = estimate
    is_narrow = si(low, unit) == si(high, unit)
    return si(value, unit) if is_narrow else f"{si(value, unit)} ({span((low, high), unit)})"


def duration(seconds: float) -> str:
    """Word a time in its largest whole unit: `7200` becomes `2 hours`."""
    unit = next((name for name, length in _SECONDS.items() if seconds >= length), "second")
    count = f"{seconds / _SECONDS[unit]:.3g}"
    return f"{count} {unit}{'' if count == '1' else 's'}"


def factor(ratio: float) -> str:
    """Word a ratio in two significant digits, with no exponent."""
    rounded = float(f"{ratio:.1e}")
    return f"{rounded:,.0f}" if rounded >= 10 else format(Decimal(f"{rounded:g}"), "f")


def factor_with_span(ratio: tuple[float, float, float]) -> str:
    """Word a ratio between its low and high ends, as in `3.2× (1.6–5.4)`."""
    low, value, high = map(factor, ratio)
    return f"{value}× ({low}–{high})"


def digits(value: float) -> str:
    """Word a number in three significant digits."""
    return f"{float(f'{value:.2e}'):,g}"


def percent(share: float, decimals: int = 1, deviation: float | None = None) -> str:
    spread = "" if deviation is None else f" ± {100 * deviation:.{decimals}f}"
    return f"{100 * share:.{decimals}f}{spread}%"


def small_percent(share: float) -> str:
    """Word a share as a percentage in two significant digits, so that a tiny one still shows."""
    return f"{100 * share:.2g}%"


def hertz(rate: float) -> str:
    return f"{rate:.3g} Hz" if rate < 1 else si(rate, "Hz", 3)


def sparsity(s: float) -> str:
    """Word S, the synaptic operations per dense multiply-accumulate."""
    return f"{s:.3f}" if 0 < s < 0.2 else f"{s:.2f}"


def score(metric: str, value: float) -> str:
    """Word a converted model's score as its metric is usually given."""
    if metric == "perplexity":
        return f"{value:,.2f}" if value < 1e6 else f"{value:.2g}"
    return {"cosine": f"{value:.4f}", "auc": f"{value:.3f}"}.get(metric) or percent(value)


def reported_score(metric: str, value: float, deviation: float | None = None) -> str:
    """Word a score that an experiment's function reported under a name of its own."""
    if is_share(metric):
        return percent(value, deviation=deviation)
    return f"{value:.4g}" + (f" ± {deviation:.2g}" if deviation else "")


def is_share(metric: str) -> bool:
    """Say whether a score with a name of the user's own is shown as a percentage."""
    return metric.lower().endswith(("accuracy", "success"))


def metric_name(metric: str) -> str:
    return "AUC" if metric == "auc" else metric.replace("_", " ").capitalize()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(things: Sequence[str]) -> str:
    """Join words as in `a, b and c`."""
    return " and ".join(filter(None, (", ".join(things[:-1]), *things[-1:])))


def in_runs(numbers: Sequence[int]) -> str:
    """Word rising numbers as in `1–4, 7`."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0]))
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def printable(text: str) -> str:
    """Return text as one line, with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def inert(cell: str) -> str:
    """Keep a spreadsheet from reading a user's text as a formula."""
    is_risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_risky else cell


def short_layer(name: str) -> str:
    """Shorten a long path of a module to the part from its block number on, or else to its last two steps."""
    if len(name) <= 16:
        return name
    steps = name.split(".")
    start = next((index for index, step in enumerate(steps) if step.isdigit()), max(len(steps) - 2, 0))
    return ".".join(steps[start:])[-32:]
