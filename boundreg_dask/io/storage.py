"""Paths on a local disk or in object storage, and ways to change them that never leave half a file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rasterio
from upath import UPath

from boundreg_dask.errors import InputError

PathLike = str | os.PathLike[str] | UPath
DRAFT_PREFIX = ".draft-"
_GDAL_PREFIXES = {"s3": "/vsis3/", "http": "/vsicurl/http://", "https": "/vsicurl/https://"}


def locate(path: PathLike) -> UPath:
    """An absolute path, which means the same to a worker with another current folder."""
    text = str(path)
    if "://" not in text:
        return UPath(Path(text).expanduser().absolute())
    if urlsplit(text).scheme not in _GDAL_PREFIXES:
        raise InputError(f"{text}: only local paths, s3:// and https:// can be opened. Copy it to one of those.")
    if text.startswith("s3://") and "@" in urlsplit(text).netloc:
        raise InputError(f"{text}: give S3 credentials in the environment or in ~/.aws, not in the URL.")
    try:
        # Other processes write to the same folders, so a cached listing would soon be wrong.
        located = UPath(text, use_listings_cache=False)
        located.fs  # noqa: B018
    except ImportError as error:
        raise InputError(f"{text}: remote storage needs the package's `s3` extra. Install it.") from error
    return located


def is_local(path: UPath) -> bool:
    return not path.protocol


def gdal_path(path: UPath) -> str:
    return str(path) if is_local(path) else _GDAL_PREFIXES[path.protocol] + str(path).split("://", 1)[1]


def gdal_settings(**options: Any) -> rasterio.Env:
    """GDAL's settings for one task. It is told the S3 endpoint that fsspec takes from the environment."""
    # Listing a folder of thousands of tiles at every open is slower than asking for each sidecar by name.
    options["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE"
    options["GDAL_PNG_WHOLE_IMAGE_OPTIM"] = "NO"  # that shortcut reads a truncated file without complaint
    options |= {"GDAL_HTTP_MAX_RETRY": 4, "GDAL_HTTP_RETRY_DELAY": 1, "GDAL_HTTP_TIMEOUT": 300}
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        url = urlsplit(endpoint)
        options |= {"AWS_S3_ENDPOINT": url.netloc, "AWS_HTTPS": url.scheme == "https", "AWS_VIRTUAL_HOSTING": False}
    return rasterio.Env(**options)


def exists(path: UPath) -> bool:
    """Unlike `path.exists`, this lets an error through, such as one for missing credentials."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def stamp(path: UPath) -> str:
    """Text that changes when the file does."""
    details = path.fs.info(path.path if is_local(path) else str(path))
    return f"{path.name}:{details.get('size')}:{details.get('ETag') or details.get('mtime')}"


def claim(path: PathLike, overwrite: bool) -> UPath:
    """Where a file is to be written, once it is sure that it may and can be."""
    located = locate(path)
    if located.is_dir() and located.suffix != ".zarr":
        raise InputError(f"{located} is a folder. Name a file to write.")
    if located.exists() and not overwrite:
        raise InputError(f"{located} exists. Add --overwrite to replace it.")
    if is_local(located):
        try:
            located.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=str(located.parent)).close()
        except OSError as error:
            raise InputError(f"{located} cannot be written ({error.strerror}). Choose another folder.") from None
    return located


def write_whole(path: UPath, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def _deliver(draft: Path, path: UPath) -> None:
    if is_local(path):
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(str(path))
    else:
        path.fs.put_file(str(draft), path.path)


@contextmanager
def drafting(path: UPath) -> Iterator[Path]:
    """A local file to write, with room for scratch files beside it. It gets its name only if all goes well."""
    if is_local(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=str(path.parent) if is_local(path) else None) as folder:
        draft = Path(folder) / path.name
        yield draft
        _deliver(draft, path)


def move(source: UPath, target: UPath) -> None:
    """Move a file or a folder. If this is cut short, it can be called again."""
    if is_local(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(str(source)).replace(str(target))
        return
    # Object storage cannot rename. A store opens only once its own zarr.json is there, so that goes last.
    names = [name.removeprefix(source.path) for name in source.fs.find(source.path)]
    for batch in ([name for name in names if name != "/zarr.json"], [name for name in names if name == "/zarr.json"]):
        if batch:
            source.fs.copy([source.path + name for name in batch], [target.path + name for name in batch])
    remove(source)


def remove(path: UPath) -> None:
    with suppress(FileNotFoundError):
        if not is_local(path):
            path.fs.rm(path.path, recursive=True)
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(str(path))
        else:
            path.unlink()


def require_space(path: UPath, needed: float, remedy: str) -> None:
    if not is_local(path):
        return
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    free = shutil.disk_usage(str(existing)).free
    if free < needed:
        raise InputError(
            f"{path}: this needs about {needed / 1e9:.3g} GB of disk, and {free / 1e9:.3g} GB is free. {remedy}"
        )
