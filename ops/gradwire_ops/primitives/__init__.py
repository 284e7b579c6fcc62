"""The primitives that ops are built from. Each says all that the compiler needs to know of it."""
