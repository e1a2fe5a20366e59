"""Numba kernels. Importing a module here imports Numba, so the ops do it on first use."""
