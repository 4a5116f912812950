"""The Berkeley boundary benchmark on plain arrays. Counts are in the order of `Matches.counts`."""

import math
from typing import Any

import numpy as np

from boundreg_dask.crests.thinning import thin
from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.boundaries.one_to_one import pair_pixels
from boundreg_dask.evaluation.matching import rates

TOLERANCE = 0.0075  # as a share of the image's diagonal
_STEPS_BETWEEN_THRESHOLDS = 99
_RECALL_STEPS = 100
_MAX_THRESHOLDS = 1000


def even_thresholds(count: int) -> np.ndarray:
    """Evenly spaced between 0 and 1, without either."""
    if not 1 <= count <= _MAX_THRESHOLDS:
        raise InputError(f"--thresholds is {count}. Give how many to try, from 1 to {_MAX_THRESHOLDS:,}.")
    return np.arange(1, count + 1) / (count + 1)


def thin_fully(mask: np.ndarray) -> np.ndarray:
    return thin(mask, sum(mask.shape))


def count_map(
    strength: np.ndarray, people: np.ndarray, thresholds: np.ndarray, tolerance: float = TOLERANCE
) -> np.ndarray:
    """(threshold, 4) counts for a map from 0 to 1 against (person, row, column) boundaries."""
    if people.shape[1:] != strength.shape:
        raise ValueError(f"The map's shape is {strength.shape}, and the people's is {people.shape[1:]}.")
    marks = [np.flatnonzero(person) for person in people]
    reach = tolerance * math.hypot(*strength.shape)
    counts = np.empty((len(thresholds), 4), np.int64)
    # The masks are nested, so two of one size are the same. A map with few levels repeats most of them.
    by_size: dict[int, list[int]] = {}
    for index, threshold in enumerate(thresholds):
        mask = strength >= float(threshold)  # a plain float is compared at the map's own precision
        size = int(np.count_nonzero(mask))
        if size not in by_size:
            taken = pair_pixels(thin_fully(mask), marks, reach)
            by_size[size] = [taken.sum(), sum(map(len, marks)), taken.any(axis=0).sum(), taken.shape[1]]
        counts[index] = by_size[size]
    return counts


def count_agreement(people: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """(person, 4) counts for each person's boundaries, taken as a detector's, against those of the others."""
    if len(people) < 2:
        raise ValueError("Agreement needs at least two people.")
    others = (np.delete(people, index, axis=0) for index in range(len(people)))
    return np.concatenate([count_map(*sides, np.ones(1), tolerance) for sides in zip(people, others, strict=True)])


def bsds_figures(counts: np.ndarray, thresholds: np.ndarray) -> dict[str, Any]:
    """ODS with its precision, recall and threshold, OIS, AP and the curve, from (image, threshold, 4) counts."""
    precision, recall, f = rates(counts.sum(axis=0))
    best = _best_on_curve(thresholds, precision, recall)
    # Among an image's equally good thresholds, the official benchmark takes the highest.
    own_best = len(thresholds) - 1 - rates(counts)[2][:, ::-1].argmax(axis=1)
    ois = rates(counts[np.arange(len(counts)), own_best].sum(axis=0))[2]
    points = zip(thresholds, precision, recall, f, strict=True)
    return {
        **_rounded(ods=best.pop("f"), ois=ois, ap=_average_precision(precision, recall), **best),
        "images": len(counts),
        "curve": [_rounded(threshold=one[0], precision=one[1], recall=one[2], f=one[3]) for one in points],
    }


def _best_on_curve(thresholds: np.ndarray, precision: np.ndarray, recall: np.ndarray) -> dict[str, float]:
    """The point of highest F, with precision and recall running straight from each threshold to the next."""
    knots = np.arange(len(thresholds))
    places = np.linspace(0, knots[-1], knots[-1] * _STEPS_BETWEEN_THRESHOLDS + 1)
    thresholds, precision, recall = (np.interp(places, knots, values) for values in (thresholds, precision, recall))
    f = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    best = f.argmax()
    return {"f": f[best], "precision": precision[best], "recall": recall[best], "threshold": thresholds[best]}


def _average_precision(precision: np.ndarray, recall: np.ndarray) -> float:
    """The area under the curve, which is not extended to recalls that no threshold reaches."""
    # Of thresholds with one recall, the highest stands for all.
    recalls, highest = np.unique(recall[::-1], return_index=True)
    if len(recalls) < 2:
        return 0.0
    sampled = np.interp(np.linspace(0, 1, _RECALL_STEPS + 1), recalls, precision[::-1][highest], left=0, right=0)
    return sampled.sum() / _RECALL_STEPS


def _rounded(**figures: Any) -> dict[str, float]:
    return {name: round(float(value), 4) for name, value in figures.items()}
