"""The figure of a network's cores on the chips."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from neuro.cost.layout import Layout
from neuro.report import style
from neuro.report.verdict import Result
from neuro.report.wording import plural

_CHIPS_IN_A_ROW = 4


def mesh(
    result: Result, mappings: Mapping[str, Layout], colours: dict[str, str], legend: dict[str, str]
) -> Figure:
    """`colours` has one for each layer, and `legend` says what they mean."""
    rows = [-(-mapping.chips // _across(mapping)) for mapping in mappings.values()]
    heights = [count * _CHIPS_IN_A_ROW / _across(m) for count, m in zip(rows, mappings.values(), strict=True)]
    figure = style.figure(style.PAGE, 0.3 + sum(0.3 + 0.95 * height for height in heights))
    panels = figure.subplots(len(mappings), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, mapping) in zip(panels, mappings.items(), strict=True):
        _draw_cores(axes, mapping, colours)
        chip = result["hardware"][name]
        axes.set_title(f"{chip['title']}: {plural(chip['cores'], 'core')} on {plural(chip['chips'], 'chip')}")
    style.legend(figure, legend)
    return figure


def _across(mapping: Layout) -> int:
    """The chips to draw in a row."""
    return max(_CHIPS_IN_A_ROW, int(mapping.chips**0.5) + 1)


def _draw_cores(axes: Axes, mapping: Layout, by_layer: dict[str, str]) -> None:
    """Each router is a unit square that its cores share."""
    grid = mapping.mesh
    cores = np.arange(mapping.chips * grid.cores_per_chip)
    colours = [by_layer[name] for name, tiling in mapping.tilings.items() for _ in range(tiling.cores)]
    side = int(np.ceil(grid.cores_per_router**0.5))
    column, row = grid.place(cores)
    down, along = np.divmod(cores // grid.cores_per_chip, _across(mapping))
    inner_y, inner_x = np.divmod(cores % grid.cores_per_chip % grid.cores_per_router, side)
    pitch_x, pitch_y = grid.columns + 0.8, grid.rows + 0.8
    x = along * pitch_x + column % grid.columns + 0.86 * inner_x / side
    y = down * pitch_y + row + 0.86 * inner_y / side
    style.boxes(axes, x, y, 0.76 / side, 0.76 / side, colours + ["#e6e9ee"] * (len(cores) - len(colours)))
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
