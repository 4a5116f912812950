"""Images of every kind, as windows of pixels with a mask."""
