"""C-ECHO and C-STORE in, from the callers that the settings name."""
