"""From a site's DICOM export, NIfTI files or the public archive to a cohort."""
