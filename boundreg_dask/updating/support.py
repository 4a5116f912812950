"""How far the imagery bears out each old feature. A block aligns its lines and adds up the evidence along them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.alignment.displacement import NONE
from boundreg_dask.alignment.fitting import HALO, fit_displacement
from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.updating.old_layer import OldLayer
from boundreg_dask.updating.pieces import points_along, read_pieces
from boundreg_dask.updating.survey import Survey

# Lengths are in base pixels. `loose` is 1 for a feature with an end at which no road is seen.
EVIDENCE = np.dtype([("feature", "i8"), ("seen", "f4"), ("visible", "f4"), ("clear", "f4"), ("loose", "f4")])
_STEP = 6  # base pixels between points
_OFFSETS = np.array([-14.0, -11, -8, -5, -2, 0, 2, 5, 8, 11, 14])  # across the line
_FAINT, _CLEAR = 0.07, 0.7  # of the threshold: how far a trace of a road, and a clear one, stand above their sides
_TOUCHING = 3  # base pixels
_TIP = 20  # base pixels at the end of a line
_ENOUGH = 0.52  # the share of a dead end that must show a trace; a link needs a third of that
_HIDDEN = 90  # base pixels: a link between visible roads may be this long with nothing to see, as under trees
_LEAST_SEEN = 40  # base pixels, or half of a shorter feature


class Findings(NamedTuple):
    evidence: np.ndarray
    joints: np.ndarray  # rows of (feature, vertex): where a feature that is not all seen meets another


def examine_block(old: OldLayer, survey: Survey, block: int, runs: np.ndarray) -> Findings:
    window, pieces = survey.window(block), read_pieces(old, runs)
    if not len(pieces):  # no score need be read
        survey.save(block, NONE, pieces)
        return Findings(np.empty(0, EVIDENCE), np.empty((0, 2), np.int64))
    score = survey.score(window.grow(HALO).clip(survey.extent))
    lines, owners = points_along(pieces, _STEP)
    displacement = fit_displacement(lines, score)
    features, of_piece = np.unique(pieces["feature"], return_inverse=True)
    of_point, own = of_piece[owners], window.holds(lines.points[:, ::-1])
    lines = lines.moved(displacement.at(lines.points))
    crests = _crests(lines, score, survey.result.record["lines"]["threshold"])
    seen, crests = lines.lengths * ~np.isnan(crests), np.nan_to_num(crests)
    visible, clear = (seen * (crests / height).clip(0, 1) for height in (_FAINT, _CLEAR))

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(of_point, values, len(features))

    joints = _joints(pieces, (totals(seen) < totals(lines.lengths))[of_piece] | (totals(seen) == 0)[of_piece])
    pieces["ends"] += displacement.at(pieces["ends"].reshape(-1, 2)).reshape(-1, 2, 2)
    survey.save(block, displacement, pieces)

    tips, of_tip = pieces["ends"][pieces["tips"]], of_piece[np.nonzero(pieces["tips"])[0]]
    firmness = np.minimum(totals(visible) / np.maximum(totals(seen), 1e-6) / _ENOUGH, 1)
    held = _held(tips, of_tip, lines, of_point, firmness, clear)
    held = np.maximum(held, 0.5 * score.ends_near(tips))  # it may go on beyond the imagery
    loose = np.zeros(len(features))
    np.maximum.at(loose, of_tip, (1 - held) * window.holds(tips[:, ::-1]))
    evidence = np.rec.fromarrays(
        [features, totals(seen * own), totals(visible * own), totals(clear * own), loose], EVIDENCE
    )
    return Findings(evidence[(evidence["seen"] > 0) | (loose > 0)], joints)


def _crests(lines: LinePoints, score: Plane, threshold: float) -> np.ndarray:
    """How far the score stands above its sides, in thresholds. So crossing a road or a car park counts for nothing."""
    profiles = score.across(lines, _OFFSETS)
    masked, profiles = np.isnan(profiles[:, _OFFSETS == 0][:, 0]), np.nan_to_num(profiles)
    middle = profiles[:, np.abs(_OFFSETS) <= 2].max(axis=1)
    crest = middle - profiles[:, np.abs(_OFFSETS) == 8].mean(axis=1)
    # One line may stand for both halves of a dual carriageway.
    halves = np.minimum(*(profiles[:, side * _OFFSETS > 2].max(axis=1) for side in (-1, 1)))
    median = halves - np.maximum(middle, 1.5 * threshold)
    return np.where(masked, np.nan, np.maximum(crest, median) / threshold)


def _held(
    tips: np.ndarray,
    of_tip: np.ndarray,
    lines: LinePoints,
    of_point: np.ndarray,
    firmness: np.ndarray,
    clear: np.ndarray,
) -> np.ndarray:
    """From 0 to 1, whether a road is seen at each end of a line: a feature that it meets, or its own last stretch."""
    pairs = KDTree(tips).sparse_distance_matrix(KDTree(lines.points, balanced_tree=False), _TIP, output_type="ndarray")
    tip, point = pairs["i"], pairs["j"]
    own = of_point[point] == of_tip[tip]
    last, seen = (np.bincount(tip, values[point] * own, len(tips)) for values in (lines.lengths, clear))
    held = (seen > 0.7 * np.maximum(last, _TIP / 2)).astype(float)
    np.maximum.at(held, tip, firmness[of_point[point]] * (~own & (pairs["v"] <= _TOUCHING + _STEP / 2)))
    return held


def _joints(pieces: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of the wanted pieces' vertices, those that another feature has too."""
    which, side = np.nonzero(pieces["places"] % 1 == 0)
    features, places = pieces["feature"][which], pieces["places"][which, side].astype(np.int64)
    _, firsts, spots = np.unique(pieces["ends"][which, side] @ (1, 1j), return_index=True, return_inverse=True)
    shared = np.bincount(spots, features != features[firsts][spots]) > 0
    return np.column_stack([features, places])[shared[spots] & wanted[which]]


def summed(findings: Iterable[Findings], count: int) -> np.ndarray:
    """The evidence for each of so many features."""
    total = np.zeros(count, EVIDENCE)
    for evidence, _ in findings:
        for name in ("seen", "visible", "clear"):
            total[name][evidence["feature"]] += evidence[name]
        np.maximum.at(total["loose"], evidence["feature"], evidence["loose"])
    return total


def judged(evidence: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The status and the support of features of these lengths. A support of 0.5 says nothing either way."""
    seen, linked = evidence["seen"].astype(float), 1 - evidence["loose"]
    share = (evidence["visible"] * (1 + 2 * linked) + linked * _HIDDEN * _ENOUGH) / np.maximum(seen, 1e-6)
    unseen = (seen == 0) | (seen < np.minimum(_LEAST_SEEN, lengths / 2))
    # What is taken on trust can confirm a road, but only what is seen puts it among the surest.
    sure = np.where(share < _ENOUGH, 0.499 * share / _ENOUGH, 0.5 + 0.5 * evidence["clear"] / np.maximum(seen, 1e-6))
    support = np.where(unseen, 0.5, sure).round(3)
    return np.where(unseen, "unseen", np.where(support < 0.5, "unconfirmed", "confirmed")), support
