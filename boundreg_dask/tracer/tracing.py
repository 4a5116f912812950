"""Tracing one block: candidate paths, their odds, the choice among them, and curves through what was chosen."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from boundreg_dask.crests.chains import groups, pruned_chains, set_at
from boundreg_dask.crests.crests import crest_skeleton
from boundreg_dask.crests.curves import Curves, fit_curves
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import Scores, Surface, score_window, surface_of
from boundreg_dask.crests.thinning import thin
from boundreg_dask.forest.rows import predict_samples
from boundreg_dask.forest.tables import Forest
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.jit import compiled
from boundreg_dask.tracer.path_features import path_features
from boundreg_dask.tracer.paths import Paths, candidate_paths
from boundreg_dask.tracer.settings import Tracer, TraceSettings
from boundreg_dask.tracer.subgraph import best_subgraph

_OVERLAP = 80  # base pixels that a block's programme sees beyond the crests' own halo
_SEED_SPUR, _SEED_SPECK = 6, 8
_BRIDGE = 8  # pixels of a path below the plain crests' threshold that make a gap
_RIM = 8  # a crest that ends this near the edge of the data may go on beyond it
_SMALL_PIECE, _ODDS_PER_STRENGTH = 1000, 5  # pixels of crest; log-odds for each threshold's worth of score
_COUNTS = 16  # integer costs to one unit of gain
_SEED_WEIGHT = 8  # pixels added to every path's length, since even a short one decides a route


class Candidates(NamedTuple):
    paths: Paths
    corner: np.ndarray  # of the window that the paths' pixels are counted in
    features: np.ndarray
    faint: np.ndarray  # a gap, if the line goes on at both ends
    on_rim: np.ndarray  # for each seed
    least_odds: np.ndarray

    def log_odds(self, forest: Forest) -> np.ndarray:
        return np.maximum(predict_samples(self.features, forest), self.least_odds)


class Traced(NamedTuple):
    """The chosen paths' pixels on the base grid, with each one's confidence and whether it is part of a bridge."""

    pixels: np.ndarray
    confidence: np.ndarray
    bridged: np.ndarray

    @classmethod
    def joined(cls, parts: "list[Traced]") -> "Traced":
        nothing = cls(np.zeros((0, 2), np.int32), np.zeros(0, np.float32), np.zeros(0, bool))
        return cls(*(np.concatenate(columns) for columns in zip(nothing, *parts, strict=True)))

    def within(self, window: Window) -> "Traced":
        inside = window.holds(self.pixels)
        return Traced(*(column.compress(inside, axis=0) for column in self))

    def along(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The confidence and the bridges at some of these pixels. Where paths meet, the surest and any bridge count."""
        return _looked_up(*self, pixels.astype(np.int32))


def tracing_window(block: Window, lines: LineSettings) -> Window:
    """The working pixels that the choice of a block's paths depends on."""
    return score_window(block.grow(_OVERLAP), lines)


def find_candidates(
    scores: Scores, block: Window, lines: LineSettings, settings: TraceSettings, extent: Window, area: Area
) -> Candidates | None:
    extent = extent.clip(scores.extent.scale(2))
    surface = surface_of(scores, block.grow(_OVERLAP).clip(extent), lines)
    if surface.empty:
        return None
    allowed = surface.allowed(extent, area)
    crests = pruned_chains(crest_skeleton(surface.high(settings.seed_score), allowed), _SEED_SPUR, _SEED_SPECK)
    if not len(crests.pixels):
        return None
    radii = surface.radius_plane if any(scores.radii) else None
    paths = candidate_paths(crests, surface, allowed, settings.strong_score, radii)
    along = surface.at(paths.chains.pixels)
    faint = paths.means(along < settings.strong_score) * (paths.chains.lengths + 1)
    around = paths.chains.nodes()[0][:, None] + _RIM * np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
    on_rim = set_at(allowed, around).sum(axis=1) < 4
    features = path_features(paths, along, surface, settings.strong_score, radii)
    least_odds = _least_odds(paths, paths.means(along) / settings.strong_score, on_rim)
    return Candidates(paths, np.array(surface.window[:2]), features, faint >= _BRIDGE, on_rim, least_odds)


def _least_odds(paths: Paths, strength: np.ndarray, on_rim: np.ndarray) -> np.ndarray:
    """A small piece that runs off the edge of the data is kept on its score alone.

    The classifier distrusts what joins no large network, but this piece's network may lie just beyond the edge.
    """
    crests = ~paths.links
    piece_of_seed = groups(paths.seeds[crests], len(on_rim))
    piece, lengths = piece_of_seed[paths.seeds[:, 0]], paths.chains.lengths * crests
    sizes = np.bincount(piece, lengths)[piece]
    # The whole piece stands or falls together, so that a score near the threshold does not break it up.
    mean = np.bincount(piece, lengths * strength)[piece] / np.maximum(sizes, 1)
    cut_short = crests & (np.bincount(piece_of_seed, on_rim)[piece] > 0) & (sizes < _SMALL_PIECE)
    return np.where(cut_short, _ODDS_PER_STRENGTH * (mean - 1), -np.inf)


def choose_paths(candidates: Candidates, log_odds: np.ndarray, settings: TraceSettings) -> np.ndarray:
    paths = candidates.paths
    gains = (paths.chains.lengths + _SEED_WEIGHT) * (log_odds - logit(settings.confidence))
    end_costs = np.where(candidates.on_rim, 0, round(_COUNTS * settings.end_cost))
    return best_subgraph(paths.seeds, np.rint(_COUNTS * gains).astype(np.int64), end_costs, paths.rivals)


def traced_pixels(candidates: Candidates, log_odds: np.ndarray, chosen: np.ndarray, block: Window) -> Traced:
    """A block answers for its own pixels of every path, so neighbours that disagree leave no doubled line."""
    seeds = candidates.paths.seeds
    bridges = candidates.faint & (np.bincount(seeds[chosen].ravel(), minlength=seeds.max() + 1)[seeds] > 1).all(axis=1)
    kept = candidates.paths.chains.select(chosen)
    figures = (np.repeat(one[chosen], kept.lengths + 1) for one in (expit(log_odds).astype(np.float32), bridges))
    return Traced((kept.pixels + candidates.corner).astype(np.int32), *figures).within(block)


def trace_block(
    scores: Scores, block: Window, lines: LineSettings, tracer: Tracer, extent: Window, area: Area
) -> Traced:
    candidates = find_candidates(scores, block, lines, tracer.settings, extent, area)
    if candidates is None:
        return Traced.joined([])
    log_odds = candidates.log_odds(tracer.forest)
    chosen = choose_paths(candidates, log_odds, tracer.settings.at(lines.threshold))
    return traced_pixels(candidates, log_odds, chosen, block)


def traced_curves(traced: Traced, surface: Surface, lines: LineSettings, extent: Window, area: Area) -> Curves:
    """In the surface's window. Paths that cross or touch meet in a node, as crests do."""
    drawn = np.zeros(surface.window.shape, bool)
    drawn[tuple((traced.within(surface.window).pixels - surface.window[:2]).T)] = True
    skeleton = thin(drawn & surface.allowed(extent, area), 2)
    return fit_curves(pruned_chains(skeleton, lines.spur, lines.speck), surface.blurred)


@compiled
def _looked_up(
    pixels: np.ndarray, confidence: np.ndarray, bridged: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    top, left = pixels[:, 0].min(), pixels[:, 1].min()
    numbers = np.empty((pixels[:, 0].max() + 1 - top, pixels[:, 1].max() + 1 - left), np.int32)
    for number, (row, column) in enumerate(pixels):
        numbers[row - top, column - left] = number
    surest, gaps = confidence.copy(), bridged.copy()
    for number, (row, column) in enumerate(pixels):
        last = numbers[row - top, column - left]
        surest[last], gaps[last] = max(surest[last], confidence[number]), gaps[last] | bridged[number]
    found = np.array([numbers[row - top, column - left] for row, column in wanted])
    return surest[found], gaps[found]
