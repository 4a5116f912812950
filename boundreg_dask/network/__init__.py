"""Joining pieces of line into a network, and its files."""
