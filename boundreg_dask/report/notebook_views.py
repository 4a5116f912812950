"""How models, networks and results show themselves in a notebook."""

from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.report.pages import render
from boundreg_dask.vectors.geopackage import Table

_SIDE, _MAX_VERTICES, _MAX_FOLDERS = 1000, 50_000, 20


def model_view(about: dict[str, Any]) -> str:
    """From a model's `info`."""
    stages, training = about.get("stages"), about["training"]
    facts = {"bands": ", ".join(about["bands"]), "scored at": f"{about['working_resolution']:g} m"}
    if stages:
        facts["stages"] = f"{len(stages)}, of {stages[-1]['trees']} trees of depth {stages[-1]['depth']}"
    if about["radii"]:
        facts["radii"] = f"{min(about['radii']):.3g} to {max(about['radii']):.3g} base pixels"
    facts |= {
        "threshold": f"{about['lines']['threshold']:.3g}",
        "trained on": about["origin"],
        "terms of that data": about["terms"],
    }
    facts |= {f"F, {stage['step']}": f"{stage['f']:.3f}" for stage in training.get("validation", [])}
    return render("notebook.html", title=f"A model of {about['task']}", facts=facts, outline=None, report=None)


def network_view(lines: Table, nodes: Table, crs: str | None, y_down: bool) -> str:
    facts = {
        "lines": f"{len(lines['length']):,}",
        "total length": f"{lines['length'].sum() / 1000:,.2f} km",
        "junctions": f"{(nodes['degree'] > 2).sum():,}",
        "dead ends": f"{(nodes['degree'] == 1).sum():,}",
        "CRS": crs or "none",
    }
    outline = _outline(lines["geometry"][np.argsort(-lines["length"])], y_down) if len(lines["length"]) else None
    return render("notebook.html", title="A network", facts=facts, outline=outline, report=None)


def _outline(shapes: np.ndarray, y_down: bool) -> dict[str, Any]:
    """SVG path data for the first of the shapes, as many as a notebook takes lightly."""
    left, low, right, high = shapely.total_bounds(shapes)
    unit = max(right - left, high - low, 1e-12) / _SIDE
    shapes = shapely.simplify(shapes[:_MAX_VERTICES], unit, preserve_topology=False)
    shapes = shapes[np.cumsum(shapely.get_num_coordinates(shapes)) <= _MAX_VERTICES]
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    points = np.rint(np.abs(points - [left, low if y_down else high]) / unit).astype(int)
    begins = np.diff(owners, prepend=-1) > 0
    path = "".join(f"{'ML'[not first]}{x} {y}" for first, (x, y) in zip(begins, points.tolist(), strict=True))
    return {"path": path, "width": round((right - left) / unit), "height": round((high - low) / unit)}


class Page:
    """A report, which a notebook shows whole and keeps when it is saved."""

    def __init__(self, path: UPath) -> None:
        self.path, self._html = path, path.read_text("utf-8")

    def __repr__(self) -> str:
        return f"<The report {self.path}>"

    def _repr_html_(self) -> str:
        return render("notebook.html", title=str(self.path), facts={}, outline=None, report=self._html)


class Folders(list[UPath]):
    """The folders that a run wrote. A notebook shows their files, and the first one's report."""

    def _repr_html_(self) -> str:
        facts = {
            str(folder): ", ".join(sorted(file.name for file in folder.iterdir() if not file.name.startswith(".")))
            for folder in self[:_MAX_FOLDERS]
            if folder.is_dir()
        }
        reports = [folder / "report.html" for folder in self[:1]]
        report = reports[0].read_text("utf-8") if reports and reports[0].exists() else None
        title = "Results" if len(self) == 1 else f"Results in {len(self):,} folders"
        return render("notebook.html", title=title, facts=facts, outline=None, report=report)
