"""A training run: its steps, its processes, and what it keeps on disk."""
