"""Windows, grids and areas."""
