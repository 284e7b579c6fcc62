"""Nodes, the kinds of primitive, and differentiation from one graph to another."""
