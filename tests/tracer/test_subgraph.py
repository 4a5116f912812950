from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boundreg_dask.tracer import subgraph
from boundreg_dask.tracer.subgraph import best_subgraph

NO_RIVALS = np.zeros((0, 2), np.int64)


def worth(chosen, seeds, gains, end_costs, rivals):
    dead_ends = np.bincount(seeds[chosen].ravel(), minlength=len(end_costs)) == 1
    return -np.inf if chosen[rivals].all(axis=1).any() else gains[chosen].sum() - end_costs[dead_ends].sum()


@pytest.mark.parametrize("solver", ["subsets", "highs"])
@settings(max_examples=60)
@given(st.integers(0, 9999))
def test_the_choice_is_the_best_of_all_subsets(solver, seed):
    random = np.random.default_rng(seed)
    seeds = np.array([random.choice(9, 2, replace=False) for _ in range(10)])
    rivals = np.array([random.choice(10, 2, replace=False) for _ in range(3)])
    problem = seeds, random.integers(-30, 30, 10), random.integers(0, 20, 9), rivals
    with pytest.MonkeyPatch.context() as patch:
        if solver == "highs":
            best_subgraph(*problem)  # compiled with the real limit
            patch.setattr(subgraph, "_FEW", 0)
        chosen = best_subgraph(*problem)
    assert worth(chosen, *problem) == max(worth(np.array(one), *problem) for one in product([False, True], repeat=10))


def test_a_doubtful_path_is_kept_between_two_roads_and_dropped_as_a_spur():
    seeds = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [3, 5]])
    chosen = best_subgraph(seeds, np.array([100, -15, 100, 100, 5]), np.full(6, 10), NO_RIVALS)
    assert chosen.tolist() == [True, True, True, True, False]


@pytest.mark.parametrize("seed", range(3))
def test_a_tangle_is_solved_nearly_as_well_in_pieces(seed, monkeypatch):
    random = np.random.default_rng(seed)
    firsts, others = random.integers(1000, size=1500), random.integers(1499, size=500)
    seeds = np.column_stack([np.sort(firsts), np.sort(firsts) + random.integers(1, 9, 1500)])
    problem = seeds, random.integers(-300, 300, 1500), np.full(1010, 320), np.column_stack([others, others + 1])
    monkeypatch.setattr(subgraph, "_TANGLE", 0)
    in_pieces = worth(best_subgraph(*problem), *problem)
    monkeypatch.setattr(subgraph, "_TANGLE", len(seeds))
    assert 0.97 < in_pieces / worth(best_subgraph(*problem), *problem) <= 1.001
