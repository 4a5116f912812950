"""The labels of the Berkeley Segmentation Dataset: several people's boundaries in one MATLAB file."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import scipy.io
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.storage.paths import PathLike, locate, stamp

PEOPLE_SUFFIX = ".mat"
_LAYOUT = "Give a BSDS label file: a cell array groundTruth, with a struct for each person that has a mask Boundaries."


def read_people(path: PathLike) -> np.ndarray:
    """Each person's boundaries, as (person, row, column) booleans."""
    located = locate(path)
    try:
        content = located.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{located} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{located} cannot be read ({error.strerror or error}). Name a readable file.") from None
    try:
        variables = scipy.io.loadmat(BytesIO(content), variable_names=["groundTruth"])
    except NotImplementedError:
        raise InputError(f"{located} is in MATLAB's format 7.3, which cannot be read. Save it with -v7.") from None
    except Exception as error:  # the parser fails in a different way for each kind of damage
        raise InputError(
            f"{located} is not a MATLAB file, or is truncated or damaged ({error}). Copy it again."
        ) from None
    if "groundTruth" not in variables:
        raise InputError(f"{located} has no variable groundTruth. {_LAYOUT}")
    people = [_boundaries(person) for person in np.ravel(variables["groundTruth"])]
    masks = [mask for mask in people if mask is not None]
    if not masks or len(masks) < len(people):
        raise InputError(f"{located} has a groundTruth with no people, or a person with no Boundaries. {_LAYOUT}")
    if len({mask.shape for mask in masks}) > 1:
        raise InputError(f"{located} holds boundaries of several sizes. Save each person's at the size of the image.")
    return np.array(masks, order="C")


@dataclass(frozen=True, kw_only=True, eq=False)
class PeopleFile(Source):
    """The file as an image with a band for each person."""

    path: UPath

    @classmethod
    def open(cls, path: UPath) -> "PeopleFile":
        count, height, width = read_people(path).shape
        bands = tuple(f"person{number}" for number in range(count))
        return cls(name=str(path), grid=Grid((height, width)), dtype="bool", bands=bands, path=path)

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        return read_people(self.path)[(list(bands), *window.slices)], np.ones(window.shape, bool)

    def identity(self) -> str:
        return stamp(self.path)

    def paths(self) -> list[str]:
        return [self.name]


def _boundaries(person: Any) -> np.ndarray | None:
    """One person's mask, if their struct has one."""
    fields = np.ravel(person)
    if fields.size != 1 or "Boundaries" not in (fields.dtype.names or ()):
        return None
    mask = fields[0]["Boundaries"]
    is_mask = isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.size and mask.dtype.kind in "buif"
    return mask > 0 if is_mask else None
