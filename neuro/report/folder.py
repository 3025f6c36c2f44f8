"""Writes a result's folder: JSON, CSV, figures and the web page, all or nothing."""

import base64
import csv
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from neuro.files.atomic import staged
from neuro.report import analog, diagnosis, generation, learning, neurobench, style, tables, wording
from neuro.report.summaries import summary_of
from neuro.report.verdict import Result


def write(folder: Path, result: Result, template: str, drawings: dict[str, Callable[[], Figure]]) -> None:
    with staged(folder) as scratch:
        (scratch / "figures").mkdir()
        images = {name: _save(draw, scratch / "figures" / name) for name, draw in drawings.items()}
        (scratch / "result.json").write_text(
            json.dumps(result, indent=1, allow_nan=False) + "\n", encoding="utf-8"
        )
        (scratch / "report.html").write_text(_page(template, result, images), encoding="utf-8")
        _write_ledger(scratch / "ledger.csv", result)


def _save(draw: Callable[[], Figure], stem: Path) -> str:
    """Write a figure as PNG and PDF, and return the PNG as a data address."""
    # Matplotlib warns of glyphs that its font lacks, which a user's names may well hold.
    with matplotlib.style.context(["default", style.RC]), warnings.catch_warnings(action="ignore"):
        figure = draw()
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)  # or each file would lay it out again, which is slow
        figure.savefig(stem.with_suffix(".png"), pil_kwargs={"compress_level": 3})
        figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    return f"data:image/png;base64,{base64.b64encode(stem.with_suffix('.png').read_bytes()).decode()}"


def _page(template: str, result: Result, images: dict[str, str]) -> str:
    environment = Environment(
        loader=PackageLoader("neuro.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "si": wording.si,
        "percent": wording.percent,
        "plural": wording.plural,
    }
    settings = json.dumps(result["provenance"]["experiment"], indent=2, ensure_ascii=False)
    return environment.get_template(template).render(
        result=result,
        images=images,
        tables=tables,
        neurobench=neurobench,
        analog=analog,
        diagnosis=diagnosis,
        generation=generation,
        learning=learning,
        summary=summary_of(result),
        features=wording.FEATURES,
        settings=settings,
    )


def _write_ledger(path: Path, result: Result) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["hardware", "layer", "event", "count", "unit_cost_j", "energy_j"])
        for name, chip in result["hardware"].items():
            for row in chip["ledger"]:
                count, energy = row["count"], row["energy_j"]
                writer.writerow(
                    [
                        _as_text(name),
                        _as_text(row["layer"]),
                        row["event"],
                        count,
                        f"{energy / count:.12g}",
                        energy,
                    ]
                )


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from reading a user's name as a formula."""
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        else cell
    )
