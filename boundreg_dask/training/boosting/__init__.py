"""Fitting trees with LightGBM, in this process or across a cluster."""
