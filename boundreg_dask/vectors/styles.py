"""The colours of results, and the styles in a GeoPackage that give them to QGIS."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from boundreg_dask.storage.cog import RECORD_TAG


class Category(NamedTuple):
    """The features whose `field` is `value`, or lies from its first number to under its second."""

    label: str
    colour: str
    field: str
    value: str | tuple[float, float]

    @property
    def expression(self) -> str:
        if isinstance(self.value, str):
            return f"\"{self.field}\" = '{self.value}'"
        return f'"{self.field}" >= {self.value[0]} AND "{self.field}" < {self.value[1]}'


# They stand out from grass, roofs and a white canvas, and from each other for the colour-blind.
PINK, AMBER, CYAN, GREY = "#ff2d87", "#ffb400", "#19c8e6", "#9aa3ad"
STATUSES = tuple(
    Category(status, colour, "status", status)
    for status, colour in {"unconfirmed": PINK, "new": AMBER, "confirmed": CYAN, "unseen": GREY}.items()
)
MISSES = tuple(
    Category(label, colour, "kind", kind)
    for label, colour, kind in (("labelled, not found", PINK, "missed"), ("found, not labelled", CYAN, "false"))
)


def confidence_categories(layer: str, record: Mapping[str, Any]) -> tuple[Category, ...]:
    """A traced line's confidence is a probability. Any other is a mean score, which starts at the threshold."""
    low, high = 0.6, 0.9
    if "lines" in record and not (layer == "lines" and record.get("traced")):
        threshold = record["lines"]["threshold"]
        low, high = (round(threshold + share * (1 - threshold), 2) for share in (0.2, 0.4))
    return (
        Category(f"doubtful: under {low:g}", PINK, "confidence", (0, low)),
        Category(f"fair: {low:g} to {high:g}", AMBER, "confidence", (low, high)),
        Category(f"sure: from {high:g}", CYAN, "confidence", (high, 2)),
    )


class Rule(NamedTuple):
    label: str
    expression: str
    symbol: str  # line, fill or marker
    options: dict[str, Any]  # of QGIS's simple symbol of that kind; sizes are in millimetres


def line_rules(categories: Sequence[Category]) -> list[Rule]:
    return [
        Rule(one.label, one.expression, "line", {"line_color": one.colour, "line_width": 0.6}) for one in categories
    ]


def outline_rule(label: str, expression: str, colour: str) -> Rule:
    return Rule(label, expression, "fill", {"color": f"#22{colour[1:]}", "outline_color": colour, "outline_width": 0.5})


def result_rules(layer: str, fields: Sequence[str], record: Mapping[str, Any]) -> list[Rule]:
    if layer == "gaps":
        return [Rule("gap", "", "line", {"line_color": "#000000", "line_width": 0.4, "line_style": "dot"})]
    if layer == "nodes":
        ring = {"color": "#00000000", "outline_color": PINK, "outline_width": 0.3, "size": 2.5}
        return [
            Rule("junction", '"degree" > 1', "marker", {"color": "#30363d", "outline_style": "no", "size": 0.8}),
            Rule("dead end", '"degree" = 1', "marker", {"color": "#ffffff", "size": 1}),
            *[Rule("crossing: may be a flyover", '"crossing"', "marker", ring)] * ("crossing" in fields),
        ]
    categories = confidence_categories(layer, record)
    if layer == "regions":
        return [outline_rule(one.label, one.expression, one.colour) for one in categories]
    return line_rules(categories)


def _qml(rules: Sequence[Rule]) -> str:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    listed, symbols = SubElement(renderer, "rules", key="root"), SubElement(renderer, "symbols")
    for number, rule in enumerate(rules):
        SubElement(listed, "rule", key=f"rule{number}", symbol=str(number), label=rule.label, filter=rule.expression)
        symbol = SubElement(symbols, "symbol", name=str(number), type=rule.symbol, alpha="1")
        options = SubElement(
            SubElement(symbol, "layer", {"class": f"Simple{rule.symbol.title()}"}), "Option", type="Map"
        )
        for name, value in rule.options.items():
            SubElement(options, "Option", name=name, type="QString", value=str(value))
    return tostring(root, "unicode")


def add_styles(path: Path, rules: Mapping[str, Sequence[Rule]], geometry: str = "geom", record: Any = None) -> None:
    """Write the table from which QGIS takes each layer's default style. `geometry` is the layers' column."""
    import pyogrio  # it imports pandas, which is slow

    texts = dict.fromkeys(("f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui"), "")
    rows = [
        texts | {"f_table_name": layer, "f_geometry_column": geometry, "styleName": layer, "styleQML": _qml(own)}
        for layer, own in rules.items()
    ]
    table = {name: np.array([row[name] for row in rows], object) for name in rows[0]}
    table |= {"useAsDefault": np.ones(len(rows), bool), "update_time": np.full(len(rows), "NaT", "datetime64[s]")}
    options = {"driver": "GPKG", "layer": "layer_styles", "layer_metadata": record and {RECORD_TAG: json.dumps(record)}}
    try:
        pyogrio.raw.write(str(path), None, list(table.values()), list(table), **options)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"{path.name} could not be written ({error})") from error


def style_by_status(path: Path, layer: str) -> None:
    """Make a layer of lines open in the colours of its `status`. `path` is a draft from `to_write`, with no styles."""
    import pyogrio

    add_styles(path, {layer: line_rules(STATUSES)}, pyogrio.read_info(path, layer=layer)["geometry_name"])
