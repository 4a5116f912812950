"""Stages and filter banks as the named parts of a model file or a checkpoint, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

from boundreg_dask.autocontext.deep_bank import BankLayer, DeepBank
from boundreg_dask.autocontext.filter_banks import FilterBank
from boundreg_dask.autocontext.stages import Stage
from boundreg_dask.filters.stencil import FeatureSet
from boundreg_dask.forest.tables import Forest

_TABLES = {
    FeatureSet: ("points", "table"),
    FilterBank: ("down", "across", "mix"),
    Forest: ("features", "thresholds", "leaves", "steps"),
}


def table_parts(folder: str, owner: FeatureSet | FilterBank | Forest) -> dict[str, Any]:
    return {f"{folder}/{name}": getattr(owner, name) for name in _TABLES[type(owner)]}


def from_tables(kind: type, parts: Mapping[str, Any], folder: str, **others: int) -> Any:
    return kind(**{name: parts[f"{folder}/{name}"] for name in _TABLES[kind]}, **others)


def stage_parts(stages: Sequence[Stage]) -> dict[str, Any]:
    parts = {"biases": [stage.forest.bias for stage in stages]}
    for number, stage in enumerate(stages):
        parts |= table_parts(f"stage{number}", stage.features) | table_parts(f"stage{number}", stage.forest)
    return parts


def stages_of(parts: Mapping[str, Any]) -> list[Stage]:
    return [
        Stage(from_tables(FeatureSet, parts, f"stage{n}"), from_tables(Forest, parts, f"stage{n}", bias=int(bias)))
        for n, bias in enumerate(parts["biases"])
    ]


def bank_parts(banks: Sequence[FilterBank]) -> dict[str, Any]:
    parts = {"banks": [[bank.channel, bank.spacing] for bank in banks]}
    for number, bank in enumerate(banks):
        parts |= table_parts(f"bank{number}", bank)
    return parts


def banks_of(parts: Mapping[str, Any]) -> list[FilterBank]:
    return [
        from_tables(FilterBank, parts, f"bank{number}", channel=int(channel), spacing=int(spacing))
        for number, (channel, spacing) in enumerate(parts["banks"])
    ]


def deep_parts(bank: DeepBank) -> dict[str, Any]:
    described = {"bands": bank.bands, "layers": [layer.model_dump(mode="json") for layer in bank.layers]}
    return {"deep": described, **{f"deep/{name}": array for name, array in bank.arrays.items()}}


def deep_of(parts: Mapping[str, Any]) -> DeepBank | None:
    if (described := parts.get("deep")) is None:
        return None
    arrays = {name.removeprefix("deep/"): array for name, array in parts.items() if name.startswith("deep/")}
    return DeepBank(int(described["bands"]), tuple(map(BankLayer.model_validate, described["layers"])), arrays)
