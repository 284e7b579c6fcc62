"""Maps from a graph to another graph, or to what can be known from one."""
