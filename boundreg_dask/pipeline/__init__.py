"""From images to scores, and from scores to lines, rasters and regions."""
