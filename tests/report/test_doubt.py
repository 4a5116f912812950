import numpy as np

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.doubt import Doubt, doubt_notes
from boundreg_dask.report.pages import data_in
from boundreg_dask.report.preview import Preview, PreviewGrid
from tests.support.drawing import paint, write_raster
from tests.support.results import succeed


def preview_of(scores):
    extent = Window.of_shape(scores.shape).scale(0.5)
    preview = Preview(PreviewGrid.covering(extent, [extent], Area()))
    preview.sheets[0][1][3] = scores
    return preview


def test_only_the_squares_with_many_faint_traces_are_unsure():
    scores = np.zeros((256, 1024), np.uint8)
    scores[100:140, :256] = 200  # a clear line
    scores[::4, 256:512] = 50  # many faint ones
    scores[100, 512:768] = 50  # too little to matter
    scores[:, 768:] = 255  # masked
    doubt = Doubt.of(preview_of(scores), 0.4, judged=True)
    assert doubt.unsure_cells == [Window(0, 256, 256, 512)]
    assert not doubt_notes(doubt.sureness, doubt.all_faint)
    faint = Doubt.of(preview_of(scores[:, 256:]), 0.4, judged=True)
    assert round(faint.sureness, 3) == round(50 / 254, 3)
    (note,) = doubt_notes(faint.sureness, found_nothing=False)
    assert "unsure" in note and "train --from" in note
    assert Doubt.of(preview_of(scores[:, 256:]), 0.4, judged=False).sureness is None


def test_a_run_that_finds_nothing_says_so_whatever_its_outputs(model, tmp_path):
    image = write_raster(tmp_path / "grass.tif", paint([], (300, 300)))
    for outputs in ("score", "all"):
        said = succeed("run", image, "-m", model, "-o", tmp_path / outputs, "--outputs", outputs, "-q").stderr
        assert "grass.tif: nothing was found" in said and "train --from" in said
    assert "Nothing was found" in (tmp_path / "all/report.html").read_text()


def test_a_run_on_imagery_that_the_model_cannot_read_shades_the_report(countryside, tmp_path):
    ortho = write_raster(tmp_path / "clear.tif", paint(countryside.roads, (520, 640)))
    assert "train --from" not in succeed("run", ortho, "-o", tmp_path / "clear").stderr
    rows = np.arange(520)[:, None] + 9 * np.sin(np.arange(640) / 30)
    furrows = 14 * np.sin(rows / 2.2) + np.random.default_rng(0).normal(0, 12, (520, 640))
    image = write_raster(tmp_path / "furrows.tif", (countryside.pixels // 12 + 120 + furrows).astype(np.uint8))
    assert "train --from" in succeed("run", image, "-o", tmp_path / "faint").stderr
    clear, faint = ((tmp_path / name / "report.html").read_bytes() for name in ("clear", "faint"))
    shaded = [len(data_in(page, "backdrop")["unsure"]) for page in (clear, faint)]
    assert shaded[0] <= 1 < 4 < shaded[1]  # of nine squares
