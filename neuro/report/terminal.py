"""A result, a sweep or a device in the terminal. A result's summary ends with the verdict."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from neuro.cost.devices import Device
from neuro.cost.devices.constants import Sourced
from neuro.cost.devices.design.derivation import peak_w
from neuro.cost.devices.design.die import Die
from neuro.cost.devices.design.silicon import FIGURES
from neuro.cost.devices.gpus import Measurement
from neuro.cost.gpu.measured import is_disturbed
from neuro.files.document import Schema
from neuro.files.unicode import valid
from neuro.report import chips, network, sections, sparsification, summary
from neuro.report import stream as real_time
from neuro.report.comparison.designs import Design, DesignSet
from neuro.report.table import Table
from neuro.result.cautions import DISTURBED
from neuro.result.costs import SourcedConstant
from neuro.result.measures import COSTS, measure
from neuro.result.outputs import PAGE, SWEEP_CSV
from neuro.result.result import Result
from neuro.result.sections import GenerationResult
from neuro.result.sweeps import Series, as_text
from neuro.result.verdict import generation_verdict
from neuro.wording import plural, printable, si

_MAX_ROWS, _MAX_REASONS, _MAX_CAUTIONS = 24, 5, 5  # in a summary


class Terminal:
    """Prints sentences and tables, and reads none of their text as markup."""

    def __init__(self) -> None:
        self.console = Console(highlight=False)

    def say(self, words: str, style: str = "", **options: Any) -> None:
        self.console.print(_plain(words, style), **options)

    def draw(self, *tables: Table) -> None:
        """Print the tables that have rows. A range goes under its value, so that no line breaks within it."""
        for table in (table for table in tables if table.rows):
            columns = (rich.table.Column(_lines(name)) for name in table.header)
            drawn = rich.table.Table(*columns, box=box.SIMPLE_HEAD)
            for row in table.rows:
                drawn.add_row(*(_lines(cell.replace(" (", "\n(").replace(") ", ")\n")) for cell in row))
            self.console.print(drawn)


def _plain(words: str, style: str = "") -> Text:
    return Text(printable(valid(words)), style)


def _lines(text: str) -> Text:
    return Text("\n").join(map(_plain, text.split("\n")))


def show(result: Result, folder: Path) -> None:
    """Print the summary of any kind of run, whose report is in `folder`."""
    terminal = Terminal()
    terminal.say(f"{result.model}: {summary.size(result)}", "bold", end="\n\n")
    if description := result.provenance.settings.description:
        terminal.say(description, "dim", end="\n\n")
    figures = rich.table.Table.grid(padding=(0, 2))
    for name, value, note in summary.headlines(result):
        figures.add_row(_plain(f"  {name}"), _plain(value, "bold"), _plain(note, "dim"))
    terminal.console.print(figures)
    for detail in _details(result):
        if isinstance(detail, Table):
            terminal.draw(detail)
        else:
            terminal.say(detail)
    for caution in result.cautions:
        terminal.say(caution, "yellow")
    terminal.say(f"Report: {folder / PAGE}", "dim", end="\n\n", soft_wrap=True)
    terminal.say(result.verdict, "bold", soft_wrap=True)


def _details(result: Result) -> Iterator[Table | str]:
    """Yield the tables and paragraphs between the headlines and the cautions."""
    for table in sections.reported_tables(result):
        yield from (table.title, table._replace(rows=table.rows[:_MAX_ROWS]))
    yield from summary.cost_tables(result)
    yield from sections.part_tables(result)
    if result.repeats:
        yield summary.repeats_table(result, result.repeats)
        yield summary.first_seed(result.repeats)
    if result.control:
        yield summary.control_table(result, result.control)
        yield summary.attribution(result)
    if way := result.sparsification:
        yield from sparsification.tables(way, result)
        yield sparsification.sentence(way, result)
    yield sections.analog_table(result)
    if result.conversion and result.conversion.method == "rounding":
        yield network.firing_rates(result.conversion)
    if result.training:
        yield " ".join(sections.training_sentences(result.training))
    if result.adaptation:
        yield sections.adaptation_table(result.adaptation, result)
        yield sections.adaptation_sentence(result.adaptation)
    if result.retrieval:
        yield from sections.retrieval_tables(result.retrieval, result)
        yield " ".join(sections.retrieval_sentences(result.retrieval, result))
    if result.generation:
        yield from sections.generation_tables(result.generation)
        yield sections.generation_note(result.generation)
    if result.stream:
        yield from real_time.tables(result.stream)
        yield " ".join(real_time.sentences(result.stream))
    yield from chips.compaction(result)
    yield from chips.bottlenecks(result)


def stream(piece: str) -> None:
    """Print a model's text as it comes, with its line breaks but nothing else that a terminal would obey."""
    print("\n".join(map(printable, piece.split("\n"))), end="", flush=True)


def show_generation(generation: GenerationResult, new_tokens: int) -> None:
    """Print what the text that a model has just written costs on each device."""
    terminal = Terminal()
    terminal.say(f"{plural(new_tokens, 'new token')}. Estimates, with their ranges:", "bold")
    terminal.draw(*sections.generation_tables(generation))
    terminal.say(sections.generation_note(generation), "dim", end="\n\n")
    terminal.say(generation_verdict(generation), "bold", soft_wrap=True)


def show_sweep(series: Series, reused: int) -> None:
    """Print the summary of a sweep, of whose points `reused` had finished before it started."""
    terminal, compared = Terminal(), DesignSet([series])
    earlier = f" ({reused:,} finished earlier)" if reused else ""
    terminal.say(f"{series.manifest.name}: {compared.size}{earlier}", "bold")
    for goal in compared.goals():
        terminal.say(goal, "dim")
    reported = compared.reported
    shown = reported if len(reported) <= _MAX_ROWS else [d for d in reported if d.on_front][:_MAX_ROWS]
    if series.manifest.kind != "steps" and series.keys:
        terminal.say(f"A point is its {', '.join(series.keys)}.", "dim")
    terminal.draw(_points(shown, series.keys))
    if len(shown) < len(reported):
        terminal.say(f"Of {len(reported):,} rows, these are on the front.", "dim")
    for caution in compared.cautions(_MAX_CAUTIONS):
        terminal.say(caution, "yellow")
    for reason, count in Counter(row.reason for row in series.rows if row.reason).most_common(_MAX_REASONS):
        terminal.say(f"{plural(count, 'point')} failed: {reason}", "red")
    terminal.say(f"Table: {series.folder / SWEEP_CSV}", "dim", soft_wrap=True)
    command = f"neuro-sim report {shlex.quote(str(series.folder))}"
    terminal.say(f"For fronts, figures and tables: {command}", soft_wrap=True)


def _points(designs: list[Design], keys: list[str]) -> Table:
    """Tabulate designs within 80 columns, however many keys there are."""
    names = [*dict.fromkeys(design.metric for design in designs if design.metric), *COSTS]
    has_chips = len({design.chip.title for design in designs}) > 1
    rows = []
    for design in designs:
        point = design.step or ", ".join(as_text(design.row.entry.values[key]) for key in keys)
        cells = (design.worded(key) if key in design.figures else "" for key in names)
        rows.append([str(design.number), point, *[design.chip.title] * has_chips, *cells])
    titles = (measure(name).title.replace(", ", ",\n") for name in names)
    return Table(["No.", "Point", *["Chip"] * has_chips, *titles], rows)


def datasheet(device: Device, width: int) -> Iterator[str]:
    """Yield the lines that show every setting, and every constant with its range, kind and source."""
    yield device.name
    yield from textwrap.wrap(device.description, width)
    yield ""
    for key, value in _settings(device, ""):
        if key not in ("format", "name", "description", "methods", "timings"):
            yield f"{key}: {str(value).lower() if isinstance(value, bool) else value}"
    yield from _explained(device.constant_records(), width)
    if design := getattr(device, "design", None):
        die = Die(design)
        yield ""
        yield from textwrap.wrap(
            f"The logic runs at {die.volts:g} V, a bank takes {die.bank.ns:.2g} ns to read, and the chip "
            f"draws {si(peak_w(design), 'W')} at its peak. The components are those of CACTI and Aladdin, "
            "and all else rests on these figures:",
            width,
        )
        records = ({"key": key, **figure.model_dump(mode="json")} for key, figure in FIGURES.items())
        yield from _explained(records, width)


def _explained(records: Iterable[dict[str, Any]], width: int) -> Iterator[str]:
    for key, value, ends, kind, source in chips.constants(map(SourcedConstant.model_validate, records)).rows:
        yield f"{key}: {value}{f' ({ends})' if ends else ''}, {kind}"
        yield from textwrap.wrap(source, width, initial_indent="    ", subsequent_indent="    ")


def _settings(section: Schema, prefix: str) -> Iterator[tuple[str, object]]:
    """Yield each value that is not a constant, with its dotted key."""
    plain = section.model_dump(mode="json")
    for key, value in section:
        if not isinstance(value, Schema | None):
            yield prefix + key, plain[key]
        elif not isinstance(value, Sourced | None):
            yield from _settings(value, f"{prefix}{key}.")


def show_timings(measurement: Measurement) -> None:
    rows = []
    for timing in measurement.timings:
        runtime = timing.runtime if timing.phase == "prefill" else f"{timing.runtime}, decode"
        energy = "", "not measured"
        if timing.power_w:
            energy = si(timing.power_w, "W", 3), si(timing.power_w * timing.latency_s / timing.batch, "J", 3)
        rows.append([runtime, str(timing.length), str(timing.batch), si(timing.latency_s, "s", 3), *energy])
    terminal = Terminal()
    terminal.draw(Table(["Runtime", "Length", "Batch", "Latency", "Power", "Energy per sample"], rows))
    terminal.say(measurement.description)
    for runtime, method in measurement.methods.items():
        terminal.say(f"{runtime}: {method}.")
    if is_disturbed(measurement):
        terminal.say(DISTURBED, "yellow")
