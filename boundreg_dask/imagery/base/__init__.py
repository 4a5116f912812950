"""An image as a model sees it: bytes on its base grid."""
