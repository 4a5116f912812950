"""Measures of whole networks."""
