"""Pb's classifiers as plain arrays, which give the same probability wherever a point lies in its tile."""
