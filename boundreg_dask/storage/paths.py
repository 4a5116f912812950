"""Paths on a local disk or in object storage, and ways to change them that never leave half a file."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rasterio
import rasterio.env
import rasterio.session
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage import gdal_cache
from boundreg_dask.storage.guard import check_guards
from boundreg_dask.storage.remote_path import RemotePath

PathLike = str | os.PathLike[str] | UPath
DRAFT_PREFIX = ".draft-"
_WEB = ("http", "https")


def locate(path: PathLike) -> UPath:
    """An absolute path, which means the same to a worker with another current folder."""
    text = str(path)
    if "://" not in text:
        return UPath(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111  (Path's refuses ~draft.tif)
    gdal_cache.expire()
    if isinstance(path, RemotePath):
        return path
    url = urlsplit(text)
    if url.scheme not in ("s3", *_WEB):
        raise InputError(f"{text}: only local paths, s3:// and https:// can be opened. Copy it to one of those.")
    if url.scheme == "s3" and {"@", ":"} & set(url.netloc):
        raise InputError(f"{text}: give S3 credentials in the environment or in ~/.aws, not in the URL.")
    try:
        if url.scheme == "s3":
            from boundreg_dask.storage.s3 import BucketPath

            return BucketPath(text)
        from boundreg_dask.storage.web import WebPath, bare

        return WebPath(bare(text), signed=text)
    except ImportError as error:
        raise InputError(f"{text}: remote storage needs the package's `s3` extra. Install it.") from error


def is_local(path: UPath) -> bool:
    return not path.protocol


def gdal_path(path: UPath) -> str:
    """The name under which GDAL finds the file as it is now. It adds the file's credentials to `gdal_settings`."""
    if not isinstance(path, RemotePath):
        return str(path)
    gdal_cache.empty_if_expired()
    if rasterio.env.hasenv():
        rasterio.env.setenv(**path.gdal_options())
    return path.gdal_name()


def gdal_settings(**options: Any) -> rasterio.Env:
    """GDAL's settings for one task."""
    # Listing a folder of thousands of tiles at every open is slower than asking for each sidecar by name.
    options["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE"
    options["GDAL_PNG_WHOLE_IMAGE_OPTIM"] = "NO"  # that shortcut reads a truncated file without complaint
    options |= {"GDAL_HTTP_MAX_RETRY": 4, "GDAL_HTTP_RETRY_DELAY": 1, "GDAL_HTTP_TIMEOUT": 300}
    return rasterio.Env(rasterio.session.DummySession(), **options)  # or rasterio would look for credentials too


def exists(path: UPath) -> bool:
    """Unlike `path.exists`, this lets an error through, such as one for missing credentials."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def stamp(path: UPath) -> str:
    """Text that changes when the file does."""
    if isinstance(path, RemotePath):
        return f"{path.name}:{path.version()}"
    details = path.stat()
    return f"{path.name}:{details.st_size}:{details.st_mtime}"


def check_inputs_are_safe(inputs: Iterable[PathLike], replaced: Iterable[UPath]) -> None:
    """Refuse to replace an input, or a folder that holds one, however the two are spelled."""
    doomed = {_identity(path) for path in replaced if path.exists()}
    if not doomed:
        return
    for path in map(locate, inputs):
        real = path.resolve() if is_local(path) else path
        if (not is_local(real) or real.exists()) and doomed & set(map(_identity, (real, *real.parents))):
            raise InputError(f"{path} is an input, and would be replaced by a result. Write the result elsewhere.")


def _identity(path: UPath) -> object:
    if not is_local(path):
        return str(path).rstrip("/")
    details = path.stat()
    return (details.st_dev, details.st_ino) if details.st_ino else path.resolve()  # some shares number no files


def to_share(*paths: PathLike) -> list[UPath]:
    """Those of the paths that a worker may lack. A URL is the same to all, and as text has lost its signature."""
    return [path for path in map(locate, paths) if path.protocol not in _WEB]


def check_writable(path: UPath) -> None:
    if path.protocol in _WEB:
        raise InputError(f"{path} can only be read. Write to a local path, or to s3://.")


def claim(path: PathLike, overwrite: bool) -> UPath:
    """Where a file is to be written, once it is sure that it may and can be."""
    located = locate(path)
    check_writable(located)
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


@contextmanager
def drafting(path: UPath) -> Iterator[Path]:
    """A local file to write, with room for scratch files beside it. It gets its name only if all goes well."""
    if is_local(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=str(path.parent) if is_local(path) else None) as folder:
        draft = Path(folder) / path.name
        yield draft
        check_guards()
        if is_local(path):
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(str(path))
        else:
            path.fs.put_file(str(draft), path.path)


def move(source: UPath, target: UPath) -> None:
    """Rename a file or a folder on a disk. Object storage cannot."""
    check_guards()
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(str(source)).replace(str(target))


def remove(path: UPath) -> None:
    check_guards()
    with suppress(FileNotFoundError):
        if not is_local(path):
            path.fs.rm(path.path, recursive=True)
            if path.fs.find(path.path):  # s3fs passes over the keys that it may not delete
                raise PermissionError(f"{path} could not be deleted")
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


def is_path(thing: object) -> bool:
    return isinstance(thing, str | os.PathLike | UPath)
