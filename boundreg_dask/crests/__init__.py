"""From a score to thin crests, chains and curves."""
