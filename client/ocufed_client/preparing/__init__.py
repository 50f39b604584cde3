"""From a volume to five flattened B-scans, kept on disk."""
