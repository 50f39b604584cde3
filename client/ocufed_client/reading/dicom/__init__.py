"""OCT volumes from DICOM files."""
