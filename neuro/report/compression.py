"""What `compress` and `decompress` print."""

import lzma
from pathlib import Path

from neuro.report.table import Table
from neuro.report.terminal import Terminal
from neuro.result.compression import ByteCosts, CompressionCosts
from neuro.result.verdict import basis
from neuro.wording import plural, si, with_span


def show_sizes(data: bytes, archive_bytes: int, is_coded: bool, out: Path) -> None:
    """Print a file's size beside that of its archive, and beside what xz makes of it at its best."""
    terminal, of_xz = Terminal(), len(lzma.compress(data, preset=9 | lzma.PRESET_EXTREME))
    sizes = f"The file has {plural(len(data), 'byte')}, and its archive {archive_bytes:,}"
    if data:
        sizes += (
            f": {8 * archive_bytes / len(data):.3f} bits for each byte. xz takes {8 * of_xz / len(data):.3f}"
        )
    terminal.say(f"Wrote {out}.", soft_wrap=True)
    terminal.say(f"{sizes}.", "bold", soft_wrap=True)
    if not is_coded:
        terminal.say("The model could not shorten the file, so the archive holds it as it is.")


def show_costs(costs: CompressionCosts) -> None:
    def row(name: str, device: ByteCosts) -> list[str]:
        both = device.compress, device.decompress
        return [name, *(x for each in both for x in (with_span(each.energy, "J"), si(each.latency_s, "s")))]

    rows = [row(f"{chip.title} × {chip.chips}", chip) for chip in costs.hardware]
    rows += [row(f"{gpu.title} ({gpu.kind})", gpu) for gpu in costs.baselines]
    terminal = Terminal()
    terminal.draw(
        Table(["For each byte", "Energy to\ncompress", "Time", "Energy to\ndecompress", "Time"], rows)
    )
    terminal.say(
        f"Estimates for one file alone, with their ranges, from its first {plural(costs.tokens, 'token')}. A "
        "GPU runs the float model at batch 1. The tokenizer and the range coder are priced on neither side.",
        "dim",
    )
    for chip in costs.hardware:
        terminal.say(f"{chip.title}: {basis(chip)}", "dim")
