"""Gradwire's computing half: tensors, graphs, derivatives and kernels.

This package is internal. Its names may change in any release; import `gradwire` instead.
"""
