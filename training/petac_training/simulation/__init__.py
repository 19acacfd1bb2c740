"""Simulated exams: real CTs joined to procedural anatomy, with painted uptake, in simulated scanners."""
