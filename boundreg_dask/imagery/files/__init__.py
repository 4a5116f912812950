"""Images that GDAL reads."""
