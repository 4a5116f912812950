import numpy as np
import pytest
import rasterio
from rasterio.io import DatasetReader
from upath import UPath

from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.files.raster_file import open_raster_file
from boundreg_dask.imagery.files.shared_reads import Halos, with_shared_reads
from boundreg_dask.imagery.source import IMAGERY

WHOLE, SIDE, HALO = Window(0, 0, 1700, 2100), 800, 150


@pytest.fixture(params=[None, 7], ids=["undeclared fill", "nodata too"])
def file(request, tmp_path):
    pixels = np.random.default_rng(0).integers(8, 250, (3, *WHOLE.shape), np.uint8)
    pixels[:, 700:1000, 1500:1900], pixels[:, 1200:1210, 30:90] = 255, 7
    profile = {"height": WHOLE.bottom, "width": WHOLE.right, "count": 3, "dtype": "uint8", "nodata": request.param}
    with rasterio.open(tmp_path / "image.tif", "w", tiled=True, **profile) as written:
        written.write(pixels)
    return open_raster_file(UPath(tmp_path / "image.tif"), IMAGERY)


def with_halos(*shape):
    return [tile.grow(HALO).clip(WHOLE) for tile in WHOLE.tiles(*shape)]


def shared(file, room):
    return with_shared_reads(file, with_halos(SIDE, WHOLE.right), with_halos(WHOLE.bottom, SIDE), Halos(room))


@pytest.mark.parametrize("room", [0, 2 * 10**6, 10**9])
def test_sharing_changes_no_pixel_and_no_mask(file, room):
    source, (values, valid), windows = shared(file, room), file.read(WHOLE, [0, 1, 2]), with_halos(SIDE)
    assert source.with_fill_as_data().read_valid(WHOLE)[800, 1600] > valid[800, 1600]
    for number in np.random.default_rng(room).permutation(len(windows)):
        own, known = source.read(windows[number], [0, 1, 2])
        assert np.array_equal(own, values[(..., *windows[number].slices)])
        assert np.array_equal(known, valid[windows[number].slices])
    assert np.array_equal(source.read_valid(WHOLE), valid)


def test_halos_and_masks_are_not_decoded_again(file, monkeypatch):
    decoded, read = np.zeros(WHOLE.shape, int), DatasetReader.read

    def counted(dataset, *arguments, window, **options):
        decoded[slice(*window[0]), slice(*window[1])] += 1
        return read(dataset, *arguments, window=window, **options)

    monkeypatch.setattr(DatasetReader, "read", counted)
    source = shared(file, 10**9)
    for window in with_halos(SIDE):
        source.read(window, [0, 1, 2])
    source.read_valid(Window(0, 0, 500, 500))
    assert (decoded[:, :1024] == 1).all()  # further east, the search for fill looks beyond the halos
