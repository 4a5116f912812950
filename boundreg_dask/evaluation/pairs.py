"""Which proposed network goes with which labels, and on what grid they meet."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely
from affine import Affine

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.labelled_results import labelled_results
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_files import is_folder_of_files, open_labels, pair_labels
from boundreg_dask.labels.label_placing import Labelled, check_labels, check_mask_fits
from boundreg_dask.labels.labels import Task
from boundreg_dask.pipeline.network import Network
from boundreg_dask.results.records import record_of
from boundreg_dask.results.results import Result
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.storage.score_store import stored_record
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery, Vectors, area_on, read_aoi
from boundreg_dask.vectors.vector_files import vector_stem

_MARGIN = 1000  # metres of grid around vector labels; more than ever counts as labelled


class Pair(NamedTuple):
    name: str
    truth: Labelled
    proposal: Source | Vectors | Result  # the lines of a run are left for the workers to read
    region: Window  # what was scored, in base pixels
    raster: Source | None  # a run's output, masked where its image was
    area: Area  # the run's --aoi or --bounds
    task: Task

    @property
    def base(self) -> Grid:
        return self.truth.grid.coarsened(*self.truth.scale)

    def proposed(self) -> Labelled:
        """The proposal as if it were labels, to be brought to the base grid likewise."""
        assert not isinstance(self.proposal, Result)
        return self.truth._replace(labels=self.proposal, aoi=Area(shapely.box(*self.region.box)))


def name_of(proposed: Any) -> str:
    return str(locate(proposed)) if is_path(proposed) else f"the {type(proposed).__name__}"


def find_pairs(proposed: Any, labels: Any, query: VectorQuery, aoi: Any) -> list[Pair]:
    """What is `proposed` is a run's folder, a `Network`, or lines or a mask in a file or in memory."""
    outline, root = None if aoi is None else read_aoi(aoi), locate(proposed) if is_path(proposed) else None
    if root and not root.exists():
        raise InputError(f"{root} does not exist. Name the folder that `run -o` wrote, a file of lines or a mask.")
    if "boundreg" in getattr(proposed, "attrs", ()) or (root and stored_record(root)):
        raise InputError(f"{name_of(proposed)} holds scores, not lines. `trace` makes a network of them.")
    if root and is_folder_of_files(root):
        pairs = [
            Pair(stem, truth, one, one.base_region, one.masked_raster(), one.scored_area(), one.record["model"]["task"])
            for stem, (one, truth) in labelled_results(root, labels, query, outline).items()
        ]
    elif isinstance(proposed, Network):
        lines = Vectors(
            "the network", proposed.lines["geometry"], np.full(len(proposed.lines["length"]), np.nan), proposed.crs
        )
        pair = _single_pair("network", lines, labels, query, outline, proposed.task)
        ground = proposed.ground and Vectors(lines.name, np.array([proposed.ground]), np.zeros(1), lines.crs)
        pairs = [pair._replace(area=area_on(ground, pair.base))]
    else:
        record = (record_of(root) if root else None) or {"model": {"task": "centerlines"}}
        stem = vector_stem(root) if root else "network"
        pairs = [_single_pair(stem, open_labels(proposed, EVERYTHING), labels, query, outline, record["model"]["task"])]
    check_labels([pair.truth for pair in pairs])
    return pairs


def _single_pair(
    stem: str, proposal: Source | Vectors, labels: Any, query: VectorQuery, outline: Vectors | None, task: Any
) -> Pair:
    """With no image, a mask on either side gives the grid, or else one is made up around the labels."""
    (truth,) = pair_labels([stem], labels, query)
    assert truth is not None
    if masks := [side for side in (truth, proposal) if isinstance(side, Source)]:
        mask = max(masks, key=lambda mask: (bool(mask.grid.crs), mask.grid.placed))
        name, grid = mask.name, mask.grid
        for other in masks:
            check_mask_fits(other, name, grid)
    else:
        assert isinstance(truth, Vectors) and isinstance(proposal, Vectors)
        crs = truth.crs or proposal.crs or (outline.crs if outline else None)
        truth, proposal = (replace(side, crs=side.crs or crs) for side in (truth, proposal))
        outline = outline and replace(outline, crs=outline.crs or crs)
        name, grid = truth.name, _grid_around(truth)
    if isinstance(proposal, Vectors) and len(proposal.geometries) and not len(proposal.on(grid)[0]):
        raise proposal.missing(name, grid)
    rows, columns = (1.0 if metres > 0.98 else 1 / metres for metres in grid.pixel_metres())
    base = grid.coarsened(rows, columns)
    labelled = Labelled(name, grid, (rows, columns), truth, area_on(outline, base))
    return Pair(stem, labelled, proposal, base.window, None, Area(), task)


def _grid_around(labels: Vectors) -> Grid:
    """Pixels of one metre, in a projection centred on the labels, since their own may be in degrees or stretched."""
    if not len(labels.geometries):
        raise InputError(f"{labels.name} holds no lines or polygons. Check the file, --layer and --where.")
    points, crs, pixel = shapely.get_coordinates(labels.geometries), labels.crs, 1.0
    if crs and (geodetic := pyproj.CRS(crs).geodetic_crs):
        degrees = pyproj.crs.GeographicCRS(datum=geodetic.datum)
        middle = points[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]
        longitude, latitude = pyproj.Transformer.from_crs(crs, degrees, always_xy=True).transform(*middle)
        if not abs(latitude) <= 90:
            raise InputError(f"{labels.name} has coordinates that its CRS does not allow. Save it with the right CRS.")
        centred = pyproj.crs.coordinate_operation.AzimuthalEquidistantConversion(latitude, longitude)
        local = pyproj.crs.ProjectedCRS(centred, name="metres from the labels' centre", geodetic_crs=degrees).to_wkt()
        points, crs = (
            np.column_stack(pyproj.Transformer.from_crs(crs, local, always_xy=True).transform(*points.T)),
            local,
        )
    elif crs:
        pixel = 1 / pyproj.CRS(crs).axis_info[0].unit_conversion_factor
    box = Window.around(*points.min(axis=0) / pixel, *points.max(axis=0) / pixel).grow(_MARGIN)
    return Grid(box.shape, Affine.scale(pixel) @ Affine.translation(box.left, box.top), crs)
