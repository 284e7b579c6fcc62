"""Dtypes and their promotion, dense and sparse values, and their validation."""
