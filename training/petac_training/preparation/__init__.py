"""Making a cohort from paired exams: a site's own, or those of the public archive."""
