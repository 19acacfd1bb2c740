"""Finding exams that pair a NAC with its reference, in a DICOM export or a manifest of NIfTI files."""
