"""What the pages share: templates that escape all text, and pictures that live inside the page."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from upath import UPath

from boundreg_dask.storage.paths import write_whole

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("boundreg_dask.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(values)


def write_page(path: UPath, template: str, **values: Any) -> None:
    write_whole(path, render(template, **values).encode(errors="replace"))


def picture_url(pixels: np.ndarray, kind: str = "jpeg") -> str:
    """From (row, column) or (band, row, column) bytes."""
    image = (
        Image.fromarray(pixels) if pixels.ndim == 2 else Image.merge("RGB", [Image.fromarray(band) for band in pixels])
    )
    image.save(encoded := io.BytesIO(), kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
