"""Comparing a model with CT-based correction: paired exams, scores, statistics, reports and calibration."""
