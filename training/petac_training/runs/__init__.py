"""A training run: the loop, its processes, and what it keeps on disk."""
