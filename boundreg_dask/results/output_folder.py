"""The folder that a run writes to: results are built out of sight, can be resumed, and get their names last."""

import json
import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.parallel.copying import copy_ahead, copy_rest, remove_keys, run_leased
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.results.records import is_only_result, is_result
from boundreg_dask.storage.locks import Lease, empty, locked
from boundreg_dask.storage.paths import DRAFT_PREFIX, check_writable, is_local, move, remove, write_whole

log = logging.getLogger(__name__)
UNFINISHED = ".unfinished"
RASTERS = ("score", "ridges", "radius", "mask")
_RASTER_FILES = [name + suffix for suffix in (".blocks", ".tif", ".vrt") for name in RASTERS]
PARTS = {  # with --blocks
    "lines.gpkg": ("lines.parquet", "nodes.parquet", "gaps.parquet"),
    "regions.gpkg": ("regions.parquet",),
}
_FOLDERS = (".zarr", ".blocks", ".parquet")
RESULTS = ("scores.zarr", *_RASTER_FILES, *chain(*PARTS.values()), "lines.gpkg", "regions.gpkg", "report.html")
_SIDECARS = (".aux.xml", ".ovr", ".msk", "-wal", "-shm", "-journal")


class Order(NamedTuple):
    """One scene's results: where they go, their file names, and text that changes with its image."""

    destination: UPath
    names: Sequence[str]
    image: str

    def in_the_way(self) -> list[UPath]:
        """Earlier results, and whatever else has a name that this order needs."""
        found = present(self.destination, RESULTS)
        return [path for path in found if path.name in self.names or is_only_result(path)]


def _check_replaceable(paths: Sequence[UPath]) -> None:
    for path in paths:
        if not is_only_result(path):
            raise InputError(
                f"{path} exists, and is not a result of boundreg-dask or has been added to, so even --overwrite "
                "leaves it alone. Move it, or choose another folder."
            )


@dataclass(frozen=True)
class Workspace:
    """Where one scene's results are built. Its marks say how far that has come.

    "built": the results are staged. "replacing": what is in their way has been found to be ours. "cleared": it is gone.
    """

    folder: UPath
    order: Order
    lease: Lease | None = None

    @property
    def staged(self) -> UPath:
        return self.folder / "results"

    @property
    def begun(self) -> bool:
        names = (*_listing(self.folder), *_listing(self.folder / "tiles"))
        return any(name.endswith((".mark", ".npz")) for name in names)

    def reached(self, step: str) -> bool:
        return (self.folder / f"{step}.mark").exists()

    def mark(self, step: str, content: bytes = b"") -> None:
        write_whole(self.folder / f"{step}.mark", content)

    def mark_built(self) -> None:
        staged = [path.name for path in present(self.staged, self.order.names)]
        # An image that is all masked has no blocks.
        if lost := [name for name in self.order.names if name not in staged and not name.endswith(".blocks")]:
            raise InputError(f"{self.staged / lost[0]} was deleted during the run. Run the same command again.")
        self.mark("built", json.dumps(staged).encode())

    def is_built(self) -> bool:
        """If a result has been deleted since, the marks that vouch for it are taken back."""
        if not self.reached("built"):
            return False
        found = _listing(self.staged) | (_listing(self.order.destination) if self.reached("cleared") else set())
        if found.issuperset(json.loads((self.folder / "built.mark").read_bytes())):
            return True
        for step in ("cleared", "built"):
            remove(self.folder / f"{step}.mark")
        return False

    def clear_drafts(self) -> None:
        """A killed writer leaves large scratch files."""
        if is_local(self.folder):
            for draft in [
                draft for depth in ("", "*/", "*/*/") for draft in self.staged.glob(f"{depth}{DRAFT_PREFIX}*")
            ]:
                remove(draft)

    def check_way(self) -> list[UPath]:
        """What publishing replaces, once it is sure that none of it is the user's."""
        earlier = self.order.in_the_way()
        # A folder that we were cut short in deleting or copying has no record to know it by.
        unsure = _FOLDERS if self.reached("replacing") else ()
        _check_replaceable([path for path in earlier if path.suffix not in unsure])
        return earlier

    def ready(self) -> list[UPath]:
        """The staged results, each before any that points to it."""
        return present(self.staged, [name for name in RESULTS if name in self.order.names])

    def make_way(self) -> None:
        """Take away any earlier results."""
        if self.lease:
            self.lease.confirm()
        destination = self.order.destination
        if self.reached("cleared"):
            _check_replaceable(present(destination, [one.name for one in self.ready() if one.suffix not in _FOLDERS]))
            return
        earlier = self.check_way()
        self.mark("replacing")
        sidecars = present(destination, [path.name + suffix for path in earlier for suffix in _SIDECARS])
        for old in sidecars + earlier:
            if is_local(old):  # a rename, so that nothing half-deleted keeps a result's name
                move(old, self.folder / "replaced" / uuid.uuid4().hex)
            else:
                remove_keys(old)
        self.mark("cleared")

    def deliver(self) -> None:
        """Replace any earlier results with the staged ones. If this is cut short, it can be called again."""
        self.make_way()
        for path in self.ready():
            (move if is_local(path) else copy_rest)(path, self.order.destination / path.name)

    def tidy(self) -> None:
        for part in self.folder.iterdir():
            if part.suffix != ".mark":
                remove(part)


def publish_all(spaces: Sequence[Workspace], workers: Workers) -> None:
    """Publish, leaving to the workers all that grows with the scenes.

    Each step has a graph of its own: if a worker is lost, dask may run again what other tasks depend on.
    """
    if lease := spaces[0].lease:
        run_leased([space.make_way for space in spaces], lease, workers)
        pairs = [(path, space.order.destination / path.name) for space in spaces for path in space.ready()]
        copy_ahead([pair for pair in pairs if pair[0].suffix in _FOLDERS], lease, workers)
        run_leased([space.deliver for space in spaces], lease, workers)
    else:  # only renames, and only this process holds the lock
        for space in spaces:
            space.deliver()
    run_leased([space.tidy for space in spaces], lease, workers)


def _listing(folder: UPath) -> set[str]:
    return {path.name for path in folder.iterdir()} if folder.is_dir() else set()


def present(folder: UPath, names: Sequence[str]) -> list[UPath]:
    found = _listing(folder)
    return [folder / name for name in names if name in found]


@contextmanager
def output_folder(
    root: UPath, orders: Sequence[Order], job: dict[str, str], overwrite: bool
) -> Iterator[list[Workspace]]:
    """A workspace for each order. `job` holds all else that the results depend on, by what users call it."""
    check_writable(root)
    for folder in (root, *(order.destination for order in orders)):
        if folder.is_file():
            raise InputError(f"{folder} is a file. Name a folder for the results.")
    if orders[0].destination != root and any(map(is_result, present(root, RESULTS))):
        raise InputError(f"{root} holds the results of a single image. Choose another folder for those of several.")
    unfinished = root / UNFINISHED
    record = unfinished / "job.json"
    with locked(unfinished, root) as lease:
        try:
            spaces = _start(root, record, orders, job, overwrite, lease)
            try:
                yield spaces
            except InputError:
                # A job that got nowhere must not stand in the way of its corrected successor.
                if not any(space.begun for space in spaces):
                    remove(record)
                raise
            remove(record)
        finally:
            if not record.exists():
                empty(unfinished)


def _start(
    root: UPath, record: UPath, orders: Sequence[Order], job: dict[str, str], overwrite: bool, lease: Lease | None
) -> list[Workspace]:
    """Each scene is built under a random name, safe from the stragglers of a killed job.

    An image that has changed, as when a broken file was copied again, starts afresh while the others go on.
    """
    earlier: dict[str, Any] = json.loads(record.read_text()) if record.exists() else {"scenes": {}} | job
    changed = [what for what in job if earlier.get(what) != job[what]]
    scenes, spaces, reworked = {}, [], False
    for order in orders:
        place = "" if order.destination == root else order.destination.name
        image, name = earlier["scenes"].get(place, (None, None))
        if changed or image != order.image:
            if name and image != order.image and Workspace(record.parent / name, order).begun:
                reworked = True
            name = uuid.uuid4().hex[:12]
        scenes[place] = order.image, name
        spaces.append(Workspace(record.parent / name, order, lease))
    changed += ["image or area"] * reworked
    if changed and not overwrite:
        raise InputError(
            f"{root} holds an unfinished run that differs in its {' and '.join(changed)}. Repeat the "
            "first command to finish it, or add --overwrite to discard it."
        )
    for space in spaces:
        if not space.reached("replacing") and (existing := space.check_way()) and not overwrite:
            raise InputError(f"{existing[0]} exists. Add --overwrite to replace the results in its folder.")
    if any(space.begun for space in spaces):
        log.warning("Going on with the unfinished run in %s.", root)
    write_whole(record, json.dumps(job | {"scenes": scenes}).encode())
    empty(record.parent, record.name, *(space.folder.name for space in spaces))
    return spaces
