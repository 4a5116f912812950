"""Boosted trees as tables of complete trees, and the compiler that makes them from LightGBM's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_DEPTH = 8
UNIT = 2.0**-20  # what one count of a sum of leaves is worth


@dataclass(frozen=True)
class Forest:
    """Node n of a tree has children 2n and 2n + 1; the root is node 1, and column 0 is unused.

    A pixel goes right where its feature exceeds the threshold. A leaf is worth `leaves * steps * UNIT`: each tree
    has its own step, so that one byte resolves the small leaves of late trees as finely as the first tree's.
    """

    features: np.ndarray  # (tree, node) int32
    thresholds: np.ndarray  # (tree, node) uint8
    leaves: np.ndarray  # (tree, leaf) int8
    steps: np.ndarray  # (tree,) int32
    bias: int

    def __post_init__(self) -> None:
        tables = self.features, self.thresholds, self.leaves, self.steps
        if [table.dtype for table in tables] != [np.int32, np.uint8, np.int8, np.int32]:
            raise ValueError("the tree tables have the wrong types")
        shape = self.features.shape
        if len(shape) != 2 or [table.shape for table in tables[1:]] != [shape, shape, shape[:1]] or not shape[0]:
            raise ValueError("the tree tables have the wrong shapes")
        if not 1 <= self.depth <= MAX_DEPTH or shape[1] != 1 << self.depth or self.features.min() < 0:
            raise ValueError("the trees are not complete")
        if abs(self.bias) + 128 * int(np.abs(self.steps.astype(np.int64)).sum()) >= 2**31:
            raise ValueError("the leaves are too large")

    @property
    def depth(self) -> int:
        return int(self.features.shape[1]).bit_length() - 1

    def packed(self, row_offsets: np.ndarray) -> np.ndarray:
        """The kernel's layout, given the byte offset of the row that each node reads.

        A tree is three runs of 32-bit words: the nodes' rows (with the tree's step in place 0), thresholds and leaves.
        Then come the thresholds and the leaves as tables of 64 bytes, by their nodes' numbers modulo 64.
        """
        parts = [part.view(np.uint8) for part in (self.thresholds, self.leaves)]
        fourfold = [part.astype(np.uint32) * 0x01010101 for part in parts]
        tables = [part.take(np.arange(64), axis=1, mode="wrap").view(np.uint32) for part in parts]
        trees = np.ascontiguousarray(np.hstack([row_offsets.astype(np.uint32), *fourfold, *tables]))
        trees[:, 0] = self.steps
        return trees

    @property
    def rounding(self) -> float:
        """The most by which a prediction can differ from that of the trees that these were compiled from."""
        return float((self.steps / 2 + 0.5).sum() * UNIT)


def chain_forests(forests: Sequence[Forest], first_features: Sequence[int]) -> Forest:
    """One forest that sums several, each of whose features are numbered from its own first."""
    features = np.vstack(
        [forest.features + np.int32(first) for forest, first in zip(forests, first_features, strict=True)]
    )
    tables = {
        name: np.concatenate([getattr(forest, name) for forest in forests])
        for name in ("thresholds", "leaves", "steps")
    }
    return Forest(features, **tables, bias=sum(forest.bias for forest in forests))


def compile_forest(dump: dict[str, Any], depth: int) -> Forest:
    """Compile `Booster.dump_model()` of trees no deeper than `depth` that were trained on bytes."""
    shape = len(dump["tree_info"]), 1 << depth
    features, thresholds, values = np.zeros(shape, np.int32), np.full(shape, 255, np.uint8), np.zeros(shape)

    def place(tree: int, node: dict[str, Any], number: int, levels: int) -> None:
        if "leaf_value" in node:
            first = (number << levels) - shape[1]
            values[tree, first : first + (1 << levels)] = node["leaf_value"]
            return
        if not levels or node["decision_type"] != "<=" or not 0 <= node["threshold"] < 256:
            raise ValueError(f"only trees of depth {depth} that compare bytes can be compiled")
        features[tree, number], thresholds[tree, number] = node["split_feature"], math.floor(node["threshold"])
        place(tree, node["left_child"], 2 * number, levels - 1)
        place(tree, node["right_child"], 2 * number + 1, levels - 1)

    for tree, info in enumerate(dump["tree_info"]):
        place(tree, info["tree_structure"], 1, depth)
    middles = np.rint((values.max(axis=1) + values.min(axis=1)) / 2 / UNIT)
    counts = values / UNIT - middles[:, None]
    steps = np.maximum(np.ceil(np.abs(counts).max(axis=1) / 127), 1)
    leaves = np.rint(counts / steps[:, None]).astype(np.int8)
    return Forest(features, thresholds, leaves, steps.astype(np.int32), int(middles.sum()))
