"""Moving labels that are some metres off onto the imagery, with no model but what they themselves teach."""
