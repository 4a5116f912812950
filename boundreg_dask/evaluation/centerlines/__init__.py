"""Precision and recall of centerlines."""
