"""A GPU: its driver, memory and transfers."""
