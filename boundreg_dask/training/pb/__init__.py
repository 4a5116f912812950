"""Fitting Martin, Fowlkes and Malik's Pb: textons, localisation and a classifier."""
