"""What an experiment's own function is given, to read its data, price its runs and report its findings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from neuro.engine.circuit.result import CircuitRun
from neuro.engine.run import PipelineRun
from neuro.errors import InputError, blame, require_count
from neuro.experiment.data.whole import DataFiles
from neuro.network.arrays import Array
from neuro.network.circuit.numbers import finite, single
from neuro.result.network import Curve, ReportedScore, ReportedTable
from neuro.wording import plural

AnyRun = CircuitRun | PipelineRun
MAX_TABLE_ROWS = 1000


class Bench:
    """A function that trains or tests a network takes this as its argument `bench`.

    Attributes:
        seed: The experiment's seed.
        data: Reads the file or the folder that the experiment names as `data.path`.
        last_run: The run of the main network that was priced last.
        samples: The number of samples that the main network's priced runs stand for.
        parts: The runs of each other network, with the samples that each stands for.
    """

    def __init__(
        self,
        seed: int,
        data: DataFiles,
        observe: Callable[[Any, int], None],
        announce: Callable[[str], None],
    ) -> None:
        self.seed, self.data, self._observe, self._announce = seed, data, observe, announce
        self.last_run: AnyRun | None = None
        self.samples = 0
        self.parts: dict[str, list[tuple[AnyRun, int]]] = {}
        self.scores: list[ReportedScore] = []
        self.curves: list[Curve] = []
        self.tables: list[ReportedTable] = []
        self.pictures: dict[str, Array] = {}

    def price(self, run: AnyRun, samples: int | None = None, *, part: str | None = None) -> None:
        """Add a run to the ledgers. The report draws the spikes of the last one.

        Args:
            samples: How many samples a circuit's run stands for, such as the images shown in it. By default,
                its batch. With 0, the run is a further piece of a sample that was already counted.
            part: The title of another network than the main one, which then gets a ledger of its own.
        """
        if not isinstance(run, AnyRun):
            raise InputError(f"bench.price needs a run from neuro.simulate, not a {type(run).__name__}.")
        if samples is not None:
            require_count("samples", samples, least=0)
        samples = run.activity.samples if samples is None else int(samples)
        if part is not None:
            runs = self.parts.setdefault(str(part), [])
            _require_alike(run, samples, runs[-1][0] if runs else run)
            runs.append((run, samples))
            return
        _require_alike(run, samples, self.last_run or run)
        self._observe(run, samples)
        self.last_run, self.samples = run, self.samples + samples
        self._announce(plural(self.samples, "sample"))

    def score(self, metric: str, value: float, note: str = "") -> None:
        """Report a figure. The first goes into the verdict. An `accuracy` or `success` is a share of 1."""
        with blame(f"bench.score({metric!r})"):
            value = single("value", finite("value", value))
        self.scores.append(ReportedScore(metric=str(metric), value=value, note=str(note)))

    def curve(self, title: str, x: Any, lines: Mapping[str, Any], *, x_label: str, y_label: str) -> None:
        """Draw named lines over `x`. A line of `[repeats, len(x)]` is drawn as its mean and its range."""
        with blame(f"bench.curve({title!r})"):
            places = finite("x", x)
            values = {str(name): np.atleast_2d(finite(str(name), line)) for name, line in lines.items()}
            is_ragged = any(line.shape[1:] != places.shape for line in values.values())
            if is_ragged or not places.size or not values:
                shapes = {name: line.shape for name, line in values.items()}
                raise InputError(
                    f"x has shape {places.shape}, and the lines {shapes}. Give each one value for each x."
                )
        labels = {"title": str(title), "x_label": str(x_label), "y_label": str(y_label)}
        listed = {name: line.tolist() for name, line in values.items()}
        self.curves.append(Curve(**labels, x=places.tolist(), lines=listed))

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], note: str = "") -> None:
        """Show rows of text, such as what a model wrote. Each has a cell for every name in `header`."""
        names, cells = [*map(str, header)], [[*map(str, row)] for row in rows]
        with blame(f"bench.table({title!r})"):
            if not names or any(len(row) != len(names) for row in cells):
                raise InputError(f"every row needs a cell for each of the {len(names)} names in the header.")
            if len(cells) > MAX_TABLE_ROWS:
                raise InputError(f"it has {len(cells):,} rows. Give at most {MAX_TABLE_ROWS:,}.")
        self.tables.append(ReportedTable(title=str(title), header=names, rows=cells, note=str(note)))

    def images(self, title: str, images: Any) -> None:
        """Draw `[images, height, width]` as tiles, such as each neuron's weights."""
        with blame(f"bench.images({title!r})"):
            tiles = finite("images", images)
            if tiles.ndim != 3 or not tiles.size:
                raise InputError(f"images have shape {tiles.shape}, and need [images, height, width].")
        self.pictures[str(title)] = tiles


def _require_alike(run: AnyRun, samples: int, earlier: AnyRun) -> None:
    """Refuse a run that cannot share a ledger with an earlier one. A circuit may grow between its runs."""
    if type(run) is type(earlier) is CircuitRun:
        return
    if run.network is not earlier.network:
        raise InputError("bench.price was given runs of two networks. Give one of them a title, as part=...")
    if samples != run.activity.samples:
        raise InputError("A converted network's run stands for its own batch. Leave out samples.")
