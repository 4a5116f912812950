"""The C allocator's settings for a process that runs our tasks."""

import ctypes
import platform
from functools import cache


@cache
def reuse_freed_memory() -> None:
    """Every tile allocates the same large arrays, and glibc would hand each back to the system to be zeroed again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8  # mallopt's numbers
        for option, value in {trim_threshold: 2**30, mmap_threshold: 256 * 2**20, arena_max: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Once the tiles are done, the system can put their memory to other use, such as the files that follow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
