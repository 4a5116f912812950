"""A scene's lines as tasks. Each shard chooses its paths, then fits and joins curves, and passes on only its rim."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import Scores, held_part, score_window
from boundreg_dask.errors import InputError
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.network.block_edges import block_edges
from boundreg_dask.network.cutting import cut_edges
from boundreg_dask.network.joining import Edge
from boundreg_dask.network.network_file import network_tables
from boundreg_dask.network.settling import edge_table, edges_of, settle
from boundreg_dask.network.tidying import simplified
from boundreg_dask.parallel.graph import Graph, together
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.part import Part
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.shard_files import ShardFiles, cell_result, made_once, streamed
from boundreg_dask.pipeline.shards import Cell, Shards
from boundreg_dask.tracer.settings import Tracer
from boundreg_dask.tracer.tracing import Traced, trace_block, tracing_window
from boundreg_dask.vectors.geopackage import Tables

NODES_PER_CELL = 10**8  # more than a shard has pixels
_REACH = 1024  # base pixels; no task looks so far beyond its cell


@dataclass(frozen=True)
class TraceOptions:
    threshold: float | None = None
    crests: bool = False
    min_length: float = 0  # metres
    simplify: float = 0

    def __post_init__(self) -> None:
        for option, metres in (("--min-length", self.min_length), ("--simplify", self.simplify)):
            if not 0 <= metres < math.inf:
                raise InputError(f"{option} is {metres:g}. Give a length in metres, from 0.")

    def tidied(self, edges: Iterator[Edge], base: Grid) -> Iterator[Edge]:
        if not self.simplify:
            return edges
        return simplified(edges, lambda place: self.simplify / base.pixel_metres_at(place).max())


AS_TRACED = TraceOptions()


@dataclass(frozen=True, eq=False)
class _Rules:
    """What all the tasks of one scene's lines share."""

    settings: LineSettings
    tracer: Tracer | None
    base: Grid
    limit: tuple[float, float]
    with_widths: bool
    options: TraceOptions
    files: ShardFiles | None


def add_lines(
    graph: Graph, scores: SceneScores, shards: Shards, files: ShardFiles | None, options: TraceOptions = AS_TRACED
) -> dict[Cell, TaskRef]:
    """The task of each cell. A shard waits only for its neighbours."""
    settings = scores.settings
    rules = graph.share(_Rules(settings, scores.tracer, scores.base, scores.limit, any(scores.radii), options, files))

    def inputs(cell: Cell) -> dict[str, Any]:
        return {"rules": rules, "part": scores.part.near(cell.window.grow(_REACH))}

    chosen = {}
    for cell, blocks in shards.blocks.items() if scores.tracer else ():
        near = scores.near(tracing_window(Window.over(blocks), settings))
        path = files.folder / f"{cell.name}.paths.npz" if files and not cell.last else None
        chosen[cell] = graph.add(_choose_paths, scores=near, blocks=blocks, path=path, **inputs(cell))
    tasks = {}
    for cell, blocks in shards.blocks.items():
        window = score_window(Window.over(blocks), settings)
        paths = together(chosen[other] for other in shards.under(window.scale(2)) if other in chosen)
        near = scores.near(window)
        tasks[cell] = graph.add(_fit_lines, cell=cell, scores=near, blocks=blocks, paths=paths, **inputs(cell))
    return shards.join(graph, tasks, _join_lines, inputs)


def traced_tables(graph: Graph, scores: SceneScores, options: TraceOptions, workers: Workers) -> list[Tables]:
    """Each cell's layers, brought to this process. `graph` holds any tasks that give the scores."""
    return workers.compute(graph, list(add_lines(graph, scores, scores.shards(), None, options).values()), "tracing")


def streamed_tables(
    graph: Graph, scores: SceneScores, options: TraceOptions, scratch: UPath, workers: Workers
) -> Iterator[Tables]:
    """The same one cell at a time, from files that the workers leave in `scratch`."""
    return streamed(graph, partial(add_lines, graph, scores, scores.shards(), options=options), scratch, workers)


def _choose_paths(scores: Scores, blocks: Sequence[Window], path: UPath | None, rules: _Rules, part: Part) -> Traced:
    def choose() -> Tables:
        assert rules.tracer is not None
        held = held_part(scores, tracing_window(Window.over(blocks), rules.settings))
        trace = partial(trace_block, lines=rules.settings, tracer=rules.tracer, extent=rules.base.window)
        return {"paths": Traced.joined([trace(held, block, area=_allowed(part, block)) for block in blocks])._asdict()}

    return Traced(**made_once(path, choose)["paths"])


def _allowed(part: Part, block: Window) -> Area:
    return part.allowed.near(block.grow(_REACH))


def _fit_lines(
    cell: Cell, scores: Scores, blocks: Sequence[Window], paths: list[Traced], rules: _Rules, part: Part
) -> Tables:
    def pieces() -> Iterator[Edge]:
        window = score_window(Window.over(blocks), rules.settings)
        held, near = held_part(scores, window), Traced.joined([one.within(window.scale(2)) for one in paths])
        for block in blocks:
            around = score_window(block, rules.settings).scale(2)
            # With the paths around it, so that neighbours fit their curves to the same pixels.
            traced = near.within(around) if rules.tracer else None
            yield from block_edges(held, block, rules.settings, rules.base, rules.limit, _allowed(part, block), traced)

    return cell_result(rules.files, cell, partial(_settled, pieces(), cell, rules, part))


def _join_lines(cell: Cell, below: list[Tables], rules: _Rules, part: Part) -> Tables:
    pieces = (edge for one in below for edge in edges_of(one["rim"]))
    return cell_result(rules.files, cell, partial(_settled, pieces, cell, rules, part))


def _settled(pieces: Iterable[Edge], cell: Cell, rules: _Rules, part: Part) -> Tables:
    base, options = rules.base, rules.options

    def finish(edges: Iterator[Edge]) -> Iterator[Edge]:
        return cut_edges(options.tidied(edges, base), part.kept, base)

    first = cell.number * NODES_PER_CELL + 1
    edges, nodes, rim = settle(pieces, first, cell.last, finish, part.kept, options.min_length)
    return network_tables(edges, nodes, base, rules.with_widths, first) | {"rim": edge_table(rim)}
