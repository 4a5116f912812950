"""The workers that run tasks, and the memory plan."""
