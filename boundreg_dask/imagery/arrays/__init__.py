"""Images that are arrays, and images as lazy arrays."""
