"""From a graph to the steps that compute it: fusion, loops, and where buffers lie."""
