"""Canny and Nitzberg, each tuned on training photographs."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.pb.detectors import canny_map, nitzberg_map, second_moments
from benchmarks.pb.photographs import measured

# In pixels of a 240 x 160 image.
_CANNY_SIGMAS = (0.7, 1, 1.4, 2, 2.8)
_NITZBERG_SIGMAS = ((0.5, 1), (0.5, 2), (1, 0.7), (1, 1.4), (1, 2.8), (1.4, 1.4))


def tuned_baselines(photographs, zoom, pixels):
    """Each as a `partial` that takes a grey image."""
    greys = [one.grey for one in photographs]
    labels = np.concatenate([one.labels().any(axis=0).ravel()[::7] for one in photographs])

    def nitzberg(sigma, window):
        rows = np.hstack([second_moments(grey, sigma, window)[0].reshape(2, -1)[:, ::7] for grey in greys]).T
        model = LogisticRegression(C=1e6, solver="newton-cholesky").fit(rows, labels)
        weights = np.append(model.coef_, model.intercept_).astype(float).round(3).tolist()
        return partial(nitzberg_map, sigma=sigma, window=window, weights=weights)

    def best(candidates):
        return max(candidates, key=lambda detect: measured(list(map(detect, greys)), photographs, pixels)["ods"])

    return {
        "Canny": best(partial(canny_map, sigma=sigma * zoom) for sigma in _CANNY_SIGMAS),
        "Nitzberg": best(nitzberg(sigma * zoom, window * zoom) for sigma, window in _NITZBERG_SIGMAS),
    }
