"""The memory plan: the tile size follows from the model's halo and the memory of a worker."""

import math
from dataclasses import dataclass

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window

LARGEST, USUAL, SMALLEST = 2560, 1536, 64  # automatic tile sides, in working pixels
_LEAN = 1.25 * 2**30  # bytes; beyond this, getting the memory for a tile above the usual costs more than halos do
_PROCESS = 400 * 2**20  # bytes of libraries and compiled code, which automatic tiles leave room for
_WORTHWHILE = 384  # but not by going below this side, where nearly all the work would be halos
MAX_CHUNK, MAX_TILES = 768, 2_000_000


@dataclass(frozen=True)
class TileCost:
    halo: int  # working pixels
    bytes_per_pixel: float  # of a tile with its halo
    fixed_bytes: float  # reading and exporting, which go by blocks of their own size
    input_pixels: float  # along one side of a working pixel

    def peak(self, side: int, extent: Window) -> float:
        rows, columns = (min(side, length) + 2 * self.halo for length in extent.shape)
        return rows * columns * self.bytes_per_pixel + self.fixed_bytes


@dataclass(frozen=True)
class Plan:
    extent: Window  # working pixels
    side: int
    cost: TileCost
    memory: float  # what one thread may use

    @property
    def chunk(self) -> int:
        """Whole chunks make a tile, so that each has one writer."""
        return self.side // math.ceil(self.side / MAX_CHUNK)

    @property
    def count(self) -> int:
        return self.extent.tile_count(self.side)

    @property
    def peak_bytes(self) -> float:
        return self.cost.peak(self.side, self.extent)

    @property
    def tile_bytes(self) -> float:
        """The part of the peak that follows the tile's size."""
        return self.peak_bytes - self.cost.fixed_bytes

    @property
    def tile_size(self) -> int:
        """In input pixels, as the user gives it."""
        return math.floor(self.side * self.cost.input_pixels)


def make_plan(
    extent: Window, cost: TileCost, memory: float, threads: int, tiles: bool = True, tile_size: int | None = None
) -> Plan:
    """`memory` is what one thread may use."""
    if tile_size is not None and (tile_size < 1 or not tiles):
        raise InputError("--tile-size takes a number of pixels, from 1, and does not go with --no-tiles.")
    sides = range(LARGEST, SMALLEST - 1, -SMALLEST)
    fitting = [side for side in sides if cost.peak(side, extent) <= (memory if side <= USUAL else min(memory, _LEAN))]
    if tile_size is None and tiles:
        spare = memory - _PROCESS / threads
        modest = [side for side in fitting if side <= _WORTHWHILE or cost.peak(side, extent) <= spare]
        side = _even_split(extent, modest[0], threads) if modest else SMALLEST
    else:
        side = min(math.ceil((tile_size or 2**62) / cost.input_pixels), max(extent.shape))
    chunks = math.ceil(side / MAX_CHUNK)
    plan = Plan(extent, math.ceil(side / chunks) * chunks, cost, memory)
    if plan.peak_bytes > memory and not (fitting and tile_size is None and tiles):
        remedy = (
            f"Even the smallest tiles need {cost.peak(SMALLEST, extent) / 2**20:,.0f} MiB: "
            "use fewer workers or more memory."
        )
        if fitting:
            remedy = f"--tile-size {Plan(extent, fitting[0], cost, memory).tile_size} fits."
        raise InputError(
            f"A tile of {plan.tile_size:,} pixels needs about {plan.peak_bytes / 2**20:,.0f} MiB of memory, "
            f"and each worker thread has {memory / 2**20:,.0f} MiB. {remedy}"
        )
    if plan.count > MAX_TILES:
        raise InputError(
            f"That makes {plan.count:,} tiles; the limit is {MAX_TILES:,}. Use a larger --tile-size, or --bounds."
        )
    return plan


def _even_split(extent: Window, largest: int, threads: int) -> int:
    """The side that should finish first: large tiles waste less on halos, small ones leave fewer threads idle."""
    longest = max(extent.shape)
    fewest = math.ceil(longest / largest)
    sides = [math.ceil(longest / parts) for parts in range(fewest, 3 * fewest + 1)]

    def duration(side: int) -> float:
        return math.ceil(extent.tile_count(side) / threads) * math.prod(min(side, n) + 120 for n in extent.shape)

    return min((side for side in sides if side >= min(256, sides[0])), key=duration)
