"""The floating-point care that ops share."""
