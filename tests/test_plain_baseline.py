from benchmarks import plain
from tests.support.drawing import line, paint, write_raster
from tests.support.results import agreement, read_lines, succeed


def test_the_plain_baseline_finds_the_same_lines(model, tmp_path):
    image = write_raster(tmp_path / "in.tif", paint([line((0, 40), (200, 90)), line((60, 0), (61, 200))], (200, 200)))
    succeed("run", image, "-m", model, "-o", tmp_path / "fast")
    plain.main(image, tmp_path / "plain", model)
    assert agreement(read_lines(tmp_path / "plain").geometry, read_lines(tmp_path / "fast").geometry, 0.5) > 0.99
