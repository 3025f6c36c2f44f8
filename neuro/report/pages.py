"""Turns figures and templates into files and web pages, in which names in any script stay legible."""

import base64
import io
import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import matplotlib.style
from anyascii import anyascii
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from neuro import wording
from neuro.engine.threads import thread_count
from neuro.files.unicode import valid
from neuro.report.figures import style
from neuro.report.figures.style import Drawing
from neuro.report.kept_figures import KeptFigures

_MOST_PROCESSES = 4
_ADOPTED: list[Callable[[], str]] = []  # in a forked process only


def drawn(draw: Drawing) -> Figure:
    """Draw a figure in our style, whatever the caller's Matplotlib settings are."""
    with _styled():
        _make_legible(figure := draw())
    return figure


@contextmanager
def _styled() -> Iterator[None]:
    # Matplotlib warns of a layout that has no room, which a user's long names may well cause.
    with matplotlib.style.context(["default", style.RC]), warnings.catch_warnings(action="ignore"):
        yield


def save(draw: Drawing, stem: Path) -> str:
    """Write a figure as PNG and PDF, and return the PNG as a data address."""
    with _styled():
        figure = drawn(draw)
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)  # or each file would lay it out again, which is slow
        png = _png(figure)
        Path(f"{stem}.png").write_bytes(png)
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    return _address(png)


def save_all(drawings: Mapping[str, Drawing], folder: Path) -> dict[str, str]:
    """Write figures under `figures/` in a folder, and return the data address of each by its name."""
    (figures := folder / "figures").mkdir()
    (kept := KeptFigures(drawings, _system_fonts())).restore(figures)
    images = {path.stem: _address(path.read_bytes()) for path in figures.glob("*.png")}
    jobs = {
        name: partial(save, draw, figures / name) for name, draw in drawings.items() if name not in images
    }
    is_new, images = not images, images | dict(zip(jobs, _side_by_side([*jobs.values()]), strict=True))
    if is_new:
        kept.keep(figures)
    return {name: images[name] for name in drawings}


def _side_by_side(jobs: Sequence[Callable[[], str]]) -> list[str]:
    """Do some jobs in forked processes where that is safe, since drawing holds the GIL."""
    processes = min(thread_count(None), len(jobs) // 2, _MOST_PROCESSES)
    is_alone = sum(not thread.daemon for thread in threading.enumerate()) == 1  # no other may hold a lock
    if processes < 2 or sys.platform != "linux" or not is_alone or multiprocessing.current_process().daemon:
        return [job() for job in jobs]
    with (
        _styled(),
        ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _adopt, (jobs,)) as pool,
    ):
        return list(pool.map(_do_job, range(len(jobs))))


def _adopt(jobs: Sequence[Callable[[], str]]) -> None:
    """Start a forked process, which has the jobs without their being pickled. Its parent handles Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _ADOPTED[:] = jobs


def _do_job(number: int) -> str:
    return _ADOPTED[number]()


def as_address(draw: Drawing) -> str:
    """Return a figure's PNG as a data address, and write no file."""
    with _styled():
        return _address(_png(drawn(draw)))


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("neuro.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"si": wording.si, "percent": wording.percent, "plural": wording.plural}
    return str(valid(environment.get_template(template).render(**values)))


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
    return file.getvalue()


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _make_legible(figure: Figure) -> None:
    """Lend a figure any installed font that it needs. What no font has is spelt in Latin, not as boxes."""
    for axis in figure.findobj(Axis):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if (legible := list(map(_legible, labels))) != labels:  # a tick's own text is reset at each drawing
            axis.set_ticks(axis.get_ticklocs(), legible)
    for text in figure.findobj(Text):
        text.set_text(words := _legible(text.get_text()))
        if not words.isascii():
            families = [*text.get_fontfamily(), *filter(None, map(_family_of, words))]
            text.set_fontfamily(list(dict.fromkeys(families)))


def _legible(text: str) -> str:
    return "".join(
        character if character.isascii() or _family_of(character) else anyascii(character)
        for character in valid(text)
    )


@cache
def _family_of(character: str) -> str | None:
    """Return the first font family that has a character, of our own fonts and then of the system's."""
    for family in style.RC["font.family"]:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        if font_manager.get_font(path).get_char_index(ord(character)):
            return str(family)
    for file in _system_fonts():
        with suppress(OSError, RuntimeError, NotImplementedError):  # a font that Matplotlib cannot use
            if (font := font_manager.get_font(file)).scalable and font.get_char_index(ord(character)):
                _register(file)
                return str(font.family_name)
    return None


@cache
def _system_fonts() -> list[str]:
    """List the system's fonts, regular faces first. Matplotlib's list lacks any that are newer than it."""
    files = (file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower())
    return sorted(files, key=lambda file: ("regular" not in file.lower(), file))


@cache
def _register(file: str) -> None:
    font_manager.fontManager.addfont(file)
