"""Runs the test vectors through an adapter for someone else's kernels."""
