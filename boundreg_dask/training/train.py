"""From labelled images to a whole model, or to a search over its settings."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from upath import UPath

from boundreg_dask.autocontext.deep_bank import DeepBank
from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.autocontext.stages import Layout, make_layers
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.errors import InputError
from boundreg_dask.filters.stencil import STENCILS, reach_of
from boundreg_dask.model.model import Description, Model
from boundreg_dask.model.model_file import digest
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.report.misses import Miss
from boundreg_dask.storage.locks import locked
from boundreg_dask.storage.paths import to_share, write_whole
from boundreg_dask.training.assessment import assess
from boundreg_dask.training.autocontext.filter_learning import learn_planes
from boundreg_dask.training.autocontext.trainer import Trainer
from boundreg_dask.training.data.dataset import Prepared, TrainingSet, radii_to_score
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.tracer.path_classifier import train_tracer
from boundreg_dask.version import __version__, code_version


class Trained(NamedTuple):
    model: Model
    misses: list[Miss]


def train(data: TrainingSet, work_dir: UPath, workers: Workers, bank: DeepBank | None = None) -> Trained:
    """With a `bank`, the trees read its responses too. Each bank needs a `work_dir` of its own."""
    settings, start = data.settings, data.start
    with prepared(data, work_dir, workers) as (folder, tiles, ready):
        if isinstance(settings, PbSettings):
            return _train_pb(data, settings, ready, folder, workers)
        trainer = _trainer(data, settings, tiles, folder, workers, bank)
        before = {"start": {"digest": digest(start), **trainer.measure_start(start)}} if start else {}
        chains = tuple(zip(*(trainer.stage(index) for index in range(settings.stages)), strict=True))
        combiners = trainer.combiners() if trainer.combines else ()
        interior = trainer.interior()
        lines = trainer.validator.lines.at(trainer.figures[-1]["threshold"])
        aside = [tile._replace(lines=lines) for tile in trainer.validator.validation_tiles(trainer.latest)]
        tracer, tracing = None, None
        if settings.task == "centerlines":
            tracer, tracing = train_tracer(aside, settings.seed, workers, start.tracer if start else None)
        network, misses = assess(aside, settings, workers, tracer, tracing)
    record = {"copies": trainer.copies, "validation": trainer.figures, "tracing": tracing, "network": network} | before
    description = Description(
        **_shared_description(data, ready, lines, record),
        steered=settings.steered,
        gate=settings.gate,
        sparse=settings.on_lattice,
        logistic=settings.classifies,
        trained_radii=settings.radii,
        radii=tuple(layer.radius for layer in trainer.layers) if settings.radii else (),
    )
    scorer = AutoContext(description, trainer.layout.planes, chains, combiners, interior)
    return Trained(Model(description, scorer, tracer), misses)


def tune(data: TrainingSet, grid: Mapping[str, Sequence[Any]], stage: int, work_dir: UPath, workers: Workers) -> Any:
    """A fitted search over the settings of one stage, counted from 1."""
    from boundreg_dask.training.autocontext.tuning import checked_grid, search_stage  # dask-ml is slow to import

    settings = data.settings
    if isinstance(settings, PbSettings) or settings.loss != "l2":
        raise InputError("Only boosted trees with loss=l2 can be tuned. Choose another preset or loss.")
    if stage not in range(1, settings.stages + 1):
        raise InputError(f"There is no stage {stage}. Give one from 1 to {settings.stages}.")
    grid = checked_grid(grid)
    with prepared(data, work_dir, workers) as (folder, tiles, _):
        return search_stage(
            _trainer(data, settings, tiles, folder, workers).samples(stage - 1), settings, grid, workers
        )


@contextmanager
def prepared(data: TrainingSet, work_dir: UPath, workers: Workers) -> Iterator[tuple[UPath, list[Tile], Prepared]]:
    settings = data.settings.model_dump_json()
    key = hashlib.sha256((data.identity() + settings + code_version()).encode()).hexdigest()
    folder = work_dir / key[:16]  # other data or settings get another folder, so nothing can mix
    with locked(folder, work_dir):
        write_whole(folder / "settings.json", settings.encode())
        workers.check(to_share(*data.paths(), folder / "settings.json"))
        ready = data.prepare(folder, workers)
        yield folder, ready.tiles, ready


def _trainer(
    data: TrainingSet,
    settings: Settings,
    tiles: Sequence[Tile],
    folder: UPath,
    workers: Workers,
    bank: DeepBank | None = None,
) -> Trainer:
    if data.start:
        start = data.start.scorer
        assert isinstance(start, AutoContext)
        return Trainer(tiles, settings, start.layout, start.layers, folder, workers, start)
    layers = make_layers(settings.radii, radii_to_score(tiles, settings))
    planes = learn_planes(tiles, data.bands, settings, folder.parent, data.identity() + code_version(), workers)
    if "pb" in settings.planes:
        from boundreg_dask.training.pb.train import plane_textons  # dask-ml is slow to import

        planes = replace(planes, textons=plane_textons(tiles, settings.seed, folder, workers))
    layout = Layout(
        planes=replace(planes, deep=bank),
        stencil_reach=reach_of(STENCILS[settings.points]),
        steered=settings.steered,
        plain=not settings.pairs,
        gate=settings.gate,
        logistic=settings.classifies,
        sparse=settings.on_lattice,
    )
    return Trainer(tiles, settings, layout, layers, folder, workers)


def _train_pb(
    data: TrainingSet,
    settings: PbSettings,
    ready: Prepared,
    folder: UPath,
    workers: Workers,
) -> Trained:
    from boundreg_dask.training.pb.train import fit_pb, make_sampler, validate_pb  # dask-ml is slow to import

    sampler = make_sampler(data, ready.tiles, settings, workers)
    pb = fit_pb(settings, sampler, folder)
    lines, figures, (network, misses) = validate_pb(pb, settings, sampler)
    shared = _shared_description(data, ready, lines, {"copies": 0, "validation": [figures], "network": network})
    description = Description(**shared, steered=False, gate=0, logistic=False, trained_radii=(), radii=())
    return Trained(Model(description, pb), misses)


def _shared_description(data: TrainingSet, ready: Prepared, lines: LineSettings, record: dict) -> dict[str, Any]:
    settings, (tiles, radiometry, alignment) = data.settings, ready
    training = {
        "version": __version__,
        "images": len({tile.example for tile in tiles}),
        "labelled_km2": round(sum(tile.contents.labelled for tile in tiles) * settings.resolution**2 / 1e6, 3),
        "settings": settings.model_dump(mode="json", exclude={"origin", "terms"}),
        "alignment": alignment,
    }
    regions = round(settings.region_share * lines.threshold, 4) if settings.task == "boundaries" else None
    own = settings.model_dump(include={"task", "resolution", "photographs", "origin", "terms"})
    own |= {"bands": data.bands, "radiometry": radiometry, "lines": lines, "region_threshold": regions}
    return own | {"training": training | record}
