"""A package, so that pytest closes the shared browser here. A thread can hold only one Playwright at a time."""
