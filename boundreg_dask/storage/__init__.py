"""Paths, locks, zarr stores and GeoTIFFs, on a local disk or in object storage."""
