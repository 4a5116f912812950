"""The one error that users are meant to see, how errors and notes read in Python, and the scrubbing of secrets."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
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
_ENDS_IN_FILE_NAME = re.compile(r"\.[a-z]\w*( and \d+ more)?$", re.IGNORECASE)
_PHRASES = {
    "--task boundaries": "BoundaryDetector",
    "--layer multipolygons": 'layer="multipolygons"',
    "--scheduler": "a dask Client",
    "train --from": "fit(start=...)",
    "--no-tiles": "tiles=False",
    "--overwrite": "overwrite=True",
    "--mosaic": "mosaic=True",
}
_callers_texts: ContextVar[frozenset[str]] = ContextVar("texts", default=frozenset())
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
        return call_with_keywords([positional, named], call, *positional, **named)

    return worded


def call_with_keywords(own: object, call: Callable[..., Result], /, *positional: Any, **named: Any) -> Result:
    """The same for a task of a lazy result, which runs after its public call. `own` holds the caller's texts."""
    reset = _callers_texts.set(_callers_texts.get().union(_own_texts(own)))
    try:
        return call(*positional, **named)
    except InputError as error:
        error.args = (_in_keywords(str(error), _callers_texts.get()),)
        raise
    finally:
        _callers_texts.reset(reset)


def _worded_record(*positional: Any, **named: Any) -> logging.LogRecord:
    """Our notes name keywords, in whichever thread or worker they arise. The command shows `with_flags` instead."""
    record = _plain_record(*positional, **named)
    if str(record.name).partition(".")[0] == __package__ and "--" in (message := record.getMessage()):
        files = filter(_ENDS_IN_FILE_NAME.search, map(str, record.args or ()))
        record.with_flags = message
        record.msg, record.args = _in_keywords(message, _callers_texts.get().union(files)), ()
    return record


# A filter on the package's logger would not see the records of its modules' loggers.
_plain_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_worded_record)
# rasterio says this at each opening of a PNG or JPEG. A mask needs no position, and a scene gets a note of ours.
warnings.filterwarnings("ignore", ".*(no geotransform|equal to Affine.identity)", module=r"boundreg_dask\.|rasterio$")


def _own_texts(value: Any) -> Iterator[str]:
    """The texts in some arguments that could be taken for flags, and the names along such paths."""
    if isinstance(value, str | os.PathLike):
        yield from (text for text in (str(value), *Path(str(value)).absolute().parts) if "--" in text)
    elif isinstance(value, list | tuple | Mapping):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _own_texts(member)
    elif hasattr(value, "get_params"):
        yield from _own_texts(vars(value))


def _in_keywords(message: str, own: frozenset[str]) -> str:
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
