"""Errors name keywords in Python and flags in the command, and leave the user's own text alone."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from boundreg_dask import CenterlineDetector, InputError, load, open_image
from boundreg_dask.errors import with_keywords
from boundreg_dask.imagery.files.raster_file import RasterFile
from tests.support.drawing import line, paint, write_raster, write_vectors
from tests.support.results import refusal, succeed


def message(call, *arguments, **keywords):
    with pytest.raises(InputError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


def test_each_side_gets_its_own_words(ortho, tmp_path):
    assert "--tile-size takes" in refusal("run", ortho, "-o", tmp_path / "a", "--tile-size", 0)
    assert message(load().run, ortho, tmp_path / "b", tile_size=0).endswith(
        "`tile_size` takes a number of pixels, from 1, and does not go with tiles=False."
    )
    assert "with BoundaryDetector." in message(CenterlineDetector("pb").fit, ortho, ortho)


@pytest.mark.parametrize("name", ["--res", "a--res", "old --overwrite copy", "b --tile-size 5"])
def test_paths_stay_as_they_are(tmp_path, monkeypatch, name):
    (path := tmp_path / name / f"{name}.boundreg").parent.mkdir()
    path.touch()
    monkeypatch.chdir(path.parent)
    for given in (path, f"./{path.name}"):
        assert message(load().save, given) == f"{path} exists. Add overwrite=True to replace it."


def test_so_do_the_files_of_a_folder_and_other_text(ortho, tmp_path):
    (tmp_path / "new --mosaic one.tif").write_text("no image")
    assert "/new --mosaic one.tif" in message(open_image, tmp_path, mosaic=True)
    labels = write_vectors(tmp_path / "roads.gpkg", [line((0, 0), (90, 90))])
    said = message(CenterlineDetector().fit, ortho, labels, layer="my --where")
    assert "has no layer my --where. Give `layer` one of" in said
    assert "be a --b." in message(CenterlineDetector(loss="a --b").fit, ortho, labels)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Label more, or --set gate=0.", "Label more, or gate=0."),
        ("Use --metric centerline.", 'Use metric="centerline".'),
        ("as in --bidx 4,1,2, or train", "as in bidx=[4,1,2], or train"),
        ("--out-res 0.25 is finer; --tile-size 512 fits.", "out_res=0.25 is finer; tile_size=512 fits."),
        ("/a/b is a mask; --layer, --where and --width-field.", "/a/b is a mask; `layer`, `where` and `width_field`."),
    ],
)
def test_values_go_with_their_keywords(written, said):
    @with_keywords
    def refuse():
        raise InputError(written)

    assert message(refuse) == said


def test_notes_get_each_sides_words_too(tmp_path, caplog):
    image = write_raster(tmp_path / "old --res/a --crs.tif", paint([], (64, 64)), crs=None)
    load().predict(image)
    assert caplog.messages == [
        f"{image}: it has no CRS, so its units are taken as metres; `crs` or `res` states otherwise."
    ]
    said = succeed("run", image, "-o", tmp_path / "out", "--outputs", "scores").stderr
    assert f"{image}: it has no CRS, so its units are taken as metres; --crs or --res states otherwise." in said


@pytest.mark.parametrize(("logger", "said"), [("boundreg_dask.labels", "`aoi`"), ("boundreg_dask_theirs", "--aoi")])
def test_a_note_from_any_thread_is_worded_but_not_its_files_or_the_notes_of_others(caplog, logger, said):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(logging.getLogger(logger).warning, "5%% of %s are out: see --aoi.", "a.tif, b --res.tif").result()
    assert caplog.messages == [f"5% of a.tif, b --res.tif are out: see {said}."]
    assert logging.makeLogRecord({"msg": "--aoi"}).getMessage() == "--aoi"


@pytest.mark.parametrize("lazy", ["image", "mask", "scores", "scores of a window", "features"])
def test_the_errors_of_a_later_compute_name_keywords(tmp_path, monkeypatch, lazy):
    path = write_raster(tmp_path / "my --res/a.tif", paint([], (64, 64)))
    image, model = open_image(path), load()
    result = {
        "image": lambda: image.data,
        "mask": lambda: image["valid"].data,
        "scores": lambda: model.predict(path),
        "scores of a window": lambda: model.predict(image[:, 2:]),
        "features": lambda: model.features(path),
    }[lazy]()

    def refuse(*_):
        raise InputError(f"{path} needs --nodata.")

    monkeypatch.setattr(RasterFile, "_stored", refuse)
    assert message(result.compute) == f"{path} needs `nodata`."


def test_none_is_no_image_and_no_labels(ortho, tmp_path):
    assert "None was given" in message(load().run, None, tmp_path)
    assert "None was given" in message(CenterlineDetector().fit, ortho, None)
