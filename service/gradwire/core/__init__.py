"""Requests, errors, memory, the store and execution. Nothing here knows of HTTP."""
