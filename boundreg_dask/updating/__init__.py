"""Bringing a road layer up to date with the results of a run."""
