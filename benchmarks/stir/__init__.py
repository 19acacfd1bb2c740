"""STIR as an independent judge of the model, the attenuation map and its guide. See docs/reconstruction.md."""
