"""What labelled lines look like, learned while their places are still in doubt."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.alignment.matching import best_shifts, mean_by_shift
from boundreg_dask.training.aligning.tile_view import TileView

_SAMPLES = 8000  # on the lines, and as many around them
_AROUND = 25  # base pixels
_NEIGHBOURHOODS = 160
_ON_LINES = 0.5  # how far a score stands above its surroundings there, as a trained model's might


@dataclass(frozen=True, eq=False)
class Appearance:
    """A perceptron with one hidden layer, which tells pixels on the lines from those around them."""

    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray]
    around: float  # its mean output around the lines
    contrast: float  # how much higher that is on them

    @classmethod
    def learn(cls, views: Sequence[TileView], lines: Sequence[LinePoints]) -> Appearance:
        from sklearn.neural_network import MLPClassifier  # it is slow to import

        random, total, on, around = np.random.default_rng(0), sum(len(one.points) for one in lines), [], []
        for view, own in zip(views, lines, strict=True):
            drawn = own.chosen(random.integers(len(own.points), size=_SAMPLES * len(own.points) // total + 1))
            on.append(view.planes_at(drawn.points + drawn.normals * random.normal(size=(len(drawn.points), 1))))
            around.append(view.planes_at(random.normal(drawn.points, _AROUND)))
        samples = np.concatenate([*on, *around])
        is_on = np.arange(len(samples)) < sum(map(len, on))
        mean, deviation = samples.mean(axis=0), samples.std(axis=0) + np.float32(1e-4)
        samples = (samples - mean) / deviation
        network = MLPClassifier((24,), batch_size=400, learning_rate_init=0.01, alpha=0.01, max_iter=12, random_state=0)
        warnings.filterwarnings("ignore", message=r".*Maximum iterations \(12\)")  # it is meant to be quick
        chances = network.fit(samples, is_on).predict_proba(samples)[:, 1]
        first, level = network.coefs_[0] / deviation[:, None], float(chances[~is_on].mean())
        biases = network.intercepts_[0] - mean @ first, network.intercepts_[1]
        return cls((first, network.coefs_[1][:, 0]), biases, level, float(chances[is_on].mean()) - level)

    def score(self, view: TileView) -> Plane:
        hidden = np.maximum(np.tensordot(view.planes, self.weights[0], (0, 0)) + self.biases[0], 0)
        chances = expit(hidden @ self.weights[1] + self.biases[1])
        return view.as_score((chances - self.around) * (_ON_LINES / max(self.contrast, 0.15)))


def striking_scores(views: Sequence[TileView]) -> list[Plane]:
    """A first guess that does not trust the labels' places at all.

    It is the weighting of the planes in which the lines stand out most, once they are shifted to suit it.
    """
    means = np.concatenate([_means(view, _NEIGHBOURHOODS // len(views) + 1) for view in views])
    means -= means.mean(axis=1, keepdims=True)
    rows = np.concatenate(means).astype(float)
    covariance = rows.T @ rows / len(rows)
    inverse = np.linalg.pinv(covariance + 0.02 * np.diag(np.diag(covariance)), hermitian=True)

    def climbed(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Shifts for the weights and weights for the shifts, in turn."""
        for _ in range(5):
            look = means[np.arange(len(means)), best_shifts(means @ weights.astype(np.float32))].mean(axis=0)
            weights = inverse @ look
        return float(weights @ look), weights

    contrast, weights = max(
        (climbed(sign * one) for one in np.eye(len(inverse)) for sign in (1, -1)), key=lambda one: one[0]
    )
    sums = [
        np.tensordot((weights * _ON_LINES / max(contrast, 1e-9)).astype(np.float32), view.planes, 1) for view in views
    ]
    return [view.as_score(own - own[view.valid].mean()) for view, own in zip(views, sums, strict=True)]


def _means(view: TileView, count: int) -> np.ndarray:
    """Of the planes along the lines as (neighbourhood, shift, plane), in the neighbourhoods with most line."""
    centred = ((plane - plane[view.valid].mean(dtype=np.float32)) * view.valid for plane in view.planes)
    means, lengths = zip(*(mean_by_shift(view.lines, Plane(one, view.window)) for one in centred), strict=True)
    order = np.argsort(-lengths[0], kind="stable")
    return np.stack(means, axis=2)[order[lengths[0][order] >= lengths[0].max() / 8][:count]]
