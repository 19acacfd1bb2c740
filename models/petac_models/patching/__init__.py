"""From a volume to patches and back. It needs numpy and scipy only, so training shares it."""
