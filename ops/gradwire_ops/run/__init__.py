"""The package's front door: modes, tensor names, and the choice of device and engine."""
