"""Pairing labels with images, and drawing them on the base grid."""
