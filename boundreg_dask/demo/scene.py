"""A drawn countryside with curved roads, trees, shadows and buildings, and the true centerlines."""

from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFilter
from scipy.interpolate import CubicSpline

_FINE = 2  # drawn at this many pixels to a metre
_SUN = np.array([2.5, -3.0])  # where a shadow falls, in metres
_ROOFS = [(150, 148, 145), (105, 104, 108), (170, 96, 80), (205, 203, 198), (120, 118, 115)]
_FIELDS = [(112, 128, 78), (140, 138, 92), (92, 114, 70), (150, 132, 102), (122, 140, 88)]


class DrawnScene(NamedTuple):
    pixels: np.ndarray  # (band, row, column) at 1 m
    roads: np.ndarray  # lines, as (x, y) in pixels
    widths: np.ndarray


def draw_scene(height: int, width: int, seed: int = 0, half_widths: tuple[float, float] = (3, 5)) -> DrawnScene:
    random, size = np.random.default_rng(seed), np.array([width, height])
    roads = _roads(size, random)
    network = shapely.multilinestrings(roads)
    canvas = _fields(size, random)
    pen = ImageDraw.Draw(canvas, "RGBA")
    widths = []
    for road in roads:
        half, grey = random.uniform(*half_widths), int(random.uniform(125, 165))
        widths.append(2 * half)
        _fill(pen, road.buffer(half + 1), (135, 128, 105))
        _fill(pen, road.buffer(half), (grey, grey, grey - 2))
    for house in _houses(roads, network, random):
        _fill(pen, shapely.transform(house, lambda points: points + _SUN), (10, 14, 24, 150))
        _fill(pen, house, _ROOFS[random.integers(len(_ROOFS))])
    trees = _trees(size, network, random)
    radii = random.uniform(2.5, 5.5, len(trees))
    for centre, radius in zip(trees, radii, strict=True):
        _disc(pen, centre + 1.5 * _SUN, radius, (10, 14, 24, 130))
    for centre, radius, light in zip(trees, radii, random.uniform(0.75, 1.25, len(trees)), strict=True):
        _disc(pen, centre, radius, tuple(int(light * part) for part in (50, 72, 44)))
        _disc(pen, centre - 0.3 * _SUN, radius / 2, tuple(int(light * part) for part in (72, 96, 56)))
    pixels = np.moveaxis(np.asarray(canvas.filter(ImageFilter.GaussianBlur(0.8)).reduce(_FINE)), -1, 0)
    grainy = pixels + random.normal(0, 4, pixels.shape[1:])
    inside, whole = shapely.get_parts(shapely.intersection(roads, shapely.box(0, 0, width, height)), return_index=True)
    seen = shapely.length(inside) > 0
    return DrawnScene(grainy.clip(1, 255).astype(np.uint8), inside[seen], np.array(widths)[whole[seen]])


def _fill(pen: ImageDraw.ImageDraw, polygon: shapely.Polygon, colour: tuple[int, ...]) -> None:
    pen.polygon((shapely.get_coordinates(polygon.exterior) * _FINE).ravel().tolist(), colour)


def _disc(pen: ImageDraw.ImageDraw, centre: np.ndarray, radius: float, colour: tuple[int, ...]) -> None:
    pen.circle((centre * _FINE).tolist(), radius * _FINE, colour)


def _roads(size: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Winding roads across and down the scene, and lanes that leave them."""
    roads = []
    for axis in (0, 1):
        count = max(1, round(size[1 - axis] / 300))
        knots = np.arange(-160, size[axis] + 320, 160)
        along = np.arange(-20, size[axis] + 24, 4)
        for middle in (np.arange(count) + 0.5) * size[1 - axis] / count:
            across = CubicSpline(knots, middle + random.uniform(-50, 50, len(knots)))(along)
            roads.append(shapely.LineString(np.column_stack([along, across][:: 1 - 2 * axis])))
    for _ in range(int(size.prod() / 25_000)):
        parent = roads[random.integers(len(roads))]
        start, heading = _beside(parent, random)
        headings = heading + np.arange(random.integers(18, 36)) * random.uniform(-0.04, 0.04)
        steps = 4 * np.column_stack([np.cos(headings), np.sin(headings)])
        lane = shapely.LineString(start + np.cumsum(np.vstack([[0, 0], steps]), axis=0))
        if shapely.distance(shapely.LineString(lane.coords[9:]), roads).min() > 28:
            roads.append(lane)
    return np.array(roads)


def _beside(road: shapely.LineString, random: np.random.Generator) -> tuple[np.ndarray, float]:
    """A point on a road, and the heading square to it on either side."""
    points = shapely.get_coordinates(road)
    index = random.integers(1, len(points) - 1)
    east, south = points[index + 1] - points[index - 1]
    return points[index], np.arctan2(south, east) + random.choice([-1, 1]) * np.pi / 2


def _fields(size: np.ndarray, random: np.random.Generator) -> Image.Image:
    canvas = Image.new("RGB", tuple((size * _FINE).tolist()), _FIELDS[0])
    pen = ImageDraw.Draw(canvas)
    sites = shapely.multipoints(random.random((4 + int(size.prod() / 14_000), 2)) * size)
    for field in shapely.get_parts(shapely.voronoi_polygons(sites, extend_to=shapely.box(0, 0, *size))):
        _fill(pen, field, _FIELDS[random.integers(len(_FIELDS))])
    mottle = Image.fromarray(random.integers(40, 190, size[::-1] // 7 + 1, np.uint8))
    return Image.blend(canvas, mottle.resize(canvas.size, Image.Resampling.BICUBIC).convert("RGB"), 0.1)


def _houses(roads: np.ndarray, network: shapely.Geometry, random: np.random.Generator) -> list[shapely.Polygon]:
    houses: list[shapely.Polygon] = []
    for road in roads:
        for _ in range(int(road.length / 35)):
            point, heading = _beside(road, random)
            ahead, aside = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
            centre = point + ahead * random.uniform(16, 30)
            deep, wide = ahead * random.uniform(4, 6), aside * random.uniform(5, 13)
            house = shapely.Polygon(
                [centre + deep + wide, centre + deep - wide, centre - deep - wide, centre - deep + wide]
            )
            if house.distance(network) > 8 and not shapely.dwithin(house, houses[-40:], 4).any():
                houses.append(house)
    return houses


def _trees(size: np.ndarray, network: shapely.Geometry, random: np.random.Generator) -> np.ndarray:
    """Woods and lone trees. Their crowns and shadows overhang the roads."""
    woods = random.random((1 + int(size.prod() / 50_000), 1, 2)) * size
    clumped = (woods + random.normal(0, 32, (len(woods), 260, 2))).reshape(-1, 2)
    trees = np.vstack([clumped, random.random((int(size.prod() / 900), 2)) * size])
    shapely.prepare(network)
    return trees[~shapely.dwithin(network, shapely.points(trees), 4.5)]
