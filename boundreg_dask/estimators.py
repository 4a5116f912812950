"""The Python API: estimators with scikit-learn's habits, over the same code as the commands."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, ClassVar, Self

import xarray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from upath import UPath

from boundreg_dask.evaluation.metrics import evaluate_results
from boundreg_dask.imagery.arrays.lazy import open_image as open_image
from boundreg_dask.imagery.images import names_several, open_imagery, open_sources, to_keep
from boundreg_dask.imagery.ingest import ingest_to
from boundreg_dask.imagery.source import ReadOptions, Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import describe_model, load_model, save_model
from boundreg_dask.parallel.workers import Workers, open_workers
from boundreg_dask.pipeline.lazy_scores import lazy_features, lazy_oriented, lazy_scores, trace_scores
from boundreg_dask.pipeline.network import Network
from boundreg_dask.pipeline.retracing import TraceOptions
from boundreg_dask.pipeline.run import run_images
from boundreg_dask.pipeline.run_options import ALL, RunOptions
from boundreg_dask.report.notebook_views import Folders, model_view
from boundreg_dask.report.training_report import write_training_report
from boundreg_dask.storage.paths import PathLike, claim, locate
from boundreg_dask.training.bank.recipe import BankRecipe
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.train import Trained, train, tune
from boundreg_dask.vectors.geometries import VectorQuery


class Detector(BaseEstimator):
    """A setting left at None takes its preset's value. `docs/reference.md` and `docs/pb.md` say what each means.

    Work goes to the current dask `Client` if there is one, unless `workers` names a number of cores here.
    """

    task: ClassVar[str]
    model_: Model
    preset: str
    workers: int | None
    memory: str | int | None
    progress: bool

    def __init__(
        self,
        preset: str = "default",
        *,
        photographs: bool | None = None,
        resolution: float | None = None,
        normalise: bool | None = None,
        planes: Sequence[str] | str | None = None,
        filters: int | None = None,
        context_filters: int | None = None,
        luv: bool | None = None,
        filter_scales: Sequence[int] | None = None,
        steered: bool | None = None,
        points: int | None = None,
        probes: int | None = None,
        pairs: int | None = None,
        keep: int | None = None,
        refresh: int | None = None,
        stages: int | None = None,
        trees: int | None = None,
        depth: int | None = None,
        learning_rate: float | None = None,
        l2: float | None = None,
        feature_share: float | None = None,
        loss: str | None = None,
        samples: int | None = None,
        busy: float | None = None,
        copies: int | None = None,
        dark_asphalt: float | None = None,
        folds: bool | None = None,
        sharpness: float | None = None,
        target_reach: float | None = None,
        people: str | None = None,
        gate: float | None = None,
        sparse: bool | None = None,
        radii: Sequence[float] | None = None,
        radius_range: tuple[float, float] | None = None,
        combine: bool | None = None,
        ridges: str | None = None,
        spur: int | None = None,
        speck: int | None = None,
        region_share: float | None = None,
        cues: Sequence[str] | str | None = None,
        forms: Sequence[str] | str | None = None,
        roots: bool | None = None,
        diagonal: float | None = None,
        energy_scale: float | None = None,
        texture_scale: float | None = None,
        texton_scale: float | None = None,
        textons: int | None = None,
        classifier: str | None = None,
        label_reach: float | None = None,
        seed: int | None = None,
        origin: str | None = None,
        terms: str | None = None,
        workers: int | None = None,
        memory: str | int | None = None,
        progress: bool = True,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def _workers(self) -> AbstractContextManager[Workers]:
        return open_workers(self.workers, memory=self.memory, progress=self.progress)

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def fit(
        self,
        images: Any,
        labels: Any,
        *,
        aoi: Any = None,
        layer: str | None = None,
        where: str | None = None,
        width_field: str | None = None,
        work_dir: PathLike | None = None,
        report: PathLike | None = None,
        start: PathLike | Detector | None = None,
        **reading: Any,
    ) -> Self:
        """Learn from images (paths, folders or arrays) and their labels (masks, vector files or GeoDataFrames).

        `work_dir` keeps checkpoints, and on a cluster must be a place that every worker sees. `report` names an HTML
        file for the precision-recall curve and the worst misses. `start` is a model to adapt, as `train --from` does:
        a bundled one's name, a file or a fitted detector. `reading` is any of `mosaic`, `res`, `crs`, `bidx`, `nodata`
        and `alpha`, as for `open_image`.
        """
        query = VectorQuery(layer, where, width_field)
        data = self._training_set(_opened(images, **reading), labels, query, aoi, _model_of(start))
        return self._learn(partial(train, data), work_dir, report)

    def _learn(
        self, learn: Callable[[UPath, Workers], Trained], work_dir: PathLike | None, report: PathLike | None
    ) -> Self:
        with self._working_in(work_dir) as (folder, workers):
            self.model_, misses = learn(folder, workers)
        if report is not None:
            write_training_report(locate(report), "Training", self.model_.description.training, misses)
        return self

    def tune(
        self,
        images: Any,
        labels: Any,
        grid: Mapping[str, Sequence[Any]],
        *,
        stage: int = 1,
        aoi: Any = None,
        layer: str | None = None,
        where: str | None = None,
        width_field: str | None = None,
        work_dir: PathLike | None = None,
        **reading: Any,
    ) -> Any:
        """Try a grid of `trees`, `depth`, `learning_rate`, `l2` and `feature_share` on one stage's samples.

        The stages before it are trained first. Returns dask-ml's fitted `GridSearchCV`, whose `best_params_` suit
        `set_params`. The other arguments are those of `fit`.
        """
        data = self._training_set(_opened(images, **reading), labels, VectorQuery(layer, where, width_field), aoi)
        with self._working_in(work_dir) as (folder, workers):
            return tune(data, grid, stage, folder, workers)

    def _changes(self) -> dict[str, Any]:
        known = Settings.model_fields | PbSettings.model_fields
        return {name: value for name, value in self.get_params().items() if name in known and value is not None}

    def _training_set(
        self, sources: list[Source], labels: Any, query: VectorQuery, aoi: Any, start: Model | None = None
    ) -> TrainingSet:
        changes = self._changes()
        if start:  # a loaded detector carries its model's settings, which nobody asked the added trees to have
            own = start.description.training.get("settings", {})
            changes = {name: value for name, value in changes.items() if value != own.get(name)}
        return TrainingSet.of(sources, labels, self.task, self.preset, changes, query, aoi, start)

    @contextmanager
    def _working_in(self, work_dir: PathLike | None) -> Iterator[tuple[UPath, Workers]]:
        with ExitStack() as stack:
            workers = stack.enter_context(self._workers())
            # A cluster is likelier to share the current folder than this machine's folder for temporary files.
            place = "." if workers.client else None
            folder = work_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix=".boundreg-", dir=place))
            yield locate(folder), workers

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "model_"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": model_view(self.info())}

    @property
    def threshold_(self) -> float:
        return self._fitted().description.lines.threshold

    @property
    def validation_(self) -> list[dict[str, Any]]:
        """For each stage: F, precision, recall, threshold and curve on the labels set aside."""
        return self._fitted().description.training["validation"]

    def info(self) -> dict[str, Any]:
        return describe_model(self._fitted())

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        save_model(self._fitted(), claim(path, overwrite))

    def predict(
        self, image: Any, *, tile_size: int | None = None, stages: bool = False, stretch: bool = True
    ) -> xarray.Dataset:
        """A lazy `score(radius, y, x)` on the working grid, NaN where masked. A window computes only its tiles."""
        return lazy_scores(self._fitted(), open_imagery(image), tile_size, stages, stretch)

    def features(self, image: Any, *, tile_size: int | None = None, stretch: bool = True) -> xarray.DataArray:
        """The image planes that the trees read, as lazy bytes `(plane, y, x)` on the working grid.

        Of Pb, what its classifier reads, as lazy floats `(orientation, feature, y, x)`.
        """
        return lazy_features(self._fitted(), open_imagery(image), tile_size, stretch)

    def trace(
        self,
        scores: xarray.Dataset,
        *,
        threshold: float | None = None,
        crests: bool = False,
        min_length: float = 0,
        simplify: float = 0,
    ) -> Network:
        """The network of `predict`'s scores, of `scores.zarr`, or of a window of either. Lengths are in metres."""
        model, options = self._fitted(), TraceOptions(threshold, crests, min_length, simplify)
        with self._workers() as workers:
            return trace_scores(scores, model, options, workers)

    def run(
        self,
        images: Any,
        out: PathLike,
        *,
        outputs: Sequence[str] = ALL,
        tiles: bool = True,
        tile_size: int | None = None,
        bounds: Sequence[float] | None = None,
        aoi: Any = None,
        out_res: float | None = None,
        blocks: bool | None = None,
        threshold: float | None = None,
        crests: bool = False,
        stretch: bool = True,
        overwrite: bool = False,
        mosaic: bool = False,
        **reading: Any,
    ) -> list[UPath]:
        """What `boundreg-dask run` does. Returns the folders that hold results.

        `reading` is any of `res`, `crs`, `bidx`, `nodata` and `alpha`, as for `open_image`.
        """
        model = self._fitted()
        options = RunOptions(
            outputs, tiles, tile_size, bounds, aoi, out_res, blocks, threshold, stretch, overwrite, crests
        )
        sources, by_stem = _opened(images, mosaic, **reading), not mosaic and names_several(images)
        with self._workers() as workers:
            return Folders(run_images(model, sources, locate(out), by_stem, options, workers))


class CenterlineDetector(Detector):
    """Finds the middle of roads and other long, narrow things."""

    task = "centerlines"

    def learn_bank(
        self,
        places: Sequence[tuple[Any, Any]],
        *,
        leave_out: Sequence[tuple[Any, Any]] = (),
        batches: int | None = None,
        teacher: PathLike | Detector | None = None,
        layer: str | None = None,
        where: str | None = None,
        work_dir: PathLike | None = None,
        report: PathLike | None = None,
        **reading: Any,
    ) -> Self:
        """What `boundreg-dask learn-bank` does. Each place is a pair of images and labels, as `fit` takes them."""
        kept, aside = ([(_opened(images, **reading), labels) for images, labels in own] for own in (places, leave_out))
        query = VectorQuery(layer, where)
        recipe = BankRecipe.of(kept, aside, self.preset, batches, _model_of(teacher), self._changes(), query)
        return self._learn(recipe.train, work_dir, report)


class BoundaryDetector(Detector):
    """Finds the outlines of regions, from polygons or rasters of region numbers."""

    task = "boundaries"

    def predict_oriented(self, image: Any, *, tile_size: int | None = None, stretch: bool = True) -> xarray.DataArray:
        """From the preset `pb`: the lazy probability of a boundary `(orientation, y, x)`, NaN where masked.

        `orientation` is the boundary's, in degrees anticlockwise from the rows.
        """
        return lazy_oriented(self._fitted(), open_imagery(image), tile_size, stretch)


def _opened(images: Any, mosaic: bool = False, **reading: Any) -> list[Source]:
    return open_sources(images, ReadOptions(**reading), mosaic)


def _model_of(model: PathLike | Detector | None) -> Model | None:
    return None if model is None else model._fitted() if isinstance(model, Detector) else load_model(model)


def load(model: PathLike = "roads") -> Detector:
    """A bundled model by its name, or a file from `train` or `save`."""
    loaded = load_model(model)
    about = loaded.description
    detector = (CenterlineDetector if about.task == "centerlines" else BoundaryDetector)(loaded.scorer.preset)
    settings = about.training.get("settings") or {}
    detector.set_params(**{name: settings[name] for name in detector.get_params() if name in settings})
    detector.model_ = loaded
    return detector


def evaluate(
    out: PathLike,
    labels: Any,
    *,
    metric: str = "centerline",
    thresholds: int | None = None,
    aoi: Any = None,
    tolerance: float | None = None,
    layer: str | None = None,
    where: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """What `boundreg-dask evaluate` prints."""
    with open_workers(workers, progress=progress) as pool:
        return evaluate_results(out, labels, pool, metric, tolerance, thresholds, aoi, layer, where)


def ingest(image: Any, out: PathLike, *, overwrite: bool = False, workers: int | None = None, **reading: Any) -> None:
    """Store an image as chunked zarr, which `open_image` and every command read. Several become one mosaic.

    `reading` is any of `res`, `crs`, `bidx`, `nodata` and `alpha`, as for `open_image`.
    """
    reading.pop("mosaic", None)  # the command takes the option too
    (source,) = open_sources(image, ReadOptions(**reading), mosaic=True)
    with open_workers(workers) as pool:
        ingest_to(to_keep(source), out, overwrite, pool)
