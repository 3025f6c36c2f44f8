"""Figures that look inside the network: its layers, its spikes and its cores."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from neuro.cost.mapping import Mapping
from neuro.engine.run import PipelineRun, recorded
from neuro.network.arrays import Array
from neuro.network.timetable import Timetable
from neuro.report import style
from neuro.report.style import ROLE_COLOURS
from neuro.report.verdict import Result
from neuro.report.wording import ROLES, plural, short_layer

_MOST_LABELS = 60
_CHIPS_IN_A_ROW = 4
_ZOOM_NEURONS, _ZOOM_TOKENS = 48, 4
_OVERVIEW_NEURONS = 8


def _boxes(
    axes: Axes, left: Array, bottom: Array, width: float, height: Array | float, colours: Sequence[str]
) -> None:
    """Many rectangles as one artist, which draws far faster than `bar`."""
    right, top = left + width, bottom + height
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]]).transpose(2, 0, 1)
    axes.add_collection(PolyCollection(list(corners), facecolors=colours, linewidths=0))


def _role_legend(figure: Figure, roles: Iterable[str]) -> None:
    present = set(roles)
    handles = [Patch(color=ROLE_COLOURS[role], label=name) for role, name in ROLES.items() if role in present]
    figure.legend(handles=handles, loc="outside upper center", ncols=4)


def _layer_bars(layers: list[Result], panels: list[tuple[str, list[float]]]) -> tuple[Figure, list[Axes]]:
    figure = style.figure(style.PAGE, 1.3 + 1.25 * len(panels))
    all_axes = list(figure.subplots(len(panels), squeeze=False)[:, 0])
    places = np.arange(len(layers))
    for axes, (label, heights) in zip(all_axes, panels, strict=True):
        _boxes(
            axes,
            places - 0.4,
            0 * places,
            0.8,
            np.array(heights),
            [ROLE_COLOURS[layer["role"]] for layer in layers],
        )
        axes.set(
            xlim=(-0.8, len(layers) - 0.2),
            ylim=(0, 1.08 * max(heights, default=0) or 1),
            ylabel=label,
            xticks=[],
        )
        axes.grid(axis="y")
    every = max(-(-len(layers) // _MOST_LABELS), 1)
    names = [short_layer(layer["layer"]) for layer in layers[::every]]
    all_axes[-1].set_xticks(places[::every], names, rotation=90, fontsize=7)
    _role_legend(figure, (layer["role"] for layer in layers))
    return figure, all_axes


def energy_by_layer(result: Result) -> Figure:
    layers, panels = result["activity"]["layers"], []
    for chip, _ in style.chips(result):
        energies: Counter[str] = Counter()
        for row in chip["ledger"]:
            energies[row["layer"]] += row["energy_j"]
        panels.append((f"Energy on\n{chip['title']}", [float(energies[layer["layer"]]) for layer in layers]))
    figure, all_axes = _layer_bars(layers, panels)
    for axes in all_axes:
        style.label_in(axes.yaxis, "J")
    return figure


def s_by_layer(result: Result) -> Figure:
    layers = [layer for layer in result["activity"]["layers"] if layer["dense_macs"]]
    figure, (axes,) = _layer_bars(layers, [("S", [layer["s"] for layer in layers])])
    dense = axes.axhline(1, color=style.INK, linewidth=0.7, label="Dense")
    whole = axes.axhline(
        s := result["activity"]["s"],
        color=style.INK,
        linewidth=0.9,
        linestyle=":",
        label=f"Whole network, {s:.2f}",
    )
    axes.set_ylim(top=1.2 * max(axes.get_ylim()[1], 1))
    axes.legend(handles=[dense, whole], loc="upper right", ncols=2, borderaxespad=0)
    return figure


def error_by_layer(result: Result) -> Figure:
    layers = [layer for layer in result["activity"]["layers"] if layer["error"] is not None]
    figure, (axes,) = _layer_bars(layers, [("Relative RMS error", [layer["error"] for layer in layers])])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def raster(run: PipelineRun) -> Figure:
    """One sample: a few neurons of every spiking population, and a close look at the first."""
    figure = style.figure(style.PAGE, 3.4)
    overview, zoom = figure.subplots(1, 2, width_ratios=(3, 2))
    timetable = Timetable(run.network, run.lengths)
    spiking = [p.name for p in run.network.populations if run.network.spiking(p.name)]
    trains = {name: recorded(run.network, name, run.levels, timetable, _ZOOM_NEURONS) for name in spiking}
    dot = float(np.clip(45 / max(len(trains), 1), 1.4, 3))
    for row, (name, spikes) in enumerate(trains.items()):
        shown = spikes.neurons < _OVERVIEW_NEURONS
        height = row - 0.4 + 0.8 * (spikes.neurons[shown] + 0.5) / _OVERVIEW_NEURONS
        colour = ROLE_COLOURS[run.network[name].role]
        overview.plot(
            spikes.ticks[shown], height, ".", markersize=dot, markeredgewidth=0, color=colour, rasterized=True
        )
    every = max(-(-len(trains) // 20), 1)
    overview.set_yticks(
        range(0, len(trains), every), [short_layer(name) for name in trains][::every], fontsize=7
    )
    overview.set(
        xlabel="Tick",
        ylim=(len(trains), -1),
        title=f"One sample of {plural(int(run.lengths[0]), 'token')}",
    )

    for name, spikes in list(trains.items())[:1]:
        first_slot = spikes.ticks.min() // timetable.period if len(spikes.ticks) else 0
        starts = (first_slot + np.arange(min(_ZOOM_TOKENS, run.lengths[0]))) * timetable.period
        shown = (spikes.neurons < _ZOOM_NEURONS) & (spikes.ticks < starts[-1] + timetable.period)
        for start in starts:
            zoom.axvspan(start - 0.5, start + timetable.window - 0.5, color="#eef1f5", linewidth=0)
        for sign, colour, marker, label in (
            (1, style.INK, "|", "Positive"),
            (-1, "#cc79a7", ".", "Negative"),
        ):
            chosen = shown & (np.sign(spikes.values) == sign)
            zoom.plot(
                spikes.ticks[chosen], spikes.neurons[chosen], marker, markersize=3, color=colour, label=label
            )
        top = 1.14 * min(_ZOOM_NEURONS, spikes.shape[2])  # with room for the legend
        zoom.set(xlabel="Tick", ylabel="Neuron", title=f"{short_layer(name)}, first tokens", ylim=(-1, top))
        zoom.legend(loc="upper center", ncols=2, borderaxespad=0, handletextpad=0)
    for axis in (overview.xaxis, zoom.xaxis, zoom.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    _role_legend(figure, (run.network[name].role for name in trains))
    return figure


def mesh(result: Result, mappings: dict[str, Mapping]) -> Figure:
    rows = [-(-mapping.chips // _across(mapping)) for mapping in mappings.values()]
    heights = [count * _CHIPS_IN_A_ROW / _across(m) for count, m in zip(rows, mappings.values(), strict=True)]
    figure = style.figure(style.PAGE, 0.3 + sum(0.3 + 0.95 * height for height in heights))
    panels = figure.subplots(len(mappings), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, mapping) in zip(panels, mappings.items(), strict=True):
        _draw_cores(axes, mapping)
        chip = result["hardware"][name]
        axes.set_title(f"{chip['title']}: {plural(chip['cores'], 'core')} on {plural(chip['chips'], 'chip')}")
    _role_legend(figure, (layer["role"] for layer in result["activity"]["layers"]))
    return figure


def _across(mapping: Mapping) -> int:
    """The chips to draw in a row."""
    return max(_CHIPS_IN_A_ROW, int(mapping.chips**0.5) + 1)


def _draw_cores(axes: Axes, mapping: Mapping) -> None:
    """Each router is a unit square that its cores share."""
    grid = mapping.mesh
    cores = np.arange(mapping.chips * grid.cores_per_chip)
    colours = [
        ROLE_COLOURS[p.role]
        for p in mapping.network.populations
        for _ in range(mapping.tilings[p.name].cores)
    ]
    side = int(np.ceil(grid.cores_per_router**0.5))
    column, row = grid.place(cores)
    down, along = np.divmod(cores // grid.cores_per_chip, _across(mapping))
    inner_y, inner_x = np.divmod(cores % grid.cores_per_chip % grid.cores_per_router, side)
    pitch_x, pitch_y = grid.columns + 0.8, grid.rows + 0.8
    x = along * pitch_x + column % grid.columns + 0.86 * inner_x / side
    y = down * pitch_y + row + 0.86 * inner_y / side
    _boxes(axes, x, y, 0.76 / side, 0.76 / side, colours + ["#e6e9ee"] * (len(cores) - len(colours)))
    for first in cores[:: grid.cores_per_chip]:
        corner = along[first] * pitch_x - 0.2, down[first] * pitch_y - 0.2
        axes.add_patch(
            Rectangle(
                corner, grid.columns + 0.2, grid.rows + 0.2, fill=False, color=style.MUTED, linewidth=0.6
            )
        )
    axes.set(
        xlim=(-0.3, _across(mapping) * pitch_x - 0.6),
        ylim=((down[-1] + 1) * pitch_y - 0.6, -0.3),
        aspect="equal",
    )
    axes.set_axis_off()
