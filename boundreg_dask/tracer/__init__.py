"""Candidate paths through a score, and the choice among them."""
