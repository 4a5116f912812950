"""The GeoPackage of an update: the old features in their order, and then the new roads."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyogrio
import shapely
from upath import UPath

from boundreg_dask.updating.fields import ADDED, result_names, unused
from boundreg_dask.updating.new_roads import NewRoads
from boundreg_dask.updating.old_layer import OldLayer, read_table
from boundreg_dask.updating.wkb import line_wkb
from boundreg_dask.vectors.ogr_paths import to_write
from boundreg_dask.vectors.styles import style_by_status

LAYER = "roads"


def write_updated(path: Path, old: OldLayer, crs: str | None, new: Iterator[dict[str, Any]]) -> int:
    """Returns the number of features."""
    names = result_names(old.schema.names, old.name)
    key = names[old.schema.names.index(old.key)] if old.key else unused("fid", names)
    geometry = unused("geom", names)
    fields = [field.with_name(name).with_nullable(True) for field, name in zip(old.schema, names, strict=True)]
    schema = pyarrow.schema([*fields, *ADDED, (geometry, "binary")])
    warnings.filterwarnings("ignore", message="Non-conformant content .* parsed")  # times keep their own zones
    with to_write(path) as plain:
        try:
            pyogrio.write_arrow(
                pyarrow.RecordBatchReader.from_batches(schema, _rows(old, new, schema)),
                str(plain),
                layer=LAYER,
                driver="GPKG",
                geometry_name=geometry,
                geometry_type=_layer_type(old),
                crs=crs,
                dataset_options={"VERSION": "1.3"},  # older GDAL warns about any later one
                layer_options={"FID": key, "GEOMETRY_NAME": geometry},
            )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(f"{path.name} could not be written ({error})") from error
        # GDAL builds the index as it closes the file, and does not report a failure then.
        written = pyogrio.read_info(plain, layer=LAYER)
        if not written["capabilities"]["fast_spatial_filter"]:
            raise OSError(f"{path.name} could not be written whole. Is the disk full?")
        style_by_status(plain, LAYER)
    return written["features"]


def _rows(old: OldLayer, new: Iterator[dict[str, Any]], schema: pyarrow.Schema) -> Iterator[pyarrow.RecordBatch]:
    def batches(own: dict[str, Any], added: Any) -> list[pyarrow.RecordBatch]:
        columns = [own.get(field.name, pyarrow.nulls(len(added["wkb"]), field.type)) for field in old.schema]
        columns += [added[name] for name in (*ADDED.names, "wkb")]
        return pyarrow.table(columns, schema.names).cast(schema).to_batches()

    last = 0  # of the features' own numbers, which the new roads follow
    for batch in old.batches:
        own = old.fields(batch)
        last = own[old.key].to_numpy().max(initial=last) if old.key else last
        yield from batches(own, read_table(old.folder / f"moved-{batch}"))
    for added in new:
        yield from batches({old.key: last + 1 + np.arange(len(added["wkb"]))} if old.key else {}, added)
        last += len(added["wkb"])


def _new_kind(old: OldLayer) -> tuple[bool, bool, bool]:
    """Whether new roads have many parts, Z and M: only if all old lines do, so that the layer keeps its type."""
    names, heights, measures = zip(*([one for one in old.kinds if "Line" in one.name] or old.kinds), strict=True)
    return set(names) == {"MultiLineString"}, all(heights), all(measures)


def _layer_type(old: OldLayer) -> str:
    (name, has_z, has_m), *others = old.kinds
    if others:
        return "Unknown"
    return f"Measured {'3D ' * has_z}{name}" if has_m else name + " Z" * has_z


def new_rows(
    old: OldLayer, new: NewRoads, junctions: np.ndarray, files: Sequence[tuple[UPath, int]]
) -> Iterator[dict[str, Any]]:
    """`junctions` holds x, y, z and m for each node on an old line. Each file holds so many candidates' lines."""
    joined, first, kind = new.junctions[:, 0] >= 0, 0, _new_kind(old)
    nodes = np.column_stack([new.points, _heights(new, joined, junctions[:, 2])])
    nodes[joined] = np.nan_to_num(junctions[joined, :3])
    # Lines that meet beside a junction would all share the last step, if they were drawn on to it.
    drawn_on = joined & (np.bincount(new.nodes[new.roads >= 0].ravel(), minlength=len(joined)) == 1)
    for path, count in files:
        table, roads = read_table(path), dict[tuple[int, float], list[np.ndarray]]()
        points = np.column_stack([table["x"], table["y"]])
        starts = np.searchsorted(table["candidate"].to_numpy(), np.arange(count + 1))
        for own in np.flatnonzero(new.roads[first : first + count] >= 0):
            ends = new.nodes[first + own]
            line = _between(points[starts[own] : starts[own + 1]], nodes[ends], drawn_on[ends])
            roads.setdefault((new.roads[first + own], new.support[first + own]), []).append(line)
        first += count
        merged = shapely.line_merge([shapely.MultiLineString(own) for own in roads.values()])
        lines, owners = shapely.get_parts(merged, return_index=True)
        coordinates = (shapely.get_coordinates(line, include_z=True, include_m=True) for line in lines)
        yield {
            "status": np.full(len(lines), "new"),
            "support": np.array([support for _, support in roads])[owners],
            "shift": np.zeros(len(lines)),
            "wkb": pyarrow.array([line_wkb([one], *kind) for one in coordinates], "binary"),
        }


def _heights(new: NewRoads, joined: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Imagery has none, so a node gets the mean of those at which its new network joins the old."""
    kept = new.roads >= 0
    groups = np.zeros(len(joined), int)
    groups[new.nodes[kept]] = new.groups[kept, None]
    return (np.bincount(groups, np.nan_to_num(heights) * joined) / np.maximum(np.bincount(groups, joined), 1))[groups]


def _between(points: np.ndarray, nodes: np.ndarray, drawn_on: np.ndarray) -> np.ndarray:
    """A line from node to node. Each end is either drawn on to its node, or moved there."""
    points = np.vstack([nodes[:1, :2], points[int(not drawn_on[0]) : len(points) - (not drawn_on[1])], nodes[1:, :2]])
    along = np.cumsum(np.hypot(*np.diff(points, axis=0, prepend=points[:1]).T))
    return np.column_stack([points, np.interp(along, along[[0, -1]], nodes[:, 2])])
