"""Looking at the map as a person does: by the colours on the screen, and the text of the page."""

import io

import numpy as np
from PIL import Image, ImageColor


def screen(page):
    """The map's (row, column, colour) pixels, once its pictures are there."""
    page.wait_for_function("() => [...document.querySelectorAll('img.leaflet-tile')].every(tile => tile.complete)")
    page.evaluate("Promise.all([...document.querySelectorAll('image')].map(picture => picture.decode()))")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = page.screenshot(clip=page.locator("#map").bounding_box(), style=".panel, .leaflet-control {display: none}")
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def coloured(pixels, colour, tolerance=40):
    return np.abs(pixels - (ImageColor.getrgb(colour) if isinstance(colour, str) else colour)).max(axis=-1) < tolerance


def go_to(page, zoom, x, y):
    """By the address, with x and y in the image's CRS."""
    page.evaluate(
        "hash => new Promise(done => { addEventListener('hashchange', done); location.hash = hash; }).then(() => 0)",
        f"{zoom}/{x:.9f}/{y:.9f}",
    )


def click_centre(page):
    page.locator("#map").click()
    return card(page)


def card(page):
    rows = page.locator("#card tr")
    return dict(zip(*(rows.locator(cell).all_text_contents() for cell in ("th", "td")), strict=True))


def address(page):
    return [float(number) for number in page.evaluate("location.hash")[1:].split("/")]
