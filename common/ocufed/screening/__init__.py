"""Disease classes that grow one increment at a time: what both sides share."""
