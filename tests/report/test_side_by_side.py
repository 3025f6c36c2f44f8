"""Figures that several processes draw, or that the cache has kept, are those that one process draws."""

import os
import sys
from functools import partial

import pytest

from neuro.errors import InputError
from neuro.report import pages
from neuro.report.figures import style

pytestmark = [pytest.mark.figures, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")]


def line(slope, folder):
    (folder / str(os.getpid())).touch()
    if slope < 0:
        raise InputError("no such slope")
    figure = style.figure(1, 1)
    figure.subplots().plot([0, slope])
    return figure


def written(folder, threads, monkeypatch, slopes=range(4)):
    monkeypatch.setattr(pages, "thread_count", lambda _: threads)
    monkeypatch.setattr(pages.threading, "enumerate", lambda: [pages.threading.main_thread()])
    monkeypatch.setenv("NEURO_SIM_CACHE", str(folder / "cache"))
    folder.mkdir()
    images = pages.save_all({f"slope {slope}": partial(line, slope, folder) for slope in slopes}, folder)
    return images, {path.name: path.read_bytes() for path in (folder / "figures").iterdir()}


def test_the_files_are_the_same(tmp_path, monkeypatch):
    assert written(tmp_path / "one", 1, monkeypatch) == written(tmp_path / "two", 2, monkeypatch)
    assert [(tmp_path / name / str(os.getpid())).exists() for name in ("one", "two")] == [True, False]


def test_an_error_reaches_the_caller(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no such slope"):
        written(tmp_path / "two", 2, monkeypatch, [1, 2, -1, 3])


def test_a_figure_is_drawn_again_only_for_other_data(tmp_path, monkeypatch):
    monkeypatch.setenv("NEURO_SIM_CACHE", str(tmp_path / "cache"))
    drawn, files = [], []
    for number, slope in enumerate([1, 1, 2]):
        (folder := tmp_path / str(number)).mkdir()
        images = pages.save_all({"a.b": partial(line, slope, tmp_path)}, folder)
        files.append((images, {path.name: path.read_bytes() for path in (folder / "figures").iterdir()}))
        drawn.append((mark := tmp_path / str(os.getpid())).exists())
        mark.unlink(missing_ok=True)
    assert drawn == [True, False, True]
    assert files[0] == files[1] != files[2]
