"""Large scenes made by repeating a folder of real tiles."""

import itertools
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio
from affine import Affine

CRS, CORNER = "EPSG:26986", Affine(1, 0, 200_000, 0, -1, 900_000)
TILED = {"driver": "GTiff", "dtype": "uint8", "crs": CRS, "tiled": True}
JPEG = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90}


def read_tiles(folder):
    tiles = []
    for path in sorted(folder.iterdir()):
        with rasterio.open(path) as file:
            tiles.append(file.read([1, 2, 3]))
    return tiles


def tiled_geotiff(folder, path, side=10_500):
    """One compressed, tiled file with no mask and no overviews."""
    if not path.exists():
        tiles, across = itertools.cycle(read_tiles(folder)), -(-side // 1500)
        pixels = np.block([[next(tiles) for _ in range(across)] for _ in range(across)])[:, :side, :side]
        size = {"count": 3, "height": pixels.shape[1], "width": pixels.shape[2]}
        with rasterio.open(path, "w", transform=CORNER, **size, **TILED, **JPEG) as file:
            file.write(pixels)
    return path


def repeated(source, path, side, height=None):
    """A VRT over copies of a GeoTIFF, square unless its height is given."""
    height = height or side
    with rasterio.open(source) as file:
        step = file.width
    root = Element("VRTDataset", rasterXSize=str(side), rasterYSize=str(height))
    SubElement(root, "SRS").text = CRS
    SubElement(root, "GeoTransform").text = ",".join(map(str, CORNER.to_gdal()))
    for number, colour in enumerate(("Red", "Green", "Blue"), 1):
        band = SubElement(root, "VRTRasterBand", dataType="Byte", band=str(number))
        SubElement(band, "ColorInterp").text = colour
        for top, left in itertools.product(range(0, height, step), range(0, side, step)):
            link, size = SubElement(band, "SimpleSource"), {"xSize": str(step), "ySize": str(step)}
            SubElement(link, "SourceFilename").text = str(source.absolute())
            SubElement(link, "SourceBand").text = str(number)
            SubElement(link, "SrcRect", size, xOff="0", yOff="0")
            SubElement(link, "DstRect", size, xOff=str(left), yOff=str(top))
    path.write_bytes(tostring(root))
    return path


def small_files(source, folder, across=46, side=512, overlap=32, collar=8):
    """Four-band files at 0.15 m, with overlaps, black collars, and every twentieth missing. Returns the km² covered."""
    folder.mkdir(exist_ok=True)
    step, count = side - overlap, 0
    with rasterio.open(source) as coarse:
        for index, (row, column) in enumerate(itertools.product(range(across), repeat=2)):
            count += index % 20 != 7
            if index % 20 == 7 or (path := folder / f"{row}_{column}.tif").exists():
                continue
            place = Affine.scale(0.15) @ Affine.translation(column * step, row * step)
            window = rasterio.windows.Window(place.c, place.f, side * 0.15, side * 0.15)
            pixels = coarse.read(
                [1, 2, 3, 2], window=window, out_shape=(4, side, side), resampling=rasterio.enums.Resampling.bilinear
            )
            pixels = np.pad(
                pixels.clip(1)[:, collar:-collar, collar:-collar], ((0, 0), (collar, collar), (collar, collar))
            )
            profile = {
                "count": 4,
                "height": side,
                "width": side,
                "nodata": 0,
                "compress": "deflate",
                "zlevel": 1,
                "predictor": 2,
            }
            with rasterio.open(path, "w", transform=CORNER @ place, **profile, **TILED) as file:
                file.write(pixels)
    return count * (step * 0.15) ** 2 / 1e6
