"""Moving lines that are some metres off onto a score."""
