"""A package, so that pytest stops the shared gateway after the last test that can use it."""
