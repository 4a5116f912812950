"""LightGBM's two collective operations, over any way of exchanging bytes.

Its own network listens on every interface, with no authentication and no TLS. `LGBM_NetworkInitWithFunctions`, of
its C API, takes these in its place. Their signatures are in LightGBM's `meta.h`.
"""

import ctypes
import os
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_void_p
from typing import Any

import threadpoolctl

Exchange = Callable[[list[bytes]], list[bytes]]  # from a block for each rank to the block from each rank
_Sizes = POINTER(c_int32)
_Reduce = CFUNCTYPE(None, c_void_p, c_void_p, c_int, c_int32)
_ReduceScatter = CFUNCTYPE(None, c_void_p, c_int32, c_int, _Sizes, _Sizes, c_int, c_void_p, c_int32, POINTER(_Reduce))
_Allgather = CFUNCTYPE(None, c_void_p, c_int32, _Sizes, _Sizes, c_int, c_void_p, c_int32)
_callbacks: list[Any] = []  # C holds no reference to them


class _LightGBM(threadpoolctl.LibController):
    """threadpoolctl finds a library that is loaded, wherever it was installed."""

    user_api = internal_api = "lightgbm"
    filename_prefixes = ("lib_lightgbm",)

    def get_num_threads(self) -> None: ...
    def set_num_threads(self, num_threads: int) -> None: ...
    def get_version(self) -> None: ...


def join_network(rank: int, size: int, exchange: Exchange) -> None:
    """Make this thread's fits one share of `size`. It ends the process if an exchange fails."""
    import lightgbm  # noqa: F401

    def allgather(source: int, length: int, starts: Any, lengths: Any, _count: int, target: int, _total: int) -> None:
        for sender, block in enumerate(exchange([ctypes.string_at(source, length)] * size)):
            _copy(block, target + starts[sender], lengths[sender])

    def reduce_scatter(
        source: int, _length: int, item: int, starts: Any, lengths: Any, _count: int, target: int, _room: int, add: Any
    ) -> None:
        first, *others = exchange([ctypes.string_at(source + starts[to], lengths[to]) for to in range(size)])
        _copy(first, target, lengths[rank])
        for block in others:  # in the order of the ranks, so that the sums repeat exactly
            add[0](_checked(block, lengths[rank]), target, item, len(block))

    threadpoolctl.register(_LightGBM)
    library = threadpoolctl.ThreadpoolController().select(user_api="lightgbm").lib_controllers[0].dynlib
    _callbacks[:] = _ReduceScatter(_or_exit(reduce_scatter)), _Allgather(_or_exit(allgather))
    if library.LGBM_NetworkInitWithFunctions(size, rank, *_callbacks):
        raise RuntimeError("LightGBM refused its network.")


def _checked(block: bytes, length: int) -> bytes:
    if len(block) != length:
        raise RuntimeError(f"A peer sent {len(block)} bytes where {length} were due.")
    return block


def _copy(block: bytes, target: int, length: int) -> None:
    ctypes.memmove(target, _checked(block, length), length)


def _or_exit(function: Callable[..., None]) -> Callable[..., None]:
    """An exception cannot pass through C, and LightGBM would go on with whatever its buffer held."""

    def call(*arguments: Any) -> None:
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    return call
