"""Writes CUDA source for kernels, and packs their arguments."""
