import json

import numpy as np
import pytest
import rasterio
import scipy.io
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.boundaries.bsds import evaluate_bsds
from boundreg_dask.evaluation.boundaries.bsds_measure import bsds_figures, count_agreement, count_map, even_thresholds
from boundreg_dask.evaluation.boundaries.one_to_one import pair_pixels
from boundreg_dask.labels.people import read_people
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.cog import RECORD_TAG
from tests.support.drawing import write_raster

SHAPE = (240, 320)  # a diagonal of 400, so that the default tolerance is 3 pixels
HALF, FULL = np.array([0.5]), np.uint8(255)


def rows(*numbers, start=100, stop=200):
    mask = np.zeros(SHAPE, bool)
    mask[list(numbers), start:stop] = True
    return mask


def counted(found, *people, **options):
    return count_map(found, np.array(people), HALF, **options)[0].tolist()


def write_people(path, *people, field="Boundaries"):
    cells = np.empty((1, len(people)), object)
    cells[0] = [{field: person.astype(np.uint8)} for person in people]
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, {"groundTruth": cells}, do_compression=True)
    return path


def write_map(path, found, strength=FULL, **profile):
    return write_raster(path, found * strength, **profile)


def evaluate(root, labels, tolerance=None, thresholds=3):
    return evaluate_bsds(UPath(root), labels, tolerance, thresholds, Workers(2))


@pytest.mark.parametrize(("shift", "paired"), [(0, 100), (3, 100), (-3, 100), (4, 0)])
def test_the_tolerance_is_a_share_of_the_diagonal(shift, paired):
    assert counted(rows(50 + shift), rows(50)) == [paired, 100, paired, 100]
    assert counted(rows(50 + shift), rows(50), tolerance=0.01) == [100, 100, 100, 100]


def test_a_doubled_line_is_paired_once():
    assert counted(rows(49, 51), rows(50)) == [100, 100, 100, 200]
    assert counted(rows(50), rows(49, 51)) == [100, 200, 100, 100]


def test_a_thick_line_is_thinned_first():
    assert counted(rows(*range(46, 55)), rows(50)) == [92, 100, 92, 92]  # each end loses half the width


def test_one_person_confirms_a_pixel_and_all_must_be_recalled():
    assert counted(rows(50, 150), rows(50), rows(50, 90), rows(20)) == [200, 400, 100, 200]


def test_each_person_takes_the_nearer_line():
    assert counted(rows(49, 52), rows(50), rows(51)) == [200, 200, 200, 200]
    assert counted(rows(49, 52), rows(50), rows(49)) == [200, 200, 100, 200]


def test_pairs_give_way_along_a_line_so_that_all_are_paired():
    assert counted(rows(50, start=103, stop=203), rows(50)) == [100, 100, 100, 100]
    assert counted(rows(50, start=104, stop=204), rows(50)) == [99, 100, 99, 100]


def test_the_end_of_a_row_is_not_near_the_start_of_the_next():
    assert counted(rows(0, 239, start=317, stop=320), rows(1, 239, start=0, stop=3)) == [0, 6, 0, 6]


def test_either_side_may_be_empty():
    assert counted(rows(), rows(50)) == [0, 100, 0, 0]
    assert counted(rows(50), rows()) == [0, 0, 0, 100]


@pytest.mark.parametrize("seed", range(30))
def test_the_matching_is_as_cheap_as_a_dense_solvers(seed):
    random = np.random.default_rng(seed)
    found, marks = random.random((2, 14, 17)) < random.uniform(0.05, 0.5, (2, 1, 1))
    reach = random.uniform(1, 4)
    distances = cdist(np.argwhere(marks), np.argwhere(found))
    gains = np.where(distances <= reach, 10**6 - np.rint(100 * distances), 0)
    best = gains[linear_sum_assignment(gains, maximize=True)]
    (taken,) = pair_pixels(found, [np.flatnonzero(marks)], reach)
    assert taken.sum() == np.count_nonzero(best)
    assert gains[:, taken][linear_sum_assignment(gains[:, taken], maximize=True)].sum() == best.sum()


def test_a_threshold_keeps_the_pixels_that_reach_it():
    strength = (0.7 * rows(50) + 0.2 * rows(90)).astype(np.float32)
    counts = count_map(strength, rows(50)[None], even_thresholds(9))
    assert counts.tolist() == [[100, 100, 100, 200]] * 2 + [[100, 100, 100, 100]] * 5 + [[0, 100, 0, 0]] * 2


def test_each_person_is_counted_against_the_others():
    counts = count_agreement(np.array([rows(50), rows(51, 90), rows(150)]))
    assert counts.tolist() == [[100, 300, 100, 100], [100, 200, 100, 200], [0, 300, 0, 100]]
    with pytest.raises(ValueError, match="two people"):
        count_agreement(rows(50)[None])


def test_ods_may_lie_between_two_thresholds():
    figures = bsds_figures(np.array([[[80, 100, 40, 100], [40, 100, 40, 50]]]), np.array([0.2, 0.4]))
    assert [point["f"] for point in figures["curve"]] == [0.5333, 0.5333]
    assert figures["ods"] == 0.6
    assert [figures[name] for name in ("precision", "recall", "threshold")] == pytest.approx([0.6, 0.6, 0.3], abs=0.003)
    assert figures["ap"] == pytest.approx(41 * 0.6 / 100)  # the recalls from 0.40 to 0.80


def test_ois_sums_the_counts_at_each_images_own_threshold():
    counts = np.array([[[100, 100, 100, 100], [0, 100, 0, 0]], [[150, 300, 150, 900], [150, 300, 150, 150]]])
    assert bsds_figures(counts, np.array([0.2, 0.4]))["ois"] == round(2 * 250 / (400 + 250), 4)


def test_one_threshold_gives_a_point_and_no_area():
    figures = bsds_figures(np.array([[[50, 100, 50, 50]]]), HALF)
    assert (figures["ods"], figures["ois"], figures["ap"], figures["threshold"]) == (0.6667, 0.6667, 0, 0.5)


@pytest.mark.parametrize(
    ("layout", "strength"),
    [("{}/ridges.tif", np.uint8(153)), ("{}.png", np.uint16(39321)), ("{}.tif", np.float32(0.6))],
)
def test_maps_pair_with_labels_by_stem(tmp_path, caplog, layout, strength):
    for stem, found in {"a": rows(50), "B": rows(90, 150), "unlabelled": rows(10)}.items():
        write_map(tmp_path / "out" / layout.format(stem), found, strength)
    write_people(tmp_path / "labels/a.mat", rows(51), rows(49))
    write_people(tmp_path / "labels/b.mat", rows(90))
    figures = evaluate(tmp_path / "out", tmp_path / "labels")
    assert list(figures) == ["bsds", "ods", "ois", "ap", "precision", "recall", "threshold", "images", "curve"]
    assert (figures["bsds"], figures["precision"], figures["recall"], figures["images"]) == (0.8, 0.6667, 1, 2)
    assert [(point["threshold"], point["f"]) for point in figures["curve"]] == [(0.25, 0.8), (0.5, 0.8), (0.75, 0)]
    assert "1 of 3 maps have no labels" in caplog.text


def test_one_result_pairs_with_a_file_or_by_its_folders_name(tmp_path):
    ridges = write_map(tmp_path / "a/ridges.tif", rows(50))
    labels = write_people(tmp_path / "labels/a.mat", rows(54))
    assert evaluate(ridges.parent, labels)["bsds"] == 0
    assert evaluate(ridges.parent, labels.parent, tolerance=0.01)["bsds"] == 1
    assert evaluate(ridges, labels, tolerance=0.01)["bsds"] == 1


def test_a_run_of_one_image_pairs_by_the_name_that_it_recorded(tmp_path):
    with rasterio.open(write_map(tmp_path / "out/ridges.tif", rows(50)), "r+") as ridges:
        ridges.update_tags(**{RECORD_TAG: json.dumps({"image": {"name": "photos/b.jpg"}})})
    write_people(tmp_path / "labels/out.mat", rows(90))
    write_people(tmp_path / "labels/b.mat", rows(50))
    assert evaluate(tmp_path / "out", tmp_path / "labels")["bsds"] == 1


def test_region_numbers_are_one_person_and_nodata_is_left_out(tmp_path):
    regions = np.full(SHAPE, 300, np.uint16)
    regions[120:] = 7
    regions[:, 250:] = 999
    labels = write_raster(tmp_path / "regions.tif", regions, nodata=999)
    found = write_map(tmp_path / "map.tif", rows(120, start=0, stop=320) | rows(30, start=260, stop=320))
    figures = evaluate(found, labels)
    assert (figures["precision"], figures["recall"]) == pytest.approx((1, 1), abs=0.005)


def test_masked_pixels_hold_no_boundary(tmp_path):
    found = write_map(tmp_path / "map.tif", rows(50, 90), mask=~rows(90))
    figures = evaluate(found, write_people(tmp_path / "a.mat", rows(50, 90)))
    assert (figures["precision"], figures["recall"]) == (1, 0.5)


def test_a_map_of_zeros_and_ones_is_remarked_on(tmp_path, caplog):
    found = write_map(tmp_path / "map.tif", rows(50), np.uint8(1))
    assert evaluate(found, write_people(tmp_path / "a.mat", rows(50)))["bsds"] == 0
    assert "full strength is 255" in caplog.text


def test_bad_input_is_named_with_its_cause(tmp_path):
    labels, found = write_people(tmp_path / "labels/a.mat", rows(50)), write_map(tmp_path / "maps/a.tif", rows(50))
    for name in ("two/x.tif", "two/y.tif", "twins/a.tif", "twins/a.png", "scored/a/score.tif", "stopped/ridges.tif"):
        write_map(tmp_path / name, rows(50))
    (tmp_path / "stopped/.unfinished").mkdir()
    (tmp_path / "stopped/.unfinished/job.json").write_text("{}")
    write_map(tmp_path / "turned.tif", rows(50).T)
    write_map(tmp_path / "percent.tif", rows(50), np.float32(80))
    write_map(tmp_path / "photo.tif", np.array([rows(50), rows(60), rows(70)]))
    write_map(tmp_path / "huge.tif", np.zeros((6000, 6000), bool))
    cases = {
        "absent does not exist": ("absent", labels),
        "nowhere does not exist": (found, tmp_path / "nowhere"),
        "labels holds no boundary maps": ("labels", labels),
        "scored have no ridges.tif": ("scored", labels),
        "stopped is unfinished": ("stopped", labels),
        "a.mat labels one image, and there are 2 maps": ("two", labels),
        "labels holds no labels named like the maps, such as x.mat": ("two", labels.parent),
        "a.tif are both named for one image": ("twins", labels.parent),
        "turned.tif is 240 x 320 pixels and its labels .*a.mat are 320 x 240": ("turned.tif", labels),
        "percent.tif holds values from 0 to 80": ("percent.tif", labels),
        "photo.tif has bands that differ": ("photo.tif", labels),
        "huge.tif has 36,000,000 pixels": ("huge.tif", labels),
        "blank.mat marks no boundary": (found, write_people(tmp_path / "blank.mat", rows())),
        "--tolerance is 3": (found, labels, 3.0),
        "--thresholds is 0": (found, labels, None, 0),
    }
    for message, (root, *rest) in cases.items():
        with pytest.raises(InputError, match=message):
            evaluate(tmp_path / root, *rest)


def test_people_are_read_in_order(tmp_path):
    people = read_people(write_people(tmp_path / "a.mat", rows(50), rows(60, 70)))
    assert people.dtype == bool
    assert np.array_equal(people, [rows(50), rows(60, 70)])


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "cannot be read"),
        (lambda path: path.write_bytes(b""), "is not a MATLAB file"),
        (lambda path: path.write_text("<html>Not found</html>" * 20), "is not a MATLAB file"),
        (lambda path: path.write_bytes(write_people(path, rows(50)).read_bytes()[:-40]), "truncated or damaged"),
        (lambda path: path.write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM"), "Save it with -v7"),
        (lambda path: scipy.io.savemat(path, {"ucm2": np.eye(3)}), "has no variable groundTruth"),
        (lambda path: scipy.io.savemat(path, {"groundTruth": np.eye(3)}), "no Boundaries"),
        (lambda path: write_people(path), "no people"),
        (lambda path: write_people(path, rows(50), field="Segmentation"), "no Boundaries"),
        (lambda path: write_people(path, np.ones((3, 3, 3))), "no Boundaries"),
        (lambda path: write_people(path, rows(50), rows(50).T), "several sizes"),
    ],
)
def test_a_damaged_or_foreign_label_file_is_explained(tmp_path, write, cause):
    write(tmp_path / "a.mat")
    with pytest.raises(InputError, match=f"a.mat.*{cause}"):
        read_people(tmp_path / "a.mat")
