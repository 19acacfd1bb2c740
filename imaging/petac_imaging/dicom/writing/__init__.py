"""Writing CT and PET series."""
