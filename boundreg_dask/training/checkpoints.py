"""A step of training that is not done again once its result is in the work folder."""

from collections.abc import Callable
from typing import Any

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.model.model_file import DAMAGE, Parts


def checkpointed(path: UPath, make: Callable[[], dict[str, Any]]) -> Parts:
    if not path.exists():
        Parts(make()).write(path)
    try:
        return Parts.read(path)
    except DAMAGE as error:
        raise InputError(f"The checkpoint {path} is damaged. Delete it, and train again.") from error
