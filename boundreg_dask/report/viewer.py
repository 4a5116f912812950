"""The review map's server, which only this machine can reach."""

from __future__ import annotations

import logging
import os
import re
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any, Self
from urllib.parse import unquote

from boundreg_dask.errors import InputError, redact, with_keywords
from boundreg_dask.imagery.source import ReadOptions
from boundreg_dask.report.site import Site
from boundreg_dask.storage.paths import PathLike, locate

log = logging.getLogger(__name__)
# Another site could point its own name at 127.0.0.1, and so read the map. A tunnel may change the port.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",  # the same port may show other results tomorrow
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Server(ThreadingTCPServer):
    allow_reuse_address = os.name == "posix"  # on Windows, it would share a port that is in use
    daemon_threads, request_queue_size = True, 64
    site: Site


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        status, kind, body = self._answer()
        with suppress(ConnectionError):  # the map has moved on
            self.send_response(status)
            for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def _answer(self) -> tuple[HTTPStatus, str, bytes]:
        text = "text/plain; charset=utf-8"
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, text, b"Open the map as 127.0.0.1 or localhost."
        try:
            answer = self.server.site.answer(unquote(self.path.partition("?")[0][1:], errors="surrogateescape"))
        except Exception as error:  # its text may hold a signed URL, which Python would print
            log.warning("%s", message := redact(error) or type(error).__name__)
            return HTTPStatus.INTERNAL_SERVER_ERROR, text, message.encode(errors="replace")
        if answer is None:
            return HTTPStatus.NOT_FOUND, text, b"There is no such page."
        return HTTPStatus.OK if answer.body else HTTPStatus.NO_CONTENT, *answer

    def log_message(self, *_: Any) -> None:
        """A line for each tile would bury the address."""


class Viewer:
    """A map that is being served at `url`, until `close` or the end of its `with` block."""

    def __init__(self, url: str, stack: ExitStack) -> None:
        self.url, self._stack = url, stack

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"

    def _repr_html_(self) -> str:
        frame = f'<iframe src="{self.url}" title="The map" allow="clipboard-write" width="100%" height="640"></iframe>'
        return f'<a href="{self.url}" target="_blank">{self.url}</a>{frame}'


@with_keywords
def view(out: PathLike, *, update: PathLike | None = None, image: Any = None, port: int = 0, **reading: Any) -> Viewer:
    """Serve the review map to this machine's browser, as `boundreg-dask view` does, and return at once.

    The imagery and the score are read as they are looked at, at full resolution.

    Parameters
    ----------
    out : path
        The folder that `run` wrote.
    update : path, optional
        A GeoPackage that `update` made from these results, to show in their place.
    image : path, array or list, optional
        The imagery, if it has moved, was an array, or needs a signed URL.
    port : int
        By default, any that is free.
    **reading
        `bidx`, `nodata` and `alpha`, as for `open_image`. By default the imagery is read as the run read it.

    Returns
    -------
    Viewer
        It has the map's `url`, and `close()`. A notebook on this machine shows the map.

    Examples
    --------
    >>> (folder,) = boundreg_dask.load("roads").run("ortho.tif", "to-review")
    >>> with boundreg_dask.view(folder) as viewer:
    ...     viewer.url
    'http://127.0.0.1:.../'
    """
    return serve(out, update, image, port, ReadOptions(**reading))


def serve(out: PathLike, update: PathLike | None, image: Any, port: int, reading: ReadOptions) -> Viewer:
    with ExitStack() as stack:
        site = Site(locate(out), None if update is None else locate(update), image, reading, stack)
        try:
            server = stack.enter_context(_Server(("127.0.0.1", port), _Handler))
        except (OSError, OverflowError) as error:
            raise InputError(f"--port {port} cannot be used ({error}). Choose another, or leave it out.") from None
        if note := site.first.ground.why_no_image:
            log.warning("%s", note)
        server.site = site
        Thread(target=server.serve_forever, args=[0.1], name="boundreg-view", daemon=True).start()
        stack.callback(server.shutdown)
        return Viewer(f"http://127.0.0.1:{server.server_address[1]}/", stack.pop_all())
