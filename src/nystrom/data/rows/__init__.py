"""Rows: a split's inputs, read by index as float32 tensors."""
