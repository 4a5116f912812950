"""Smoothing, resampling and local structure. Plain arrays only."""
