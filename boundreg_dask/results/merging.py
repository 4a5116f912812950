"""GeoPackages from the GeoParquet parts of a run with `--blocks`."""

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.network.network_exports import remove_journals
from boundreg_dask.results.output_folder import PARTS
from boundreg_dask.results.records import is_only_result
from boundreg_dask.results.results import find_results
from boundreg_dask.storage.paths import claim
from boundreg_dask.vectors.geopackage import write_geopackage
from boundreg_dask.vectors.geoparquet import read_parts


def merge_parts(root: UPath, overwrite: bool) -> list[UPath]:
    """Write each GeoPackage beside its parts, a few parts at a time. Returns the files."""
    wanted = [
        (result, claim(result.folder / name, overwrite), folders)
        for result in find_results(root)
        for name, folders in PARTS.items()
        if folders[0] in result.files
    ]
    if not wanted:
        raise InputError(f"{root} holds no GeoParquet parts. Only a run with --blocks writes them.")
    for result, path, folders in wanted:
        if lost := [name for name in folders if name not in result.files]:
            raise InputError(f"{result.folder / lost[0]} is missing. `trace` makes the network again from the scores.")
        if path.exists() and not is_only_result(path):
            raise InputError(f"{path} is not a result of boundreg-dask, or has been added to. Move it.")
    for result, path, folders in wanted:
        layers = [result.folder / name for name in folders]
        batches = ({layer.stem: table} for layer in layers for table in read_parts(layer))
        write_geopackage(path, batches, result.grid.crs, result.record)
        remove_journals(path)
    return [path for _, path, _ in wanted]
