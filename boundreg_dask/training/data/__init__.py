"""Labelled images as tiles to learn from."""
