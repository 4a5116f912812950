"""BSDS photographs and their people's boundaries, at full size or at the paper's 240 x 160."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from boundreg_dask.evaluation.boundaries.bsds_measure import bsds_figures, count_agreement, count_map, thin_fully
from boundreg_dask.evaluation.matching import rates
from boundreg_dask.filters.measures import MEASURES_REACH, measure
from boundreg_dask.filters.smoothing import halve
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.labels.people import read_people
from boundreg_dask.training.pb.labels import oriented_labels

_KEPT = np.geomspace(0.7, 0.015, 14)  # the shares of a detector's crest pixels that its thresholds keep


class Photograph(NamedTuple):
    base: np.ndarray  # (band, row, column) bytes, twice as fine as what is scored
    marks: np.ndarray  # each person's boundaries on that grid
    people: np.ndarray  # and on the grid that is scored

    @classmethod
    def read(cls, path, halved):
        pixels = np.moveaxis(np.array(Image.open(path)), 2, 0)
        people = read_people(path.parents[1] / "labels" / f"{path.stem}.mat")
        if not halved:
            return cls(_doubled(pixels), _thinned(_doubled(people)), people)
        height, width = (length // 2 for length in pixels.shape[1:])
        pixels, marks = (one[:, : 2 * height, : 2 * width] for one in (pixels, people))
        return cls(pixels, marks, _thinned(marks.reshape(-1, height, 2, width, 2).any(axis=(2, 4))))

    @property
    def grey(self):
        return np.mean([halve(band) for band in self.base], axis=0)

    def labels(self):
        return oriented_labels(self.marks, 2)

    def features(self, cues):
        """As (feature, orientation, row, column)."""
        whole = Window.of_shape(self.base.shape)
        image = BaseReader(lambda part: (crop(self.base, whole, part), np.ones(part.shape, bool)), whole)
        measures = measure(*image.mirrored(whole.grow(2 * (MEASURES_REACH + cues.reach))))
        return np.stack(list(cues.features(measures)), axis=1)

    def share(self, pixels):
        """A tolerance as the evaluator takes it, with room for rounding."""
        return (pixels + 1e-6) / math.hypot(*self.people.shape[1:])


def _doubled(planes):
    return planes.repeat(2, axis=1).repeat(2, axis=2)


def _thinned(people):
    return np.array([thin_fully(person) for person in people])


def read_split(folder, count, halved):
    """So many photographs, spread evenly over a folder."""
    paths = sorted((folder / "images").glob("*.jpg"))
    return [Photograph.read(path, halved) for path in paths[:: max(1, len(paths) // count)][:count]]


def measured(maps, photographs, pixels):
    """The evaluator's figures within so many pixels. Detectors differ in range, so thresholds are quantiles."""
    thresholds = np.quantile(np.concatenate([one[one > 0] for one in maps]), 1 - _KEPT)
    counts = [
        count_map(one, own.people, thresholds, own.share(pixels)) for one, own in zip(maps, photographs, strict=True)
    ]
    return bsds_figures(np.array(counts), thresholds)


def people_measured(photographs, pixels):
    """Each person against the others: F over all, and each one's own recall and precision."""
    counts = np.concatenate([count_agreement(one.people, one.share(pixels)) for one in photographs])
    precision, recall, _ = rates(counts)
    points = np.column_stack([recall, precision]).round(3).tolist()
    return {"ods": round(float(rates(counts.sum(axis=0))[2]), 4), "points": points}
