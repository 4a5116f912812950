"""The map on which results are reviewed: its frame, pictures, layers and places."""
