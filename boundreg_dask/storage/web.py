"""Paths on the web. A URL's login and query are sent with each request, but are no part of its name."""

import atexit
import logging
import zlib
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin, urlsplit
from xml.etree import ElementTree

import aiohttp
import yarl
from fsspec.implementations.http import HTTPFileSystem
from upath.implementations.http import HTTPPath

from boundreg_dask.errors import InputError, keep_secret, redact
from boundreg_dask.storage import gdal_cache
from boundreg_dask.storage.remote_path import RemotePath

_SAMPLE = 2**16  # bytes


def bare(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _as_signed(url: str, signed: str) -> str:
    """A URL with the login and query of the one that the user gave, if it is on the same server."""
    parts, given = urlsplit(url), urlsplit(signed)
    if parts[:2] != urlsplit(bare(signed))[:2]:
        return url
    return parts._replace(netloc=given.netloc, query=parts.query or given.query).geturl()


class _Response(aiohttp.ClientResponse):
    def raise_for_status(self) -> None:
        """aiohttp's own error would show the whole URL."""
        if not self.ok:
            self.release()
            remedy = "Check the address and, if it is signed, that it has not expired."
            raise InputError(f"{self.url} answers {self.status} {self.reason}. {remedy}")


async def _new_session(**options: Any) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(response_class=_Response, trust_env=True, **options)  # GDAL too heeds https_proxy
    atexit.register(HTTPFileSystem.close_session, None, session)  # fsspec leaves zarr's open, and aiohttp complains
    return session


class SignedHTTP(HTTPFileSystem):
    cachable = False

    def __init__(self, signed: str, **options: Any) -> None:
        super().__init__(**options)
        self.signed = signed

    def encode_url(self, url: str) -> yarl.URL:
        plain, _, query = _as_signed(url, self.signed).partition("?")
        return yarl.URL(f"{yarl.URL(plain)}?{query}", encoded=True)  # a signature must arrive letter for letter

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        try:
            return await super()._info(url, **options)
        except FileNotFoundError as error:
            cause = error.__cause__
        # fsspec calls every failure a missing file. That suits a sidecar, which a signature may not cover.
        if url != bare(self.signed) or "answers 404" in str(cause):
            raise FileNotFoundError(url)
        if isinstance(cause, InputError):
            raise cause
        raise InputError(f"{url} cannot be reached ({cause}). Check the address and the network.")

    async def set_session(self) -> aiohttp.ClientSession:
        """fsspec keeps this instance, so that thousands of URLs share their connections."""
        return await HTTPFileSystem(asynchronous=self.asynchronous, get_client=_new_session).set_session()


class WebPath(RemotePath, HTTPPath):
    """Its option `signed` is the URL as it was given, and passes to the paths that are made from this one."""

    @classmethod
    def _fs_factory(cls, _path: str, _protocol: str, options: Any) -> SignedHTTP:
        return SignedHTTP(options["signed"])

    def version(self) -> str:
        details = self.fs.info(self.path)
        if "ETag" in details:
            return f"{details['size']}:{details['ETag']}"
        # A date is only good to a second, and the query may be what chooses the file.
        middle = (details["size"] or 0) // 2
        sample = self.fs.cat_file(self.path, middle, middle + _SAMPLE)
        return f"{details['size']}:{details.get('Last-Modified')}:{zlib.crc32(sample)}"

    def gdal_name(self) -> str:
        url = _as_signed(str(self), self.storage_options["signed"])
        _, slash, tail = urlsplit(url).query.rpartition("/")
        if slash and len(tail) > 3:
            keep_secret(tail)  # GDAL's messages take it for the file's name
        if self.suffix.lower() == ".vrt" and "?" in url:
            return _vrt_text(url, gdal_cache.generation())
        return f"/vsicurl/{url}"


@lru_cache(maxsize=16)
def _vrt_text(url: str, _generation: str) -> str:
    """A VRT's text, with its sources as whole URLs. GDAL would put a relative one after the query."""
    root = ElementTree.fromstring(WebPath(bare(url), signed=url).read_bytes())
    for element in root.iter():
        text = (element.text or "").strip()
        flag = next((name for name in element.attrib if name.lower() == "relativetovrt"), None)
        if flag and element.get(flag) == "1" and "://" not in text and not text.startswith("/"):
            source = _as_signed(urljoin(bare(url), f"./{text}"), url)  # the dot keeps it on this server
            element.text = WebPath(bare(source), signed=source).gdal_name()
            element.set(flag, "0")
    return ElementTree.tostring(root, "unicode")


def _redacted(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


for _name in ("rasterio._env", "rasterio._err", "rasterio._base", "rasterio._io"):  # they pass on GDAL's messages
    logging.getLogger(_name).addFilter(_redacted)
