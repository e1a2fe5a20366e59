"""Prediction in one compiled pass. Numba is slow to import, so this package is imported on first use."""
