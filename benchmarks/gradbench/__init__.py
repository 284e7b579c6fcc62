"""The problems of GradBench, the public benchmark of differentiation tools, as programs."""
