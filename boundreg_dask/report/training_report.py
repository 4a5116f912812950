"""The training report: the precision-recall curve and the worst misses, which say what to label next."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from upath import UPath

from boundreg_dask.report.pages import as_image, picture_url, write_page

_COLOURS = (255, 225, 26), (40, 210, 255), (255, 80, 120)  # agreed, false and missed, as in the page's key


class Miss(NamedTuple):
    image: str
    place: str
    missed: int  # metres
    false: int
    picture: str


def miss_picture(base: np.ndarray, *kinds: np.ndarray) -> str:
    """The image at twice its size, under the (row, column) pixels that are agreed, false and missed."""
    picture = (base[:3] if len(base) >= 3 else base[[0, 0, 0]]).repeat(2, axis=1).repeat(2, axis=2)
    for pixels, colour in zip(kinds, _COLOURS, strict=True):
        for corner in np.ndindex(3, 3):
            rows, columns = np.minimum(2 * pixels + corner, np.array(picture.shape[1:]) - 1).T
            picture[:, rows, columns] = np.array(colour)[:, None]
    return picture_url(as_image(picture))


def write_training_report(path: UPath, title: str, training: dict[str, Any], misses: Sequence[Miss]) -> None:
    stages = training["validation"]
    tables = {
        "Labels set aside": ({"before adapting": f"F {training['start']['f']:.3f}"} if "start" in training else {})
        | {stage["step"]: f"F {stage['f']:.3f}" for stage in stages}
        | {name: f"{stages[-1][name]:.3f}" for name in ("precision", "recall", "threshold")},
        "Data": {
            "images": training["images"],
            "labelled area": f"{training['labelled_km2']:,.2f} km²",
            "copies": training["copies"],
        },
        "Settings": {name.replace("_", " "): value for name, value in training["settings"].items() if name != "copies"},
    }
    notes = [
        "The labels are split in two, and each half is scored by trees that learned from the other. "
        "The saved model learned from both."
        if training["settings"].get("folds")
        else "An eighth of the labels is held out.",
        "Imagery of other places or dates will score lower.",
    ]
    if "bank" in training:
        notes.append(
            "These figures are from the places that were left out, before the deep filter bank learned from them too."
            if training["bank"]["left_out"]
            else "The deep filter bank learned from all these labels, so the figures flatter it. Leave a place out."
        )
    curves = [stage | {"points": stage["curve"]} for stage in stages]
    write_page(
        path,
        "training.html",
        title=title,
        tables=tables,
        notes=notes,
        curves=curves,
        misses=misses,
    )
