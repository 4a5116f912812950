"""Errors name keywords in Python and flags in the command, and leave the user's own text alone."""

import pytest

from boundreg_dask import CenterlineDetector, InputError, evaluate, load, open_image
from boundreg_dask.errors import with_keywords
from tests.support.drawing import line, write_vectors
from tests.support.results import refusal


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
    assert 'use metric="apls"' in message(evaluate, ortho, ortho)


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
