"""What an image's bands are, and which of them a model reads."""

import re
from collections.abc import Sequence

import numpy as np

from boundreg_dask.errors import InputError

RGB, FALSE_COLOUR = ("red", "green", "blue"), ("nir", "red", "green")
HEIGHTS = ("dsm", "ndsm", "dtm", "dem", "chm", "height", "elevation")
ROLES = (*RGB, "nir", "alpha")
_SPELLINGS = {
    **{name: name for name in ROLES},
    **{"r": "red", "g": "green", "b": "blue", "n": "nir", "ir": "nir", "infrared": "nir", "nearinfrared": "nir"},
    **{"nearir": "nir", "nir1": "nir"},
}
_PADDING = ("band", "channel", "sr", "toa", "vis", "reflectance", "nm")  # words that say nothing of which band it is
_UNNAMED = re.compile(r"(.*_)?(band|layer|channel)(_number)?_?\d+(_.*)?|\d*|gr[ae]y|undefined|palette|none")
_NOT_COLOUR = re.compile(rf"b\d+a?|swir.*|red_?edge.*|nir\d+|ndvi|[vh]{{2}}|{'|'.join(HEIGHTS)}")
_SENTINEL = {"2": "blue", "3": "green", "4": "red", "8": "nir"}
_TIMES = ("time", "t", "date", "datetime", "day", "month", "year", "solar_day")


class Chosen(tuple[str, ...]):
    """The names of bands that the user listed, and so put in a model's order."""


def band_name(label: object) -> str | None:
    """A role such as `red`, any other name in lower case, or None for a label such as `Band 1`."""
    words = re.findall(r"[^\W_]+", str(label).lower().partition(",")[0])
    telling = "".join(word for word in words if word not in _PADDING and not re.fullmatch(r"(band)?\d+(nm)?", word))
    if re.fullmatch(r"b\d+a?", telling):
        return telling
    name = "_".join(words)
    return _SPELLINGS.get(telling) or (None if _UNNAMED.fullmatch(name) else name[:40])


def declared_names(labels: Sequence[object], tags: Sequence[object] | None = None) -> list[str | None]:
    """A band's label outranks its colour tag, which GDAL often sets by default, unless the label means nothing here."""
    names = _with_codes_read([band_name(label) for label in labels])
    for place, tag in enumerate(map(band_name, tags or ())):
        name = names[place]
        if name is None or (tag in ROLES and name not in ROLES and not _NOT_COLOUR.fullmatch(name)):
            names[place] = tag if tag in ROLES else None
    return [name if name in ROLES or names.count(name) == 1 else None for name in names]


def _with_codes_read(names: list[str | None]) -> list[str | None]:
    """B02, or B2 with no B1, is Sentinel-2's blue. Otherwise B1, B2, B3 only count the bands."""
    codes = {name: name[1:].lstrip("0") for name in names if name and re.fullmatch(r"b\d+a?", name)}
    numbers = set(codes.values())
    sentinel = numbers <= {*map(str, range(1, 13)), "8a"} and (
        "1" not in numbers or "8a" in numbers or ("b01" in codes and numbers != {"1", "2", "3"})
    )
    return [name if name not in codes else _SENTINEL.get(codes[name], name) if sentinel else None for name in names]


def check_not_time(name: str, axis: object, length: int, dated: bool = False) -> None:
    if length > 1 and (dated or str(axis).lower() in _TIMES):
        raise InputError(
            f"{name} has {length} steps along `{axis}`, and an image has one time. In xarray, choose one with "
            f".isel({axis}=0) or combine them with .median('{axis}')."
        )


def name_bands(declared: Sequence[str | None]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Names for data bands with these declared ones, and a note if they rest on an assumption."""
    count = len(declared)
    if count == 1:
        return (str(declared[0]) if declared[0] in HEIGHTS else "grey",), ()
    names = [name if name != "alpha" and declared.count(name) == 1 else None for name in declared]
    if count == 4 and set(RGB) <= set(names):
        return tuple(name or "nir" for name in names), ()
    unnamed = count in (3, 4) and all(name in (None, role) for name, role in zip(declared, RGB, strict=False))
    if unnamed and not set(RGB) <= set(names) and not set(RGB) & set(declared[3:]):
        usual = (*RGB, *(name or "nir" for name in names[3:]))
        return usual, (f"its bands are unnamed and are taken as {', '.join(usual)}; --bidx gives another order",)
    bands = tuple(name or f"band{number}" for number, name in enumerate(names, 1))
    if _false_colour(bands):
        return bands, ("it has no blue, so a model of red, green and blue is given its infrared, red and green",)
    return bands, ()


def _false_colour(bands: Sequence[str]) -> bool:
    return set(FALSE_COLOUR) <= set(bands) and "blue" not in bands


def choose_bands(
    name: str, declared: Sequence[str | None], bidx: Sequence[int] | None, alpha: int | None
) -> tuple[list[int], tuple[str, ...], tuple[str, ...]]:
    """The data bands' places from 0, their names and any notes. `alpha` is the place of a band that is a mask."""
    if bidx is None:
        places = [place for place in range(len(declared)) if place != alpha]
        return places, *name_bands([declared[place] for place in places])
    if not len(bidx) or not all(1 <= number <= len(declared) for number in bidx):
        raise InputError(f"{name} has bands 1 to {len(declared)}, and --bidx names {list(bidx)}. Choose among those.")
    names = [declared[number - 1] for number in bidx]
    if len(names) in (3, 4):
        names = [*RGB, *(None if name in ROLES else name for name in names[3:])]
    return [number - 1 for number in bidx], Chosen(name_bands(names)[0]), ()


def colour_places(bands: Sequence[str]) -> tuple[int, ...]:
    """The bands that show where there is imagery: red, green and blue, or else the first few."""
    return tuple(map(bands.index, RGB)) if set(RGB) <= set(bands) else tuple(range(min(len(bands), 3)))


def alpha_is_data(sample: np.ndarray) -> bool:
    """Whether a band tagged as alpha is really imagery. A true alpha is mostly one value where it is not 0."""
    visible = sample[sample > 0]
    return bool(visible.size) and np.mean(visible == visible.max()) < 0.25


def in_model_order(bands: Sequence[str]) -> tuple[str, ...]:
    return (*RGB, *(band for band in bands if band not in RGB)) if set(RGB) <= set(bands) else tuple(bands)


def match_bands(name: str, present: Sequence[str], wanted: Sequence[str]) -> tuple[int, ...]:
    """Where in the image each of a model's bands is. A band that the model knows only by number keeps its place."""
    if tuple(wanted) == RGB and _false_colour(present):
        wanted = FALSE_COLOUR
    if tuple(wanted) == RGB and tuple(present) == ("grey",):
        return 0, 0, 0
    alike = len(present) == len(wanted)
    places = {band: place for place, band in enumerate(present)}
    for band in wanted:
        if alike and (number := re.fullmatch(r"band(\d+)(_.*)?", band)) and 0 < int(number[1]) <= len(present):
            places.setdefault(band, int(number[1]) - 1)
    if set(wanted) <= set(places) and (alike or not all(band.startswith("band") for band in wanted)):
        return tuple(places[band] for band in wanted)
    if alike and isinstance(present, Chosen):
        return tuple(range(len(wanted)))
    example = ",".join(str(number) for number in range(1, len(wanted) + 1))
    remedy = (
        f"Say which to use, in that order, as in --bidx {example}, or train" if len(present) >= len(wanted) else "Train"
    )
    raise InputError(
        f"{name} has {len(present)} bands ({', '.join(present[:6])}{', ...' * (len(present) > 6)}), and the model "
        f"reads {', '.join(wanted)}. {remedy} a model on such imagery."
    )
