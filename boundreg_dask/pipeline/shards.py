"""Shards: fixed squares of the base grid, each the work of one task, and the tree that joins what crosses their rims.

They follow from the scene alone, so no result depends on the tiles or on the workers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dask.task_spec import TaskRef

from boundreg_dask.geometry.windows import Window
from boundreg_dask.parallel.graph import Graph, together

SIDE = 4096  # base pixels
_WIDE = 16  # in a scene of more shards across than this, they have twice the side, which spares the scheduler
_FAN = 4  # a cell of the tree joins so many of the level below, down and across


class Cell(NamedTuple):
    """A shard, at level 0, or a square of them."""

    level: int
    row: int
    column: int
    number: int  # from 0, and different for each cell of a scene
    window: Window  # base pixels
    last: bool  # it covers the scene

    @property
    def name(self) -> str:
        """Names sort as the numbers do."""
        return f"{self.level}-{self.row:04d}-{self.column:04d}"


class Shards:
    def __init__(self, blocks: Sequence[Window], extent: Window, image: Window, corner: tuple[int, int]) -> None:
        """`blocks` start at `corner` and lie in `extent`, which is what has been scored of the `image`."""
        self._side = SIDE * (2 if max(image.shape) > _WIDE * SIDE else 1)
        squares = extent.shift(-corner[0], -corner[1]).scale(1 / self._side)
        self._extent, self._shape = squares.scale(self._side).shift(*corner), squares.shape
        self._blocks: dict[tuple[int, int], list[Window]] = defaultdict(list)
        for block in blocks:
            inner = block.within(self._extent)
            self._blocks[inner.top // self._side, inner.left // self._side].append(block)
        self.blocks = {self._cell(0, *place): own for place, own in sorted(self._blocks.items())}
        self._cells = {(cell.row, cell.column): cell for cell in self.blocks}

    def _cell(self, level: int, row: int, column: int) -> Cell:
        side, (rows, columns) = self._side * _FAN**level, self._shape
        window = Window(row, column, row + 1, column + 1).scale(side).shift(*self._extent[:2])
        return Cell(
            level, row, column, (level * rows + row) * columns + column, window, _FAN**level >= max(self._shape)
        )

    def under(self, window: Window) -> list[Cell]:
        """The shards with blocks that a window of the base grid touches."""
        places = window.within(self._extent).places(self._side)
        return [self._cells[place] for place in places if place in self._cells]

    def join(
        self, graph: Graph, shards: dict[Cell, TaskRef], join: Callable[..., Any], inputs: Callable[[Cell], Any]
    ) -> dict[Cell, TaskRef]:
        """The shards' tasks and those of the tree above them, in order, so that the last covers the scene.

        Each cell of the tree calls `join` with `cell`, the results `below` it, and its `inputs`.
        """

        def task(cell: Cell, below: list[TaskRef]) -> TaskRef:
            return graph.add(join, cell=cell, below=together(below), **inputs(cell))

        corner = self._cell(0, 0, 0)
        level = shards or {corner: task(corner, [])}
        tasks = dict(level)
        while not next(iter(level)).last:
            groups = defaultdict(list)
            for cell, own in level.items():
                groups[self._cell(cell.level + 1, cell.row // _FAN, cell.column // _FAN)].append(own)
            level = {cell: task(cell, below) for cell, below in sorted(groups.items())}
            tasks |= level
        return tasks
