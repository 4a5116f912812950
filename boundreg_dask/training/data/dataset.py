"""From images and labels to prepared tiles."""

from __future__ import annotations

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from pydantic import TypeAdapter
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.filters.measures import colour_count
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.bands import RGB, in_model_order
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.base.radiometry import Normalisation, Radiometry, learn_radiometry
from boundreg_dask.imagery.images import stem
from boundreg_dask.imagery.ingest import with_cheap_windows
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_files import pair_labels
from boundreg_dask.labels.label_placing import Labelled, check_labels, place_labels
from boundreg_dask.labels.labels import Labels
from boundreg_dask.labels.people import PeopleFile
from boundreg_dask.model.model import MAX_MODEL_BANDS, Model
from boundreg_dask.model.model_file import digest as model_digest
from boundreg_dask.model.model_file import load_model
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pipeline.scene import Scene, overlapping, place_scene, tell
from boundreg_dask.pipeline.scoring import scaled_image
from boundreg_dask.storage.paths import require_space, write_whole
from boundreg_dask.training.aligning.label_alignment import aligned, tell_alignment
from boundreg_dask.training.autocontext.adapting import adapting_settings
from boundreg_dask.training.data.examples import (
    SURROUNDINGS,
    TILE,
    Example,
    PixelCounts,
    Split,
    Tile,
    make_example,
    prepare_tile,
)
from boundreg_dask.training.data.selection import Candidate, inner_areas, select_tiles
from boundreg_dask.training.pb.settings import PRESET, PbSettings, make_pb_settings
from boundreg_dask.training.settings import PRESETS, Settings, make_settings
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery, read_aoi

log = logging.getLogger(__name__)
_MANY_IMAGES = 80


class Prepared(NamedTuple):
    tiles: list[Tile]
    radiometry: Radiometry | Normalisation
    alignment: dict[str, Any] | None  # how far the labels were off, if that was asked


@dataclass(frozen=True)
class TrainingSet:
    settings: Settings | PbSettings
    bands: tuple[str, ...]
    scenes: list[Scene]
    labelled: list[Labelled]
    start: Model | None = None  # the model to adapt
    align: bool = False  # move the labels onto the imagery first

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        labels: Any,
        task: str | None,
        preset: str,
        changes: Mapping[str, Any],
        query: VectorQuery = EVERYTHING,
        aoi: Any = None,
        start: Model | None = None,
        align: bool = False,
    ) -> TrainingSet:
        """Pair and check everything that can be checked without reading pixels."""
        task = _settings(task, preset, changes, start).task
        paired = pair_labels([stem(source) for source in sources], labels, query, isinstance(sources[0], Mosaic))
        by_people = any(isinstance(own, PeopleFile) for own in paired)
        if by_people and task != "boundaries":
            raise InputError(f"{labels} holds people's boundaries. Train on them with --task boundaries.")
        settings = _settings(task, preset, changes, start, photographs=by_people)
        found = {source: own for source, own in zip(sources, paired, strict=True) if own is not None}
        bands = start.description.bands if start else _shared_bands(list(found))
        outline = None if aoi is None else read_aoi(aoi)
        labels_of = {
            place_scene(source, settings.resolution, bands, settings.photographs, aoi=outline): own
            for source, own in found.items()
        }
        scenes = overlapping(list(labels_of), None, outline)
        labelled = [
            Labelled(scene.source.name, scene.grid, scene.scale, labels_of[scene], scene.base_area) for scene in scenes
        ]
        check_labels(labelled)
        tell((scene.source.name, note) for scene in scenes for note in scene.notes)
        return cls(settings, bands, scenes, labelled, start, align and not by_people)

    @property
    def light_bands(self) -> int:
        """Colours measure light. A lone or unnamed band of a type that can be negative may as well be heights."""
        unsigned = np.dtype(self.scenes[0].source.dtype).kind == "u"
        return colour_count(len(self.bands)) if unsigned or self.bands[:3] == RGB else 0

    def identity(self) -> str:
        digest, seen = hashlib.sha256(model_digest(self.start).encode() if self.start else b""), set()
        digest.update(bytes([self.align]))
        for scene, (_, _, _, labels, aoi) in zip(self.scenes, self.labelled, strict=True):
            digest.update(repr((scene.source.identity(), aoi.geometry and aoi.geometry.wkb, labels.name)).encode())
            if isinstance(labels, Source):
                digest.update(labels.identity().encode())
            elif labels not in seen:
                seen.add(labels)
                digest.update(
                    b"".join([*shapely.to_wkb(labels.geometries), labels.widths.tobytes(), str(labels.crs).encode()])
                )
        return digest.hexdigest()

    def paths(self) -> list[str]:
        labels = self.labelled[0].labels
        return self.scenes[0].source.paths() + (labels.paths() if isinstance(labels, Source) else [])

    def prepare(self, folder: UPath, workers: Workers) -> Prepared:
        """Write the examples to `folder`, unless they are there already."""
        settings = self.settings
        placed = place_labels(self.labelled, settings.task, folder / "copies", workers)
        placed = [replace(labels, surfaces=bool(settings.radii)) for labels in placed]
        period = 2 if settings.folds else 8
        examples = {
            index: example
            for index, (scene, labels) in enumerate(zip(self.scenes, placed, strict=True))
            if (example := make_example(stem(scene.source), folder / f"{index}.zarr", scene.base, labels, period))
        }
        if far := len(placed) - len(examples):
            log.warning("%d of %d images lie far from any label and are left out.", far, len(placed))
        record = folder / "prepared.json"
        if not record.exists():
            write_whole(record, json.dumps(self._write_tiles(examples, placed, folder, workers)).encode())
        prepared = json.loads(record.read_text())
        tiles = [
            Tile(examples[index], Window(*window), PixelCounts(*counts))
            for (index, window), counts in prepared["tiles"]
            if counts
        ]
        self._check_enough(tiles)
        if prepared["alignment"]:
            tell_alignment(prepared["alignment"])
        tiles = _split_by_image(tiles) if settings.photographs and settings.task == "boundaries" else tiles
        radiometry = TypeAdapter(Radiometry | Normalisation).validate_python(prepared["radiometry"])
        return Prepared(tiles, radiometry, prepared["alignment"])

    def _write_tiles(
        self, examples: Mapping[int, Example], labels: Sequence[Labels], folder: UPath, workers: Workers
    ) -> dict[str, Any]:
        """Choose tiles, and store them. Returns each with its counts, and how the values were scaled."""

        @cache
        def image_of(index: int) -> BaseImage:
            scene = self.scenes[index]
            return scene.base_image(with_cheap_windows(scene.reduced(), folder / "copies", workers))

        candidates = [
            Candidate(index, window)
            for index, example in examples.items()
            for window in example.region.tiles(TILE)
            if labels[index].area.touches(window.grow(SURROUNDINGS).scale(2))
        ]
        chosen = select_tiles(candidates, image_of, labels, self.settings.samples, self.settings.seed, workers)
        size = sum(window.scale(2).size for _, window in chosen) * (len(self.bands) + self.settings.stages / 2)
        require_space(folder, size, "Free some, or choose another --work-dir.")
        used = list(dict.fromkeys(index for index, _ in chosen))
        scaled, radiometry = self._scaled([image_of(index) for index in used], workers)
        images = dict(zip(used, scaled, strict=True))
        makers = [job(examples[index].create, bands=len(self.bands), people=labels[index].people) for index in used]
        workers.run(makers, None)
        areas = list(inner_areas(chosen, candidates))
        jobs = (
            job(
                prepare_tile,
                example=examples[index],
                window=window,
                image=images[index].part(window.scale(2)),
                labels=labels[index].part(window.scale(2)).within(area),
            )
            for (index, window), area in zip(chosen, areas, strict=True)
        )
        counts = workers.run(jobs, "preparing")
        tiles = [Tile(examples[index], window, own) for (index, window), own in zip(chosen, counts, strict=True)]
        alignment = None
        if self.align:
            counts, alignment = aligned(tiles, [labels[index] for index, _ in chosen], areas, self._guide(), workers)
        return {
            "tiles": list(zip(chosen, counts, strict=True)),
            "radiometry": radiometry.model_dump(),
            "alignment": alignment,
        }

    def _guide(self) -> Model | None:
        """A model that can read the prepared imagery, and may show where the labels belong."""
        settings = self.settings
        if self.start or settings.task != "centerlines" or settings.photographs or self.bands[:3] != RGB:
            return self.start
        return load_model("roads") if settings.normalise and 0.5 <= settings.resolution <= 1.5 else None

    def _scaled(
        self, images: Sequence[BaseImage], workers: Workers
    ) -> tuple[list[BaseImage], Radiometry | Normalisation]:
        """Each image is scaled just as the finished model will scale it."""
        if self.start:
            scaled = [scaled_image(self.start, image, True, workers)[0] for image in images]
            return scaled, self.start.description.radiometry
        if self.settings.normalise:
            rule = Normalisation(light_bands=self.light_bands)
            return [replace(image, scaling=rule) for image in images], rule
        levels = workers.run((image.survey() for image in images), "measuring values")
        measured = [(image.source.dtype, found) for image, found in zip(images, levels, strict=True) if found]
        if not measured:
            raise InputError(
                f"{self.scenes[0].source.name} has no valid pixels where it is labelled. Check its mask and --nodata."
            )
        dtype = Counter(dtype for dtype, _ in measured).most_common(1)[0][0]
        radiometry = learn_radiometry(
            dtype,
            [found for own, found in measured if own == dtype],
            colour_count(len(self.bands)),
            self.settings.photographs,
        )
        scalings = [
            radiometry.scaling_for(image.source.dtype, found)[0] for image, found in zip(images, levels, strict=True)
        ]
        return [replace(image, scaling=scaling) for image, scaling in zip(images, scalings, strict=True)], radiometry

    def _check_enough(self, tiles: Sequence[Tile]) -> None:
        name, by_fold = (
            self.labelled[0].labels.name,
            [sum(tile.contents.lines[fold] for tile in tiles) for fold in (0, 1)],
        )
        if not sum(by_fold):
            raise InputError(
                f"{name} marks no line on valid pixels of the images. Check the labels, the images' masks and --aoi."
            )
        if min(by_fold) < 10:
            raise InputError(
                f"{name} marks too little to learn from and to set some aside. Label more lines, spread over the image."
            )


def _shared_bands(sources: Sequence[Source]) -> tuple[str, ...]:
    bands = in_model_order(min((source.bands for source in sources), key=len))
    if len(bands) > MAX_MODEL_BANDS:
        raise InputError(
            f"{sources[0].name} has {len(bands)} bands, and a model reads at most {MAX_MODEL_BANDS}. "
            "Choose with --bidx."
        )
    if odd := next((source for source in sources if not set(bands) <= set(source.bands)), None):
        raise InputError(
            f"{odd.name} has bands {', '.join(odd.bands)}, and another image has {', '.join(bands)}. "
            "Choose alike with --bidx."
        )
    return bands


def _settings(
    task: str | None, preset: str, changes: Mapping[str, Any], start: Model | None, photographs: bool = False
) -> Settings | PbSettings:
    if start:
        return adapting_settings(start, task, preset, changes)
    task = task or "centerlines"
    if preset == PRESET:
        return make_pb_settings(task, changes, photographs)
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset}. Choose from: {', '.join([*PRESETS, PRESET])}.")
    return make_settings(task, preset, changes, photographs)


def _split_by_image(tiles: Sequence[Tile]) -> list[Tile]:
    """Of many photographs, whole ones are set aside: trees that have seen part of one know the rest too well."""
    lines: Counter[Any] = Counter()
    for tile in tiles:
        lines[tile.example] += sum(tile.contents.lines)
    if len(+lines) < _MANY_IMAGES:
        return list(tiles)
    ranked = enumerate(example for example, _ in lines.most_common())
    whole = {example: replace(example, split=Split(2**30, example.split.period, rank)) for rank, example in ranked}
    return [tile._replace(example=whole[tile.example]) for tile in tiles]


def radii_to_score(tiles: Sequence[Tile], settings: Settings) -> tuple[float, ...]:
    """The trained radii, and others about 15% apart over the range that the labels have."""
    if not settings.radii:
        return ()
    counts = np.sum([tile.contents.widths for tile in tiles], axis=0)
    if counts[2:].sum() < counts[1]:
        raise InputError(
            "--radii needs labels with widths. Give masks or polygons of the road surface, or --width-field."
        )
    least, most = (
        settings.radius_range or (np.searchsorted(np.cumsum(counts[2:]) / counts[2:].sum(), [0.03, 0.97]) + 2) / 2
    )
    least, most = max(least, min(settings.radii) / 2, 1), min(most, 4 * max(settings.radii), 60)
    radii = [float(np.floor(least))]
    while radii[-1] < most:
        radii.append(min(max(radii[-1] + 1, round(1.15 * radii[-1])), float(np.ceil(most))))
    others = [float(radius) for radius in radii if min(abs(radius - trained) for trained in settings.radii) >= 0.5]
    return tuple(sorted([*settings.radii, *others]))
