"""A page is bounded for any scene, and does not depend on how the work was cut up."""

from contextlib import ExitStack

import numpy as np
import pyarrow
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.report.map import packing, selection, sheets
from boundreg_dask.report.map.layers import SHAPE, PartsLayer, open_layers
from boundreg_dask.report.pages import as_json
from boundreg_dask.report.preview import Preview, PreviewGrid
from boundreg_dask.storage.paths import locate
from boundreg_dask.vectors.geoparquet import write_geoparquet


def windows(farthest, longest):
    corner, side = st.integers(0, farthest), st.integers(1, longest)
    return st.builds(lambda top, left, *shape: Window.of_shape(shape).shift(top, left), corner, corner, side, side)


@settings(max_examples=40)
@given(st.lists(windows(1_000_000, 300_000), min_size=1, max_size=30))
def test_sheets_hold_every_footprint_once_in_a_bounded_number_of_pixels(footprints):
    grid = PreviewGrid.covering(Window.over(footprints), footprints, Area())
    found = [Window(*sheet) for sheet in grid.sheets.tolist()]
    assert all(sum(one.clip(sheet).size for sheet in found) == one.size for one in footprints)
    assert sum(grid.window(sheet).size for sheet in found) < 1.1 * sheets.PIXELS


def test_the_far_parts_of_an_area_are_pictured_as_sharply_as_one():
    extent, parts = Window(0, 0, 500_000, 500_000), [shapely.box(at, at, at + 500, at + 500) for at in (0, 400_000)]
    assert PreviewGrid.covering(extent, [extent], Area(shapely.MultiPolygon(parts))).step == 1


@settings(max_examples=25)
@given(st.lists(windows(50, 14), min_size=1, max_size=5), st.integers(0, 3), st.integers(5, 30))
def test_the_preview_is_the_same_from_any_tiles(footprints, stride, side):
    whole, pixels = Window(0, 0, 64, 64), np.random.default_rng(0).integers(0, 255, (4, 128, 128), np.uint8)
    grid = PreviewGrid.covering(Window.over(footprints), footprints, Area())._replace(stride=stride)
    previews = {64: Preview(grid), side: Preview(grid)}
    for own, preview in previews.items():
        for core in whole.tiles(own):
            colours = grid.colours(core, pixels[:3][(..., *core.scale(2).slices)])
            preview.add(core, grid.piece(core, colours, crop(pixels[3], whole, core)))
    for (_, one), (_, other) in zip(previews[64].sheets, previews[side].sheets, strict=True):
        assert (one == other).all() and (one < 255).all()


def test_totals_are_of_all_lines_and_the_same_are_kept_however_the_parts_are_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_LINES", 10)
    monkeypatch.setattr(selection, "MAX_DOUBTFUL", 4)
    random = np.random.default_rng(0)
    lengths, shapes = random.integers(1, 30, (7, 20)) * 1.0, shapely.linestrings(random.random((7, 20, 2, 2)))
    for part in range(7):
        table = {"geometry": shapes[part], "length": lengths[part], "confidence": np.full(20, 0.5)}
        write_geoparquet(locate(tmp_path / f"lines.parquet/{part}.parquet"), "lines", table, None, {})
    layer = open_layers({"lines.parquet": locate(tmp_path / "lines.parquet")}, Grid((1, 1)), ExitStack())["lines"]
    whole = selection.select("lines", layer)
    assert (whole.totals["count"], whole.totals["metres"]) == (140, lengths.sum())
    assert whole.largest["length"].to_pylist() == sorted(lengths.ravel(), reverse=True)[:10]
    for count in (2, 9):
        assert (
            selection.merged("lines", (selection.select("lines", layer.share(one, count)) for one in range(count)))
            == whole
        )


def test_neither_vertices_nor_text_can_swell_a_page(monkeypatch):
    monkeypatch.setattr(packing, "MAX_VERTICES", 1000)
    monkeypatch.setattr(packing, "MAX_FIELD_BYTES", 10_000)
    zigzags = shapely.to_wkb(shapely.linestrings(np.random.default_rng(0).random((500, 10, 2)) * 9000))
    for fields, least in (({}, 95), ({"remark": ["é" * 5000] * 500}, 3)):
        packed = packing.packed(pyarrow.table({SHAPE: zigzags} | fields), PartsLayer(Grid((9000, 9000)), ()))
        assert least <= packed["count"] == len(packed["sizes"]) < 500
        assert len(packed["steps"]) <= 2000 and len(as_json(packed["fields"])) <= 10_000
