"""The best subgraph of the candidate paths, as an integer programme.

Maximise the chosen paths' gains less a cost for each seed at which exactly one of them ends, with no two rivals chosen.
"""

import numpy as np
from scipy.sparse import coo_array

from boundreg_dask.crests.chains import groups
from boundreg_dask.jit import compiled

_OUT, _IN, _OPEN = 0, 1, 2
_FEW = 14  # up to so many paths, trying every subset is quicker than starting HiGHS
_TANGLE = 1000  # paths; noise gives 20,000 in a block, where the exact optimum takes ten times as long
_NODE_LIMIT = 200  # and no time limit, which would make the result depend on the machine


def best_subgraph(seeds: np.ndarray, gains: np.ndarray, end_costs: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Which paths to keep. `seeds` is (path, end); `gains` of paths and `end_costs` of seeds are integers."""
    state = np.full(len(gains), _OPEN, np.int8)
    state[seeds[:, 0] == seeds[:, 1]] = _OUT
    _fix_certain(seeds, gains, end_costs, rivals, state)
    while (state == _OPEN).any():
        _decide(seeds, gains, end_costs, rivals, state)
    return state == _IN


def _decide(seeds: np.ndarray, gains: np.ndarray, end_costs: np.ndarray, rivals: np.ndarray, state: np.ndarray) -> None:
    """Decide the open paths. Of a tangle too large to solve, decide only those that its relaxation is sure of."""
    degrees = np.bincount(seeds[state == _IN].ravel(), minlength=len(end_costs))
    undecided = np.flatnonzero(state == _OPEN)
    rivals = np.searchsorted(undecided, rivals[(state[rivals] == _OPEN).all(axis=1)])
    seeds, gains, count = seeds[undecided], gains[undecided], len(undecided)

    # Paths bear on each other only as rivals, or through a seed that could still be a dead end.
    path, side = np.nonzero(degrees[seeds] < 2)
    ties = np.concatenate([rivals, np.column_stack([path, count + seeds[path, side]])])
    part = groups(ties, count + len(end_costs))[:count]
    order = np.argsort(part, kind="stable")
    starts = np.flatnonzero(np.diff(part[order], prepend=-1, append=-1))
    ranks = np.empty(count, np.int64)
    ranks[order] = np.arange(count) - np.repeat(starts[:-1], np.diff(starts))
    large = np.bincount(part)[part] > _FEW
    barred, chosen = np.zeros(count, np.int64), np.zeros(count, bool)
    np.bitwise_or.at(barred, rivals.ravel(), 1 << np.minimum(ranks, _FEW)[rivals[:, ::-1].ravel()])
    _try_all_subsets(order, starts, seeds, gains, end_costs, barred, degrees.copy(), chosen)

    def solved(paths: np.ndarray, whole: bool) -> np.ndarray:
        among = (np.cumsum(paths) - 1)[rivals[paths[rivals[:, 0]]]]
        return _solve(seeds[paths], gains[paths], end_costs, among, degrees, whole)

    unsure = np.zeros(count, bool)
    if large.any():
        # The relaxation is far quicker, and is the optimum of every part in which it is whole.
        shares = solved(large, whole=False)
        chosen[large], unsure[large] = shares > 0.5, np.abs(shares - shares.round()) > 1e-6
        split = np.isin(part, part[unsure])
        if split.any() and (split.sum() <= _TANGLE or unsure[split].all()):
            chosen[split], unsure[split] = solved(split, whole=True) > 0.5, False
    state[undecided] = np.where(unsure, _OPEN, chosen)


def _solve(
    seeds: np.ndarray, gains: np.ndarray, end_costs: np.ndarray, rivals: np.ndarray, degrees: np.ndarray, whole: bool
) -> np.ndarray:
    """How much of each path is kept. `degrees` counts the paths at each seed that are chosen already."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import, and sparse scenes do without

    count = len(gains)
    path, side = np.nonzero(degrees[seeds] < 2)
    loose, seed = np.unique(seeds[path, side], return_inverse=True)
    meeting = coo_array((np.ones(len(path)), (seed, path)), shape=(len(loose), count)).tocsr()
    # A seed is a dead end if a path there is chosen and no other is: end + the others >= that path.
    bare, held = np.flatnonzero(degrees[loose][seed] == 0), np.flatnonzero(degrees[loose] == 1)
    at = np.concatenate([seed[bare], held])
    others, numbers = meeting[at].tocoo(), np.arange(len(at))
    rows = [others.row, numbers[: len(bare)], numbers, len(at) + np.arange(rivals.size) // 2]
    columns = [others.col, path[bare], count + at, rivals.ravel()]
    values = np.repeat([1.0, -2.0, 1.0, -1.0], [len(part) for part in rows])
    least = np.repeat([0, 1, -1], [len(bare), len(held), len(rivals)])
    matrix = coo_array((values, (np.concatenate(rows), np.concatenate(columns))), (len(least), count + len(loose)))
    costs = np.concatenate([-gains, end_costs[loose]])
    result = milp(
        costs,
        integrality=whole & (np.arange(len(costs)) < count),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(matrix, least),
        options={"node_limit": _NODE_LIMIT, "presolve": whole},
    )
    if result.x is not None:
        return result.x[:count]
    chosen = gains > 0  # the limit came before any solution
    chosen[np.where(gains[rivals[:, 0]] < gains[rivals[:, 1]], *rivals.T)] = False
    return chosen.astype(float)


@compiled
def _fix_certain(
    seeds: np.ndarray, gains: np.ndarray, end_costs: np.ndarray, rivals: np.ndarray, state: np.ndarray
) -> None:
    """Decide each path that pays, or cannot pay, whatever becomes of those that are still open."""
    sure, possible = np.zeros(len(end_costs), np.int64), np.zeros(len(end_costs), np.int64)
    for path in range(len(gains)):
        for side in range(2):
            possible[seeds[path, side]] += state[path] == _OPEN
    changed = True
    while changed:
        changed = False
        contested = np.zeros(len(gains), np.bool_)
        for pair in range(len(rivals)):
            for side in range(2):
                contested[rivals[pair, side]] |= state[rivals[pair, 1 - side]] != _OUT
        for path in range(len(gains)):
            if state[path] != _OPEN:
                continue
            worst = best = gains[path]
            for side in range(2):
                seed = seeds[path, side]
                fewest, most, cost = sure[seed], possible[seed] - 1, end_costs[seed]
                # With no other path at the seed this one makes a dead end, and with one other it mends one.
                worst += -cost if fewest == 0 else cost if most == 1 else 0
                best += -cost if most == 0 else cost if fewest <= 1 else 0
            if best <= 0 or (worst >= 0 and not contested[path]):
                state[path], changed = _OUT if best <= 0 else _IN, True
                for side in range(2):
                    sure[seeds[path, side]] += best > 0
                    possible[seeds[path, side]] -= best <= 0


@compiled
def _try_all_subsets(
    order: np.ndarray,
    starts: np.ndarray,
    seeds: np.ndarray,
    gains: np.ndarray,
    end_costs: np.ndarray,
    barred: np.ndarray,
    degrees: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Solve each small part, in Gray's order so that one path changes at a time. `barred` has its rivals' bits."""
    for part in range(len(starts) - 1):
        paths = order[starts[part] : starts[part + 1]]
        if len(paths) > _FEW:
            continue
        subset = value = clashes = best = best_subset = 0
        for step in range(1, 1 << len(paths)):
            bit = 0
            while not step >> bit & 1:
                bit += 1
            subset ^= 1 << bit
            path, change = paths[bit], 1 if subset >> bit & 1 else -1
            value += change * gains[path]
            clashing = subset & barred[path]
            while clashing:
                clashes, clashing = clashes + change, clashing & (clashing - 1)
            for side in range(2):
                seed = seeds[path, side]
                value += end_costs[seed] * (int(degrees[seed] == 1) - int(degrees[seed] + change == 1))
                degrees[seed] += change
            if value > best and not clashes:
                best, best_subset = value, subset
        for bit in range(len(paths)):
            chosen[paths[bit]] = best_subset >> bit & 1
