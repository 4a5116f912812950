"""A trained model, its file, and its score on one tile."""
