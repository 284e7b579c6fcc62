"""From a graph to the steps that compute it: lowering, fusion, lifetimes and memory."""
