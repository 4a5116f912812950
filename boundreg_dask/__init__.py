"""Road centerlines and boundaries from huge orthophotos, on CPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from boundreg_dask.errors import InputError
from boundreg_dask.version import __version__

if TYPE_CHECKING:
    from boundreg_dask.estimators import BoundaryDetector, CenterlineDetector, evaluate, ingest, load, open_image
    from boundreg_dask.pipeline.region_tracing import trace_regions
    from boundreg_dask.report.viewer import view
    from boundreg_dask.updating.update import update

__all__ = [
    "BoundaryDetector",
    "CenterlineDetector",
    "InputError",
    "__version__",
    "evaluate",
    "ingest",
    "load",
    "open_image",
    "trace_regions",
    "update",
    "view",
]
_MODULES = {"trace_regions": "pipeline.region_tracing", "update": "updating.update", "view": "report.viewer"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"boundreg_dask.{_MODULES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
