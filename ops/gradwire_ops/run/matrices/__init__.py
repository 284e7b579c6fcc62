"""Whole Jacobians and Hessians: their graphs, and the cache of their sparse structures."""
