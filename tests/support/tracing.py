"""Lines from a score that a test has drawn, in blocks and shards of any size."""

from contextlib import contextmanager
from unittest.mock import patch

from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.lines import TraceOptions
from boundreg_dask.pipeline.network import Network
from boundreg_dask.pipeline.part import WHOLE
from boundreg_dask.pipeline.scene_scores import SceneScores


@contextmanager
def sides(block, shard):
    """Only the client needs to know them."""
    with patch("boundreg_dask.pipeline.scene_scores.BLOCK", block), patch("boundreg_dask.pipeline.shards.SIDE", shard):
        yield


def network_of(scores, base, settings, block=2048, shard=4096, tracer=None, part=WHOLE, **options):
    with sides(block, shard):
        scene = SceneScores.whole(scores, base, settings, tracer=tracer, part=part)
        return Network.of(Graph(), scene, TraceOptions(**options), Workers())
