"""Checks on every scan: of the input, and of the result."""
