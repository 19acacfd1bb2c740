"""Attenuation, projection and reconstruction, slice by slice."""
