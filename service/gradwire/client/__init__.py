"""The Python clients and the framework bridges."""
