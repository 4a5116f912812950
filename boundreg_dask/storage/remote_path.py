"""What paths on S3 and on the web have in common."""

from typing import Any, Self

from upath import UPath

from boundreg_dask.storage import gdal_cache


class RemotePath(UPath):
    """A path with a filesystem of our own, which leaves the user's other uses of fsspec as they are."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return object.__new__(cls)  # UPath would choose the class that is registered for the protocol

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), str(self), dict(self.storage_options), gdal_cache.generation())

    def gdal_name(self) -> str:
        raise NotImplementedError

    def gdal_options(self) -> dict[str, Any]:
        return {}

    def version(self) -> str:
        """Text that changes when the file does."""
        raise NotImplementedError


def _unpickled(kind: type[RemotePath], text: str, options: dict[str, Any], generation: str) -> RemotePath:
    gdal_cache.follow(generation)
    return kind(text, **options)
