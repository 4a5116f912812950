"""The result of `update` on the map, coloured by status, with the doubtful features first."""

from contextlib import ExitStack

import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.report.map.ground import Ground
from boundreg_dask.report.map.layers import GeoPackageLayer, Layer, geopackage_layers
from boundreg_dask.report.map.page import MapPage, Shown, map_page
from boundreg_dask.report.map.places import feature_places
from boundreg_dask.report.map.selection import LOW_SUPPORT, select
from boundreg_dask.results.results import find_results
from boundreg_dask.storage.paths import write_whole
from boundreg_dask.vectors.styles import STATUSES


def update_report_path(updated: UPath) -> UPath:
    return updated.with_name(f"{updated.stem}.report.html")


def write_update_report(out: UPath, updated: UPath) -> UPath:
    """Write the page beside the GeoPackage that `update` made from the results in `out`."""
    ground, path = Ground(find_results(out)), update_report_path(updated)
    with ExitStack() as stack:
        page = update_page(updated, ground, updated_layer(updated, ground, stack))
    write_whole(path, ground.with_crops(page))
    return path


def updated_layer(updated: UPath, ground: Ground, stack: ExitStack) -> GeoPackageLayer:
    import pyogrio  # it imports pandas, which is slow

    if not updated.is_file():
        raise InputError(f"{updated} does not exist. Name the GeoPackage that `update` wrote.")
    local, names = geopackage_layers(updated, stack)
    if "roads" not in names or not {"status", "support"} <= set(pyogrio.read_info(local, layer="roads")["fields"]):
        raise InputError(f"{updated} has no layer roads with a status and support. Name the file that `update` wrote.")
    return GeoPackageLayer(ground.grid, local, "roads", reprojected=True)


def update_page(updated: UPath, ground: Ground, layer: Layer) -> MapPage:
    selection = select("roads", layer)
    assert selection is not None
    totals, (first, *others) = selection.totals, ground.results
    tables = {
        "Result": {"features": f"{totals['count']:,}"}
        | {one.label: f"{totals[one.label]:,.0f}" for one in STATUSES}
        | {"doubtful": f"{totals['doubtful']:,.0f}: unconfirmed, or new with support under {LOW_SUPPORT}"},
        "Evidence": {
            "image": first.record["image"]["name"] + f" and {len(others):,} more" * bool(others),
            "CRS of the map": ground.grid.describe_crs() or "none",
        },
        "Model": {key: first.record["model"][key] for key in ("digest", "origin", "terms")},
    }
    seen = shapely.union_all([shapely.box(*sheet) for sheet in ground.backdrop.sheets])
    places = list(feature_places("roads", selection.doubtful, layer, seen))
    notes = []
    if totals["doubtful"] > len(places):
        notes.append(f"The {len(places):,} of least support are listed. For the rest, sort {updated.name} by support.")
    backdrop, shown = ground.backdrop._replace(unsure=()), {"roads": Shown(layer, selection, STATUSES)}
    return map_page(ground.grid, backdrop, shown, places, title=updated.name, notes=notes, tables=tables, summary=None)
