"""Runs of numbers that compiled code holds in registers, for sums of many terms that numba would keep in memory.

They are portable LLVM vectors, with +, - and * by another run or by a number of their own type. Nothing checks an
index: a run may pass the end of an array only if that is `roomy`. numba's cache does not watch this file, so empty it
after a change here.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types

intrinsic: Any = numba.extending.intrinsic  # callers leave out the first argument, which mypy cannot know
LANES, SHORT = 64, 16


def roomy(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An empty array that begins at a line of the cache, and has room for a run beyond its end."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    room = np.empty(size + 2 * LANES, dtype)
    return room[-room.ctypes.data % 64 // itemsize :][:size].reshape(shape)


def roomy_copy(plane: np.ndarray) -> np.ndarray:
    copy = roomy(plane.shape)
    copy[...] = plane
    return copy


class Run(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Run({dtype}, {count})")


@numba.extending.register_model(Run)
class _RunModel(numba.extending.models.PrimitiveModel):
    def __init__(self, models: Any, kind: Run) -> None:
        super().__init__(models, kind, ir.VectorType(models.lookup(kind.dtype).get_value_type(), kind.count))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, run: Run) -> Any:
    place = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(place, context.get_value_type(run).as_pointer())


def _loader(count: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            start, place = arguments
            return builder.load(_pointer(context, builder, array, start, place, signature.return_type), align=1)

        return Run(array.dtype, count)(array, types.intp), emit

    return load


load, load_short = _loader(LANES), _loader(SHORT)  # from a flat index of a contiguous array


@intrinsic
def store(_: Any, array: Any, index: Any, run: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start, place, values = arguments
        builder.store(values, _pointer(context, builder, array, start, place, run), align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, Run(array.dtype, run.count)), emit


@intrinsic
def floats(_: Any, run: Any) -> Any:
    """Of signed integers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(signature.return_type))

    return Run(types.float32, run.count)(run), emit


@intrinsic
def transpose(_: Any, source: Any, index: Any, pitch: Any, target: Any, place: Any, step: Any) -> Any:
    """Turn a square of SHORT numbers a side. Its rows lie `pitch` apart from `index`, and `step` from `place`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def rows(kind: Any, array: Any, first: Any, apart: Any) -> list[Any]:
            starts = (builder.add(first, builder.mul(apart, apart.type(row))) for row in range(SHORT))
            return [_pointer(context, builder, kind, array, start, Run(kind.dtype, SHORT)) for start in starts]

        half, runs = SHORT // 2, [builder.load(row, align=1) for row in rows(source, *arguments[:3])]
        zips = [[first + lane // 2 + SHORT * (lane % 2) for lane in range(SHORT)] for first in (0, half)]
        orders = [ir.Constant(ir.VectorType(ir.IntType(32), SHORT), order) for order in zips]
        for _round in range(SHORT.bit_length() - 1):
            runs = [builder.shuffle_vector(runs[k // 2], runs[k // 2 + half], orders[k % 2]) for k in range(SHORT)]
        for run, row in zip(runs, rows(target, *arguments[3:]), strict=True):
            builder.store(run, row, align=1)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    def typer(first: Any, second: Any) -> Any:
        return first if isinstance(first, Run) and second in (first, first.dtype) else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (first, second), run = arguments, signature.return_type
        if second.type != first.type:
            lanes = ir.Constant(ir.VectorType(ir.IntType(32), run.count), None)
            second = builder.shuffle_vector(builder.insert_element(first, second, ir.IntType(32)(0)), first, lanes)
        return getattr(builder, "f" * isinstance(run.dtype, types.Float) + instruction)(first, second)

    for one in operators:
        numba.extending.type_callable(one)(lambda _: typer)
        numba.extending.lower_builtin(one, Run, types.Any)(emit)


_define("add", operator.add, operator.iadd)
_define("sub", operator.sub)
_define("mul", operator.mul)
