"""Fitting the classifier of paths."""
