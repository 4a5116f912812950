"""An S3 or web server on loopback. It has a process of its own, since GDAL holds the GIL while it opens a file.

As a script: KIND FOLDER. It prints its address.
"""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request, Response

SECRET = "a-secret-that-must-not-leak"


@contextmanager
def serving(kind, folder):
    command = [sys.executable, "-P", __file__, kind, folder]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()


def web(folder):
    """It serves requests whose query ends with the secret, and under /plain it gives no ETag."""

    @Request.application
    def application(request):
        if not request.query_string.endswith(SECRET.encode()) or b"expired" in request.query_string:
            return Response(status=403)
        name = request.path.removeprefix("/plain")
        return send_from_directory(folder, name[1:], request.environ, etag=name == request.path)

    return application


def s3(folder):
    """moto, also under /gateway. Each request's path, key and payer go to the file `requests`."""
    from moto.server import DomainDispatcherApplication, create_backend_app

    moto = DomainDispatcherApplication(create_backend_app)

    def application(environ, respond):
        key = environ.get("HTTP_AUTHORIZATION", "").partition("Credential=")[2].partition("/")[0]
        with (folder / "requests").open("a") as file:
            print(environ["PATH_INFO"], key or "unsigned", environ.get("HTTP_X_AMZ_REQUEST_PAYER"), file=file)
        for name in ("PATH_INFO", "RAW_URI", "REQUEST_URI"):
            environ[name] = environ[name].removeprefix("/gateway")
        return moto(environ, respond)

    return application


if __name__ == "__main__":
    server = make_server("127.0.0.1", 0, {"web": web, "s3": s3}[sys.argv[1]](Path(sys.argv[2])), threaded=True)
    print(f"http://127.0.0.1:{server.port}", flush=True)
    server.serve_forever()
