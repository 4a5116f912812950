"""The model file: a zip of one JSON document and plain arrays. Nothing in it is pickled or run."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from upath import UPath

from boundreg_dask.autocontext.deep_bank import BankLayer, DeepBank
from boundreg_dask.autocontext.filter_banks import FilterBank
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.autocontext.stages import Stage
from boundreg_dask.errors import InputError
from boundreg_dask.filters.stencil import FeatureSet
from boundreg_dask.forest.tables import Forest
from boundreg_dask.model.model import Description, Model
from boundreg_dask.pb.classifiers import CLASSIFIERS, Classifier
from boundreg_dask.pb.cues import Cues, Recipe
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
    EOFError,
    RuntimeError,
    MemoryError,
    OverflowError,
)
_BUNDLED = Path(__file__).parents[1] / "bundled"
_FEATURE_TABLES, _BANK_TABLES = ("points", "table"), ("down", "across", "mix")
_FOREST_TABLES = ("features", "thresholds", "leaves", "steps")
_CUE_TABLES = ("textons", "windows", "epsilons")


class Parts(NamedTuple):
    """What a model file holds. Training's checkpoints are such files too."""

    document: Mapping[str, Any]
    stages: Sequence[Stage] = ()
    banks: Sequence[FilterBank] = ()
    path_forest: Forest | None = None
    arrays: Mapping[str, np.ndarray] = {}  # any others, by their paths in the zip

    def members(self) -> dict[str, bytes]:
        index: dict[str, Any] = {
            "biases": [stage.forest.bias for stage in self.stages],
            "banks": [[bank.channel, bank.spacing] for bank in self.banks],
        }
        if self.path_forest:
            index["path_bias"] = self.path_forest.bias
        if self.arrays:
            index["arrays"] = list(self.arrays)
        members = {"model.json": json.dumps({"format": FORMAT, **self.document, **index}, indent=1).encode()}
        owners: list[tuple[str, Any, tuple[str, ...]]] = [
            (f"bank{number}", bank, _BANK_TABLES) for number, bank in enumerate(self.banks)
        ]
        for number, stage in enumerate(self.stages):
            owners += [
                (f"stage{number}", stage.features, _FEATURE_TABLES),
                (f"stage{number}", stage.forest, _FOREST_TABLES),
            ]
        if self.path_forest:
            owners.append(("paths", self.path_forest, _FOREST_TABLES))
        tables = {f"{folder}/{name}": getattr(owner, name) for folder, owner, names in owners for name in names}
        for name, table in {**tables, **self.arrays}.items():
            np.save(member := io.BytesIO(), np.asarray(table, order="C"))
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

            def table(name: str) -> np.ndarray:
                return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

            def tables(folder: str, names: Sequence[str]) -> dict[str, Any]:
                return {name: table(f"{folder}/{name}") for name in names}

            stages = [
                Stage(
                    FeatureSet(**tables(f"stage{number}", _FEATURE_TABLES)),
                    Forest(**tables(f"stage{number}", _FOREST_TABLES), bias=int(bias)),
                )
                for number, bias in enumerate(document["biases"])
            ]
            banks = [
                FilterBank(int(channel), int(spacing), **tables(f"bank{number}", _BANK_TABLES))
                for number, (channel, spacing) in enumerate(document["banks"])
            ]
            bias = document.get("path_bias")
            path_forest = None if bias is None else Forest(**tables("paths", _FOREST_TABLES), bias=int(bias))
            arrays = {name: table(name) for name in document.get("arrays", ())}
        return cls(document, stages, banks, path_forest, arrays)


def tracer_parts(tracer: Tracer | None) -> Parts:
    return Parts({"tracer": tracer.settings.model_dump()}, path_forest=tracer.forest) if tracer else Parts({})


def tracer_of(parts: Parts) -> Tracer | None:
    if parts.path_forest is None:
        return None
    return Tracer(TraceSettings.model_validate(parts.document["tracer"]), parts.path_forest)


def cue_parts(cues: Cues) -> Parts:
    arrays = {f"cues/{name}": getattr(cues, name) for name in _CUE_TABLES}
    return Parts({"cues": cues.recipe.model_dump(mode="json")}, arrays=arrays)


def cues_of(parts: Parts) -> Cues:
    textons, windows, epsilons = (parts.arrays[f"cues/{name}"] for name in _CUE_TABLES)
    return Cues(Recipe.model_validate(parts.document["cues"]), textons, windows, epsilons)


def classifier_parts(classifier: Classifier) -> Parts:
    arrays = {f"classifier/{name}": array for name, array in classifier.arrays.items()}
    return Parts({"classifier": classifier.name}, arrays=arrays)


def classifier_of(parts: Parts) -> Classifier:
    kind = CLASSIFIERS[parts.document["classifier"]]
    return kind({name: parts.arrays[f"classifier/{name}"] for name in ("spread", *kind.axes)})


def deep_parts(bank: DeepBank | None) -> Parts:
    if bank is None:
        return Parts({})
    described = {"bands": bank.bands, "layers": [layer.model_dump(mode="json") for layer in bank.layers]}
    return Parts({"deep": described}, arrays={f"deep/{name}": array for name, array in bank.arrays.items()})


def deep_of(parts: Parts) -> DeepBank | None:
    if (described := parts.document.get("deep")) is None:
        return None
    arrays = {name.removeprefix("deep/"): array for name, array in parts.arrays.items() if name.startswith("deep/")}
    return DeepBank(int(described["bands"]), tuple(map(BankLayer.model_validate, described["layers"])), arrays)


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob(f"*{SUFFIX}"))


def _parts(model: Model) -> Parts:
    planes, described = model.planes, {"description": model.description.model_dump(mode="json")}
    if model.pb:
        cues, classifier = cue_parts(model.pb.cues), classifier_parts(model.pb.classifier)
        return Parts({**described, **cues.document, **classifier.document}, arrays={**cues.arrays, **classifier.arrays})
    document = {
        **described,
        "planes": {"kinds": planes.kinds, "luv": planes.luv, "context_bank": planes.context_bank is not None},
        "stages": {"chains": len(model.chains), "each": model.stage_count, "combiners": len(model.combiners)},
    }
    banks, tracing = [*planes.banks, *filter(None, [planes.context_bank])], tracer_parts(model.tracer)
    arrays = {} if planes.textons is None else {"planes/textons": planes.textons}
    deep = deep_parts(planes.deep)
    document = {**document, **tracing.document, **deep.document}
    return Parts(document, model.stages, banks, tracing.path_forest, {**arrays, **deep.arrays})


def _model(parts: Parts) -> Model:
    about = Description.model_validate(parts.document["description"])
    if "classifier" in parts.document:
        return Model(about, Planes(about.bands), (), pb=Pb(cues_of(parts), classifier_of(parts)))
    described, counts = parts.document["planes"], parts.document["stages"]
    banks, stages = list(parts.banks), list(parts.stages)
    context_bank = banks.pop() if described["context_bank"] else None
    textons = parts.arrays["planes/textons"] if "pb" in described["kinds"] else None
    kinds, luv = tuple(described["kinds"]), bool(described["luv"])
    planes = Planes(about.bands, kinds, luv, tuple(banks), context_bank, textons, deep_of(parts))
    chains = tuple(
        tuple(stages.pop(0) for _ in range(counts["each"])) for _ in range(min(counts["chains"], len(stages)))
    )
    combiners = tuple(stages.pop(0) for _ in range(counts["combiners"]))
    (interior,) = stages or (None,)
    return Model(about, planes, chains, combiners, interior, tracer_of(parts))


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
    method = {"pb": _describe_pb(model.pb)} if model.pb else _describe_stages(model)
    return {"format": FORMAT, "digest": digest(model), **derived, **method, **about.model_dump(mode="json")}


def _describe_stages(model: Model) -> dict[str, Any]:
    stages = [
        {
            "trees": len(one.forest.steps),
            "depth": one.forest.depth,
            "points": len(one.features.points),
            "features": len(one.features.table),
        }
        for one in model.chains[0]
    ]
    deep = model.planes.deep
    return {
        "planes": model.planes.kinds,
        "deep_bank": deep and {"layers": len(deep.layers), "products_per_pixel": round(deep.products)},
        "tracer": model.tracer and model.tracer.settings.model_dump(),
        "stages": stages,
    }


def _describe_pb(pb: Pb) -> dict[str, Any]:
    """Lengths are in working pixels."""
    cues, arrays = pb.cues, pb.classifier.arrays
    signals = {
        signal.name: {"scale": round(signal.scale, 2), "r": round(float(window), 2), "epsilon": float(f"{epsilon:.3g}")}
        for signal, window, epsilon in zip(cues.recipe.signals, cues.windows, cues.epsilons, strict=True)
    }
    described = {"classifier": pb.classifier.name, "textons": len(cues.textons), "signals": signals}
    if pb.classifier.name != "logistic":
        return described
    weights = arrays["weights"].astype(float).round(3).tolist()
    return described | {"coefficients": dict(zip([*cues.recipe.names, "offset"], weights, strict=True))}
