"""Running a model over exams with a reference, for a report or a calibration. Nothing here needs torch."""
