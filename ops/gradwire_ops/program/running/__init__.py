"""Running steps, which builds a graph."""
