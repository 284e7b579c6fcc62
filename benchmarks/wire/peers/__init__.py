"""Other servers. Each module `*_peer` has `serve` and `connect`, and runs in its own environment.

Each is set up in the fastest way that it offers for tensors over a network, and computes in NumPy.
"""
