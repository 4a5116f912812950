"""The model file: a zip of one JSON document and plain arrays. Nothing in it is pickled or run."""

import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from upath import UPath

from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.autocontext.stored import from_tables, table_parts
from boundreg_dask.errors import InputError
from boundreg_dask.forest.tables import Forest
from boundreg_dask.model.model import Description, Model
from boundreg_dask.pb.scorer import Pb
from boundreg_dask.storage.paths import PathLike, locate, write_whole
from boundreg_dask.tracer.settings import Tracer, TraceSettings

FORMAT = 2  # it adds local normalisation and deep filter banks to format 1
SUFFIX = ".boundreg"
MAX_BYTES = 256 * 2**20
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    RuntimeError,
    MemoryError,
    OverflowError,
)
_BUNDLED = Path(__file__).parents[1] / "bundled"


class Parts(dict[str, Any]):
    """What a model file or a checkpoint holds. Each array is a member of the zip, and the rest is `model.json`."""

    def members(self) -> dict[str, bytes]:
        document = {name: value for name, value in self.items() if not isinstance(value, np.ndarray)}
        members = {"model.json": json.dumps({"format": FORMAT, **document}, indent=1).encode()}
        for name in sorted(self.keys() - document.keys()):
            np.save(member := io.BytesIO(), np.asarray(self[name], order="C"))
            members[f"{name}.npy"] = member.getvalue()
        return members

    def packed(self) -> bytes:
        """The same parts always give the same bytes."""
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in self.members().items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return packed.getvalue()

    def write(self, path: UPath) -> None:
        write_whole(path, self.packed())

    @classmethod
    def read(cls, path: UPath) -> "Parts":
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 2**20} MiB")
        # In memory, a damaged offset is a ValueError and cannot be taken for a fault of the disk.
        return cls.unpacked(io.BytesIO(content))

    @classmethod
    def unpacked(cls, file: IO[bytes]) -> "Parts":
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES // 2**20} MiB")
            document = json.loads(archive.read("model.json"))
            if document["format"] not in range(1, FORMAT + 1):
                raise ValueError(
                    f"it has format {document['format']} and this release reads up to {FORMAT}, so upgrade it"
                )
            arrays = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
                if name.endswith(".npy")
            }
        return cls(document | arrays)


def tracer_parts(tracer: Tracer | None) -> Parts:
    if tracer is None:
        return Parts()
    return Parts(table_parts("paths", tracer.forest), tracer=tracer.settings.model_dump(), path_bias=tracer.forest.bias)


def tracer_of(parts: Parts) -> Tracer | None:
    if parts.get("path_bias") is None:
        return None
    forest = from_tables(Forest, parts, "paths", bias=int(parts["path_bias"]))
    return Tracer(TraceSettings.model_validate(parts["tracer"]), forest)


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob(f"*{SUFFIX}"))


def _parts(model: Model) -> Parts:
    return Parts(
        description=model.description.model_dump(mode="json"), **model.scorer.parts(), **tracer_parts(model.tracer)
    )


def _model(parts: Parts) -> Model:
    about = Description.model_validate(parts["description"])
    scorer = Pb.from_parts(parts) if "classifier" in parts else AutoContext.from_parts(parts, about)
    return Model(about, scorer, tracer_of(parts))


def digest(model: Model) -> str:
    return hashlib.sha256(b"".join(_parts(model).members().values())).hexdigest()[:16]


def save_model(model: Model, path: UPath) -> None:
    _parts(model).write(path)


def load_model(name: PathLike) -> Model:
    """A bundled model by its name, or a file from `train`."""
    path = locate(_BUNDLED / f"{name}{SUFFIX}" if name in bundled_names() else name)
    try:
        return _model(Parts.read(path))
    except (FileNotFoundError, IsADirectoryError):
        known = ", ".join(bundled_names())
        raise InputError(
            f"{name} is neither a model file nor a bundled model. Check the path, or choose from: {known}."
        ) from None
    except DAMAGE as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(
            f"{path} is damaged or is no model ({cause}). Copy it again, or make one with `train`."
        ) from None


def describe_model(model: Model) -> dict[str, Any]:
    about = model.description
    derived = {"working_resolution": 2 * about.resolution, "halo_metres": 2 * model.halo * about.resolution}
    method = model.scorer.describe() | {"tracer": model.tracer and model.tracer.settings.model_dump()}
    return {"format": FORMAT, "digest": digest(model), **derived, **method, **about.model_dump(mode="json")}
