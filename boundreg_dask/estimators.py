"""The Python API: estimators with scikit-learn's habits, over the same code as the commands."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import xarray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from upath import UPath

from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.evaluation.metrics import evaluate_results
from boundreg_dask.imagery.arrays.lazy import open_image as open_image
from boundreg_dask.imagery.images import is_folder, names_several, open_imagery, open_sources, stem, to_keep
from boundreg_dask.imagery.ingest import ingest_to
from boundreg_dask.imagery.source import ReadOptions, Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import describe_model, load_model, save_model
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.array_scores import trace_scores
from boundreg_dask.pipeline.lazy_scores import lazy_features, lazy_oriented, lazy_scores
from boundreg_dask.pipeline.lines import TraceOptions
from boundreg_dask.pipeline.network import Network
from boundreg_dask.pipeline.raster_scores import open_probabilities, raster_scores
from boundreg_dask.pipeline.run import run_images
from boundreg_dask.pipeline.run_options import ALL, RunOptions
from boundreg_dask.report.notebook_views import Folders, model_view
from boundreg_dask.report.training_report import write_training_report
from boundreg_dask.storage.paths import PathLike, claim, is_path, locate
from boundreg_dask.training.bank.recipe import BankRecipe
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.train import Trained, train, tune
from boundreg_dask.vectors.geometries import VectorQuery

Documented = TypeVar("Documented")
_PARAMETERS = """Parameters
    ----------
    preset : {"default", "accurate", "paper", "pb"}
        The settings to start from. Any setting left at None takes the preset's value. Lengths are in base pixels.
    workers : int, optional
        Cores of this machine to use. By default, work goes to the current dask `Client`, or else to every core.
    memory : str or int, optional
        Memory to plan for, such as "4GB": here in all, or on each worker.
    progress : bool
        Show progress bars.
    cues, forms, roots, diagonal, energy_scale, texture_scale, texton_scale, textons, classifier, label_reach : optional
        The settings of the preset "pb", which finds boundaries. `docs/pb.md` describes them.
"""


def _with_parameters(detector: type[Documented]) -> type[Documented]:
    """Fill in a docstring from the settings' own descriptions."""
    described = (
        f"    {name} : optional\n        {one.description}.\n"
        for name, one in Settings.model_fields.items()
        if one.description
    )
    detector.__doc__ = (detector.__doc__ or "").replace("{parameters}\n", _PARAMETERS + "".join(described))
    return detector


@dataclass(repr=False, eq=False)
class Detector(BaseEstimator):
    """What the two detectors share. Their docstrings describe the parameters."""

    task: ClassVar[str]
    model_: Model = field(init=False)

    preset: str = "default"
    _: KW_ONLY
    photographs: bool | None = None
    resolution: float | None = None
    normalise: bool | None = None
    planes: Sequence[str] | str | None = None
    filters: int | None = None
    context_filters: int | None = None
    luv: bool | None = None
    filter_scales: Sequence[int] | None = None
    steered: bool | None = None
    points: int | None = None
    probes: int | None = None
    pairs: int | None = None
    keep: int | None = None
    refresh: int | None = None
    stages: int | None = None
    trees: int | None = None
    depth: int | None = None
    learning_rate: float | None = None
    l2: float | None = None
    feature_share: float | None = None
    loss: str | None = None
    samples: int | None = None
    busy: float | None = None
    copies: int | None = None
    dark_asphalt: float | None = None
    folds: bool | None = None
    sharpness: float | None = None
    target_reach: float | None = None
    people: str | None = None
    gate: float | None = None
    sparse: bool | None = None
    radii: Sequence[float] | None = None
    radius_range: tuple[float, float] | None = None
    combine: bool | None = None
    ridges: str | None = None
    spur: int | None = None
    speck: int | None = None
    region_share: float | None = None
    cues: Sequence[str] | str | None = None
    forms: Sequence[str] | str | None = None
    roots: bool | None = None
    diagonal: float | None = None
    energy_scale: float | None = None
    texture_scale: float | None = None
    texton_scale: float | None = None
    textons: int | None = None
    classifier: str | None = None
    label_reach: float | None = None
    seed: int | None = None
    origin: str | None = None
    terms: str | None = None
    workers: int | None = None
    memory: str | int | None = None
    progress: bool = True

    def _workers(self) -> AbstractContextManager[Workers]:
        return open_workers(self.workers, memory=self.memory, progress=self.progress)

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    @with_keywords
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
        align: bool = True,
        **reading: Any,
    ) -> Self:
        """Learn from images and their labels.

        Parameters
        ----------
        images : path, array or list
            Files, folders or arrays.
        labels : path, array, GeoDataFrame or list
            Masks, or lines or polygons in any CRS. Folders pair with the images by name.
        aoi : path, GeoDataFrame or polygon, optional
            Where the labels are complete.
        layer, where, width_field : str, optional
            The label file's layer, an SQL filter on it, and its field of widths in metres.
        work_dir : path, optional
            Keeps checkpoints. On a cluster, every worker must see it.
        report : path, optional
            An HTML file for the precision-recall curve and the worst misses.
        start : str, path or detector, optional
            A model to adapt: a bundled one's name, a file or a fitted detector.
        align : bool
            First move labels that are some metres off onto the imagery. Labels that are right stay.
        **reading
            Any of `mosaic`, `res`, `crs`, `bidx`, `nodata` and `alpha`, as for `open_image`.

        Returns
        -------
        self

        Examples
        --------
        >>> trial = boundreg_dask.CenterlineDetector(stages=1, trees=20, samples=5000, copies=0)
        >>> trial.fit("ortho.tif", "roads.gpkg").validation_[-1]["f"] > 0.8
        True
        """
        query = VectorQuery(layer, where, width_field)
        data = self._training_set(_opened(images, **reading), labels, query, aoi, align, _model_of(start))
        return self._learn(partial(train, data), work_dir, report)

    @with_keywords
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
        """Train a model with a deep filter bank of its own. It needs the extra `bank`.

        Parameters
        ----------
        places : list of (images, labels)
            Each pair as `fit` takes it.
        leave_out : list of (images, labels)
            Further places, kept from the bank until the trees and the threshold are chosen on them.
        batches : int, optional
            How long the bank learns. By default it is the preset's, which is thousands.
        teacher : str, path or detector, optional
            Also learn from what this model's bank sees.
        layer, where, work_dir, report, **reading
            As for `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> trial = boundreg_dask.CenterlineDetector(stages=1, trees=10, samples=2000, copies=0)
        >>> trial.learn_bank([("ortho.tif", "roads.gpkg")], batches=5).info()["deep_bank"]
        {'layers': ...}
        """
        kept, aside = ([(_opened(images, **reading), labels) for images, labels in own] for own in (places, leave_out))
        query = VectorQuery(layer, where)
        recipe = BankRecipe.of(
            kept, aside, self.preset, batches, _model_of(teacher), self._changes() | {"task": self.task}, query
        )
        return self._learn(recipe.train, work_dir, report)

    def _learn(
        self, learn: Callable[[UPath, Workers], Trained], work_dir: PathLike | None, report: PathLike | None
    ) -> Self:
        with self._working_in(work_dir) as (folder, workers):
            self.model_, misses = learn(folder, workers)
        if report is not None:
            write_training_report(locate(report), "Training", self.model_.description.training, misses)
        return self

    @with_keywords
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
        align: bool = True,
        **reading: Any,
    ) -> Any:
        """Try a grid of settings on one stage's samples. The stages before it are trained first.

        Parameters
        ----------
        grid : dict of lists
            Values for any of `trees`, `depth`, `learning_rate`, `l2` and `feature_share`.
        stage : int
            Counted from 1.
        images, labels, aoi, layer, where, width_field, work_dir, align, **reading
            As for `fit`.

        Returns
        -------
        dask_ml.model_selection.GridSearchCV
            Fitted, and scored by R² across the folds. Its `best_params_` suit `set_params`.

        Examples
        --------
        >>> trial = boundreg_dask.CenterlineDetector(samples=2000, pairs=50, copies=0)
        >>> trial.tune("ortho.tif", "roads.gpkg", {"trees": [1, 20]}).best_params_
        {'trees': 20}
        """
        query = VectorQuery(layer, where, width_field)
        data = self._training_set(_opened(images, **reading), labels, query, aoi, align)
        with self._working_in(work_dir) as (folder, workers):
            return tune(data, grid, stage, folder, workers)

    def _changes(self) -> dict[str, Any]:
        known = Settings.model_fields | PbSettings.model_fields
        return {name: value for name, value in self.get_params().items() if name in known and value is not None}

    def _training_set(
        self, sources: list[Source], labels: Any, query: VectorQuery, aoi: Any, align: bool, start: Model | None = None
    ) -> TrainingSet:
        changes = self._changes()
        if start:  # a loaded detector carries its model's settings, which nobody asked the added trees to have
            own = start.description.training.get("settings", {})
            changes = {name: value for name, value in changes.items() if value != own.get(name)}
        return TrainingSet.of(sources, labels, self.task, self.preset, changes, query, aoi, start, align)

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
        """The score that makes a line, as training chose it."""
        return self._fitted().description.lines.threshold

    @property
    def validation_(self) -> list[dict[str, Any]]:
        """For each stage: F, precision, recall, threshold and curve on the labels set aside."""
        return self._fitted().description.training["validation"]

    def info(self) -> dict[str, Any]:
        """Describe the model, as `boundreg-dask info` does.

        Returns
        -------
        dict

        Examples
        --------
        >>> boundreg_dask.load("roads").info()["bands"]
        ['red', 'green', 'blue']
        """
        return describe_model(self._fitted())

    @with_keywords
    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model to a file that `load` and the commands read.

        Parameters
        ----------
        path : path
        overwrite : bool
            Replace what exists.

        Examples
        --------
        >>> boundreg_dask.load("roads").save("copy.boundreg")
        """
        save_model(self._fitted(), claim(path, overwrite))

    @with_keywords
    def predict(
        self, image: Any, *, tile_size: int | None = None, stages: bool = False, stretch: bool = True
    ) -> xarray.Dataset:
        """Score an image lazily. Computing a window reads only its own tiles.

        Parameters
        ----------
        image : path or array
            Anything that `open_image` takes or gives.
        tile_size : int, optional
            The side of a chunk, in input pixels. It does not change the scores.
        stages : bool
            Also give each stage's score, as `stages`.
        stretch : bool
            Scale unfamiliar values, for a model that does not normalise.

        Returns
        -------
        xarray.Dataset
            `score(radius, y, x)` from 0 to 1, and NaN where masked. It is on the model's working grid, whose pixels
            are 2 m for `roads`; `run` writes score.tif with the image's own pixels.

        Examples
        --------
        >>> boundreg_dask.load("roads").predict("ortho.tif")["score"].dims
        ('radius', 'y', 'x')
        """
        return lazy_scores(self._fitted(), open_imagery(image), tile_size, stages, stretch)

    @with_keywords
    def features(self, image: Any, *, tile_size: int | None = None, stretch: bool = True) -> xarray.DataArray:
        """What the model reads of an image, lazily, on the working grid.

        Parameters
        ----------
        image, tile_size, stretch
            As for `predict`.

        Returns
        -------
        xarray.DataArray
            Bytes as (plane, y, x) or, from Pb, floats as (orientation, feature, y, x).

        Examples
        --------
        >>> boundreg_dask.load("roads").features("ortho.tif").dims
        ('plane', 'y', 'x')
        """
        return lazy_features(self._fitted(), open_imagery(image), tile_size, stretch)

    @with_keywords
    def trace(
        self,
        scores: Any,
        *,
        threshold: float | None = None,
        crests: bool = False,
        min_length: float = 0,
        simplify: float = 0,
        mosaic: bool = False,
        **reading: Any,
    ) -> Network:
        """Turn scores, or another model's probabilities, into a network of lines.

        Parameters
        ----------
        scores : xarray.Dataset, path or array
            The Dataset from `predict` or from `scores.zarr`, or a window of either. Or any one-band raster of
            probabilities, as floats from 0 to 1 or as bytes.
        threshold : float, optional
            The score that makes a line. By default it is `threshold_`, or 0.5 for a raster.
        crests : bool
            Give the score's plain crests, with no tracing.
        min_length, simplify : float
            In metres: drop shorter dead ends and lone pieces, and vertices that move a line less than this.
        mosaic, **reading
            For a raster, as for `open_image`.

        Returns
        -------
        Network

        Examples
        --------
        >>> roads = boundreg_dask.load("roads")
        >>> roads.trace(roads.predict("ortho.tif"), min_length=20)
        <Network of ... lines, ... km>
        >>> import numpy
        >>> chance = numpy.zeros((100, 400))
        >>> chance[40:60] = 0.9
        >>> roads.trace(chance, res=0.5)
        <Network of 1 lines, 0.2 km>
        """
        model, options = self._fitted(), TraceOptions(threshold, crests, min_length, simplify)
        if isinstance(scores, xarray.Dataset):
            if reading or mosaic:
                raise InputError("`mosaic` and the options for reading are for a raster, and these are scores.")
            with self._workers() as workers:
                return trace_scores(scores, model, options, workers)
        source, graph = open_probabilities(scores, ReadOptions(**reading), mosaic), Graph()
        with self._working_in(None) as (folder, workers):
            scene = raster_scores(graph, source, model, options, folder, workers)
            return Network.of(graph, scene, options, workers, self.task)

    @with_keywords
    def score(
        self,
        images: Any,
        labels: Any,
        *,
        metric: str = "centerline",
        tolerance: float | None = None,
        aoi: Any = None,
        layer: str | None = None,
        where: str | None = None,
        **reading: Any,
    ) -> float:
        """Run on some images, and measure the results against their labels. Higher is better.

        Parameters
        ----------
        images, labels, aoi, layer, where, **reading
            As for `fit`.
        metric, tolerance
            As for `evaluate`.

        Returns
        -------
        float
            By default, the centerline F of the lines.

        Examples
        --------
        >>> boundreg_dask.load("roads").score("ortho.tif", "roads.gpkg") > 0.5
        True
        """
        model, sources = self._fitted(), _opened(images, **reading)
        if not (is_path(labels) and is_folder(locate(labels))):  # they pair by their order, and arrays have no names
            sources = [replace(one, name=f"{number:06d}-{stem(one)}.tif") for number, one in enumerate(sources)]
        with self._working_in(None) as (folder, workers):
            run_images(model, sources, folder, True, RunOptions(outputs=["lines", "ridges"]), workers)
            count = None if metric == "bsds" else 1
            return evaluate_results(folder, labels, workers, metric, tolerance, count, aoi, layer, where)[metric]

    @with_keywords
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
        """Write rasters, a network and a report, as `boundreg-dask run` does.

        If it is stopped, the same call keeps the tiles and shards that were finished.

        Parameters
        ----------
        images : path, array or list
        out : path
            The folder for the results. Of several images, each gets a folder inside it.
        outputs : list of str
            Of score, ridges, lines, radius, mask, regions, scores, stages and report. By default, all but stages.
        tiles : bool
            False works on the whole image at once.
        bounds, aoi : optional
            A part of the image: (west, south, east, north) in its CRS, or polygons in any.
        out_res : float, optional
            The rasters' pixel size in metres. By default it is the input's.
        blocks : bool, optional
            Write the results in parts, as is the default for huge scenes.
        tile_size, stretch, threshold, crests
            As for `predict` and `trace`.
        overwrite : bool
            Replace what exists.
        mosaic, **reading
            As for `open_image`.

        Returns
        -------
        list of paths
            The folders that hold results.

        Examples
        --------
        >>> (folder,) = boundreg_dask.load("roads").run("ortho.tif", "found", outputs=["lines"])
        >>> (folder / "lines.gpkg").exists()
        True
        """
        model = self._fitted()
        options = RunOptions(
            outputs=outputs,
            tiles=tiles,
            tile_size=tile_size,
            bounds=bounds,
            aoi=aoi,
            out_res=out_res,
            blocks=blocks,
            threshold=threshold,
            crests=crests,
            stretch=stretch,
            overwrite=overwrite,
        )
        sources, by_stem = _opened(images, mosaic, **reading), not mosaic and names_several(images)
        with self._workers() as workers:
            return Folders(run_images(model, sources, locate(out), by_stem, options, workers))


@_with_parameters
class CenterlineDetector(Detector):
    """Finds the middle of roads and other long, narrow things.

    {parameters}

    References
    ----------
    Sironi, Türetken, Lepetit and Fua, "Multiscale Centerline Detection", IEEE TPAMI, 2016.

    Examples
    --------
    >>> boundreg_dask.CenterlineDetector("accurate", radii=[6, 14])
    CenterlineDetector(preset='accurate', radii=[6, 14])
    """

    task = "centerlines"


@_with_parameters
class BoundaryDetector(Detector):
    """Finds the outlines of regions, from polygons or rasters of region numbers.

    {parameters}

    Examples
    --------
    >>> boundreg_dask.BoundaryDetector("pb", classifier="logistic").get_params()["classifier"]
    'logistic'
    """

    task = "boundaries"

    @with_keywords
    def predict_oriented(self, image: Any, *, tile_size: int | None = None, stretch: bool = True) -> xarray.DataArray:
        """The probability of a boundary at each orientation, lazily. Only a model of the preset `pb` has it.

        Parameters
        ----------
        image, tile_size, stretch
            As for `predict`.

        Returns
        -------
        xarray.DataArray
            As (orientation, y, x), NaN where masked. `orientation` is in degrees anticlockwise from the rows.

        Examples
        --------
        >>> boundreg_dask.load("pb").predict_oriented("ortho.tif").sizes["orientation"]
        12
        """
        return lazy_oriented(self._fitted(), open_imagery(image), tile_size, stretch)


def _opened(images: Any, mosaic: bool = False, **reading: Any) -> list[Source]:
    return open_sources(images, ReadOptions(**reading), mosaic)


def _model_of(model: PathLike | Detector | None) -> Model | None:
    if isinstance(model, Detector):
        return model._fitted()
    return None if model is None else load_model(model)


@with_keywords
def load(model: PathLike = "roads") -> Detector:
    """Open a trained model.

    Parameters
    ----------
    model : str or path
        A file from `save` or `train`, or "roads", "roads-accurate", "fields", "boundaries" or "pb".

    Returns
    -------
    CenterlineDetector or BoundaryDetector

    Examples
    --------
    >>> boundreg_dask.load("fields").task
    'boundaries'
    """
    loaded = load_model(model)
    about = loaded.description
    detector = (CenterlineDetector if about.task == "centerlines" else BoundaryDetector)(loaded.scorer.preset)
    settings = about.training.get("settings") or {}
    detector.set_params(**{name: settings[name] for name in detector.get_params() if name in settings})
    detector.model_ = loaded
    return detector


@with_keywords
def evaluate(
    out: Any,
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
    """Measure results against labels, as `boundreg-dask evaluate` does.

    Parameters
    ----------
    out : path, Network, GeoDataFrame or array
        The folder that `run` wrote, or one network: from `trace`, as lines in a file or a table, or as a mask.
    labels, aoi, layer, where
        As for a detector's `fit`.
    metric : {"centerline", "bsds", "apls", "topo", "diadem"}
    thresholds : int, optional
        Points on the precision-recall curve.
    tolerance : float, optional
        How near counts as found: metres, or for bsds a share of the diagonal.
    workers, progress
        As for a detector.

    Returns
    -------
    dict
        The figures, with the main one under the metric's name.

    Examples
    --------
    >>> (folder,) = boundreg_dask.load("roads").run("ortho.tif", "judged", outputs=["lines"])
    >>> boundreg_dask.evaluate(folder, "roads.gpkg")["centerline"] > 0.5
    True
    >>> boundreg_dask.evaluate(network, "roads.gpkg", metric="apls")["apls"] > 0.5
    True
    """
    with open_workers(workers, progress=progress) as pool:
        return evaluate_results(out, labels, pool, metric, tolerance, thresholds, aoi, layer, where)


@with_keywords
def ingest(image: Any, out: PathLike, *, overwrite: bool = False, workers: int | None = None, **reading: Any) -> None:
    """Store imagery as chunked zarr, which `open_image` and every command read.

    Parameters
    ----------
    image : path, array or list
        Several become one mosaic.
    out : path
        The store, whose name ends in .zarr.
    overwrite : bool
        Replace what exists.
    workers : int, optional
        As for a detector.
    **reading
        As for `open_image`.

    Examples
    --------
    >>> boundreg_dask.ingest("ortho.tif", "ortho.zarr")
    """
    reading.pop("mosaic", None)  # the command takes the option too
    (source,) = open_sources(image, ReadOptions(**reading), mosaic=True)
    with open_workers(workers) as pool:
        ingest_to(to_keep(source), out, overwrite, pool)
