"""How far the imagery bears out each old feature. A block aligns its lines and adds up the evidence along them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.alignment.displacement import NONE
from boundreg_dask.alignment.fitting import HALO, fit_displacement
from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.updating.joints import JOINT, find_joints
from boundreg_dask.updating.old_layer import OldLayer
from boundreg_dask.updating.pieces import points_along, read_pieces
from boundreg_dask.updating.survey import Survey

# Lengths are in base pixels. `loose` is 1 for a feature with an end at which no road is seen.
_LENGTHS = ("seen", "visible", "clear")  # on imagery, with a trace of a road, and with a clear one
EVIDENCE = np.dtype([("feature", "i8"), *((name, "f4") for name in _LENGTHS), ("loose", "f4")])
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
    joints: np.ndarray


class _Traces(NamedTuple):
    """What the score shows at points along the moved lines. The last three are the lengths that are so."""

    lines: LinePoints
    features: np.ndarray  # counted within the block
    seen: np.ndarray
    visible: np.ndarray
    clear: np.ndarray


def examine_block(
    old: OldLayer, survey: Survey, block: int, runs: np.ndarray, earlier: Sequence[Survey], later: Sequence[Survey]
) -> Findings:
    """`earlier` and `later` are the images around this one. Ground is judged in the first that shows it."""
    window, pieces = survey.window(block), read_pieces(old, runs)
    if not len(pieces):  # no score need be read
        survey.save(block, NONE, pieces)
        return Findings(np.empty(0, EVIDENCE), np.empty(0, JOINT))
    score = survey.score(window.grow(HALO).clip(survey.extent))
    lines, owners = points_along(pieces, _STEP)
    displacement, moved = fit_displacement(lines, score), pieces.copy()
    moved["ends"] += displacement.at(pieces["ends"].reshape(-1, 2)).reshape(-1, 2, 2)
    survey.save(block, displacement, moved)

    features, of_piece = np.unique(pieces["feature"], return_inverse=True)
    threshold = survey.result.record["lines"]["threshold"]
    traces = _traces(lines.moved(displacement.at(lines.points)), of_piece[owners], score, threshold)
    own = window.holds(lines.points[:, ::-1]) & (traces.seen > 0)
    own[own] = ~survey.shown_by(earlier, traces.lines.points[own])
    evidence = np.zeros(len(features), EVIDENCE)
    evidence["feature"] = features
    for name in _LENGTHS:
        evidence[name] = np.bincount(traces.features, getattr(traces, name) * own, len(features))

    tips, of_tip = moved["ends"][pieces["tips"]], of_piece[np.nonzero(pieces["tips"])[0]]
    held = np.maximum(_held(tips, of_tip, traces), 0.5 * score.ends_near(tips))  # it may go on beyond the imagery
    elsewhere, masked = survey.shown_by(earlier, tips), np.isnan(score.at(tips))
    elsewhere[masked] |= survey.shown_by(later, tips[masked])
    np.maximum.at(evidence["loose"], of_tip, (1 - held) * (window.holds(tips[:, ::-1]) & ~elsewhere))

    joints = find_joints(pieces, window, may_stay=evidence["seen"][of_piece] < _LEAST_SEEN)
    return Findings(evidence[(evidence["seen"] > 0) | (evidence["loose"] > 0)], joints)


def _traces(lines: LinePoints, features: np.ndarray, score: Plane, threshold: float) -> _Traces:
    crests = _crests(lines, score, threshold)
    seen = lines.lengths * ~np.isnan(crests)
    visible, clear = (seen * (np.nan_to_num(crests) / height).clip(0, 1) for height in (_FAINT, _CLEAR))
    return _Traces(lines, features, seen, visible, clear)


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


def _held(tips: np.ndarray, of_tip: np.ndarray, traces: _Traces) -> np.ndarray:
    """From 0 to 1, whether a road is seen at each end of a line: a feature that it meets, or its own last stretch."""
    points = KDTree(traces.lines.points, balanced_tree=False)
    pairs = KDTree(tips).sparse_distance_matrix(points, _TIP, output_type="ndarray")
    tip, point = pairs["i"], pairs["j"]
    own = traces.features[point] == of_tip[tip]
    last, clear = (np.bincount(tip, one[point] * own, len(tips)) for one in (traces.lines.lengths, traces.clear))
    held = (clear > 0.7 * np.maximum(last, _TIP / 2)).astype(float)
    visible, seen = (np.bincount(traces.features, one) for one in (traces.visible, traces.seen))
    firmness = np.minimum(visible / np.maximum(seen, 1e-6) / _ENOUGH, 1)
    np.maximum.at(held, tip, firmness[traces.features[point]] * (~own & (pairs["v"] <= _TOUCHING + _STEP / 2)))
    return held


def summed(findings: Iterable[Findings], count: int) -> np.ndarray:
    """The evidence for each of so many features."""
    total = np.zeros(count, EVIDENCE)
    for evidence, _ in findings:
        for name in _LENGTHS:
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
