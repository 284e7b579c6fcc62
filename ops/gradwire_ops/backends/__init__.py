"""Runs plans: the reference engine, and generated kernels for the CPU and for CUDA."""
