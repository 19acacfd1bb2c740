"""Models on disk: the bundle, its card, what the card admits, and the installed ones."""
