"""The training report: how good the model is, and its worst misses, which say what to label next."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.errors import redact
from boundreg_dask.report.misses import COLOURS, Miss, misses_path, write_misses
from boundreg_dask.report.pages import write_page

_ARROW_MAPS = 6


def write_training_report(path: UPath, title: str, training: dict[str, Any], misses: Sequence[Miss]) -> None:
    """The page and, beside it, the misses as a GeoPackage."""
    stages, network, alignment = training["validation"], training.get("network"), training.get("alignment")
    misses, vectors = [miss._replace(image=redact(miss.image)) for miss in misses], misses_path(path)
    written = network is not None and write_misses(vectors, misses)
    tables = ({"What it delivers": _delivered(network)} if network else {}) | {
        "The score's crests": ({"before adapting": f"F {training['start']['f']:.3f}"} if "start" in training else {})
        | {stage["step"]: f"F {stage['f']:.3f}" for stage in stages}
        | {name: f"{stages[-1][name]:.3f}" for name in ("precision", "recall", "threshold")},
        "Data": {
            "images": training["images"],
            **({"CRS": ", ".join(name or "none" for name in network["crs"])} if network else {}),
            "labelled area": f"{training['labelled_km2']:,.2f} km²",
            "copies": training["copies"],
        },
        "Settings": {name.replace("_", " "): value for name, value in training["settings"].items() if name != "copies"},
    }
    write_page(
        path,
        "training.html",
        title=title,
        tables=tables,
        notes=_notes(training),
        curves=[stage | {"points": stage["curve"]} for stage in stages],
        network=network,
        misses=misses,
        vectors=vectors.name if written else None,
        colours=COLOURS,
        alignment=alignment and alignment | _arrow_plots(alignment["arrows"]),
    )


def _delivered(network: dict[str, Any]) -> dict[str, str]:
    rows = {
        "lines": "a traced network" if network["traced"] else "the score's crests",
        "F": f"{network['f']:.3f} within {network['tolerance']:g} m",
        **{name: f"{network[name]:.3f}" for name in ("precision", "recall")},
    }
    if network["apls_tolerance"]:
        rows["APLS"] = f"{network['apls']:.3f}, with nodes matched within {network['apls_tolerance']:g} m"
    return rows


def _notes(training: dict[str, Any]) -> list[str]:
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
    return notes


def _arrow_plots(arrows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """The shifts as shares of `reach` metres and, for the images with the most, where they are in a unit square."""
    if not arrows:
        return {"shifts": [], "maps": []}
    by_image = defaultdict(list)
    for name, *numbers in arrows:
        by_image[redact(name)].append(numbers)
    shifts = np.array([arrow[3:] for arrow in arrows])
    reach, maps = max(2, 2 * int(np.ceil(np.hypot(*shifts.T).max() / 2))), []
    for name in sorted(by_image, key=lambda name: -len(by_image[name]))[:_ARROW_MAPS]:
        places, own = np.hsplit(np.array(by_image[name], float), 2)
        middle, span = (places.min(axis=0) + places.max(axis=0)) / 2, np.ptp(places, axis=0).max() or 1
        maps.append((name, np.hstack([(places - middle) / span, own / reach]).round(3).tolist()))
    return {"reach": reach, "shifts": (shifts / reach).round(3).tolist(), "maps": maps}
