"""What the pages share: templates that escape all text, and pictures and data that live inside the page."""

import base64
import io
import json
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image
from upath import UPath

from boundreg_dask.storage.paths import write_whole
from boundreg_dask.version import __version__

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("boundreg_dask.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_OPENING, _CLOSING = '<script type="application/json" id="{}">', "</script>"


@cache
def _asset(name: str) -> Markup:
    return Markup(files("boundreg_dask.report").joinpath("templates", name).read_text("utf-8"))


def as_json(value: Any) -> str:
    """With no character that could end a script."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def _data_block(name: str, value: Any) -> Markup:
    return Markup(_OPENING.format(name) + as_json(value) + _CLOSING)


_PAGES.globals |= {"asset": _asset, "data_block": _data_block, "version": __version__}


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(values)


def page_bytes(template: str, **values: Any) -> bytes:
    return render(template, **values).encode(errors="replace")


def write_page(path: UPath, template: str, **values: Any) -> None:
    write_whole(path, page_bytes(template, **values))


def _span(page: bytes, name: str) -> tuple[int, int]:
    opening = _OPENING.format(name).encode()
    start = page.index(opening) + len(opening)
    return start, page.index(_CLOSING.encode(), start)


def data_in(page: bytes, name: str) -> Any:
    """A template's `data_block`, or None if the page has none."""
    with suppress(ValueError):
        return json.loads(page[slice(*_span(page, name))])
    return None


def with_data(page: bytes, name: str, value: Any) -> bytes:
    start, stop = _span(page, name)
    return page[:start] + as_json(value).encode() + page[stop:]


def as_image(pixels: np.ndarray) -> Image.Image:
    """From (row, column) or (band, row, column) bytes."""
    if pixels.ndim == 2:
        return Image.fromarray(pixels)
    return Image.merge("RGBA"[: len(pixels)], [Image.fromarray(band) for band in pixels])


def picture_url(image: Image.Image) -> str:
    image.save(encoded := io.BytesIO(), "jpeg", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def sentence(note: str) -> str:
    return note[0].upper() + note[1:] + "."
