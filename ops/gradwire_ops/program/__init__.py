"""From a program's source text to a graph."""
