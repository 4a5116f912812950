"""Which proposed network goes with which labels, and on what grid they meet."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely
from affine import Affine
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.labelled_results import labelled_results
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_files import is_folder_of_files, open_labels, pair_labels
from boundreg_dask.labels.label_placing import Labelled, check_labels, check_mask_fits
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery, Vectors, area_on, read_aoi

_MARGIN = 1000  # metres of grid around vector labels; more than ever counts as labelled


class Pair(NamedTuple):
    name: str
    truth: Labelled
    proposal: Source | Vectors
    region: Window  # what was scored, in base pixels
    raster: Source | None  # a run's output, masked where its image was
    area: Area  # the run's --aoi or --bounds


def find_pairs(root: UPath, labels: Any, query: VectorQuery, aoi: Any) -> list[Pair]:
    outline = None if aoi is None else read_aoi(aoi)
    if not root.exists():
        raise InputError(f"{root} does not exist. Name the folder that `run -o` wrote, a file of lines or a mask.")
    pairs = (_result_pairs if is_folder_of_files(root) else _file_pairs)(root, labels, query, outline)
    check_labels([pair.truth for pair in pairs])
    return pairs


def _result_pairs(root: UPath, labels: Any, query: VectorQuery, outline: Vectors | None) -> list[Pair]:
    pairs = []
    for stem, (result, truth) in labelled_results(root, labels, query, outline).items():
        if not result.has_lines:
            raise InputError(f"{result.folder} has no lines.gpkg. Run it again with lines in --outputs.")
        pairs.append(
            Pair(stem, truth, result.lines(), result.base_region, result.masked_raster(), result.scored_area())
        )
    return pairs


def _file_pairs(path: UPath, labels: Any, query: VectorQuery, outline: Vectors | None) -> list[Pair]:
    """With no image, a mask on either side gives the grid, or else one is made up around the labels."""
    proposal = open_labels(path, EVERYTHING)
    (truth,) = pair_labels([path.stem], labels, query)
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
    return [Pair(path.stem, labelled, proposal, base.window, None, Area())]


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
