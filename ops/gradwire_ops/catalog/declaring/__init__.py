"""The means of declaring an op: its inputs, attributes, samples and family."""
