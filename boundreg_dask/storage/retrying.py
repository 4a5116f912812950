"""Reading again after an error that may pass, as on a busy file server or a broken connection."""

import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from boundreg_dask.errors import InputError

PAUSES = (0.2, 1.0, 3.0)  # seconds before each further attempt
Arguments = ParamSpec("Arguments")
Read = TypeVar("Read")


class Unreadable(InputError):
    """GDAL does not say whether the file is damaged, or the way to it."""


def retried(read: Callable[Arguments, Read]) -> Callable[Arguments, Read]:
    @wraps(read)
    def attempts(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Read:
        for pause in PAUSES:
            try:
                return read(*arguments, **keywords)
            except (OSError, Unreadable):
                time.sleep(pause)
        return read(*arguments, **keywords)

    return attempts
