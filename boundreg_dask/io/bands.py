"""What an image's bands are, and which of them a model reads."""

import re
from collections.abc import Sequence

import numpy as np

from boundreg_dask.errors import InputError

RGB = ("red", "green", "blue")
_SPELLINGS = {
    **{name: name for name in (*RGB, "nir", "alpha")},
    **{"r": "red", "g": "green", "b": "blue", "n": "nir", "ir": "nir", "infrared": "nir", "nearinfrared": "nir"},
}


def known_role(label: object) -> str | None:
    return _SPELLINGS.get(re.sub(r"^band\d+_|[\W_]", "", str(label).lower()))


def name_bands(roles: Sequence[str | None]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Names for data bands with these declared roles, and a note if they rest on an assumption."""
    count = len(roles)
    if count == 1:
        return ("grey",), ()
    if all(roles.count(colour) == 1 for colour in RGB):
        lone_infrared = [role == "nir" and roles.count("nir") == 1 for role in roles]
        return tuple(
            str(role) if role in RGB else "nir" if count == 4 or infrared else f"band{number}"
            for number, (role, infrared) in enumerate(zip(roles, lone_infrared, strict=True), 1)
        ), ()
    usual = (*RGB, "nir")[:count]
    if count in (3, 4) and all(role in (None, "alpha", name) for role, name in zip(roles, usual, strict=True)):
        return usual, (f"its bands are unnamed and are taken as {', '.join(usual)}; --bidx gives another order",)
    # The roles stay in the names, or a copy of false-colour imagery would pass for red, green and blue.
    suffixes = ("" if role in (None, "alpha") else f"_{role}" for role in roles)
    return tuple(f"band{number}{suffix}" for number, suffix in enumerate(suffixes, 1)), ()


def choose_bands(
    name: str, roles: Sequence[str | None], bidx: Sequence[int] | None, alpha: int | None
) -> tuple[list[int], tuple[str, ...], tuple[str, ...]]:
    """The data bands' places from 0, their names and any notes. `alpha` is the place of a band that is a mask."""
    if bidx is None:
        places = [place for place in range(len(roles)) if place != alpha]
        return places, *name_bands([roles[place] for place in places])
    if not len(bidx) or not all(1 <= number <= len(roles) for number in bidx):
        raise InputError(f"{name} has bands 1 to {len(roles)}, and --bidx names {list(bidx)}. Choose among those.")
    return [number - 1 for number in bidx], name_bands([None] * len(bidx))[0], ()


def alpha_is_data(sample: np.ndarray) -> bool:
    """Whether a band tagged as alpha is really imagery. A true alpha is mostly one value where it is not 0."""
    visible = sample[sample > 0]
    return bool(visible.size) and np.mean(visible == visible.max()) < 0.25


def in_model_order(bands: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(bands, key=lambda band: RGB.index(band) if band in RGB else len(RGB)))


def match_bands(name: str, present: Sequence[str], wanted: Sequence[str]) -> tuple[int, ...]:
    """Where in the image each of a model's bands is."""
    numbered = [all(band.startswith("band") for band in bands) for bands in (present, wanted)]
    if len(present) == len(wanted) and numbered[1]:
        return tuple(range(len(wanted)))
    if set(wanted) <= set(present) and not any(numbered):
        return tuple(present.index(band) for band in wanted)
    if tuple(present) == ("grey",) and tuple(wanted) == RGB:
        return 0, 0, 0
    example = ",".join(str(number) for number in range(1, len(wanted) + 1))
    remedy = (
        f"Say which to use, in that order, as in --bidx {example}, or train" if len(present) >= len(wanted) else "Train"
    )
    raise InputError(
        f"{name} has {len(present)} bands ({', '.join(present[:6])}{', ...' * (len(present) > 6)}), and the model "
        f"reads {', '.join(wanted)}. {remedy} a model on such imagery."
    )
