"""The shapes of network that a bank can have, and how each learns."""

from typing import NamedTuple


class Design(NamedTuple):
    name: str
    widths: tuple[int, ...]  # the encoder's channels, at pixels of 4, 8 and 16 of those that it reads
    blocks: tuple[int, ...]  # residual blocks at each
    decoder: tuple[int, ...]  # channels, from the finest level
    rate: float
    imagenet: bool = False  # it starts as ResNet-18's first layers
    halved: bool = False  # it reads the working grid, and so sees twice as far for a quarter of the cost
    crops: int = 6  # in a batch
    side: int = 224  # of a crop, in base pixels


SMALL = Design("small", (32, 64, 128), (2, 2, 2), (32, 64), 4e-3)
LARGE = Design("large", (64, 128, 256), (2, 2, 2), (32, 64), 1e-3, imagenet=True)
# Where a region ends is told by all of it, and not by a thin line.
WIDE = LARGE._replace(name="wide", blocks=(2, 2, 1), decoder=(32, 32, 64), rate=3e-3, halved=True, crops=4, side=320)
WIDER = WIDE._replace(name="wider", blocks=(2, 2, 2))
