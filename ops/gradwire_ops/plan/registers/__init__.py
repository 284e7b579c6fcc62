"""A whole loop as one kernel, whose small tensors are scalars in registers."""
