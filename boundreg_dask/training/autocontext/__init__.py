"""Fitting the stages of an auto-context model."""
