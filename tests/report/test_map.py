"""The static pages, in Chromium, from file://."""

import datetime
import shutil

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine

from boundreg_dask.report.map import sheets
from boundreg_dask.report.map.pictures import BACKGROUND
from boundreg_dask.report.redrawing import with_report_redrawn
from boundreg_dask.report.run_report import redrawn_report
from boundreg_dask.report.update_report import write_update_report
from boundreg_dask.results.results import find_results
from boundreg_dask.storage.paths import locate
from boundreg_dask.vectors.geopackage import write_geopackage
from boundreg_dask.vectors.styles import AMBER, CYAN, PINK
from tests.support.browser import address, card, click_centre, coloured, go_to, screen
from tests.support.drawing import ASPHALT, EAST, METRE_GRID, NORTH, UTM, line, on_map, paint, write_raster
from tests.support.results import read_lines, refusal, succeed

HOSTILE = "<img src=x onerror=alert(1)> #1 100%"
ROAD = line((100, 0), (100, 300))


def run(model, folder, pixels, *options, name="in.tif", **placing):
    succeed("run", write_raster(folder / name, pixels, **placing), "-m", model, "-o", folder / "out", *options)
    return (folder / "out/report.html").as_uri()


def test_a_line_lies_on_its_road_and_tells_its_attributes_and_coordinates(page, model, tmp_path):
    page.goto(run(model, tmp_path, paint([ROAD], (300, 300)), name=f"{HOSTILE}.tif"))
    (found,) = read_lines(tmp_path / "out").itertuples()
    assert page.inner_text("h1") == f"{HOSTILE}.tif"
    assert f"{found.length / 1000:.2f} km" in page.inner_text("aside")
    go_to(page, 2, EAST + 100, NORTH - 150)
    assert np.flatnonzero(coloured(screen(page)[250], CYAN)).mean() == pytest.approx(250, abs=4)
    assert page.inner_text(".leaflet-control-scale") == "30 m"
    assert page.locator(".leaflet-control-scale").bounding_box()["width"] == pytest.approx(120, abs=1)
    told = click_centre(page)
    assert float(told["confidence"]) == found.confidence
    assert told[UTM] == "500100.0, 4649850.0"
    degrees = pyproj.Transformer.from_crs(UTM, 4326).transform(EAST + 100, NORTH - 150)
    assert [float(part) for part in told["lat, lon"].split(",")] == pytest.approx(degrees, abs=2e-6)

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for key in ("c", "Escape", "h"):
        page.keyboard.press(key)
    page.locator("#hint", has_text="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == told[UTM]
    assert np.flatnonzero(coloured(screen(page)[250], ASPHALT, 25)).mean() == pytest.approx(250, abs=1.5)
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**#2/500120.0/4649850.0")
    page.reload()
    page.touchscreen.tap(250 - 80, 100)
    page.locator("#kind", has_text="line").wait_for()


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (METRE_GRID @ Affine.rotation(30), UTM),
        (Affine(1, 0, EAST, 0, 1, NORTH), UTM),  # its first row is the southernmost
        (Affine(1.2e-5, 0, 179.999, 0, -1.2e-5, 55), "EPSG:4326"),
    ],
)
def test_north_is_up_and_the_scale_is_true_both_ways(page, model, tmp_path, transform, crs):
    pixels = paint([], (200, 200))
    pixels[:, 126:134, 136:144] = np.array([255, 0, 0])[:, None, None]
    page.goto(run(model, tmp_path, pixels, transform=transform, crs=crs))
    page.keyboard.press("h")
    go_to(page, 0, *transform @ (100, 100))
    seen = np.argwhere(coloured(screen(page), (255, 0, 0), 90)).mean(axis=0) + 0.5 - 250
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    places = (to_degrees(*transform @ pixel) for pixel in ((100, 100), (140, 130)))
    azimuth, _, metres = pyproj.Geod(ellps="WGS84").inv(*next(places), *next(places))
    bar = page.locator(".leaflet-control-scale")
    expected = np.array([-np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))]) * metres
    assert seen * float(bar.inner_text().split()[0]) / bar.bounding_box()["width"] == pytest.approx(expected, abs=1.5)


def test_lines_are_coloured_and_filtered_with_their_gaps_beside_widths_and_regions(page, model, tmp_path):
    url = run(model, tmp_path, paint([], (300, 300)))
    (result,) = find_results(locate(tmp_path / "out"))
    lines = on_map(np.array([line((20, y), (280, y)) for y in (50, 100, 150)]))
    fields = {"line": np.arange(3), "length": np.full(3, 260.0), "confidence": np.array([0.5, 0.7, 0.95])}
    gap = {
        "geometry": on_map(np.array([line((100, 50), (140, 50))])),
        "line": np.array([0]),
        "length": np.array([40.0]),
    }
    region = {"geometry": on_map(np.array([shapely.box(50, 200, 250, 280)])), "area": np.array([16e3])}
    node = {"geometry": on_map(shapely.points([(40, 20)])), "degree": np.array([4]), "crossing": np.array([True])}
    tables = {
        "lines.gpkg": {
            "lines": {"geometry": lines, "width": np.array([4.0, 4, 20])} | fields,
            "gaps": gap,
            "nodes": node,
        },
        "regions.gpkg": {"regions": region | {"confidence": np.array([0.9])}},
    }
    for name, layers in tables.items():
        write_geopackage(locate(tmp_path / name), [layers], UTM, {})
    drafts = {name: locate(tmp_path / name) for name in tables}
    (tmp_path / "out/report.html").write_bytes(redrawn_report(result, result.record | {"traced": True}, drafts))
    page.goto(url)
    page.check("[name=lines]")
    page.uncheck("[name=image]")
    go_to(page, 0, EAST + 150, NORTH - 150)

    def colours():
        pixels = screen(page)
        return [bool(coloured(pixels[135:280], one, 60).any()) for one in (PINK, AMBER, CYAN, "#fff")]

    assert colours() == [True, True, True, True]
    assert (~coloured(screen(page)[225:275, 250], BACKGROUND, 10)).sum() == pytest.approx(20, abs=2)
    page.fill("[name=least-lines]", "0.6")
    page.locator('[data-count="2 · 0.5 km"]').wait_for()
    assert colours() == [False, True, True, False]
    page.uncheck("[name=sure] >> nth=1")
    assert colours() == [False, True, False, False]
    go_to(page, 0, EAST + 150, NORTH - 240)
    assert click_centre(page)["area"] == "16000 m²"
    assert not page.locator("[name=crossings]").count()  # fields have no flyovers

    del drafts["regions.gpkg"]
    (tmp_path / "out/report.html").write_bytes(redrawn_report(result, result.record | {"traced": True}, drafts))
    page.reload()
    assert page.locator("[name=crossings]").count()
    go_to(page, 0, EAST + 40, NORTH - 20)
    assert click_centre(page)["crossing"] == "true"


def test_a_reduced_page_says_so_and_one_key_steps_through_sharp_crops(page, model, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "PIXELS", 100**2)
    monkeypatch.setattr("boundreg_dask.report.map.places.MAX_CROPS", 2)
    pixels = paint([line((100, 0), (100, 500)), line((400, 0), (400, 500))], (500, 500))
    pixels[:, ::2] -= 30  # only full resolution shows these stripes
    page.goto(run(model, tmp_path, pixels))
    assert "reduced to 6 m a pixel" in page.inner_text("#reduced")
    worst = read_lines(tmp_path / "out").sort_values("confidence", kind="stable")
    for number in (1, 2):
        page.keyboard.press("n")
        assert page.inner_text("#place").startswith(f"{number} of 2 Line of")
        assert worst.distance(shapely.Point(address(page)[1:])).iloc[number - 1] < 1
    page.keyboard.press("h")
    go_to(page, 0, *np.round(address(page)[1:]))
    assert np.abs(np.diff(screen(page)[200:300, 200, 1])).mean() > 20


def test_a_sparse_mosaic_opens_on_its_imagery_at_full_resolution(page, model, tmp_path):
    for name, away, side in (("a", 0, 200), ("b", 90_000, 300)):
        place = METRE_GRID @ Affine.translation(away, away)
        write_raster(tmp_path / f"in/{name}.tif", paint([ROAD], (side, side)), place)
    succeed("run", tmp_path / "in", "--mosaic", "-m", model, "-o", tmp_path / "out", "--outputs", "lines,report")
    page.goto((tmp_path / "out/report.html").as_uri())
    assert not page.locator("#reduced").count()
    assert "0.13 km²" in page.inner_text("aside")
    for _ in "ba":
        pixels = screen(page)
        assert coloured(pixels, BACKGROUND, 10).mean() < 0.6 and coloured(pixels, CYAN).any()
        page.keyboard.press("g")
    assert address(page)[1:] == pytest.approx([EAST + 90_150, NORTH - 90_150], abs=3)


def test_the_page_fits_its_frame_in_a_notebook_that_shows_it_late(page, detector, tmp_path):
    results = detector.run(write_raster(tmp_path / "in.tif", paint([ROAD], (300, 300))), tmp_path / "out")
    (tmp_path / "cell.html").write_text(f"<div hidden>{results._repr_html_()}</div>")
    page.goto((tmp_path / "cell.html").as_uri())
    page.evaluate("document.querySelector('div').hidden = false")
    page.frame_locator("iframe").locator("#pointer", has_text="500150.0").wait_for()
    page.frame_locator("iframe").locator("#next").click()
    page.frame_locator("iframe").locator("#kind", has_text="line").wait_for()


def test_a_folder_has_one_page_with_the_least_sure_first(page, model, tmp_path):
    clear = paint([ROAD], (300, 300))
    faint = (0.2 * clear + 0.8 * paint([], (300, 300), noise=12)).astype(np.uint8)
    for name, pixels in {"a": faint, HOSTILE: clear, "z": paint([], (300, 300))}.items():
        write_raster(tmp_path / f"in/{name}.tif", pixels)
    command = ("run", tmp_path / "in", "-m", model, "-o", out := tmp_path / "out")
    out.mkdir()
    (out / "report.html").write_text("mine")
    assert "left alone" in refusal(*command, "--overwrite")
    (out / "report.html").unlink()
    succeed(*command)
    succeed("run", write_raster(tmp_path / "more/b.tif", clear).parent, "-m", model, "-o", out, "--outputs", "lines")
    assert "--overwrite" in refusal("run", tmp_path / "in/a.tif", "-m", model, "-o", out)
    page.goto((out / "report.html").as_uri())
    names = [text.split(".tif")[0].strip() for text in page.locator("#images td:nth-child(2)").all_inner_texts()]
    sureness = [float(text) for text in page.locator("#images td:nth-child(3)").all_inner_texts()[1:3]]
    assert names[::3] == ["z", "b"] and sureness[0] < sureness[1]  # nothing is found in z, and b has no report
    page.get_by_text(HOSTILE).click()
    page.locator("h1", has_text=HOSTILE).wait_for()


def test_an_update_is_coloured_by_status_with_the_doubtful_first_and_any_attributes_as_text(page, model, tmp_path):
    run(model, tmp_path, paint([ROAD], (300, 300)))
    shapes = [
        shapely.MultiLineString([[(20, y, 5), (120, y, 5)], [(180, y, 5), (280, y, 5)]]) for y in (50, 100, 150, 200)
    ]
    fields = {
        "status": ["confirmed", "new", "unconfirmed", "new", "unseen"],
        "support": [0.1, 0.9, 0.3, 0.2, None],
        HOSTILE: ["", "", "", f"</script>{HOSTILE}", ""],
        "__proto__": [0, 0, 0, 2**62 + 1, 0],
        "surveyed": [datetime.datetime(2020, 1, 2)] * 5,
        "photo": ["", "", "", "https://example.org/a.jpg?sig=hidden", ""],
    }
    on_grid = shapely.force_3d(on_map(np.array([*shapes, None])), 5)
    geopandas.GeoDataFrame(fields, geometry=on_grid, crs=UTM).to_crs(4326).to_file(tmp_path / "new.gpkg", layer="roads")
    (tmp_path / "in.tif").unlink()
    shutil.move(tmp_path / "out", tmp_path / "moved")
    path = write_update_report(locate(tmp_path / "moved"), locate(tmp_path / "new.gpkg"))
    assert path.name == "new.report.html" and b"sig=" not in path.read_bytes()
    page.goto(path.as_uri())
    go_to(page, 0, EAST + 150, NORTH - 150)
    pixels = screen(page)
    for y, colour in zip((50, 100, 150, 200), (CYAN, AMBER, PINK, AMBER), strict=True):
        drawn = coloured(pixels[98 + y : 102 + y], colour).any(axis=0)
        assert drawn[[150, 350]].all() and not drawn[250]
    toured = []
    for _ in range(4):
        page.keyboard.press("n")
        toured.append(card(page))
    assert [one["support"] for one in toured] == ["0.2", "0.3", "0.9", "0.2"]
    assert (toured[0][HOSTILE], toured[0]["__proto__"]) == (f"</script>{HOSTILE}", str(2**62 + 1))
    assert (toured[0]["surveyed"][:10], toured[0]["photo"]) == ("2020-01-02", "https://example.org/a.jpg")


def test_the_pages_follow_regions_that_are_made_again(model, tmp_path):
    succeed("run", write_raster(tmp_path / "in/a.tif", paint([], (64, 64))).parent, "-m", model, "-o", tmp_path / "out")
    (result,) = find_results(locate(tmp_path / "out"))
    region = {
        "geometry": on_map(np.array([shapely.box(0, 0, 9, 9)])),
        "area": np.array([7e6]),
        "confidence": np.ones(1),
    }
    with with_report_redrawn(result, result.folder / "regions.gpkg", result.record) as draft:
        write_geopackage(draft, [{"regions": region}], UTM, result.record)
    assert all("<td>7.00 km²" in (tmp_path / name / "report.html").read_text() for name in ("out", "out/a"))
