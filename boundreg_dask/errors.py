"""The one error that users are meant to see, its wording in Python, and the scrubbing of secrets from text."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

_URL_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:@]*:(?!\d+/)[^\s@]*)@")  # a secret key may hold a slash
_URL_QUERY = re.compile(r"(://[^\s?'\"]*)\?[^\s'\"]*")
_NAME_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*")  # GDAL names a file without its folder
_secrets: set[str] = set()

_FLAG = (
    r"(?<![^\s`(])(?:--set (?P<setting>\w+)|--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)"
    r"(?: (?P<number>\d+(?:[.,]\d+)*\b)|(?:(?<=--metric)|(?<=--preset)|(?<=--alpha)) (?P<choice>(?!is )\w+))?)"
)
_FILE_NAME = r"/[^/.,;:]*\.\w"
_PHRASES = {
    "--task boundaries": "BoundaryDetector",
    "--layer multipolygons": 'layer="multipolygons"',
    "--scheduler": "a dask Client",
    "train --from": "fit(start=...)",
    "--no-tiles": "tiles=False",
    "--overwrite": "overwrite=True",
    "--mosaic": "mosaic=True",
}
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def keep_secret(text: str) -> None:
    """Have `redact` cut this text too, which no pattern would know for a secret."""
    _secrets.add(text)


def redact(text: object) -> str:
    """The text without the logins and signed queries of any URLs in it."""
    scrubbed = _NAME_QUERY.sub("", _URL_QUERY.sub(r"\1", _URL_LOGIN.sub("", str(text))))
    for secret in list(_secrets):
        scrubbed = scrubbed.replace(secret, "")
    return scrubbed


class InputError(ValueError):
    """Something that the user can put right. The message names the file, the cause and the remedy.

    Examples
    --------
    >>> boundreg_dask.open_image("ortho.tif", res=-1)
    Traceback (most recent call last):
    boundreg_dask.errors.InputError: `res` is -1: give the pixel size in metres, above 0.
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


def with_keywords(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a public call. Messages are written with the command's flags, and leave here with Python's keywords.

    Only here is it known which text is the caller's own, and so must stay as it is.
    """

    @wraps(call)
    def worded(*positional: Arguments.args, **named: Arguments.kwargs) -> Result:
        try:
            return call(*positional, **named)
        except InputError as error:
            error.args = (_in_keywords(str(error), set(_own_texts([positional, named]))),)
            raise

    return worded


def _own_texts(value: Any) -> Iterator[str]:
    """The texts in some arguments that could be taken for flags, and the names along such paths."""
    if isinstance(value, str | os.PathLike):
        yield from (text for text in (str(value), *Path(str(value)).absolute().parts) if "--" in text)
    elif isinstance(value, list | tuple | Mapping):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _own_texts(member)
    elif hasattr(value, "get_params"):
        yield from _own_texts(vars(value))


def _in_keywords(message: str, own: set[str]) -> str:
    def reworded(match: re.Match[str]) -> str:
        if match["kept"]:
            return match[0]
        if match["phrase"] or match["setting"]:
            return match["setting"] or _PHRASES[match[0]]
        name, number = match["name"].replace("-", "_"), match["number"]
        if number:
            return f"{name}=[{number}]" if name in ("bidx", "radii") else f"{name}={number}"
        return f'{name}="{match["choice"]}"' if match["choice"] else f"`{name}`"

    kept = "|".join([*map(re.escape, sorted(own, key=len, reverse=True)), _FILE_NAME])
    return re.sub(rf"(?P<kept>{kept})|(?P<phrase>{'|'.join(_PHRASES)})(?![\w-])|{_FLAG}", reworded, message)
