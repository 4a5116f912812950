"""Sheets: a few rectangles that hold all of a sparse scene, so that no picture is spent on its gaps."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from boundreg_dask.geometry.windows import Window

PIXELS, LONGEST = 3200**2, 8192  # in all the pictures of the sheets, and along the side of one
_MOST = 400


def sheets_over(footprints: Sequence[Window] | np.ndarray, extent: Window) -> list[Window]:
    """They do not overlap, and the largest is first. The emptiest is cut in two until all are half full."""
    whole = _within(np.array(footprints, np.int64).reshape(-1, 4), extent)
    if not len(whole):
        return [extent]
    heap = [_entry(whole)]
    while heap[0][0] < 0 and len(heap) < _MOST:
        _, sheet, own = heapq.heappop(heap)
        for half in _halves(sheet, own):
            heapq.heappush(heap, _entry(_within(own, half)))
    return sorted((sheet for _, sheet, _ in heap), key=lambda sheet: (-sheet.size, sheet))


def reduction(sheets: Sequence[Window]) -> float:
    """How many of the sheets' pixels one of their pictures' must span."""
    longest = max(max(sheet.shape) for sheet in sheets)
    return max(math.sqrt(sum(sheet.size for sheet in sheets) / PIXELS), longest / LONGEST)


def _within(footprints: np.ndarray, window: Window) -> np.ndarray:
    clipped = np.clip(footprints, window[:2] * 2, window[2:] * 2)
    return clipped[(clipped[:, 2:] > clipped[:, :2]).all(axis=1)]


def _entry(footprints: np.ndarray) -> tuple[int, Window, np.ndarray]:
    sheet = Window(*footprints[:, :2].min(axis=0).tolist(), *footprints[:, 2:].max(axis=0).tolist())
    return 2 * int((footprints[:, 2:] - footprints[:, :2]).prod(axis=1).sum()) - sheet.size, sheet, footprints


def _halves(sheet: Window, footprints: np.ndarray) -> tuple[Window, Window]:
    """Cut in the widest gap between footprints or, if there is none, in the middle of the longer side."""
    axis = int(sheet.shape[1] > sheet.shape[0])
    cuts = [(0.5, axis, (sheet[axis] + sheet[axis + 2]) // 2)]
    for axis in (0, 1):
        starts, stops = footprints[np.argsort(footprints[:, axis]), axis::2].T
        gaps = starts[1:] - np.maximum.accumulate(stops)[:-1]
        cuts.append((gaps.max(), axis, int(starts[1 + gaps.argmax()])))
    _, axis, cut = max(cuts)
    if axis:
        return sheet._replace(right=cut), sheet._replace(left=cut)
    return sheet._replace(bottom=cut), sheet._replace(top=cut)
