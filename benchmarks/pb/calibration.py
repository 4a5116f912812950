"""Whether oriented Pb is a probability: in each tenth of its range, how often the label is a boundary."""

import numpy as np


def tally(chances, labels):
    """For each tenth: samples, the sum of Pb, and boundaries. Tallies add up over images."""
    tenths = np.minimum(chances.ravel() * 10, 9).astype(np.intp)
    return np.array([np.bincount(tenths, weights, 10) for weights in (None, chances.ravel(), labels.ravel())])


def calibration(tallies):
    samples, predicted, observed = tallies[:, tallies[0] > 0]
    return {
        "error": round(np.abs(predicted - observed).sum() / samples.sum(), 4),
        "samples": samples.astype(int).tolist(),
        "predicted": (predicted / samples).round(3).tolist(),
        "observed": (observed / samples).round(3).tolist(),
    }
