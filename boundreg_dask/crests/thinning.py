"""Thinning with a bounded reach, so that a tile needs only a fixed halo."""

import numpy as np

from boundreg_dask.jit import compiled

_WORD = 64  # pixels


def thin(mask: np.ndarray, passes: int) -> np.ndarray:
    """Peel up to `passes` pixels off every side of each shape, keeping its topology. The reach is twice that."""
    rows = _packed(mask)
    _peel(rows.reshape(-1), rows.shape[1], passes)
    return _unpacked(rows, mask.shape[1])


def blobs(thinned: np.ndarray) -> np.ndarray:
    """What is still three pixels thick or more, because the passes ran out."""
    return _unpacked(_blobs(_packed(thinned)), thinned.shape[1])


def thin_lines(mask: np.ndarray, passes: int) -> np.ndarray:
    """What `thin` leaves, less its `blobs`."""
    rows = _packed(mask)
    _peel(rows.reshape(-1), rows.shape[1], passes)
    return _unpacked(rows & ~_blobs(rows), mask.shape[1])


def _packed(mask: np.ndarray) -> np.ndarray:
    """As bits, between two empty rows above and two below."""
    height, width = mask.shape
    rows = np.zeros((height + 4, width // _WORD + 1), "<u8")  # a spare bit keeps the rows apart
    rows[2:-2].view(np.uint8)[:, : -(-width // 8)] = np.packbits(np.asarray(mask, bool), axis=1, bitorder="little")
    return rows


def _unpacked(rows: np.ndarray, width: int) -> np.ndarray:
    return np.unpackbits(rows[2:-2].view(np.uint8), axis=1, count=width, bitorder="little").view(bool)


def _blobs(rows: np.ndarray) -> np.ndarray:
    """An erosion by 3 x 3 pixels, and then a dilation."""
    for join in (np.bitwise_and, np.bitwise_or):
        if not rows.any():
            break
        rows = join(join(np.roll(rows, 1, 0), rows), np.roll(rows, -1, 0))
        west, east = rows << 1 | np.roll(rows, 1) >> _WORD - 1, rows >> 1 | np.roll(rows, -1) << _WORD - 1
        rows = join(join(west, rows), east)
    return rows


@compiled
def _peel(words: np.ndarray, stride: int, passes: int) -> None:
    halfway = np.zeros_like(words)
    for _ in range(passes):
        if not _sub_pass(words, halfway, stride, np.uint64(0)) | _sub_pass(halfway, words, stride, ~np.uint64(0)):
            break


@compiled
def _sub_pass(source: np.ndarray, target: np.ndarray, stride: int, second: np.uint64) -> np.uint64:
    """Guo and Hall (1989), algorithm A1, on a word of pixels at a time. Returns 0 if nothing was removed."""
    above, level, below, result = (
        source[stride - 1 :],
        source[2 * stride - 1 :],
        source[3 * stride - 1 :],
        target[2 * stride :],
    )
    one, last, removed = np.uint64(1), np.uint64(_WORD - 1), np.uint64(0)
    for at in range(len(source) - 4 * stride):
        n, own, s = above[at + 1], level[at + 1], below[at + 1]
        nw, w, sw = n << one | above[at] >> last, own << one | level[at] >> last, s << one | below[at] >> last
        ne, e, se = (
            n >> one | above[at + 2] << last,
            own >> one | level[at + 2] << last,
            s >> one | below[at + 2] << last,
        )
        joined, split, _ = _at_least(~e & (ne | n), ~n & (nw | w), ~w & (sw | s), ~s & (se | e))
        _, two, four = _at_least(e | ne, n | nw, w | sw, s | se)
        _, other_two, other_four = _at_least(ne | n, nw | w, sw | s, se | e)
        sheltered = (ne | n | ~se) & e & ~second | (sw | s | ~nw) & w & second
        doomed = own & joined & ~split & two & other_two & ~(four & other_four) & ~sheltered
        result[at] = own ^ doomed
        removed |= doomed
    return removed


@compiled
def _at_least(a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64) -> tuple[np.uint64, np.uint64, np.uint64]:
    """The bits that are set in one or more of the four words, in two or more, and in all."""
    return a | b | c | d, a & b | c & d | (a | b) & (c | d), a & b & c & d
