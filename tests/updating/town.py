"""A painted town, and a layer of it that is out of date and some metres off."""

from functools import cache

import geopandas
import networkx
import numpy as np
import shapely

from tests.support.drawing import UTM, line, on_map, paint

KNOWN = {
    "north": line((0, 100), (150, 100), (700, 100)),
    "south west": line((0, 400), (150, 400)),
    "south east": line((150, 400), (550, 400), (700, 400)),
    "west": line((150, 0), (150, 100), (150, 400)),
    "under trees": line((150, 400), (150, 590)),
    "east": line((550, 0), (550, 400)),
    "dual": line((0, 680), (700, 680)),
}
MISSING = {"link": line((350, 100), (350, 400)), "close": line((550, 250), (660, 250))}
FAR_SIDE = line((0, 698), (700, 698))
GONE = {"gone": line((550, 400), (480, 560)), "dug up": line((250, 100), (250, 400))}
OUTSIDE = {"beyond": line((700, 400), (760, 420), (1500, 420)), "near": line((730, 150), (730, 300))}


@cache
def town_pixels():
    pixels = paint([*KNOWN.values(), *MISSING.values(), FAR_SIDE], (760, 700))
    pixels[:, 440:550, 130:170] = paint([], (110, 40))
    return pixels


def displaced(lines):
    return shapely.transform(lines, lambda points: points + (5, -4) + 1.5 * np.sin(points[:, ::-1] / 400))


def old_layer():
    lines = KNOWN | GONE | OUTSIDE
    fields = {"name": list(lines), "lanes": np.arange(len(lines))}
    return geopandas.GeoDataFrame(fields, geometry=on_map(displaced(np.array(list(lines.values())))), crs=UTM)


def routes(roads):
    """Joined only where vertices are the very same, as a router would join them."""
    graph = networkx.Graph()
    for part in shapely.get_parts(np.asarray(roads.geometry)):
        networkx.add_path(graph, part.coords)
    return graph
