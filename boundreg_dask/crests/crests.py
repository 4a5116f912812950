"""The whole way from a score on the base grid to curves, with a reach that is known in advance."""

import numpy as np

from boundreg_dask.crests.chains import PRUNING_ROUNDS, pruned_chains
from boundreg_dask.crests.curves import Curves, fit_curves
from boundreg_dask.crests.thinning import thin_lines

PASSES = 12
_SETTLING_REACH = 24


def crest_reach(spur: int, speck: int) -> int:
    return 2 * PASSES + 2 + PRUNING_ROUNDS * (spur + 2) + max(speck, _SETTLING_REACH)


def crest_skeleton(high: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Thin where the score is `high`: plain non-maximum suppression would break at junctions."""
    return thin_lines(high, PASSES) & allowed


def crest_curves(score: np.ndarray, high: np.ndarray, allowed: np.ndarray, spur: int, speck: int) -> Curves:
    return fit_curves(pruned_chains(crest_skeleton(high, allowed), spur, speck), score)
