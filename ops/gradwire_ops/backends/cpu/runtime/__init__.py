"""Runs a plan's steps from one native entry, on one thread or several."""
