"""What a graph is made of: nodes, the kinds of primitive, derivatives in transit, and bodies."""
