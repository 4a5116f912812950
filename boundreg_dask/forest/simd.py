"""The vector kernel's inner loops, as portable LLVM vectors of 64 pixels.

They take raw addresses and check nothing: call them only through `kernel`. The compiled callers are in this file
too, because numba's cache does not watch other files.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from boundreg_dask.jit import compiled

intrinsic: Any = numba.extending.intrinsic  # callers leave out the first argument, which mypy cannot know
LANES, GROUP = 64, 16  # pixels at a time; planes that one load reads
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
BYTES, WORDS, SUMS = (ir.VectorType(kind, LANES) for kind in (I8, I16, I32))


def _load(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, I64(offset)), kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    lanes = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    return _shuffle(builder, builder.insert_element(empty, value, I32(0)), empty, [0] * lanes)


def _splat_byte(builder: Any, address: Any, offset: int) -> Any:
    """Tables hold each byte four times over, because processors broadcast 32 bits as part of a load."""
    return builder.bitcast(_splat(builder, _load(builder, address, I32, offset), LANES // 4), BYTES)


@intrinsic(prefer_literal=True)
def _gather(_: Any, count: Any, pixels: Any, poses: Any, offsets: Any, rows: Any) -> Any:
    """Read `count` groups of planes at one stencil point for 64 pixels, and transpose them to one row per plane."""
    if not isinstance(count, numba.types.IntegerLiteral):
        return None
    size = GROUP * count.literal_value

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        _count, pixels, poses, offsets, rows = arguments

        def probe(lane: int) -> Any:
            offset = _load(builder, builder.add(offsets, _load(builder, poses, I64, lane * 8)), I64)
            return _load(builder, builder.add(_load(builder, pixels, I64, lane * 8), offset), ir.VectorType(I8, size))

        def two(lane: int) -> Any:
            return _shuffle(builder, probe(lane), probe(lane + 16), range(2 * size))

        def by_group(low: Any, high: Any) -> list[Any]:
            order = np.arange(4 * size).reshape(4, -1, GROUP).swapaxes(0, 1).reshape(-1, LANES)
            return [_shuffle(builder, low, high, own) for own in order.tolist()]

        unpack = [[q * 16 + h * 8 + e // 2 + 64 * (e % 2) for q in range(4) for e in range(16)] for h in (0, 1)]
        for group, read in enumerate(zip(*[by_group(two(lane), two(lane + 32)) for lane in range(16)], strict=True)):
            vectors = list(read)
            for _round in range(4):  # four rounds of byte unpacking transpose 16 x 16
                vectors = [_shuffle(builder, vectors[k // 2], vectors[k // 2 + 8], unpack[k % 2]) for k in range(16)]
            for plane, vector in enumerate(vectors, group * GROUP):
                _store(builder, vector, builder.add(rows, I64(LANES * plane)))
        return context.get_dummy_value()

    return numba.void(count, *[numba.int64] * 4), emit


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    """Any address will do: a wrong one is ignored."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        to_read, into_second_cache, as_data = I32(0), I32(2), I32(1)
        fetch = builder.module.declare_intrinsic("llvm.prefetch", kind.args[:1], kind)
        builder.call(fetch, [builder.inttoptr(arguments[0], kind.args[0]), to_read, into_second_cache, as_data])
        return context.get_dummy_value()

    return numba.void(numba.int64), emit


@intrinsic
def _combine(_: Any, first: Any, second: Any, operation: Any, row: Any) -> Any:
    """Operations 0 to 4: (a + b + 1) // 2, (a - b + 256) // 2, the lesser, the greater, and the gap between them."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first, second, operation, row = arguments
        a, b, one = _load(builder, first, BYTES), _load(builder, second, BYTES), ir.Constant(WORDS, [1] * LANES)

        def mean(other: Any) -> Any:
            total = builder.add(builder.zext(a, WORDS), builder.zext(other, WORDS))
            return builder.trunc(builder.lshr(builder.add(total, one), one), BYTES)

        def extreme(comparison: str) -> Any:
            return builder.select(builder.icmp_unsigned(comparison, a, b), a, b)

        results = (
            lambda: mean(b),
            lambda: mean(builder.not_(b)),
            lambda: extreme("<"),
            lambda: extreme(">"),
            lambda: builder.sub(extreme(">"), extreme("<")),
        )
        done = builder.append_basic_block()
        switch = builder.switch(operation, done)
        for number, result in enumerate(results):
            switch.add_case(I64(number), case := builder.append_basic_block())
            builder.position_at_end(case)
            _store(builder, result(), row)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 4), emit


def _row(builder: Any, rows: Any, tree: Any, node: int) -> Any:
    return _load(builder, builder.add(rows, builder.zext(_load(builder, tree, I32, 4 * node), I64)), BYTES)


def _compared_leaves(builder: Any, rows: Any, tree: Any, size: int, node: int = 1) -> Any:
    """Compare at every node, and select the leaf."""
    own = _splat_byte(builder, tree, 4 * (size + node))
    if node >= size:
        return own
    right, left = (_compared_leaves(builder, rows, tree, size, child) for child in (2 * node + 1, 2 * node))
    return builder.select(builder.icmp_unsigned(">", _row(builder, rows, tree, node), own), right, left)


def _looked_up_leaves(builder: Any, rows: Any, tree: Any, size: int) -> Any:
    """Compare once at each level, with each pixel's own feature and threshold. That takes a third of the loads.

    It needs a processor that looks up 64 bytes at once.
    """
    kind = ir.FunctionType(BYTES, [BYTES, BYTES])
    look_up = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.permvar.qi.512")
    thresholds, leaves = (_load(builder, tree, BYTES, 12 * size + start) for start in (0, LANES))
    nodes = ir.Constant(BYTES, [1] * LANES)
    turns: list[Any] = []

    def feature(node: int, known: int) -> Any:
        """The earliest turns are applied first, so that little has to wait for the latest."""
        if not known:
            return _row(builder, rows, tree, node)
        right, left = feature(node + 2 ** (len(turns) - known), known - 1), feature(node, known - 1)
        return builder.select(turns[known - 1], right, left)

    for level in range(size.bit_length() - 1):
        threshold = builder.call(look_up, [thresholds, nodes])
        turns.append(builder.icmp_unsigned(">", feature(1 << level, level), threshold))
        nodes = builder.add(builder.add(nodes, nodes), builder.zext(turns[-1], BYTES))
    return builder.call(look_up, [leaves, nodes])


@intrinsic(prefer_literal=True)
def _add_trees(_: Any, depth: Any, rows: Any, trees: Any, count: Any, sums: Any) -> Any:
    """Sum the trees, as `Forest.packed` lays them out, with no branches."""
    if not isinstance(depth, numba.types.IntegerLiteral):
        return None
    size = 1 << depth.literal_value

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        _depth, rows, trees, count, sums = arguments
        looks_up = size <= LANES and "+avx512vbmi" in context.codegen().magic_tuple()[2].split(",")
        total = cgutils.alloca_once_value(builder, ir.Constant(SUMS, None))
        with cgutils.for_range(builder, count) as loop:
            tree = builder.add(trees, builder.mul(loop.index, I64(12 * size + 2 * LANES)))
            leaves = (_looked_up_leaves if looks_up else _compared_leaves)(builder, rows, tree, size)
            step = _splat(builder, _load(builder, tree, I32), LANES)
            builder.store(builder.add(builder.load(total), builder.mul(builder.sext(leaves, SUMS), step)), total)
        _store(builder, builder.load(total), sums)
        return context.get_dummy_value()

    return numba.void(depth, *[numba.int64] * 4), emit


@compiled
def fill_rows(
    planes: int, places: np.ndarray, poses: np.ndarray, offsets: np.ndarray, pairs: np.ndarray, scratch: np.ndarray
) -> None:
    """Make the feature rows of 64 pixels. The scratch space holds two tables of lanes, then the rows.

    A probe has an offset for each pose and then its number of groups, 1 or 2.
    """
    lanes = np.int64(scratch.ctypes.data)
    for lane in range(LANES):
        scratch[lane] = planes + places[lane]
        scratch[LANES + lane] = np.int64(poses[lane]) * 8
    rows = combined = lanes + 2 * LANES * 8
    for probe in range(len(offsets)):
        table = np.int64(offsets.ctypes.data) + probe * offsets.shape[1] * 8
        if offsets[probe, -1] == 2:
            _gather(2, lanes, lanes + LANES * 8, table, combined)
        else:
            _gather(1, lanes, lanes + LANES * 8, table, combined)
        combined += offsets[probe, -1] * GROUP * LANES
    for pair in range(len(pairs)):
        _combine(rows + pairs[pair, 0], rows + pairs[pair, 1], pairs[pair, 2], combined + pair * LANES)


@cache
def tree_scorer(depth: int) -> Callable[..., None]:
    """The compiled loop that scores pixels with trees of one depth."""

    def score(
        planes: int,
        places: np.ndarray,
        poses: np.ndarray,
        offsets: np.ndarray,
        pairs: np.ndarray,
        scratch: np.ndarray,
        trees: np.ndarray,
        sums: np.ndarray,
        ahead: np.ndarray,
    ) -> None:
        rows = np.int64(scratch.ctypes.data) + 2 * LANES * 8
        for start in range(0, len(places), LANES):
            for place in places[start : start + LANES]:
                for offset in ahead:
                    _prefetch(planes + place + offset)
            fill_rows(planes, places[start:], poses[start:], offsets, pairs, scratch)
            _add_trees(depth, rows, np.int64(trees.ctypes.data), len(trees), np.int64(sums.ctypes.data) + 4 * start)

    score.__qualname__ = f"score_depth_{depth}"  # numba names its cache files after this
    return compiled(score)


@cache
def row_scorer(depth: int) -> Callable[..., None]:
    """The same for features that lie in rows already: `runs` holds the address of each 64 pixels' first row."""

    def score(runs: np.ndarray, trees: np.ndarray, sums: np.ndarray) -> None:
        for run in range(len(runs)):
            _add_trees(
                depth, runs[run], np.int64(trees.ctypes.data), len(trees), np.int64(sums.ctypes.data) + 4 * LANES * run
            )

    score.__qualname__ = f"score_rows_depth_{depth}"
    return compiled(score)
