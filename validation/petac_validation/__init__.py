"""Scoring corrected scans against their CT-corrected references, the statistics, and the report."""
