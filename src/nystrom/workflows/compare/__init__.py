"""Comparing heads on the same splits."""
