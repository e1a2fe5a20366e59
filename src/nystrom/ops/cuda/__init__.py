"""Triton kernels, with the same functions as their namesakes in ``nystrom.ops.cpu``."""
