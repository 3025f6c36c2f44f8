"""The routers of some chips, and the links between them.

Chips stand in one row or in several, with one link each way between neighbours. A slot is the place for a
core. Slots are numbered row by row and then chip by chip. A message goes along its row and then its column.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from neuro.cost.devices.chips import Chip
from neuro.network.arrays import Array

CHIP_LINKS = 4  # a chip's first links are those to its neighbours, in the directions below
EAST, WEST, NORTH, SOUTH = range(4)  # the four links that leave each router, column by column, follow
STEPS = ((1, 0), (-1, 0), (0, 1), (0, -1))  # in columns and rows, for each of those directions
_ONE_ROW = 2**20  # more chips than any network may take


class RouterGrid(NamedTuple):
    """The routers that some placed cores span. All that the routing kernels know of a mesh is here.

    Attributes:
        x, y: The column and the row of each core's router.
        links: `[directions, columns, rows]`: the link in each direction between a router and the next one to
            the east or north. Links are numbered chip by chip.
        borders: Like `links`, but numbering only the links between chips, with -1 for the others.
        chip_x, chip_y: The column of chips that each column lies in, and likewise for each row.
    """

    x: Array
    y: Array
    links: Array
    borders: Array
    chip_x: Array
    chip_y: Array


@dataclass(frozen=True, eq=False)
class Routes:
    """How the events of some senders cross the mesh. Each delivery goes along a row and then a column.

    Attributes:
        messages: The number that each sender puts on the mesh for one event.
        is_tree: Whether a link carries an event once, however many of its deliveries cross it.
        links: The cache of `routers.link_tables`.
    """

    messages: Array
    is_tree: bool = False
    links: dict[int, tuple[slice, Array]] = field(default_factory=dict)


@dataclass(frozen=True)
class Mesh:
    """The routers of one chip, which stand in `rows` rows, and the most chips that stand in a row."""

    cores_per_chip: int
    cores_per_router: int
    rows: int
    chips_per_row: int = _ONE_ROW

    @classmethod
    def of(cls, chip: Chip) -> "Mesh":
        cores, per_router, rows = map(chip.limit, ("cores", "cores_per_router", "mesh_rows"))
        return cls(cores, per_router, rows, chip.chips_per_row or _ONE_ROW)

    def arranged(self, chips: int) -> tuple[int, int]:
        """The rows and columns of chips that hold so many. Every row is full, since routes may cross it."""
        return -(-chips // self.chips_per_row), min(chips, self.chips_per_row)

    def whole_rows(self, chips: int) -> int:
        """The most chips within a limit that leave no row of them unfinished."""
        return chips - chips % self.chips_per_row or chips

    @property
    def columns(self) -> int:
        """The number of columns of routers on one chip."""
        return -(-self.cores_per_chip // (self.cores_per_router * self.rows))

    @property
    def links_per_chip(self) -> int:
        return CHIP_LINKS + 4 * self.columns * self.rows

    def locate(self, slots: Array) -> tuple[Array, Array, Array]:
        """The chip of each slot, and the column and the row of its router on that chip."""
        chip, core = np.divmod(slots, self.cores_per_chip)
        row, column = np.divmod(core // self.cores_per_router, self.columns)
        return chip, column, row

    def place(self, slots: Array) -> tuple[Array, Array]:
        """The column and the row of each slot's router, counted across all chips."""
        chip, column, row = self.locate(slots)
        down, along = np.divmod(chip, self.chips_per_row)
        return along * self.columns + column, down * self.rows + row

    def chip_at(self, x: Any, y: Any) -> Any:
        """The chip that has the router in a column and a row."""
        return y // self.rows * self.chips_per_row + x // self.columns

    def link(self, direction: Any, chip: Any, column: Any, row: Any, leaves_chip: Any) -> Any:
        """The number of the link that leaves a router of a chip. All of one edge share a chip link."""
        within = CHIP_LINKS + 4 * (column * self.rows + row) + direction
        return chip * self.links_per_chip + np.where(leaves_chip, direction, within)

    def grid(self, slots: Array) -> RouterGrid:
        """The routers and links from the first slot to the farthest of these."""
        x, y = self.place(slots)
        direction, columns, rows = np.indices((4, x.max() + 1, y.max() + 1))
        crosses = np.where(direction < NORTH, (columns + 1) % self.columns, (rows + 1) % self.rows) == 0
        # A link to the west or south leaves the next router. Nothing goes beyond the last one.
        from_x, from_y = columns + (direction == WEST), np.minimum(rows + (direction == SOUTH), y.max())
        chip = self.chip_at(from_x, from_y)
        links = self.link(direction, chip, from_x % self.columns, from_y % self.rows, crosses)
        borders = np.where(crosses, chip * CHIP_LINKS + direction, -1)
        return RouterGrid(x, y, links, borders, columns[0, :, 0] // self.columns, rows[0, 0] // self.rows)

    def by_router(self, links: Array) -> Array:
        """Reshape the links within chips, from `[chips, links]` to `[chips, columns, rows, 4]`."""
        return links[:, CHIP_LINKS:].reshape(len(links), self.columns, self.rows, 4)
