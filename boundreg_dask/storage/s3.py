"""Paths on S3. Each process finds its own AWS settings once, for s3fs, and hands the same to GDAL."""

import glob
import os
import re
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import urlsplit

from botocore.exceptions import NoCredentialsError
from fsspec.asyn import sync
from s3fs import S3FileSystem
from upath.implementations.cloud import S3Path

from boundreg_dask.storage.remote_path import RemotePath

_AMAZON = re.compile(r"s3(\.[a-z0-9-]+)?\.amazonaws\.com")


class LiteralS3(S3FileSystem):
    """fsspec would read [, * and ? in a key as a pattern, and so delete or copy other keys."""

    async def _expand_path(self, path: str | list[str], recursive: bool = False, *_: Any, **__: Any) -> list[str]:
        keys = {self._strip_protocol(one) for one in ([path] if isinstance(path, str) else path)}
        if recursive:
            keys |= {key for folder in keys.copy() for key in await self._find(folder)}
        return sorted(keys)


class BucketPath(RemotePath, S3Path):
    @classmethod
    def _fs_factory(cls, *_: Any) -> LiteralS3:
        # Other processes write to the same folders, so a cached listing would soon be wrong.
        return LiteralS3(use_listings_cache=False, **_settings_of_gdal())

    def glob(self, pattern: Any, **_: Any) -> Iterator[Self]:
        """Only `pattern` is a pattern, and not this folder's own name."""
        for key in self.fs.glob(f"{glob.escape(self.path.rstrip('/'))}/{pattern}"):
            yield self.with_segments(f"s3://{key}")

    def version(self) -> str:
        details = self.fs.info(self.path)
        return f"{details.get('size')}:{details.get('ETag')}"

    def gdal_name(self) -> str:
        # GDAL's endpoint is only a host, so any path after that goes before the bucket.
        return f"/vsis3{urlsplit(self.fs.s3.meta.endpoint_url).path.rstrip('/')}/{self.path}"

    def gdal_options(self) -> dict[str, Any]:
        client = self.fs.s3.meta
        options: dict[str, Any] = {"AWS_NO_SIGN_REQUEST": self.fs.anon}
        if not self.fs.anon:
            options |= sync(self.fs.loop, _credentials, self.fs)
        if self.fs.requester_pays:
            options["AWS_REQUEST_PAYER"] = "requester"
        if client.region_name not in (None, "aws-global"):
            options |= {"AWS_REGION": client.region_name, "AWS_DEFAULT_REGION": client.region_name}
        endpoint = urlsplit(client.endpoint_url)
        if not _AMAZON.fullmatch(endpoint.netloc):  # at Amazon, GDAL finds a bucket's region by itself
            options["AWS_S3_ENDPOINT"], options["AWS_HTTPS"] = endpoint.netloc, endpoint.scheme == "https"
            options["AWS_VIRTUAL_HOSTING"] = (client.config.s3 or {}).get("addressing_style") == "virtual"
        return options


async def _credentials(files: S3FileSystem) -> dict[str, str]:
    """As they are now: botocore renews those that expire."""
    if files.key:  # from fsspec's own configuration
        key, secret, token = files.key, files.secret, files.token
    elif found := await files.session.get_credentials():
        key, secret, token, *_ = await found.get_frozen_credentials()
    else:
        raise NoCredentialsError
    return {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": token or ""}


def _settings_of_gdal() -> dict[str, Any]:
    """The variables that GDAL's users set and botocore does not know, as s3fs takes them."""
    settings: dict[str, Any] = {}
    if _is_on("AWS_NO_SIGN_REQUEST", "NO"):
        settings["anon"] = True
    if os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester":
        settings |= {"requester_pays": True, "s3_additional_kwargs": {"RequestPayer": "requester"}}
    host = os.environ.get("AWS_S3_ENDPOINT")
    if host and not {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"} & set(os.environ):
        scheme = "https" if _is_on("AWS_HTTPS", "YES") else "http"
        settings["endpoint_url"] = host if "://" in host else f"{scheme}://{host}"
    return settings


def _is_on(variable: str, default: str) -> bool:
    return (os.environ.get(variable) or default).upper() not in ("NO", "FALSE", "OFF", "0")
