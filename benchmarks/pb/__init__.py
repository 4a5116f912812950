"""The study of Martin, Fowlkes and Malik. See `__main__.py`."""
