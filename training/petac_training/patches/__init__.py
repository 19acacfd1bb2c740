"""From a cohort to batches of patches."""
