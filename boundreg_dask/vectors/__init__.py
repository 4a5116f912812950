"""Reading and writing GIS vectors."""
