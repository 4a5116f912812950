"""The seven classifiers of Martin, Fowlkes and Malik (section 3), behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np

from boundreg_dask.filters.centres import nearest_centre
from boundreg_dask.pb.kernels import affine, descend, gaussian_sum, sigmoid

ClassifierName = Literal["density", "tree", "logistic", "quadratic", "boosted", "experts", "svm"]
_INDICES = ("features", "children")


@dataclass(frozen=True, eq=False)
class Classifier(ABC):
    """`arrays` holds `spread`, which each feature is divided by, and the arrays that `axes` names.

    The axis `feature` has one entry for each feature, and `weight` has one more for the offset.
    """

    name: ClassVar[ClassifierName]
    axes: ClassVar[dict[str, tuple[str | int, ...]]]
    arrays: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        axes = {"spread": ("feature",), **self.axes}
        if set(self.arrays) != set(axes) or not all((np.abs(array) < 1e30).all() for array in self.arrays.values()):
            raise ValueError("the classifier's arrays are missing or not finite")
        typed = {name: self.arrays[name].astype(np.int32 if name in _INDICES else np.float32, "C") for name in axes}
        object.__setattr__(self, "arrays", typed)
        count = self.feature_count
        lengths: dict[str | int, int] = {"feature": count, "weight": count + 1, 2: 2}
        for name, array in typed.items():
            wanted = tuple(lengths.setdefault(*pair) for pair in zip(axes[name], array.shape, strict=False))
            if array.ndim != len(axes[name]) or array.shape != wanted or not array.size:
                raise ValueError(f"the classifier's {name} has the wrong shape")
        chances = typed.get("chances", np.zeros(1))
        if (typed["spread"] <= 0).any() or chances.min() < 0 or chances.max() > 1 or not self._sound():
            raise ValueError("the classifier's values are out of range")

    def parts(self) -> dict[str, Any]:
        return {"classifier": self.name, **{f"classifier/{name}": array for name, array in self.arrays.items()}}

    @staticmethod
    def from_parts(parts: Mapping[str, Any]) -> "Classifier":
        kind = CLASSIFIERS[parts["classifier"]]
        return kind({name: parts[f"classifier/{name}"] for name in ("spread", *kind.axes)})

    @property
    def feature_count(self) -> int:
        return self.arrays["spread"].size

    def probability(self, features: np.ndarray) -> np.ndarray:
        """Of a boundary, for (feature, ...) points."""
        if len(features) != self.feature_count:
            raise ValueError(f"the classifier reads {self.feature_count} features, and was given {len(features)}")
        points = np.divide(features.reshape(len(features), -1), self.arrays["spread"][:, None], order="C", dtype="f4")
        return self._probability(points).reshape(features.shape[1:])

    def _sound(self) -> bool:
        return True

    @abstractmethod
    def _probability(self, points: np.ndarray) -> np.ndarray: ...


class Density(Classifier):
    """The share of boundary samples in a point's k-means cell, averaged over several runs."""

    name = "density"
    axes: ClassVar = {"centres": ("run", "cell", "feature"), "chances": ("run", "cell")}

    def _probability(self, points: np.ndarray) -> np.ndarray:
        runs = list(zip(self.arrays["centres"], self.arrays["chances"], strict=True))
        estimates = (chances[nearest_centre(points, centres)] for centres, chances in runs)
        return reduce(np.add, estimates) / np.float32(len(runs))


class Tree(Classifier):
    name = "tree"
    axes: ClassVar = {"features": ("node",), "thresholds": ("node",), "children": ("node", 2), "chances": ("node",)}

    def _sound(self) -> bool:
        """Children come after their parent, so that every descent ends."""
        features, children = self.arrays["features"], self.arrays["children"]
        onward = ((children > np.arange(len(children))[:, None]) & (children < len(children))).all(axis=1)
        return bool(((onward | ~children.any(axis=1)) & (features >= 0) & (features < self.feature_count)).all())

    def _probability(self, points: np.ndarray) -> np.ndarray:
        arrays = self.arrays
        return arrays["chances"][descend(points, arrays["features"], arrays["thresholds"], arrays["children"])]


class Logistic(Classifier):
    name = "logistic"
    axes: ClassVar = {"weights": ("weight",)}

    def _probability(self, points: np.ndarray) -> np.ndarray:
        return sigmoid(affine(points, self.arrays["weights"]))


class Quadratic(Classifier):
    """Logistic regression on the features and their products. Row i of `weights` is what feature i is multiplied by."""

    name = "quadratic"
    axes: ClassVar = {"weights": ("feature", "weight"), "offset": ()}

    def _probability(self, points: np.ndarray) -> np.ndarray:
        terms = (values * affine(points, row) for values, row in zip(points, self.arrays["weights"], strict=True))
        return sigmoid(sum(terms, self.arrays["offset"]))


class Boosted(Classifier):
    """Each round is a logistic regression whose confidence, from -1 to 1, counts `votes` times in the log-odds."""

    name = "boosted"
    axes: ClassVar = {"weights": ("round", "weight"), "votes": ("round",)}

    def _probability(self, points: np.ndarray) -> np.ndarray:
        rounds = zip(self.arrays["weights"], self.arrays["votes"], strict=True)
        return sigmoid(sum(vote * (2 * sigmoid(affine(points, weights)) - 1) for weights, vote in rounds))


class Experts(Classifier):
    """A complete tree of logistic regressions. Gate n gives the share of node 2n + 2, and the rest goes to 2n + 1."""

    name = "experts"
    axes: ClassVar = {"weights": ("node", "weight")}

    def _sound(self) -> bool:
        return (len(self.arrays["weights"]) + 1).bit_count() == 1

    def _probability(self, points: np.ndarray, node: int = 0) -> np.ndarray:
        own = sigmoid(affine(points, self.arrays["weights"][node]))
        if 2 * node + 1 >= len(self.arrays["weights"]):
            return own
        return (1 - own) * self._probability(points, 2 * node + 1) + own * self._probability(points, 2 * node + 2)


class SupportVectors(Classifier):
    """A Gaussian kernel machine. `weights` and `offset` include Platt's scaling, so they sum to log-odds."""

    name = "svm"
    axes: ClassVar = {"vectors": ("vector", "feature"), "weights": ("vector",), "gamma": (), "offset": ()}

    def _sound(self) -> bool:
        return bool(self.arrays["gamma"] > 0)

    def _probability(self, points: np.ndarray) -> np.ndarray:
        arrays = self.arrays
        return sigmoid(
            gaussian_sum(points, arrays["vectors"], arrays["weights"], arrays["gamma"][()]) + arrays["offset"]
        )


CLASSIFIERS: dict[str, type[Classifier]] = {
    kind.name: kind for kind in (Density, Tree, Logistic, Quadratic, Boosted, Experts, SupportVectors)
}
