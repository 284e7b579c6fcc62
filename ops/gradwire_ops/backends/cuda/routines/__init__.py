"""Library calls on a GPU."""
